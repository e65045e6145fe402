//! The handle on a collective in flight.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{self, Poll, Waker};
use std::time::Instant;
use std::{fmt, io, mem};

use coll_core::{Progress, RequestKey, TeamKey, Watcher};

use crate::buffer::Held;
use crate::context::{Callbacks, Context};
use crate::operation::Extras;
use crate::transfer::Transfer;
use crate::{Error, Result};

/// A collective in flight, which holds its buffers, `B`, until it has ended.
///
/// A progress thread advances it while the program does something else. To learn of its end,
/// [`wait`](Self::wait), [`test`](Self::test), `.await` it on any executor, give it a
/// [callback](Self::on_end) or a [`Notifier`](crate::Notifier), or [wait for
/// any](crate::wait_any) of several. Once `(&mut request).await` has given the buffers back, asking
/// for them again in any of these ways panics.
///
/// Dropping it cancels nothing but a probe: the collective runs on, and its buffers are freed afterwards.
/// Until it has ended they cannot be touched:
///
/// ```compile_fail,E0382
/// let mut team = coll::init()?;
/// let mut values = vec![0_u32; 8];
/// let request = team.start(coll::Operation::bcast(values, 0))?;
/// values[0] = 1;
/// # Ok::<(), coll::Error>(())
/// ```
#[must_use = "a request that is dropped takes its buffers and its error with it"]
pub struct Request<B> {
    state: State,
    buffers: Option<Held<B>>,
    extras: Extras,
}

enum State {
    Ended(Result<()>),
    Alone(Ticket),
    /// A scope has the ticket too, and waits for it if nobody else does.
    Scoped(Arc<Ticket>),
}

/// The engine's request, which is released when this is dropped.
pub(crate) struct Ticket {
    context: Arc<Context>,
    team: TeamKey,
    key: RequestKey,
    is_released: bool,
    /// Its outcome has gone to the user, so a scope need neither wait for it nor report it.
    is_claimed: AtomicBool,
}

impl Ticket {
    #[inline]
    pub(crate) fn new(context: Arc<Context>, team: TeamKey, key: RequestKey) -> Self {
        Self { context, team, key, is_released: false, is_claimed: false.into() }
    }

    /// Whether a scope can forget it: it has ended, with nothing to report.
    pub(crate) fn is_settled(&self) -> bool {
        self.is_claimed.load(Relaxed)
            || self.context.with_engine(|engine| engine.status(self.key)) == Ok(Progress::Complete)
    }

    /// Waits for the end, and returns an error that nobody has been given yet.
    pub(crate) fn settle(&self) -> Result<()> {
        if self.is_claimed.load(Relaxed) { Ok(()) } else { self.context.wait(self.key) }
    }

    /// Waits for the end of a request whose scope has failed with `error`. Says no instead if it
    /// needs ranks that wait for what this one has not started.
    pub(crate) fn outwait(&self, error: &Error) -> bool {
        // Nobody can tell which ranks a receive from any needs, and giving it up loses nothing.
        self.is_claimed.load(Relaxed) || self.cancel(false) || self.context.outwait(self.key, error)
    }

    fn cancel(&self, named_too: bool) -> bool {
        self.context.with_engine(|engine| engine.cancel_receive(self.key, named_too))
    }

    /// Ends the request now, by aborting its team if need be.
    pub(crate) fn abort(&self, why: &str) {
        self.context.abort(|engine| {
            // A team outlives its unfinished requests, so its key is still good.
            if engine.status(self.key) == Ok(Progress::Started) {
                engine.abort(self.team, why);
            }
        });
    }
}

impl Drop for Ticket {
    #[inline]
    fn drop(&mut self) {
        if !self.is_released && !self.context.is_inherited() {
            self.context.with_engine(|engine| engine.release(self.key));
        }
    }
}

impl<B> Request<B> {
    #[inline(always)]
    pub(crate) fn new(ticket: Option<Ticket>, buffers: Held<B>, extras: Extras) -> Self
    where
        B: Send,
    {
        Self {
            state: ticket.map_or(State::Ended(Ok(())), State::Alone),
            buffers: Some(buffers),
            extras,
        }
    }

    /// Shares the ticket with a scope, unless the request has ended.
    pub(crate) fn share(&mut self) -> Option<Arc<Ticket>> {
        let (state, shared) = match mem::replace(&mut self.state, State::Ended(Ok(()))) {
            State::Alone(ticket) => {
                let ticket = Arc::new(ticket);
                (State::Scoped(ticket.clone()), Some(ticket))
            }
            other => (other, None),
        };
        self.state = state;
        shared
    }

