//! Collectives on raw pointers, with the element type and operator chosen at run time, as a
//! runtime that embeds coll has them. Each buffer may lie in the host's memory or [in a GPU's](crate::cuda).
//!
//! ```
//! use coll::raw::{Call, Collective, Datatype, Operator};
//!
//! let mut team = coll::init()?;
//! let mut values = [1.5_f64, 2.5];
//! let call = Call::new(Collective::Allreduce)
//!     .elements(values.len(), Datatype::F64)
//!     .operator(Operator::Max)
//!     .output(values.as_mut_ptr().cast());
//! // SAFETY: `values` is as long as the call says, and nothing else uses it meanwhile.
//! unsafe { team.run_raw(&call)? };
//! # Ok::<(), coll::Error>(())
//! ```

use std::sync::Arc;
use std::time::Duration;

pub use coll_core::{Call, Collective, Combine, Datatype, Operator, Packer, Trigger, UserOperator};
use coll_cuda::watch;

use crate::buffer::Held;
use crate::context::Engine;
use crate::operation::Extras;
use crate::request::Ticket;
use crate::{Algorithm, Operation, Persistent, Request, Result, Team};

/// # Raw collectives
impl Team {
    /// Runs a call to its end.
    ///
    /// # Errors
    /// As for the [blocking collectives](#blocking-collectives).
    ///
    /// # Safety
    /// The buffers must be as long as [`Call`] says. They may have any alignment, and need not be
    /// initialised. During the call nothing else may touch the output or write the input. They
    /// must not overlap, unless the input is the output, or is this rank's block of a gather's or
    /// an allgather's output. The call's parts, and its operator's state, must stay valid too.
    #[inline(always)]
    pub unsafe fn run_raw(&mut self, call: &Call) -> Result<()> {
        // SAFETY: as the caller promises.
        unsafe {
            if watch::may_be_loaded() { self.run_anywhere(*call) } else { self.run_on_host(call) }
        }
    }

    /// # Safety
    /// As for [`run_raw`](Self::run_raw), and the buffers must lie in the host's memory.
    #[inline(always)]
    pub(crate) unsafe fn run_on_host(&mut self, call: &Call) -> Result<()> {
        let key = self.key;
        // SAFETY: as the caller promises.
        self.context.run(
            key,
            #[inline(always)]
            |engine, _| unsafe { engine.submit(key, call, self.context.spin()) },
        )
    }

    /// Runs a call as [`run_raw`](Self::run_raw) does, but once it has waited for `limit`, leaves
    /// it running and gives its request. This is for a runtime whose blocking calls must look up
    /// now and then, as for signals. Unlike a start and a wait, it wakes no progress thread for a
    /// call that ends in time.
    ///
    /// # Errors
    /// As for the [blocking collectives](#blocking-collectives).
    ///
    /// # Safety
    /// As for [`start_raw`](Self::start_raw).
    pub unsafe fn run_raw_for(
        &mut self,
        call: &Call,
        limit: Duration,
    ) -> Result<Option<Request<()>>> {
        // SAFETY: as the caller promises.
        unsafe {
            match watch::may_be_loaded() {
                true => self.run_anywhere_for(call, limit),
                false => self.run_on_host_for(call, limit),
            }
        }
    }

    /// # Safety
    /// As for [`run_raw_for`](Self::run_raw_for), and the buffers must lie in the host's memory.
    pub(crate) unsafe fn run_on_host_for(
        &mut self,
        call: &Call,
        limit: Duration,
    ) -> Result<Option<Request<()>>> {
        let (key, context) = (self.key, &self.context);
        // SAFETY: as the caller promises.
        let submit = |engine: &mut Engine| unsafe { engine.submit(key, call, context.spin()) };
        let running = context.run_for(key, limit, submit)?;
        let ticket = running.map(|request| Ticket::new(context.clone(), key, request));
        Ok(ticket.map(|ticket| Request::new(Some(ticket), Held::new(()), Extras::default())))
    }

