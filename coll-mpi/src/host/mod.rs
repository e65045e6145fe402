//! The program's own MPI library: whether we know it, and the functions of it that we call.

pub(crate) mod abi;
mod symbols;

use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem;
use std::sync::OnceLock;

use abi::Handle;
use coll::{Error, ErrorKind, Result};
pub(crate) use symbols::Twin;

type DeleteAttribute = extern "C" fn(Handle, c_int, *mut c_void, *mut c_void) -> c_int;

macro_rules! functions {
    (
        required { $($name:ident = $symbol:literal ($($argument:ty),*);)* }
        optional { $($newer:ident = $newer_symbol:literal ($($newer_argument:ty),*);)* }
    ) => {
        /// A host with MPICH's binary interface.
        pub(crate) struct Host {
            $(pub(crate) $name: unsafe extern "C" fn($($argument),*) -> c_int,)*
            $(pub(crate) $newer: Option<unsafe extern "C" fn($($newer_argument),*) -> c_int>,)*
        }

        impl Host {
            fn load() -> Option<Self> {
                // SAFETY: under this interface, the functions have the signatures listed.
                unsafe {
                    Some(Self { $($name: function($symbol)?,)* $($newer: function($newer_symbol),)* })
                }
            }
        }
    };
}

functions! {
    required {
        add_error_class = c"PMPI_Add_error_class" (&mut c_int);
        add_error_code = c"PMPI_Add_error_code" (c_int, &mut c_int);
        add_error_string = c"PMPI_Add_error_string" (c_int, *const c_char);
        allgather = c"PMPI_Allgather" (*const u8, c_int, Handle, *mut u8, c_int, Handle, Handle);
        allreduce = c"PMPI_Allreduce" (*const u8, *mut u8, c_int, Handle, Handle, Handle);
        comm_call_errhandler = c"PMPI_Comm_call_errhandler" (Handle, c_int);
        comm_create_keyval = c"PMPI_Comm_create_keyval"
            (*const c_void, DeleteAttribute, &mut c_int, *mut c_void);
        comm_dup = c"PMPI_Comm_dup" (Handle, &mut Handle);
        comm_free = c"PMPI_Comm_free" (&mut Handle);
        comm_free_keyval = c"PMPI_Comm_free_keyval" (&mut c_int);
        comm_get_errhandler = c"PMPI_Comm_get_errhandler" (Handle, &mut Handle);
        comm_rank = c"PMPI_Comm_rank" (Handle, &mut c_int);
        comm_set_attr = c"PMPI_Comm_set_attr" (Handle, c_int, *mut c_void);
        comm_set_errhandler = c"PMPI_Comm_set_errhandler" (Handle, Handle);
        comm_size = c"PMPI_Comm_size" (Handle, &mut c_int);
        errhandler_free = c"PMPI_Errhandler_free" (&mut Handle);
        iprobe = c"PMPI_Iprobe" (c_int, c_int, Handle, &mut c_int, *mut u8);
        pack_size = c"PMPI_Pack_size" (c_int, Handle, Handle, &mut c_int);
        sendrecv = c"PMPI_Sendrecv"
            (*const u8, c_int, Handle, c_int, c_int,
             *mut u8, c_int, Handle, c_int, c_int, Handle, *mut u8);
        type_free = c"PMPI_Type_free" (&mut Handle);
        type_get_contents = c"PMPI_Type_get_contents"
            (Handle, c_int, c_int, c_int, &mut c_int, &mut isize, &mut Handle);
        type_get_envelope = c"PMPI_Type_get_envelope"
            (Handle, &mut c_int, &mut c_int, &mut c_int, &mut c_int);
        type_get_extent = c"PMPI_Type_get_extent_x" (Handle, &mut i64, &mut i64);
        type_get_true_extent = c"PMPI_Type_get_true_extent_x" (Handle, &mut i64, &mut i64);
        type_size = c"PMPI_Type_size_x" (Handle, &mut i64);
    }
    optional {
        sendrecv_c = c"PMPI_Sendrecv_c"
            (*const u8, i64, Handle, c_int, c_int,
             *mut u8, i64, Handle, c_int, c_int, Handle, *mut u8);
        type_get_envelope_c = c"PMPI_Type_get_envelope_c"
            (Handle, &mut i64, &mut i64, &mut i64, &mut i64, &mut c_int);
    }
}

impl Host {
    /// The host, if it is one that we can serve. The first call must come after it was loaded.
    pub(crate) fn get() -> Option<&'static Self> {
        static HOST: OnceLock<Option<Host>> = OnceLock::new();
        HOST.get_or_init(|| has_mpich_interface().then(Self::load).flatten()).as_ref()
    }
}

/// That interface's `MPI_DUP_FN` is a function called `MPIR_Dup_fn`. The same vendors' libraries
/// for MPI 5's standard interface may have it too, or load one that does.
fn has_mpich_interface() -> bool {
    let home = |name| symbols::find(name).and_then(symbols::library_of);
    home(c"PMPI_Init").is_some_and(|library| {
        let file = library.to_string_lossy();
        let is_standard = file.rsplit('/').next().is_some_and(|name| name.contains("mpi_abi"));
        !is_standard && home(c"MPIR_Dup_fn").as_ref() == Some(&library)
    })
}

/// # Safety
/// `F` must be a pointer to a function with the symbol's signature.
unsafe fn function<F>(symbol: &CStr) -> Option<F> {
    // SAFETY: as the caller promises.
    symbols::find(symbol).map(|address| unsafe { mem::transmute_copy(&address) })
}

/// Turns the code that the host's function `name` returned into a result.
pub(crate) fn check(name: &str, code: c_int) -> Result<()> {
    if code == abi::SUCCESS {
        return Ok(());
    }
    Err(Error::new(ErrorKind::Transport, format!("the host's {name} failed with code {code}")))
}
