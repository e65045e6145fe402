//! Accesses that the driver copies, since one end or both lie in device memory.

use std::ops::Range;

use coll_core::Layout;
use coll_core::device::{Device, Piece};
use coll_cuda::Gpu;

use super::access::Shape;
use crate::Result;

/// Copies these `bytes` of all that the layouts have, to or from the elements at `start`.
///
/// # Safety
/// The layouts must lie within the shape's buffer and those elements.
#[cold]
pub(super) unsafe fn copy(
    gpu: &Gpu,
    (shape, start): (&Shape, *mut u8),
    [local, remote]: &[Layout; 2],
    bytes: Range<usize>,
) -> Result<()> {
    let mut stretches = local.zip(remote, bytes.start);
    let mut pieces = std::iter::from_fn(|| {
        let it = stretches.next_up_to(bytes.end.saturating_sub(stretches.position()))?;
        let (mine, theirs) =
            (shape.start.wrapping_add(it.offset), start.wrapping_add(it.other_offset));
        let (from, into) = if shape.is_put() { (mine, theirs) } else { (theirs, mine) };
        Some(Piece { from, into, len: it.len })
    });
    // SAFETY: as the caller promises.
    unsafe { gpu.copy(&mut pieces) }
}
