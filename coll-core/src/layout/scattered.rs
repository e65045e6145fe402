//! Memory that lies in pieces, and copying to and from it.
//!
//! It makes no reference to that memory, which other threads and devices may be using.

use std::ops::Range;
use std::{iter, ptr};

use super::{Layout, Stretch};
use crate::Result;
use crate::device::{Device, Direction, Piece, Stage};

/// A buffer with its layout, in bytes. A position counts the bytes of its pieces, in order.
#[derive(Clone, Debug)]
pub(crate) struct Scattered {
    pub(crate) start: *mut u8,
    pub(crate) layout: Layout,
}

/// Spares the commonest tiny pieces a call of `memmove`.
#[inline(always)]
unsafe fn copy(from: *const u8, into: *mut u8, len: usize) {
    // SAFETY: the caller vouches for `len` bytes at both addresses.
    unsafe {
        match len {
            4 => ptr::copy(from, into, 4),
            8 => ptr::copy(from, into, 8),
            _ => ptr::copy(from, into, len),
        }
    }
}

impl Scattered {
    #[inline]
    pub(crate) fn new(start: *mut u8, layout: &Layout) -> Self {
        Self { start, layout: layout.clone() }
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.layout.total
    }

    /// The address of these positions, if they lie in one piece that the CPU can touch.
    #[inline]
    pub(crate) fn in_one_piece(&self, positions: Range<usize>) -> Option<*mut u8> {
        match self.layout.walk(positions.start).next_up_to(positions.len()) {
            None => Some(ptr::dangling_mut()),
            Some(piece) => (piece.len() == positions.len() && self.device().is_none())
                .then(|| self.start.wrapping_add(piece.start)),
        }
    }

    /// Calls `visit` with each piece of `positions`: its address, its place in them, its length.
    #[inline(always)]
    fn each(&self, positions: Range<usize>, visit: impl Fn(*mut u8, usize, usize)) {
        let (mut walk, mut done) = (self.layout.walk(positions.start), 0);
        while let Some(piece) = walk.next_up_to(positions.len() - done) {
            visit(self.start.wrapping_add(piece.start), done, piece.len());
            done += piece.len();
        }
    }

    /// What copies it, if the CPU cannot.
    #[inline]
    pub(crate) fn device(&self) -> Option<&'static dyn Device> {
        self.layout.device
    }

    /// # Safety
    /// The CPU must be able to read the pieces, and `into` must have room for the positions.
    #[inline]
    pub(crate) unsafe fn pack(&self, positions: Range<usize>, into: *mut u8) {
        // SAFETY: as the caller promises.
        self.each(positions, |piece, at, len| unsafe { copy(piece, into.add(at), len) });
    }

    /// # Safety
    /// The CPU must be able to write the pieces, and `from` must hold a byte for each position.
    #[inline]
    pub(crate) unsafe fn unpack(&self, positions: Range<usize>, from: *const u8) {
        // SAFETY: as the caller promises.
        self.each(positions, |piece, at, len| unsafe { copy(from.add(at), piece, len) });
    }

    /// Starts copying positions into a new stage, if the device [has one](Device::stage).
    ///
    /// # Safety
    /// As for [`exchange`](Self::exchange).
    pub(crate) unsafe fn load(
        &self,
        positions: Range<usize>,
        device: &'static dyn Device,
        is_needed: bool,
    ) -> Result<Option<Box<dyn Stage>>> {
        let Some(mut stage) = device.stage(positions.len(), is_needed)? else { return Ok(None) };
        // SAFETY: as the caller promises, and the stage has room.
        unsafe { self.exchange(positions, &mut *stage, Direction::Load) }.map(|()| Some(stage))
    }

    /// Starts copying between positions and the start of a stage. The host's memory is copied at once.
    ///
    /// # Safety
    /// The stage must have room, and the pieces are held to the rule of [`Stage::copy`].
    pub(crate) unsafe fn exchange(
        &self,
        positions: Range<usize>,
        stage: &mut dyn Stage,
        direction: Direction,
    ) -> Result<()> {
        let (packed, mut walk, mut done) = (stage.start(), self.layout.walk(positions.start), 0);
        let mut pieces = iter::from_fn(|| {
            let piece = walk.next_up_to(positions.len() - done)?;
            let (own, packed) = (self.start.wrapping_add(piece.start), packed.wrapping_add(done));
            let (from, into) =
                if direction == Direction::Load { (own, packed) } else { (packed, own) };
            done += piece.len();
            Some(Piece { from, into, len: piece.len() })
        });
        // SAFETY: as the caller promises.
        unsafe {
            match self.device() {
                Some(_) => return stage.copy(direction, &mut pieces),
                None => pieces.for_each(|Piece { from, into, len }| copy(from, into, len)),
            }
        }
        Ok(())
    }

    /// Copies as much as the shorter of the two has, and waits for any device.
    ///
    /// # Safety
    /// These pieces must be readable, and those of `other` writable.
    pub(crate) unsafe fn copy_to(&self, other: &Self) -> Result<()> {
        let mut pieces = self.layout.zip(&other.layout, 0).map(|it: Stretch| Piece {
            from: self.start.wrapping_add(it.offset),
            into: other.start.wrapping_add(it.other_offset),
            len: it.len,
        });
        // SAFETY: as the caller promises.
        unsafe {
            match self.layout.device.or(other.layout.device) {
                Some(device) => return device.copy(&mut pieces),
                None => pieces.for_each(|Piece { from, into, len }| copy(from, into, len)),
            }
        }
        Ok(())
    }
}
