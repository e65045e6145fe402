//! A team's calls, in the few general forms that the Python package's methods come down to.

use std::sync::Arc;
use std::time::Duration;

use coll::Result;
use coll::cuda::Stream;
use coll::raw::Call;
use parking_lot::Mutex;
use pyo3::prelude::*;

use crate::allocation::Allocation;
use crate::collective::{Arguments, check};
use crate::device;
use crate::error::exception;
use crate::member::{INTERRUPTED, Member};
use crate::pending::{Held, Pending, StatusSlot, interruptibly};
use crate::region::Region;
use crate::request::{Request, Status, conclude, duration};

/// How long a blocking collective waits before other threads may start calls on its team.
const TURN: Duration = Duration::from_millis(1);

/// A call that may pass into code without the global lock, which PyO3 asks to be `Send`.
struct SentCall(Call);

// SAFETY: it stays on its thread.
unsafe impl Send for SentCall {}

impl SentCall {
    /// A closure that named the field would capture only that.
    fn get(&self) -> &Call {
        &self.0
    }
}

#[pyclass(frozen, module = "coll._native")]
pub(crate) struct Team {
    member: Arc<Member>,
    /// That of the team, for which an array that names it need not wait.
    stream: Mutex<Option<Stream>>,
    #[pyo3(get)]
    rank: usize,
    #[pyo3(get)]
    size: usize,
}

/// What a call gives: its request, or if it was waited for, the status that it may have.
#[derive(IntoPyObject)]
enum Submitted {
    Started(Request),
    Ended(Option<Status>),
}

impl Team {
    pub(crate) fn new(team: coll::Team) -> Self {
        let (rank, size) = (team.rank(), team.size());
        Self { member: Arc::new(Member::new(team)), stream: Mutex::new(None), rank, size }
    }

    fn with<T>(&self, action: impl FnOnce(&mut coll::Team) -> Result<T>) -> PyResult<T> {
        self.member.with(action).map_err(exception)
    }

    /// Keeps `held` until what `start` starts has ended.
    fn submit(
        &self,
        py: Python<'_>,
        (held, waits): (Held, bool),
        start: impl FnOnce(&mut coll::Team) -> Result<Pending>,
    ) -> PyResult<Submitted> {
        let pending = self.with(start)?;
        self.member.reap();
        if !waits {
            return Ok(Submitted::Started(Request::new(self.member.clone(), pending, held)));
        }
        self.finish(py, pending)
    }

    fn finish(&self, py: Python<'_>, mut pending: Pending) -> PyResult<Submitted> {
        let outcome = interruptibly(py, || pending.wait(None))
            .inspect_err(|_| py.detach(|| pending.give_up(|| self.member.abort(INTERRUPTED))))?;
        conclude(outcome).map(Submitted::Ended)
    }
}

#[pymethods]
impl Team {
    fn collective(
        &self,
        py: Python<'_>,
        call: Arguments<'_, '_>,
        waits: bool,
    ) -> PyResult<Submitted> {
        let stream = *self.stream.lock();
        let (call, held) = check(py, (call, stream), self.rank, self.size)?;
        if !waits {
            return self.submit(py, (held, waits), |team| {
                // SAFETY: the buffers have been checked against the call, and are held until it ends.
                Ok(Pending::new(unsafe { team.start_raw(&call) }?, None))
            });
        }
        let call = SentCall(call);
        // SAFETY: as above.
        let run = move || self.member.with(|team| unsafe { team.run_raw_for(call.get(), TURN) });
        let running = py.detach(run).map_err(exception)?;
        // This advances the engine, so a forked child must have been refused first.
        self.member.reap();
        match running {
            None => Ok(Submitted::Ended(None)),
            Some(request) => self.finish(py, Pending::new(request, None)),
        }
    }

    fn send(
        &self,
        buffer: &Bound<'_, PyAny>,
        to: usize,
        tag: u32,
        waits: bool,
    ) -> PyResult<Submitted> {
        let region = Region::readable(buffer)?;
        region.settle(buffer.py(), None)?;
        let Region { start, bytes, .. } = region;
        self.submit(buffer.py(), (Held::of(region), waits), |team| {
            // SAFETY: the bytes are held until it ends.
            let request = unsafe { team.start_send_raw(start, bytes, to, tag) };
            Ok(Pending::new(request?, None))
        })
    }

    fn receive(
        &self,
        buffer: &Bound<'_, PyAny>,
        source: Option<usize>,
        tag: Option<u32>,
        waits: bool,
    ) -> PyResult<Submitted> {
        let (region, status) = (Region::writable(buffer)?, StatusSlot::new());
        region.settle(buffer.py(), None)?;
        let Region { start, bytes, .. } = region;
        self.submit(buffer.py(), (Held::of(region), waits), |team| {
            // SAFETY: the bytes and the status are held until it ends.
            let request = unsafe { team.start_receive_raw(start, bytes, source, tag, status.0) };
            Ok(Pending::new(request?, Some(status)))
        })
    }

    fn subteam(&self, ranks: Vec<usize>) -> PyResult<Self> {
        self.with(|team| team.subteam(&ranks)).map(Self::new)
    }

    fn split_by_host(&self) -> PyResult<Self> {
        self.with(coll::Team::split_by_host).map(Self::new)
    }

    fn world_rank(&self, rank: usize) -> PyResult<Option<usize>> {
        self.with(|team| Ok(team.world_rank(rank)))
    }

    fn allocate(&self, py: Python<'_>, nbytes: usize) -> PyResult<Allocation> {
        py.detach(|| self.with(|team| team.allocate(nbytes))).map(Allocation::new)
    }

    fn set_name(&self, name: &str) -> PyResult<()> {
        self.with(|team| team.set_name(name))
    }

    fn set_stream(&self, stream: Option<usize>) -> PyResult<()> {
        let stream = stream.map(device::stream);
        // SAFETY: whoever gives a stream vouches for it.
        self.with(|team| unsafe { team.set_stream(stream) })?;
        *self.stream.lock() = stream;
        Ok(())
    }

    fn set_reproducible(&self, reproducible: bool) -> PyResult<()> {
        self.with(|team| {
            team.set_reproducible(reproducible);
            Ok(())
        })
    }

    fn set_timeout(&self, timeout: Option<f64>) -> PyResult<()> {
        let timeout = duration(timeout)?;
        self.with(|team| {
            team.set_timeout(timeout);
            Ok(())
        })
    }

    fn abort(&self, py: Python<'_>, why: &str) {
        py.detach(|| self.member.abort(why));
    }

    fn leave(&self, py: Python<'_>) -> PyResult<()> {
        self.member.leave(py)
    }
}
