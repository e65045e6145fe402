//! The driver's library, loaded at run time.

use std::ffi::c_int;
use std::path::Path;

use coll_core::{Error, ErrorKind, Result};
use libloading::os::unix::{Library, RTLD_LOCAL, RTLD_NOW};

use crate::Driver;
use crate::abi::*;

const NAME: &str = "libcuda.so.1";

macro_rules! load {
    ($($name:ident($($argument:ident: $type:ty),*);)*) => {
        #[expect(non_snake_case)]
        pub(crate) struct Functions {
            $($name: unsafe extern "C" fn($($type),*) -> Status,)*
        }

        impl Functions {
            fn find(library: &Library) -> Result<Self, libloading::Error> {
                // SAFETY: these are the types that the header gives.
                unsafe { Ok(Self { $($name: *library.get(stringify!($name).as_bytes())?,)* }) }
            }
        }

        impl Driver for Functions {
            $(unsafe fn $name(&self, $($argument: $type),*) -> Status {
                // SAFETY: as the caller promises.
                unsafe { (self.$name)($($argument),*) }
            })*
        }
    };
}
crate::with_functions!(load);

fn open(flags: c_int) -> Result<Library, libloading::Error> {
    // SAFETY: loading the driver does not initialise it.
    unsafe { Library::open(Some(NAME), RTLD_NOW | RTLD_LOCAL | flags) }
}

/// How near the process is to having the driver.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Presence {
    Loaded,
    /// The machine has it.
    Installed,
    Absent,
}

/// Finds that out without loading anything.
pub(crate) fn presence() -> Presence {
    match open(libc::RTLD_NOLOAD) {
        Ok(_) => Presence::Loaded,
        // The dynamic linker has no complaint if it has found the file.
        Err(libloading::Error::DlOpenUnknown) => Presence::Installed,
        // A program may know a path to the library that the linker does not.
        Err(_) if Path::new("/proc/driver/nvidia").exists() => Presence::Installed,
        Err(_) => Presence::Absent,
    }
}

/// Loads the library for good. If the process has it already, that is the one.
pub(crate) fn load() -> Result<Functions> {
    let refuse = |why| Error::new(ErrorKind::Startup, why);
    let library = open(0).map_err(|cause| refuse(format!("libcuda is missing: {cause}")))?;
    let functions = Functions::find(&library)
        .map_err(|cause| refuse(format!("libcuda is older than that of CUDA 11.7: {cause}")))?;
    std::mem::forget(library);
    Ok(functions)
}
