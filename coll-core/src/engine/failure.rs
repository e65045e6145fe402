//! Poisoning a team that has failed, and telling its other members.

use super::Engine;
use crate::backend::{Backend, Link, Tag};
use crate::ledger::Ledger;
use crate::links::Health;
use crate::notice::{Claim, Content, Expectation};
use crate::request::{Job, State};
use crate::team::{Rank, Team, TeamKey};
use crate::{Error, ErrorKind, Notice};

impl<B: Backend> Engine<B> {
    /// Gives a team up. Its pending and later calls fail on every member, with `why` after the
    /// words "rank r aborted team t".
    pub fn abort(&mut self, team: TeamKey, why: &str) {
        let Ledger { rank, id, .. } = self.teams[team.0].ledger;
        let message = format!("rank {rank} aborted team {id}: {why}");
        self.fail(team, Error::blaming(Some(rank), ErrorKind::Aborted, message));
        self.flush();
    }

    /// Gives every team up, as [`abort`](Self::abort) does.
    pub fn abort_all(&mut self, why: &str) {
        for team in self.team_keys() {
            if self.teams.contains(team.0) {
                self.abort(team, why);
            }
        }
    }

    /// Whether there are notices to carry.
    #[inline]
    pub fn has_notices(&self) -> bool {
        !self.notices.is_empty()
    }

    /// The notices for other engines, each with the link to its receiver.
    pub fn take_notices(&mut self) -> Vec<(Link, Notice)> {
        std::mem::take(&mut self.notices)
    }

    /// Says that the rank on `link` is about to hear from this one, if only by seeing it leave.
    /// It is first told of the failures so far, lest it blame a rank that has left because of them.
    pub fn meet(&mut self, link: Link) {
        if std::mem::replace(&mut self.links.state(link).contacted, true) {
            return;
        }
        for key in self.team_keys() {
            let Team { ledger, members, .. } = &self.teams[key.0];
            if let Some(cause) = ledger.poison.clone()
                && members.rank_of(link).is_some()
            {
                self.tell(link, Content::Poison { team: ledger.id, cause, told_all: true });
            }
        }
    }

    /// Takes in a notice from the engine at the other end of `link`.
    pub fn hear(&mut self, link: Link, notice: Notice) {
        self.links.state(link).contacted = true;
        match notice.0 {
            Content::Waiting(claim, received) => {
                if !self.answer(link, claim)
                    && let Some(received) = received
                {
                    self.answer_by_count(link, claim, received);
                }
            }
            Content::Lost(claim @ Claim { team, rank, .. }) => {
                if !self.answer(link, claim) {
                    let message = format!("a transfer of rank {rank} in team {team} has failed");
                    let cause = Error::new(ErrorKind::Transport, message);
                    self.tell(link, Content::Poison { team, cause, told_all: false });
                }
            }
            Content::Roll(claim) => {
                if !self.answer(link, claim) {
                    self.answer_roll(link, claim);
                }
            }
            Content::Attendance(claim, arrived) => self.hear_attendance(link, claim, arrived),
            Content::Doubt(claim) => {
                if self.directory.is_unmade(claim.team) {
                    self.tell(link, Content::Unmade(claim));
                }
            }
            Content::Unmade(claim) => {
                if let Some((key, cause)) = self.missed_without(link, claim) {
                    self.fail(key, cause);
                }
            }
            Content::Expecting(team, what) => self.answer_expectation(link, team, what),
            Content::Poison { team, cause, told_all } => match self.directory.find(team) {
                // A rank that leaves without having made the team does not know its place in it.
                Some(key)
                    if !told_all && (cause.kind(), cause.rank()) == (ErrorKind::RankGone, None) =>
                {
                    let sender = self.teams[key.0].members.rank_of(link);
                    self.fail(key, Error::blaming(sender, cause.kind(), cause.to_string()));
                }
                Some(key) if !told_all => self.fail(key, cause),
                Some(key) => {
                    // Those who will see this rank leave must first hear why.
                    if self.poison(key, cause.clone()) {
                        self.spread(key, &cause, false);
                    }
                }
                None if self.directory.dropped.contains_key(&team) => {}
                None => {
                    self.directory.early.entry(team).or_default().poison.get_or_insert(cause);
                }
            },
        }
        self.flush();
    }

