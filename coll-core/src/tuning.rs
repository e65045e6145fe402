//! The sizes and limits of an engine, and how they cut a call into fragments. All of it is a pure
//! function of things that the ranks of a team know alike, so they agree without a message.

use crate::memory::Stores;
use crate::plan::{BATCH, Blocks, Fragmentation, Method, Order, Reach};
use crate::{Algorithm, Collective};

/// The sizes and limits that an engine works with. All ranks of a context must use the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tuning {
    /// The most payload in one message, unless a single element is larger.
    pub fragment_bytes: usize,
    /// A request is not cut finer than this only to overlap its fragments.
    pub pipeline_from: usize,
    /// How much one team's active fragments may put into the backend at once.
    pub pipeline_bytes: usize,
    /// How far `fragment_bytes` may rise in a team that also uses a network which wants more.
    pub most_fragment_bytes: usize,
    /// How far `pipeline_bytes` may rise there.
    pub most_pipeline_bytes: usize,
    /// The unit in which the backend finds room for a message.
    pub granule: usize,
    /// The most fragments that one team has active, and the most batches of gets and puts that
    /// it has outstanding with one rank.
    pub depth: usize,
    /// The most bytes that one rank may have sent to another in one team, unconsumed.
    pub window_bytes: usize,
    /// Scratch memory for all teams. Each team's oldest fragment may go past it.
    pub scratch_bytes: usize,
    /// A result this large would not stay in the caches, so it is written past them.
    pub stream_from: usize,
    /// The most children of a node in a tree. A power of two.
    pub radix: usize,
    /// Up to this many ranks, each may signal, or send a whole vector to, every other.
    pub direct_ranks: usize,
    /// What the backend's messages cost, from which algorithms are chosen.
    pub costs: Costs,
    /// The algorithms that are used wherever they can be, whatever they cost.
    pub forced: Forced,
    /// Reductions may leave the canonical order, in teams that are not reproducible.
    pub regroups: bool,
    /// Whether the first team is reproducible.
    pub reproducible: bool,
    /// There are more ranks than cores, so that each round costs a context switch for every rank.
    pub crowded: bool,
    /// After this many idle polls the engine frees the backend's slots and checks its stash.
    pub tidy_after: u32,
    /// Past this many bytes of messages for teams that a rank has yet to make, it asks their
    /// senders to wait for each further team.
    pub early_bytes: usize,
    /// How many dropped teams keep their call history, to word the errors of ranks that go on
    /// using them.
    pub remembered_teams: usize,
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            fragment_bytes: 64 << 10,
            pipeline_from: 32 << 10,
            pipeline_bytes: 256 << 10,
            most_fragment_bytes: 160 << 10,
            most_pipeline_bytes: 512 << 10,
            granule: 2 << 10,
            depth: 16,
            window_bytes: 1 << 20,
            scratch_bytes: 4 << 20,
            stream_from: 8 << 20,
            radix: 16,
            direct_ranks: 16,
            costs: Costs::SHARED_MEMORY,
            forced: Forced::default(),
            regroups: false,
            reproducible: false,
            crowded: false,
            tidy_after: 4096,
            early_bytes: 16 << 20,
            remembered_teams: 256,
        }
    }
}

/// What a backend's messages cost. Only the proportions matter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Costs {
    /// Nanoseconds from sending a small message to its arrival.
    pub latency: u32,
    /// Nanoseconds that a rank spends on each message.
    pub overhead: u32,
    /// Nanoseconds for each KiB that a rank sends or receives.
    pub kibibyte: u32,
    /// A block is written once however many ranks read it, and they don't get in each other's way.
    pub is_shared: bool,
}

impl Costs {
    /// Cache lines that move between the cores of a host.
    pub const SHARED_MEMORY: Self =
        Self { latency: 200, overhead: 50, kibibyte: 100, is_shared: true };
    /// An RDMA network of about 100 Gbit/s.
    pub const NETWORK: Self = Self { latency: 1500, overhead: 200, kibibyte: 85, is_shared: false };
}

