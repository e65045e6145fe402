//! Brings the engine's errors, and panics, to the program as MPI errors.

use std::any::Any;
use std::ffi::{CString, c_int};
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use coll::{Error, ErrorKind};
use parking_lot::Mutex;

use crate::host::Host;
use crate::host::abi::{self, Handle, SUCCESS};

/// Later messages are printed, since asking a host for more codes than it has may end the job.
const MAX_CODES: usize = 4096;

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

/// Calls the error handler of `comm`, and returns the code for the failed call to return.
/// The handler may call MPI, so nothing of the library's state may be borrowed.
#[cold]
pub(crate) fn raise(comm: Handle, error: &Error) -> c_int {
    let Some(host) = Host::get() else { return abi::ERR_ANY };
    let code = code_of(host, error);
    WORLD_HAS_FAILED.fetch_or(host.abi.clean(comm) == host.abi.comm_world, Relaxed);
    let mut handler = host.abi.fatal_handlers[0];
    // SAFETY: the host is running, and `comm` is one of its communicators.
    unsafe {
        let got = (host.mpi.comm_get_errhandler)(comm, &mut handler);
        if host.abi.fatal_handlers.contains(&handler) {
            crate::say(error);
        }
        if got == SUCCESS {
            (host.mpi.errhandler_free)(&mut handler);
        }
        (host.mpi.comm_call_errhandler)(comm, code);
    }
    code
}

/// The codes that the host has given us. It has few, and a poisoned team repeats its error.
struct Codes {
    class: Option<c_int>,
    known: Vec<(Error, c_int)>,
}

/// A code for which the host's `MPI_Error_string` gives the error's message.
pub(crate) fn code_of(host: &Host, error: &Error) -> c_int {
    static CODES: Mutex<Codes> = Mutex::new(Codes { class: None, known: Vec::new() });
    let mut codes = CODES.lock();
    if let Some(&(_, code)) = codes.known.iter().find(|(known, _)| known == error) {
        return code;
    }
    let (text, mut class, mut code) = (error_string(error, host.abi.max_error_string), 0, 0);
    // SAFETY: the host is running, and copies the text.
    unsafe {
        if codes.class.is_none() && (host.mpi.add_error_class)(&mut class) == SUCCESS {
            (host.mpi.add_error_string)(class, c"coll: a collective failed".as_ptr());
            codes.class = Some(class);
        }
        let class = codes.class.filter(|_| codes.known.len() < MAX_CODES);
        if class.is_none_or(|class| (host.mpi.add_error_code)(class, &mut code) != SUCCESS) {
            crate::say(error);
            return host.abi.err_other;
        }
        (host.mpi.add_error_string)(code, text.as_ptr());
    }
    codes.known.push((error.clone(), code));
    code
}

fn error_string(error: &Error, room: usize) -> CString {
    let mut text = format!("coll: {error}").replace('\0', " ");
    while text.len() >= room {
        text.pop();
    }
    CString::new(text).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_an_error_with_its_message() {
        let error = contain::<(), Error>(|| panic!("slot {} is taken", 7)).unwrap_err();
        assert_eq!(error.to_string(), "internal error: slot 7 is taken");
    }

    #[test]
    fn a_long_message_is_cut_between_characters_to_fit_an_error_string() {
        let text = error_string(&Error::new(ErrorKind::Mismatch, "×".repeat(400)), 512);
        assert_eq!(text.to_str(), Ok(format!("coll: {}", "×".repeat(252)).as_str()));
    }
}
