//! The event loop. It hands each thing that the backend reports to the part that it concerns, gives
//! what waits for room another try, and winds up the teams that have failed or are leaving.

use smallvec::SmallVec;

use super::Engine;
use crate::backend::{Backend, Event, Incoming, Link, Progress, Tag, Work};
use crate::channel::Channels;
use crate::endpoint::{Owner, Spin, Tagged};
use crate::health::mismatch::{audit, judge};
use crate::id::{EndpointKey, RequestKey, TeamKey};
use crate::worker::Polled;
use crate::{Error, ErrorKind, membership};

/// The most events in one turn, so that a busy link cannot keep the caller.
const EVENTS_IN_A_TURN: usize = 64;

/// A turn looks at only so many of the things that merely wait, which take turns: entries of the
/// pending queue that are refused again, and whatever waits for a trigger or a device.
const REFUSALS_IN_A_TURN: usize = 16;
const TRIGGERS_IN_A_TURN: usize = 4;

/// How many endpoints are audited each time that the engine has nothing else to do.
const AUDITS: usize = 64;

/// While other work is unfinished, one in so many calls that need no turn gives that work one.
const CALLS_FOR_A_TURN: u8 = 8;

impl<B: Backend> Engine<B> {
    /// Advances every request, in time that does not grow with what is merely waiting. `Complete`
    /// means that no request is unfinished, and that the backend has nothing in flight.
    pub fn progress(&mut self) -> Progress {
        let has_tasks = |engine: &Self| {
            !engine.pipelines.fragments.is_empty() || !engine.transfers.channels.tasks.is_empty()
        };
        match self.turn(None) {
            Progress::Complete if self.is_idle() && !has_tasks(self) => Progress::Complete,
            _ => Progress::Started,
        }
    }

    /// Gives all that waits for a trigger or for room a try, of which a turn tries only some.
    pub fn retry_all(&mut self) {
        self.retry(usize::MAX, usize::MAX);
        self.worker.endpoints.pay_listed_debts(usize::MAX);
        self.flush();
    }

    /// What an engine does when it has nothing else to do. It copies unexpected messages out of the
    /// backend's slots, since their senders may need those to send what this rank waits for. It
    /// looks for messages that no call will ever take, and it [retries all](Self::retry_all).
    pub fn tidy(&mut self) {
        self.idle_turns = 0;
        self.audit_some();
        self.worker.endpoints.spill();
        self.retry_all();
    }

    fn audit_some(&mut self) {
        let endpoints = self.worker.endpoints.all.capacity();
        for _ in 0..AUDITS.min(endpoints) {
            self.audited = (self.audited + 1) % endpoints;
            audit(&mut self.worker, &self.pipelines, EndpointKey(self.audited as u32));
        }
    }

    /// Takes in events, stopping early once `until` is complete: what follows is for later calls,
    /// and is better read in place then than stashed now. Returns the backend's progress.
    #[inline(never)]
    pub(super) fn turn(&mut self, until: Option<RequestKey>) -> Progress {
        let before = self.worker.activity;
        self.pipelines.has_run_operator = false;
        for _ in 0..EVENTS_IN_A_TURN {
            let Some(event) = self.worker.endpoints.backend.poll() else { break };
            self.handle(event);
            let is_complete = |request| self.worker.requests[request].is_user_complete();
            if until.is_some_and(is_complete) || self.pipelines.has_run_operator {
                break;
            }
        }
        let progress = self.worker.endpoints.backend.progress();
        self.retry(REFUSALS_IN_A_TURN, TRIGGERS_IN_A_TURN);
        self.idle_turns = if self.worker.activity == before { self.idle_turns + 1 } else { 0 };
        if self.idle_turns > self.worker.tuning().tidy_after {
            self.idle_turns = 0;
            self.audit_some();
            self.worker.endpoints.spill();
        }
        self.flush();
        progress
    }

