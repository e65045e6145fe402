//! Giving teams up, looking into stalls, and the notices that go with both.

use std::time::Duration;

use super::Engine;
use crate::backend::{Backend, Link};
use crate::consensus::Consensus;
use crate::health::mismatch::audit;
use crate::health::snapshot::View;
use crate::health::{Warning, departures, questions, recovery};
use crate::id::{EndpointKey, RequestKey, TeamKey};
use crate::notice::Content;
use crate::pipeline::Pipelines;
use crate::status::Snapshot;
use crate::team::Standing;
use crate::{Error, ErrorKind, Notice, membership};

impl<B: Backend> Engine<B> {
    /// Gives a team up. Its pending and later calls fail on every member, with `why` after the
    /// words "rank r aborted team t".
    pub fn abort(&mut self, team: TeamKey, why: &str) {
        let (rank, words) = (self.worker.teams[team].history.rank, self.wording(team));
        let message = format!("{} aborted {}: {why}", words.rank(rank), words.team());
        let cause = words.blame(rank, ErrorKind::Aborted, message);
        self.fail(team, cause);
    }

    /// Poisons a team on every member, for a fault that the caller has found. Gives the team's
    /// first cause, which may be an earlier one.
    pub fn fail(&mut self, team: TeamKey, cause: Error) -> Error {
        let first = self.worker.teams[team].history.poison.clone().unwrap_or_else(|| cause.clone());
        self.worker.fail(team, cause);
        self.flush();
        first
    }

    /// Poisons a team on every member, since a copy of device memory that the caller has made for it
    /// has failed. Gives the team's first cause.
    #[cold]
    pub fn fail_to_copy(&mut self, team: TeamKey, cause: &Error) -> Error {
        self.fail(team, self.worker.copy_failure(team, None, cause))
    }

    /// Gives every team up, as [`abort`](Self::abort) does.
    pub fn abort_all(&mut self, why: &str) {
        for team in self.worker.teams.keys() {
            if self.worker.teams.live.contains(team.0) {
                self.abort(team, why);
            }
        }
    }

    /// Tells the engine, once, that a peer will send no more. Once what it had sent is in, calls
    /// that need it fail, with `cause` after the words "needs rank r, which".
    pub fn peer_gone(&mut self, link: Link, cause: Error) {
        departures::note(&mut self.worker, link, cause);
        for key in self.worker.teams.keys() {
            let team = &self.worker.teams[key];
            if let Some(rank) = team.agreements.as_ref().and_then(|_| team.members.rank_of(link)) {
                recovery::drive(&mut self.worker, key, |consensus| consensus.note_gone(rank));
            }
        }
        self.flush();
    }

    /// The members of a team that this rank knows to have died or left, in rising order.
    pub fn gone_ranks(&self, team: TeamKey) -> Vec<usize> {
        departures::gone_ranks(&self.worker, team)
    }

    /// Says that the rank on `link` is about to hear from this one, if only by seeing it leave.
    /// It is first told of the failures so far, lest it blame a rank that has left because of them.
    pub fn meet(&mut self, link: Link) {
        departures::meet(&mut self.worker, link);
    }

    /// Whether there are notices to carry.
    #[inline]
    pub fn has_notices(&self) -> bool {
        !self.worker.notices.is_empty()
    }

    /// The notices for other engines, each with the link to its receiver.
    pub fn take_notices(&mut self) -> Vec<(Link, Notice)> {
        std::mem::take(&mut self.worker.notices)
    }

    /// Takes in a notice from the engine at the other end of `link`.
    pub fn hear(&mut self, link: Link, notice: Notice) {
        let Self { worker, pipelines, transfers, .. } = self;
        worker.endpoints.links.state(link).contacted = true;
        let from = self.membership.asker(worker, pipelines, link, &notice);
        match notice.content {
            Content::Waiting(theirs, wait) => from.answer_waiting(worker, pipelines, theirs, wait),
            Content::Expecting(wait) => from.answer_expecting(worker, transfers, (wait, false)),
            Content::Listening(wait) => from.answer_expecting(worker, transfers, (wait, true)),
            Content::Left => transfers.hear_left(worker, from.team, link),
            Content::Lost(theirs) => from.answer_lost(worker, pipelines, theirs),
            Content::Roll(theirs) => from.answer_roll(worker, pipelines, theirs),
            Content::Attendance(mine, attendance) => {
                self.watchdog.hear_attendance(worker, from, (mine, attendance));
            }
            Content::Doubt(theirs) if from.standing == Standing::Unmade => {
                worker.reply(link, from.team, Content::Unmade(theirs));
            }
            Content::Doubt(_) => {}
            Content::Unmade(mine) => from.hear_unmade(worker, mine),
            Content::Poison { cause, told_all } => from.hear_poison(worker, cause, told_all),
            Content::Probe(origin, need) => {
                self.probes.hear(worker, (pipelines, transfers), from, (origin, need));
            }
            Content::Failed(cause) => worker.failures.hear(link, cause.as_ref()),
            Content::Pause(is_paused) => {
                worker.endpoints.links.state(link).is_paused = is_paused;
                let resumed = worker.teams.keys().into_iter().filter(|_| !is_paused);
                resumed.for_each(|team| self.grant(team, link));
            }
            Content::Agreement(message) => {
                self.watchdog.hear_agreement(worker, from, &message);
                recovery::hear(worker, from, message);
            }
            Content::AskCredits => self.membership.answer_credits(worker, from),
            Content::GrantCredits => {
                worker.teams.find(from.team).into_iter().for_each(|team| self.grant(team, link));
            }
        }
        self.flush();
    }