    /// After a message was thrown away: fails the team, unless that has happened already.
    #[cold]
    pub(super) fn reject(&mut self, key: TeamKey, link: Link) {
        let ledger = &self.teams[key.0].ledger;
        if ledger.poison.is_none() {
            let (peer, id) = (link.0, ledger.id);
            let message =
                format!("rank {peer} of the job sent a message under another's name in team {id}");
            self.fail(key, Error::new(ErrorKind::Transport, message));
        }
    }

    /// After a loan or a fetch on `link` has failed. Most likely the peer's team has failed, and
    /// the news is still on its way. Failing now would hide that cause, so this asks for it.
    #[cold]
    pub(super) fn lose_transfer(&mut self, tag: Tag, link: Link) {
        if self.fragments[tag.0].fragment.lost.replace(link).is_none() {
            let request = self.fragments[tag.0].request;
            match self.teams[self.requests[request.0].job.team.0].lane {
                Some(lane) => self.ask_peer(lane.pair, Expectation::Cause),
                None => self.tell(link, Content::Lost(self.claim(request))),
            }
        }
        self.fail_if_gone(tag, link);
    }

    /// Fails the team of a fragment that has lost a transfer, if no answer can come.
    #[cold]
    pub(super) fn fail_if_gone(&mut self, tag: Tag, link: Link) {
        let Job { team: key, seq, .. } = self.requests[self.fragments[tag.0].request.0].job;
        if let Health::Closing(cause) | Health::Closed(cause) = &self.links.state(link).health {
            let team = &self.teams[key.0];
            let peer = team.members.rank_of(link).unwrap_or(Rank::new(0));
            let error = team.ledger.lost(seq, peer, cause);
            self.fail(key, error);
        }
    }

    /// Poisons a team for a cause found here, and tells all its members.
    #[cold]
    pub(super) fn fail(&mut self, key: TeamKey, cause: Error) {
        if let Some(lane) = self.teams[key.0].lane {
            self.fail_lane(key, lane.pair, cause);
        } else if self.poison(key, cause.clone()) {
            self.spread(key, &cause, true);
        } else {
            // A call on the stack may have come into the slab after the poison.
            self.end_requests(key);
        }
    }

    fn spread(&mut self, key: TeamKey, cause: &Error, to_all: bool) {
        let Ledger { id, rank, .. } = self.teams[key.0].ledger;
        let members = self.teams[key.0].members.clone();
        for link in members.links().filter(|&link| link != members.link(rank)) {
            if to_all || self.links.state(link).contacted {
                self.tell(link, Content::Poison { team: id, cause: cause.clone(), told_all: true });
            }
        }
    }

    pub(super) fn tell(&mut self, link: Link, content: Content) {
        let state = self.links.state(link);
        if let Health::Open = state.health {
            state.contacted = true;
            self.notices.push((link, Notice(content)));
        }
    }

    /// Makes `cause` the end of the team's pending and later calls. Says whether it is the first.
    pub(super) fn poison(&mut self, key: TeamKey, cause: Error) -> bool {
        let ledger = &mut self.teams[key.0].ledger;
        let is_first = ledger.poison.is_none();
        if is_first {
            ledger.poison = Some(cause);
            self.end_requests(key);
        }
        is_first
    }

    /// Fails a poisoned team's requests, having taken their buffers back from the backend.
    fn end_requests(&mut self, key: TeamKey) {
        self.activity += 1;
        let cause = self.teams[key.0].ledger.poison.clone();
        // All come first, since a trigger's counter tells of a failure at once.
        for &tag in &self.teams[key.0].active {
            if self.fragments[tag.0].fragment.is_borrowed() {
                self.links.backend.cancel(tag);
            }
        }
        while let Some(request) = self.teams[key.0].queue.pop_front() {
            let state = &mut self.requests[request.0];
            (state.fragments, state.failure) = (state.admitted, cause.clone());
            self.announce_if_ended(request);
            self.reap(request);
            if self.teams[key.0].can_leave() {
                self.directory.leaving.push(key);
            }
        }
        while let Some(&tag) = self.teams[key.0].active.front() {
            let admitted = &self.fragments[tag.0];
            self.requests[admitted.request.0].failure = cause.clone();
            if let State::Parked(_, link) = admitted.fragment.state {
                self.links.state(link).parked -= 1;
                self.pending.retain(|&parked| parked != tag);
            }
            self.complete_oldest(key);
        }
        self.empty_inboxes(key);
        cause.inspect(|cause| self.end_post(key, cause));
    }
}
