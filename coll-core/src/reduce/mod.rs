//! Reductions in the canonical order: a fixed binary tree over the operands, the lower on the left.

mod kernel;
mod scalar;
mod types;
mod vector;

use std::mem::MaybeUninit;
use std::ptr;

pub(crate) use kernel::{Kernel, divide};
pub use types::{Combine, Datatype, Operator, UserOperator};
pub use vector::VectorLevel;

/// Many operands are combined about this many bytes at a time, so that partial results stay in the
/// first-level cache.
const TILE: usize = 2048;

#[repr(align(64))]
struct Tile<const BYTES: usize>(MaybeUninit<[u8; BYTES]>);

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
    // SAFETY: as the caller promises.
    unsafe {
        match *operands {
            [left, right] => kernel.apply(into, left, right, len),
            [only] if only == into => {}
            [only] => ptr::copy(only, into, len),
            _ if kernel.element <= TILE => tiled::<TILE>(kernel, operands, into, len),
            _ => tiled::<{ UserOperator::MAX_ELEMENT }>(kernel, operands, into, len),
        }
    }
}

#[inline(never)]
unsafe fn tiled<const BYTES: usize>(
    kernel: Kernel,
    operands: &[*const u8],
    into: *mut u8,
    len: usize,
) {
    let tile = BYTES - BYTES % kernel.element;
    for offset in (0..len).step_by(tile) {
        // SAFETY: the tile lies within `len`, which the caller vouches for.
        unsafe {
            subtree::<BYTES>(kernel, operands, offset, into.add(offset), tile.min(len - offset))
        };
    }
}

/// Combines one tile of two or more operands. `into` is written last, so it may be one of them.
unsafe fn subtree<const BYTES: usize>(
    kernel: Kernel,
    operands: &[*const u8],
    at: usize,
    into: *mut u8,
    len: usize,
) {
    let value = |half: &[*const u8], tile: &mut Tile<BYTES>| {
        let partial = tile.0.as_mut_ptr().cast::<u8>();
        // SAFETY: the operands reach to `at + len`, and a tile has room for `len`.
        unsafe {
            if let [leaf] = half {
                return leaf.add(at);
            }
            subtree::<BYTES>(kernel, half, at, partial, len);
        }
        partial.cast_const()
    };
    let (left, right) = operands.split_at(left_len(operands.len()));
    let (mut first, mut second) = (Tile(MaybeUninit::uninit()), Tile(MaybeUninit::uninit()));
    let (left, right) = (value(left, &mut first), value(right, &mut second));
    // SAFETY: each of the three holds `len` bytes.
    unsafe { kernel.apply(into, left, right, len) }
}
