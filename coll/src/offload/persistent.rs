//! Collectives that are planned once and run many times.

use std::fmt;

use coll_core::Call;
use coll_cuda::watch;

use crate::buffer::Held;
use crate::context::WeakContext;
use crate::network::Pin;
use crate::operation::{Extras, Places};
use crate::{Error, ErrorKind, Failure, Operation, Request, Result, Team};

/// An operation that has been checked and planned for one team, with its buffers, `B`.
///
/// Each run takes the next place in the team's order, and matches the same collective on other
/// ranks in any form. Between runs the buffers' elements can be read and written.
///
/// ```
/// use coll::{Operation, Sum};
///
/// coll::threads(3, |mut team| {
///     let mut sum = team.persist(Operation::allreduce(vec![0; 100], Sum))?;
///     for step in 0..10 {
///         sum.buffer_mut().fill(step);
///         let request = sum.start(&mut team)?;
///         // Other work goes here.
///         sum = request.wait()?;
///         assert_eq!(sum.buffer()[99], 3 * step);
///     }
///     Ok(())
/// })?;
/// # Ok::<(), coll::Error>(())
/// ```
///
/// During a run they cannot:
///
/// ```compile_fail,E0382
/// let mut team = coll::init()?;
/// let mut sum = team.persist(coll::Operation::allreduce(vec![0; 100], coll::Sum))?;
/// let request = sum.start(&mut team)?;
/// sum.buffer_mut()[0] = 1;
/// # Ok::<(), coll::Error>(())
/// ```
pub struct Persistent<B>(Box<(Planned, Operation<B>)>);

struct Planned {
    /// Weak, because a dropped request leaves this with the context.
    context: WeakContext,
    /// `None` only while it is dropped.
    call: coll_core::Persistent,
    /// They go before the buffers do.
    _pins: [Option<Pin>; 2],
}

impl Team {
    /// Checks and plans an operation once, to be run many times. It sends nothing, and takes no
    /// place in the team's order. Over verbs its buffers stay registered for as long as it lives.
    ///
    /// # Errors
    /// If the arguments are bad, the operation is a message or a
    /// [`bcast_pieces`](Operation::bcast_pieces), or the team has failed. The buffers come back with
    /// the error.
    pub fn persist<B: Send + 'static>(
        &mut self,
        operation: Operation<B>,
    ) -> Result<Persistent<B>, Failure<B>> {
        let call = operation.extras.call(&operation.shape, self.rank(), self.size());
        // SAFETY: the lengths fit the call, which points into the operation.
        unsafe { self.persist_call(call, operation) }
    }

    /// # Safety
    /// `call` must be safe to start for as long as `operation` is kept.
    pub(crate) unsafe fn persist_call<B>(
        &mut self,
        call: Result<Call>,
        operation: Operation<B>,
    ) -> Result<Persistent<B>, Failure<B>> {
        // SAFETY: as the caller promises.
        let plan =
            |call| self.context.with_engine(|engine| unsafe { engine.persist(self.key, &call) });
        match call.and_then(plan) {
            Ok(call) => {
                let (shape, is_on_host) = (&operation.shape, !operation.extras.may_be_on_device());
                // SAFETY: the operation holds the buffers, and is dropped after the pins.
                let pin = || unsafe { self.pin(shape.places, shape.element_size) };
                let _pins = is_on_host.then(pin).unwrap_or_default();
                let planned = Planned { context: WeakContext::new(&self.context), call, _pins };
                Ok(Persistent(Box::new((planned, operation))))
            }
            Err(error) => Err(Failure { error, buffers: operation.buffers.into_inner() }),
        }
    }

    /// Registers buffers with a network that the team uses. One that it refuses is left to each run.
    ///
    /// # Safety
    /// They must outlive the pins.
    unsafe fn pin(&self, places: Places, element_size: usize) -> [Option<Pin>; 2] {
        let is_far = self.backend() != "sm";
        [(places.input, false), (Some(places.output), true)].map(|(place, is_written)| {
            let (start, len) = place.filter(|_| is_far)?;
            // SAFETY: as the caller promises, and an output can be written.
            let pin = self.context.with_engine(|engine| unsafe {
                engine.backend().pin(start, len * element_size, is_written)
            });
            pin.ok().flatten()
        })
    }
}

impl Planned {
    /// The engine checks the team, once it is known to be the right engine.
    #[inline]
    fn call_on(&self, team: &Team) -> Result<&coll_core::Persistent> {
        self.context.is(&team.context).then_some(&self.call).ok_or_else(|| {
            let why = "cannot start a persistent collective: it was made for another job's team";
            Error::new(ErrorKind::InvalidArgument, why)
        })
    }

    #[cold]
    fn renewed(&self, team: &Team) -> Result<Call> {
        let call = self.call_on(team)?;
        team.context.with_engine(|engine| engine.renew(team.key, call).copied())
    }
}

impl<B> Persistent<B> {
    /// Runs it once, to its end.
    ///
    /// # Errors
    /// As for the [blocking collectives](Team#blocking-collectives), or if it was made for another
    /// team, or is a reduction that was made before a change of `reproducible`.
    #[inline]
    pub fn run(&mut self, team: &mut Team) -> Result<()> {
        if self.may_be_on_device() {
            // SAFETY: as below.
            return unsafe { team.run_anywhere(self.0.0.renewed(team)?) };
        }
        let (call, key) = (self.0.0.call_on(team)?, team.key);
        // SAFETY: this holds the buffers, and is borrowed until the call has ended.
        team.context.run(key, |engine, spinner| unsafe {
            engine.submit(key, engine.renew(key, call)?, spinner.into_fn())
        })
    }

    /// Starts it once. The request gives it back.
    ///
    /// # Errors
    /// As for [`run`](Self::run). It comes back with the error.
    #[inline]
    pub fn start(self, team: &mut Team) -> Result<Request<Self>, Failure<Self>>
    where
        B: Send + 'static,
    {
        let key = team.key;
        let started = self.0.0.call_on(team).and_then(|call| {
            if self.may_be_on_device() {
                // SAFETY: as below.
                return unsafe { team.submit_anywhere(self.0.0.renewed(team)?) };
            }
            // SAFETY: the request holds the buffers, which borrow nothing, or hands them on.
            team.leave_running(|engine, has_thread| unsafe {
                engine.launch(key, engine.renew(key, call)?, has_thread)
            })
        });
        match started {
            Ok(ticket) => Ok(Request::new(ticket, Held::new(self), Extras::default())),
            Err(error) => Err(Failure { error, buffers: self }),
        }
    }

    /// Gives the buffers back for good.
    pub fn into_buffers(self) -> B {
        self.0.1.buffers.into_inner()
    }

    #[inline(always)]
    fn may_be_on_device(&self) -> bool {
        self.0.1.extras.may_be_on_device() && watch::may_be_loaded()
    }

    fn places(&self) -> Places {
        self.0.1.shape.places
    }
}

super::lends_elements!(Persistent);

impl<B> fmt::Debug for Persistent<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Persistent").field(&self.0.1).finish()
    }
}
