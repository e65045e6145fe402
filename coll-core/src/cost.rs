//! The cost model, which picks an algorithm from the team's size, the bytes and the backend.
//!
//! It uses only the basic operations of `f64`, which give the same bits on every processor.

use std::iter;

use rustc_hash::FxHashMap;

use crate::plan::{Method, Order, levels};
use crate::tuning::{Choice, UNEVEN_BYTES};
use crate::{Algorithm, Collective, Tuning};

/// What a backend's messages cost. Only the proportions matter.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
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

/// Nanoseconds that each rank adds to a step, where ranks take turns on the cores.
const TURN: f64 = 2000.0;
/// How much slower bytes flow on a network when many ranks send to one at once.
const CONGESTION: f64 = 1.25;
/// Past this many remembered choices, all are forgotten.
const REMEMBERED: usize = 4096;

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
}

#[derive(Default)]
pub(crate) struct Choices(FxHashMap<(Problem, Tuning), Method>);

impl Choices {
    /// Sizes within a factor of two share a choice, so that there are few to make.
    pub(crate) fn best(&mut self, tuning: &Tuning, problem: Problem) -> Method {
        let bytes = if problem.collective.is_uneven() { UNEVEN_BYTES } else { problem.bytes };
        let problem =
            Problem { bytes: (1_usize << bytes.max(1).ilog2()).max(problem.element), ..problem };
        if self.0.len() == REMEMBERED {
            self.0.clear();
        }
        *self.0.entry((problem, *tuning)).or_insert_with(|| cheapest(tuning, problem))
    }
}

fn cheapest(tuning: &Tuning, problem: Problem) -> Method {
    let forced = tuning.forced.get(problem.collective);
    let is_too_wide = |method: &Method| {
        let has_alternative = !problem.collective.has_rank_blocks();
        method.algorithm == Algorithm::Flat
            && has_alternative
            && problem.ranks > tuning.direct_ranks
    };
    let rank = |method: Method| {
        let standing = (Some(method.algorithm) != forced, is_too_wide(&method));
        (standing, time(tuning, problem, method), method)
    };
    let ranked = possible(tuning, problem).map(rank);
    let best = ranked.min_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
    best.expect("every collective has an algorithm without conditions").2
}

/// The methods that give the right result, with messages no longer than a fragment.
fn possible(tuning: &Tuning, problem: Problem) -> impl Iterator<Item = Method> {
    let Problem { collective, ranks, element, order, .. } = problem;
    let widest = tuning.radix.min(ranks.next_power_of_two()).max(2);
    let fits = move |algorithm: &&Algorithm| {
        algorithm.serves(collective)
            && algorithm.order(collective) <= order
            && ranks <= algorithm.most_ranks()
    };
    let with_radices = move |&algorithm: &Algorithm| {
        let widest = if algorithm.has_radix(collective) { widest } else { 2 };
        let radices = iter::successors(Some(2), |radix| Some(radix * 2));
        radices
            .take_while(move |&radix| radix <= widest)
            .map(move |radix| Method { algorithm, radix })
    };
    let longest = tuning.fragment_bytes.max(element);
    let methods = Algorithm::ALL.iter().filter(fits).flat_map(with_radices);
    methods.filter(move |method| method.longest_run(collective, ranks) * element <= longest)
}

/// What a method does for one fragment.
struct Shape {
    steps: f64,
    /// The messages that the busiest rank sends or receives, and the blocks in them.
    busiest: (f64, f64),
    /// Those of all ranks together.
    total: (f64, f64),
    /// Data flow one way, so a rank can go on to later fragments whatever becomes of this one.
    flows_away: bool,
    /// The most ranks that send to one in a step.
    fan_in: f64,
}

