//! Reductions with a predefined operator.

use std::ffi::c_int;

use coll::raw::Collective::{self, Exscan, Reduce, ReduceScatter, ReduceScatterv};
use coll::raw::{Call, Operator};

use super::Serving;
use super::uneven::{Side, end_to_end};
use crate::data::{Block, List};
use crate::host::abi::Handle;
use crate::host::{Basic, Host};
use crate::outcome::{INVALID, Outcome, Reason};

/// The arguments of any reduction.
#[derive(Clone, Copy)]
pub(crate) struct Reduction {
    pub(crate) input: *mut u8,
    pub(crate) output: *mut u8,
    pub(crate) datatype: Handle,
    pub(crate) op: Handle,
}

/// A datatype and an operator that the engine has.
#[derive(Clone, Copy)]
pub(crate) struct Arithmetic {
    datatype: Handle,
    op: Handle,
    basic: Basic,
    operator: Operator,
}

impl Arithmetic {
    /// Nothing if the operator is the program's own.
    #[inline(never)]
    fn look_up(host: &Host, datatype: Handle, op: Handle) -> Outcome<Option<Self>> {
        let operator = match host.operators.get(host.abi.clean(op)) {
            Some(Some(operator)) => operator,
            None if host.is_user_operator(op) => return Ok(None),
            _ => return Err(INVALID),
        };
        let basic = host.datatypes.get(host.abi.clean(datatype));
        let basic = basic.filter(|basic| basic.takes(operator)).ok_or(Reason::Datatype)?;
        Ok(Some(Self { datatype, op, basic, operator }))
    }
}

/// What a reduction means on this rank.
#[derive(Clone, Copy)]
pub(super) struct Role {
    pub(super) collective: Collective,
    pub(super) root: usize,
    /// The elements of one result.
    pub(super) count: usize,
    /// Those of each rank's result, in a reduce-scatterv. None is negative.
    pub(super) counts: Option<List>,
    /// Whether this rank has a use for its output.
    pub(super) receives: bool,
    /// Where its own operand is, which in place is the output.
    pub(super) operand: *mut u8,
}

impl Role {
    /// The elements of each rank's result, in a reduce-scatter of either kind.
    pub(super) unsafe fn shares(self, size: usize) -> impl Iterator<Item = usize> {
        // SAFETY: the caller vouches for the list.
        let listed = move |rank| self.counts.and_then(|counts| unsafe { counts.get(rank) }.ok());
        (0..size).map(move |rank| listed(rank).map_or(self.count, |count| count as usize))
    }
}

impl Serving<'_> {
    /// Any reduction but a reduce-scatterv. One without a root takes 0.
    #[inline(always)]
    pub(crate) unsafe fn reduce(
        self,
        collective: Collective,
        of: Reduction,
        count: impl Into<i64>,
        root: c_int,
    ) -> Outcome {
        let count = usize::try_from(count.into()).map_err(|_| INVALID)?;
        let root = if collective == Reduce { self.root(root)? } else { 0 };
        let receives = match collective {
            Reduce => self.rank() == root,
            Exscan => self.rank() != 0,
            _ => true,
        };
        let is_in_place = self.is_in_place(of.input) && (receives || collective == Exscan);
        let operand = if is_in_place { of.output } else { of.input };
        let role = Role { collective, root, count, counts: None, receives, operand };
        // SAFETY: as the caller promises.
        unsafe { self.reduce_as(role, of, count > 0) }
    }

    pub(crate) unsafe fn reduce_scatterv(self, of: Reduction, counts: List) -> Outcome {
        let (mut count, mut has_data) = (0, false);
        for rank in 0..self.size() {
            // SAFETY: as the caller promises.
            let share = usize::try_from(unsafe { counts.get(rank) }?).map_err(|_| INVALID)?;
            has_data |= share > 0;
            if rank == self.rank() {
                count = share;
            }
        }
        let operand = if self.is_in_place(of.input) { of.output } else { of.input };
        let (collective, counts) = (ReduceScatterv, Some(counts));
        let role = Role { collective, root: 0, count, counts, receives: count > 0, operand };
        // SAFETY: as the caller promises.
        unsafe { self.reduce_as(role, of, has_data) }
    }

    #[inline(always)]
    unsafe fn reduce_as(mut self, role: Role, of: Reduction, has_data: bool) -> Outcome {
        let (host, Role { collective, count, receives, operand, .. }) = (self.on.host, role);
        let Arithmetic { basic, operator, .. } = match self.on.arithmetic {
            Some(latest) if (latest.datatype, latest.op) == (of.datatype, of.op) => latest,
            _ => match Arithmetic::look_up(host, of.datatype, of.op)? {
                Some(found) => *self.on.arithmetic.insert(found),
                // SAFETY: as the caller promises.
                None => return unsafe { self.reduce_by_user(role, of) },
            },
        };
        let has_buffers =
            host.abi.is_buffer(operand) && (!receives || host.abi.is_buffer(of.output));
        if has_data && !has_buffers {
            return Err(INVALID);
        }
        let mut call =
            Call::new(collective).elements(count, basic.element).operator(operator).root(role.root);
        if collective == ReduceScatterv {
            let size = self.size();
            // SAFETY: as the caller promises.
            call =
                self.with_parts(call, Side::Input, || end_to_end(unsafe { role.shares(size) }))?;
        }
        // The engine writes the gaps in pairs, where the program may keep something else. And in
        // place, it would put a reduce-scatter's result in this rank's own block, not the first.
        let is_dealt_in_place =
            matches!(collective, ReduceScatter | ReduceScatterv) && operand == of.output;
        let output = match receives {
            true if basic.is_padded || is_dealt_in_place => {
                self.staged_sink(of, count, operator.element_size(basic.element))?
            }
            true => of.output,
            false => std::ptr::null_mut(),
        };
        // SAFETY: as the caller promises. To the engine, an input at the output means in place.
        unsafe { self.submit(call.input(operand).output(output)) }
    }

    /// Memory that is laid out like the output, and is copied there afterwards.
    #[inline(never)]
    fn staged_sink(&mut self, of: Reduction, count: usize, element: usize) -> Outcome<*mut u8> {
        let to = Block::new(self.on.host, of.output, count as i64, self.shape(of.datatype))?;
        let address = self.leftovers.allocate(count.saturating_mul(element))?;
        self.leftovers.copy_later(Block { address, ..to }, to);
        Ok(address)
    }
}
