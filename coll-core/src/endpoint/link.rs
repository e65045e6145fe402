//! What all endpoints on one link share: its queue credits, its health and its place in the
//! pending queue.

use std::collections::VecDeque;

use crate::Error;
use crate::backend::{Link, Tag, Ticket};
use crate::notice::Tally;
use crate::table::Table;

#[derive(Default)]
enum Health {
    #[default]
    Open,
    /// The peer is gone for this reason, and the backend still delivers what it had sent.
    Closing(Error),
    Closed(Error),
}

#[derive(Default)]
pub(crate) struct LinkState {
    /// The three below, folded into the one test that a send makes.
    is_obstructed: bool,
    health: Health,
    /// Queue credits that started tasks hold.
    pub(crate) held: u32,
    /// Entries of the pending queue that wait for this link.
    pub(crate) parked: u32,
    /// A notice has passed between the two ranks, so the peer will notice when this one leaves.
    pub(crate) contacted: bool,
    /// The peer wants to be asked for credits in each new team.
    pub(crate) is_paused: bool,
    /// The messages that no endpoint counts any more.
    pub(crate) retired: Tally,
    /// Sends that failed or were cancelled, which the peer may never count.
    pub(crate) undelivered: u32,
}

impl LinkState {
    /// Why the peer is out of reach, if it is.
    #[inline]
    pub(crate) fn gone(&self) -> Option<&Error> {
        match &self.health {
            Health::Open => None,
            Health::Closing(cause) | Health::Closed(cause) => Some(cause),
        }
    }

    /// Whether nothing more will arrive.
    #[inline]
    pub(crate) fn is_closed(&self) -> bool {
        matches!(self.health, Health::Closed(_))
    }

    /// Whether a task may go now: a queue credit is free, and it need not line up behind others.
    pub(super) fn has_turn(&self, has_queued: bool, depth: u32) -> bool {
        self.held < depth && (self.parked == 0 || has_queued)
    }

    /// A free queue credit. It is taken only once the backend has started the task.
    #[inline(always)]
    pub(super) fn ticket(&self, tag: Tag, depth: u32) -> Ticket {
        Ticket::new(tag, self.held + 1 == depth)
    }
}

pub(crate) struct Links {
    pub(crate) states: Table<LinkState>,
    /// The queue credits of each link.
    pub(crate) depth: u32,
    /// How many are obstructed. While none is, a send need not look at its own.
    obstructed: u32,
    /// What waits for a queue credit or a slot, first come first.
    pub(crate) pending: VecDeque<(Tag, Link)>,
}

impl Links {
    pub(super) fn new(peers: usize, depth: u32) -> Self {
        Self {
            states: Table::new(peers),
            depth: depth.max(1),
            obstructed: 0,
            pending: VecDeque::with_capacity(16),
        }
    }

    #[inline(always)]
    pub(crate) fn state(&mut self, link: Link) -> &mut LinkState {
        self.states.entry(link.index())
    }

    /// Whether a link's peer is there, it has a queue credit, and nothing waits for it.
    #[inline(always)]
    pub(super) fn is_clear(&self, link: Link) -> bool {
        self.obstructed == 0 || self.states.get(link.index()).is_none_or(|it| !it.is_obstructed)
    }

    #[inline]
    fn change(&mut self, link: Link, change: impl FnOnce(&mut LinkState)) {
        let state = self.states.entry(link.index());
        change(state);
        self.obstructed -= u32::from(state.is_obstructed);
        state.is_obstructed = state.gone().is_some() || !state.has_turn(false, self.depth);
        self.obstructed += u32::from(state.is_obstructed);
    }

    #[inline(never)]
    pub(super) fn take_credit(&mut self, link: Link) {
        self.change(link, |state| state.held += 1);
    }

    pub(crate) fn return_credit(&mut self, link: Link) {
        self.change(link, |state| state.held -= 1);
    }

    pub(crate) fn park(&mut self, tag: Tag, link: Link) {
        self.change(link, |state| state.parked += 1);
        self.pending.push_back((tag, link));
    }

    /// Takes the first entry out of the pending queue.
    pub(crate) fn unpark(&mut self) -> Option<Tag> {
        let (tag, link) = self.pending.pop_front()?;
        self.change(link, |state| state.parked -= 1);
        Some(tag)
    }

    /// Takes a given entry out.
    pub(crate) fn withdraw(&mut self, tag: Tag, link: Link) {
        self.change(link, |state| state.parked -= 1);
        self.pending.retain(|&(parked, _)| parked != tag);
    }

    /// Says that the peer will send no more. The first cause stands.
    pub(crate) fn close(&mut self, link: Link, cause: Error, has_delivered_all: bool) {
        self.change(link, |state| {
            let cause = state.gone().cloned().unwrap_or(cause);
            let is_closed = has_delivered_all || state.is_closed();
            state.health = if is_closed { Health::Closed(cause) } else { Health::Closing(cause) };
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ErrorKind;

    const LINK: Link = Link(3);

    #[test]
    fn each_link_keeps_its_own_credits_in_a_small_context_and_in_a_large_one() {
        for peers in [4, 10_000] {
            let mut links = Links::new(peers, 1);
            links.take_credit(LINK);
            assert_eq!([2, 3].map(|peer| links.state(Link(peer)).held), [0, 1]);
        }
    }

    #[test]
    fn a_link_gives_out_as_many_tickets_as_its_queue_is_deep_and_marks_the_last() {
        let last = |held, depth| {
            let state = LinkState { held, ..LinkState::default() };
            let ticket = state.has_turn(true, depth).then(|| state.ticket(Tag(9), depth))?;
            assert_eq!(ticket.tag, Tag(9));
            Some(ticket.last)
        };
        assert_eq!([0, 1].map(|held| last(held, 1)), [Some(true), None]);
        let deeper = [0, 1, 2, 3].map(|held| last(held, 3));
        assert_eq!(deeper, [Some(false), Some(false), Some(true), None]);
    }

    #[test]
    fn a_link_is_obstructed_while_it_is_full_or_has_a_queue_and_once_its_peer_is_gone() {
        let mut links = Links::new(4, 2);
        type Change = fn(&mut Links);
        let steps: [(Change, bool); 8] = [
            (|links| links.take_credit(LINK), false),
            (|links| links.take_credit(LINK), true),
            (|links| links.return_credit(LINK), false),
            (|links| (1..3).for_each(|tag| links.park(Tag(tag), LINK)), true),
            (|links| links.withdraw(Tag(1), LINK), true),
            (|links| assert_eq!(links.unpark(), Some(Tag(2))), false),
            (|links| links.close(LINK, Error::new(ErrorKind::RankGone, "has died"), false), true),
            (|links| links.close(LINK, Error::new(ErrorKind::RankGone, "has left"), true), true),
        ];
        for (nth, (step, is_obstructed)) in steps.into_iter().enumerate() {
            step(&mut links);
            assert_eq!(
                [LINK, Link(2)].map(|it| links.is_clear(it)),
                [!is_obstructed, true],
                "step {nth}"
            );
            assert_eq!(links.state(LINK).is_closed(), nth == 7);
        }
        assert_eq!(links.state(LINK).gone().unwrap().to_string(), "has died");
    }
}
