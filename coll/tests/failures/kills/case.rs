//! The arguments of one random call, its data, and the checks of its outcome.

use coll::{Error, ErrorKind, Result, Team};
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

/// The last is past every backend's threshold for copying.
const COUNTS: [usize; 5] = [1, 50, 3000, 40_000, 300_000];

/// All but `me` is the same on every rank.
pub(super) struct Case {
    pub(super) me: usize,
    pub(super) size: usize,
    pub(super) root: usize,
    pub(super) count: usize,
    /// No other call in the team has it.
    pub(super) tag: u32,
    /// A call's own, so that ranks which draw more or less from it stay in step.
    rng: SmallRng,
    victim: Option<usize>,
    backend: &'static str,
}

impl Case {
    pub(super) fn new(team: &Team, rng: &mut SmallRng, tag: u32, victim: Option<usize>) -> Self {
        let (me, size, backend) = (team.rank(), team.size(), team.backend());
        let (count, root) = (*COUNTS.choose(rng).unwrap(), rng.random_range(0..size));
        Self { me, size, root, count, tag, rng: SmallRng::from_rng(rng), victim, backend }
    }

    /// Draws one of so many ways to make the call.
    pub(super) fn way(&mut self, ways: usize) -> usize {
        self.rng.random_range(0..ways)
    }

    /// The ranks before and after this one, in a ring.
    pub(super) fn neighbours(&self) -> (usize, usize) {
        ((self.me + self.size - 1) % self.size, (self.me + 1) % self.size)
    }

    pub(super) fn value(&self, rank: usize, index: usize) -> u32 {
        (index * 7 + rank * 1009) as u32 + self.tag
    }

    pub(super) fn values(&self, rank: usize, indices: std::ops::Range<usize>) -> Vec<u32> {
        indices.map(|index| self.value(rank, index)).collect()
    }

    /// Over the first so many ranks.
    pub(super) fn sum(&self, ranks: usize, index: usize) -> u32 {
        (0..ranks).map(|rank| self.value(rank, index)).sum()
    }

    /// For an error that need not poison the team: it must be the victim's death.
    #[track_caller]
    pub(super) fn survive<T>(&self, outcome: Result<T>) -> Option<T> {
        let Some(victim) = self.victim else { return Some(outcome.unwrap()) };
        outcome.inspect_err(|error| assert_blames(error, victim, self.backend)).ok()
    }
}

#[track_caller]
pub(super) fn assert_blames(error: &Error, victim: usize, backend: &str) {
    // A device may give up on a queue before the sockets tell why.
    let is_link = error.kind() == ErrorKind::Transport && backend == "verbs";
    assert!(error.kind() == ErrorKind::RankGone || is_link, "{error:?}");
    assert_eq!(error.rank(), Some(victim), "{error}");
}

/// Shows only the first difference.
#[track_caller]
pub(super) fn assert_same(got: &[u32], expected: &[u32]) {
    assert_eq!(got.len(), expected.len());
    assert_eq!(got.iter().zip(expected).enumerate().find(|(_, (one, other))| one != other), None);
}
