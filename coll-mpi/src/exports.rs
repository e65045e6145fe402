//! The functions that hide the host's. Each is as unsafe as the MPI standard says.

use std::ffi::{c_int, c_void};
use std::mem;

use coll::raw::Collective::{Allgather, Allreduce, Alltoall, Reduce, ReduceScatter};

use crate::data::Data;
use crate::host::{Twin, abi};
use crate::{lifetime, stats, world};

/// A handle of any host. MPICH's fill only the lower half of the register, and Open MPI's are
/// pointers, so the whole is what must be passed on.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct AnyHandle(usize);

impl AnyHandle {
    #[inline]
    fn narrow(self) -> abi::Handle {
        self.0 as abi::Handle
    }
}

#[inline]
fn data(address: *mut u8, count: impl Into<i64>, datatype: AnyHandle) -> Data {
    Data { address, count: count.into(), datatype: datatype.narrow() }
}

/// Calls the twin of `$name`, if there is one.
macro_rules! call_twin {
    ($name:ident($($argument:ident: $type:ty),*)) => {{
        static TWIN: Twin = Twin::new(concat!("P", stringify!($name), "\0"));
        // SAFETY: the twin has our signature, and gets the program's own arguments.
        TWIN.get().map(|twin| unsafe {
            mem::transmute::<*mut c_void, unsafe extern "C" fn($($type),*) -> c_int>(twin.as_ptr())(
                $($argument),*
            )
        })
    }};
}

#[cold]
fn no_host(name: &str) -> c_int {
    crate::say(format_args!("{name} was called, but no MPI library is loaded"));
    abi::ERR_OTHER
}

/// Exports functions that call their twin, and then `$after` with its code.
macro_rules! wrappers {
    ($($name:ident($($argument:ident: $type:ty),*) => $after:path;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> c_int {
            call_twin!($name($($argument: $type),*)).map_or_else(|| no_host(stringify!($name)), $after)
        }
    )*};
}

wrappers! {
    MPI_Init(argc: *mut c_int, argv: *mut c_void) => lifetime::after_init;
    MPI_Init_thread(argc: *mut c_int, argv: *mut c_void, wanted: c_int, given: *mut c_int)
        => lifetime::after_init;
    MPI_Finalize() => lifetime::after_finalize;
}

/// Exports a collective whose counts have the type `$count`. `$no_twin` is its last resort.
macro_rules! export {
    (
        $name:ident<$count:ty>($($argument:ident: $type:ty),*)
        => |$served:ident| $serve:expr, $no_twin:expr
    ) => {
        const _: () = {
            #[allow(dead_code, reason = "a barrier has no count")]
            type Count = $count;

            #[inline(never)]
            fn pass_on($($argument: $type,)* comm: AnyHandle) -> c_int {
                stats::count_passed();
                call_twin!($name($($argument: $type,)* comm: AnyHandle)).unwrap_or_else(|| $no_twin(comm))
            }

            #[unsafe(no_mangle)]
            unsafe extern "C" fn $name($($argument: $type,)* comm: AnyHandle) -> c_int {
                // SAFETY: the program keeps MPI's rules for buffers and for threads.
                let code = unsafe { world::serve(comm.narrow(), |$served| $serve) };
                code.unwrap_or_else(|| pass_on($($argument,)* comm))
            }
        };
    };
}

/// Exports collectives with their large-count forms, since one rank's call of either form matches
/// another's. All have a communicator as their last argument.
macro_rules! collectives {
    ($(
        $name:ident, $large:ident($($argument:ident: $type:ty),*) counting $($count:ident),+
        => |$served:ident| $serve:expr;
    )*) => {$(
        export!($name<c_int>($($argument: $type),*) => |$served| $serve, |_| no_host(stringify!($name)));
        // A program that sees our large-count form may call it under a host that has none.
        export!($large<i64>($($argument: $type),*) => |$served| $serve, |comm| {
            type Count = c_int;
            $(let Ok($count) = Count::try_from($count) else { return abi::ERR_COUNT };)+
            call_twin!($name($($argument: $type,)* comm: AnyHandle))
                .unwrap_or_else(|| no_host(stringify!($large)))
        });
    )*};
}

export!(MPI_Barrier<c_int>() => |served| served.barrier(), |_| no_host("MPI_Barrier"));

collectives! {
    MPI_Bcast, MPI_Bcast_c(buffer: *mut u8, count: Count, datatype: AnyHandle, root: c_int)
        counting count
        => |served| served.bcast(data(buffer, count, datatype), root);

    MPI_Reduce, MPI_Reduce_c(
        input: *mut u8, output: *mut u8, count: Count, datatype: AnyHandle, op: AnyHandle,
        root: c_int
    ) counting count
        => |served| served.reduce(Reduce, input, data(output, count, datatype), op.narrow(), root);

    MPI_Allreduce, MPI_Allreduce_c(
        input: *mut u8, output: *mut u8, count: Count, datatype: AnyHandle, op: AnyHandle
    ) counting count
        => |served| served.reduce(Allreduce, input, data(output, count, datatype), op.narrow(), 0);

    MPI_Reduce_scatter_block, MPI_Reduce_scatter_block_c(
        input: *mut u8, output: *mut u8, count: Count, datatype: AnyHandle, op: AnyHandle
    ) counting count
        => |served| served.reduce(ReduceScatter, input, data(output, count, datatype), op.narrow(), 0);

    MPI_Allgather, MPI_Allgather_c(
        input: *mut u8, sent: Count, from: AnyHandle, output: *mut u8, got: Count, to: AnyHandle
    ) counting sent, got
        => |served| served.exchange(Allgather, data(input, sent, from), data(output, got, to));

    MPI_Alltoall, MPI_Alltoall_c(
        input: *mut u8, sent: Count, from: AnyHandle, output: *mut u8, got: Count, to: AnyHandle
    ) counting sent, got
        => |served| served.exchange(Alltoall, data(input, sent, from), data(output, got, to));
}

#[cfg(test)]
mod tests {
    use std::ptr::null_mut;

    use super::*;

    #[test]
    fn without_a_host_initialising_is_an_error_and_no_crash() {
        // SAFETY: MPI allows null arguments here.
        assert_eq!(unsafe { MPI_Init(null_mut(), null_mut()) }, abi::ERR_OTHER);
    }
}
