//! What all teams of a context share: the backend, each link's queue credits, and memory.

use crate::backend::{Backend, Link, Tag, Ticket};
use crate::buffers::Buffers;
use crate::table::Table;
use crate::team::{Rank, TeamKey};
use crate::{Counters, Error};

#[derive(Default)]
pub(crate) enum Health {
    #[default]
    Open,
    /// The peer is gone for this reason, and the backend still delivers what it had sent.
    Closing(Error),
    Closed(Error),
}

#[derive(Default)]
pub(crate) struct LinkState {
    /// Queue credits that started tasks hold.
    pub(crate) held: u32,
    /// Fragments in the pending queue that wait for this link.
    pub(crate) parked: u32,
    pub(crate) health: Health,
    /// A notice has passed between the two ranks, so the peer will notice when this one leaves.
    pub(crate) contacted: bool,
}

impl LinkState {
    /// A queue credit for a task of the fragment `tag`, if one is free. It is taken only once the
    /// backend has started the task.
    #[inline]
    pub(crate) fn ticket(&self, tag: Tag, depth: u32) -> Option<Ticket> {
        (self.held < depth).then(|| Ticket::new(tag, self.held + 1 == depth))
    }
}

pub(crate) struct Links<B> {
    pub(crate) backend: B,
    pub(crate) states: Table<LinkState>,
    pub(crate) queue_depth: u32,
    pub(crate) buffers: Buffers,
    /// Flows whose window credits must go back now, in a message of their own.
    pub(crate) due: Vec<(TeamKey, Rank)>,
    pub(crate) counters: Counters,
}

impl<B: Backend> Links<B> {
    pub(crate) fn new(backend: B, peers: usize) -> Self {
        Self {
            queue_depth: backend.queue_depth().max(1),
            backend,
            states: Table::new(peers),
            buffers: Buffers::default(),
            due: Vec::with_capacity(peers.min(64)),
            counters: Counters::default(),
        }
    }

    #[inline]
    pub(crate) fn state(&mut self, link: Link) -> &mut LinkState {
        self.states.entry(link.index())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::flow::tests::Released;

    #[test]
    fn each_link_keeps_its_own_credits_in_a_small_context_and_in_a_large_one() {
        for peers in [4, 10_000] {
            let mut links = Links::new(Released::default(), peers);
            links.state(Link(3)).held = 1;
            assert_eq!([2, 3].map(|peer| links.state(Link(peer)).held), [0, 1]);
        }
    }

    #[test]
    fn a_link_gives_out_as_many_tickets_as_its_queue_is_deep_and_marks_the_last() {
        let last = |held, depth| {
            let ticket = LinkState { held, ..LinkState::default() }.ticket(Tag(9), depth)?;
            assert_eq!(ticket.tag, Tag(9));
            Some(ticket.last)
        };
        assert_eq!([0, 1].map(|held| last(held, 1)), [Some(true), None]);
        let deeper = [0, 1, 2, 3].map(|held| last(held, 3));
        assert_eq!(deeper, [Some(false), Some(false), Some(true), None]);
    }
}
