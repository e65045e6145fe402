//! What a caller asks for: one collective, with its type, operator, root and buffers.

use std::ptr;

use crate::names::named_enum;
use crate::{Error, ErrorKind, Result};

/// The most bytes in one rank's block: what a fingerprint has room for.
pub(crate) const MAX_BYTES: u64 = (1 << 48) - 1;

named_enum! {
    /// An operation that all ranks of a team take part in.
    Collective as "collective" {
        /// No rank leaves before every rank has entered.
        Barrier = "barrier",
        /// The root does not leave before every rank has entered.
        FanIn = "fan-in",
        /// No rank leaves before the root has entered.
        FanOut = "fan-out",
        /// Every rank gets the root's buffer.
        Bcast = "bcast",
        /// The root gets the element-wise reduction of all inputs.
        Reduce = "reduce",
        /// Every rank gets the element-wise reduction of all inputs.
        Allreduce = "allreduce",
        /// Every rank gets every rank's block, in rank order.
        Allgather = "allgather",
        /// Block `j` of rank `i` becomes block `i` of rank `j`.
        Alltoall = "alltoall",
        /// Rank `i` gets the element-wise reduction of every rank's block `i`.
        ReduceScatter = "reduce-scatter",
    }
}

impl Collective {
    /// Whether it has a root.
    pub const fn is_rooted(self) -> bool {
        matches!(self, Self::FanIn | Self::FanOut | Self::Bcast | Self::Reduce)
    }

    /// Whether it applies an operator.
    pub const fn reduces(self) -> bool {
        matches!(self, Self::Reduce | Self::Allreduce | Self::ReduceScatter)
    }

    /// Whether it has buffers.
    pub const fn moves_data(self) -> bool {
        !matches!(self, Self::Barrier | Self::FanIn | Self::FanOut)
    }

    /// Whether one of its buffers holds a block for each rank.
    pub(crate) const fn has_rank_blocks(self) -> bool {
        matches!(self, Self::Allgather | Self::Alltoall | Self::ReduceScatter)
    }
}

named_enum! {
    /// An element type, chosen at run time.
    Datatype as "type" {
        /// [`i8`].
        I8 = "i8",
        /// [`i16`].
        I16 = "i16",
        /// [`i32`].
        I32 = "i32",
        /// [`i64`].
        I64 = "i64",
        /// [`i128`].
        I128 = "i128",
        /// [`u8`].
        U8 = "u8",
        /// [`u16`].
        U16 = "u16",
        /// [`u32`].
        U32 = "u32",
        /// [`u64`].
        U64 = "u64",
        /// [`u128`].
        U128 = "u128",
        /// [`f32`].
        F32 = "f32",
        /// [`f64`].
        F64 = "f64",
    }
}

impl Datatype {
    /// The bytes in one element.
    pub const fn size(self) -> usize {
        match self {
            Self::I8 | Self::U8 => 1,
            Self::I16 | Self::U16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
            Self::I128 | Self::U128 => 16,
        }
    }
}

named_enum! {
    /// A reduction's operator, chosen at run time.
    Operator as "operator" {
        /// Addition. Integers wrap.
        Sum = "sum",
        /// Multiplication. Integers wrap.
        Product = "product",
        /// The least value, or NaN if any is NaN.
        Min = "min",
        /// The greatest value, or NaN if any is NaN.
        Max = "max",
    }
}

/// One collective call on untyped buffers, at any alignment.
///
/// With `count` elements in a block and `n` ranks, the buffers hold this many blocks:
///
/// | collective | input | output | output, in place |
/// |---|---|---|---|
/// | bcast | none | 1 | 1 |
/// | reduce | 1 | 1, at the root only | 1; only read away from the root |
/// | allreduce | 1 | 1 | 1 |
/// | allgather | 1 | `n` | `n`, this rank's block filled in |
/// | alltoall | `n` | `n` | `n` |
/// | reduce-scatter | `n` | 1 | `n`; the result replaces the first |
#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub(crate) collective: Collective,
    pub(crate) datatype: Datatype,
    pub(crate) operator: Operator,
    pub(crate) root: usize,
    pub(crate) count: usize,
    pub(crate) input: *const u8,
    pub(crate) output: *mut u8,
}

impl Call {
    /// A call with no elements and no buffers, rank 0 as its root, and sum as its operator.
    pub const fn new(collective: Collective) -> Self {
        Self {
            collective,
            datatype: Datatype::U8,
            operator: Operator::Sum,
            root: 0,
            count: 0,
            input: ptr::null(),
            output: ptr::null_mut(),
        }
    }

    /// Sets how many elements a block has, and their type.
    #[must_use]
    pub const fn elements(self, count: usize, datatype: Datatype) -> Self {
        Self { count, datatype, ..self }
    }

    /// Sets a reduction's operator.
    #[must_use]
    pub const fn operator(self, operator: Operator) -> Self {
        Self { operator, ..self }
    }

    /// Sets a rooted collective's root.
    #[must_use]
    pub const fn root(self, root: usize) -> Self {
        Self { root, ..self }
    }

    /// Sets the buffer that is only read. Without one, the call works in place on its output.
    #[must_use]
    pub const fn input(self, input: *const u8) -> Self {
        Self { input, ..self }
    }

    /// Sets the buffer that gets the result.
    #[must_use]
    pub const fn output(self, output: *mut u8) -> Self {
        Self { output, ..self }
    }

    /// C programs often say "in place" by passing one buffer twice.
    #[inline]
    pub(crate) fn is_in_place(&self) -> bool {
        self.input.is_null() || self.input == self.output
    }

    /// Checks the arguments on rank `rank` of `ranks`, and returns the bytes in a block.
    #[inline]
    pub(crate) fn check(&self, rank: usize, ranks: usize) -> Result<usize> {
        if self.collective.is_rooted() && self.root >= ranks {
            return Err(self.bad_root(ranks));
        }
        if !self.collective.moves_data() {
            return Ok(0);
        }
        let blocks = if self.collective.has_rank_blocks() { ranks } else { 1 };
        let fits = |&bytes: &usize| {
            bytes as u64 <= MAX_BYTES && bytes as u64 * blocks as u64 <= isize::MAX as u64
        };
        let bytes = self.count.checked_mul(self.datatype.size()).filter(fits);
        let bytes = bytes.ok_or_else(|| self.too_large())?;
        if self.output.is_null() && bytes > 0 {
            let only_sends = self.collective == Collective::Reduce && rank != self.root;
            if !only_sends || self.input.is_null() {
                return Err(self.invalid(format_args!("`output` is null")));
            }
        }
        Ok(bytes)
    }

    #[cold]
    fn bad_root(&self, ranks: usize) -> Error {
        let (root, last) = (self.root, ranks - 1);
        self.invalid(format_args!("`root` is {root}, but the team's ranks are 0 to {last}"))
    }

    #[cold]
    fn too_large(&self) -> Error {
        let (count, datatype) = (self.count, self.datatype);
        self.invalid(format_args!(
            "`count` is {count} × {datatype}, but a block holds less than 256 TiB, \
             and all blocks must fit in the address space"
        ))
    }

    #[cold]
    fn invalid(&self, why: std::fmt::Arguments<'_>) -> Error {
        Error::new(ErrorKind::InvalidArgument, format!("{}: {why}", self.collective))
    }
}
