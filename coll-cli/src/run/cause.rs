//! Follows the ranks' blame back to the first cause of a job's failure.
//!
//! The order of the exits does not show it: a rank's peers can notice that it has left its team, and
//! exit, before it does.

use std::collections::{BTreeMap, BTreeSet};

/// What is known of a rank's end, from the likeliest cause of a failure to the least.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Fate {
    /// By a signal that cannot be its way of giving up on another rank.
    Killed,
    Failed,
    Running,
    Succeeded,
}

pub(super) struct Blame {
    /// Whom each rank blames.
    targets: BTreeMap<usize, Vec<usize>>,
    /// The blamed ranks, oldest record first.
    order: Vec<usize>,
}

impl Blame {
    /// From pairs of a rank and the rank that it blames, oldest first.
    pub(super) fn new(records: impl IntoIterator<Item = (usize, usize)>) -> Self {
        let mut blame = Self { targets: BTreeMap::new(), order: Vec::new() };
        for (rank, blamed) in records.into_iter().filter(|(rank, blamed)| rank != blamed) {
            blame.targets.entry(rank).or_default().push(blamed);
            blame.order.push(blamed);
        }
        blame
    }

    /// The ranks that `rank` blames, directly or through others.
    fn behind(&self, rank: usize) -> BTreeSet<usize> {
        let (mut found, mut open) = (BTreeSet::new(), vec![rank]);
        while let Some(rank) = open.pop() {
            let targets = self.targets.get(&rank).into_iter().flatten();
            open.extend(targets.filter(|&&blamed| found.insert(blamed)));
        }
        found
    }

    /// The ranks that may have made `failed` fail, in the order in which they were first blamed,
    /// and with `failed` itself last if it was not.
    pub(super) fn suspects(&self, failed: usize) -> Vec<usize> {
        let mut unseen = self.behind(failed);
        unseen.insert(failed);
        self.order.iter().copied().chain([failed]).filter(|rank| unseen.remove(rank)).collect()
    }

    /// The suspect at which the blame ends. A rank may have blamed others for errors that it got
    /// over, so one that failed comes before one that did not.
    ///
    /// `alike` counts the ranks that ended as a rank did. Victims tend to end alike, so of ranks that
    /// blame each other it is the odd one out, or else the one that was blamed first.
    pub(super) fn culprit(
        &self,
        suspects: &[usize],
        fate: impl Fn(usize) -> Fate,
        alike: impl Fn(usize) -> usize,
    ) -> usize {
        let mut oddest_first = suspects.to_vec();
        oddest_first.sort_by_cached_key(|&rank| alike(rank));
        let suspects = || suspects.iter().copied();
        let blameless = suspects().filter(|rank| !self.targets.contains_key(rank));
        let blameless = blameless.min_by_key(|&rank| fate(rank));
        (blameless.filter(|&rank| fate(rank) <= Fate::Failed))
            .or_else(|| suspects().find(|&rank| fate(rank) == Fate::Killed))
            .or(blameless)
            .or_else(|| oddest_first.into_iter().find(|&rank| self.behind(rank).contains(&rank)))
            .expect("blame that never ends goes round")
    }
}

#[cfg(test)]
mod tests {
    use super::Fate::{Failed, Killed, Running, Succeeded};
    use super::*;

    /// Rank 0's failure was seen first.
    fn culprit(records: &[(usize, usize)], fates: &[Fate]) -> usize {
        let blame = Blame::new(records.iter().copied());
        blame.culprit(&blame.suspects(0), |rank| fates[rank], |_| 1)
    }

    #[test]
    fn a_rank_that_blames_no_other_is_the_cause_of_its_own_failure() {
        assert_eq!(culprit(&[], &[Failed; 3]), 0);
        assert_eq!(culprit(&[(0, 0), (1, 2)], &[Failed; 3]), 0);
    }

    #[test]
    fn a_chain_is_followed_to_its_end_however_its_ranks_ended() {
        for middle in [Failed, Running, Succeeded] {
            for last in [Killed, Failed, Running, Succeeded] {
                assert_eq!(culprit(&[(0, 1), (1, 2)], &[Failed, middle, last]), 2);
            }
        }
    }

    #[test]
    fn in_a_cycle_the_rank_that_was_blamed_first_is_the_cause() {
        assert_eq!(culprit(&[(0, 1), (1, 0)], &[Failed; 2]), 1);
        assert_eq!(culprit(&[(1, 0), (0, 1)], &[Failed; 2]), 0);
        assert_eq!(culprit(&[(0, 1), (1, 2), (3, 2), (2, 3)], &[Failed; 4]), 2);
    }

    #[test]
    fn a_cycle_among_the_victims_does_not_hide_the_cause() {
        assert_eq!(culprit(&[(0, 2), (2, 0), (2, 1)], &[Failed, Succeeded, Failed]), 1);
    }

    #[test]
    fn a_rank_that_failed_comes_before_one_that_had_left_in_peace() {
        assert_eq!(culprit(&[(0, 1), (0, 2)], &[Failed, Succeeded, Failed]), 2);
        assert_eq!(culprit(&[(2, 1), (0, 1), (0, 2)], &[Failed, Succeeded, Killed]), 2);
    }

    #[test]
    fn a_rank_that_crashes_over_anothers_failure_is_not_the_cause() {
        assert_eq!(culprit(&[(0, 1)], &[Killed, Failed]), 1);
    }
}
