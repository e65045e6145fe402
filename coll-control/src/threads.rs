//! Starts the library's own threads, which must never take a signal that is meant for the program.

use std::mem::MaybeUninit;
use std::thread::{self, JoinHandle};
use std::{io, ptr};

/// A thread inherits its creator's mask, so blocking here leaves it no moment to take a signal.
pub fn spawn_with_signals_blocked(
    name: &str,
    run: impl FnOnce() + Send + 'static,
) -> io::Result<JoinHandle<()>> {
    let mut all = MaybeUninit::<libc::sigset_t>::zeroed();
    let mut before = MaybeUninit::<libc::sigset_t>::zeroed();
    // SAFETY: both pointers are to live signal sets.
    let status = unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr())
    };
    if status != 0 {
        return Err(io::Error::from_raw_os_error(status));
    }
    let thread = thread::Builder::new().name(name.into()).spawn(run);
    // SAFETY: the successful call above filled `before`.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), ptr::null_mut()) };
    thread
}
