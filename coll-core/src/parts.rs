//! A count and an offset for each rank.

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;

use crate::Result;
use crate::error::invalid;

/// Where each rank's block lies in a buffer, in elements. Blocks may be empty, leave gaps, and come
/// in any order. They may overlap only in a buffer that is not written. Cheap to clone.
///
/// The default describes no rank, and will do where parts count only at the root.
///
/// ```
/// # use coll_core::Parts;
/// let packed = Parts::packed(&[2, 0, 3])?;
/// assert_eq!((packed.part(2), packed.extent()), (2..5, 5));
/// let scattered = Parts::new(&[2, 0, 3], &[6, 0, 1])?;
/// assert_eq!((scattered.part(0), scattered.extent()), (6..8, 8));
/// # Ok::<(), coll_core::Error>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Parts(Arc<Table>);

/// With all that a call must know worked out once, so that checking one takes constant time.
#[derive(Debug, Default)]
pub(crate) struct Table {
    pub(crate) parts: Vec<Range<usize>>,
    pub(crate) longest: usize,
    pub(crate) extent: usize,
    /// The entry that is not empty and ends last.
    pub(crate) last: Option<usize>,
    pub(crate) overlap: Option<(usize, usize)>,
    /// The entries by their offsets, as of the last time that those did not rise.
    order: Vec<usize>,
}

impl PartialEq for Table {
    fn eq(&self, other: &Self) -> bool {
        self.parts == other.parts
    }
}

impl Eq for Table {}

impl Parts {
    /// Rank `i` has `counts[i]` elements, from `offsets[i]` on. The lists are in MPI's order.
    ///
    /// # Errors
    /// If the two lists differ in length, or an entry's end overflows.
    pub fn new(counts: &[usize], offsets: &[usize]) -> Result<Self> {
        if counts.len() != offsets.len() {
            let (counts, offsets) = (counts.len(), offsets.len());
            return Err(invalid(format!(
                "`counts` has {counts} entries, but `offsets` has {offsets}"
            )));
        }
        let mut parts = Self::default();
        parts.assign(counts.iter().copied().zip(offsets.iter().copied()))?;
        Ok(parts)
    }

    /// Replaces the blocks by a `(count, offset)` for each rank. Clones keep the old ones.
    ///
    /// Without clones it reuses its memory. It takes linear time if the offsets rise, or come in
    /// the same order as the last time.
    ///
    /// ```
    /// # use coll_core::Parts;
    /// let mut parts = Parts::packed(&[2, 0, 3])?;
    /// let before = parts.clone();
    /// parts.assign([(1, 4), (2, 0)].into_iter())?;
    /// assert_eq!((parts.part(0), parts.extent(), before.part(0)), (4..5, 5, 0..2));
    /// # Ok::<(), coll_core::Error>(())
    /// ```
    ///
    /// # Errors
    /// If an entry's end overflows. It then describes no rank.
    #[inline(always)]
    pub fn assign(&mut self, parts: impl ExactSizeIterator<Item = (usize, usize)>) -> Result<()> {
        loop {
            if let Some(table) = Arc::get_mut(&mut self.0) {
                return table.fill(parts);
            }
            *self = Self::default();
        }
    }

    /// Rank `i` has `counts[i]` elements, right after those of the rank before it.
    ///
    /// # Errors
    /// If the counts' sum overflows.
    pub fn packed(counts: &[usize]) -> Result<Self> {
        let place =
            |end: &mut usize, &count| Some(std::mem::replace(end, end.saturating_add(count)));
        Self::new(counts, &counts.iter().scan(0, place).collect::<Vec<_>>())
    }

    /// How many ranks it describes.
    pub fn ranks(&self) -> usize {
        self.0.parts.len()
    }

    /// The elements of one rank's block.
    ///
    /// # Panics
    /// If it has no such rank.
    pub fn part(&self, rank: usize) -> Range<usize> {
        self.0.parts[rank].clone()
    }

