//! Result codes, each thread's latest error, and the guard that keeps panics from reaching C.

use std::any::Any;
use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char, c_int};
use std::mem;
use std::panic::{AssertUnwindSafe, catch_unwind};

use coll::{Error, ErrorKind, Result};

/// `coll_result_t`.
pub(crate) type Code = c_int;

pub(crate) const OK: Code = 0;
pub(crate) const INTERNAL: Code = 10;

/// The codes from 1 on. A new kind of error goes at the end.
const FAILURES: [(Option<ErrorKind>, &CStr); 10] = [
    (Some(ErrorKind::InvalidArgument), c"invalid argument"),
    (Some(ErrorKind::InvalidSetting), c"invalid setting"),
    (Some(ErrorKind::Startup), c"start-up failed"),
    (Some(ErrorKind::Mismatch), c"mismatched calls"),
    (Some(ErrorKind::RankGone), c"a rank has gone"),
    (Some(ErrorKind::Aborted), c"aborted"),
    (Some(ErrorKind::Transport), c"transport failed"),
    (Some(ErrorKind::TimedOut), c"timed out"),
    (Some(ErrorKind::Limit), c"limit reached"),
    (None, c"internal error"),
];

thread_local! {
    /// Its message, and the rank that it blames.
    static LATEST: RefCell<Option<(CString, Option<usize>)>> = const { RefCell::new(None) };
}

/// Runs the body of an exported function.
#[inline(always)]
pub(crate) fn guard(body: impl FnOnce() -> Result<()>) -> Code {
    match catch_unwind(AssertUnwindSafe(
        #[inline(always)]
        || body().map_or_else(failed, |()| OK),
    )) {
        Ok(code) => code,
        Err(payload) => panicked(payload),
    }
}

#[cold]
#[inline(never)]
fn failed(error: Error) -> Code {
    remember(&error.to_string(), error.rank());
    let nth = FAILURES.iter().position(|&(kind, _)| kind == Some(error.kind()));
    nth.map_or(INTERNAL, |nth| 1 + nth as Code)
}

#[cold]
#[inline(never)]
fn panicked(payload: Box<dyn Any + Send>) -> Code {
    let words = payload.downcast_ref::<String>().map(String::as_str);
    let words = words.or(payload.downcast_ref().copied()).unwrap_or("(no message)");
    remember(&format!("coll panicked, which is a bug: {words}"), None);
    // Dropping a payload can panic too.
    mem::forget(catch_unwind(AssertUnwindSafe(|| drop(payload))));
    INTERNAL
}

fn remember(message: &str, rank: Option<usize>) {
    let message = CString::new(message.replace('\0', " ")).unwrap_or_default();
    // A thread that is ending has nowhere to keep it.
    let _ = LATEST.try_with(|latest| latest.replace(Some((message, rank))));
}

#[cold]
pub(crate) fn invalid(why: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidArgument, why)
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn coll_last_error() -> *const c_char {
    let message = LATEST.try_with(|latest| Some(latest.borrow().as_ref()?.0.as_ptr()));
    message.ok().flatten().unwrap_or(c"".as_ptr())
}

#[unsafe(no_mangle)]
extern "C" fn coll_last_error_rank() -> c_int {
    let rank = LATEST.try_with(|latest| latest.borrow().as_ref()?.1);
    rank.ok().flatten().map_or(-1, |rank| rank as c_int)
}

#[unsafe(no_mangle)]
extern "C" fn coll_result_name(code: Code) -> *const c_char {
    let failure = FAILURES.get((code as usize).wrapping_sub(1)).map(|&(_, name)| name);
    failure.unwrap_or(if code == OK { c"success" } else { c"unknown result" }).as_ptr()
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn coll_version() -> c_int {
    let parts = [
        env!("CARGO_PKG_VERSION_MAJOR"),
        env!("CARGO_PKG_VERSION_MINOR"),
        env!("CARGO_PKG_VERSION_PATCH"),
    ];
    parts.iter().fold(0, |version, part| 1000 * version + part.parse().unwrap_or(0))
}
