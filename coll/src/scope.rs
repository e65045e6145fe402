//! Non-blocking collectives on borrowed buffers.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::request::Ticket;
use crate::{Failure, Operation, Request, Result, Team};

/// Starts operations that borrow their buffers. See [`scope`].
pub struct Scope<'scope, 'env: 'scope> {
    tickets: Mutex<Vec<Arc<Ticket>>>,
    /// Both are invariant, so that neither can shrink to a borrow that ends too early.
    lifetimes: PhantomData<(&'scope mut &'scope (), &'env mut &'env ())>,
}

/// Runs `body`, which may start operations on borrowed buffers, and waits for all of them, even
/// those whose requests were dropped or forgotten. If `body` panics, their teams are aborted.
///
/// If `body` returns an error, they still run to their ends, and their teams can be used again. But
/// if one needs a rank that in turn waits for something that this rank has not started, the teams of
/// the unfinished ones are aborted with that error.
///
/// ```
/// use coll::{Max, Operation, Sum};
///
/// coll::threads(3, |mut team| {
///     let (mut total, mut most) = ([1_u32; 8], [team.rank()]);
///     coll::scope(|scope| {
///         drop(scope.start(&mut team, Operation::allreduce(&mut total, Sum))?);
///         let most = scope.start(&mut team, Operation::allreduce(&mut most, Max))?.wait()?;
///         assert_eq!(*most, [2]);
///         Ok(())
///     })?;
///     assert_eq!(total, [3; 8]);
///     Ok(())
/// })?;
/// # Ok::<(), coll::Error>(())
/// ```
///
/// A buffer in flight cannot be touched,
///
/// ```compile_fail,E0506
/// let mut team = coll::init()?;
/// let mut values = [0_u32; 8];
/// coll::scope(|scope| {
///     let request = scope.start(&mut team, coll::Operation::bcast(&mut values, 0))?;
///     values[0] = 1;
///     Ok(drop(request.wait()?))
/// })?;
/// # Ok::<(), coll::Error>(())
/// ```
///
/// nor freed after its request was forgotten.
///
/// ```compile_fail,E0597
/// let mut team = coll::init()?;
/// coll::scope(|scope| {
///     let mut values = vec![0_u32; 8];
///     std::mem::forget(scope.start(&mut team, coll::Operation::bcast(&mut values, 0))?);
///     Ok(())
/// })?;
/// # Ok::<(), coll::Error>(())
/// ```
///
/// # Errors
/// That of `body`, or else the first of a request that nobody waited for.
pub fn scope<'env, R>(
    body: impl for<'scope> FnOnce(&'scope Scope<'scope, 'env>) -> Result<R>,
) -> Result<R> {
    let scope = Scope { tickets: Mutex::default(), lifetimes: PhantomData };
    let guard = AbortOnUnwind(&scope.tickets);
    let mut outcome = body(&scope);
    let mut tickets = guard.0.lock();
    for ticket in tickets.iter() {
        if let Err(error) = &outcome
            && !ticket.outwait(error)
        {
            let why = format!("its scope has failed with requests in flight: {error}");
            tickets.iter().for_each(|ticket| ticket.abort(&why));
        }
        let settled = ticket.settle();
        outcome = outcome.and_then(|value| settled.map(|()| value));
    }
    tickets.clear();
    outcome
}

struct AbortOnUnwind<'a>(&'a Mutex<Vec<Arc<Ticket>>>);

impl Drop for AbortOnUnwind<'_> {
    fn drop(&mut self) {
        for ticket in self.0.lock().iter() {
            ticket.abort("it panicked with a borrowed buffer in flight");
        }
    }
}

impl<'scope> Scope<'scope, '_> {
    /// Starts an operation on `team`. Its buffers stay borrowed until the scope ends, and
    /// [`Request::wait`] gives them back for use before that.
    ///
    /// # Errors
    /// As for [`Team::start`].
    pub fn start<B: Send + 'scope>(
        &'scope self,
        team: &mut Team,
        operation: Operation<B>,
    ) -> Result<Request<B>, Failure<B>> {
        // SAFETY: the buffers outlive the scope, which ends the request before it ends itself.
        let mut request = unsafe { team.start_operation(operation) }?;
        if let Some(ticket) = request.share() {
            let mut tickets = self.tickets.lock();
            if tickets.len() == tickets.capacity() {
                tickets.retain(|ticket| !ticket.is_settled());
                // With as much room again, the sweeps take constant time for each request.
                let kept = tickets.len();
                tickets.reserve(kept);
            }
            tickets.push(ticket);
        }
        Ok(request)
    }
}

impl fmt::Debug for Scope<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scope").finish_non_exhaustive()
    }
}
