//! What the engine does with each thing that its backend reports.

use super::Engine;
use crate::backend::{Backend, Event, Header, Incoming, Link, Progress, Tag, Work};
use crate::flow::Parcel;
use crate::links::Health;
use crate::request::{RequestKey, State};
use crate::team::{Rank, TeamKey};
use crate::{Error, ErrorKind};

/// The most events in one turn, so that a busy link cannot keep the caller.
const EVENTS_IN_A_TURN: usize = 64;

impl<B: Backend> Engine<B> {
    /// Takes in events, stopping early once `until` is complete: what follows is for later calls,
    /// and is better read in place then than stashed now. Returns the backend's progress.
    pub(super) fn turn(&mut self, until: Option<RequestKey>) -> Progress {
        let before = self.activity;
        for _ in 0..EVENTS_IN_A_TURN {
            let Some(event) = self.links.backend.poll() else { break };
            self.handle(event);
            if until.is_some_and(|request| self.requests[request.0].is_user_complete()) {
                break;
            }
        }
        let progress = self.retry();
        self.idle_polls = if self.activity == before { self.idle_polls + 1 } else { 0 };
        if self.idle_polls > self.tuning.patience {
            self.tidy();
        }
        progress
    }

    pub(super) fn handle(&mut self, event: Event) {
        self.activity += 1;
        match event {
            Event::Arrived(message) => self.arrive(&message),
            Event::Finished { link, tag, work, delivered } => {
                self.finish(link, tag, work, delivered)
            }
            Event::Closed(link, cause) => self.close_link(link, cause),
        }
        self.settle_up();
        self.links.backend.nudge();
    }

    pub(super) fn arrive(&mut self, message: &Incoming) {
        let header = message.header;
        let Some(key) = self.directory.find(header.team) else {
            return self.arrive_without_team(message);
        };
        let passing = self.file(key, message);
        self.wake(key, |job, fragment| match fragment.state {
            State::Awaiting(peer) => {
                peer == header.source
                    && job.seq == header.seq
                    && fragment.index as u32 == header.fragment
            }
            State::WindowFull(peer) => peer == header.source && header.credit > 0,
            _ => false,
        });
        self.read_letters(key, &mut None);
        if let Some(source) = passing {
            self.stash_passing(key, source);
        }
    }

    /// Puts a message in its inbox, payload unmoved. If that is in a slot that blocks the link,
    /// gives its source, for `stash_passing` once the executor has had its chance.
    #[inline]
    pub(super) fn file(&mut self, key: TeamKey, message: &Incoming) -> Option<Rank> {
        let (team, header) = (&mut self.teams[key.0], &message.header);
        let source = header.source;
        if !team.has(source, message.link) || team.ledger.poison.is_some() {
            self.links.backend.release(message.link, message.token);
            self.reject(key, message.link);
            return None;
        }
        let flow = team.flows.entry(source.index());
        flow.window.refund(header.credit);
        if header.step == Header::CREDIT {
            self.links.backend.release(message.link, message.token);
            return None;
        }
        let parcel = Parcel::new(message);
        let is_passing = parcel.is_passing();
        flow.accept(parcel);
        if team.ledger.has_called(header.seq)
            && let Some(mismatch) = self.judge(key, source, header.seq, header.fingerprint)
        {
            self.fail(key, mismatch);
            return None;
        }
        is_passing.then_some(source)
    }

    /// Copies the newest message from `source` out of its link, unless it has been consumed.
    #[inline]
    pub(super) fn stash_passing(&mut self, key: TeamKey, source: Rank) {
        let team = &mut self.teams[key.0];
        let link = team.members.link(source);
        if let Some(parcel) =
            team.flow(source).inbox.back_mut().filter(|parcel| parcel.is_passing())
        {
            parcel.stash(link, &mut self.links.backend, &mut self.links.buffers);
        }
    }

    fn finish(&mut self, link: Link, tag: Tag, work: Work, delivered: bool) {
        if tag.0 >= super::post::direct::FIRST_TAG {
            return self.end_task(tag, delivered);
        }
        let admitted = &mut self.fragments[tag.0];
        let fragment = &mut admitted.fragment;
        match work {
            Work::Send => fragment.sends -= 1,
            Work::Fetch => fragment.fetches -= 1,
            Work::Loan => fragment.loans -= 1,
        }
        if work != Work::Loan {
            self.links.state(link).held -= 1;
        }
        if fragment.state == State::Retiring {
            return self.retire(tag);
        }
        let key = self.requests[admitted.request.0].job.team;
        // A lost send is left to its receiver, which may well have finished and gone.
        if !delivered && work != Work::Send {
            self.lose_transfer(tag, link);
        } else if fragment.state == State::Settling {
            self.run(tag, false);
            self.pump(key);
        }
    }

    fn close_link(&mut self, link: Link, cause: Option<Error>) {
        let health = &mut self.links.state(link).health;
        *health = match (std::mem::take(health), cause) {
            (Health::Closing(known) | Health::Closed(known), _) => Health::Closed(known),
            (Health::Open, Some(cause)) => {
                Health::Closed(Error::new(cause.kind(), format!("is out of reach: {cause}")))
            }
            (Health::Open, None) => Health::Closed(Error::new(ErrorKind::RankGone, "has left")),
        };
        // Parked fragments are retried anyway. The others find out by running again.
        for key in Vec::from_iter(self.teams.iter().map(|(key, _)| TeamKey(key))) {
            self.wake(key, |_, fragment| {
                matches!(
                    fragment.state,
                    State::Awaiting(_) | State::WindowFull(_) | State::Settling
                )
            });
        }
        self.check_all_silences();
    }

    /// What an engine does when it has nothing else to do. It copies stashed messages out of the
    /// backend's slots, since their senders may need those to send what this rank waits for. And
    /// it looks for messages that no call will ever take.
    pub fn tidy(&mut self) {
        self.idle_polls = 0;
        for key in self.team_keys() {
            self.audit(key);
        }
        let links = &mut self.links;
        let mut spill = |link: Link, parcel: &mut Parcel| {
            links.counters.spills +=
                u64::from(parcel.stash(link, &mut links.backend, &mut links.buffers));
        };
        for (_, team) in &mut self.teams {
            for (peer, flow) in team.flows.iter_mut() {
                let link = team.members.link(Rank::new(peer));
                flow.inbox.iter_mut().for_each(|parcel| spill(link, parcel));
            }
        }
        self.directory.early_parcels().for_each(|(link, parcel)| spill(link, parcel));
        self.flush();
    }
}