    /// Starts a call.
    ///
    /// # Errors
    /// As for the [blocking collectives](#blocking-collectives).
    ///
    /// # Safety
    /// As for [`run_raw`](Self::run_raw), until the request has ended. Dropping it does not end
    /// it: it runs on, at the latest until a later barrier on this team has returned.
    #[inline(always)]
    pub unsafe fn start_raw(&mut self, call: &Call) -> Result<Request<()>> {
        // SAFETY: as the caller promises.
        unsafe {
            if watch::may_be_loaded() {
                self.start_anywhere(call)
            } else {
                self.start_on_host(call)
            }
        }
    }

    /// # Safety
    /// As for [`start_raw`](Self::start_raw), and the buffers must lie in the host's memory.
    unsafe fn start_on_host(&mut self, call: &Call) -> Result<Request<()>> {
        // SAFETY: as the caller promises.
        let ticket = unsafe { self.submit(call) }?;
        Ok(Request::new(ticket, Held::new(()), Extras::default()))
    }

    /// Starts a call whose buffers are not contiguous. A packer takes the place of the call's own
    /// `input` or `output`, and the call's count and parts describe its packed bytes. Each rank may
    /// have its own packers, or none, and no buffer is copied as a whole.
    ///
    /// If a buffer lies on a device, or the team has a [stream](Self::set_stream), the packers must
    /// give their [pieces](Packer::piece). Only then may the collective be one that reduces.
    ///
    /// # Errors
    /// As for the [blocking collectives](#blocking-collectives), or for any other that reduces.
    ///
    /// # Safety
    /// As for [`start_raw`](Self::start_raw), and the packers must be as [`Packer`] says.
    pub unsafe fn start_packed_raw(
        &mut self,
        call: &Call,
        input: Option<Arc<dyn Packer>>,
        output: Option<Arc<dyn Packer>>,
    ) -> Result<Request<()>> {
        // SAFETY: as the caller promises.
        let ticket = unsafe { self.submit_packed_anywhere(call, [input, output]) }?;
        Ok(Request::new(ticket, Held::new(()), Extras::default()))
    }

    /// Gives a call its place in the team's order now, and runs it once `trigger` says so, with no
    /// further call by anyone. The team's later calls wait behind it.
    ///
    /// The progress thread watches the counter: at first all the time, and then at an eighth of
    /// the time that it has waited, up to a millisecond.
    ///
    /// # Errors
    /// As for the [blocking collectives](#blocking-collectives). The counters are not touched.
    ///
    /// # Safety
    /// As for [`start_raw`](Self::start_raw), but the buffers are the caller's until the trigger's
    /// counter is raised. The counters must live until the request has ended, which it has once
    /// a completion counter that is its alone says so.
    pub unsafe fn start_triggered_raw(
        &mut self,
        call: &Call,
        trigger: Trigger,
    ) -> Result<Request<()>> {
        // SAFETY: as the caller promises.
        let ticket = unsafe { self.submit_triggered_anywhere(call, trigger) }?;
        Ok(Request::new(ticket, Held::new(()), Extras::default()))
    }

    /// Checks and plans a call once, to be started many times.
    ///
    /// # Errors
    /// As for [`persist`](Self::persist).
    ///
    /// # Safety
    /// The call's parts, and its operator's state, must outlive the result. Each start needs what
    /// [`start_raw`](Self::start_raw) does.
    pub unsafe fn persist_raw(&mut self, call: &Call) -> Result<Persistent<()>> {
        // SAFETY: as the caller promises.
        Ok(unsafe { self.persist_call(Ok(*call), Operation::raw()) }?)
    }

    /// The algorithm that a call would run by, which also tells whether the team supports the call.
    /// Its buffers, parts and root don't count, nothing is sent, and every rank gets the same answer.
    ///
    /// # Errors
    /// If its type and operator don't go together, or it is too large.
    pub fn algorithm(&self, call: &Call) -> Result<Algorithm> {
        self.context.with_engine(|engine| engine.algorithm(self.key, call))
    }
}
