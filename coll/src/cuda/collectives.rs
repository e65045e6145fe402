//! Collectives in a process that may have loaded the driver: on the host, staged, or on a stream.

use std::sync::Arc;
use std::time::{Duration, Instant};

use coll_core::{Call, Packer, Trigger, addresses};
use coll_cuda::{Cuda, Gate, Gpu};

use super::Stream;
use crate::buffer::Held;
use crate::operation::Extras;
use crate::request::Ticket;
use crate::{Error, ErrorKind, Request, Result, Team};

type Packers = [Option<Arc<dyn Packer>>; 2];

/// What copies the first of a call's buffers that lies on a device.
///
/// # Safety
/// The call's parts must be alive.
unsafe fn gpu_of(call: &Call, packers: &Packers) -> Result<Option<&'static Gpu>> {
    // SAFETY: as the caller promises.
    let addresses = std::iter::once_with(|| unsafe { addresses::first_bytes(call, packers) });
    coll_cuda::gpu_among(addresses.flatten())
}

impl Team {
    /// Puts the team's later collectives on a CUDA stream, if they are [raw](#raw-collectives) or have a
    /// [`Span`](super::Span). Each then runs once the stream has done its earlier work, and the
    /// stream's later work waits until it has ended, well or not. Its request tells which.
    ///
    /// A team begins with no stream. Triggered collectives, messages and windows never use it. A
    /// collective is refused while the stream is captured into a graph.
    ///
    /// # Errors
    /// If the driver is missing, or the progress thread is turned off.
    ///
    /// # Safety
    /// The stream must exist whenever such a collective is started.
    pub unsafe fn set_stream(&mut self, stream: Option<Stream>) -> Result<()> {
        if stream.is_some() {
            Cuda::get()?;
            self.check_thread()?;
        }
        self.context.set_stream(self.key, stream.map(|it| it.0));
        Ok(())
    }

    fn check_thread(&self) -> Result<()> {
        let why = "a collective on a stream needs the progress thread, which is turned off";
        (self.context.has_thread().then_some(()))
            .ok_or_else(|| Error::new(ErrorKind::InvalidArgument, why))
    }

    /// The call comes by value, here and below, so that a caller's quick path need not store it.
    ///
    /// # Safety
    /// As for [`run_raw`](Self::run_raw).
    #[cold]
    #[inline(never)]
    pub(crate) unsafe fn run_anywhere(&mut self, call: Call) -> Result<()> {
        let (key, call) = (self.key, &call);
        // SAFETY: as the caller promises.
        unsafe {
            match (self.context.stream(key), gpu_of(call, &[None, None])?) {
                (None, None) => self.run_on_host(call),
                (None, Some(gpu)) => self.context.run(key, |engine, _| {
                    engine.launch_staged(key, (call, [None, None]), gpu, None).map(Some)
                }),
                (Some(stream), gpu) => {
                    let ticket = self.submit_on_stream((call, [None, None]), gpu, stream)?;
                    Ok(Request::new(ticket, Held::new(()), Extras::default()).wait()?)
                }
            }
        }
    }

    /// # Safety
    /// As for [`run_raw_for`](Self::run_raw_for).
    #[cold]
    pub(crate) unsafe fn run_anywhere_for(
        &mut self,
        call: &Call,
        limit: Duration,
    ) -> Result<Option<Request<()>>> {
        // SAFETY: as the caller promises.
        let ticket = unsafe {
            match (self.context.stream(self.key), gpu_of(call, &[None, None])?) {
                (None, None) => return self.run_on_host_for(call, limit),
                (None, Some(gpu)) => self.submit_staged((call, [None, None]), gpu, None)?,
                (Some(stream), gpu) => self.submit_on_stream((call, [None, None]), gpu, stream)?,
            }
        };
        let mut request = Request::new(ticket, Held::new(()), Extras::default());
        match Instant::now().checked_add(limit).is_none_or(|end| request.test_until(end)) {
            true => Ok(request.wait().map(|()| None)?),
            false => Ok(Some(request)),
        }
    }

    /// # Safety
    /// As for [`start_raw`](Self::start_raw), or with a packer, as for
    /// [`start_packed_raw`](Self::start_packed_raw).
    pub(crate) unsafe fn submit_packed_anywhere(
        &mut self,
        call: &Call,
        packers: Packers,
    ) -> Result<Option<Ticket>> {
        let key = self.key;
        // SAFETY: as the caller promises.
        unsafe {
            match (self.context.stream(key), gpu_of(call, &packers)?) {
                (Some(stream), gpu) => self.submit_on_stream((call, packers), gpu, stream),
                (None, Some(gpu)) => self.submit_staged((call, packers), gpu, None),
                (None, None) if packers.iter().all(Option::is_none) => self.submit(call),
                (None, None) => self.leave_running(|it, _| it.launch_packed(key, call, packers)),
            }
        }
    }

    /// # Safety
    /// As for [`start_raw`](Self::start_raw).
    #[cold]
    #[inline(never)]
    pub(crate) unsafe fn submit_anywhere(&mut self, call: Call) -> Result<Option<Ticket>> {
        // SAFETY: as the caller promises.
        unsafe { self.submit_packed_anywhere(&call, [None, None]) }
    }

    /// # Safety
    /// As for [`start_raw`](Self::start_raw).
    #[cold]
    #[inline(never)]
    pub(crate) unsafe fn start_anywhere(&mut self, call: &Call) -> Result<Request<()>> {
        // SAFETY: as the caller promises.
        unsafe { self.start_packed_raw(call, None, None) }
    }

    /// # Safety
    /// As for [`start_triggered_raw`](Self::start_triggered_raw).
    pub(crate) unsafe fn submit_triggered_anywhere(
        &mut self,
        call: &Call,
        trigger: Trigger,
    ) -> Result<Option<Ticket>> {
        // SAFETY: as the caller promises.
        unsafe {
            match gpu_of(call, &[None, None])? {
                Some(gpu) => self.submit_staged((call, [None, None]), gpu, Some(trigger)),
                None => self.submit_triggered(call, trigger),
            }
        }
    }

    unsafe fn submit_staged(
        &mut self,
        what: (&Call, Packers),
        gpu: &'static Gpu,
        trigger: Option<Trigger>,
    ) -> Result<Option<Ticket>> {
        let key = self.key;
        // SAFETY: as the callers' callers promise.
        self.leave_running(|it, _| unsafe { it.launch_staged(key, what, gpu, trigger) }.map(Some))
    }

    unsafe fn submit_on_stream(
        &mut self,
        (call, packers): (&Call, Packers),
        gpu: Option<&'static Gpu>,
        stream: coll_cuda::abi::Stream,
    ) -> Result<Option<Ticket>> {
        self.check_thread()?;
        // SAFETY: as the callers' callers promise, and a gate's counters live for good.
        let (gate, started) = unsafe {
            let own = Cuda::get()?.gpu_of(stream)?;
            let gate = Gate::new(own, stream)?;
            let started = match gpu.or(packers.iter().any(Option::is_some).then_some(own)) {
                Some(gpu) => self.submit_staged((call, packers), gpu, Some(gate.trigger())),
                None => self.submit_triggered(call, gate.trigger()),
            };
            (gate, started)
        };
        if started.is_err() {
            gate.cancel();
        } else if let Err(cause) = gate.enqueue() {
            // The call has its place in the team's order, and this ends it.
            self.abort(&format!("it cannot put a collective on a stream: {cause}"));
            return Err(cause);
        }
        started
    }
}
