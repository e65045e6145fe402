//! What a caller asks for: one collective, with its type, operator, root and buffers.

use std::ptr::{self, NonNull};

use crate::parts::Table;
use crate::{Collective, Datatype, Error, ErrorKind, Operator, Parts, Result, UserOperator};

/// One more than the most bytes in a block: what a fingerprint has room for.
pub(crate) const MAX_BYTES: u64 = (1 << 48) - 1;

/// One collective call on untyped buffers, at any alignment.
///
/// With `count` elements in a block and `n` ranks, the buffers hold this many blocks:
///
/// | collective | input | output | output, in place |
/// |---|---|---|---|
/// | bcast | none | 1 | 1 |
/// | reduce | 1 | 1, at the root only | 1; only read away from the root |
/// | allreduce, scan, exscan | 1 | 1 | 1 |
/// | gather | 1 | `n`, at the root only | `n` at the root, its own block filled in; elsewhere 1, only read |
/// | scatter | `n`, at the root only | 1 | `n` at the root, only read; elsewhere 1 |
/// | allgather | 1 | `n` | `n`, this rank's block filled in |
/// | alltoall | `n` | `n` | `n` |
/// | reduce-scatter | `n` | 1 | `n`; the result replaces this rank's block |
///
/// Rank 0 gets nothing from an exscan, and its output stays as it is.
///
/// In the uneven forms, a buffer of `n` blocks is described by [`Parts`] instead, and `count` is
/// the length of the buffer that has one block, if there is one. In place, an alltoallv has only
/// output parts, and a scatterv or a reduce-scatterv has only input parts. An input that is
/// merely empty must not be null, which would mean in place.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub(crate) collective: Collective,
    pub(crate) datatype: Datatype,
    pub(crate) operator: Operator,
    pub(crate) user: Option<UserOperator>,
    pub(crate) root: usize,
    pub(crate) count: usize,
    /// How many of `datatype` make one element, in a collective that does not reduce.
    pub(crate) units: usize,
    pub(crate) input: *const u8,
    pub(crate) output: *mut u8,
    pub(crate) input_parts: Option<NonNull<Table>>,
    pub(crate) output_parts: Option<NonNull<Table>>,
}

impl Call {
    /// A call with no elements and no buffers, rank 0 as its root, and sum as its operator.
    pub const fn new(collective: Collective) -> Self {
        Self {
            collective,
            datatype: Datatype::U8,
            operator: Operator::Sum,
            user: None,
            root: 0,
            count: 0,
            units: 1,
            input: ptr::null(),
            output: ptr::null_mut(),
            input_parts: None,
            output_parts: None,
        }
    }

    /// Sets how many elements a block has, and their type.
    #[inline]
    #[must_use]
    pub const fn elements(self, count: usize, datatype: Datatype) -> Self {
        Self { count, datatype, units: 1, ..self }
    }

    /// Sets how many elements a block has, and makes each `size` plain bytes. Only a user's
    /// operator can reduce those.
    #[inline]
    #[must_use]
    pub const fn records(self, count: usize, size: usize) -> Self {
        Self { count, datatype: Datatype::U8, units: size, ..self }
    }

    /// Sets a reduction's operator.
    #[inline]
    #[must_use]
    pub const fn operator(self, operator: Operator) -> Self {
        Self { operator, user: None, ..self }
    }

    /// Sets an operator of the caller's own, whose element size then counts, whatever the type.
    #[inline]
    #[must_use]
    pub const fn user_operator(self, operator: UserOperator) -> Self {
        Self { user: Some(operator), ..self }
    }

    /// Sets a rooted collective's root.
    #[inline]
    #[must_use]
    pub const fn root(self, root: usize) -> Self {
        Self { root, ..self }
    }

    /// Sets the buffer that is only read. Without one, the call works in place on its output.
    #[inline]
    #[must_use]
    pub const fn input(self, input: *const u8) -> Self {
        Self { input, ..self }
    }

    /// Sets the buffer that gets the result.
    #[inline]
    #[must_use]
    pub const fn output(self, output: *mut u8) -> Self {
        Self { output, ..self }
    }

    /// Sets where each rank's block of the input is. `parts`, or a clone, must live as long as the
    /// buffers must.
    #[inline]
    #[must_use]
    pub fn input_parts(self, parts: &Parts) -> Self {
        Self { input_parts: Some(parts.table()), ..self }
    }

