//! The collectives that move a block of its own size for each rank.

use std::ffi::c_int;
use std::ops::Range;

use coll::raw::Call;
use coll::raw::Collective::{self, Allgatherv, Alltoallv, Gatherv, Scatterv};
use coll::{Parts, Result};

use super::even::moving;
use super::{Serving, check_sizes};
use crate::data::{Block, Data, List, Shape};
use crate::host::Host;
use crate::host::abi::Handle;
use crate::outcome::{INVALID, Outcome};

/// A buffer with a block for each rank, as the program describes it.
#[derive(Clone, Copy)]
pub(crate) struct Spread {
    pub(crate) address: *mut u8,
    pub(crate) counts: List,
    pub(crate) displacements: List,
    pub(crate) datatypes: Datatypes,
}

#[derive(Clone, Copy)]
pub(crate) enum Datatypes {
    /// Displacements count its extents.
    One(Handle),
    /// Displacements count bytes.
    Each(*const Handle),
}

/// A spread buffer whose description is valid.
struct Blocks {
    host: &'static Host,
    spread: Spread,
    /// The shape of all blocks, unless each has its own in `shapes`.
    shape: Option<Shape>,
    shapes: Vec<Option<Shape>>,
    /// The lowest address of any data.
    base: *mut u8,
    is_dense: bool,
}

impl Blocks {
    #[inline]
    unsafe fn get(&self, rank: usize) -> Outcome<Block> {
        let (shape, unit) = match self.shapes.get(rank) {
            Some(&shape) => (shape, 1),
            None => (self.shape, self.shape.map_or(0, |shape| shape.extent)),
        };
        let Spread { address, counts, displacements, .. } = self.spread;
        // SAFETY: as the caller promises.
        let (count, displacement) = unsafe { (counts.get(rank)?, displacements.get(rank)?) };
        let address = address.wrapping_offset((displacement as isize).wrapping_mul(unit));
        Block::new(self.host, address, count, shape)
    }
}

/// Which of a call's buffers is meant.
#[derive(Clone, Copy)]
pub(super) enum Side {
    Input,
    Output,
}

