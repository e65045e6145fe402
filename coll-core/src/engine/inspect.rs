//! For tests: an engine's check of its own invariants, and a view of what it holds.
//!
//! The numbers in the messages are those of the invariants in `docs/testing.md`.

use super::{Admitted, Engine};
use crate::backend::{Backend, Header, Link, Tag};
use crate::credit::charge;
use crate::links::Health;
use crate::post::Role;
use crate::request::State;
use crate::team::{Rank, Team, TeamId};

/// A message holds a whole element, however small a fragment is. The tests use none larger.
const LARGEST_ELEMENT: usize = 64;

/// What an engine holds.
#[derive(Clone, Debug, Default)]
pub struct Census {
    /// Teams, with dropped ones that have unfinished work, and with their lanes.
    pub teams: usize,
    /// Requests that have not been released.
    pub requests: usize,
    /// Fragments that are not net-complete, and their tasks that the backend has yet to report.
    pub fragments: Vec<(Tag, Tasks)>,
    /// The links that have queue credits out, and how many.
    pub queue_credits: Vec<(Link, u32)>,
    /// The windows of the teams that are not poisoned.
    pub windows: Vec<Credits>,
    /// Bytes of scratch memory in use.
    pub scratch: usize,
    /// The window credits of all messages that wait for a task or for their team.
    pub stash: usize,
    /// The most batches of gets and puts that are outstanding with one rank in one team.
    pub outstanding: usize,
}

/// A fragment's tasks in flight.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tasks {
    /// Started sends.
    pub sends: u32,
    /// Started fetches.
    pub fetches: u32,
    /// Lent sends.
    pub loans: u32,
}

/// The window credits between this rank and one peer in one team.
#[derive(Clone, Copy, Debug)]
pub struct Credits {
    /// The team.
    pub team: TeamId,
    /// The peer.
    pub link: Link,
    /// What this rank has taken to send, and not had back.
    pub taken: usize,
    /// What the peer's unconsumed messages hold here.
    pub held: usize,
    /// What this rank owes for consumed ones.
    pub owed: usize,
}

/// The window credits that a message takes, and those that it gives back.
pub fn credits_of(header: &Header, len: usize) -> (usize, usize) {
    (if header.step == Header::CREDIT { 0 } else { charge(len) }, header.credit as usize)
}

impl<B: Backend> Engine<B> {
    /// Counts what the engine holds, in time proportional to that.
    ///
    /// # Panics
    /// If an invariant is broken.
    pub fn inspect(&self) -> Census {
        self.check_requests();
        self.check_pending();
        let mut census = Census {
            teams: self.teams.len(),
            requests: self.requests.len(),
            scratch: self.scratch_held,
            ..Census::default()
        };
        let (mut scratch, mut oldest_scratch) = (0, 0);
        for (_, team) in &self.teams {
            self.check_admission(team);
            let needs = |tag: &Tag| self.requests[self.fragments[tag.0].request.0].job.prepared;
            scratch += team.active.iter().map(|tag| needs(tag).scratch).sum::<usize>();
            oldest_scratch += team.active.front().map_or(0, |tag| needs(tag).scratch);
            let load: usize = team.active.iter().map(|tag| needs(tag).load).sum();
            assert_eq!(team.load, load, "1: a team's load is not that of its fragments");
            self.count_windows(team, &mut census);
        }
        assert_eq!(self.scratch_held, scratch, "1: scratch memory is unaccounted for");
        assert!(scratch - oldest_scratch <= self.tuning.scratch_bytes, "10: too much scratch");
        assert!(self.post.due.is_empty(), "6: an errand is left undone");
        census.outstanding =
            self.post.pairs.iter().map(|(_, pair)| pair.outstanding).max().unwrap_or(0);
        assert!(census.outstanding <= self.tuning.depth, "10: too many batches are outstanding");
        for (link, state) in self.links.states.iter().filter(|(_, state)| state.held > 0) {
            assert!(state.held <= self.links.queue_depth, "1: queue credits are overdrawn");
            census.queue_credits.push((Link(link as u32), state.held));
        }
        for (tag, Admitted { fragment, .. }) in &self.fragments {
            let (sends, fetches, loans) = (fragment.sends, fragment.fetches, fragment.loans);
            census.fragments.push((Tag(tag), Tasks { sends, fetches, loans }));
        }
        let early = self.directory.early.values().flat_map(|early| &early.parcels);
        census.stash += early.map(|(.., parcel)| charge(parcel.len)).sum::<usize>();
        census
    }

    fn is_closed(&self, link: Link) -> bool {
        let mut states = self.links.states.iter();
        states.any(|(peer, state)| peer == link.index() && !matches!(state.health, Health::Open))
    }

