//! One row of the results, and all that `coll perf` knows about each collective.

use std::fmt;
use std::ops::Range;

use coll::raw::{Collective, Datatype, Operator};

use super::sizes;
use crate::failure::{Failure, REFUSED, Result};

/// The root of the collectives that have one.
pub(super) const ROOT: usize = 0;

#[derive(Clone, Copy)]
pub(super) struct Case {
    pub(super) collective: Collective,
    pub(super) kind: Kind,
    pub(super) datatype: Datatype,
    pub(super) operator: Operator,
    /// Elements in a block.
    pub(super) count: usize,
}

#[derive(Clone, Copy)]
pub(super) enum Kind {
    /// Moves no data: no rank among `waiters` leaves before all of `awaited` have entered.
    Ordering {
        waiters: Ranks,
        awaited: Ranks,
    },
    Data(Flow),
}

#[derive(Clone, Copy)]
pub(super) enum Ranks {
    Root,
    All,
}

impl Ranks {
    pub(super) fn of(self, size: usize) -> Range<usize> {
        match self {
            Self::Root => ROOT..ROOT + 1,
            Self::All => 0..size,
        }
    }
}

/// How blocks get from the ranks' inputs to their outputs.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Flow {
    Bcast,
    Reduce,
    Allreduce,
    Allgather,
    Alltoall,
    ReduceScatter,
}

/// A block of a result is the reduction of this block of these ranks' inputs.
pub(super) struct Origin {
    pub(super) ranks: Range<usize>,
    pub(super) block: usize,
}

impl Flow {
    /// Bcast has none: its root starts with the data in its output.
    pub(super) fn input_blocks(self, size: usize) -> usize {
        match self {
            Self::Bcast => 0,
            Self::Reduce | Self::Allreduce | Self::Allgather => 1,
            Self::Alltoall | Self::ReduceScatter => size,
        }
    }

    pub(super) fn output_blocks(self, rank: usize, size: usize) -> usize {
        match self {
            Self::Reduce => usize::from(rank == ROOT),
            Self::Bcast | Self::Allreduce | Self::ReduceScatter => 1,
            Self::Allgather | Self::Alltoall => size,
        }
    }

    /// Where `block` of `rank`'s output comes from.
    pub(super) fn origin(self, rank: usize, size: usize, block: usize) -> Origin {
        match self {
            Self::Bcast => Origin { ranks: Ranks::Root.of(size), block: 0 },
            Self::Reduce | Self::Allreduce => Origin { ranks: 0..size, block: 0 },
            Self::Allgather => Origin { ranks: block..block + 1, block: 0 },
            Self::Alltoall => Origin { ranks: block..block + 1, block: rank },
            Self::ReduceScatter => Origin { ranks: 0..size, block: rank },
        }
    }

    pub(super) fn has_root(self) -> bool {
        matches!(self, Self::Bcast | Self::Reduce)
    }

    fn reduces(self) -> bool {
        matches!(self, Self::Reduce | Self::Allreduce | Self::ReduceScatter)
    }

    /// The blocks that count towards bus bandwidth, as in nccl-tests.
    fn bus_blocks(self, size: usize) -> f64 {
        let size = size as f64;
        match self {
            Self::Bcast | Self::Reduce => 1.0,
            Self::Allreduce => 2.0 * (size - 1.0) / size,
            Self::Allgather | Self::Alltoall | Self::ReduceScatter => size - 1.0,
        }
    }
}

impl Case {
    /// One case for each count, or a single one if the collective moves no data.
    pub(super) fn series(
        collective: Collective,
        datatype: Datatype,
        operator: Operator,
        counts: &[usize],
    ) -> Result<Vec<Self>> {
        let kind = match collective {
            Collective::Barrier => Kind::Ordering { waiters: Ranks::All, awaited: Ranks::All },
            Collective::FanIn => Kind::Ordering { waiters: Ranks::Root, awaited: Ranks::All },
            Collective::FanOut => Kind::Ordering { waiters: Ranks::All, awaited: Ranks::Root },
            Collective::Bcast => Kind::Data(Flow::Bcast),
            Collective::Reduce => Kind::Data(Flow::Reduce),
            Collective::Allreduce => Kind::Data(Flow::Allreduce),
            Collective::Allgather => Kind::Data(Flow::Allgather),
            Collective::Alltoall => Kind::Data(Flow::Alltoall),
            Collective::ReduceScatter => Kind::Data(Flow::ReduceScatter),
            _ => return Err(unknown(collective)),
        };
        let counts = if let Kind::Data(_) = kind { counts } else { &[0] };
        Ok(counts
            .iter()
            .map(|&count| Self { collective, kind, datatype, operator, count })
            .collect())
    }

    pub(super) fn flow(&self) -> Option<Flow> {
        match self.kind {
            Kind::Data(flow) => Some(flow),
            Kind::Ordering { .. } => None,
        }
    }

    pub(super) fn reduces(&self) -> bool {
        self.flow().is_some_and(Flow::reduces)
    }

    /// The size of a block. Wide, because a case that is yet to be refused may be of any size.
    pub(super) fn bytes(&self) -> u128 {
        self.count as u128 * self.datatype.size() as u128
    }

    /// The size of all the ranks' buffers together.
    pub(super) fn memory(&self, size: usize) -> u128 {
        let Some(flow) = self.flow() else { return 0 };
        let blocks = |rank| (flow.input_blocks(size) + flow.output_blocks(rank, size)) as u128;
        self.bytes() * (0..size).map(blocks).sum::<u128>()
    }

    /// Nothing crosses a bus in a team of one.
    pub(super) fn bus_bytes(&self, size: usize) -> Option<f64> {
        self.flow().filter(|_| size > 1).map(|flow| flow.bus_blocks(size) * self.bytes() as f64)
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.kind {
            Kind::Data(_) => write!(f, "{} of {}", self.collective, sizes::exactly(self.bytes())),
            Kind::Ordering { .. } => write!(f, "{}", self.collective),
        }
    }
}

/// For a collective, type or operator of the library that has no reference here.
pub(super) fn unknown(what: impl fmt::Display) -> Failure {
    Failure::new(REFUSED, format!("perf cannot check the results of {what}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bus_bytes_follow_the_factors_of_nccl_tests() {
        let bus_bytes = |collective| {
            Case::series(collective, Datatype::U8, Operator::Sum, &[100]).unwrap()[0].bus_bytes(4)
        };
        assert_eq!(bus_bytes(Collective::Barrier), None);
        assert_eq!(bus_bytes(Collective::Bcast), Some(100.0));
        assert_eq!(bus_bytes(Collective::Allreduce), Some(100.0 * 2.0 * 0.75));
        assert_eq!(bus_bytes(Collective::Allgather), Some(400.0 * 0.75));
    }
}
