//! Which blocks a rank gives and gets in a case, how long each is, and where it lies.

use std::ops::Range;

use coll_core::Collective::*;

use super::Case;
use super::values::mix;

/// How many blocks a rank gives, or gets.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Blocks {
    None,
    One,
    /// One for each rank.
    Each,
}

/// The blocks that `rank` gives, and those that it gets.
pub(super) fn blocks(case: &Case, rank: usize) -> (Blocks, Blocks) {
    use Blocks::*;
    match (case.collective, rank == case.root) {
        (Barrier | FanIn | FanOut, _) => (None, None),
        (Bcast, true) | (Reduce | Gather | Gatherv, false) => (One, None),
        (Bcast | Scatter | Scatterv, false) => (None, One),
        (Exscan, _) if rank == 0 => (One, None),
        (Reduce | Allreduce | Scan | Exscan, _) => (One, One),
        (Gather | Gatherv | Allgather | Allgatherv, _) => (One, Each),
        (Scatter | Scatterv | ReduceScatter | ReduceScatterv, _) => (Each, One),
        (Alltoall | Alltoallv, _) => (Each, Each),
        (other, _) => panic!("the reference lacks the collective {other}"),
    }
}

/// The elements that go from one rank to another. A quarter of all uneven blocks are empty.
pub(super) fn length(case: &Case, from: usize, to: usize) -> usize {
    let (first, second) = match case.collective {
        Gatherv | Allgatherv => (from, 0),
        Scatterv | ReduceScatterv => (to, 0),
        // A rank that works in place gets as much as it gives.
        Alltoallv if case.in_place != 0 => (from.min(to), from.max(to)),
        Alltoallv => (from, to),
        _ => return case.count,
    };
    let bits = mix(mix(!case.seed ^ first as u64) ^ second as u64) as usize;
    [0, case.count, case.count, bits / 4 % (case.count + 1)][bits % 4]
}

/// Places blocks of these lengths in a buffer, and gives its length too. Most uneven buffers have
/// gaps, blocks out of order, and empty blocks that lie far outside.
pub(super) fn place(case: &Case, lengths: &[usize], bits: u64) -> (Vec<Range<usize>>, usize) {
    let is_ragged = case.collective.is_uneven() && !bits.is_multiple_of(4);
    let draw = |nth: usize| if is_ragged { mix(bits ^ nth as u64) as usize } else { 0 };
    let mut order: Vec<_> = (0..lengths.len()).collect();
    order.sort_by_key(|&nth| draw(nth));
    let (mut places, mut end) = (vec![0..0; lengths.len()], 0);
    for nth in order {
        let start = end + draw(nth) % 3;
        end = start + lengths[nth];
        places[nth] = if is_ragged && start == end { draw(nth)..draw(nth) } else { start..end };
    }
    (places, end + draw(lengths.len()) % 3)
}
