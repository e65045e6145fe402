//! `MPI_Alloc_mem` and `MPI_Free_mem`.

use std::ffi::c_int;

use crate::host::abi::{Handle, SUCCESS};
use crate::lifetime::Runtime;
use crate::{communicators, memory};

/// Hints may ask for a kind of memory or an alignment that only the host knows.
#[unsafe(no_mangle)]
unsafe extern "C" fn MPI_Alloc_mem(size: isize, info: Handle, start: *mut *mut u8) -> c_int {
    let is_plain =
        Runtime::get().is_some_and(|it| it.host.abi.clean(info) == it.host.abi.info_null);
    if is_plain
        && !start.is_null()
        && let Some(block) = memory::allocate(size as usize, communicators::allocate)
    {
        // SAFETY: the program passes what MPI demands.
        unsafe { start.write_unaligned(block) };
        return SUCCESS;
    }
    twin!(MPI_Alloc_mem(size: isize, info: Handle, start: *mut *mut u8))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn MPI_Free_mem(start: *mut u8) -> c_int {
    if memory::free(start) { SUCCESS } else { twin!(MPI_Free_mem(start: *mut u8)) }
}

/// A host's Fortran bindings call this name, and the host must never be given a block of ours.
#[unsafe(no_mangle)]
unsafe extern "C" fn PMPI_Free_mem(start: *mut u8) -> c_int {
    if memory::free(start) { SUCCESS } else { twin!(MPI_Free_mem(start: *mut u8)) }
}
