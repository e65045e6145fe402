//! What a collective must give, worked out naively and with none of the engine's code.
//!
//! Every rank's data follow from a [`Case`] alone, so one rank can check its result without sight
//! of the others.
//!
//! ```
//! use coll_core::{Collective, Datatype};
//! use coll_tests::reference::Case;
//!
//! let case = Case::new(Collective::Allreduce).elements(100, Datatype::F32).seed(7);
//! let mut buffers = case.buffers(2, 5);
//! let _call = buffers.call();
//! assert!(buffers.check().is_err(), "nothing has run the call");
//! ```

mod buffers;
mod guarded;
mod values;

pub use buffers::Buffers;
use coll_core::{Collective, Datatype, Operator};

/// One collective call of a whole team, as plain data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Case {
    /// What is called.
    pub collective: Collective,
    /// The elements in one block.
    pub count: usize,
    /// Their type.
    pub datatype: Datatype,
    /// Used by reductions only.
    pub operator: Operator,
    /// Used by rooted collectives only.
    pub root: usize,
    /// Rank `r` works in place if bit `r % 64` is set.
    pub in_place: u64,
    /// Decides the data and the buffers' alignments.
    pub seed: u64,
}

impl Case {
    /// A sum of no bytes, with rank 0 as its root, and no rank in place.
    pub const fn new(collective: Collective) -> Self {
        let (datatype, operator) = (Datatype::U8, Operator::Sum);
        Self { collective, count: 0, datatype, operator, root: 0, in_place: 0, seed: 0 }
    }

    /// Sets how many elements a block has, and their type.
    #[must_use]
    pub const fn elements(self, count: usize, datatype: Datatype) -> Self {
        Self { count, datatype, ..self }
    }

    /// Sets the operator.
    #[must_use]
    pub const fn operator(self, operator: Operator) -> Self {
        Self { operator, ..self }
    }

    /// Sets the root.
    #[must_use]
    pub const fn root(self, root: usize) -> Self {
        Self { root, ..self }
    }

    /// Sets which ranks work in place: `u64::MAX` for all.
    #[must_use]
    pub const fn in_place(self, in_place: u64) -> Self {
        Self { in_place, ..self }
    }

    /// Sets the seed, which should differ from call to call.
    #[must_use]
    pub const fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }

    /// Whether `rank` passes one buffer only. A bcast always does.
    pub fn is_in_place(&self, rank: usize) -> bool {
        self.collective == Collective::Bcast || self.in_place >> (rank % 64) & 1 == 1
    }

    /// The buffers of rank `rank` among `ranks`, filled in and ready for the call.
    pub fn buffers(&self, rank: usize, ranks: usize) -> Buffers {
        Buffers::new(*self, rank, ranks)
    }

    /// Whether `rank` may leave the call only once `other` has entered it, whatever the count.
    pub fn waits_for(&self, rank: usize, other: usize) -> bool {
        match self.collective {
            Collective::Barrier => true,
            Collective::FanIn => rank == self.root,
            Collective::FanOut => other == self.root,
            _ => false,
        }
    }
}
