//! A count and an offset for each rank, and how a call's are checked and used.

use std::ops::Range;
use std::ptr::NonNull;
use std::sync::Arc;

use crate::call::MAX_BYTES;
use crate::error::invalid;
use crate::plan::{Area, Span};
use crate::{Call, Collective, Result};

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
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Table {
    parts: Box<[Range<usize>]>,
    longest: usize,
    /// The entry that is not empty and ends last.
    last: Option<usize>,
    overlap: Option<(usize, usize)>,
}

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
        let part = |(nth, (&count, &offset)): (usize, (&usize, &usize))| {
            let overflow =
                || invalid(format!("part {nth}, of {count} elements at {offset}, overflows"));
            Ok(offset..offset.checked_add(count).ok_or_else(overflow)?)
        };
        let parts: Box<[_]> =
            counts.iter().zip(offsets).enumerate().map(part).collect::<Result<_>>()?;
        let mut filled: Vec<usize> = (0..parts.len()).filter(|&nth| counts[nth] > 0).collect();
        filled.sort_by_key(|&nth| offsets[nth]);
        let overlap = filled.windows(2).find(|pair| parts[pair[0]].end > parts[pair[1]].start);
        Ok(Self(Arc::new(Table {
            longest: counts.iter().copied().max().unwrap_or(0),
            last: filled.iter().copied().max_by_key(|&nth| parts[nth].end),
            overlap: overlap.map(|pair| (pair[0].min(pair[1]), pair[0].max(pair[1]))),
            parts,
        })))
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
    pub fn extent(&self) -> usize {
        self.0.extent()
    }

    pub(crate) fn table(&self) -> NonNull<Table> {
        NonNull::from(&*self.0)
    }
}

impl Table {
    fn extent(&self) -> usize {
        self.last.map_or(0, |last| self.parts[last].end)
    }

    fn check(&self, call: &Call, name: &str, ranks: usize, is_written: bool) -> Result<()> {
        let (entries, element) = (self.parts.len(), call.element_size());
        if entries != ranks {
            let why =
                format_args!("`{name}` has {entries} entries, but the team has {ranks} ranks");
            return Err(call.invalid(why));
        }
        if let (true, Some((a, b))) = (is_written, self.overlap) {
            let (first, second) = (&self.parts[a], &self.parts[b]);
            let why =
                format_args!("entries {a} ({first:?}) and {b} ({second:?}) of `{name}` overlap");
            return Err(call.invalid(why));
        }
        let limit = MAX_BYTES.min(isize::MAX as u64);
        match (self.last, self.extent().checked_mul(element)) {
            (Some(last), bytes) if bytes.is_none_or(|bytes| bytes as u64 >= limit) => {
                let part = &self.parts[last];
                Err(call
                    .invalid(format_args!("entry {last} ({part:?}) of `{name}` ends past 256 TiB")))
            }
            _ => Ok(()),
        }
    }
}

/// The blocks of an uneven call's buffers, on one rank. A buffer without a table has one block.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Uneven {
    input: Option<NonNull<Table>>,
    output: Option<NonNull<Table>>,
    element: usize,
    /// The bytes in that one block.
    own: usize,
}

impl Uneven {
    /// Checks a call's parts on rank `rank` of `ranks`.
    ///
    /// # Safety
    /// The parts must stay alive for as long as this is used.
    pub(crate) unsafe fn of(call: &Call, own: usize, rank: usize, ranks: usize) -> Result<Self> {
        let (collective, in_place) = (call.collective, call.is_in_place());
        let has_tables = !collective.is_rooted() || rank == call.root;
        let table = |table: Option<NonNull<Table>>, name, is_used: bool, is_written| {
            if !(is_used && has_tables) {
                return Ok(None);
            }
            let table = table.ok_or_else(|| call.invalid(format_args!("`{name}` is missing")))?;
            // SAFETY: as the caller promises.
            unsafe { table.as_ref() }.check(call, name, ranks, is_written).map(|()| Some(table))
        };
        let reads_parts = collective.deals() && !(in_place && collective == Collective::Alltoallv);
        let input =
            table(call.input_parts, "input_parts", reads_parts, in_place && collective.reduces())?;
        let output = table(call.output_parts, "output_parts", collective.collects(), true)?;
        let element = call.element_size();
        let uneven = match in_place {
            true => Self { input: None, output: output.or(input), element, own },
            false => Self { input, output, element, own },
        };
        if has_tables && !in_place {
            let kept = |area, table: Option<_>| {
                let first = if table.is_some() { rank as u32 } else { 0 };
                uneven.block(Span { area, first, count: 1, slot: 0 }).1 / element.max(1)
            };
            let (given, taken) = (kept(Area::Input, input), kept(Area::Output, output));
            if given != taken {
                return Err(call.invalid(format_args!(
                    "entry {rank}, this rank's own, has {given} elements in the input and {taken} in the output"
                )));
            }
        }
        if call.output.is_null() && uneven.longest_of(uneven.output) > 0 && !call.only_sends(rank) {
            return Err(call.invalid(format_args!("`output` is null")));
        }
        Ok(uneven)
    }

    fn longest_of(&self, table: Option<NonNull<Table>>) -> usize {
        // SAFETY: whoever made this promised that the table lives.
        table.map_or(self.own, |table| unsafe { table.as_ref() }.longest * self.element)
    }

    /// The bytes in the longest block.
    pub(crate) fn longest(&self) -> usize {
        let input = self.input.map_or(0, |table| self.longest_of(Some(table)));
        input.max(self.longest_of(self.output))
    }

    /// The offset and length of a whole block, in bytes.
    pub(crate) fn block(&self, span: Span) -> (usize, usize) {
        let table = if span.area == Area::Input { self.input } else { self.output };
        // SAFETY: whoever made this promised that the table lives.
        match table.map(|table| &unsafe { table.as_ref() }.parts[span.first as usize]) {
            None => (0, self.own),
            // An empty part may lie anywhere.
            Some(part) if part.is_empty() => (0, 0),
            Some(part) => (part.start * self.element, part.len() * self.element),
        }
    }

    /// The same for one fragment of it.
    #[inline(never)]
    pub(crate) fn piece(&self, span: Span, fragment: usize, width: usize) -> (usize, usize) {
        let (offset, len) = self.block(span);
        let done = (fragment * width).min(len);
        (offset + done, width.min(len - done))
    }
}
