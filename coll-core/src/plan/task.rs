//! What plans are made of.

use std::ops::Range;

use crate::id::Rank;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Area {
    /// No bytes: the message itself is the news.
    Signal,
    Input,
    Output,
    Scratch,
}

/// Neighbouring blocks of one of a fragment's buffers. Where a buffer has a block for each rank,
/// their fragments don't touch, so only scratch memory can hold more than one in a span.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Span {
    pub(crate) area: Area,
    pub(crate) first: u32,
    pub(crate) count: u32,
    /// In scratch memory, the span starts at this slot, and its blocks only give its length.
    pub(crate) slot: u32,
}

impl Span {
    pub(crate) const SIGNAL: Self = Self { area: Area::Signal, first: 0, count: 0, slot: 0 };

    pub(super) fn input(block: usize) -> Self {
        Self { area: Area::Input, ..Self::output(block) }
    }

    pub(super) fn output(block: usize) -> Self {
        Self { area: Area::Output, first: block as u32, count: 1, slot: 0 }
    }

    /// As many blocks of the same buffer, from `block` on.
    pub(super) fn at(self, block: usize) -> Self {
        Self { first: block as u32, ..self }
    }

    /// So many blocks, from the same first one on.
    pub(super) fn run(self, count: usize) -> Self {
        Self { count: count as u32, ..self }
    }

    /// Scratch memory of the same length.
    pub(super) fn in_scratch(self, slot: usize) -> Self {
        Self { area: Area::Scratch, slot: slot as u32, ..self }
    }

    /// The blocks or slots of its area that it takes up.
    pub(crate) fn extent(self) -> Range<usize> {
        let start = if self.area == Area::Scratch { self.slot } else { self.first } as usize;
        start..start + self.count as usize
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Operand {
    Local(Span),
    /// What this rank sent in the step, read where it arrived.
    Peer(Rank),
}

impl Operand {
    pub(super) fn peer(rank: usize) -> Self {
        Self::Peer(Rank::new(rank))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[repr(u8)]
pub(crate) enum Task {
    /// A run of sends of one span is a send to many: all but the first `repeat`.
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
    /// Combines these of the plan's operands in the canonical order. `into` may be one of them.
    Reduce {
        operands: Range<u32>,
        step: u16,
        into: Span,
    },
    Copy {
        from: Span,
        into: Span,
    },
    /// Turns a sum into an average.
    Divide {
        sum: Span,
        by: u32,
    },
    /// Waits until the backend has given back what it borrowed, and has finished fetching.
    Settle,
}

impl Task {
    /// What it sends, or else what it fills.
    #[inline]
    pub(crate) fn span(&self) -> Span {
        match *self {
            Self::Send { from: span, .. }
            | Self::Receive { into: span, .. }
            | Self::Await { like: span, .. }
            | Self::Reduce { into: span, .. }
            | Self::Copy { into: span, .. }
            | Self::Divide { sum: span, .. } => span,
            Self::Settle => Span::SIGNAL,
        }
    }
}
