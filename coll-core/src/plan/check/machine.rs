//! Runs plans on the meanest backend there can be. A link has one slot, which is free again only
//! once its message has been used. Every payload is lent until its receiver asks for it, and is
//! read and written as late as a `Settle` allows.

use std::ops::Range;
use std::rc::Rc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::memory::{Memory, Value, Wanted};
use super::terms::Terms;
use super::{Case, Verdict, require};
use crate::Collective;
use crate::plan::{Area, Operand, Plan, Span, Task};

/// A bit for each rank whose entry into the call is known, in a call without data.
type Heard = Option<Rc<Vec<u64>>>;

struct Message {
    step: u16,
    /// Among the machine's payloads.
    payload: Range<usize>,
    heard: Heard,
    is_lent: bool,
}

struct Node {
    memory: Memory,
    heard: Heard,
    cursor: usize,
    loans: usize,
    is_waiting: bool,
}

pub(super) struct Machine<'a> {
    case: &'a Case<'a>,
    plans: &'a [Plan],
    nodes: Vec<Node>,
    /// By sender and receiver.
    slots: FxHashMap<(usize, usize), Message>,
    payloads: Vec<Value>,
    terms: Terms,
    runnable: Vec<usize>,
    longest_run: usize,
}

impl<'a> Machine<'a> {
    pub(super) fn new(case: &'a Case<'a>, plans: &'a [Plan]) -> Self {
        let node = |(rank, plan): (usize, &Plan)| {
            let heard = (!case.collective.moves_data()).then(|| {
                let mut bits = vec![0; case.size.div_ceil(64)];
                bits[rank / 64] = 1 << (rank % 64);
                Rc::new(bits)
            });
            let memory = Memory::new(case, rank, plan.scratch_slots);
            Node { memory, heard, cursor: 0, loans: 0, is_waiting: false }
        };
        Self {
            case,
            plans,
            nodes: plans.iter().enumerate().map(node).collect(),
            slots: FxHashMap::default(),
            payloads: Vec::new(),
            terms: Terms::new(case.size),
            runnable: (0..case.size).collect(),
            longest_run: case.method.longest_run(case.collective, case.size),
        }
    }

    pub(super) fn run(mut self) -> Verdict {
        let plans = self.plans;
        while let Some(rank) = self.runnable.pop() {
            while let Some(task) = plans[rank].tasks.get(self.nodes[rank].cursor) {
                let blame = |fault| format!("rank {rank} cannot {task:?}: {fault}");
                if !self.attempt(rank, task).map_err(blame)? {
                    self.nodes[rank].is_waiting = true;
                    break;
                }
                self.nodes[rank].cursor += 1;
            }
        }
        for (rank, node) in self.nodes.iter().enumerate() {
            let task = plans[rank].tasks.get(node.cursor);
            require!(task.is_none(), "rank {rank} waits for ever at {task:?}");
            require!(node.memory.is_settled(), "rank {rank} ends while the backend has its memory");
        }
        let stray = self.slots.keys().next();
        require!(stray.is_none(), "nothing receives the message between {stray:?}");
        if self.case.collective.moves_data() { self.check_results() } else { self.check_heard() }
    }

    fn wake(&mut self, rank: usize) {
        if std::mem::take(&mut self.nodes[rank].is_waiting) {
            self.runnable.push(rank);
        }
    }

    /// Runs a task, or says that it must wait.
    fn attempt(&mut self, me: usize, task: &Task) -> Verdict<bool> {
        let (node, start) = (&mut self.nodes[me], self.payloads.len());
        match *task {
            Task::Send { to, step, from, repeat } => {
                return self.send(me, to.index(), step, from, repeat);
            }
            Task::Await { from, step, like, .. } => {
                return self.fetch(me, from.index(), step, like);
            }
            Task::Receive { from, step, into } => {
                if !self.fetch(me, from.index(), step, into)? {
                    return Ok(false);
                }
                let payload = self.consume(me, from.index(), step)?;
                self.nodes[me].memory.write(into, &self.payloads[payload], true)?;
            }
            Task::Reduce { ref operands, step, into } => {
                let plans = self.plans;
                let operands = &plans[me].operands[operands.start as usize..operands.end as usize];
                self.reduce(me, operands, step, into)?;
            }
            Task::Copy { from, into } => {
                require!(!straddles(from, into), "the two overlap");
                node.memory.read(from, false, &mut self.payloads)?;
                node.memory.write(into, &self.payloads[start..], false)?;
            }
            Task::Divide { sum, by } => {
                node.memory.read(sum, false, &mut self.payloads)?;
                for value in &mut self.payloads[start..] {
                    value.term = self.terms.divide(value.term, by);
                }
                node.memory.write(sum, &self.payloads[start..], false)?;
            }
            Task::Settle if node.loans > 0 => return Ok(false),
            Task::Settle => node.memory.settle(),
        }
        self.payloads.truncate(start);
        Ok(true)
    }

