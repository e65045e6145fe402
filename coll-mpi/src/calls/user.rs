//! Reductions with one of the program's operators.
//!
//! The engine only moves the operands. It would run an operator under its lock and on any thread,
//! while the program's may call MPI, take an interpreter's lock, or need its datatype's gaps. So
//! each rank gets everybody's operands for a share of the elements, has the host apply the operator
//! in the order of the ranks, and hands the results out. One rank does all of a small call.

use std::ffi::c_int;

use coll::raw::Collective::{
    self, Allgatherv, Allreduce, Alltoallv, Bcast, Exscan, Gather, Gatherv, Reduce, Scan, Scatter,
};
use coll::raw::{Call, Datatype};
use coll::{Parts, Result};

use super::reduce::{Reduction, Role};
use super::{Serving, run_in_engine};
use crate::data::{Block, Staging};
use crate::host::abi::Handle;
use crate::host::check;
use crate::outcome::{INVALID, Outcome, Reason};

/// The most bytes that all ranks' operands have in a small call.
const SMALL: usize = 32 << 10;

/// Who combines which elements.
enum Division {
    /// One rank has them all.
    Whole { owner: usize },
    /// In bytes: each rank's share of a vector, and each rank's operand for this rank's share.
    Shared { shares: Parts, operands: Parts },
}

