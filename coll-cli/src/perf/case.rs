//! One row of the results: a collective, with its type, operator and size.

use std::fmt;
use std::str::FromStr;

use coll::raw::{Collective, Datatype, Operator};

use super::sizes;

/// The root of the collectives that have one.
pub(super) const ROOT: usize = 0;

/// What only ranks 0 and 1 take part in.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Pairwise {
    PingPong,
    Get,
    Put,
}

impl Pairwise {
    const ALL: [Self; 3] = [Self::PingPong, Self::Get, Self::Put];

    pub(super) fn name(self) -> &'static str {
        ["sendrecv", "get", "put"][self as usize]
    }
}

/// What can be named on the command line.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Subject {
    Collective(Collective),
    Pairwise(Pairwise),
}

impl Subject {
    pub(super) fn all() -> Vec<Self> {
        let collectives = Collective::ALL.iter().copied().map(Self::Collective);
        collectives.chain(Pairwise::ALL.map(Self::Pairwise)).collect()
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Collective(collective) => collective.name(),
            Self::Pairwise(pairwise) => pairwise.name(),
        }
    }
}

impl FromStr for Subject {
    type Err = coll::Error;

    fn from_str(typed: &str) -> coll::Result<Self> {
        let choices: Vec<_> = Self::all().into_iter().map(|it| (it.name(), it)).collect();
        coll_core::choose("collective", typed, &choices)
    }
}

#[derive(Clone, Copy)]
pub(super) struct Case {
    /// The collective is then bcast, which moves as much from one rank to another.
    pub(super) pairwise: Option<Pairwise>,
    pub(super) collective: Collective,
    pub(super) datatype: Datatype,
    /// `None` unless the collective reduces.
    pub(super) operator: Option<Operator>,
    /// Elements in a block, or in an uneven collective's mean block.
    pub(super) count: usize,
}

impl Case {
    pub(super) fn new(collective: Collective, datatype: Datatype, operator: Operator) -> Self {
        let operator = collective.reduces().then_some(operator);
        Self { pairwise: None, collective, datatype, operator, count: 0 }
    }

    pub(super) fn name(&self) -> &'static str {
        self.pairwise.map_or(self.collective.name(), Pairwise::name)
    }

    pub(super) fn element_size(&self) -> usize {
        self.operator.map_or(self.datatype.size(), |operator| operator.element_size(self.datatype))
    }

    /// The size of a block. Wide, because a case that is yet to be refused may be of any size.
    pub(super) fn bytes(&self) -> u128 {
        self.count as u128 * self.element_size() as u128
    }

    /// The type, and the operator if there is one.
    pub(super) fn elements(&self) -> String {
        match self.operator {
            Some(operator) => format!("{}, {operator}", self.datatype),
            None => self.datatype.to_string(),
        }
    }

    /// The elements that `sender` contributes to `receiver`'s result, if it does.
    ///
    /// Uneven blocks come in pairs, one as much longer than `count` as the other is shorter: by
    /// half in one pair, and in the next by all of it.
    pub(super) fn length(&self, sender: usize, receiver: usize, ranks: usize) -> usize {
        let Self { collective, count, .. } = *self;
        let (pair, is_longer) = match (collective.deals(), collective.collects()) {
            _ if !collective.is_uneven() => return count,
            (true, true) => match sender.abs_diff(receiver) {
                0 => return count,
                distance => (distance - 1, (sender < receiver) == (distance % 2 == 1)),
            },
            (deals, _) => match if deals { receiver } else { sender } {
                owner if owner ^ 1 == ranks => return count,
                owner => (owner / 2, owner % 2 == 1),
            },
        };
        let difference = if pair % 2 == 0 { count.div_ceil(2) } else { count };
        if is_longer { count + difference } else { count - difference }
    }

    /// Bcast has none: its root starts with the data in its output.
    pub(super) fn input_blocks(&self, rank: usize, ranks: usize) -> usize {
        match self.collective {
            Collective::Bcast => 0,
            Collective::Scatter | Collective::Scatterv if rank != ROOT => 0,
            other if other.deals() => ranks,
            other => other.moves_data().into(),
        }
    }

    pub(super) fn output_blocks(&self, rank: usize, ranks: usize) -> usize {
        match self.collective {
            Collective::Reduce | Collective::Gather | Collective::Gatherv if rank != ROOT => 0,
            other if other.collects() => ranks,
            other => other.moves_data().into(),
        }
    }

    /// The size of all the ranks' buffers together, but for the gaps between uneven blocks.
    pub(super) fn memory(&self, ranks: usize) -> u128 {
        if let Some(pairwise) = self.pairwise {
            return if pairwise == Pairwise::PingPong { 4 } else { 2 } * self.bytes();
        }
        let blocks = |rank| self.input_blocks(rank, ranks) + self.output_blocks(rank, ranks);
        self.bytes() * (0..ranks).map(|rank| blocks(rank) as u128).sum::<u128>()
    }

    /// What counts towards bus bandwidth, as in nccl-tests. Nothing crosses a bus in a team of one.
    pub(super) fn bus_bytes(&self, ranks: usize) -> Option<f64> {
        let (size, count) = (ranks as f64, self.count as f64);
        let elements = match self.collective {
            other if ranks == 1 || !other.moves_data() => return None,
            Collective::Allreduce => count * 2.0 * (size - 1.0) / size,
            Collective::Gatherv | Collective::Scatterv => {
                count * size - self.length(ROOT, ROOT, ranks) as f64
            }
            other if other.deals() || other.collects() => count * (size - 1.0),
            _ => count,
        };
        Some(elements * self.element_size() as f64)
    }
}

impl fmt::Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.collective.moves_data() {
            true => write!(f, "{} of {}", self.name(), sizes::exactly(self.bytes())),
            false => write!(f, "{}", self.collective),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of_100_bytes(collective: Collective) -> Case {
        Case { count: 100, ..Case::new(collective, Datatype::U8, Operator::Sum) }
    }

    #[test]
    fn bus_bytes_follow_the_factors_of_nccl_tests() {
        let bus_bytes = |collective| of_100_bytes(collective).bus_bytes(4);
        assert_eq!(bus_bytes(Collective::Barrier), None);
        assert_eq!(bus_bytes(Collective::Bcast), Some(100.0));
        assert_eq!(bus_bytes(Collective::Allreduce), Some(100.0 * 2.0 * 0.75));
        assert_eq!(bus_bytes(Collective::Allgather), Some(400.0 * 0.75));
        assert_eq!(bus_bytes(Collective::Gatherv), Some(150.0 + 0.0 + 200.0));
    }

    #[test]
    fn uneven_blocks_differ_and_have_the_size_as_their_mean() {
        let gatherv = of_100_bytes(Collective::Gatherv);
        assert_eq!([0, 1, 2, 3, 4].map(|rank| gatherv.length(rank, 0, 5)), [50, 150, 0, 200, 100]);
        for &collective in Collective::ALL.iter().filter(|collective| collective.is_uneven()) {
            for ranks in 2..10 {
                let length = |n| of_100_bytes(collective).length(n / ranks, n % ranks, ranks);
                assert_eq!((0..ranks * ranks).map(length).sum::<usize>(), 100 * ranks * ranks);
                assert!((0..ranks * ranks).any(|n| length(n) != 100));
            }
        }
    }
}
