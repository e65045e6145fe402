//! The one executor: runs a fragment's tasks in order until one must wait.
//!
//! It touches a caller's buffers. Whoever submitted the job promised that they stay valid, and as
//! long as the call says, until the request is complete or has failed.

mod addresses;
mod direct;
mod messages;
mod reduction;

pub(crate) use direct::{Away, Caller, Present};

use crate::backend::{Backend, Tag};
use crate::fingerprint::Fingerprint;
use crate::links::Links;
use crate::memory::{self, Stores};
use crate::plan::{Plan, Task};
use crate::request::{Fragment, Job, State};
use crate::team::Team;
use crate::{Error, Result};

/// Why a task did not finish.
enum Stop {
    Wait(State),
    Fail(Error),
}

type Outcome<T = ()> = Result<T, Stop>;

pub(crate) struct Executor<'a, B> {
    links: &'a mut Links<B>,
    team: &'a mut Team,
    plan: &'a Plan,
    job: &'a Job,
    fragment: &'a mut Fragment,
    tag: Tag,
    /// It has had its turn in the pending queue, so it need not line up behind others.
    has_queued: bool,
    /// What the current task's messages carry: the job's, with the length of an uneven block.
    fingerprint: Fingerprint,
}

impl<'a, B: Backend> Executor<'a, B> {
    #[inline(always)]
    pub(crate) fn new(
        links: &'a mut Links<B>,
        team: &'a mut Team,
        plan: &'a Plan,
        job: &'a Job,
        fragment: &'a mut Fragment,
        tag: Tag,
        has_queued: bool,
    ) -> Self {
        let fingerprint = job.prepared.fingerprint;
        Self { links, team, plan, job, fragment, tag, has_queued, fingerprint }
    }

    /// Runs as far as it can, and leaves the reason for stopping in the fragment's state.
    #[inline(never)]
    pub(crate) fn run(self) -> Result<()> {
        self.run_for(&mut Away)
    }

    #[inline(always)]
    pub(crate) fn run_for<C: Caller>(mut self, caller: &mut C) -> Result<()> {
        let slice = self.job.prepared.cut.slice(self.fragment.index);
        let (tasks, mut cursor) = (self.plan.tasks.as_slice(), self.fragment.cursor);
        // Whether the task before this one was posted just now, so that its copy can be shared.
        let mut unbroken = false;
        // The first message leaves before the loop has set itself up. If it cannot, the loop says why.
        if C::IS_PRESENT
            && let Some(&Task::Send { to, step, from, .. }) = tasks.get(cursor)
        {
            let from = self.bind_even(&slice, from);
            unbroken = self.send(to, step, from, false).is_ok();
            cursor += usize::from(unbroken);
        }
        let stop = loop {
            let Some(task) = tasks.get(cursor) else { break Stop::Wait(State::Done) };
            let is_spent =
                !C::IS_PRESENT && self.job.uneven.is_some() && !self.has_more(task.span());
            let outcome = match *task {
                _ if is_spent => Ok(()),
                Task::Send { to, step, from, repeat } => {
                    let from = self.bind::<C>(&slice, from);
                    self.send(to, step, from, repeat && unbroken)
                }
                Task::Receive { from, step, into } if self.may_peek::<C>(from) => {
                    let into = self.bind_even(&slice, into);
                    self.receive_directly(caller, (from, step), into)
                }
                Task::Await { from, step, like, reduced_after } if self.may_peek::<C>(from) => {
                    if reduced_after == 0 {
                        let (_, len) = self.bind_even(&slice, like);
                        self.await_directly(caller, (from, step), len)
                    } else {
                        let last = cursor + usize::from(reduced_after);
                        self.reduce_directly(caller, &slice, (from, step, like), &tasks[last])
                            .map(|()| cursor = last)
                    }
                }
                Task::Receive { from, step, into } => {
                    let into = self.bind::<C>(&slice, into);
                    self.receive(from, step, into)
                }
                Task::Await { from, step, like, .. } => {
                    let (_, len) = self.bind::<C>(&slice, like);
                    self.await_message(from, step, len)
                }
                Task::Reduce { ref operands, step, into } => {
                    // A result that a later task may read stays in the caches.
                    let is_last = matches!(tasks[cursor + 1..], [Task::Settle]);
                    let stores = if is_last { self.job.prepared.stores } else { Stores::Cached };
                    self.reduce::<C>(&slice, operands.clone(), step, (into, stores))
                }
                Task::Copy { from, into } => {
                    let ((from, _), (into, len)) =
                        (self.bind::<C>(&slice, from), self.bind::<C>(&slice, into));
                    if from != into && len > 0 {
                        // SAFETY: both are blocks of the job's buffers, and equally long. Two
                        // blocks are the same or disjoint.
                        unsafe { memory::copy(from, into, len, self.job.prepared.stores) };
                    }
                    Ok(())
                }
                Task::Divide { sum, by } => {
                    let (sum, len) = self.bind::<C>(&slice, sum);
                    // SAFETY: it is a block of the job's output, which an earlier task has filled.
                    unsafe { self.job.prepared.kernel.divide(sum, len, by) };
                    Ok(())
                }
                Task::Settle if self.fragment.is_borrowed() => Err(Stop::Wait(State::Settling)),
                Task::Settle => Ok(()),
            };
            if let Err(stop) = outcome {
                break stop;
            }
            cursor += 1;
            unbroken = true;
        };
        self.fragment.cursor = cursor;
        match stop {
            Stop::Wait(state) => {
                self.fragment.state = state;
                Ok(())
            }
            Stop::Fail(error) => Err(error),
        }
    }
}
