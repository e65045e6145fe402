//! Brings the engine's errors, and panics, to the program as errors of MPI's own classes.

mod wording;

use std::any::Any;
use std::ffi::{CString, c_int};
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use coll::{Error, ErrorKind};
use parking_lot::Mutex;
pub(crate) use wording::{REVOKED, is_revocation, overlap, unequal_sizes};

use crate::host::Host;
use crate::host::abi::{self, Handle, SUCCESS};
use crate::{profile, stderr};

/// Later messages are printed, since asking a host for more codes than it has may end the job.
const MAX_CODES: usize = 512;

/// Relaxed: MPI orders every call before finalisation.
static WORLD_HAS_FAILED: AtomicBool = AtomicBool::new(false);

/// Whether the program has been given an error on the world.
pub(crate) fn world_has_failed() -> bool {
    WORLD_HAS_FAILED.load(Relaxed)
}

/// Runs `action`, and makes an error of a panic, which must not unwind into C.
#[inline(always)]
pub(crate) fn contain<T, E: From<Error>>(action: impl FnOnce() -> Result<T, E>) -> Result<T, E> {
    contain_or(action, |error| Err(error.into()))
}

/// The same, and gives that error to `recover`.
#[inline(always)]
pub(crate) fn contain_or<T>(action: impl FnOnce() -> T, recover: impl FnOnce(Error) -> T) -> T {
    match panic::catch_unwind(AssertUnwindSafe(action)) {
        Ok(outcome) => outcome,
        Err(payload) => recover(describe(payload)),
    }
}

#[cold]
fn describe(payload: Box<dyn Any + Send>) -> Error {
    let text = payload.downcast_ref::<String>().map(String::as_str);
    let text = text.or(payload.downcast_ref::<&str>().copied()).unwrap_or("no message");
    Error::new(ErrorKind::Aborted, format!("internal error: {text}"))
}

/// Calls the error handler of `comm`, and returns the code for the failed `function` to return.
/// The handler may call MPI, so nothing of the library's state may be borrowed.
#[cold]
pub(crate) fn raise(comm: Handle, function: &str, error: &Error) -> c_int {
    let Some(host) = Host::get() else { return abi::ERR_ANY };
    let mut code = code_of(host, function, error);
    WORLD_HAS_FAILED.fetch_or(host.abi.clean(comm) == host.abi.comm_world, Relaxed);
    let mut handler = host.abi.fatal_handlers[0];
    // SAFETY: the host is running, and `comm` is one of its communicators.
    unsafe {
        let got = (host.mpi.comm_get_errhandler)(comm, &mut handler);
        if host.abi.fatal_handlers.contains(&handler) {
            crate::say(wording::message(function, error, usize::MAX));
            profile::end_now();
            stderr::drain();
            // Not every host can describe a code of ours.
            code = wording::class(&host.abi.classes, error);
        }
        if got == SUCCESS {
            (host.mpi.errhandler_free)(&mut handler);
        }
        (host.mpi.comm_call_errhandler)(comm, code);
    }
    code
}

/// The codes that the host has given us, with their messages. It has few, and a poisoned team
/// repeats its error.
static CODES: Mutex<Vec<(CString, c_int)>> = Mutex::new(Vec::new());

/// A code of the error's class, for which `MPI_Error_string` gives its message.
pub(crate) fn code_of(host: &Host, function: &str, error: &Error) -> c_int {
    let class = wording::class(&host.abi.classes, error);
    // Programs compare this one with the class itself, and it has no more to say.
    if is_revocation(error) && class != host.abi.classes.other {
        return class;
    }
    let text = wording::message(function, error, host.abi.max_error_string - "coll: \0".len());
    let text = CString::new(format!("coll: {text}").replace('\0', " ")).unwrap_or_default();
    let (known, is_full) = {
        let codes = CODES.lock();
        (codes.iter().find(|(known, _)| *known == text).map(|it| it.1), codes.len() >= MAX_CODES)
    };
    let mut code = 0;
    // SAFETY: the host is running, and copies the text.
    unsafe {
        if let Some(code) = known {
            return code;
        } else if is_full || (host.mpi.add_error_code)(class, &mut code) != SUCCESS {
            crate::say(wording::message(function, error, usize::MAX));
            return class;
        }
        (host.mpi.add_error_string)(code, text.as_ptr());
    }
    CODES.lock().push((text, code));
    code
}

/// The message of a code of ours. MPICH 4.0 forgets those that were added to its own classes.
pub(crate) fn text_of(code: c_int) -> Option<CString> {
    CODES.lock().iter().find(|(_, known)| *known == code).map(|(text, _)| text.clone())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_an_error_with_its_message() {
        let error = contain::<(), Error>(|| panic!("slot {} is taken", 7)).unwrap_err();
        assert_eq!(error.to_string(), "internal error: slot 7 is taken");
    }
}
