//! Memory that lies in pieces, and copying to and from it.
//!
//! It makes no reference to that memory, which other threads and devices may be using.

use std::ops::Range;
use std::ptr;

use super::{Layout, Stretch};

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

    /// The address of these positions, if they lie in one piece.
    #[inline]
    pub(crate) fn in_one_piece(&self, positions: Range<usize>) -> Option<*mut u8> {
        match self.layout.walk(positions.start).next_up_to(positions.len()) {
            None => Some(ptr::dangling_mut()),
            Some(piece) => {
                (piece.len() == positions.len()).then(|| self.start.wrapping_add(piece.start))
            }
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

    /// # Safety
    /// The pieces must be readable, and `into` must have room for the positions.
    pub(crate) unsafe fn pack(&self, positions: Range<usize>, into: *mut u8) {
        // SAFETY: as the caller promises.
        self.each(positions, |piece, at, len| unsafe { copy(piece, into.add(at), len) });
    }

    /// # Safety
    /// The pieces must be writable, and `from` must hold a byte for each position.
    #[inline]
    pub(crate) unsafe fn unpack(&self, positions: Range<usize>, from: *const u8) {
        // SAFETY: as the caller promises.
        self.each(positions, |piece, at, len| unsafe { copy(from.add(at), piece, len) });
    }

    /// Copies as much as the shorter of the two has.
    ///
    /// # Safety
    /// These pieces must be readable, and those of `other` writable.
    pub(crate) unsafe fn copy_to(&self, other: &Self) {
        for Stretch { offset, other_offset, len } in self.layout.zip(&other.layout, 0) {
            // SAFETY: as the caller promises.
            unsafe { copy(self.start.add(offset), other.start.add(other_offset), len) };
        }
    }
}
