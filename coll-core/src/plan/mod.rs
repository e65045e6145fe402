//! Plans: what one rank does for one fragment of one algorithm.
//!
//! A plan is a list of tasks, which names ranks and blocks but no address or length. Steps are
//! numbered alike on all ranks: what is sent in a step is received in that same step, and a rank
//! sends another at most one message in a step.

mod builder;
mod cache;
mod direct;
mod dissemination;
mod split;
mod tree;

use std::ops::Range;

pub(crate) use cache::{PlanCache, PlanKey};

use crate::Collective;
use crate::team::Rank;
use builder::Builder;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Algorithm {
    /// One step, in which every rank sends to every other.
    Direct,
    /// Up to the root, down from it, or both, over the canonical tree.
    Tree {
        radix: usize,
    },
    Dissemination {
        radix: usize,
    },
    /// Each rank reduces one part, then hands it out.
    Split,
}

/// Everything that a plan depends on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Position {
    pub(crate) collective: Collective,
    pub(crate) algorithm: Algorithm,
    pub(crate) rank: usize,
    pub(crate) size: usize,
    pub(crate) root: usize,
    pub(crate) in_place: bool,
}

impl Position {
    fn ahead(&self, distance: usize) -> usize {
        (self.rank + distance) % self.size
    }

    fn behind(&self, distance: usize) -> usize {
        (self.rank + self.size - distance) % self.size
    }

    /// The other ranks, starting with the next, so that not all send to the same one at once.
    fn others_ahead(self) -> impl Iterator<Item = usize> {
        (1..self.size).map(move |distance| self.ahead(distance))
    }

    /// The other ranks, in the order in which they send to this one.
    fn others_behind(self) -> impl Iterator<Item = usize> {
        (1..self.size).map(move |distance| self.behind(distance))
    }

    fn input(&self, block: usize) -> Span {
        if self.in_place { Span::Output(block) } else { Span::Input(block) }
    }
}

/// A block of one of a fragment's buffers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Span {
    /// No bytes: the message itself is the news.
    Signal,
    Input(usize),
    Output(usize),
    /// The fragment's scratch block, as long as the buffers' block of this number.
    Scratch(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operand {
    Local(Span),
    /// What this rank sent in the step, read where it arrived.
    Peer(Rank),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Task {
    /// A run of sends of one block is a send to many: all but the first `repeat`.
    Send {
        to: Rank,
        step: u16,
        from: Span,
        repeat: bool,
    },
    Receive {
        from: Rank,
        step: u16,
        into: Span,
    },
    /// Waits until a message as long as `like` is here, and leaves it for a later task.
    Await {
        from: Rank,
        step: u16,
        like: Span,
    },
    /// Combines these of [`Plan::operands`] in the canonical order. `into` may be one of them.
    Reduce {
        operands: Range<usize>,
        step: u16,
        into: Span,
    },
    Copy {
        from: Span,
        into: Span,
    },
    /// Waits until the backend has given back what it borrowed, and has finished fetching.
    Settle,
}

#[derive(Debug, Default)]
pub(crate) struct Plan {
    pub(crate) tasks: Vec<Task>,
    pub(crate) operands: Vec<Operand>,
    pub(crate) needs_scratch: bool,
}

impl Plan {
    pub(crate) fn new(me: Position) -> Self {
        let mut plan = Builder::default();
        match me.algorithm {
            Algorithm::Direct => direct::plan(me, &mut plan),
            Algorithm::Tree { radix } => tree::plan(me, radix, &mut plan),
            Algorithm::Dissemination { radix } => dissemination::plan(me, radix, &mut plan),
            Algorithm::Split => split::plan(me, &mut plan),
        }
        plan.finish()
    }
}