    fn ticket(&self) -> Option<&Ticket> {
        match &self.state {
            State::Ended(_) => None,
            State::Alone(ticket) => Some(ticket),
            State::Scoped(ticket) => Some(ticket),
        }
    }

    /// Its context and its key there, unless it is known to have ended.
    pub(crate) fn place(&self) -> Option<(&Arc<Context>, RequestKey)> {
        self.ticket().map(|ticket| (&ticket.context, ticket.key))
    }

    /// Advances all of this rank's requests as far as they can go without waiting, and says
    /// whether this one has ended. If so, [`wait`](Self::wait) returns at once.
    pub fn test(&mut self) -> bool {
        self.place().is_none_or(|(context, key)| context.test(key))
    }

    /// As [`test`](Self::test), but waits until `deadline` before it says no. That is no failure:
    /// the collective runs on.
    pub fn test_until(&mut self, deadline: Instant) -> bool {
        self.place().is_none_or(|(context, key)| context.wait_any(&[key], Some(deadline)).is_some())
    }

    /// Says whether it has ended, and if not, has `waker` woken when it is worth asking again.
    pub(crate) fn test_or_wake(&mut self, waker: &Waker) -> bool {
        self.place().is_none_or(|(context, key)| context.poll(key, waker))
    }

    /// Waits for the end, and gives the buffers back.
    ///
    /// # Errors
    /// What poisoned the team before the collective was complete. The buffers come back with the
    /// error, and an output may then hold anything.
    #[inline]
    pub fn wait(mut self) -> Result<B, Failure<B>> {
        if matches!(self.state, State::Ended(Ok(())))
            && let Some(buffers) = self.buffers.take()
        {
            self.extras.clear();
            // Nothing is left in it, which its destructor would take longer to find.
            mem::forget(self);
            return Ok(buffers.into_inner());
        }
        self.conclude()
    }

    /// As [`wait`](Self::wait), but past `deadline` the team fails.
    ///
    /// # Errors
    /// As for `wait`; or [`TimedOut`](crate::ErrorKind::TimedOut), with the ranks that have not
    /// arrived. Asking them takes some milliseconds, or a quarter of a second if one is silent.
    pub fn wait_until(mut self, deadline: Instant) -> Result<B, Failure<B>> {
        if !self.test_until(deadline)
            && let Some((context, key)) = self.place()
        {
            context.with_engine(|engine| engine.expire(key));
        }
        self.conclude()
    }

    /// Takes back a receive or a probe that has no message yet, and gives its buffers. The message
    /// that it would have had stays for a later receive.
    ///
    /// This is how to give up a receive and lose nothing. Await `&mut request` under the timeout, or
    /// use [`test_until`](Self::test_until), and then cancel it:
    ///
    /// ```
    /// use std::time::{Duration, Instant};
    ///
    /// let mut team = coll::init()?;
    /// let mut request = team.start(coll::Operation::receive_any(vec![0_u8; 8], None, None))?;
    /// request.test_until(Instant::now() + Duration::from_millis(1));
    /// let message = match request.cancel() {
    ///     Ok(_unused) => None,
    ///     Err(request) => Some(request.wait()?),
    /// };
    /// assert!(message.is_none());
    /// # Ok::<(), coll::Error>(())
    /// ```
    ///
    /// # Errors
    /// The request as it was, if it has met its message, has ended, or is of any other kind, such as a
    /// send or a `send_receive`.
    pub fn cancel(mut self) -> Result<B, Self> {
        let is_pair = matches!(self.extras.transfer(), Some(Ok(Transfer::Both(..))));
        if is_pair || !self.ticket().is_some_and(|ticket| ticket.cancel(true)) {
            return Err(self);
        }
        Ok(self.conclude().unwrap_or_else(|failure| failure.buffers))
    }

    #[inline]
    fn conclude(&mut self) -> Result<B, Failure<B>> {
        let outcome = match &mut self.state {
            State::Ended(outcome) => outcome.clone(),
            State::Alone(ticket) => {
                let outcome = ticket.context.finish(ticket.key);
                ticket.is_released = true;
                outcome
            }
            State::Scoped(ticket) => {
                let outcome = ticket.context.wait(ticket.key);
                ticket.is_claimed.store(true, Relaxed);
                outcome
            }
        };
        self.state = State::Ended(Ok(()));
        hand_back(outcome, self.buffers.take().expect("a future is not polled after its end"))
    }

