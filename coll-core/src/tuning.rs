//! The choice of algorithm and fragment size. It is a pure function of things that all ranks of
//! a team know alike, so they choose alike without a message.

use crate::Collective;
use crate::layout::{Blocks, Layout};
use crate::plan::Algorithm;

/// The sizes and limits that an engine works with. All ranks of a context must use the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tuning {
    /// The most payload in one message.
    pub fragment_bytes: usize,
    /// A request is not cut finer than this only to overlap its fragments.
    pub pipeline_from: usize,
    /// How much one team's active fragments may put into the backend at once.
    pub pipeline_bytes: usize,
    /// The unit in which the backend finds room for a message.
    pub granule: usize,
    /// The most fragments that one team has active.
    pub depth: usize,
    /// The most bytes that one rank may have sent to another in one team, unconsumed.
    pub window_bytes: usize,
    /// Scratch memory for all teams. Each team's oldest fragment may go past it.
    pub scratch_bytes: usize,
    /// The most children of a node in a tree. A power of two.
    pub radix: usize,
    /// Up to this many ranks, each may signal, or send a small message to, every other.
    pub direct_ranks: usize,
    /// A reduction is shared out among the ranks once each one's part has this many bytes.
    pub split_bytes: usize,
    /// There are more ranks than cores, so that each round costs a context switch for every rank.
    pub crowded: bool,
    /// After this many idle polls the engine frees the backend's slots and checks its stash.
    pub patience: u32,
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            fragment_bytes: 32 << 10,
            pipeline_from: 8 << 10,
            pipeline_bytes: 256 << 10,
            granule: 2 << 10,
            depth: 16,
            window_bytes: 1 << 20,
            scratch_bytes: 4 << 20,
            radix: 16,
            direct_ranks: 8,
            split_bytes: 1 << 10,
            crowded: false,
            patience: 4096,
        }
    }
}

/// What one team's peers together may leave in a rank's stash, roughly.
const STASH_BYTES: usize = 32 << 20;

/// How to run a call.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Choice {
    pub(crate) algorithm: Algorithm,
    pub(crate) layout: Layout,
    /// What a fragment counts against [`Tuning::pipeline_bytes`].
    pub(crate) load: usize,
}

impl Tuning {
    pub(crate) fn window(&self, ranks: usize) -> usize {
        self.window_bytes.min(STASH_BYTES / ranks).max(1)
    }

    /// For `bytes` in a block, to be cut only between elements of `element` bytes.
    pub(crate) fn choose(
        &self,
        collective: Collective,
        ranks: usize,
        bytes: usize,
        element: usize,
    ) -> Choice {
        let algorithm = self.algorithm(collective, ranks, bytes);
        if !collective.moves_data() {
            return Choice { algorithm, layout: Layout::SIGNAL, load: 0 };
        }
        // How many different blocks a rank sends in one fragment, at most.
        let (blocks, sent) = match (collective, algorithm) {
            (Collective::Allgather, _) => (Blocks::Ranks, 1),
            (Collective::Alltoall | Collective::ReduceScatter, _) => {
                (Blocks::Ranks, (ranks - 1).max(1))
            }
            (_, Algorithm::Split) => (Blocks::Parts(ranks), ranks),
            (Collective::Allreduce, Algorithm::Tree { .. }) => (Blocks::Parts(1), 2),
            _ => (Blocks::Parts(1), 1),
        };
        let block = if algorithm == Algorithm::Split { bytes / ranks } else { bytes };
        let layout = Layout::new(bytes, element, blocks, self.width(block, sent));
        Choice { algorithm, layout, load: sent * layout.width().next_multiple_of(self.granule) }
    }

    fn algorithm(&self, collective: Collective, ranks: usize, bytes: usize) -> Algorithm {
        let tree = Algorithm::Tree { radix: self.radix };
        let worth_splitting = ranks > 2 && bytes / ranks >= self.split_bytes;
        match collective {
            Collective::Barrier if ranks <= self.direct_ranks => {
                Algorithm::Dissemination { radix: ranks.max(2) }
            }
            Collective::Barrier if !self.crowded => {
                Algorithm::Dissemination { radix: self.radix.min(4) }
            }
            Collective::Reduce | Collective::Allreduce if worth_splitting => Algorithm::Split,
            Collective::Allreduce if ranks <= self.direct_ranks => Algorithm::Direct,
            Collective::Allgather | Collective::Alltoall | Collective::ReduceScatter => {
                Algorithm::Direct
            }
            _ => tree,
        }
    }

    /// The payload of each message, when a rank sends `sent` blocks of `block` bytes.
    fn width(&self, block: usize, sent: usize) -> usize {
        // Ranks that take turns on a core overlap nothing, and only pay for more fragments.
        let (overlapping, wanted) = if self.crowded { (1, usize::MAX) } else { (2, block / 4) };
        let room = self.pipeline_bytes / (overlapping * sent);
        let width = wanted.max(self.pipeline_from).min(room);
        ((width / self.granule).max(1) * self.granule).min(self.fragment_bytes)
    }
}
