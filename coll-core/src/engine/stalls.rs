//! Calls that stand still for long: finding out who is missing, and warning or giving up.
//!
//! The engine has no clock, so it is told the time, which may count from anywhere.

use std::time::Duration;

use super::Engine;
use crate::backend::{Backend, Link};
use crate::notice::{Claim, Content};
use crate::request::RequestKey;
use crate::stall::{Roll, Stall, how_long};
use crate::team::{Rank, TeamKey};
use crate::trigger::Signal;
use crate::{Error, ErrorKind};

/// How long ranks have to answer a roll call.
const GRACE: Duration = Duration::from_millis(250);
/// In a larger team a rank asks only its partners, or all would connect to all.
const ASK_ALL_UP_TO: usize = 128;

impl<B: Backend> Engine<B> {
    /// Makes it an error for a call of this team, or of one later made from it, to stand still
    /// for this long.
    pub fn set_timeout(&mut self, team: TeamKey, timeout: Option<Duration>) {
        self.teams[team.0].vigil.timeout = timeout;
    }

    /// Says that a request's deadline has passed. Its team fails, unless the request ends while
    /// [`review_stalls`](Self::review_stalls) finds out why.
    pub fn expire(&mut self, request: RequestKey) {
        if self.expire_order(request).is_some() {
            return;
        }
        let request = &self.requests[request.0];
        if !request.is_user_complete() {
            let (seq, vigil) = (request.job.seq, &mut self.teams[request.job.team.0].vigil);
            vigil.overdue = vigil.overdue.filter(|last| last.since(seq) > 0).or(Some(seq));
        }
    }

    /// The shortest time that an unfinished call may stand still for, if any has a limit.
    pub fn shortest_timeout(&self) -> Option<Duration> {
        let limit = |key: usize| {
            let oldest = self.oldest(TeamKey(key))?;
            self.teams[key].vigil.limit(self.requests[oldest.0].job.seq)
        };
        let of_orders = self.teams.iter().filter_map(|(_, team)| {
            let desk = team.desk.as_ref().filter(|desk| desk.busy > 0)?;
            desk.is_overdue.then_some(Duration::ZERO).or(team.vigil.timeout)
        });
        self.teams.iter().filter_map(|(key, _)| limit(key)).chain(of_orders).min()
    }

    /// To be called now and then during a wait. Fails the teams that are past their limits, and
    /// returns one warning for each call that has stood still for `warn_after`.
    pub fn review_stalls(&mut self, now: Duration, warn_after: Option<Duration>) -> Vec<String> {
        let keys = self.team_keys();
        let warnings = keys.into_iter().filter_map(|key| self.review(key, now, warn_after));
        let mut warnings: Vec<_> = warnings.collect();
        warnings.extend(self.review_orders(now, warn_after));
        self.flush();
        warnings
    }

    fn review(&mut self, key: TeamKey, now: Duration, warn: Option<Duration>) -> Option<String> {
        let Some(oldest) = self.oldest(key) else {
            self.teams[key.0].vigil.stall = None;
            return None;
        };
        let request = &self.requests[oldest.0];
        let (seq, fingerprint) = (request.job.seq, request.job.prepared.fingerprint);
        let (vigil, place) = (&mut self.teams[key.0].vigil, (seq, request.user_complete));
        let limit = vigil.limit(seq);
        // Past a deadline, calls that creep on are as late as one that stands still.
        let is_same = |stall: &Stall| stall.place == place || limit == Some(Duration::ZERO);
        let fresh = Stall { place, since: now, has_warned: false, roll: None };
        let stall = vigil.stall.take().filter(is_same).unwrap_or(fresh);
        let stall = vigil.stall.insert(stall);
        let waited = now.saturating_sub(stall.since);
        let fatal = limit.filter(|&limit| waited >= limit);
        let after = fatal.or(warn.filter(|&warn| waited >= warn && !stall.has_warned))?;
        let is_over = |roll: &mut Roll| roll.silent.is_empty() || now >= roll.called_at + GRACE;
        let Some(roll) = stall.roll.take_if(is_over) else {
            if stall.roll.is_none() {
                self.call_roll(key, oldest, now);
            }
            return None;
        };
        stall.has_warned = true;
        let ledger = &self.teams[key.0].ledger;
        let how = how_long(after, fatal.is_some());
        let (call, rank, roll) = (ledger.describe(seq), ledger.rank, roll.describe());
        let message = format!("{call}, {fingerprint}, {how} on rank {rank}: {roll}");
        if fatal.is_none() {
            return Some(message);
        }
        self.fail(key, Error::new(ErrorKind::TimedOut, message));
        None
    }

    fn call_roll(&mut self, key: TeamKey, request: RequestKey, now: Duration) {
        let (team, claim) = (&self.teams[key.0], self.claim(request));
        let (members, me) = (team.members.clone(), team.ledger.rank);
        let is_whole = members.len() <= ASK_ALL_UP_TO;
        let silent: Vec<_> = match is_whole {
            true => (0..members.len()).map(Rank::new).filter(|&rank| rank != me).collect(),
            false => self.partners(request),
        };
        silent.iter().for_each(|&rank| self.tell(members.link(rank), Content::Roll(claim)));
        let absent = Vec::from_iter((self.signal(request) == Signal::Wait).then_some(me));
        if let Some(stall) = &mut self.teams[key.0].vigil.stall {
            stall.roll = Some(Roll { seq: claim.seq, called_at: now, silent, absent, is_whole });
        }
    }

    /// A call that waits for its trigger has not arrived, and nor have those behind it.
    pub(super) fn answer_roll(&mut self, link: Link, claim: Claim) {
        let has_arrived = match self.directory.find(claim.team) {
            Some(key) => {
                let is_held = |oldest: RequestKey| {
                    self.requests[oldest.0].job.seq.since(claim.seq) <= 0
                        && self.signal(oldest) == Signal::Wait
                };
                self.teams[key.0].ledger.has_called(claim.seq)
                    && !self.oldest(key).is_some_and(is_held)
            }
            None => self.directory.dropped.contains_key(&{ claim.team }),
        };
        self.tell(link, Content::Attendance(claim, has_arrived));
    }

    pub(super) fn hear_attendance(&mut self, link: Link, claim: Claim, has_arrived: bool) {
        let Some(key) = self.directory.find(claim.team) else { return };
        let team = &mut self.teams[key.0];
        if let Some(Stall { roll: Some(roll), .. }) = &mut team.vigil.stall
            && roll.seq == { claim.seq }
            && let Some(rank) = team.members.rank_of(link)
        {
            roll.enter(rank, has_arrived);
        }
    }

    fn oldest(&self, key: TeamKey) -> Option<RequestKey> {
        let team = &self.teams[key.0];
        let active = team.active.front().map(|tag| self.fragments[tag.0].request);
        active.or(team.queue.front().copied())
    }
}