    /// What lacked the credits goes on in the next turn, since it may run a user's operator, which
    /// the thread that carries notices must not.
    fn grant(&mut self, team: TeamKey, link: Link) {
        if membership::grant(&mut self.worker, team, link) {
            self.credited.push((self.worker.teams[team].history.id, link));
            self.worker.activity += 1;
        }
    }

    /// Asks the ranks that each team's oldest fragment waits for whether they are in the same
    /// call. This finds the mismatches in which no message ever meets the wrong receiver. It also
    /// asks each device that is to raise a trigger whether it has failed.
    pub fn report_stalls(&mut self) {
        for endpoint in 0..self.worker.endpoints.all.capacity() {
            audit(&mut self.worker, &self.pipelines, EndpointKey(endpoint as u32));
        }
        for team in self.worker.teams.keys() {
            recovery::drive(&mut self.worker, team, Consensus::repeat);
            Pipelines::check_trigger(&mut self.worker, team);
        }
        self.flush();
        questions::ask(&mut self.worker, &self.pipelines, &mut self.transfers);
        self.ask_senders();
        self.probes.review(&mut self.worker, (&self.pipelines, &self.transfers));
    }

    /// Says that a caller will do nothing else until a request has ended. If it `has_failed`, and so
    /// waits only to return an error, [`report_stalls`](Self::report_stalls) looks for a deadlock.
    pub fn block_on(&mut self, request: RequestKey, has_failed: bool) {
        self.probes.block_on(&mut self.worker, request, has_failed);
    }

    /// Whether, since this was last asked, it has turned out that what such a caller waits for needs
    /// a call that this rank has not made.
    pub fn take_deadlock(&mut self) -> bool {
        std::mem::take(&mut self.probes.has_found_circle)
    }

    /// Makes it an error for a call of this team, or of one later made from it, to stand still
    /// for this long.
    pub fn set_timeout(&mut self, team: TeamKey, timeout: Option<Duration>) {
        self.worker.teams[team].timeout = timeout;
        self.watchdog.note_limit(timeout);
    }

    /// Says that a request's deadline has passed. Its team fails, unless the request ends while
    /// [`review_stalls`](Self::review_stalls) finds out why.
    pub fn expire(&mut self, request: RequestKey) {
        self.watchdog.expire(&mut self.worker, request);
    }

    /// No call has a shorter limit on standing still than this, and without it none has any.
    pub fn shortest_timeout(&self) -> Option<Duration> {
        self.watchdog.shortest
    }

    /// To be called now and then during a wait. Fails the teams that are past their limits, and
    /// returns one warning for each call that has stood still for `warn_after`.
    pub fn review_stalls(&mut self, now: Duration, warn_after: Option<Duration>) -> Vec<Warning> {
        let parts = (&self.pipelines, &mut self.transfers);
        let warnings = self.watchdog.review(&mut self.worker, parts, now, warn_after);
        self.flush();
        warnings
    }

    /// What this rank is doing at `now`, on the clock of [`review_stalls`](Self::review_stalls).
    /// `sliced` is a request that a caller waits for in slices, which may have gone since.
    pub fn snapshot(&mut self, now: Duration, sliced: Option<RequestKey>) -> Snapshot {
        let Self { worker, pipelines, transfers, .. } = self;
        let ages = self.watchdog.ages(worker, (pipelines, transfers), now);
        let mut awaited = self.probes.awaited(worker);
        let all = &worker.requests.all;
        awaited
            .extend(sliced.filter(|key| all.get(key.0).is_some_and(|it| !it.is_user_complete())));
        View { worker, pipelines, transfers, ages, awaited }.snapshot()
    }
}