    /// Turns the loop for a caller that waits for a short request, for as long as it spins.
    pub(super) fn drive(&mut self, request: RequestKey, spin: &mut Spin) {
        let has_ended = |engine: &Self| engine.worker.requests[request].is_user_complete();
        // Notices leave only once the caller has let go of the engine.
        while !has_ended(self) && !spin.is_tired && self.worker.notices.is_empty() {
            spin.others = self.worker.unfinished - 1;
            self.pipelines.pull(&mut self.worker, request, spin);
            self.flush();
            if !has_ended(self) && !spin.is_tired {
                self.turn(Some(request));
                _ = has_ended(self) || spin.spins();
            }
        }
    }

    fn handle(&mut self, event: Event) {
        self.worker.activity += 1;
        match event {
            Event::Arrived(message) => self.on_arrival(&message),
            Event::Finished { link, tag, work, delivered } => {
                self.on_finished(tag, (link, work), delivered);
            }
            Event::Closed(link, cause) => self.on_closed(link, cause),
        }
        self.settle();
        self.worker.endpoints.backend.nudge();
    }

    #[inline]
    fn on_arrival(&mut self, message: &Incoming) {
        let Self { worker, pipelines, transfers, membership, .. } = self;
        let (envelope, link) = (message.header.envelope, message.link);
        let Some(key) = (worker.endpoints.named(envelope.name, link))
            .or_else(|| membership.first_arrival(worker, (pipelines, transfers), message))
        else {
            return worker.endpoints.refuse(message);
        };
        let (endpoint, class) = (&worker.endpoints[key], envelope.class());
        let (owner, source) = (endpoint.owner, envelope.source());
        if let Owner::Collectives(team) | Owner::Channel(team, _) = owner
            && (worker.has_failed(team) || class.is_some() && source != endpoint.peer)
        {
            worker.endpoints.refuse(message);
            return membership::reject(worker, team, link);
        }
        worker.endpoints.file(key, message);
        match owner {
            Owner::Unmade(team) => membership.on_early(worker, team, message),
            Owner::Channel(_, channel) => transfers.serve(worker, channel, false),
            Owner::Collectives(team) => {
                let call = (source, envelope.seq(), envelope.fingerprint());
                match class.and_then(|_| judge(pipelines, &worker.teams[team], call)) {
                    Some(mismatch) => worker.fail(team, mismatch),
                    None => pipelines.on_arrival(worker, team, key, &message.header),
                }
            }
        }
        worker.endpoints.unblock(key);
    }

    fn on_finished(&mut self, tag: Tag, (link, work): (Link, Work), delivered: bool) {
        let Self { worker, pipelines, transfers, .. } = self;
        if work != Work::Loan {
            worker.endpoints.links.return_credit(link);
        }
        if !delivered && work != Work::Fetch {
            worker.endpoints.links.state(link).undelivered += 1;
        }
        let channel = match Tagged::of(tag) {
            Tagged::Fragment(key) => {
                return pipelines.on_finished(worker, key, (link, work), delivered);
            }
            Tagged::Task(key) => transfers.channels.on_finished(worker, key, delivered),
            Tagged::Access(key) => {
                transfers.rma.on_finished(worker, &mut transfers.channels, key, delivered)
            }
            Tagged::Channel(_) => unreachable!("no task is posted under such a tag"),
        };
        channel.into_iter().for_each(|channel| transfers.serve(worker, channel, false));
    }

    #[cold]
    fn on_closed(&mut self, link: Link, cause: Option<Error>) {
        let cause = match cause {
            Some(cause) => Error::new(cause.kind(), format!("is out of reach: {cause}")),
            None => Error::new(ErrorKind::RankGone, "has left"),
        };
        self.worker.endpoints.links.close(link, cause, true);
        self.transfers.on_closed(&mut self.worker, link);
        self.worker.teams.keys().into_iter().for_each(|team| self.on_link_change(team, link));
    }

    /// Has a team's work on a link try again.
    fn on_link_change(&mut self, team: TeamKey, link: Link) {
        self.pipelines.on_link_change(&mut self.worker, team);
        for channel in Channels::of_team(&self.worker, team) {
            if self.transfers.channels[channel].link == link {
                self.transfers.serve(&mut self.worker, channel, false);
            }
        }
    }