fn shape(problem: Problem, method: Method, is_shared: bool) -> Shape {
    use Algorithm::*;
    use Collective::*;
    let Problem { collective, ranks, .. } = problem;
    let Method { algorithm, radix } = method.resolved(collective, ranks);
    let (n, depth) = (ranks as f64, f64::from(levels(ranks, radix)));
    let (others, children) = (n - 1.0, radix.min(ranks) as f64 - 1.0);
    // The last level of a tree is only as wide as what the others leave.
    let last = ranks.div_ceil(radix.pow((depth as u32).saturating_sub(1))) as f64 - 1.0;
    let edges = ((depth - 1.0) * children + last).max(0.0);
    let copies = if is_shared { depth } else { edges };
    let all_alike = |steps, messages, blocks, fan_in| Shape {
        steps,
        busiest: (messages, blocks),
        total: (n * messages, n * blocks),
        flows_away: false,
        fan_in,
    };
    let rooted = |steps, messages, blocks, total_blocks| Shape {
        steps,
        busiest: (messages, blocks),
        total: (others, total_blocks),
        flows_away: true,
        fan_in: 1.0,
    };
    match (algorithm, collective) {
        (Tree, Barrier | Allreduce) => Shape {
            total: (2.0 * others, 2.0 * others),
            ..all_alike(2.0 * depth, 2.0 * edges, edges + copies, 1.0)
        },
        (Tree, Bcast) => rooted(depth, edges, copies, others),
        // Bundles are copied on the way, at the root too.
        (Tree, Gather | Scatter) => rooted(depth, edges, 2.0 * n, n * (1.0 + depth / 2.0)),
        (Tree, _) => rooted(depth, edges, edges, others),
        (Flat, Gather | Gatherv | Scatter | Scatterv) => rooted(1.0, others, others, others),
        (Flat, _) => all_alike(1.0, others, others, others),
        (Dissemination | Doubling, _) => all_alike(depth, edges, edges, children),
        (Split, _) => all_alike(2.0, 2.0 * others, 2.0 * others / n, others),
        (Halving, _) => {
            let (halvings, folds) = (ranks.ilog2(), f64::from(!ranks.is_power_of_two()));
            let (steps, shared) =
                (f64::from(halvings) + folds, 1.0 - 1.0 / f64::from(1 << halvings));
            all_alike(2.0 * steps, 2.0 * steps, 2.0 * (shared + folds), 1.0)
        }
        (Ring, Allreduce) => all_alike(2.0 * others, 2.0 * others, 2.0 * others / n, 1.0),
        (Ring | Pairwise, _) => all_alike(others, others, others, 1.0),
        (Chain, _) => rooted(others, others.min(2.0), others.min(1.0), others),
        (Bruck, Allgather) => all_alike(depth, depth, others + n / 2.0, 1.0),
        (Bruck, _) => all_alike(depth, depth, n * (1.0 + depth), 1.0),
    }
}

/// An estimate, in nanoseconds.
fn time(tuning: &Tuning, problem: Problem, method: Method) -> f64 {
    let Costs { latency, overhead, kibibyte, is_shared } = tuning.costs;
    let (shape, Choice { layout, load, .. }) =
        (shape(problem, method, is_shared), tuning.cut(problem, method));
    let bytes = if problem.collective.moves_data() { problem.bytes as f64 } else { 0.0 };
    let is_congested = !is_shared && shape.fan_in >= tuning.direct_ranks as f64;
    let byte = f64::from(kibibyte) / 1024.0 * if is_congested { CONGESTION } else { 1.0 };

    let active = (tuning.pipeline_bytes / load.max(1)).clamp(1, tuning.depth);
    let (fragments, waves) = (layout.fragments as f64, layout.fragments.div_ceil(active) as f64);
    let work = |(messages, blocks): (f64, f64)| {
        fragments * messages * f64::from(overhead) + blocks * bytes * byte
    };
    if tuning.crowded {
        return waves * shape.steps * problem.ranks as f64 * TURN + work(shape.total);
    }
    let waiting = if shape.flows_away {
        // The first fragment fills the pipeline.
        shape.steps * f64::from(latency) + (shape.steps - 1.0) * layout.width() as f64 * byte
    } else {
        waves * shape.steps * f64::from(latency)
    };
    waiting + work(shape.busiest)
}
