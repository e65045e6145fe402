//! The one executor: runs a fragment's tasks in order until one must wait.
//!
//! It touches a caller's buffers. Whoever submitted the job promised that they stay valid, and as
//! long as the call says, until the request is complete or has failed.

mod direct;

use std::any::Any;
use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};
use std::ptr;

pub(crate) use direct::{Away, Caller, Present};
use smallvec::SmallVec;

use crate::backend::{Backend, Header, Link, Outgoing, Posted, Tag, Ticket};
use crate::cut::Slice;
use crate::fingerprint::Fingerprint;
use crate::flow::{Body, Identity};
use crate::ledger::{Ledger, Seq};
use crate::links::{Health, Links};
use crate::memory::Stores;
use crate::plan::{Area, Operand, Plan, Span, Task};
use crate::request::{Fragment, Job, State};
use crate::team::{Rank, Team};
use crate::{Error, ErrorKind, Result, memory, reduce};

/// Why a task did not finish.
enum Stop {
    Wait(State),
    Fail(Error),
}

type Outcome<T = ()> = Result<T, Stop>;

pub(crate) struct Executor<'a, B> {
    pub(crate) links: &'a mut Links<B>,
    pub(crate) team: &'a mut Team,
    pub(crate) plan: &'a Plan,
    pub(crate) job: &'a Job,
    pub(crate) fragment: &'a mut Fragment,
    pub(crate) tag: Tag,
    /// It has had its turn in the pending queue, so it need not line up behind others.
    pub(crate) has_queued: bool,
    /// What the current task's messages carry: the job's, with the length of an uneven block.
    pub(crate) fingerprint: Fingerprint,
}

