//! The handle on a collective in flight.

use std::sync::Arc;
use std::{fmt, mem};

use coll_core::{Progress, RequestKey, TeamKey};
use parking_lot::Mutex;

use crate::buffer::Held;
use crate::context::Context;
use crate::operation::Extras;
use crate::{Error, Result};

/// A collective in flight, which holds its buffers, `B`, until it has ended.
///
/// It advances whenever this rank tests or waits for any request, or makes a blocking call.
/// Dropping it cancels nothing: the collective runs on, and its buffers are freed afterwards.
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
    /// `None` once it has been released.
    key: Option<RequestKey>,
    left: Mutex<Left>,
}

/// What a handle leaves for a scope or for the engine.
#[derive(Default)]
struct Left {
    buffers: Option<Box<dyn Send>>,
    was_reported: bool,
}

impl Ticket {
    pub(crate) fn new(context: Arc<Context>, team: TeamKey, key: RequestKey) -> Self {
        Self { context, team, key: Some(key), left: Mutex::default() }
    }

    fn key(&self) -> RequestKey {
        self.key.expect("only a ticket's last use releases it")
    }

    fn test(&self) -> Result<Progress> {
        self.context.test(self.key())
    }

    /// Whether a scope can forget it: it has ended, with nothing to report.
    pub(crate) fn is_settled(&self) -> bool {
        self.left.lock().was_reported
            || self.context.with_engine(|engine| engine.status(self.key()))
                == Ok(Progress::Complete)
    }

    /// Waits for the end, and returns an error that nobody has been given yet.
    pub(crate) fn settle(&self) -> Result<()> {
        if self.left.lock().was_reported { Ok(()) } else { self.context.wait(self.key()) }
    }

    /// Ends the request now, by aborting its team if need be.
    pub(crate) fn abort(&self, why: &str) {
        self.context.abort(|engine| {
            // A team outlives its unfinished requests, so its key is still good.
            if engine.status(self.key()) == Ok(Progress::Started) {
                engine.abort(self.team, why);
            }
        });
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        if let Some(key) = self.key.filter(|_| !self.context.is_inherited()) {
            let buffers = self.left.get_mut().buffers.take();
            self.context.with_engine(|engine| engine.release(key, buffers));
        }
    }
}

impl<B> Request<B> {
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

    /// Advances all of this rank's requests as far as they can go without waiting, and says
    /// whether this one has ended. If so, [`wait`](Self::wait) returns at once.
    pub fn test(&mut self) -> bool {
        self.ticket().is_none_or(|ticket| ticket.test() != Ok(Progress::Started))
    }

    /// Waits for the end, and gives the buffers back.
    ///
    /// # Errors
    /// What poisoned the team before the collective was complete. The buffers come back with the
    /// error, and an output may then hold anything.
    pub fn wait(mut self) -> Result<B, Failure<B>> {
        let outcome = match &mut self.state {
            State::Ended(outcome) => outcome.clone(),
            State::Alone(ticket) => {
                let outcome = ticket.context.finish(ticket.key());
                ticket.key = None;
                outcome
            }
            State::Scoped(ticket) => {
                let outcome = ticket.context.wait(ticket.key());
                ticket.left.lock().was_reported = true;
                outcome
            }
        };
        let buffers = self.buffers.take().expect("only this takes them").into_inner();
        match outcome {
            Ok(()) => Ok(buffers),
            Err(error) => Err(Failure { error, buffers }),
        }
    }
}

/// Buffers on their way to the engine, whose bounds were checked when the request was made.
struct Orphan<B>(Held<B>);

// SAFETY: `Request::new` takes only buffers that are `Send`.
unsafe impl<B> Send for Orphan<B> {}

impl<B> Drop for Request<B> {
    fn drop(&mut self) {
        let extras = mem::take(&mut self.extras);
        if let (Some(buffers), Some(ticket)) = (self.buffers.take(), self.ticket()) {
            let buffers: Box<dyn Send + '_> = Box::new((Orphan(buffers), extras));
            // SAFETY: they are only ever dropped. Each is a `Buffer`, which either owns plain data
            // or is a reference, so that dropping it late touches nothing that it borrowed.
            let buffers = unsafe { mem::transmute::<Box<dyn Send + '_>, Box<dyn Send>>(buffers) };
            ticket.left.lock().buffers = Some(buffers);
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
