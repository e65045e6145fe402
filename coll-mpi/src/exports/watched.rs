//! The functions that are always the host's to run, and that we only follow or count.

use std::ffi::{c_char, c_int};

use crate::communicators::{self, after_constructor, after_naming, duplicating, freeing, threads};
use crate::function::Function;
use crate::host::abi::{Handle, SUCCESS};
use crate::outcome::Reason;
use crate::requests::persistent;
use crate::{errors, lifetime, profile, stats};

/// An integer, pointer or handle that is only passed on. Each takes a register or a stack slot.
type Word = usize;

export!(Anyone MPI_Init(argc: Word, argv: Word) => lifetime::after_init(twin(argc, argv)));
export!(Anyone MPI_Init_thread(argc: Word, argv: Word, wanted: c_int, given: Word)
    => lifetime::after_init(twin(argc, argv, wanted, given)));
export!(Anyone MPI_Finalize() => lifetime::after_finalize(twin()));
export!(Anyone MPI_Abort(comm: Handle, status: c_int) => {
    profile::end_now();
    crate::stderr::drain();
    twin(comm, status)
});

export!(Anyone MPI_Error_string(code: c_int, text: *mut c_char, len: *mut c_int) => {
    let ours = errors::text_of(code).filter(|_| !text.is_null() && !len.is_null());
    let Some(ours) = ours else { return twin(code, text, len) };
    text.copy_from_nonoverlapping(ours.as_ptr(), ours.count_bytes() + 1);
    *len = ours.count_bytes() as c_int;
    SUCCESS
});

// The engine tells the other ranks, whether or not they are in a call.
export!(Anyone MPIX_Comm_revoke(comm: Handle) => {
    let code = twin(comm);
    if code == SUCCESS && let Some(serial) = communicators::revoke(comm) {
        persistent::abort_all(serial, errors::REVOKED);
    }
    code
});

export!(Layers MPI_Comm_set_name(comm: Handle, name: Word) => after_naming(twin(comm, name), comm));

/// Exports functions whose last argument gets a new communicator, which then gets its team.
macro_rules! constructors {
    ($($name:ident($($argument:ident),*);)*) => {$(
        export!(Layers $name(comm: Handle, $($argument: Word,)* made: *mut Handle)
            => after_constructor(twin(comm, $($argument,)* made), comm, made));
    )*};
}

constructors! {
    MPI_Comm_split(colour, key);
    MPI_Comm_split_type(kind, key, info);
    MPI_Comm_create(group);
    MPI_Comm_create_group(group, tag);
    MPI_Cart_create(dimensions, lengths, periods, reorder);
    MPI_Cart_sub(kept);
    MPI_Graph_create(nodes, index, edges, reorder);
    MPI_Dist_graph_create(nodes, sources, degrees, targets, weights, info, reorder);
    MPI_Dist_graph_create_adjacent(ins, sources, in_weights, outs, targets, out_weights, info, reorder);
    MPI_Intercomm_merge(high);
}

export!(Layers MPI_Comm_dup(comm: Handle, made: *mut Handle)
    => after_constructor(duplicating(comm, || twin(comm, made)), comm, made));
export!(Layers MPI_Comm_dup_with_info(comm: Handle, info: Word, made: *mut Handle)
    => after_constructor(duplicating(comm, || twin(comm, info, made)), comm, made));
export!(Layers MPI_Comm_idup(comm: Handle, made: Word, request: Word)
    => duplicating(comm, || twin(comm, made, request)));

/// A host older than MPI 4 does without the hints.
fn idup(comm: Handle, made: Word, request: Word) -> c_int {
    host_call!(MPI_Comm_idup(comm: Handle, made: Word, request: Word))
}

export!(Layers MPI_Comm_idup_with_info(comm: Handle, info: Word, made: Word, request: Word)
    => duplicating(comm, || try_twin(comm, info, made, request).unwrap_or_else(|| idup(comm, made, request))));

export!(Layers MPI_Comm_free(comm: *mut Handle) => freeing(comm, || twin(comm)));
export!(Layers MPI_Comm_disconnect(comm: *mut Handle) => freeing(comm, || twin(comm)));

// Only MPICH has these, so their handles are `int`s.
export!(Anyone MPIX_Threadcomm_init(comm: Handle, threads: c_int, made: *mut u32) => {
    let code = twin(comm, threads, made);
    if code == SUCCESS {
        threads::add(Handle(*made as usize));
    }
    code
});
export!(Anyone MPIX_Threadcomm_free(comm: *mut u32) => {
    comm.as_ref().inspect(|&&comm| threads::remove(Handle(comm as usize)));
    twin(comm)
});

/// Exports the neighbourhood collectives. Only their number of arguments matters.
macro_rules! counted {
    ($($($name:ident),+ => $arguments:tt;)*) => {
        $($(counted!(@one $name $arguments);)+)*
    };
    (@one $name:ident ($($argument:ident)*)) => {
        export!(Layers $name($($argument: Word),*) => {
            stats::count_passed(const { Function::named(stringify!($name)) }, Reason::Neighbourhood);
            twin($($argument),*)
        });
    };
}

counted! {
    MPI_Neighbor_allgather, MPI_Neighbor_alltoall => (a b c d e f g);
    MPI_Neighbor_allgatherv, MPI_Ineighbor_allgather, MPI_Ineighbor_alltoall => (a b c d e f g h);
    MPI_Neighbor_alltoallv, MPI_Neighbor_alltoallw, MPI_Ineighbor_allgatherv,
        MPI_Neighbor_allgather_init, MPI_Neighbor_alltoall_init => (a b c d e f g h i);
    MPI_Ineighbor_alltoallv, MPI_Ineighbor_alltoallw, MPI_Neighbor_allgatherv_init => (a b c d e f g h i j);
    MPI_Neighbor_alltoallv_init, MPI_Neighbor_alltoallw_init => (a b c d e f g h i j k);
}

#[cfg(test)]
mod tests {
    use super::*;

    unsafe extern "C" {
        fn MPI_Init(argc: Word, argv: Word) -> c_int;
    }

    #[test]
    fn without_a_host_initialising_is_an_error_and_no_crash() {
        // SAFETY: MPI allows null arguments here.
        assert_eq!(unsafe { MPI_Init(0, 0) }, crate::host::abi::ERR_ANY);
    }

    #[cfg(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64")))]
    #[test]
    fn a_profiling_name_leads_to_our_function_and_back() {
        unsafe extern "C" {
            fn PMPI_Init(argc: Word, argv: Word) -> c_int;
        }
        // SAFETY: MPI allows null arguments here.
        assert_eq!(unsafe { PMPI_Init(0, 0) }, crate::host::abi::ERR_ANY);
    }
}
