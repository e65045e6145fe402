//! The library's own threads, which must neither take the program's signals nor die unnoticed.

use std::any::Any;
use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread::{self, JoinHandle};
use std::{io, mem, ptr};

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
    thread.map_err(coll_sm::explain_thread)
}

/// Runs `code`, and gives the message of its panic as an error. Nothing unwinds out of this.
#[inline]
pub fn catch_panic<T>(code: impl FnOnce() -> T) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(code)).map_err(message_of)
}

#[cold]
fn message_of(payload: Box<dyn Any + Send>) -> String {
    let text = payload.downcast_ref::<String>().map(String::as_str);
    let message = text.or(payload.downcast_ref().copied()).unwrap_or("(no message)").to_owned();
    // Dropping a payload can panic too.
    mem::forget(catch_unwind(AssertUnwindSafe(|| drop(payload))));
    message
}
