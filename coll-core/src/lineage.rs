//! Telling a team that is gone from one that is yet to be made, with no record for each.
//!
//! A parent's children of the same ranks get consecutive ids, so a rank keeps those that it has
//! made as a few runs, for as long as the parent lives. After that, only a team's lineage can tell.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::id::TeamId;

/// A lineage lists so many generations, which bounds its memory and the length of a notice.
const GENERATIONS: usize = 64;

/// A team's ancestors from the world down, and then the team, as far as there is room.
#[derive(Clone, Debug)]
pub(crate) struct Lineage {
    ids: Arc<[TeamId]>,
    /// How many it would list with room for all.
    depth: u64,
}

impl Lineage {
    pub(crate) fn world() -> Self {
        Self { ids: [TeamId::WORLD].into(), depth: 1 }
    }

    pub(crate) fn child(&self, id: TeamId) -> Self {
        let ids = match self.ids.len() {
            GENERATIONS => self.ids.clone(),
            _ => self.ids.iter().copied().chain([id]).collect(),
        };
        Self { ids, depth: self.depth + 1 }
    }

    /// Each listed ancestor, with its child on the way to the team.
    pub(crate) fn generations(&self) -> impl Iterator<Item = (TeamId, TeamId)> {
        self.ids.windows(2).map(|pair| (pair[0], pair[1]))
    }

    pub(crate) fn is_cut_short(&self) -> bool {
        self.depth > self.ids.len() as u64
    }

    /// Whether `other` may be among the ancestors that `generations` leaves out.
    pub(crate) fn may_hide(&self, other: &Self) -> bool {
        other.depth < self.depth && other.ids == self.ids
    }

    pub(crate) fn parts(&self) -> (&[TeamId], u64) {
        (&self.ids, self.depth)
    }

    pub(crate) fn from_parts(ids: Arc<[TeamId]>, depth: u64) -> Option<Self> {
        (!ids.is_empty()).then_some(Self { ids, depth })
    }
}

/// A set of ids, as the length of each run by its first.
#[derive(Default)]
pub(crate) struct Runs(BTreeMap<u64, u32>);

impl Runs {
    pub(crate) fn contains(&self, TeamId(id): TeamId) -> bool {
        self.0.range(..=id).next_back().is_some_and(|(start, &len)| id - start < len.into())
    }

    /// The first id that it lacks, from the start of a run on.
    pub(crate) fn next_from(&self, TeamId(mut id): TeamId) -> TeamId {
        while let Some(&len) = self.0.get(&id) {
            id = id.wrapping_add(len.into());
        }
        TeamId(id)
    }

    /// Adds an id that it lacks. Says whether that starts a run.
    pub(crate) fn insert(&mut self, TeamId(id): TeamId) -> bool {
        match self.0.range_mut(..id).next_back() {
            Some((start, len)) if id - start == u64::from(*len) && *len < u32::MAX => *len += 1,
            _ => return self.0.insert(id, 1).is_none(),
        }
        false
    }

    pub(crate) fn remove_run(&mut self, TeamId(start): TeamId) {
        self.0.remove(&start);
    }

    #[cfg(any(test, feature = "inspect"))]
    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn consecutive_ids_make_one_run_and_others_their_own() {
        let mut runs = Runs::default();
        let starts = [10, 11, 12, 20, 9, 21].map(|id| runs.insert(TeamId(id)));
        assert_eq!((starts, runs.len()), ([true, false, false, true, true, false], 3));
        let members = |runs: &Runs| Vec::from_iter((0..30).filter(|&id| runs.contains(TeamId(id))));
        assert_eq!(members(&runs), [9, 10, 11, 12, 20, 21]);
        assert_eq!([9, 20, 5].map(|id| runs.next_from(TeamId(id)).0), [13, 22, 5]);
        runs.remove_run(TeamId(10));
        assert_eq!(members(&runs), [9, 20, 21]);
    }

    #[test]
    fn a_run_that_is_full_or_wraps_goes_on_in_another() {
        let mut runs = Runs([(5, u32::MAX), (u64::MAX, 1)].into());
        for start in [5, u64::MAX].map(TeamId) {
            let next = runs.next_from(start);
            assert!(!runs.contains(next) && runs.insert(next));
            assert_eq!(runs.next_from(start).0, next.0 + 1);
        }
    }

    #[test]
    fn a_lineage_of_any_depth_is_bounded_and_knows_what_it_may_hide() {
        let at = |depth| (1..depth).fold(Lineage::world(), |parent, id| parent.child(TeamId(id)));
        assert!(!at(64).is_cut_short() && at(65).is_cut_short());
        assert_eq!(at(1000).generations().count(), GENERATIONS - 1);
        assert_eq!(
            [63, 64, 99, 100].map(|it| at(100).may_hide(&at(it))),
            [false, true, true, false]
        );
    }
}
