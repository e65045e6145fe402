//! The blocks of a call in which each has a length of its own.

use std::ops::Range;
use std::ptr::NonNull;

use crate::call::MAX_BYTES;
use crate::parts::Table;
use crate::{Call, Collective, Error, Result};

/// Where they are on one rank. A buffer without a table has one block.
#[derive(Clone, Copy, Debug)]
pub(super) struct Uneven {
    input: Option<NonNull<Table>>,
    output: Option<NonNull<Table>>,
    element: usize,
    /// The bytes in that one block.
    own: usize,
}

impl Uneven {
    /// Checks a call's parts on rank `rank` of `ranks`. Also gives the bytes in the longest block.
    ///
    /// # Safety
    /// The parts must stay alive for as long as this is used.
    #[inline(always)]
    pub(super) unsafe fn of(
        call: &Call,
        own: usize,
        rank: usize,
        ranks: usize,
    ) -> Result<(Self, usize)> {
        let (collective, in_place) = (call.collective, call.is_in_place());
        let (has_tables, element) =
            (!collective.is_rooted() || rank == call.root, call.element_size());
        let (mut input, mut output) = (None, None);
        // SAFETY: as the caller promises.
        unsafe {
            if has_tables
                && collective.deals()
                && !(in_place && collective == Collective::Alltoallv)
            {
                let is_written = in_place && collective.reduces();
                input = Some(checked(call, call.input_parts, "input_parts", ranks, is_written)?);
            }
            if has_tables && collective.collects() {
                output = Some(checked(call, call.output_parts, "output_parts", ranks, true)?);
            }
        }
        if in_place {
            (input, output) = (None, output.or(input));
        } else if has_tables {
            let kept =
                |table: Option<&Table>| table.map_or(own, |it| it.parts[rank].len() * element);
            if kept(input) != kept(output) {
                return Err(own_entry_differs(*call, rank, [kept(input), kept(output)]));
            }
        }
        let written = output.map_or(own, |table| table.longest * element);
        if call.output.is_null() && written > 0 && !call.only_sends(rank) {
            return Err(call.invalid(format_args!("`output` is null")));
        }
        let longest = written.max(input.map_or(0, |table| table.longest * element));
        let (input, output) = (input.map(NonNull::from), output.map(NonNull::from));
        Ok((Self { input, output, element, own }, longest))
    }

    /// The offset and length of a whole block, in bytes.
    #[inline(always)]
    pub(super) fn block(&self, is_input: bool, nth: usize) -> (usize, usize) {
        let Some(table) = (if is_input { self.input } else { self.output }) else {
            return (0, self.own);
        };
        // SAFETY: whoever made this promised that the table lives.
        let Range { start, end } = unsafe { table.as_ref() }.parts[nth];
        // An empty part may lie anywhere.
        if start == end { (0, 0) } else { (start * self.element, (end - start) * self.element) }
    }
}

/// # Safety
/// The table must live for `'a`.
#[inline(always)]
unsafe fn checked<'a>(
    call: &Call,
    table: Option<NonNull<Table>>,
    name: &str,
    ranks: usize,
    is_written: bool,
) -> Result<&'a Table> {
    // SAFETY: as the caller promises.
    match table.map(|table| unsafe { table.as_ref() }) {
        Some(table)
            if table.parts.len() == ranks
                && !(is_written && table.overlap.is_some())
                && table.extent().checked_mul(call.element_size()).is_some_and(fits) =>
        {
            Ok(table)
        }
        table => Err(refusal(*call, table, name, ranks, is_written)),
    }
}

#[inline(always)]
fn fits(bytes: usize) -> bool {
    (bytes as u64) < MAX_BYTES.min(isize::MAX as u64)
}

#[cold]
fn refusal(call: Call, table: Option<&Table>, name: &str, ranks: usize, is_written: bool) -> Error {
    let Some(Table { parts, overlap, last, .. }) = table else {
        return call.invalid(format_args!("`{name}` is missing"));
    };
    let (entries, last) = (parts.len(), last.unwrap_or(0));
    let why = match overlap.filter(|_| is_written) {
        _ if entries != ranks => {
            format!("`{name}` has {entries} entries, but the team has {ranks} ranks")
        }
        Some((a, b)) => {
            format!("entries {a} ({:?}) and {b} ({:?}) of `{name}` overlap", parts[a], parts[b])
        }
        None => format!("entry {last} ({:?}) of `{name}` ends past 256 TiB", parts[last]),
    };
    call.invalid(format_args!("{why}"))
}

#[cold]
fn own_entry_differs(call: Call, rank: usize, bytes: [usize; 2]) -> Error {
    let [given, taken] = bytes.map(|bytes| bytes / call.element_size().max(1));
    call.invalid(format_args!(
        "entry {rank}, this rank's own, has {given} elements in the input and {taken} in the output"
    ))
}
