//! The algorithms, and what each can do.

use crate::Collective;
use crate::layout::Blocks;
use crate::names::named_enum;

/// The largest team for an algorithm whose steps grow with the team. A header counts them in 16 bits.
const MOST_IN_A_LINE: usize = 16 << 10;

named_enum! {
    /// A way to run collectives.
    Algorithm as "algorithm" {
        /// One step, in which each rank sends straight to those that need its data.
        Flat = "flat",
        /// Up to the root, down from it, or both, over a k-nomial tree.
        Tree = "tree",
        /// Each rank signals ranks ever further ahead.
        Dissemination = "dissemination",
        /// Recursive doubling: groups exchange their totals, and merge.
        Doubling = "doubling",
        /// A flat reduce-scatter or scatter, then a flat allgather or gather.
        Split = "split",
        /// A reduce-scatter by recursive halving, then an allgather by doubling.
        Halving = "halving",
        /// Blocks go round the ranks, from each to the next.
        Ring = "ring",
        /// Fragments flow down a line of the ranks.
        Chain = "chain",
        /// Blocks travel in bundles, over doubling distances.
        Bruck = "bruck",
        /// Each rank exchanges with one other at a time.
        Pairwise = "pairwise",
    }
}

/// How freely a reduction may combine its operands. Each allows all that those before it do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Order {
    /// As the canonical tree does.
    Canonical,
    /// Grouped in any way, with lower ranks on the left.
    ByRank,
    Any,
}

impl Algorithm {
    /// Whether it can run this collective.
    pub const fn serves(self, collective: Collective) -> bool {
        use Collective::*;
        match self {
            Self::Flat => !matches!(collective, Scan | Exscan),
            Self::Tree => matches!(
                collective,
                Barrier | FanIn | FanOut | Bcast | Reduce | Allreduce | Gather | Scatter
            ),
            Self::Dissemination => matches!(collective, Barrier),
            Self::Doubling => matches!(collective, Allreduce | Scan | Exscan),
            Self::Split => matches!(collective, Bcast | Reduce | Allreduce),
            Self::Halving => matches!(collective, Allreduce),
            Self::Ring => matches!(collective, Allreduce | Allgather | Allgatherv | ReduceScatter),
            Self::Chain => matches!(collective, Bcast | Scan | Exscan),
            Self::Bruck => matches!(collective, Allgather | Alltoall),
            Self::Pairwise => matches!(collective, Alltoall | Alltoallv),
        }
    }

    /// The freedom that it takes with this collective.
    pub(crate) const fn order(self, collective: Collective) -> Order {
        match self {
            Self::Ring if collective.reduces() => Order::Any,
            Self::Chain if collective.reduces() => Order::ByRank,
            _ => Order::Canonical,
        }
    }

    pub(crate) const fn most_ranks(self) -> usize {
        match self {
            Self::Ring | Self::Chain | Self::Pairwise => MOST_IN_A_LINE,
            _ => usize::MAX,
        }
    }

    /// Whether it takes a radix for this collective. If not, its method's radix is 2.
    pub(crate) const fn has_radix(self, collective: Collective) -> bool {
        matches!(
            (self, collective),
            (Self::Tree | Self::Dissemination, _) | (Self::Doubling, Collective::Allreduce)
        )
    }
}

/// An algorithm with its radix, a power of two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Method {
    pub(crate) algorithm: Algorithm,
    pub(crate) radix: usize,
}

impl Method {
    /// The same plans under the planner that makes them: some flat ones are only the widest tree.
    pub(crate) fn resolved(self, collective: Collective, ranks: usize) -> Self {
        use Collective::*;
        let algorithm = match (self.algorithm, collective) {
            (Algorithm::Flat, Barrier) => Algorithm::Dissemination,
            (Algorithm::Flat, Allreduce) => Algorithm::Doubling,
            (Algorithm::Flat, FanIn | FanOut | Bcast | Reduce) => Algorithm::Tree,
            _ => return self,
        };
        Self { algorithm, radix: ranks.next_power_of_two().max(2) }
    }

    /// What its plans' block numbers mean.
    pub(crate) fn blocks(self, collective: Collective, ranks: usize) -> Blocks {
        match self.algorithm {
            _ if collective.has_rank_blocks() => Blocks::Ranks,
            Algorithm::Split | Algorithm::Ring => Blocks::Parts(ranks),
            Algorithm::Halving => Blocks::Parts(1 << ranks.ilog2()),
            _ => Blocks::Parts(1),
        }
    }

    /// The most blocks in one message.
    pub(crate) fn longest_run(self, collective: Collective, ranks: usize) -> usize {
        let run = match self.algorithm {
            Algorithm::Tree if collective.has_rank_blocks() => ranks.div_ceil(self.radix),
            Algorithm::Halving if !ranks.is_power_of_two() => 1 << ranks.ilog2(),
            Algorithm::Halving | Algorithm::Bruck => ranks / 2,
            _ => 1,
        };
        run.max(1)
    }

    /// About how many different messages of a fragment a rank has under way at once.
    pub(crate) fn breadth(self, collective: Collective, ranks: usize) -> usize {
        use Collective::*;
        let breadth = match (self.algorithm, collective) {
            (Algorithm::Flat, Alltoall | Alltoallv | Scatter | Scatterv) => ranks - 1,
            (Algorithm::Flat, ReduceScatter | ReduceScatterv) => ranks - 1,
            (Algorithm::Split, _) => ranks,
            (Algorithm::Tree, Scatter) => self.radix.min(ranks),
            (Algorithm::Tree, Allreduce) => 2,
            _ => 1,
        };
        breadth.max(1)
    }
}
