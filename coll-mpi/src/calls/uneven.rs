//! The collectives that move a block of its own size for each rank.

use std::ffi::c_int;

use coll::raw::Call;
use coll::raw::Collective::{self, Allgatherv, Alltoallv, Gatherv, Scatterv};
use coll::{Parts, Result};

use super::even::moving;
use super::{Serving, check_sizes};
use crate::data::{Block, Data, List, Shape};
use crate::host::abi::{Abi, Handle};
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

/// Which of a call's buffers is meant.
#[derive(Clone, Copy)]
pub(super) enum Side {
    Input,
    Output,
}

/// A spread buffer whose description is valid.
#[derive(Clone, Copy)]
struct Blocks {
    spread: Spread,
    side: Side,
    /// Without one, the blocks are listed in the communicator's record.
    grid: Option<Grid>,
    /// The lowest address of any data.
    base: *mut u8,
    is_dense: bool,
}

/// How blocks of one dense datatype lie.
#[derive(Clone, Copy)]
struct Grid {
    /// The bytes in an element.
    unit: usize,
    /// The displacement of the base.
    lowest: i64,
}

impl Spread {
    /// A rank's count and displacement.
    #[inline(always)]
    unsafe fn entry(&self, rank: usize) -> Outcome<(i64, i64)> {
        // SAFETY: as the caller promises.
        unsafe { Ok((self.counts.get(rank)?, self.displacements.get(rank)?)) }
    }

    #[inline(always)]
    fn at(&self, displacement: i64, unit: isize) -> *mut u8 {
        self.address.wrapping_offset((displacement as isize).wrapping_mul(unit))
    }
}

/// Gives the call a `(count, offset)` for each rank on one side.
#[inline(always)]
pub(super) fn with_parts(
    parts: &mut [Parts; 2],
    call: Call,
    side: Side,
    entries: impl ExactSizeIterator<Item = (usize, usize)>,
) -> Result<Call> {
    let parts = &mut parts[side as usize];
    parts.assign(entries)?;
    Ok(match side {
        Side::Input => call.input_parts(parts),
        Side::Output => call.output_parts(parts),
    })
}

