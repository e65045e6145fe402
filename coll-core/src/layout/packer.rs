//! Buffers that a collective reaches only through functions of the caller's.

use std::mem::MaybeUninit;
use std::sync::Arc;

use super::Scattered;
use crate::memory::{LONG, Stores, copy_unordered};

/// A copy between two packers goes through this many bytes, which stay in the first-level cache.
const BOUNCE: usize = 8 << 10;

/// A buffer that is not contiguous, seen as the bytes that it would be if it were packed.
///
/// The engine packs and unpacks a fragment at a time, in any order, and may pack a byte more than
/// once. It calls these functions, and drops the packer, on any thread that drives the context. They
/// must not panic, block, or call into that context.
pub trait Packer: Send + Sync {
    /// Copies the `len` packed bytes from `position` on to `into`.
    ///
    /// # Safety
    /// Those bytes must exist, and `into` must have room for them.
    unsafe fn pack(&self, position: usize, into: *mut u8, len: usize);

    /// Replaces the `len` packed bytes from `position` on with those at `from`.
    ///
    /// # Safety
    /// Those bytes must exist, at both ends.
    unsafe fn unpack(&self, position: usize, from: *const u8, len: usize);

    /// The address of the byte at `position`, and how many from there on lie in one piece. It saves
    /// the engine a copy where pieces are long. Only a packer of device memory must give it, and
    /// that one's other functions are never called. Even a packer of no bytes may be asked for position 0.
    fn piece(&self, position: usize) -> Option<(*mut u8, usize)> {
        let _ = position;
        None
    }
}

/// The packers of a call's input and output.
pub(crate) type Packers = [Option<Arc<dyn Packer>>; 2];

/// Where a stretch of bytes starts.
#[derive(Clone, Copy)]
pub(crate) enum Location<'a> {
    Memory(*mut u8),
    Packed(&'a dyn Packer, usize),
}

impl Location<'_> {
    /// The piece that starts `skip` bytes on, if it is long.
    fn long_piece(self, skip: usize) -> Option<(*mut u8, usize)> {
        match self {
            Self::Memory(start) => Some((start.wrapping_add(skip), usize::MAX)),
            Self::Packed(packer, start) => packer.piece(start + skip).filter(|it| it.1 >= LONG),
        }
    }

    /// Long pieces are copied with `stores`, and short ones left to their packers.
    ///
    /// # Safety
    /// Both stretches must have `len` bytes, and be apart or the same.
    pub(crate) unsafe fn copy_to(self, target: Self, len: usize, stores: Stores) {
        let (mut bounce, mut done) = ([MaybeUninit::<u8>::uninit(); BOUNCE], 0);
        while done < len {
            let (from, into) = (self.long_piece(done), target.long_piece(done));
            let most = |piece: Option<(*mut u8, usize)>| piece.map_or(BOUNCE, |it| it.1);
            let step = (len - done).min(most(from)).min(most(into));
            let via = from.or(into).map_or(bounce.as_mut_ptr().cast(), |it| it.0);
            // SAFETY: as the caller promises, and the step fits each piece and the bounce buffer.
            unsafe {
                if let (None, Self::Packed(packer, start)) = (from, self) {
                    packer.pack(start + done, via, step);
                }
                match (into, target) {
                    (Some((into, _)), _) if into != via => copy_unordered(via, into, step, stores),
                    (None, Self::Packed(packer, start)) => packer.unpack(start + done, via, step),
                    _ => {}
                }
            }
            done += step;
        }
        stores.order();
    }
}

// SAFETY: whoever submits a transfer lends its pieces to every thread that drives the engine.
unsafe impl Send for Scattered {}
// SAFETY: as above.
unsafe impl Sync for Scattered {}

impl Packer for Scattered {
    unsafe fn pack(&self, position: usize, into: *mut u8, len: usize) {
        // SAFETY: as the caller promises.
        unsafe { self.pack(position..position + len, into) }
    }

    unsafe fn unpack(&self, position: usize, from: *const u8, len: usize) {
        // SAFETY: as the caller promises.
        unsafe { self.unpack(position..position + len, from) }
    }

    fn piece(&self, position: usize) -> Option<(*mut u8, usize)> {
        let piece = self.layout.walk(position).next()?;
        Some((self.start.wrapping_add(piece.start), piece.len()))
    }
}