impl<B: Backend> Executor<'_, B> {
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

    /// Whether an uneven block reaches this fragment, and so whether its task is to run. Even an
    /// empty block has a first fragment, so that both ends check its length.
    #[inline(never)]
    fn has_more(&mut self, span: Span) -> bool {
        let Some(uneven) = self.job.uneven.as_ref().filter(|_| span.area != Area::Signal) else {
            return true;
        };
        let (len, index) = (uneven.block(span).1, self.fragment.index);
        self.fingerprint = self.job.prepared.fingerprint.for_part(len);
        index == 0 || index * self.job.prepared.cut.width() < len
    }

    /// The address and length of a span.
    #[inline(always)]
    fn bind<C: Caller>(&mut self, slice: &Slice, span: Span) -> (*mut u8, usize) {
        match self.job.uneven.as_ref().filter(|_| !C::IS_PRESENT) {
            None => self.bind_even(slice, span),
            Some(uneven) => {
                let piece = uneven.piece(span, self.fragment.index, self.job.prepared.cut.width());
                self.locate(slice, span, piece)
            }
        }
    }

    #[inline(always)]
    fn bind_even(&mut self, slice: &Slice, span: Span) -> (*mut u8, usize) {
        self.locate(slice, span, slice.blocks(span.first as usize, span.count as usize))
    }

    #[inline(always)]
    fn locate(
        &mut self,
        slice: &Slice,
        span: Span,
        (offset, len): (usize, usize),
    ) -> (*mut u8, usize) {
        let start = if span.area == Area::Scratch {
            let scratch = self.fragment.scratch.as_mut().expect("the plan asked for scratch");
            scratch.as_mut_ptr().wrapping_add(span.slot as usize * slice.width)
        } else {
            let buffers = [ptr::dangling_mut(), self.job.input.cast_mut(), self.job.output];
            buffers[span.area as usize].wrapping_add(offset)
        };
        (start, len)
    }

    #[inline(always)]
    fn identity(&self, step: u16) -> Identity {
        Identity { seq: self.job.seq, fragment: self.fragment.index as u32, step }
    }

    /// Takes window, queue credit and slot together, or none of them.
    #[inline(always)]
    fn send(
        &mut self,
        to: Rank,
        step: u16,
        (data, len): (*mut u8, usize),
        repeat: bool,
    ) -> Outcome {
        let Identity { seq, fragment, .. } = self.identity(step);
        let link = self.team.members.link(to);
        let state = self.links.states.entry(link.index());
        if let Health::Closing(cause) | Health::Closed(cause) = &state.health {
            return Err(Stop::Fail(self.team.ledger.lost(seq, to, cause)));
        }
        let flow = self.team.flows.entry(to.index());
        if !flow.window.is_open_to(self.fragment.ordinal, self.team.window) {
            return Err(Stop::Wait(State::WindowFull(to)));
        }
        let parked = Stop::Wait(State::Parked(to, link));
        let ticket = state.ticket(self.tag, self.links.queue_depth);
        if ticket.is_none() || (state.parked > 0 && !self.has_queued) {
            return Err(parked);
        }
        let header = Header {
            team: self.team.ledger.id,
            fingerprint: self.fingerprint,
            seq,
            fragment,
            credit: flow.debt.payment(),
            source: self.team.ledger.rank,
            step,
        };
        let message = Outgoing { link, header, data, len, repeat, ticket };
        // SAFETY: the block is the job's or the fragment's. Both outlive a loan, which is either
        // settled or cancelled before the fragment ends.
        match unsafe { self.links.backend.post(&message) } {
            Posted::Complete => {}
            Posted::Started => {
                state.held += 1;
                self.fragment.sends += 1;
            }
            Posted::Lent => self.fragment.loans += 1,
            Posted::Refused => return Err(parked),
        }
        flow.window.take(self.fragment.ordinal, len);
        flow.debt.paid(header.credit);
        flow.sent = flow.sent.wrapping_add(1);
        self.links.counters.bytes_sent += len as u64;
        Ok(())
    }

    /// Finds the step's message in the inbox, and checks that it belongs to this very call.
    #[inline(always)]
    fn find(
        &mut self,
        from: Rank,
        step: u16,
        len: usize,
    ) -> Outcome<(usize, Result<*const u8, u64>)> {
        let identity = self.identity(step);
        let flow = self.team.flows.entry(from.index());
        let Some(position) = flow.position(identity) else { return Err(self.not_here(from)) };
        let (parcel, mine) = (&flow.inbox[position], self.fingerprint);
        if parcel.fingerprint != mine {
            let error =
                self.team.ledger.mismatch(identity.seq, Some(mine), from, parcel.fingerprint);
            return Err(Stop::Fail(error));
        }
        if parcel.len != len {
            let (sent, call) = (parcel.len, self.team.ledger.describe(identity.seq));
            let why = format!("in {call}, rank {from} sent {sent} bytes where {len} belong");
            return Err(Stop::Fail(Error::new(ErrorKind::Transport, why)));
        }
        Ok((position, parcel.data()))
    }

    /// Why to stop, when the message from `from` has not come.
    #[inline(always)]
    fn not_here(&mut self, from: Rank) -> Stop {
        match &self.links.state(self.team.members.link(from)).health {
            Health::Closed(cause) => Stop::Fail(self.team.ledger.lost(self.job.seq, from, cause)),
            _ => Stop::Wait(State::Awaiting(from)),
        }
    }

    #[inline(always)]
    fn receive(&mut self, from: Rank, step: u16, (into, len): (*mut u8, usize)) -> Outcome {
        let (position, data) = self.find(from, step, len)?;
        match data {
            Ok(_) if len == 0 => {}
            // SAFETY: `find` checked the length, and a slot or stash is no part of the job's buffers.
            Ok(data) => unsafe { memory::copy(data, into, len, self.job.prepared.stores) },
            Err(token) => {
                self.fetch(from, position, token, (into, self.job.prepared.stores))?;
                self.team.flow(from).inbox[position].body = Body::Empty;
            }
        }
        self.consume(from, position);
        Ok(())
    }

    #[inline(always)]
    fn await_message(&mut self, from: Rank, step: u16, len: usize) -> Outcome {
        if let (position, Err(token)) = self.find(from, step, len)? {
            let mut buffer = self.links.buffers.take(len);
            if let Err(stop) =
                self.fetch(from, position, token, (buffer.as_mut_ptr(), Stores::Cached))
            {
                self.links.buffers.put(buffer);
                return Err(stop);
            }
            self.team.flow(from).inbox[position].body = Body::Stashed(buffer);
        }
        Ok(())
    }

    /// Has the backend bring a payload to `into`, which `find` has checked to be as long.
    #[inline(always)]
    fn fetch(
        &mut self,
        from: Rank,
        position: usize,
        token: u64,
        (into, stores): (*mut u8, Stores),
    ) -> Outcome {
        let link = self.team.members.link(from);
        let state = self.links.states.entry(link.index());
        if let Health::Closing(cause) | Health::Closed(cause) = &state.health
            && self.team.flow(from).inbox[position].needs_sender()
        {
            return Err(Stop::Fail(self.team.ledger.lost(self.job.seq, from, cause)));
        }
        let ticket = state.ticket(self.tag, self.links.queue_depth);
        let ticket = ticket.filter(|_| state.parked == 0 || self.has_queued);
        let streams = stores == Stores::Streaming;
        // SAFETY: `into` is the job's or the stash's. Both outlive the fetch, which is either
        // settled or cancelled before they are used or freed.
        match ticket.map(|ticket| unsafe {
            self.links.backend.fetch(link, token, into, Ticket { streams, ..ticket })
        }) {
            Some(Posted::Complete) => Ok(()),
            Some(Posted::Started | Posted::Lent) => {
                state.held += 1;
                self.fragment.fetches += 1;
                Ok(())
            }
            Some(Posted::Refused) | None => Err(Stop::Wait(State::Parked(from, link))),
        }
    }

    /// Its messages have all been awaited, so they are checked, and here or being fetched.
    #[inline(always)]
    fn reduce<C: Caller>(
        &mut self,
        slice: &Slice,
        operands: Range<u32>,
        step: u16,
        (into, stores): (Span, Stores),
    ) -> Outcome {
        if self.fragment.fetches > 0 {
            return Err(Stop::Wait(State::Settling));
        }
        let (operands, identity) = (
            &self.plan.operands[operands.start as usize..operands.end as usize],
            self.identity(step),
        );
        let awaited = |team: &mut Team, peer| team.flow(peer).position(identity).expect("awaited");
        let mut sources = SmallVec::<[*const u8; 128]>::new();
        for &operand in operands {
            sources.push(match operand {
                Operand::Local(span) => self.bind::<C>(slice, span).0,
                Operand::Peer(peer) => {
                    let position = awaited(self.team, peer);
                    self.team.flow(peer).inbox[position].data().expect("fetched")
                }
            });
        }
        let (into, len) = self.bind::<C>(slice, into);
        // SAFETY: blocks of one number are equally long, in whole elements; each message's length
        // was checked against that; and two blocks are the same or disjoint.
        unsafe { self.combine(&sources, into, len, stores) }?;
        for &operand in operands {
            if let Operand::Peer(peer) = operand {
                let position = awaited(self.team, peer);
                self.consume(peer, position);
            }
        }
        Ok(())
    }

    /// # Safety
    /// As for [`reduce::combine`].
    #[inline(always)]
    unsafe fn combine(
        &self,
        operands: &[*const u8],
        into: *mut u8,
        len: usize,
        stores: Stores,
    ) -> Outcome {
        // SAFETY: as the caller promises.
        let combine =
            || unsafe { reduce::combine(self.job.prepared.kernel, operands, into, len, stores) };
        let combined = panic::catch_unwind(AssertUnwindSafe(combine));
        combined
            .map_err(|panic| Stop::Fail(operator_panicked(&self.team.ledger, self.job.seq, panic)))
    }

    #[inline(always)]
    fn consume(&mut self, from: Rank, position: usize) {
        let link: Link = self.team.members.link(from);
        let flow = self.team.flows.entry(from.index());
        flow.consume(position).discard(link, &mut self.links.backend, &mut self.links.buffers);
        if flow.becomes_due(self.team.window) {
            self.links.due.push((self.job.team, from));
        }
    }
}

#[cold]
fn operator_panicked(ledger: &Ledger, seq: Seq, panic: Box<dyn Any + Send>) -> Error {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
    let text: String = text.chars().take(1000).collect();
    // Dropping the payload is the user's code too, and nothing may unwind from here.
    std::mem::forget(panic::catch_unwind(AssertUnwindSafe(|| drop(panic))));
    let (rank, call) = (ledger.rank, ledger.describe(seq));
    Error::new(
        ErrorKind::Aborted,
        format!("in {call}, the operator of rank {rank} panicked: {text}"),
    )
}