impl Serving<'_> {
    unsafe fn blocks(&self, spread: Spread) -> Outcome<Blocks> {
        let host = self.on.host;
        let (shape, shapes) = match spread.datatypes {
            _ if self.is_in_place(spread.address) => return Err(INVALID),
            Datatypes::One(datatype) => (self.shape(datatype), Vec::new()),
            Datatypes::Each(array) if array.is_null() => return Err(INVALID),
            // SAFETY: as the caller promises. An empty block's datatype may be anything.
            Datatypes::Each(array) => unsafe {
                let shape = |rank| match spread.counts.get(rank) {
                    Ok(1..) => self.shape(host.abi.read(array, rank)),
                    _ => None,
                };
                (None, (0..self.size()).map(shape).collect())
            },
        };
        let mut blocks =
            Blocks { host, spread, shape, shapes, base: std::ptr::dangling_mut(), is_dense: true };
        let mut is_empty = true;
        for rank in 0..self.size() {
            // SAFETY: as the caller promises.
            let block = unsafe { blocks.get(rank) }?;
            if block.count > 0 && (std::mem::take(&mut is_empty) || block.address < blocks.base) {
                blocks.base = block.address;
            }
            blocks.is_dense &= block.shape.is_dense;
        }
        Ok(blocks)
    }

    /// Gives the call the parts that `part` lists, in the order of the ranks.
    pub(super) fn with_parts<I: Iterator<Item = Range<usize>>>(
        &mut self,
        call: Call,
        side: Side,
        parts: impl Fn() -> I,
    ) -> Result<Call> {
        let (size, recent) = (self.size(), &mut self.on.recent[side as usize]);
        if recent.ranks() != size || !parts().eq((0..size).map(|rank| recent.part(rank))) {
            let (counts, offsets): (Vec<_>, Vec<_>) =
                parts().map(|it| (it.len(), it.start)).unzip();
            *recent = Parts::new(&counts, &offsets)?;
        }
        if self.request.is_some() {
            self.leftovers.keep(recent);
        }
        Ok(match side {
            Side::Input => call.input_parts(recent),
            Side::Output => call.output_parts(recent),
        })
    }

    /// Gives the call the parts of one side, and returns the address that they count from.
    /// Blocks are packed if they must be, or if `must_copy`.
    unsafe fn place(
        &mut self,
        call: Call,
        side: Side,
        blocks: &Blocks,
        must_copy: bool,
    ) -> Outcome<(Call, *mut u8)> {
        let size = self.size();
        // SAFETY: as the caller promises. All blocks have been found valid.
        let each = || (0..size).filter_map(|rank| unsafe { blocks.get(rank) }.ok());
        if blocks.is_dense && !must_copy {
            let part = |block: Block| {
                let start =
                    if block.count == 0 { 0 } else { block.address.addr() - blocks.base.addr() };
                start..start.saturating_add(block.bytes())
            };
            return Ok((self.with_parts(call, side, || each().map(part))?, blocks.base));
        }
        let all: Vec<_> = each().collect();
        let address = match side {
            // SAFETY: as the caller promises.
            Side::Input => unsafe { self.leftovers.pack(&all, self.on.runtime) }?,
            Side::Output => self.leftovers.unpack_later(&all, self.on.runtime)?,
        };
        Ok((self.with_parts(call, side, || end_to_end(all.iter().map(Block::bytes)))?, address))
    }

    pub(crate) unsafe fn gatherv(self, input: Data, output: Spread, root: c_int) -> Outcome {
        let root = self.root(root)?;
        // SAFETY: as the caller promises.
        unsafe {
            if self.rank() == root {
                self.collectv(Gatherv, input, output)
            } else {
                self.give(Gatherv, input, root)
            }
        }
    }

    pub(crate) unsafe fn allgatherv(self, input: Data, output: Spread) -> Outcome {
        // SAFETY: as the caller promises.
        unsafe { self.collectv(Allgatherv, input, output) }
    }

    /// An allgatherv, or a gatherv at the root.
    unsafe fn collectv(mut self, collective: Collective, input: Data, output: Spread) -> Outcome {
        // SAFETY: as the caller promises.
        unsafe {
            let to = self.blocks(output)?;
            let own = to.get(self.rank())?;
            let from = if self.is_in_place(input.address) { own } else { self.block(input)? };
            check_sizes(collective, from, own)?;
            let call = moving(collective, from).root(self.rank());
            let (call, output) = self.place(call, Side::Output, &to, false)?;
            let is_in_place = from.shape.is_dense && to.is_dense && from.address == own.address;
            let call =
                if is_in_place { call } else { call.input(self.source_apart(from, output)?) };
            self.submit(call.output(output))
        }
    }

    pub(crate) unsafe fn scatterv(mut self, input: Spread, output: Data, root: c_int) -> Outcome {
        let root = self.root(root)?;
        // SAFETY: as the caller promises.
        unsafe {
            if self.rank() != root {
                return self.take(Scatterv, output, root);
            }
            let from = self.blocks(input)?;
            let own = from.get(root)?;
            let output = self.scattered_to(Scatterv, own, output)?;
            let call = moving(Scatterv, own).root(root);
            let (call, input) = self.place(call, Side::Input, &from, output == Some(from.base))?;
            self.submit(output.map_or(call.output(input), |to| call.input(input).output(to)))
        }
    }

    /// An alltoallv or alltoallw.
    pub(crate) unsafe fn alltoallv(mut self, input: Spread, output: Spread) -> Outcome {
        // SAFETY: as the caller promises.
        unsafe {
            let to = self.blocks(output)?;
            let from =
                if self.is_in_place(input.address) { None } else { Some(self.blocks(input)?) };
            let (call, output) = self.place(Call::new(Alltoallv), Side::Output, &to, false)?;
            if from.is_none() && to.is_dense {
                return self.submit(call.output(output));
            }
            let from = from.as_ref().unwrap_or(&to);
            let (call, input) = self.place(call, Side::Input, from, from.base == output)?;
            self.submit(call.input(input).output(output))
        }
    }
}

/// Parts of these lengths, each right after the one before.
pub(super) fn end_to_end(
    lengths: impl Iterator<Item = usize>,
) -> impl Iterator<Item = Range<usize>> {
    lengths.scan(0, |end: &mut usize, len| {
        let start = std::mem::replace(end, end.saturating_add(len));
        Some(start..*end)
    })
}
