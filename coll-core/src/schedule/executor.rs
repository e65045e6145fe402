//! The one executor: runs a fragment's tasks in order until one must wait.
//!
//! It touches a caller's buffers. Whoever submitted the call promised that they stay valid, and as
//! long as the call says, until it is complete or has failed. A fragment's zero-copy sends and
//! fetches are settled or cancelled before it ends.

use std::any::Any;
use std::panic::{self, AssertUnwindSafe};

use smallvec::SmallVec;

use super::Program;
use super::task::{Operand, Peer, Task};
use super::view::{Block, View};
use crate::backend::{Backend, Posted, Work};
use crate::endpoint::{Blocked, Endpoints, Found, Sender, Spin};
use crate::fingerprint::Fingerprint;
use crate::header::Envelope;
use crate::id::EndpointKey;
use crate::memory::{self, Stores};
use crate::reduce::{self, Kernel};

/// Why a fragment is not running, which says what will start it again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    /// It has not stopped for anything yet, or it has failed.
    Ready,
    Blocked(Blocked, EndpointKey),
    /// Until the backend reports its zero-copy sends and fetches; or, if one was lost, until its
    /// team fails.
    Settling,
    /// Its tasks are done, and it waits for older fragments to leave the team first.
    Done,
    /// User-complete, and kept until the backend has reported its last task.
    Retiring,
}

/// Why a fragment cannot go on.
pub(crate) enum Fault {
    /// The message on this endpoint belongs to another call than this one.
    Mismatch {
        from: EndpointKey,
        mine: Fingerprint,
        theirs: Fingerprint,
    },
    Length {
        from: EndpointKey,
        sent: usize,
        wanted: usize,
    },
    /// What the user's operator said.
    Panic(String),
}

enum Stop {
    Wait(State),
    Fail(Box<Fault>),
}

type Outcome<T = ()> = Result<T, Stop>;

#[inline(always)]
fn blocked(endpoint: EndpointKey) -> impl Fn(Blocked) -> Stop {
    move |why| Stop::Wait(State::Blocked(why, endpoint))
}

/// A slice of a call, on its way through the schedule.
pub(crate) struct Fragment {
    /// What all its messages have in common.
    pub(crate) envelope: Envelope,
    view: View,
    kernel: Kernel,
    /// How results are written.
    stores: Stores,
    pub(crate) sender: Sender,
    /// The next task.
    pub(crate) cursor: usize,
    pub(crate) state: State,
    /// Started sends, each of which holds a queue credit.
    pub(crate) sends: u32,
    /// Started fetches, each of which holds a queue credit.
    pub(crate) fetches: u32,
    /// Zero-copy sends.
    pub(crate) loans: u32,
}

impl Fragment {
    #[inline(always)]
    pub(super) fn new(
        envelope: Envelope,
        view: View,
        kernel: Kernel,
        stores: Stores,
        sender: Sender,
    ) -> Self {
        let (cursor, state) = (0, State::Ready);
        Self {
            envelope,
            view,
            kernel,
            stores,
            sender,
            cursor,
            state,
            sends: 0,
            fetches: 0,
            loans: 0,
        }
    }

    /// Whether the backend may still touch its buffers.
    #[inline(always)]
    pub(crate) fn is_borrowed(&self) -> bool {
        self.loans + self.fetches > 0
    }

    /// Whether the backend has tasks of it still to report.
    #[inline(always)]
    pub(crate) fn is_in_flight(&self) -> bool {
        self.sends > 0 || self.is_borrowed()
    }

    /// Counts off a task that the backend has reported.
    pub(crate) fn finish(&mut self, work: Work) {
        match work {
            Work::Send => self.sends -= 1,
            Work::Fetch => self.fetches -= 1,
            Work::Loan => self.loans -= 1,
        }
    }