    /// The fewest elements that a buffer can have.
    #[inline]
    pub fn extent(&self) -> usize {
        self.0.extent
    }

    #[inline]
    pub(crate) fn table(&self) -> NonNull<Table> {
        NonNull::from(&*self.0)
    }
}

impl Table {
    #[inline(always)]
    fn fill(&mut self, entries: impl ExactSizeIterator<Item = (usize, usize)>) -> Result<()> {
        // The table is empty meanwhile, so that an error or a panic leaves a valid one.
        let mut parts = std::mem::take(&mut self.parts);
        (self.longest, self.extent, self.last, self.overlap) = (0, 0, None, None);
        parts.clear();
        parts.reserve(entries.len());
        let (mut longest, mut last, mut extent, mut rises) = (0, None, 0, true);
        for (count, offset) in entries {
            let nth = parts.len();
            let end = offset.checked_add(count).ok_or_else(|| overflow(nth, count, offset))?;
            if count > 0 {
                rises &= offset >= extent;
                (longest, last, extent) = (longest.max(count), Some(nth), end);
            }
            parts.push(offset..end);
        }
        (self.parts, self.longest, self.extent, self.last) = (parts, longest, extent, last);
        if !rises {
            self.survey();
        }
        Ok(())
    }

    /// Finds the last entry and the first overlap, where offsets do not rise.
    #[inline(never)]
    fn survey(&mut self) {
        let Self { parts, order, .. } = self;
        if order.len() != parts.len() {
            order.clear();
            order.extend(0..parts.len());
        }
        let filled = |nth: &usize| !parts[*nth].is_empty();
        let place = |nth: usize| (parts[nth].start, nth);
        if !order.iter().copied().filter(filled).is_sorted_by_key(place) {
            order.sort_unstable_by_key(|&nth| place(nth));
        }
        let rising = order.iter().copied().filter(filled);
        self.last = rising.clone().max_by_key(|&nth| parts[nth].end);
        self.extent = self.last.map_or(0, |last| parts[last].end);
        let mut pairs = rising.clone().zip(rising.skip(1));
        let overlap = pairs.find(|&(a, b)| parts[a].end > parts[b].start);
        self.overlap = overlap.map(|(a, b)| (a.min(b), a.max(b)));
    }
}

#[cold]
fn overflow(nth: usize, count: usize, offset: usize) -> crate::Error {
    invalid(format!("part {nth}, of {count} elements at {offset}, overflows"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn refilled_parts_know_their_extent_and_overlaps_whatever_they_held_before() {
        let mut parts = Parts::default();
        for code in 0..12_usize.pow(4) {
            let entry = |nth| code / 12_usize.pow(nth) % 12;
            let entries = Vec::from_iter((0..4).map(entry).map(|it| (it % 3, it / 3)));
            let entries = &entries[..4 - usize::from(code % 7 == 0)];
            parts.assign(entries.iter().copied()).unwrap();
            let elements = entries.iter().flat_map(|&(count, offset)| offset..offset + count);
            let is_shared = |element| elements.clone().filter(|&it| it == element).count() > 1;
            assert_eq!(parts.ranks(), entries.len());
            assert_eq!(parts.extent(), elements.clone().max().map_or(0, |last| last + 1));
            assert_eq!(parts.0.longest, entries.iter().map(|it| it.0).max().unwrap());
            assert_eq!(parts.0.overlap.is_some(), elements.clone().any(is_shared), "{entries:?}");
        }
    }

    #[test]
    fn parts_without_clones_are_refilled_in_place_and_an_overflow_empties_them() {
        let mut parts = Parts::packed(&[1, 2]).unwrap();
        let memory = (parts.table(), parts.0.parts.as_ptr());
        parts.assign([(3, 0), (4, 5)].into_iter()).unwrap();
        assert_eq!((parts.table(), parts.0.parts.as_ptr()), memory);
        assert!(parts.assign([(1, 0), (2, usize::MAX)].into_iter()).is_err());
        assert_eq!((parts.ranks(), parts.extent()), (0, 0));
    }
}