    fn check_requests(&self) {
        // For each request, its active fragments and its retiring ones.
        let mut counts = vec![(0, 0); self.requests.capacity()];
        for (_, Admitted { request, fragment }) in &self.fragments {
            assert!(self.requests.contains(request.0), "5: a request went before its fragment");
            if fragment.state == State::Retiring {
                assert!(fragment.is_in_flight(), "6: a fragment outlives its last task");
                counts[request.0].1 += 1;
            } else {
                counts[request.0].0 += 1;
            }
        }
        let unfinished = self.requests.iter().filter(|(_, request)| !request.is_user_complete());
        assert_eq!(self.unfinished, unfinished.count(), "4: unfinished requests are miscounted");
        for (key, request) in &self.requests {
            let (net, user) = (request.net_complete, request.user_complete);
            let ordered = [net, user, request.admitted, request.fragments].is_sorted();
            assert!(ordered, "4: a request's counts are out of order");
            let expected = (request.admitted - user, user - net);
            assert_eq!(counts[key], expected, "4: a request's counts are not its fragments'");
            assert!(!request.can_be_released(), "5: a finished request with no handle is kept");
        }
        for (_, Admitted { request, fragment }) in &self.fragments {
            let request = &self.requests[request.0];
            if matches!(fragment.state, State::Done | State::Retiring) && request.failure.is_none()
            {
                let tasks = self.plans.get(request.job.prepared.plan).tasks.len();
                assert_eq!(fragment.cursor, tasks, "4: a fragment is complete with tasks left");
                assert!(!fragment.is_borrowed(), "4: a fragment is complete with memory lent");
            }
        }
    }

    fn check_pending(&self) {
        let parked = self.fragments.iter().filter_map(|(tag, admitted)| {
            let State::Parked(_, link) = admitted.fragment.state else { return None };
            Some((tag, link.index()))
        });
        let parked: Vec<_> = parked.collect();
        let mut pending: Vec<_> = self.pending.iter().map(|tag| tag.0).collect();
        pending.sort_unstable();
        let is_same = parked.iter().map(|(tag, _)| tag).eq(&pending);
        assert!(is_same, "6: the pending queue is not the parked fragments");
        for (link, state) in self.links.states.iter() {
            let waiting = parked.iter().filter(|&&(_, on)| on == link).count();
            assert_eq!(state.parked as usize, waiting, "6: a link miscounts its parked fragments");
        }
    }

    fn check_admission(&self, team: &Team) {
        let active = || team.active.iter().map(|tag| &self.fragments[tag.0]);
        let place = |admitted: &Admitted| {
            let seq = self.requests[admitted.request.0].job.seq;
            (seq.since(team.ledger.next_seq()), admitted.fragment.index)
        };
        let latest = team.ordinal - team.active.len() as u64..team.ordinal;
        let in_order = active().map(place).is_sorted()
            && active().map(|admitted| admitted.fragment.ordinal).eq(latest);
        assert!(in_order, "3: fragments were admitted out of order");
        let is_served = !team.active.is_empty() || team.is_held_back;
        assert!(team.is_idle() || is_served, "3: the oldest fragment is kept out");
        assert!(team.active.len() <= team.tuning.depth, "10: too many fragments are active");
        for (nth, admitted) in active().enumerate() {
            let state = admitted.fragment.state;
            let is_forgotten = match state {
                State::Ready | State::Retiring => true,
                State::Done => nth == 0,
                State::Settling => {
                    !admitted.fragment.is_borrowed() && admitted.fragment.lost.is_none()
                }
                _ => false,
            };
            assert!(!is_forgotten, "6: nothing will start a fragment that is {state:?}");
        }
    }

    fn count_windows(&self, team: &Team, census: &mut Census) {
        let largest = charge(team.tuning.fragment_bytes.max(LARGEST_ELEMENT));
        // No plan sends one peer more messages than a ring does.
        let mut limit = team.window + team.tuning.depth * 2 * team.members.len() * largest;
        if team.lane.is_some_and(|lane| lane.role == Role::LettersIn) {
            limit += team.window;
        }
        for (peer, flow) in team.flows.iter() {
            let held: usize = flow.inbox.iter().map(|parcel| charge(parcel.len)).sum();
            let held = held + if team.ledger.poison.is_none() { flow.debt.kept } else { 0 };
            let (taken, owed) = (flow.window.used, flow.debt.owed);
            census.stash += held;
            assert!(taken.max(held) <= limit, "10: a sender has run past its window");
            if team.ledger.poison.is_some() {
                assert!(team.is_idle() && held == 0, "1: a poisoned team keeps work or messages");
                continue;
            }
            let is_paid = flow.is_listed || !flow.debt.is_due(team.window);
            let link = team.members.link(Rank::new(peer));
            assert!(is_paid || self.is_closed(link), "7: credits are due, and not sent");
            census.windows.push(Credits { team: team.ledger.id, link, taken, held, owed });
        }
    }
}
