//! Collectives that take their place in the order now, and run when their data are ready.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Release;
use std::{fmt, thread};

use coll_core::{Call, Trigger};

use crate::operation::Places;
use crate::request::Ticket;
use crate::{Failure, Operation, Request, Result, Team};

/// A collective that has its place in its team's order, and waits for its buffers, `B`, to be
/// filled. Any thread can fill them and [`release`](Self::release) it, which takes no lock and
/// makes no system call. Until then the team's later collectives wait behind it.
///
/// Dropping it releases it too, unless that is by a panic, which aborts the team. An early `?` would
/// thus give the other ranks half-made data, which [`abort_on_drop`](Self::abort_on_drop) prevents.
///
/// ```
/// use coll::{Operation, Sum};
///
/// coll::threads(3, |mut team| {
///     let mut armed = team.arm(Operation::allreduce(vec![0.0; 1000], Sum))?.abort_on_drop();
///     let producer = std::thread::spawn(move || {
///         armed.buffer_mut().fill(1.5);
///         armed.release()
///     });
///     assert_eq!(producer.join().unwrap().wait()?, [4.5; 1000]);
///     Ok(())
/// })?;
/// # Ok::<(), coll::Error>(())
/// ```
///
/// After the release they cannot be touched:
///
/// ```compile_fail,E0505
/// let mut team = coll::init()?;
/// let mut armed = team.arm(coll::Operation::bcast(vec![0; 8], 0))?;
/// let values = armed.buffer_mut();
/// let request = armed.release();
/// values[0] = 1;
/// # Ok::<(), coll::Error>(())
/// ```
#[must_use = "dropping it releases the collective with whatever its buffers hold, or aborts the team"]
pub struct Armed<B> {
    /// Comes first, so that it is raised before the request goes, which may wait for its end.
    latch: Latch,
    request: Request<B>,
    places: Places,
}

// SAFETY: the places are in the buffers, and go where those go.
unsafe impl<B: Send> Send for Armed<B> {}

/// A trigger's counter, which is raised when this is dropped.
struct Latch {
    counter: Arc<AtomicU64>,
    on_drop: OnDrop,
}

enum OnDrop {
    Release,
    ReleaseUnlessPanicking,
    Abort,
}

impl Drop for Latch {
    fn drop(&mut self) {
        let value = match self.on_drop {
            OnDrop::Release => 1,
            OnDrop::ReleaseUnlessPanicking if !thread::panicking() => 1,
            _ => Trigger::FAILED,
        };
        // Pairs with the engine's load, after which it reads the buffers.
        self.counter.store(value, Release);
    }
}

impl Team {
    /// Gives an operation its place in the team's order now, and runs it once the result is
    /// released.
    ///
    /// # Errors
    /// As for [`start`](Self::start), or if the operation is a message or a
    /// [`bcast_pieces`](Operation::bcast_pieces).
    pub fn arm<B: Send + 'static>(
        &mut self,
        operation: Operation<B>,
    ) -> Result<Armed<B>, Failure<B>> {
        let Operation { buffers, shape, mut extras } = operation;
        let counter = Arc::new(AtomicU64::new(0));
        extras.keep_counter(counter.clone());
        let submitted = extras.call(&shape, self.rank(), self.size()).and_then(|call| {
            // SAFETY: the lengths fit the call. The request holds the buffers and the counter, and
            // the elements are lent out only until that is raised.
            unsafe {
                match extras.may_be_on_device() {
                    true => self.submit_triggered_anywhere(&call, Trigger::at(&counter, 1)),
                    false => self.submit_triggered(&call, Trigger::at(&counter, 1)),
                }
            }
        });
        match submitted {
            Ok(ticket) => Ok(Armed {
                latch: Latch { counter, on_drop: OnDrop::ReleaseUnlessPanicking },
                request: Request::new(ticket, buffers, extras),
                places: shape.places,
            }),
            Err(error) => Err(Failure { error, buffers: buffers.into_inner() }),
        }
    }

    /// # Safety
    /// As for [`start_triggered_raw`](Self::start_triggered_raw).
    pub(crate) unsafe fn submit_triggered(
        &mut self,
        call: &Call,
        trigger: Trigger,
    ) -> Result<Option<Ticket>> {
        let key = self.key;
        self.leave_running(|engine, _| {
            // SAFETY: as the caller promises.
            unsafe { engine.submit_triggered(key, call, trigger) }.map(Some)
        })
    }
}

impl<B> Armed<B> {
    /// Makes it abort the team if it is dropped without a [`release`](Self::release).
    pub fn abort_on_drop(mut self) -> Self {
        self.latch.on_drop = OnDrop::Abort;
        self
    }

    /// Lets the collective run.
    pub fn release(mut self) -> Request<B> {
        self.latch.on_drop = OnDrop::Release;
        self.request
    }

    fn places(&self) -> Places {
        self.places
    }
}

super::lends_elements!(Armed);

impl<B> fmt::Debug for Armed<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Armed").finish_non_exhaustive()
    }
}