impl<const PLAIN: bool> Serving<'_, PLAIN> {
    #[inline(never)]
    pub(super) unsafe fn reduce_by_user(mut self, role: Role, of: Reduction) -> Outcome {
        if self.request.is_some() {
            return Err(Reason::UserOperator.into());
        }
        let (host, rank, size) = (self.on.host, self.rank(), self.size());
        let (Role { collective, count, root, .. }, shape) =
            (role, self.shape(of.datatype).ok_or(INVALID)?);
        let is_small = count < 2 || count.saturating_mul(shape.size).saturating_mul(size) <= SMALL;
        let is_whole = is_small && !collective.deals();
        let counts: Vec<usize> = match collective.deals() {
            // SAFETY: as the caller promises.
            true => unsafe { role.shares(size) }.collect(),
            false if is_whole => {
                (0..size).map(|rank| if rank == root { count } else { 0 }).collect()
            }
            false => {
                (0..size).map(|rank| count / size + usize::from(rank < count % size)).collect()
            }
        };
        let total = counts.iter().try_fold(0_i64, |sum, &count| sum.checked_add(count as i64));
        let from = Block::new(host, role.operand, total.ok_or(INVALID)?, Some(shape))?;
        let to =
            Block::new(host, of.output, if role.receives { count as i64 } else { 0 }, Some(shape))?;
        let bytes = counts[rank] * shape.size;
        let division = match is_whole {
            true => Division::Whole { owner: root },
            false => Division::Shared {
                shares: Parts::packed(&Vec::from_iter(
                    counts.iter().map(|count| count * shape.size),
                ))?,
                operands: Parts::packed(&vec![bytes; size])?,
            },
        };
        let call =
            |collective| Call::new(collective).elements(from.bytes(), Datatype::U8).root(root);

        // Before the operands there is one more block, for rank 0 of an exscan to throw away.
        let spare = self.leftovers.allocate(bytes.saturating_mul(size + 1))?;
        let operands = Block::packed(host, spare, bytes).nth(1);
        // SAFETY: as the caller promises, and each staging has room for what its call puts there.
        unsafe {
            let deal = match &division {
                Division::Whole { .. } => call(Gather),
                Division::Shared { shares, operands } => {
                    Call::new(Alltoallv).input_parts(shares).output_parts(operands)
                }
            };
            let deal = deal.input(self.source(from)?).output(operands.address);
            run_in_engine(&mut self.on.team, &deal)?;
            self.accumulate(operands, Block { count: counts[rank], shape, ..operands }, of.op)?;

            let result = operands.nth(size - 1);
            let keeps_result = match division {
                Division::Whole { owner } => {
                    owner == rank && matches!(collective, Reduce | Allreduce)
                }
                Division::Shared { .. } => collective.deals(),
            };
            let (prefixes, output) = match collective {
                Exscan if rank == 0 => (spare, self.leftovers.allocate(from.bytes())?),
                Exscan => (spare, self.sink(to)?),
                _ => (operands.address, self.sink(to)?),
            };
            spare.write_bytes(0, if collective == Exscan { bytes } else { 0 });
            if keeps_result {
                output.copy_from_nonoverlapping(result.address, bytes);
            }
            let collect = |collective: Collective, shares| {
                call(collective)
                    .elements(bytes, Datatype::U8)
                    .input(result.address)
                    .output_parts(shares)
            };
            let hand_out = match (collective, &division) {
                (Allreduce, Division::Whole { .. }) => call(Bcast),
                (Scan | Exscan, Division::Whole { .. }) if rank == root => {
                    call(Scatter).input(prefixes)
                }
                (Scan | Exscan, Division::Whole { .. }) => call(Scatter),
                (Reduce, Division::Shared { shares, .. }) => collect(Gatherv, shares),
                (Allreduce, Division::Shared { shares, .. }) => collect(Allgatherv, shares),
                (Scan | Exscan, Division::Shared { shares, operands }) => {
                    Call::new(Alltoallv).input(prefixes).input_parts(operands).output_parts(shares)
                }
                _ => return Ok(self.leftovers.finish(self.on.runtime)?),
            };
            self.submit(hand_out.output(output))
        }
    }

    /// Replaces each rank's packed operand, from `first` on, with its combination with all before
    /// it. `elements` describes the first as the operator takes it.
    unsafe fn accumulate(&self, first: Block, elements: Block, op: Handle) -> Result<()> {
        let runtime = self.on.runtime;
        // SAFETY: as the caller promises, and each layout has room for the elements.
        unsafe {
            if first.bytes() == 0 || elements.shape.is_dense {
                let mut ranks = 1..if first.bytes() == 0 { 0 } else { self.size() };
                return ranks
                    .try_for_each(|nth| self.apply(op, elements.nth(nth - 1), elements.nth(nth)));
            }
            let ((_memory, mut left), (_more, mut right)) =
                (lay_out(elements)?, lay_out(elements)?);
            first.copy_to(left, runtime)?;
            for packed in (1..self.size()).map(|nth| first.nth(nth)) {
                packed.copy_to(right, runtime)?;
                self.apply(op, left, right)?;
                right.copy_to(packed, runtime)?;
                (left, right) = (right, left);
            }
        }
        Ok(())
    }

    /// Sets `right` to `left` ∘ `right`.
    unsafe fn apply(&self, op: Handle, left: Block, right: Block) -> Result<()> {
        const MOST: usize = c_int::MAX as usize;
        (0..left.count).step_by(MOST).try_for_each(|first| {
            let count = MOST.min(left.count - first);
            let (from, to) = (left.slice(first, count).address, right.slice(first, count).address);
            let (apply, datatype) = (self.on.host.mpi.reduce_local, left.shape.datatype);
            // SAFETY: the caller vouches for both blocks.
            check("MPI_Reduce_local", unsafe { apply(from, to, count as c_int, datatype, op) })
        })
    }
}

/// Memory for elements like these, gaps and all. An operator may copy whole structures, so it
/// reaches one extent further on each side.
fn lay_out(like: Block) -> Result<(Staging, Block)> {
    let (shape, stride) = (like.shape, like.shape.extent.unsigned_abs());
    let reach = stride.saturating_mul(like.count - 1);
    let lead = stride.saturating_add(if shape.extent < 0 { reach } else { 0 });
    let bytes = [reach, shape.span, stride, stride].into_iter().fold(16, usize::saturating_add);
    let mut memory = Staging::new(bytes)?;
    let origin =
        memory.address().wrapping_add(lead).wrapping_offset(shape.first_byte.wrapping_neg());
    Ok((memory, Block { address: origin.wrapping_add(origin.addr().wrapping_neg() % 16), ..like }))
}
