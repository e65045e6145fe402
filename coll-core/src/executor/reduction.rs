//! The task that combines blocks, with an operator that may be the user's and may panic.

use std::any::Any;
use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};

use smallvec::SmallVec;

use super::{Caller, Executor, Outcome, Stop};
use crate::backend::Backend;
use crate::cut::Slice;
use crate::ledger::{Ledger, Seq};
use crate::memory::Stores;
use crate::plan::{Operand, Span};
use crate::request::State;
use crate::team::Team;
use crate::{Error, ErrorKind, reduce};

impl<B: Backend> Executor<'_, B> {
    /// Its messages have all been awaited, so they are checked, and here or being fetched.
    #[inline(always)]
    pub(super) fn reduce<C: Caller>(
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
    pub(super) unsafe fn combine(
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
