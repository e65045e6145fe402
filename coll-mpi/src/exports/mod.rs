//! The functions that hide the host's. Each is as unsafe as the MPI standard says.

/// Calls the twin of `$name`, if there is one.
macro_rules! try_twin {
    ($name:ident($($argument:ident: $type:ty),*)) => {{
        static TWIN: $crate::host::Twin = $crate::host::Twin::new(stringify!($name));
        type Function = unsafe extern "C" fn($($type),*) -> std::ffi::c_int;
        // SAFETY: the twin has our signature, and gets the program's own arguments.
        TWIN.get().map(|twin| unsafe {
            std::mem::transmute::<*mut std::ffi::c_void, Function>(twin.as_ptr())($($argument),*)
        })
    }};
}

/// Calls the twin of `$name`.
macro_rules! twin {
    ($name:ident($($argument:ident: $type:ty),*)) => {
        try_twin!($name($($argument: $type),*))
            .unwrap_or_else(|| $crate::exports::no_twin(stringify!($name)))
    };
}

mod collectives;
mod completion;
mod memory;
mod narrow;
mod watched;

use std::ffi::c_int;

use crate::host::abi;

#[cold]
fn no_twin(name: &str) -> c_int {
    crate::say(format_args!("{name} was called, but no MPI library that is loaded has it"));
    abi::ERR_ANY
}