    /// Runs as far as it can, and leaves the reason for stopping in its state. With a `spin`, it
    /// also takes messages that the event loop has yet to poll, and waits for them.
    #[inline(never)]
    pub(crate) fn run<B: Backend>(
        &mut self,
        program: &Program,
        endpoints: &mut Endpoints<B>,
        mut spin: Option<&mut Spin>,
    ) -> Result<(), Box<Fault>> {
        let (resumed, tasks) = (self.cursor, &*program.tasks);
        let stop = loop {
            let Some(task) = tasks.get(self.cursor) else {
                break Stop::Wait(if self.is_borrowed() { State::Settling } else { State::Done });
            };
            let spin = spin.as_deref_mut();
            let outcome = match task {
                // A copy can be shared only with a send that was posted just now.
                Task::Send { to, from, repeat } => {
                    self.send(endpoints, to, from, *repeat && self.cursor > resumed)
                }
                Task::Receive { from, into } => self.receive(endpoints, from, into, spin),
                &Task::ReceiveReduce { ref from, ref mine, ref into, is_mine_left, settles } => {
                    let operand = (mine, is_mine_left, settles);
                    self.receive_reduce(program, endpoints, from, operand, into, spin)
                }
                Task::Await { from, like } => self.await_message(endpoints, from, like, spin),
                Task::Reduce { operands, into } => {
                    let operands =
                        &program.operands[operands.start as usize..operands.end as usize];
                    self.reduce(program, endpoints, operands, into, spin)
                }
                Task::Copy { from, into } => {
                    let ((from, _), (into, len)) = (self.view.locate(from), self.view.locate(into));
                    if from != into {
                        // SAFETY: both are blocks of the call's buffers, and equally long. Two
                        // blocks are the same or disjoint.
                        unsafe { memory::copy(from, into, len, self.stores) };
                    }
                    Ok(())
                }
                Task::Divide { sum, by } => {
                    let (sum, len) = self.view.locate(sum);
                    // SAFETY: it is a block of the call's output, which an earlier task has filled.
                    unsafe { self.kernel.divide(sum, len, *by) };
                    Ok(())
                }
                Task::Settle if self.is_borrowed() => Err(Stop::Wait(State::Settling)),
                Task::Settle => Ok(()),
            };
            match outcome {
                Ok(()) => self.cursor += 1,
                Err(Stop::Wait(State::Ready)) => {}
                Err(stop) => break stop,
            }
        };
        match stop {
            Stop::Wait(state) => self.state = state,
            Stop::Fail(fault) => {
                self.state = State::Ready;
                return Err(fault);
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn send<B: Backend>(
        &mut self,
        endpoints: &mut Endpoints<B>,
        to: &Peer,
        from: &Block,
        repeat: bool,
    ) -> Outcome {
        let Some(((data, len), envelope)) = self.view.message(from, self.envelope) else {
            return Ok(());
        };
        let (envelope, payload) = (envelope.labelled(to.label), (data.cast_const(), len));
        // SAFETY: the block is the call's or the fragment's, and both outlive a zero-copy send.
        let posted =
            unsafe { endpoints.send(to.endpoint, &self.sender, envelope, payload, repeat) };
        match posted.map_err(blocked(to.endpoint))? {
            Posted::Started => self.sends += 1,
            Posted::Lent => self.loans += 1,
            _ => {}
        }
        Ok(())
    }

    /// Finds the message that is as long as a block, and checks that it belongs to this very call.
    /// Also gives the block's address. Gives `None` if the block does not reach this fragment.
    #[inline(always)]
    fn find<B: Backend>(
        &self,
        endpoints: &mut Endpoints<B>,
        from: &Peer,
        like: &Block,
        spin: Option<&mut Spin>,
    ) -> Outcome<Option<(Found, *mut u8)>> {
        let Some(((address, len), envelope)) = self.view.message(like, self.envelope) else {
            return Ok(None);
        };
        let (mine, from) = (envelope.labelled(from.label), from.endpoint);
        let found = endpoints.find(from, &mine, spin).map_err(blocked(from))?;
        let (mine, theirs) = (mine.fingerprint(), found.envelope.fingerprint());
        if theirs != mine || found.len != len {
            return Err(Stop::Fail(misfit(from, [mine, theirs], [found.len, len])));
        }
        Ok(Some((found, address)))
    }

    /// Starts bringing a remote payload to `into`, or into the stash.
    #[inline(always)]
    fn fetch<B: Backend>(
        &mut self,
        endpoints: &mut Endpoints<B>,
        from: &Peer,
        into: Option<(*mut u8, Stores)>,
    ) -> Outcome {
        let wanted = self.envelope.labelled(from.label);
        // SAFETY: `find` has checked the length. The block outlives the fetch, and no task reads or
        // frees a stash while the fragment has fetches.
        let fetched = unsafe { endpoints.fetch(from.endpoint, wanted, &self.sender, into) };
        self.fetches += u32::from(fetched.map_err(blocked(from.endpoint))?);
        Ok(())
    }

    #[inline(always)]
    fn receive<B: Backend>(
        &mut self,
        endpoints: &mut Endpoints<B>,
        from: &Peer,
        into: &Block,
        spin: Option<&mut Spin>,
    ) -> Outcome {
        let Some((found, into)) = self.find(endpoints, from, into, spin)? else { return Ok(()) };
        match found.data {
            // SAFETY: `find` has checked the length, and a slot or stash is no part of the buffers.
            Some(data) => unsafe { memory::copy(data, into, found.len, self.stores) },
            None => self.fetch(endpoints, from, Some((into, self.stores)))?,
        }
        endpoints.consume(from.endpoint, &found);
        Ok(())
    }

    #[inline(never)]
    fn await_message<B: Backend>(
        &mut self,
        endpoints: &mut Endpoints<B>,
        from: &Peer,
        like: &Block,
        spin: Option<&mut Spin>,
    ) -> Outcome {
        match self.find(endpoints, from, like, spin)? {
            Some((Found { data: None, .. }, _)) => self.fetch(endpoints, from, None),
            _ => Ok(()),
        }
    }

    #[inline(always)]
    fn receive_reduce<B: Backend>(
        &mut self,
        program: &Program,
        endpoints: &mut Endpoints<B>,
        from: &Peer,
        (mine, is_mine_left, settles): (&Block, bool, bool),
        block: &Block,
        spin: Option<&mut Spin>,
    ) -> Outcome {
        let Some((found, into)) = self.find(endpoints, from, block, spin)? else { return Ok(()) };
        let Some(theirs) = found.data else {
            // The task then runs again, and finds the payload in the stash.
            self.fetch(endpoints, from, None)?;
            return Err(Stop::Wait(State::Ready));
        };
        if self.is_borrowed() && (settles || self.fetches > 0) {
            return Err(Stop::Wait(State::Settling));
        }
        let mine = self.view.locate(mine).0.cast_const();
        let operands = if is_mine_left { [mine, theirs] } else { [theirs, mine] };
        // SAFETY: the message was checked to be as long as the result, and so is the other operand.
        unsafe { self.combine(program, &operands, into, found.len) }?;
        endpoints.consume(from.endpoint, &found);
        Ok(())
    }

    /// Its messages have all been awaited, so they are here or being fetched. One that was then
    /// still on its link may have to be polled first.
    #[inline(never)]
    fn reduce<B: Backend>(
        &mut self,
        program: &Program,
        endpoints: &mut Endpoints<B>,
        operands: &[Operand],
        block: &Block,
        mut spin: Option<&mut Spin>,
    ) -> Outcome {
        if self.fetches > 0 {
            return Err(Stop::Wait(State::Settling));
        }
        let mut sources = SmallVec::<[*const u8; 128]>::new();
        let mut messages = SmallVec::<[(EndpointKey, Found); 128]>::new();
        for operand in operands {
            sources.push(match operand {
                Operand::Local(local) => self.view.locate(local).0,
                Operand::Peer(from) => {
                    let Some((found, _)) =
                        self.find(endpoints, from, block, spin.as_deref_mut())?
                    else {
                        return Ok(());
                    };
                    messages.push((from.endpoint, found));
                    found.data.expect("it has been fetched")
                }
            });
        }
        let (into, len) = self.view.locate(block);
        // SAFETY: blocks of one number are equally long, in whole elements; each message's length
        // was checked against that; and two blocks are the same or disjoint.
        unsafe { self.combine(program, &sources, into, len) }?;
        // A step has at most one message from each peer, so consuming one moves no other.
        messages.iter().for_each(|(endpoint, found)| endpoints.consume(*endpoint, found));
        Ok(())
    }

    /// Applies an operator that may be the user's, and may panic.
    ///
    /// # Safety
    /// As for [`reduce::combine`].
    #[inline(always)]
    unsafe fn combine(
        &self,
        program: &Program,
        operands: &[*const u8],
        into: *mut u8,
        len: usize,
    ) -> Outcome {
        // A result that a later task may read stays in the caches.
        let streams = self.stores == Stores::Streaming && self.cursor + 1 == program.len();
        let stores = if streams { Stores::Streaming } else { Stores::Cached };
        // SAFETY: as the caller promises.
        let combine = || unsafe { reduce::combine(&self.kernel, operands, into, len, stores) };
        panic::catch_unwind(AssertUnwindSafe(combine)).map_err(|panic| Stop::Fail(panicked(panic)))
    }
}

#[cold]
fn misfit(
    from: EndpointKey,
    [mine, theirs]: [Fingerprint; 2],
    [sent, wanted]: [usize; 2],
) -> Box<Fault> {
    Box::new(match mine == theirs {
        true => Fault::Length { from, sent, wanted },
        false => Fault::Mismatch { from, mine, theirs },
    })
}

#[cold]
fn panicked(panic: Box<dyn Any + Send>) -> Box<Fault> {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message");
    let text = text.chars().take(1000).collect();
    // Dropping the payload is the user's code too, and nothing may unwind from here.
    std::mem::forget(panic::catch_unwind(AssertUnwindSafe(|| drop(panic))));
    Box::new(Fault::Panic(text))
}

#[cfg(test)]
mod tests {
    use std::ptr;

    use bytemuck::Zeroable;

    use super::*;
    use crate::backend::Tag;
    use crate::{Datatype, Operator, VectorLevel};

    #[test]
    fn every_task_keeps_a_fragment_in_flight_but_a_copied_send_borrows_nothing() {
        for ((sends, fetches, loans), expected) in [
            ((0, 0, 0), (false, false)),
            ((1, 0, 0), (true, false)),
            ((0, 1, 0), (true, true)),
            ((0, 0, 1), (true, true)),
            ((2, 1, 1), (true, true)),
        ] {
            let view = View::whole([ptr::null_mut(); 3], 0);
            let kernel = Kernel::new(VectorLevel::best(), Datatype::U8, Operator::Sum);
            let sender = Sender { tag: Tag(0), ordinal: 0, has_queued: false };
            let new = Fragment::new(Envelope::zeroed(), view, kernel, Stores::Cached, sender);
            let fragment = Fragment { sends, fetches, loans, ..new };
            let found = (fragment.is_in_flight(), fragment.is_borrowed());
            assert_eq!(found, expected, "{sends} sends, {fetches} fetches and {loans} loans");
        }
    }
}