/// For each collective, the algorithm that was asked for, if any.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Forced([Option<Algorithm>; Collective::ALL.len()]);

impl Forced {
    /// Asks for an algorithm in every collective that it serves.
    #[must_use]
    pub fn everywhere(self, algorithm: Algorithm) -> Self {
        let served = Collective::ALL.iter().filter(|&&collective| algorithm.serves(collective));
        served.fold(self, |forced, &collective| forced.with(collective, algorithm))
    }

    /// Asks for an algorithm in one collective.
    #[must_use]
    pub fn with(mut self, collective: Collective, algorithm: Algorithm) -> Self {
        self.0[collective as usize] = Some(algorithm);
        self
    }

    /// What was asked for.
    pub fn get(&self, collective: Collective) -> Option<Algorithm> {
        self.0[collective as usize]
    }
}

/// What one team's peers together may leave in a rank's stash, roughly.
const STASH_BYTES: usize = 32 << 20;

/// Stands in for the length of uneven blocks, which ranks do not know alike.
const UNEVEN_BYTES: usize = 256 << 10;

/// A plan with stages wants this many fragments for each host, since its first fragment may have to
/// pass through them all before the last stage has work.
const FRAGMENTS_FOR_A_HOST: usize = 16;

/// On a host with many ranks, a call with a block for each is not cut finer than this.
pub(crate) const LONG_MESSAGE: usize = 16 << 10;

/// All that the choice of an algorithm depends on, beside the tuning.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Problem {
    pub(crate) collective: Collective,
    pub(crate) ranks: usize,
    /// In one block.
    pub(crate) bytes: usize,
    /// A block may be cut only between elements of this size.
    pub(crate) element: usize,
    pub(crate) order: Order,
    pub(crate) reach: Reach,
}

impl Problem {
    /// Whether a message for each rank of a host would leave too little room for any of them.
    pub(crate) fn has_many_on_a_host(&self) -> bool {
        match self.reach {
            Reach::Between => false,
            Reach::Mixed(spread) => spread.most > BATCH,
            _ => self.ranks > BATCH,
        }
    }
}

/// How a method cuts a call.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Choice {
    pub(crate) fragmentation: Fragmentation,
    /// What a fragment counts against [`Tuning::pipeline_bytes`].
    pub(crate) load: usize,
}

impl Tuning {
    pub(crate) fn check(&self) {
        assert!(self.radix > 1 && self.radix.is_power_of_two(), "{self:?}");
        assert!(self.depth > 0 && self.granule > 0, "{self:?}");
    }

    /// The receive credits that a rank of a team gives each of the others.
    pub(crate) fn credits(&self, ranks: usize) -> usize {
        self.window_bytes.min(STASH_BYTES / ranks).max(1)
    }

    /// What goes into scratch memory is read again at once, so a plan that has any never streams.
    pub(crate) fn stores(
        &self,
        collective: Collective,
        ranks: usize,
        bytes: usize,
        scratch: usize,
    ) -> Stores {
        let result = if collective.collects() { bytes * ranks } else { bytes };
        if result >= self.stream_from && scratch == 0 { Stores::Streaming } else { Stores::Cached }
    }

    /// The length of the chunks of a transfer between two ranks.
    pub(crate) fn chunk(&self, bytes: usize) -> usize {
        self.message(self.pipeline_from.max(bytes / 4), 1, 2).max(1)
    }

    /// How many such chunks may be under way to one rank.
    pub(crate) fn chunks_under_way(&self, chunk: usize) -> usize {
        (self.pipeline_bytes / chunk).clamp(1, self.depth)
    }

    /// The payload of each message, when a rank sends `breadth` streams, would like messages of
    /// `wanted` bytes, and wants `overlapping` fragments under way.
    fn message(&self, wanted: usize, breadth: usize, overlapping: usize) -> usize {
        // Ranks that take turns on a core overlap nothing, and only pay for more fragments.
        let (overlapping, wanted) =
            if self.crowded { (1, usize::MAX) } else { (overlapping, wanted) };
        let room = self.pipeline_bytes / (overlapping * breadth);
        let width = wanted.min(room);
        ((width / self.granule).max(1) * self.granule).min(self.fragment_bytes)
    }

