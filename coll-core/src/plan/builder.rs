//! Turns a planner's steps into a list of tasks, with the waits that make it safe on a backend
//! that reads and writes buffers later than it is asked to.

use rustc_hash::FxHashSet;

use super::{Area, Operand, Plan, Span, Task};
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

    /// Passes over steps that this rank has no part in.
    pub(super) fn skip(&mut self, steps: usize) -> &mut Self {
        (0..steps).fold(self, |plan, _| plan.step())
    }

    pub(super) fn send(&mut self, from: Span, to: impl IntoIterator<Item = usize>) -> &mut Self {
        for to in to {
            let repeat = self.sends.last().is_some_and(|latest| latest.span() == from);
            self.sends.push(Task::Send { to: Rank::new(to), step: self.step, from, repeat });
        }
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

    pub(super) fn reduce(
        &mut self,
        into: Span,
        operands: impl IntoIterator<Item = Operand>,
    ) -> &mut Self {
        let (step, first) = (self.step, self.plan.operands.len() as u32);
        for operand in operands {
            self.plan.operands.push(operand);
            if let Operand::Peer(from) = operand {
                self.expected.push((from, into));
                self.rest.push(Task::Await { from, step, like: into });
            }
        }
        let operands = first..self.plan.operands.len() as u32;
        self.rest.push(Task::Reduce { operands, step, into });
        self
    }

    pub(super) fn divide(&mut self, sum: Span, by: usize) {
        self.rest.push(Task::Divide { sum, by: by as u32 });
    }

    pub(super) fn finish(mut self) -> Plan {
        self.end_step();
        let spans = self.plan.tasks.iter().map(Task::span);
        let ends = spans.filter(|span| span.area == Area::Scratch).map(|span| span.extent().end);
        Plan { scratch_slots: ends.max().unwrap_or(0), ..self.plan }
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
        let blocks = |task: &Task| {
            let span = task.span();
            span.extent().map(move |block| (span.area, block))
        };
        let sent: FxHashSet<_> = self.sends.iter().flat_map(blocks).collect();
        self.rest.iter().flat_map(blocks).any(|written| sent.contains(&written))
    }
}
