//! Reductions in the canonical order: a fixed binary tree over the operands, the lower on the left.

mod kernel;
mod scalar;

use std::mem::MaybeUninit;
use std::ptr;

pub(crate) use kernel::Kernel;
pub use kernel::VectorLevel;

/// Many operands are combined this many bytes at a time, so that partial results stay in the
/// first-level cache. Every element size divides it.
const TILE: usize = 2048;

#[repr(align(64))]
struct Tile(MaybeUninit<[u8; TILE]>);

/// How many of a node's `len` leaves are in its left child. This defines the canonical tree.
///
/// Halving keeps siblings within one leaf of each other, and makes the tree over any level's
/// nodes the canonical tree of their number, so that plans of any radix agree on the order.
pub(crate) fn left_len(len: usize) -> usize {
    len.div_ceil(2)
}

/// Combines `len` bytes of each operand into `into`.
///
/// # Safety
/// All pointers must be valid for `len` bytes, a whole number of the kernel's elements. `into`
/// may equal an operand, but not overlap one otherwise.
#[inline]
pub(crate) unsafe fn combine(kernel: Kernel, operands: &[*const u8], into: *mut u8, len: usize) {
    // SAFETY: as the caller promises; the tiles lie within `len`.
    unsafe {
        match *operands {
            [left, right] => kernel.apply(into, left, right, len),
            [only] if only == into => {}
            [only] => ptr::copy(only, into, len),
            _ => {
                for offset in (0..len).step_by(TILE) {
                    let len = TILE.min(len - offset);
                    subtree(kernel, operands, offset, into.add(offset), len);
                }
            }
        }
    }
}

/// Combines one tile of two or more operands. `into` is written last, so it may be one of them.
unsafe fn subtree(kernel: Kernel, operands: &[*const u8], at: usize, into: *mut u8, len: usize) {
    let value = |half: &[*const u8], tile: &mut Tile| {
        let partial = tile.0.as_mut_ptr().cast::<u8>();
        // SAFETY: the operands reach to `at + len`, and a tile has room for `len`.
        unsafe {
            if let [leaf] = half {
                return leaf.add(at);
            }
            subtree(kernel, half, at, partial, len);
        }
        partial.cast_const()
    };
    let (left, right) = operands.split_at(left_len(operands.len()));
    let (mut first, mut second) = (Tile(MaybeUninit::uninit()), Tile(MaybeUninit::uninit()));
    let (left, right) = (value(left, &mut first), value(right, &mut second));
    // SAFETY: each of the three holds `len` bytes.
    unsafe { kernel.apply(into, left, right, len) }
}
