//! The functions that are always the host's to run, and that we only follow or count.

use std::ffi::{c_int, c_void};

use crate::communicators::{after_constructor, after_naming, duplicating, freeing};
use crate::host::abi::Handle;
use crate::lifetime;
use crate::outcome::Reason;
use crate::stats::Tally;

/// An integer, pointer or handle that is only passed on. Each takes a register or a stack slot.
type Word = usize;

/// Exports functions that call their twin, and then `$after` with its code.
macro_rules! followed {
    ($($name:ident($($argument:ident: $type:ty),*) => $after:expr;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> c_int {
            $after(twin!($name($($argument: $type),*)))
        }
    )*};
}

followed! {
    MPI_Init(argc: *mut c_int, argv: *mut c_void) => lifetime::after_init;
    MPI_Init_thread(argc: *mut c_int, argv: *mut c_void, wanted: c_int, given: *mut c_int)
        => lifetime::after_init;
    // SAFETY: the twin has just accepted the communicator.
    MPI_Comm_set_name(comm: Handle, name: Word) => |code| unsafe { after_naming(code, comm) };
    MPI_Finalize() => lifetime::after_finalize;
}

/// Exports functions whose last argument gets a new communicator, which then gets its team.
macro_rules! constructors {
    ($($name:ident($($argument:ident),*);)*) => {
        followed! {$(
            // SAFETY: the twin has just made the communicator.
            $name($($argument: Word,)* made: *mut Handle) => |code| unsafe { after_constructor(code, made) };
        )*}
    };
}

constructors! {
    MPI_Comm_split(comm, colour, key);
    MPI_Comm_split_type(comm, kind, key, info);
    MPI_Comm_create(comm, group);
    MPI_Comm_create_group(comm, group, tag);
    MPI_Cart_create(comm, dimensions, lengths, periods, reorder);
    MPI_Cart_sub(comm, kept);
    MPI_Graph_create(comm, nodes, index, edges, reorder);
    MPI_Dist_graph_create(comm, nodes, sources, degrees, targets, weights, info, reorder);
    MPI_Dist_graph_create_adjacent(comm, ins, sources, in_weights, outs, targets, out_weights, info, reorder);
    MPI_Intercomm_merge(comm, high);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn MPI_Comm_dup(comm: Handle, made: *mut Handle) -> c_int {
    let code = duplicating(comm, || twin!(MPI_Comm_dup(comm: Handle, made: *mut Handle)));
    // SAFETY: the twin has just made the communicator.
    unsafe { after_constructor(code, made) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn MPI_Comm_dup_with_info(comm: Handle, info: Word, made: *mut Handle) -> c_int {
    let twin = || twin!(MPI_Comm_dup_with_info(comm: Handle, info: Word, made: *mut Handle));
    // SAFETY: the twin has just made the communicator.
    unsafe { after_constructor(duplicating(comm, twin), made) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn MPI_Comm_idup(comm: Handle, made: Word, request: Word) -> c_int {
    duplicating(comm, || twin!(MPI_Comm_idup(comm: Handle, made: Word, request: Word)))
}

/// A host older than MPI 4 does without the hints.
#[unsafe(no_mangle)]
unsafe extern "C" fn MPI_Comm_idup_with_info(
    comm: Handle,
    info: Word,
    made: Word,
    request: Word,
) -> c_int {
    duplicating(comm, || {
        try_twin!(MPI_Comm_idup_with_info(comm: Handle, info: Word, made: Word, request: Word))
            .unwrap_or_else(|| twin!(MPI_Comm_idup(comm: Handle, made: Word, request: Word)))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn MPI_Comm_free(comm: *mut Handle) -> c_int {
    let twin = || twin!(MPI_Comm_free(comm: *mut Handle));
    // SAFETY: the program passes what MPI demands.
    unsafe { freeing(comm, twin) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn MPI_Comm_disconnect(comm: *mut Handle) -> c_int {
    let twin = || twin!(MPI_Comm_disconnect(comm: *mut Handle));
    // SAFETY: the program passes what MPI demands.
    unsafe { freeing(comm, twin) }
}

/// Exports collectives that are passed on for `$reason`. Only their number of arguments matters.
macro_rules! counted {
    ($reason:ident: $($($name:ident),+ => $arguments:tt;)*) => {
        $($(counted!(@one $reason $name $arguments);)+)*
    };
    (@one $reason:ident $name:ident ($($argument:ident)*)) => {
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: Word),*) -> c_int {
            static TALLY: Tally = Tally::new(stringify!($name));
            TALLY.count_passed(Reason::$reason);
            twin!($name($($argument: Word),*))
        }
    };
}

counted! { Neighbourhood:
    MPI_Neighbor_allgather, MPI_Neighbor_alltoall => (a b c d e f g);
    MPI_Neighbor_allgatherv, MPI_Ineighbor_allgather, MPI_Ineighbor_alltoall => (a b c d e f g h);
    MPI_Neighbor_alltoallv, MPI_Neighbor_alltoallw, MPI_Ineighbor_allgatherv => (a b c d e f g h i);
    MPI_Ineighbor_alltoallv, MPI_Ineighbor_alltoallw => (a b c d e f g h i j);
}

counted! { Persistent:
    MPI_Barrier_init => (a b c);
    MPI_Bcast_init => (a b c d e f g);
    MPI_Allreduce_init, MPI_Reduce_scatter_init, MPI_Reduce_scatter_block_init, MPI_Scan_init,
        MPI_Exscan_init => (a b c d e f g h);
    MPI_Reduce_init, MPI_Allgather_init, MPI_Alltoall_init, MPI_Neighbor_allgather_init,
        MPI_Neighbor_alltoall_init => (a b c d e f g h i);
    MPI_Gather_init, MPI_Scatter_init, MPI_Allgatherv_init, MPI_Neighbor_allgatherv_init
        => (a b c d e f g h i j);
    MPI_Gatherv_init, MPI_Scatterv_init, MPI_Alltoallv_init, MPI_Alltoallw_init,
        MPI_Neighbor_alltoallv_init, MPI_Neighbor_alltoallw_init => (a b c d e f g h i j k);
}

#[cfg(test)]
mod tests {
    use std::ptr::null_mut;

    use super::*;

    #[test]
    fn without_a_host_initialising_is_an_error_and_no_crash() {
        // SAFETY: MPI allows null arguments here.
        assert_eq!(unsafe { MPI_Init(null_mut(), null_mut()) }, crate::host::abi::ERR_ANY);
    }
}