impl<const PLAIN: bool> Serving<'_, PLAIN> {
    #[inline(always)]
    unsafe fn blocks(&mut self, spread: Spread, side: Side) -> Outcome<Blocks> {
        if self.is_in_place(spread.address) {
            return Err(INVALID);
        }
        let shape = match spread.datatypes {
            Datatypes::One(datatype) => self.shape(datatype),
            Datatypes::Each(_) => None,
        };
        let Some(unit) = shape.filter(|it| it.is_dense && it.size > 0).map(|it| it.size) else {
            self.unless_plain()?;
            // SAFETY: as the caller promises.
            return unsafe { self.list_blocks(spread, side, shape) };
        };
        let (mut lowest, mut longest) = (i64::MAX, 0);
        for rank in 0..self.size() {
            // SAFETY: as the caller promises.
            let (count, displacement) = unsafe { spread.entry(rank) }?;
            if count != 0 {
                // A negative count becomes one that is too long.
                (lowest, longest) = (lowest.min(displacement), longest.max(count as usize));
            }
        }
        let base =
            if longest > 0 { spread.at(lowest, unit as isize) } else { std::ptr::dangling_mut() };
        let fits = longest.checked_mul(unit).is_some_and(|bytes| bytes <= isize::MAX as usize);
        if !fits || longest > 0 && !Abi::is_buffer(base) {
            return Err(INVALID);
        }
        Ok(Blocks { spread, side, grid: Some(Grid { unit, lowest }), base, is_dense: true })
    }

    /// `shape` is that of the one datatype, if there is one and it is valid.
    #[inline(never)]
    unsafe fn list_blocks(
        &mut self,
        spread: Spread,
        side: Side,
        shape: Option<Shape>,
    ) -> Outcome<Blocks> {
        let host = self.on.host;
        self.on.blocks[side as usize].clear();
        for rank in 0..self.size() {
            // SAFETY: as the caller promises.
            let (count, displacement) = unsafe { spread.entry(rank) }?;
            let (shape, unit) = match spread.datatypes {
                Datatypes::One(_) => (shape, shape.map_or(0, |shape| shape.extent)),
                Datatypes::Each(array) if array.is_null() => return Err(INVALID),
                // An empty block's datatype may be anything.
                Datatypes::Each(_) if count <= 0 => (None, 1),
                // SAFETY: as the caller promises.
                Datatypes::Each(array) => (self.shape(unsafe { host.abi.read(array, rank) }), 1),
            };
            let block = Block::new(host, spread.at(displacement, unit), count, shape)?;
            self.on.blocks[side as usize].push(block);
        }
        let all = &self.on.blocks[side as usize];
        let base = all.iter().filter(|block| block.count > 0).map(|block| block.address).min();
        let is_dense = all.iter().all(|block| block.shape.is_dense);
        let base = base.unwrap_or(std::ptr::dangling_mut());
        Ok(Blocks { spread, side, grid: None, base, is_dense })
    }

    #[inline(always)]
    unsafe fn block_of(&self, blocks: &Blocks, rank: usize) -> Outcome<Block> {
        let Some(Grid { unit, .. }) = blocks.grid else {
            return Ok(self.on.blocks[blocks.side as usize][rank]);
        };
        // SAFETY: as the caller promises.
        let (count, displacement) = unsafe { blocks.spread.entry(rank) }?;
        let address = match count {
            0 => std::ptr::dangling_mut(),
            _ => blocks.spread.at(displacement, unit as isize),
        };
        Ok(Block::packed(self.on.host, address, count as usize * unit))
    }

    /// Gives the call the parts of one side, and returns the address that they count from.
    /// Blocks are packed if they must be, or if `must_copy`.
    #[inline(always)]
    unsafe fn place(
        &mut self,
        call: Call,
        side: Side,
        blocks: &Blocks,
        must_copy: bool,
    ) -> Outcome<(Call, *mut u8)> {
        let (Some(Grid { unit, lowest }), false) = (blocks.grid, must_copy) else {
            self.unless_plain()?;
            // SAFETY: as the caller promises.
            return unsafe { self.place_listed(call, side, *blocks, must_copy) };
        };
        let spread = blocks.spread;
        // SAFETY: as the caller promises. All entries have been found valid.
        let entries = (0..self.size()).map(move |rank| match unsafe { spread.entry(rank) } {
            Ok((count @ 1.., at)) => {
                (count as usize * unit, (at.wrapping_sub(lowest) as usize).saturating_mul(unit))
            }
            _ => (0, 0),
        });
        Ok((with_parts(&mut self.on.parts, call, side, entries)?, blocks.base))
    }

    #[inline(never)]
    unsafe fn place_listed(
        &mut self,
        call: Call,
        side: Side,
        blocks: Blocks,
        must_copy: bool,
    ) -> Outcome<(Call, *mut u8)> {
        if blocks.grid.is_some() {
            self.on.blocks[blocks.side as usize].clear();
            for rank in 0..self.size() {
                // SAFETY: as the caller promises.
                let block = unsafe { self.block_of(&blocks, rank) }?;
                self.on.blocks[blocks.side as usize].push(block);
            }
        }
        let (all, parts) = (&self.on.blocks[blocks.side as usize], &mut self.on.parts);
        if blocks.is_dense && !must_copy {
            let entries = all.iter().map(|block| match block.count {
                0 => (0, 0),
                _ => (block.bytes(), block.address.addr() - blocks.base.addr()),
            });
            return Ok((with_parts(parts, call, side, entries)?, blocks.base));
        }
        let address = match side {
            // SAFETY: as the caller promises.
            Side::Input => unsafe { self.leftovers.pack(all, self.on.runtime) }?,
            Side::Output => self.leftovers.unpack_later(all, self.on.runtime)?,
        };
        Ok((with_parts(parts, call, side, end_to_end(all.iter().map(Block::bytes)))?, address))
    }

    #[inline(always)]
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

    #[inline(always)]
    pub(crate) unsafe fn allgatherv(self, input: Data, output: Spread) -> Outcome {
        // SAFETY: as the caller promises.
        unsafe { self.collectv(Allgatherv, input, output) }
    }

    /// An allgatherv, or a gatherv at the root.
    #[inline(always)]
    unsafe fn collectv(mut self, collective: Collective, input: Data, output: Spread) -> Outcome {
        // SAFETY: as the caller promises.
        unsafe {
            let to = self.blocks(output, Side::Output)?;
            let own = self.block_of(&to, self.rank())?;
            let from = if self.is_in_place(input.address) { own } else { self.block(input)? };
            check_sizes(collective, from, own)?;
            let call = moving(collective, from).root(self.rank());
            let (call, output) = self.place(call, Side::Output, &to, false)?;
            let is_in_place = from.shape.is_dense && to.is_dense && from.address == own.address;
            let call =
                if is_in_place { call } else { call.input(self.source_apart(from, output)?) };
            self.submit_uneven(call.output(output))
        }
    }

    #[inline(always)]
    pub(crate) unsafe fn scatterv(mut self, input: Spread, output: Data, root: c_int) -> Outcome {
        let root = self.root(root)?;
        // SAFETY: as the caller promises.
        unsafe {
            if self.rank() != root {
                return self.take(Scatterv, output, root);
            }
            let from = self.blocks(input, Side::Input)?;
            let own = self.block_of(&from, root)?;
            let output = self.scattered_to(Scatterv, own, output)?;
            let call = moving(Scatterv, own).root(root);
            let (call, input) = self.place(call, Side::Input, &from, output == Some(from.base))?;
            self.submit_uneven(output.map_or(call.output(input), |to| call.input(input).output(to)))
        }
    }

    /// An alltoallv or alltoallw.
    #[inline(always)]
    pub(crate) unsafe fn alltoallv(mut self, input: Spread, output: Spread) -> Outcome {
        // SAFETY: as the caller promises.
        unsafe {
            let to = self.blocks(output, Side::Output)?;
            let from = if self.is_in_place(input.address) {
                None
            } else {
                Some(self.blocks(input, Side::Input)?)
            };
            let (call, output) = self.place(Call::new(Alltoallv), Side::Output, &to, false)?;
            if from.is_none() && to.is_dense {
                return self.submit_uneven(call.output(output));
            }
            let from = from.unwrap_or(to);
            let (call, input) = self.place(call, Side::Input, &from, from.base == output)?;
            self.submit_uneven(call.input(input).output(output))
        }
    }
}

/// Parts of these counts, each right after the one before.
#[inline(always)]
pub(super) fn end_to_end(
    counts: impl ExactSizeIterator<Item = usize>,
) -> impl ExactSizeIterator<Item = (usize, usize)> {
    let mut end = 0_usize;
    counts.map(move |count| {
        let start = end;
        end = start.saturating_add(count);
        (count, start)
    })
}