    #[inline]
    fn retry(&mut self, refusals: usize, triggers: usize) {
        while let Some((team, link)) = self.credited.pop() {
            // Each grant is used up, so this is progress even if the link has no room yet.
            self.worker.activity += 1;
            self.worker
                .teams
                .find(team)
                .into_iter()
                .for_each(|team| self.on_link_change(team, link));
        }
        if !self.worker.endpoints.links.pending.is_empty() {
            self.retry_pending(refusals);
        }
        if self.pipelines.is_holding_back(&self.worker) {
            self.resume(triggers);
        }
    }

    /// Looks at the `most` next things that are polled, and goes on with the deferred teams.
    #[inline(never)]
    fn resume(&mut self, most: usize) {
        let Self { worker, pipelines, transfers, .. } = self;
        for _ in 0..most.min(worker.polled.len()) {
            match worker.polled.pop_front() {
                Some(Polled::Team(team)) => pipelines.poll(worker, team),
                Some(Polled::Channel(key)) => transfers.poll(worker, key),
                None => break,
            }
        }
        pipelines.resume(worker);
    }

    /// One pass over the pending queue, or until so many of its entries have been refused again.
    /// Those are passed over, since the reason may hold for their team alone.
    #[inline(never)]
    fn retry_pending(&mut self, mut refusals: usize) {
        let mut moved = SmallVec::<[TeamKey; 16]>::new();
        for _ in 0..self.worker.endpoints.links.pending.len() {
            let Some(tag) = self.worker.endpoints.links.unpark() else { break };
            let (before, mut team) = (self.worker.activity, None);
            match Tagged::of(tag) {
                Tagged::Fragment(key) => team = Some(self.pipelines.retry(&mut self.worker, key)),
                Tagged::Channel(key) => self.transfers.serve(&mut self.worker, key, true),
                _ => unreachable!("only fragments and channels are parked"),
            }
            if self.worker.activity != before {
                moved.extend(team.filter(|team| moved.last() != Some(team)));
            } else if refusals > 1 {
                refusals -= 1;
            } else {
                break;
            }
        }
        moved.into_iter().for_each(|team| self.pipelines.pump(&mut self.worker, team));
    }

    /// Ends a call into the engine that has left all as it was, but for its own messages.
    #[inline(always)]
    pub(super) fn end_call(&mut self) {
        if self.worker.unfinished > 0 {
            self.let_others_advance();
        }
        self.worker.endpoints.pay_debts();
        self.worker.endpoints.backend.doorbell();
    }

    /// After a call that has needed no turn, while other work is unfinished.
    #[inline]
    pub(super) fn let_others_advance(&mut self) {
        self.calls_without_turn = self.calls_without_turn.wrapping_add(1);
        if self.calls_without_turn.is_multiple_of(CALLS_FOR_A_TURN) {
            self.turn(None);
        }
    }

    /// Ends a burst of work.
    #[inline]
    pub(super) fn flush(&mut self) {
        self.settle();
        self.worker.endpoints.backend.doorbell();
    }

    #[inline(always)]
    fn settle(&mut self) {
        if !(self.worker.failed.is_empty() && self.worker.leaving.is_empty()) {
            self.wind_up_teams();
        }
        self.worker.endpoints.pay_debts();
    }

    #[cold]
    fn wind_up_teams(&mut self) {
        while let Some(team) = self.worker.failed.pop() {
            let cause = self.worker.teams[team].history.poison.clone().expect("it has failed");
            // All memory comes back first, since a trigger's counter tells of a failure at once.
            self.cancel(team);
            self.pipelines.abort(&mut self.worker, team, &cause);
            self.transfers.abort(&mut self.worker, team, &cause);
            for &endpoint in &self.worker.teams[team].endpoints {
                self.worker.endpoints.purge(endpoint);
            }
        }
        while let Some(team) = self.worker.leaving.pop() {
            // It may be listed twice, or have got something to do since.
            if self.worker.teams.live.get(team.0).is_some_and(|team| team.can_leave()) {
                membership::remove(&mut self.worker, (&self.pipelines, &mut self.transfers), team);
            }
        }
    }

    /// Takes a team's memory back from the backend.
    pub(super) fn cancel(&mut self, team: TeamKey) {
        self.pipelines.cancel(&mut self.worker, team);
        self.transfers.cancel(&mut self.worker, team);
    }
}
