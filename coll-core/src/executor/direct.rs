//! Taking a message straight from its link, while the caller is there and waits for just that one.
//!
//! This spares it the inbox, and the engine a second run of the executor. Anything else is left
//! where it is, for the engine to poll as always.

use super::{Executor, Outcome};
use crate::backend::{Backend, Incoming, Link, Peek, Peeked, Place};
use crate::cut::Slice;
use crate::flow::{Identity, Parcel};
use crate::memory;
use crate::plan::{Operand, Span, Task};
use crate::team::Rank;

/// A doorbell's fence waits for the line that was just written, and holds up the load of the answer.
/// So a peer that is awake gets this many looks to answer first. The engine rings in any case.
const LOOKS_BEFORE_RINGING: u32 = 8;

/// Whoever runs the executor.
pub(crate) trait Caller {
    /// Whether the executor may wait for a message itself. The job is then not an uneven one.
    const IS_PRESENT: bool;

    /// Asked after each look that finds nothing.
    fn spins(&mut self) -> bool;
}

/// The engine, which polls for all its fragments at once.
pub(crate) struct Away;

impl Caller for Away {
    const IS_PRESENT: bool = false;

    fn spins(&mut self) -> bool {
        false
    }
}

/// A caller whose call is the engine's only work.
pub(crate) struct Present<F> {
    pub(crate) spin: F,
    pub(crate) is_tired: bool,
}

impl<F: FnMut() -> bool> Caller for Present<F> {
    const IS_PRESENT: bool = true;

    #[inline(always)]
    fn spins(&mut self) -> bool {
        self.is_tired = !(self.spin)();
        !self.is_tired
    }
}

impl<B: Backend> Executor<'_, B> {
    /// Whether the next message from `from` may be taken from its link. It may be in the inbox
    /// instead, and a task in flight needs its fragment to be in the slab before it is reported.
    #[inline(always)]
    pub(super) fn may_peek<C: Caller>(&mut self, from: Rank) -> bool {
        C::IS_PRESENT && !self.fragment.is_in_flight() && self.team.flow(from).inbox.is_empty()
    }

    #[inline(always)]
    pub(super) fn receive_directly(
        &mut self,
        caller: &mut impl Caller,
        (from, step): (Rank, u16),
        (into, len): (*mut u8, usize),
    ) -> Outcome {
        let (link, message) = self.peek_for(caller, from, step, len)?;
        // SAFETY: the length was checked, and a slot is no part of the job's buffers.
        unsafe { memory::copy(message.data, into, len, self.job.prepared.stores) };
        self.pass(from, link, message);
        Ok(())
    }

    /// Runs an `Await` together with the reduction that the plan has paired it with.
    #[inline(always)]
    pub(super) fn reduce_directly(
        &mut self,
        caller: &mut impl Caller,
        slice: &Slice,
        (from, step, into): (Rank, u16, Span),
        reduction: &Task,
    ) -> Outcome {
        let Task::Reduce { operands, .. } = reduction else { unreachable!("the plan says so") };
        let (is_first, mine) = match self.plan.operands[operands.start as usize..] {
            [Operand::Local(mine), ..] => (true, mine),
            [_, Operand::Local(mine), ..] => (false, mine),
            _ => unreachable!("one of the two operands is this rank's"),
        };
        let (mine, (into, len)) = (self.bind_even(slice, mine).0, self.bind_even(slice, into));
        let (link, message) = self.peek_for(caller, from, step, len)?;
        let (mine, theirs) = (mine.cast_const(), message.data);
        let operands = if is_first { [mine, theirs] } else { [theirs, mine] };
        // SAFETY: the message was checked to be as long as the result, and so is the other operand.
        let outcome = unsafe { self.combine(&operands, into, len, memory::Stores::Cached) };
        self.pass(from, link, message);
        outcome
    }

    /// Runs an `Await` whose message a later task will look for in the inbox.
    #[inline(always)]
    pub(super) fn await_directly(
        &mut self,
        caller: &mut impl Caller,
        (from, step): (Rank, u16),
        len: usize,
    ) -> Outcome {
        let (link, Peeked { header, data, token, .. }) = self.peek_for(caller, from, step, len)?;
        let place = Place::Passing(data);
        let mut parcel = Parcel::new(&Incoming { link, header, len, place, token });
        parcel.stash(link, &mut self.links.backend, &mut self.links.buffers);
        let flow = self.team.flow(from);
        flow.window.refund(header.credit);
        flow.accept(parcel);
        Ok(())
    }

    /// Waits for this very message to be the next on its link.
    #[inline(always)]
    fn peek_for(
        &mut self,
        caller: &mut impl Caller,
        from: Rank,
        step: u16,
        len: usize,
    ) -> Outcome<(Link, Peeked)> {
        let (link, mut looks) = (self.team.members.link(from), 0);
        loop {
            match self.links.backend.peek(link) {
                Peek::Nothing if caller.spins() => {
                    looks += 1;
                    if looks == LOOKS_BEFORE_RINGING {
                        self.links.backend.doorbell();
                    }
                }
                Peek::Message(message)
                    if (message.len, message.header.source) == (len, from)
                        && message.header.team() == self.team.ledger.id
                        && Identity::of(&message.header) == self.identity(step)
                        && { message.header.fingerprint } == self.fingerprint =>
                {
                    return Ok((link, message));
                }
                _ => return Err(self.not_here(from)),
            }
        }
    }

    #[inline(always)]
    fn pass(&mut self, from: Rank, link: Link, message: Peeked) {
        self.links.backend.release(link, message.token);
        let flow = self.team.flows.entry(from.index());
        flow.window.refund(message.header.credit);
        flow.pass(message.len);
        if flow.becomes_due(self.team.window) {
            self.links.due.push((self.job.team, from));
        }
    }
}
