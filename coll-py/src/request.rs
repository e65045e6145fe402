//! Python's handle on a call in flight.

use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::error::{exception, invalid};
use crate::inbox::Inbox;
use crate::member::Member;
use crate::pending::{Held, Outcome, Pending, SLICE, interruptibly};

/// Who sent a message, with which tag, and how many bytes it had.
#[pyclass(frozen, get_all, module = "coll")]
pub(crate) struct Status {
    /// `from` is a keyword in Python.
    from_: usize,
    tag: u32,
    bytes: usize,
}

#[pymethods]
impl Status {
    fn __repr__(&self) -> String {
        format!("Status(from_={}, tag={}, bytes={})", self.from_, self.tag, self.bytes)
    }
}

pub(crate) fn conclude(outcome: Outcome) -> PyResult<Option<Status>> {
    let status = |it: coll::Status| Status { from_: it.from, tag: it.tag, bytes: it.bytes };
    Ok(outcome.map_err(exception)?.map(status))
}

/// A time in seconds. One that is too long for any clock is none.
pub(crate) fn duration(seconds: Option<f64>) -> PyResult<Option<Duration>> {
    match seconds {
        Some(seconds @ 0.0..1e9) => Ok(Some(Duration::from_secs_f64(seconds))),
        Some(1e9..) | None => Ok(None),
        Some(seconds) => Err(invalid(format!("`timeout` is {seconds}, but must be 0 or more"))),
    }
}

/// A call in flight, which holds its buffers until it has ended. Dropping it cancels nothing.
#[pyclass(frozen, module = "coll")]
pub(crate) struct Request {
    pending: Mutex<Pending>,
    held: Mutex<Held>,
    member: Arc<Member>,
}

impl Request {
    pub(crate) fn new(member: Arc<Member>, pending: Pending, held: Held) -> Self {
        Self { pending: Mutex::new(pending), held: Mutex::new(held), member }
    }

    /// Lets go of the buffers if it has ended, and says whether it has.
    fn release_if(&self, has_ended: bool) -> bool {
        let held = has_ended.then(|| mem::take(&mut *self.held.lock()));
        held.is_some()
    }
}

#[pymethods]
impl Request {
    /// Waits for the end, and raises the call's error if it has one. A receive gives its status.
    ///
    /// After `timeout` seconds the team fails, with an error that names the ranks that have not
    /// arrived. If a signal interrupts the wait, the call runs on.
    #[pyo3(signature = (timeout = None))]
    fn wait(&self, py: Python<'_>, timeout: Option<f64>) -> PyResult<Option<Status>> {
        self.member.check_process().map_err(exception)?;
        let deadline = duration(timeout)?.map(|timeout| Instant::now() + timeout);
        let outcome = interruptibly(py, || self.pending.try_lock_for(SLICE)?.wait(deadline))?;
        self.release_if(true);
        conclude(outcome)
    }

    /// Says whether it has ended, well or not. If so, `wait` returns or raises at once.
    fn test(&self, py: Python<'_>) -> PyResult<bool> {
        self.member.check_process().map_err(exception)?;
        Ok(self.release_if(py.detach(|| self.pending.lock().test().is_some())))
    }

    /// As `test`, but if it has not ended, `token` comes to `inbox` when it is worth asking again.
    fn _poll(&self, py: Python<'_>, inbox: &Inbox, token: u64) -> PyResult<bool> {
        self.member.check_process().map_err(exception)?;
        let waker = inbox.waker(token);
        Ok(self.release_if(py.detach(|| self.pending.lock().poll(&waker).is_some())))
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        let pending = mem::replace(self.pending.get_mut(), Pending::ended());
        self.member.adopt(pending, mem::take(self.held.get_mut()));
    }
}
