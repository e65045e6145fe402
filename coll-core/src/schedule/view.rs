//! Where a plan's blocks lie in memory, for one fragment of one call.

use std::ptr;

use super::uneven::Uneven;
use crate::header::Envelope;
use crate::plan::{Area, Slice, Span};

/// A plan's span, in the form from which its address takes the fewest instructions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Block {
    area: Area,
    /// How many blocks of its area lie before it.
    skipped: u32,
    /// With `count`, these give its length.
    first: u32,
    count: u32,
}

impl From<Span> for Block {
    fn from(span: Span) -> Self {
        let Span { area, first, count, .. } = span;
        Self { area, skipped: span.extent().start as u32, first, count }
    }
}

enum Lengths {
    Equal,
    /// The parts of a vector, which ends here.
    Until(usize),
    /// With the bytes of each block that earlier fragments have.
    Uneven(Uneven, usize),
}

pub(super) struct View {
    /// For each area, where its first block is, and how far apart its blocks are.
    areas: [(*mut u8, usize); 4],
    /// The length of a full block.
    width: usize,
    lengths: Lengths,
}

/// A call's input and output, and a fragment's scratch memory.
pub(super) type Memory = [*mut u8; 3];

impl View {
    /// For the only fragment of a call, whose blocks are not divided.
    #[inline(always)]
    pub(super) fn whole([input, output, scratch]: Memory, width: usize) -> Self {
        let areas = [ptr::dangling_mut(), input, output, scratch].map(|start| (start, width));
        Self { areas, width, lengths: Lengths::Equal }
    }

    #[inline]
    pub(super) fn sliced([input, output, scratch]: Memory, slice: Slice) -> Self {
        let Slice { start, stride, width, end } = slice;
        let [input, output] = [input, output].map(|buffer| (buffer.wrapping_add(start), stride));
        let areas = [(ptr::dangling_mut(), 0), input, output, (scratch, width)];
        let lengths = if end == usize::MAX { Lengths::Equal } else { Lengths::Until(end) };
        Self { areas, width, lengths }
    }

    #[inline(always)]
    pub(super) fn uneven(memory: Memory, uneven: Uneven, width: usize, fragment: usize) -> Self {
        Self { lengths: Lengths::Uneven(uneven, fragment * width), ..Self::whole(memory, width) }
    }

    /// The address and length of a block.
    #[inline(always)]
    pub(super) fn locate(&self, block: &Block) -> (*mut u8, usize) {
        self.locate_in_whole(block).0
    }

    /// The same for a block that is a message, with the fragment's envelope as that message has it.
    /// Gives `None` if the block does not reach this fragment. Even an empty one has a first
    /// fragment, so that both ends check its length.
    #[inline(always)]
    pub(super) fn message(
        &self,
        block: &Block,
        envelope: Envelope,
    ) -> Option<((*mut u8, usize), Envelope)> {
        match self.locate_in_whole(block) {
            (place, None) => Some((place, envelope)),
            ((_, 0), Some((_, 1..))) => None,
            (place, Some((whole, _))) => Some((place, envelope.of_part(whole))),
        }
    }

    /// In an uneven call, also gives the whole block's length, and where this fragment starts in it.
    #[inline(always)]
    fn locate_in_whole(&self, block: &Block) -> ((*mut u8, usize), Option<(usize, usize)>) {
        let (start, stride) = self.areas[block.area as usize];
        let (first, len) = (block.first as usize, block.count as usize * self.width);
        let address = start.wrapping_add(block.skipped as usize * stride);
        match &self.lengths {
            Lengths::Equal => ((address, len), None),
            Lengths::Until(end) => {
                ((address, len.min(end.saturating_sub(first * self.width))), None)
            }
            &Lengths::Uneven(ref uneven, done) => {
                let (offset, whole) = uneven.block(block.area == Area::Input, first);
                let address = match block.area {
                    Area::Scratch => address,
                    _ => start.wrapping_add(offset + done),
                };
                ((address, self.width.min(whole.saturating_sub(done))), Some((whole, done)))
            }
        }
    }
}
