//! Finds the host's functions in whatever the process has loaded. Nothing is linked or loaded.

use std::ffi::{CStr, CString, c_void};
use std::mem::MaybeUninit;
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicPtr, Ordering};

pub(crate) type Address = NonNull<c_void>;

/// The function to which one of ours passes calls on, found at its first use.
pub(crate) struct Twin {
    /// `PMPI_X`, ending in a zero.
    name: &'static str,
    address: AtomicPtr<c_void>,
}

impl Twin {
    pub(crate) const fn new(name: &'static str) -> Self {
        Self { name, address: AtomicPtr::new(ptr::null_mut()) }
    }

    #[inline]
    pub(crate) fn get(&self) -> Option<Address> {
        // Relaxed: every thread finds the same address, and the loader has published the code.
        NonNull::new(self.address.load(Ordering::Relaxed)).or_else(|| self.look_up())
    }

    #[cold]
    fn look_up(&self) -> Option<Address> {
        let name = CStr::from_bytes_with_nul(self.name.as_bytes()).ok()?;
        // The one-process stand-ins for MPI that some solvers ship have no `PMPI_` names.
        let address = find(name).or_else(|| find(&name[1..]))?;
        self.address.store(address.as_ptr(), Ordering::Relaxed);
        Some(address)
    }
}

/// The first definition of `name` that is not ours.
pub(crate) fn find(name: &CStr) -> Option<Address> {
    // SAFETY: the name ends in a zero.
    let next = NonNull::new(unsafe { libc::dlsym(libc::RTLD_NEXT, name.as_ptr()) });
    // A library that was opened with local scope, as Python does it, must be asked by name.
    next.or_else(|| loaded_libraries().iter().find_map(|library| find_in(library, name)))
}

fn find_in(library: &CStr, name: &CStr) -> Option<Address> {
    // SAFETY: both names end in a zero, and with `RTLD_NOLOAD` no code runs.
    unsafe {
        let handle = libc::dlopen(library.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        let handle = NonNull::new(handle)?.as_ptr();
        let ours = NonNull::new(find_in as *mut c_void).and_then(library_of);
        let found = NonNull::new(libc::dlsym(handle, name.as_ptr()));
        let found = found.filter(|&address| library_of(address) != ours);
        // A handle that gave an address stays open, so that the address stays valid.
        if found.is_none() {
            libc::dlclose(handle);
        }
        found
    }
}

/// The path of the library that holds `address`.
pub(crate) fn library_of(address: Address) -> Option<CString> {
    let mut info = MaybeUninit::<libc::Dl_info>::zeroed();
    // SAFETY: `dladdr` takes any address, and leaves the path null or points it at a C string.
    unsafe {
        libc::dladdr(address.as_ptr(), info.as_mut_ptr());
        let path = info.assume_init().dli_fname;
        (!path.is_null()).then(|| CStr::from_ptr(path).to_owned())
    }
}

#[cfg(target_os = "linux")]
fn loaded_libraries() -> Vec<CString> {
    unsafe extern "C" fn note(info: *mut libc::dl_phdr_info, _: usize, to: *mut c_void) -> i32 {
        // SAFETY: the loader describes one library, and `to` is the vector below.
        unsafe {
            let path = (*info).dlpi_name;
            if !path.is_null() && *path != 0 {
                (*to.cast::<Vec<CString>>()).push(CStr::from_ptr(path).to_owned());
            }
        }
        0
    }
    let mut paths = Vec::new();
    // SAFETY: `note` gets the pointer that it expects.
    unsafe { libc::dl_iterate_phdr(Some(note), (&raw mut paths).cast()) };
    paths
}

#[cfg(not(target_os = "linux"))]
fn loaded_libraries() -> Vec<CString> {
    vec![c"libmpi.12.dylib".into(), c"libmpi.40.dylib".into()]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_twin_without_its_prefix_is_the_next_function_of_that_name() {
        assert!(find(c"getpid").is_some());
        assert_eq!(Twin::new("Pgetpid\0").get(), find(c"getpid"));
    }

    #[test]
    fn our_own_function_is_never_taken_for_its_twin() {
        assert_eq!(Twin::new("PMPI_Barrier\0").get(), None);
    }
}
