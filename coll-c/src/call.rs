//! A collective's arguments as C gives them, checked and turned into the engine's call.

use std::ffi::c_int;
use std::ptr;

use coll::raw::{Call, Collective};
use coll::{Parts, Result};

use crate::arguments::{Array, natural, null};
use crate::handles::Handle;
use crate::operators::{FIRST_OPERATOR, FIRST_TYPE, Reducer, datatype};
use crate::result::invalid;
use crate::teams::TeamEntry;

/// The address that `COLL_IN_PLACE` has.
const IN_PLACE: usize = 1;

/// The members have the names of the header's parameters. A collective sets those that it has.
#[derive(Clone, Copy)]
pub(crate) struct Arguments {
    pub(crate) collective: Collective,
    pub(crate) input: *const u8,
    pub(crate) input_counts: Array<usize>,
    pub(crate) input_offsets: Array<usize>,
    pub(crate) output: *mut u8,
    pub(crate) output_counts: Array<usize>,
    pub(crate) output_offsets: Array<usize>,
    pub(crate) count: usize,
    pub(crate) datatype: c_int,
    pub(crate) op: Handle,
    pub(crate) root: c_int,
}

impl Arguments {
    #[inline(always)]
    pub(crate) const fn new(collective: Collective) -> Self {
        Self {
            collective,
            input: ptr::without_provenance(IN_PLACE),
            input_counts: Array::NULL,
            input_offsets: Array::NULL,
            output: ptr::null_mut(),
            output_counts: Array::NULL,
            output_offsets: Array::NULL,
            count: 0,
            datatype: FIRST_TYPE + coll::raw::Datatype::U8 as c_int,
            op: Handle(FIRST_OPERATOR),
            root: 0,
        }
    }

    /// The call points to the entry's parts, and to the operator. The engine checks what this does not.
    ///
    /// # Safety
    /// Each list that counts on this rank must have an entry for each rank.
    #[inline(always)]
    pub(crate) unsafe fn call(self, entry: &mut TeamEntry, reducer: Reducer) -> Result<Call> {
        let (Self { collective, mut input, mut output, count, .. }, team) = (self, &entry.team);
        let (datatype, root) = (datatype(self.datatype)?, natural(self.root, "root")?);
        let call = Call::new(collective).elements(count, datatype).root(root);
        let (mut call, element) = reducer.apply(call, datatype)?;
        let has_all_blocks = !collective.is_rooted() || team.rank() == root;
        if collective.deals() && collective.is_rooted() && output.addr() == IN_PLACE {
            return Err(invalid(
                "`output` is COLL_IN_PLACE, which unlike MPI's only `input` may be",
            ));
        }
        if collective.deals() && !has_all_blocks {
            return Ok(call.output(output));
        }

        let [input_parts, output_parts] = &mut entry.parts;
        let mut is_input_empty = count == 0;
        if collective.is_uneven() && has_all_blocks {
            let has_one_list = collective == Collective::Alltoallv && input.addr() == IN_PLACE;
            if collective.deals() && !has_one_list {
                let lists = (self.input_counts, self.input_offsets);
                // SAFETY: as the caller promises.
                unsafe { assign(input_parts, lists, team.size(), "input_counts") }?;
                call = call.input_parts(input_parts);
                is_input_empty = input_parts.extent() == 0;
            }
            if collective.collects() {
                let lists = (self.output_counts, self.output_offsets);
                // SAFETY: as the caller promises.
                unsafe { assign(output_parts, lists, team.size(), "output_counts") }?;
                call = call.output_parts(output_parts);
            }
        }
        if collective == Collective::ReduceScatterv {
            call = call.elements(input_parts.part(team.rank()).len(), datatype);
        }

        if input.addr() <= IN_PLACE {
            // To the engine a null input is one in place, so an empty one needs some address.
            input = match input.addr() {
                IN_PLACE => ptr::null(),
                _ if is_input_empty => ptr::dangling(),
                _ => return Err(null("input")),
            };
        } else if collective.deals() && !collective.collects() {
            // NCCL's way to say "in place" is an output that is this rank's block of the input.
            let own = match collective.is_uneven() {
                true => input_parts.part(team.rank()).start,
                false => team.rank().wrapping_mul(count),
            };
            let is_own_block =
                output.addr() == input.addr().wrapping_add(own.wrapping_mul(element));
            if is_own_block || input == output {
                (input, output) = (ptr::null(), input.cast_mut());
            }
        } else if collective.is_uneven() && input == output && !is_input_empty {
            // The engine does not take this for "in place" here, since a buffer may be empty.
            if collective != Collective::Alltoallv || is_swap(input_parts, output_parts)? {
                input = ptr::null();
            }
        }
        Ok(call.input(input).output(output))
    }
}

/// Whether an alltoallv that is given one buffer twice works in place.
#[cold]
fn is_swap(input: &Parts, output: &Parts) -> Result<bool> {
    if output.extent() > 0 && input != output {
        return Err(invalid("`input` is `output`, but their counts or offsets differ"));
    }
    Ok(output.extent() > 0)
}

/// # Safety
/// Each list must be null, or have `ranks` entries.
#[inline(always)]
unsafe fn assign(
    parts: &mut Parts,
    (counts, offsets): (Array<usize>, Array<usize>),
    ranks: usize,
    name: &str,
) -> Result<()> {
    // SAFETY: as the caller promises.
    let counts = unsafe { counts.read(ranks, name) }?.iter().copied();
    if offsets.is_null() {
        let mut end = 0_usize;
        return parts.assign(counts.map(|count| {
            let offset = end;
            end = end.saturating_add(count);
            (count, offset)
        }));
    }
    // SAFETY: as the caller promises.
    parts.assign(counts.zip(unsafe { offsets.read(ranks, "offsets") }?.iter().copied()))
}
