//! Which pieces of a buffer a transfer reads or writes.

mod checks;
mod packer;
mod scattered;
#[cfg(test)]
mod tests;
mod walk;
mod words;

use std::ops::Range;
use std::sync::Arc;

pub use checks::Checks;
pub use packer::Packer;
pub(crate) use packer::{Location, Packers};
pub(crate) use scattered::Scattered;
pub use walk::{Stretch, Walk, Zip};

use crate::Result;
use crate::device::Device;
use crate::error::invalid;

/// The pieces of a buffer that a transfer reads or writes, in order and in elements. Empty pieces
/// are left out, and adjacent ones are merged. Pieces may overlap only in a buffer that is not
/// written. Cheap to clone.
///
/// ```
/// # use coll_core::Layout;
/// let column = Layout::strided(2, 1, 10, 3)?; // Column 2 of 3 rows of 10.
/// assert_eq!(Vec::from_iter(column.walk(0)), [2..3, 12..13, 22..23]);
/// let listed = Layout::listed([(8, 2), (10, 1), (0, 4)])?;
/// assert_eq!((listed.piece_count(), listed.total(), listed.extent()), (2, 7, 11));
/// # Ok::<(), coll_core::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Layout {
    shape: Shape,
    /// What the shape's numbers are multiplied by. The next two have been.
    unit: usize,
    total: usize,
    extent: usize,
    /// What copies the pieces, if the CPU cannot. Only the engine's callers set it, in bytes.
    device: Option<&'static dyn Device>,
}

#[derive(Clone, Debug)]
enum Shape {
    /// With more than one block, `len` is not 0 and differs from `stride`.
    Strided {
        offset: usize,
        len: usize,
        stride: usize,
        count: usize,
    },
    Listed(Arc<List>),
}

#[derive(Debug)]
struct List {
    /// Each piece's offset, and the sum of the lengths up to and including its own.
    pieces: Box<[(usize, usize)]>,
    /// An offset that two pieces share.
    overlap: Option<usize>,
}

#[cold]
/// An offset that two of the pieces share.
fn first_shared(mut pieces: Vec<Range<usize>>) -> Option<usize> {
    pieces.sort_by_key(|piece| piece.start);
    pieces.windows(2).find(|pair| pair[0].end > pair[1].start).map(|pair| pair[1].start)
}

impl Layout {
    /// One piece.
    #[inline]
    pub fn contiguous(piece: Range<usize>) -> Self {
        let (offset, len) = if piece.is_empty() { (0, 0) } else { (piece.start, piece.len()) };
        let shape = Shape::Strided { offset, len, stride: len, count: usize::from(len > 0) };
        Self { shape, unit: 1, total: len, extent: offset + len, device: None }
    }

    /// `count` blocks of `len` elements: the first at `offset`, and each `stride` after the start
    /// of the one before.
    ///
    /// # Errors
    /// If the last block's end, or the total, overflows.
    pub fn strided(offset: usize, len: usize, stride: usize, count: usize) -> Result<Self> {
        if len == 0 || count == 0 {
            return Ok(Self::contiguous(0..0));
        }
        let end = || (count - 1).checked_mul(stride)?.checked_add(offset)?.checked_add(len);
        let (extent, total) = end().zip(len.checked_mul(count)).ok_or_else(|| {
            invalid(format!(
                "a layout of {count} blocks of {len} elements, {stride} apart from {offset} on, \
                 overflows"
            ))
        })?;
        if count == 1 || len == stride {
            return Ok(Self::contiguous(offset..extent));
        }
        let shape = Shape::Strided { offset, len, stride, count };
        Ok(Self { shape, unit: 1, total, extent, device: None })
    }

