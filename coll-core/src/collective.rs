//! The collectives, and the shape of each.

use crate::names::named_enum;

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
        /// Rank `i` gets the element-wise reduction of the inputs of ranks 0 to `i`.
        Scan = "scan",
        /// Rank `i` gets the element-wise reduction of the inputs of the ranks before it.
        Exscan = "exscan",
        /// The root gets every rank's block, in rank order.
        Gather = "gather",
        /// Rank `i` gets the root's block `i`.
        Scatter = "scatter",
        /// Every rank gets every rank's block, in rank order.
        Allgather = "allgather",
        /// Block `j` of rank `i` becomes block `i` of rank `j`.
        Alltoall = "alltoall",
        /// Rank `i` gets the element-wise reduction of every rank's block `i`.
        ReduceScatter = "reduce-scatter",
        /// Gather, with a count and an offset for each rank.
        Gatherv = "gatherv",
        /// Scatter, with a count and an offset for each rank.
        Scatterv = "scatterv",
        /// Allgather, with a count and an offset for each rank.
        Allgatherv = "allgatherv",
        /// Alltoall, with a count and an offset for each rank, on each side.
        Alltoallv = "alltoallv",
        /// Reduce-scatter, with a count and an offset for each rank.
        ReduceScatterv = "reduce-scatterv",
    }
}

use Collective::*;

impl Collective {
    /// Whether it has a root.
    pub const fn is_rooted(self) -> bool {
        matches!(self, FanIn | FanOut | Bcast | Reduce | Gather | Scatter | Gatherv | Scatterv)
    }

    /// Whether it applies an operator.
    pub const fn reduces(self) -> bool {
        matches!(self, Reduce | Allreduce | Scan | Exscan | ReduceScatter | ReduceScatterv)
    }

    /// Whether it has buffers.
    pub const fn moves_data(self) -> bool {
        !matches!(self, Barrier | FanIn | FanOut)
    }

    /// Whether its blocks are [`Parts`](crate::Parts), each with a length of its own.
    pub const fn is_uneven(self) -> bool {
        matches!(self, Gatherv | Scatterv | Allgatherv | Alltoallv | ReduceScatterv)
    }

    /// Whether its input has a block for each rank: at the root, if it has one.
    pub const fn deals(self) -> bool {
        matches!(self, Scatter | Scatterv | Alltoall | Alltoallv | ReduceScatter | ReduceScatterv)
    }

    /// Whether its output has a block for each rank: at the root, if it has one.
    pub const fn collects(self) -> bool {
        matches!(self, Gather | Gatherv | Allgather | Allgatherv | Alltoall | Alltoallv)
    }

    /// Whether its data flow both ways between ranks.
    pub(crate) const fn is_exchange(self) -> bool {
        !self.is_rooted() && !matches!(self, Scan | Exscan)
    }

    pub(crate) const fn has_rank_blocks(self) -> bool {
        self.deals() || self.collects()
    }
}