    /// Sets where each rank's block of the output is. `parts`, or a clone, must live as long as
    /// the buffers must.
    #[inline]
    #[must_use]
    pub fn output_parts(self, parts: &Parts) -> Self {
        Self { output_parts: Some(parts.table()), ..self }
    }

    /// C programs often say "in place" by passing one buffer twice. In an uneven call that proves
    /// nothing, since either buffer may be empty.
    #[inline]
    pub(crate) fn is_in_place(&self) -> bool {
        self.input.is_null() || (self.input == self.output && !self.collective.is_uneven())
    }

    /// Whether rank `rank` has no use for an output.
    #[inline]
    pub(crate) fn only_sends(&self, rank: usize) -> bool {
        let sends = match self.collective {
            Collective::Reduce | Collective::Gather | Collective::Gatherv => rank != self.root,
            Collective::Exscan => rank == 0,
            _ => false,
        };
        sends && !self.input.is_null()
    }

    #[inline(always)]
    pub(crate) fn element_size(&self) -> usize {
        match &self.user {
            _ if !self.collective.reduces() => self.datatype.size().saturating_mul(self.units),
            Some(user) => user.element,
            None => self.operator.element_size(self.datatype),
        }
    }

    /// Checks the arguments on rank `rank` of `ranks`, but for the operator and the parts, and
    /// returns the bytes in a block.
    pub(crate) fn check(&self, rank: usize, ranks: usize) -> Result<usize> {
        if self.collective.is_rooted() && self.root >= ranks {
            return Err(self.bad_root(ranks));
        }
        let bytes = self.block_bytes(ranks)?;
        if self.output.is_null()
            && bytes > 0
            && !self.only_sends(rank)
            && !self.collective.is_uneven()
        {
            return Err(self.invalid(format_args!("`output` is null")));
        }
        Ok(bytes)
    }

    pub(crate) fn block_bytes(&self, ranks: usize) -> Result<usize> {
        if !self.collective.moves_data() {
            return Ok(0);
        }
        if self.collective.reduces() && (self.user.is_some() || self.units != 1) {
            self.check_user()?;
        }
        let blocks = if self.collective.has_rank_blocks() { ranks } else { 1 };
        let fits = |&bytes: &usize| {
            (bytes as u64) < MAX_BYTES && bytes as u64 * blocks as u64 <= isize::MAX as u64
        };
        self.count.checked_mul(self.element_size()).filter(fits).ok_or_else(|| self.too_large())
    }

    /// Checks what a fingerprint has no room for.
    #[inline(never)]
    fn check_user(self) -> Result<()> {
        let most = UserOperator::MAX_ELEMENT;
        match self.user.map(|user| user.element) {
            Some(size) if (1..=most).contains(&size) => Ok(()),
            Some(size) => Err(self.invalid(format_args!(
                "`operator` has elements of {size} bytes, and they must have from 1 to {most}"
            ))),
            None => Err(self.invalid(format_args!(
                "`operator` is {}, which does not apply to records",
                self.operator
            ))),
        }
    }

    /// Needed once for each schedule.
    pub(crate) fn check_operator(&self) -> Result<()> {
        let Self { operator, datatype, .. } = *self;
        if !self.collective.reduces() || self.user.is_some() || operator.accepts(datatype) {
            return Ok(());
        }
        let valid = Operator::ALL.iter().filter(|operator| operator.accepts(datatype));
        let valid = valid.map(|operator| operator.name()).collect::<Vec<_>>().join(", ");
        Err(self.invalid(format_args!(
            "`operator` is {operator}, which does not apply to {datatype}; those that do are {valid}"
        )))
    }

    /// These take a copy, so that the call itself can stay in registers.
    #[cold]
    fn bad_root(self, ranks: usize) -> Error {
        let (root, last) = (self.root, ranks - 1);
        self.invalid(format_args!("`root` is {root}, but the team's ranks are 0 to {last}"))
    }

    #[cold]
    fn too_large(self) -> Error {
        let element = match (self.user, self.units) {
            (None, 1) => self.datatype.to_string(),
            _ => format!("{} bytes", self.element_size()),
        };
        let count = self.count;
        self.invalid(format_args!(
            "`count` is {count} × {element}, but a block holds less than 256 TiB, \
             and all blocks must fit in the address space"
        ))
    }

    #[cold]
    pub(crate) fn invalid(self, why: std::fmt::Arguments<'_>) -> Error {
        Error::new(ErrorKind::InvalidArgument, format!("{}: {why}", self.collective))
    }
}
