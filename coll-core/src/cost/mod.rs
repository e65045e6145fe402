//! The cost model, which picks an algorithm from the team's size, the bytes and the backend.
//!
//! It uses only the basic operations of `f64`, which give the same bits on every processor.

mod estimate;

use std::iter;

use rustc_hash::FxHashMap;

use crate::plan::{Method, Reach, Spread, Stages};
use crate::tuning::{Problem, Tunings};
use crate::{Algorithm, Collective, Tuning};

/// On a network each peer costs a connection and its buffers, so past this many, a rank avoids
/// talking to all.
const MOST_CONNECTIONS: usize = 256;
/// A wide team does not split a vector into parts of fewer bytes.
const SMALLEST_PART: usize = 512;
/// What uneven blocks are taken to hold. An algorithm for small blocks loses little on large ones,
/// while one for large blocks takes a step for each rank.
const UNEVEN_GUESS: usize = 4 << 10;
/// Past this many remembered choices, all are forgotten.
const REMEMBERED: usize = 4096;

#[derive(Default)]
pub(crate) struct Choices(FxHashMap<Problem, Method>);

impl Choices {
    /// Sizes within a factor of two share a choice, so that there are few to make.
    pub(crate) fn best(&mut self, tunings: &Tunings, problem: Problem) -> Method {
        let bytes = if problem.collective.is_uneven() { UNEVEN_GUESS } else { problem.bytes };
        let problem =
            Problem { bytes: (1_usize << bytes.max(1).ilog2()).max(problem.element), ..problem };
        if self.0.len() == REMEMBERED {
            self.0.clear();
        }
        *self.0.entry(problem).or_insert_with(|| cheapest(tunings, problem))
    }
}

fn cheapest(tunings: &Tunings, problem: Problem) -> Method {
    let tuning = tunings.of(problem.reach);
    let forced = tuning.forced.get(problem.collective);
    let rank = |method: Method| {
        let is_unwanted = Some(method.algorithm) != forced;
        let standing = (is_unwanted, method.stages.is_none(), is_too_wide(tuning, problem, method));
        (standing, estimate::time(tunings, problem, method), method)
    };
    let ranked = possible(tunings, problem).into_iter().map(rank);
    let best = ranked.min_by(|a, b| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1)));
    best.expect("every collective has an algorithm without conditions").2
}

/// Whether a method has each rank deal with more peers than is wise, whatever that takes in time.
fn is_too_wide(tuning: &Tuning, problem: Problem, method: Method) -> bool {
    use Collective::*;
    let ranks = method.stages.map_or(problem.ranks, |stages| stages.hosts);
    let (is_wide, is_dense) =
        (ranks > tuning.direct_ranks, !tuning.costs.is_shared && ranks > MOST_CONNECTIONS);
    match (method.algorithm, problem.collective) {
        (Algorithm::Flat, Allgather | Allgatherv | ReduceScatter) => is_dense,
        (Algorithm::Flat, collective) => is_wide && !collective.has_rank_blocks(),
        (Algorithm::Split, _) => is_dense || (is_wide && problem.bytes < ranks * SMALLEST_PART),
        _ => false,
    }
}

/// The methods that give the right result, with messages no longer than a fragment.
pub(crate) fn possible(tunings: &Tunings, problem: Problem) -> Vec<Method> {
    let Problem { collective, ranks, element, order, reach, .. } = problem;
    let tuning = tunings.of(reach);
    let mut ways = vec![None];
    if let Reach::Mixed(spread) = reach
        && spread.order <= order
    {
        ways.extend(stagings(tunings, collective, spread).map(Some));
    }
    let mut methods = Vec::new();
    for stages in ways {
        for &algorithm in Algorithm::ALL {
            let widest = if algorithm.has_radix(collective) { tuning.radix } else { 2 };
            let radices = radices(widest, stages.map_or(ranks, |stages| stages.hosts));
            methods.extend(radices.map(|radix| Method { algorithm, radix, stages }));
        }
    }
    methods.retain(|method| {
        method.has_plans(collective, ranks)
            && method.algorithm.order(collective) <= order
            && method.longest_run(collective, ranks) * element <= tuning.fragment_bytes.max(element)
    });
    methods
}

fn stagings(
    tunings: &Tunings,
    collective: Collective,
    spread: Spread,
) -> impl Iterator<Item = Stages> {
    let Spread { hosts, fewest, most, .. } = spread;
    let trees = radices(tunings.inside.radix, most).map(|radix| (1, radix));
    let stripes = radices(usize::MAX, fewest).map(move |stripes| (stripes.min(fewest), 2));
    let stripes = stripes.filter(move |&(stripes, _)| stripes > 1 && collective.reduces());
    trees.chain(stripes).map(move |(stripes, radix)| Stages { hosts, stripes, radix })
}

/// The powers of two from 2 to `widest`, or to the first that covers `ranks`.
fn radices(widest: usize, ranks: usize) -> impl Iterator<Item = usize> {
    let widest = widest.min(ranks.next_power_of_two()).max(2);
    iter::successors(Some(2), |radix| Some(radix * 2)).take_while(move |&radix| radix <= widest)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Algorithm::*;
    use crate::Collective::*;
    use crate::Costs;
    use crate::plan::Order;

    fn choice(reach: Reach, collective: Collective, ranks: usize, bytes: usize) -> Algorithm {
        let inside = Tuning::default();
        let between = Tuning { costs: Costs::NETWORK, radix: 2, direct_ranks: 4, ..inside };
        let problem = Problem { collective, ranks, bytes, element: 1, order: Order::Any, reach };
        Choices::default().best(&Tunings::new(inside, between), problem).algorithm
    }

    #[test]
    fn a_large_bcast_on_shared_memory_is_written_once() {
        assert_eq!(choice(Reach::Inside, Bcast, 8, 64 << 20), Flat);
    }

    #[test]
    fn a_few_bytes_are_not_split_among_the_ranks() {
        for ranks in 5..=32 {
            assert_eq!(choice(Reach::Between, Bcast, ranks, 8), Tree);
            assert_eq!(choice(Reach::Between, Allreduce, ranks, 8), Doubling);
        }
    }

    #[test]
    fn blocks_of_unknown_length_do_not_take_a_step_for_each_rank() {
        for reach in [Reach::Inside, Reach::Between] {
            for collective in [Allgatherv, Alltoallv] {
                assert_eq!([8, 64].map(|ranks| choice(reach, collective, ranks, 0)), [Flat; 2]);
            }
        }
    }

    #[test]
    fn thousands_of_ranks_connect_all_to_all_only_to_deal_out_blocks() {
        for collective in [Bcast, Reduce, Allreduce, Allgather, Allgatherv] {
            for bytes in (0..34).map(|power| 1 << power) {
                let algorithm = choice(Reach::Between, collective, 3000, bytes);
                assert!(!matches!(algorithm, Flat | Split), "{collective} of {bytes} bytes");
            }
        }
    }
}
