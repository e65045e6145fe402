//! Where the blocks lie in one rank's buffers, and what each must hold.

use std::ops::Range;

use coll::Parts;
use coll::raw::Collective;

use super::case::{Case, ROOT};

/// A run of elements that is the reduction of some ranks' inputs, from index `first` on.
pub(super) struct Block {
    pub(super) place: Range<usize>,
    /// Empty for what the collective must leave alone.
    pub(super) ranks: Range<usize>,
    pub(super) first: usize,
}

/// One buffer. Uneven blocks lie in reverse order, with a gap of one element between them.
pub(super) struct Layout {
    pub(super) blocks: Vec<Block>,
    gaps: Vec<Block>,
}

impl Layout {
    pub(super) fn input(case: &Case, rank: usize, ranks: usize) -> Self {
        Self::new(case, case.input_blocks(rank, ranks), |receiver| {
            (case.length(rank, receiver, ranks), rank..rank + 1, first_for(case, receiver))
        })
    }

    pub(super) fn output(case: &Case, rank: usize, ranks: usize) -> Self {
        Self::new(case, case.output_blocks(rank, ranks), |block| {
            let senders = match case.collective {
                Collective::Scan => 0..rank + 1,
                Collective::Exscan => 0..rank,
                other if other.reduces() => 0..ranks,
                other if other.collects() => block..block + 1,
                _ => ROOT..ROOT + 1,
            };
            (case.length(senders.start, rank, ranks), senders, first_for(case, rank))
        })
    }

    /// `describe` gives each block's length, ranks and first index.
    fn new(
        case: &Case,
        blocks: usize,
        describe: impl Fn(usize) -> (usize, Range<usize>, usize),
    ) -> Self {
        let is_uneven = case.collective.is_uneven();
        let mut layout = Self { blocks: Vec::new(), gaps: Vec::new() };
        let mut end = 0;
        for nth in 0..blocks {
            let mut take = |length| {
                end += length;
                end - length..end
            };
            if is_uneven && nth > 0 {
                layout.gaps.push(Block { place: take(1), ranks: 0..0, first: 0 });
            }
            let (length, ranks, first) = describe(if is_uneven { blocks - 1 - nth } else { nth });
            layout.blocks.push(Block { place: take(length), ranks, first });
        }
        if is_uneven {
            layout.blocks.reverse();
        }
        layout
    }

    /// Together they cover the buffer.
    pub(super) fn blocks_and_gaps(&self) -> impl Iterator<Item = &Block> {
        self.blocks.iter().chain(&self.gaps)
    }

    /// The elements in the buffer.
    pub(super) fn length(&self) -> usize {
        self.blocks.iter().map(|block| block.place.end).max().unwrap_or(0)
    }

    pub(super) fn parts(&self) -> coll::Result<Parts> {
        let places = self.blocks.iter().map(|block| (block.place.len(), block.place.start));
        let (counts, offsets): (Vec<_>, Vec<_>) = places.unzip();
        Parts::new(&counts, &offsets)
    }
}

/// The index in a rank's pattern of what it sends `receiver`. No block is longer than twice the mean.
fn first_for(case: &Case, receiver: usize) -> usize {
    if case.collective.deals() { receiver * 2 * case.count } else { 0 }
}
