//! Turns a planner's steps into a list of tasks, with the waits that make it safe on a backend
//! that reads and writes buffers later than it is asked to.

use rustc_hash::FxHashSet;

use super::{Operand, Plan, Span, Task};
use crate::backend::Header;
use crate::team::Rank;

/// Within a step, sends see the buffers as they were before it, and no other task may depend on
/// another's result.
#[derive(Default)]
pub(super) struct Builder {
    plan: Plan,
    step: u16,
    sends: Vec<Task>,
    /// The step's messages, and what each is as long as.
    expected: Vec<(Rank, Span)>,
    rest: Vec<Task>,
}

impl Builder {
    /// Begins the next step. Every rank begins as many, whether or not it has a part in them.
    pub(super) fn step(&mut self) -> &mut Self {
        self.end_step();
        self.step += 1;
        assert!(self.step < Header::FIRST_CLASS, "a plan has more steps than a header can name");
        self
    }

    pub(super) fn send(&mut self, from: Span, to: impl IntoIterator<Item = usize>) -> &mut Self {
        let step = self.step;
        let send = |(nth, to)| Task::Send { to: Rank::new(to), step, from, repeat: nth > 0 };
        self.sends.extend(to.into_iter().enumerate().map(send));
        self
    }

    pub(super) fn receive(&mut self, into: Span, from: usize) -> &mut Self {
        self.expected.push((Rank::new(from), into));
        self.rest.push(Task::Receive { from: Rank::new(from), step: self.step, into });
        self
    }

    pub(super) fn copy(&mut self, from: Span, into: Span) -> &mut Self {
        if from != into {
            self.rest.push(Task::Copy { from, into });
        }
        self
    }

    /// Reduces one operand from each of `ranks`, in order. That of rank `me` is `mine`.
    pub(super) fn reduce(
        &mut self,
        into: Span,
        ranks: impl IntoIterator<Item = usize>,
        (me, mine): (usize, Span),
    ) -> &mut Self {
        let (step, first) = (self.step, self.plan.operands.len());
        for rank in ranks {
            if rank == me {
                self.plan.operands.push(Operand::Local(mine));
            } else {
                let from = Rank::new(rank);
                self.plan.operands.push(Operand::Peer(from));
                self.expected.push((from, into));
                self.rest.push(Task::Await { from, step, like: into });
            }
        }
        self.plan.needs_scratch |= matches!(into, Span::Scratch(_));
        self.rest.push(Task::Reduce { operands: first..self.plan.operands.len(), step, into });
        self
    }

    pub(super) fn finish(mut self) -> Plan {
        self.end_step();
        self.plan
    }

    fn end_step(&mut self) {
        if self.sends.is_empty() && self.rest.is_empty() {
            return;
        }
        let step = self.step;
        let overwrites = self.overwrites_what_it_sends();
        let tasks = &mut self.plan.tasks;
        tasks.append(&mut self.sends);
        if overwrites {
            // A peer may be waiting for its own loan in the same way, so take that in first.
            tasks.extend(self.expected.iter().map(|&(from, like)| Task::Await {
                from,
                step,
                like,
            }));
            tasks.push(Task::Settle);
            self.rest.retain(|task| !matches!(task, Task::Await { .. }));
        }
        tasks.append(&mut self.rest);
        tasks.push(Task::Settle);
        self.expected.clear();
    }

    fn overwrites_what_it_sends(&self) -> bool {
        let span = |task: &Task| match *task {
            Task::Send { from: span, .. }
            | Task::Receive { into: span, .. }
            | Task::Reduce { into: span, .. }
            | Task::Copy { into: span, .. } => Some(span).filter(|&span| span != Span::Signal),
            Task::Await { .. } | Task::Settle => None,
        };
        let sent: FxHashSet<Span> = self.sends.iter().filter_map(span).collect();
        self.rest.iter().filter_map(span).any(|written| sent.contains(&written))
    }
}
