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
mod elements;
mod guarded;
mod shape;
mod user;
mod values;

pub use buffers::Buffers;
use coll_core::{Collective, Datatype, Operator};
pub use user::User;

/// One collective call of a whole team, as plain data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Case {
    /// What is called.
    pub collective: Collective,
    /// The elements in one block. Uneven blocks have from none to this many.
    pub count: usize,
    /// Their type.
    pub datatype: Datatype,
    /// Used by reductions only.
    pub operator: Operator,
    /// Stands in for the type and the operator.
    pub user: Option<User>,
    /// The data give the same result in any order, as they must where an engine may regroup.
    /// Otherwise only the canonical order gives the right bits.
    pub is_exact: bool,
    /// Used by rooted collectives only.
    pub root: usize,
    /// Rank `r` works in place if bit `r % 64` is set.
    pub in_place: u64,
    /// Decides the data, the buffers' alignments, and where uneven blocks lie.
    pub seed: u64,
}

impl Case {
    /// A sum of no bytes, with rank 0 as its root, and no rank in place.
    pub const fn new(collective: Collective) -> Self {
        let (datatype, operator) = (Datatype::U8, Operator::Sum);
        let (user, is_exact) = (None, false);
        Self {
            collective,
            count: 0,
            datatype,
            operator,
            user,
            is_exact,
            root: 0,
            in_place: 0,
            seed: 0,
        }
    }

    /// Sets how many elements a block has, and their type.
    #[must_use]
    pub const fn elements(self, count: usize, datatype: Datatype) -> Self {
        Self { count, datatype, ..self }
    }

    /// Sets the operator.
    #[must_use]
    pub const fn operator(self, operator: Operator) -> Self {
        Self { operator, user: None, ..self }
    }

    /// Sets an operator of a user's own, and its records.
    #[must_use]
    pub const fn user(self, user: User) -> Self {
        Self { user: Some(user), ..self }
    }

    /// Asks for data whose result is the same in any order, if `regroups`.
    #[must_use]
    pub const fn exact(self, regroups: bool) -> Self {
        Self { is_exact: self.is_exact || regroups, ..self }
    }

    /// This case with each pair of a type and an operator that go together, and each user's operator.
    pub fn with_every_operator(self) -> Vec<Self> {
        let of_type = |&datatype: &Datatype| {
            let valid = Operator::ALL.iter().filter(move |operator| operator.accepts(datatype));
            valid.map(move |&operator| Self { datatype, ..self.operator(operator) })
        };
        let users = [User::Commutative, User::InRankOrder].map(|user| self.user(user));
        Datatype::ALL.iter().flat_map(of_type).chain(users).collect()
    }

    /// The bytes in one element.
    pub fn element_size(&self) -> usize {
        match self.user {
            Some(user) => user.size(),
            None if self.has_locations() => 2 * self.datatype.size().max(size_of::<i32>()),
            None => self.datatype.size(),
        }
    }

    fn has_locations(&self) -> bool {
        self.collective.reduces()
            && matches!(self.operator, Operator::MinLocation | Operator::MaxLocation)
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