    /// Pieces as (offset, length), in any order.
    ///
    /// # Errors
    /// If a piece's end, or the total, overflows.
    pub fn listed(pieces: impl IntoIterator<Item = (usize, usize)>) -> Result<Self> {
        let (mut merged, mut total, mut extent) = (Vec::<Range<usize>>::new(), 0_usize, 0);
        for (nth, (offset, len)) in pieces.into_iter().enumerate().filter(|(_, (_, len))| *len > 0)
        {
            let Some((end, sum)) = offset.checked_add(len).zip(total.checked_add(len)) else {
                let piece = format!("piece {nth} of a layout, of {len} elements at {offset}");
                return Err(invalid(format!("{piece}, overflows")));
            };
            (total, extent) = (sum, extent.max(end));
            match merged.last_mut() {
                Some(last) if last.end == offset => last.end = end,
                _ => merged.push(offset..end),
            }
        }
        if merged.len() < 2 {
            return Ok(Self::contiguous(merged.pop().unwrap_or(0..0)));
        }
        let summed = merged.iter().scan(0, |sum, piece| {
            *sum += piece.len();
            Some((piece.start, *sum))
        });
        let list = List { pieces: summed.collect(), overlap: first_shared(merged) };
        Ok(Self { shape: Shape::Listed(Arc::new(list)), unit: 1, total, extent, device: None })
    }

    /// How many elements the pieces have together.
    #[inline]
    pub fn total(&self) -> usize {
        self.total
    }

    /// The fewest elements that a buffer can have.
    #[inline]
    pub fn extent(&self) -> usize {
        self.extent
    }

    /// Its one piece, unless it has several, or lies on a device.
    #[inline]
    pub(crate) fn as_contiguous(&self) -> Option<Range<usize>> {
        (matches!(self.shape, Shape::Strided { count: ..=1, .. }) && self.device.is_none())
            .then(|| self.extent - self.total..self.extent)
    }

    /// What copies the pieces, if the CPU cannot.
    #[inline]
    pub(crate) fn device(&self) -> Option<&'static dyn Device> {
        self.device
    }

    /// How many pieces are left after merging.
    #[inline]
    pub fn piece_count(&self) -> usize {
        match &self.shape {
            Shape::Strided { count, .. } => *count,
            Shape::Listed(list) => list.pieces.len(),
        }
    }

    /// The pieces in order, less their first `skipped` elements. Finding that place takes
    /// logarithmic time, so a transfer resumes by keeping only [`Walk::position`].
    #[inline]
    pub fn walk(&self, skipped: usize) -> Walk<'_> {
        Walk::new(self, skipped)
    }

    /// The stretches that are contiguous both here and in `other`, less the first `skipped`
    /// elements. They end with the shorter layout.
    #[inline]
    pub fn zip<'a>(&'a self, other: &'a Self, skipped: usize) -> Zip<'a> {
        Zip::new(self.walk(skipped), other.walk(skipped))
    }

    /// The size of an element, in a layout that is in bytes.
    #[inline]
    pub(crate) fn element(&self) -> usize {
        self.unit
    }

    #[inline]
    fn overlap(&self) -> Option<usize> {
        let at = match &self.shape {
            &Shape::Strided { offset, len, stride, .. } => (stride < len).then(|| offset + stride),
            Shape::Listed(list) => list.overlap,
        };
        at.map(|at| at * self.unit)
    }

    /// # Panics
    /// It may, if there is no such piece.
    #[inline]
    fn piece(&self, nth: usize) -> Range<usize> {
        let (offset, len) = match &self.shape {
            &Shape::Strided { offset, len, stride, .. } => (offset + nth * stride, len),
            Shape::Listed(list) => (list.pieces[nth].0, list.pieces[nth].1 - list.before(nth)),
        };
        offset * self.unit..(offset + len) * self.unit
    }

    /// The piece that holds the element at `position`, which is below the total, and how many
    /// elements come before that piece.
    #[inline]
    fn find(&self, position: usize) -> (usize, usize) {
        let position = position / self.unit;
        let (nth, before) = match &self.shape {
            &Shape::Strided { len, .. } => (position / len, position / len * len),
            Shape::Listed(list) => {
                let nth = list.pieces.partition_point(|&(_, sum)| sum <= position);
                (nth, list.before(nth))
            }
        };
        (nth, before * self.unit)
    }
}

impl List {
    #[inline]
    fn before(&self, nth: usize) -> usize {
        nth.checked_sub(1).map_or(0, |previous| self.pieces[previous].1)
    }
}