    fn send(&mut self, me: usize, to: usize, step: u16, from: Span, repeat: bool) -> Verdict<bool> {
        let (node, start) = (&mut self.nodes[me], self.payloads.len());
        require!(to != me && to < self.case.size, "there is no such peer");
        require!(from.count as usize <= self.longest_run, "it is longer than a fragment");
        let before = self.plans[me].tasks[..node.cursor].last();
        let is_same = || matches!(before, Some(&Task::Send { from: other, .. }) if other == from);
        require!(!repeat || is_same(), "it repeats another payload");
        if self.slots.contains_key(&(me, to)) {
            return Ok(false);
        }
        node.memory.read(from, true, &mut self.payloads)?;
        node.loans += 1;
        let (payload, heard) = (start..self.payloads.len(), node.heard.clone());
        self.slots.insert((me, to), Message { step, payload, heard, is_lent: true });
        self.wake(to);
        Ok(true)
    }

    /// Ends the loan of a message, if it is here.
    fn fetch(&mut self, me: usize, from: usize, step: u16, like: Span) -> Verdict<bool> {
        let Some(message) = self.slots.get_mut(&(from, me)).filter(|there| there.step == step)
        else {
            return Ok(false);
        };
        let blocks = message.payload.len();
        require!(blocks == like.count as usize, "the message has {blocks} blocks");
        if std::mem::take(&mut message.is_lent) {
            self.nodes[from].loans -= 1;
            self.wake(from);
        }
        Ok(true)
    }

    fn consume(&mut self, me: usize, from: usize, step: u16) -> Verdict<Range<usize>> {
        let message = self.slots.remove(&(from, me));
        let message = message.filter(|message| message.step == step && !message.is_lent);
        let message = message.ok_or_else(|| format!("nothing has awaited rank {from}"))?;
        if let (Some(mine), Some(theirs)) = (&mut self.nodes[me].heard, &message.heard) {
            Rc::make_mut(mine).iter_mut().zip(theirs.iter()).for_each(|(own, new)| *own |= new);
        }
        self.wake(from);
        Ok(message.payload)
    }

    fn reduce(&mut self, me: usize, operands: &[Operand], step: u16, into: Span) -> Verdict {
        let (count, mut values) = (into.count as usize, Vec::new());
        for (nth, &operand) in operands.iter().enumerate() {
            match operand {
                Operand::Local(span) => {
                    require!(!straddles(span, into), "an operand overlaps the result");
                    self.nodes[me].memory.read(span, false, &mut values)?;
                }
                Operand::Peer(from) => {
                    let payload = self.consume(me, from.index(), step)?;
                    values.extend_from_slice(&self.payloads[payload]);
                }
            }
            require!(values.len() == (nth + 1) * count, "operand {nth} has another length");
        }
        let mut terms = Vec::with_capacity(operands.len());
        for nth in 0..count {
            terms.clear();
            for value in values[nth..].iter().step_by(count) {
                require!(value.block == values[nth].block, "it combines different blocks");
                terms.push(value.term);
            }
            values[nth].term = self.terms.combine(&terms);
        }
        self.nodes[me].memory.write(into, &values[..count], false)
    }

    fn check_results(&self) -> Verdict {
        let (case, mut proved) = (self.case, FxHashSet::default());
        for (me, Node { memory, .. }) in self.nodes.iter().enumerate() {
            for (nth, place) in memory.results.clone().enumerate() {
                let blame = |fault| format!("block {place} of rank {me} is wrong: {fault}");
                let found = memory.output(place).ok_or_else(|| blame("it is empty".into()))?;
                let (wanted, is_right) = match Memory::wanted(case, me, nth) {
                    Wanted::Copy { rank, block } => (block, found.term as usize == rank),
                    Wanted::Sum { end, block } => {
                        if proved.insert((found.term, end)) {
                            let verdict =
                                self.terms.check(found.term, end, case.order, case.averages);
                            verdict.map_err(blame)?;
                        }
                        (block, true)
                    }
                };
                require!(
                    is_right && found.block as usize == wanted,
                    "{}",
                    blame(format!("{found:?}"))
                );
                let is_alike = || self.nodes[0].memory.output(place) == Some(found);
                let must_agree = case.collective == Collective::Allreduce;
                require!(!must_agree || is_alike(), "rank {me} gets other bits than rank 0");
            }
        }
        Ok(())
    }

    fn check_heard(&self) -> Verdict {
        let case = self.case;
        for (me, node) in self.nodes.iter().enumerate() {
            let heard = node.heard.as_deref().expect("the call has no data");
            let count: u32 = heard.iter().map(|bits| bits.count_ones()).sum();
            let is_early = match case.collective {
                Collective::FanOut => heard[case.root / 64] >> (case.root % 64) & 1 == 0,
                Collective::FanIn if me != case.root => false,
                _ => count as usize != case.size,
            };
            require!(!is_early, "rank {me} leaves early, having heard of {count} ranks");
        }
        Ok(())
    }
}

/// Whether two spans overlap without being the same memory.
fn straddles(one: Span, other: Span) -> bool {
    let (first, second) = (one.extent(), other.extent());
    one.area == other.area
        && one.area != Area::Signal
        && first != second
        && first.start < second.end
        && second.start < first.end
}
