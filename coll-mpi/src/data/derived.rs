//! Asks the host how a derived datatype lies in memory.

use std::ffi::c_int;

use smallvec::{SmallVec, smallvec};

use super::Shape;
use crate::host::Host;
use crate::host::abi::{Handle, SUCCESS};
use crate::lifetime::Runtime;

// Combiners, counted from `MPI_COMBINER_NAMED`.
const NAMED: c_int = 0;
const DUP: c_int = 1;
const CONTIGUOUS: c_int = 2;
const STRUCT: c_int = 11;
const RESIZED: c_int = 17;

impl Shape {
    /// Nothing if the datatype is not valid.
    #[inline(never)]
    pub(crate) fn derived(datatype: Handle, runtime: &Runtime) -> Option<Self> {
        let host = runtime.host;
        // SAFETY: the host checks the handle. This call refuses a bad one quietly, where the others
        // would call the program's error handler.
        unsafe {
            let is_valid = (host.mpi.pack_size)(0, datatype, runtime.alone, &mut 0) == SUCCESS;
            is_valid.then(|| measure(host, datatype))
        }
    }
}

/// The datatype must be valid, here and below.
unsafe fn measure(host: &Host, datatype: Handle) -> Shape {
    let (mut size, mut extent, mut first_byte, mut span) = (0, 0, 0, 0);
    // SAFETY: as the caller promises.
    let is_dense = unsafe {
        (host.mpi.type_size)(datatype, &mut size);
        (host.mpi.type_get_extent)(datatype, &mut 0, &mut extent);
        (host.mpi.type_get_true_extent)(datatype, &mut first_byte, &mut span);
        (extent, first_byte, span) == (size, 0, size) && is_in_order(host, datatype)
    };
    let (extent, first_byte) = (extent as isize, first_byte as isize);
    Shape { datatype, size: size as usize, extent, first_byte, span: span as usize, is_dense }
}

/// A type without gaps may still list its bytes out of order, so its making must be followed.
unsafe fn is_in_order(host: &Host, datatype: Handle) -> bool {
    // SAFETY: as the caller promises.
    let (combiner, lengths) = match unsafe { envelope(host, datatype) } {
        Some((NAMED, _)) => return true,
        Some(made @ (DUP | CONTIGUOUS | STRUCT | RESIZED, _)) => made,
        _ => return false,
    };
    let [a, b, c] = lengths;
    let mut integers: SmallVec<[c_int; 16]> = smallvec![0; a as usize + 1];
    let mut offsets: SmallVec<[isize; 16]> = smallvec![0; b as usize + 1];
    let mut members: SmallVec<[Handle; 16]> = smallvec![Handle::default(); c as usize];
    let (mut end, mut is_in_order) = (0, true);
    // SAFETY: the arrays are as long as the envelope says. The members are ours to free, unless
    // they are predefined.
    unsafe {
        let (numbers, places) = (integers.as_mut_ptr(), offsets.as_mut_ptr());
        if (host.mpi.type_get_contents)(datatype, a, b, c, numbers, places, members.as_mut_ptr())
            != SUCCESS
        {
            return false;
        }
        for nth in 0..members.len() {
            let mut member = host.abi.read(members.as_ptr(), nth);
            let shape = measure(host, member);
            is_in_order &= shape.is_dense;
            if combiner == STRUCT {
                is_in_order &= offsets[nth] == end;
                end += integers[nth + 1] as isize * shape.extent;
            }
            if !envelope(host, member).is_some_and(is_predefined) {
                (host.mpi.type_free)(&mut member);
            }
        }
    }
    is_in_order
}

/// The results of `MPI_Type_create_f90_*` count as predefined.
fn is_predefined((combiner, _): (c_int, [c_int; 3])) -> bool {
    matches!(combiner, NAMED | 14..=16)
}

/// How a datatype was made, and from how many integers, addresses and datatypes, unless it was
/// with large counts.
unsafe fn envelope(host: &Host, datatype: Handle) -> Option<(c_int, [c_int; 3])> {
    let (mut combiner, mut large_counts, mut lengths) = (0, 0, [0; 3]);
    let [a, b, c] = &mut lengths;
    // SAFETY: as the caller promises.
    unsafe {
        if let Some(get) = host.mpi.type_get_envelope_c {
            get(datatype, &mut 0, &mut 0, &mut large_counts, &mut 0, &mut combiner);
        }
        (large_counts == 0
            && (host.mpi.type_get_envelope)(datatype, a, b, c, &mut combiner) == SUCCESS)
            .then_some((combiner - host.abi.first_combiner, lengths))
    }
}
