//! The executor's first pass over a call of one fragment.
//!
//! It runs the leading tasks that need nothing but a short message: those for which the link has
//! room, or whose message is the next on it. They need no state, so a call that has only such tasks
//! never becomes a [`Fragment`](super::Fragment). Any other goes on as one, from where this stopped.

use std::hint::black_box;

use super::Schedule;
use super::task::{Peer, ReceiveReduce, Task};
use super::view::View;
use crate::backend::Backend;
use crate::endpoint::{At, Endpoints, Spin};
use crate::header::Envelope;
use crate::memory::{self, Stores};

impl Schedule {
    /// Gives the number of tasks that are left.
    ///
    /// # Safety
    /// The view must be that of a valid call that is [eager](Self::eager_below), has no user's
    /// operator, and is its team's only unfinished one.
    #[inline(always)]
    pub(crate) unsafe fn run_eagerly<B: Backend>(
        &self,
        endpoints: &mut Endpoints<B>,
        view: &View,
        envelope: Envelope,
    ) -> usize {
        let tasks = &*self.program.tasks;
        for task in tasks {
            // SAFETY: as the caller promises.
            if unsafe { self.try_task(task, endpoints, view, envelope) }.is_none() {
                // Hidden from the compiler, which would otherwise keep this count in every round.
                let stopped_at = black_box(std::ptr::from_ref(task)).addr();
                return (tasks.as_ptr_range().end.addr() - stopped_at) / size_of::<Task>();
            }
        }
        0
    }

    /// Goes on with the tasks that are `left`, and waits for their messages for as long as the caller
    /// spins and nothing else comes. Gives the number that are left then.
    ///
    /// # Safety
    /// As for [`run_eagerly`](Self::run_eagerly), which must have left so many.
    #[inline(always)]
    pub(crate) unsafe fn wait_eagerly<B: Backend>(
        &self,
        endpoints: &mut Endpoints<B>,
        (view, envelope): (&View, Envelope),
        mut left: usize,
        spin: &mut Spin,
    ) -> usize {
        for task in &self.program.tasks[self.program.tasks.len() - left..] {
            if let Task::Receive { from, .. } | Task::ReceiveReduce(ReceiveReduce { from, .. }) =
                task
                && !endpoints.watch(from.endpoint, spin)
            {
                break;
            }
            // SAFETY: as the caller promises.
            if unsafe { self.try_task(task, endpoints, view, envelope) }.is_none() {
                break;
            }
            left -= 1;
        }
        left
    }

    /// Does all of a task or, if it gives `None`, nothing.
    #[inline(always)]
    unsafe fn try_task<B: Backend>(
        &self,
        task: &Task,
        endpoints: &mut Endpoints<B>,
        view: &View,
        envelope: Envelope,
    ) -> Option<()> {
        // SAFETY: blocks lie in the call's buffers, and two are the same or disjoint. A message lies
        // outside them, and is checked to be as long as its block. Endpoints live as long as their team.
        unsafe {
            match task {
                Task::Send { to, from, .. } => {
                    let ((data, len), envelope) = view.message(from, envelope)?;
                    let envelope = envelope.labelled(to.label);
                    endpoints.assume_exists(to.endpoint);
                    endpoints.send_short(to.endpoint, None, envelope, (data, len)).then_some(())?;
                }
                Task::Receive { from, into } => {
                    let ((into, len), envelope) = view.message(into, envelope)?;
                    endpoints.assume_exists(from.endpoint);
                    let (data, at) = next(endpoints, from, envelope, len)?;
                    memory::copy(data, into, len, Stores::Cached);
                    endpoints.consume_next(from.endpoint, at, len);
                }
                Task::ReceiveReduce(ReceiveReduce { from, mine, into, .. }) => {
                    let ((into, len), envelope) = view.message(into, envelope)?;
                    endpoints.assume_exists(from.endpoint);
                    let (theirs, at) = next(endpoints, from, envelope, len)?;
                    // No built-in operator depends on the order of its operands.
                    self.kernel.operation.apply(into, view.locate(mine).0, theirs, len);
                    endpoints.consume_next(from.endpoint, at, len);
                }
                Task::Copy { from, into } => {
                    let ((from, _), (into, len)) = (view.locate(from), view.locate(into));
                    if from != into {
                        memory::copy(from, into, len, Stores::Cached);
                    }
                }
                Task::Settle => {}
                _ => return None,
            }
        }
        Some(())
    }

    /// Lets the fragment that goes on with a call overdraw the credits of the endpoints on which the
    /// first `done` tasks have sent, as if it had sent there itself.
    pub(crate) fn admit_sends<B>(&self, endpoints: &mut Endpoints<B>, done: usize, ordinal: u64) {
        for task in &self.program.tasks[..done] {
            if let Task::Send { to, .. } = task {
                endpoints[to.endpoint].credits.admit(ordinal);
            }
        }
    }
}

/// The next message on a peer's link, if it is the very one that has this envelope and length.
#[inline(always)]
pub(super) fn next<B: Backend>(
    endpoints: &mut Endpoints<B>,
    from: &Peer,
    envelope: Envelope,
    len: usize,
) -> Option<(*const u8, At)> {
    let found = endpoints.look(from.endpoint)?;
    let is_it = found.len == len && found.envelope == envelope.labelled(from.label);
    Some((found.data.filter(|_| is_it)?, found.at))
}