    /// Has `callback` called with what [`wait`](Self::wait) would return, once that is known.
    ///
    /// It runs with no lock held, on whichever thread ends the request: the progress thread, or one
    /// that is in a call on this rank, this very call included. It may start collectives, and
    /// should not block. If it panics, nothing else is affected.
    pub fn on_end(mut self, callback: impl FnOnce(Result<B, Failure<B>>) + Send + 'static)
    where
        B: Send + 'static,
    {
        let buffers = self.buffers.take().expect("a future is not used after its end");
        let extras = mem::take(&mut self.extras);
        let watcher: Watcher = Box::new(|outcome| {
            drop(extras);
            callback(hand_back(outcome, buffers));
        });
        match &self.state {
            State::Ended(outcome) => Callbacks::new(vec![(watcher, outcome.clone())]).run(),
            State::Alone(ticket) => ticket.context.watch(ticket.key, watcher),
            State::Scoped(ticket) => {
                ticket.is_claimed.store(true, Relaxed);
                ticket.context.watch(ticket.key, watcher);
            }
        }
    }
}

#[inline]
fn hand_back<B>(outcome: Result<()>, buffers: Held<B>) -> Result<B, Failure<B>> {
    match outcome {
        Ok(()) => Ok(buffers.into_inner()),
        Err(error) => Err(Failure { error, buffers: buffers.into_inner() }),
    }
}

/// The buffers' elements do not move with it.
impl<B> Unpin for Request<B> {}

/// With the progress thread turned off it asks to be polled again at once, since nothing else may
/// advance it.
impl<B> Future for Request<B> {
    type Output = Result<B, Failure<B>>;

    fn poll(mut self: Pin<&mut Self>, task: &mut task::Context<'_>) -> Poll<Self::Output> {
        if self.test_or_wake(task.waker()) { Poll::Ready(self.conclude()) } else { Poll::Pending }
    }
}

/// Buffers on their way to the engine, whose bounds were checked when the request was made.
struct Orphan<B>(Held<B>);

// SAFETY: `Request::new` takes only buffers that are `Send`.
unsafe impl<B> Send for Orphan<B> {}

impl<B> Request<B> {
    /// Leaves the buffers with the engine, until the collective has ended.
    #[cold]
    fn abandon(&mut self, buffers: Held<B>) {
        if let (Some(Ok(Transfer::Probe(..))), Some(ticket)) =
            (self.extras.transfer(), self.ticket())
            && !ticket.context.is_inherited()
        {
            ticket.cancel(true);
        }
        let kept = (Orphan(buffers), mem::take(&mut self.extras));
        let Some((context, key)) = self.place().filter(|(context, _)| !context.is_inherited())
        else {
            return;
        };
        let watcher: Box<dyn FnOnce(Result<()>) + Send + '_> = Box::new(|_| drop(kept));
        // SAFETY: it only drops the buffers. Each either owns all that it points to or is a
        // reference, so that dropping it late touches nothing that it borrowed.
        context.watch(key, unsafe {
            mem::transmute::<Box<dyn FnOnce(_) + Send + '_>, Watcher>(watcher)
        });
    }
}

impl<B> Drop for Request<B> {
    #[inline]
    fn drop(&mut self) {
        if let Some(buffers) = self.buffers.take() {
            self.abandon(buffers);
        }
    }
}

impl<B> fmt::Debug for Request<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request").finish_non_exhaustive()
    }
}

/// An error, with the buffers of the operation that it ended. `?` turns it into the [`Error`].
#[non_exhaustive]
pub struct Failure<B> {
    /// What went wrong.
    pub error: Error,
    /// The library has finished with them.
    pub buffers: B,
}

impl<B> From<Failure<B>> for Error {
    fn from(failure: Failure<B>) -> Self {
        failure.error
    }
}

impl<B> From<Failure<B>> for io::Error {
    fn from(failure: Failure<B>) -> Self {
        failure.error.into()
    }
}

impl<B> fmt::Display for Failure<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.error, f)
    }
}

impl<B> fmt::Debug for Failure<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.error, f)
    }
}

impl<B> std::error::Error for Failure<B> {}