    /// The longest that a rule can make `breadth` messages, so that the backend has room for all.
    fn longest_message(&self, breadth: usize) -> usize {
        let room = self.pipeline_bytes.max(self.most_pipeline_bytes) / breadth;
        (room / self.granule * self.granule).min(self.fragment_bytes.max(self.most_fragment_bytes))
    }
}

/// The tuning of each kind of team.
pub(crate) struct Tunings {
    pub(crate) inside: Tuning,
    pub(crate) between: Tuning,
    /// The network's, as far as a host has room for its sizes.
    mixed: Tuning,
}

impl Tunings {
    pub(crate) fn new(inside: Tuning, between: Tuning) -> Self {
        let between =
            Tuning { forced: inside.forced, reproducible: inside.reproducible, ..between };
        let mixed = Tuning {
            fragment_bytes: inside.most_fragment_bytes.min(between.fragment_bytes),
            pipeline_from: inside.fragment_bytes.min(between.pipeline_from),
            pipeline_bytes: inside.most_pipeline_bytes.min(between.pipeline_bytes),
            granule: inside.granule,
            ..between
        };
        Self { inside, between, mixed }
    }

    pub(crate) fn of(&self, reach: Reach) -> &Tuning {
        match reach {
            Reach::Inside => &self.inside,
            Reach::Between => &self.between,
            Reach::Mixed(_) => &self.mixed,
        }
    }

    pub(crate) fn choice(&self, problem: Problem, method: Method) -> Choice {
        let Problem { collective, ranks, bytes, element, reach, .. } = problem;
        if !collective.moves_data() {
            return Choice { fragmentation: Fragmentation::SIGNAL, load: 0 };
        }
        let bytes =
            if collective.is_uneven() { UNEVEN_BYTES.next_multiple_of(element) } else { bytes };
        let (tuning, blocks) = (self.of(reach), method.blocks(collective, ranks));
        let (run, breadth) = (method.longest_run(collective, ranks), self.breadth(problem, method));
        let block = match blocks {
            Blocks::Parts(parts) => bytes / parts,
            Blocks::Ranks => bytes,
        };
        // Each of three stages wants a fragment, with one more on its way to the network.
        let (overlapping, fragments) =
            method.stages.map_or((2, 4), |stages| (4, FRAGMENTS_FOR_A_HOST * stages.hosts));
        // Where data flow one way, the receiver idles until the first fragment is in memory.
        let is_one_way = !collective.is_exchange() && tuning.costs.is_shared;
        let least = if is_one_way { tuning.pipeline_from / 4 } else { tuning.pipeline_from };
        let mut message = tuning.message(least.max(block * run / fragments), breadth, overlapping);
        // A batch fits the backend. A scatter need not, since its receivers wait for nothing else.
        let is_paced = matches!(
            (method.algorithm, collective),
            (Algorithm::Batched, _) | (Algorithm::Flat, Collective::Scatter | Collective::Scatterv)
        );
        if is_paced && problem.has_many_on_a_host() {
            message = message.max(LONG_MESSAGE.min(tuning.fragment_bytes));
        }
        if let Some(wanted) = method.message {
            message = wanted.min(tuning.longest_message(breadth).max(message));
        }
        let fragmentation = Fragmentation::new(bytes, element, blocks, message / run);
        let load = breadth * (fragmentation.width() * run).next_multiple_of(tuning.granule);
        Choice { fragmentation, load }
    }

    /// In a mixed team, messages that leave the host only count against the network's pipeline.
    fn breadth(&self, problem: Problem, method: Method) -> usize {
        let breadth = method.breadth(problem.collective, problem.ranks);
        let Reach::Mixed(spread) = problem.reach else { return breadth };
        let roomier = self.between.pipeline_bytes / self.mixed.pipeline_bytes.max(1);
        breadth.min(spread.most).max(breadth.div_ceil(roomier.max(1)))
    }
}
