//! Every algorithm on every collective that it serves, in as few jobs as that takes.

use std::fmt;

use coll_core::{Algorithm, Call, Collective, Datatype, Forced};

use super::suite::{IN_PLACE, cycle};
use super::{Script, Sizes, Step};
use crate::reference::{Case, User};

/// An algorithm for each of some collectives. It is displayed as `COLL_ALGORITHM` takes it.
#[derive(Clone, Debug)]
pub struct Forcing(Vec<(Collective, Algorithm)>);

impl Forcing {
    /// The first forces each collective's first algorithm, the next its second, and so on.
    pub fn all() -> impl Iterator<Item = Self> {
        let pair = |collective: Collective, nth| {
            let mut able = Algorithm::ALL.iter().filter(|algorithm| algorithm.serves(collective));
            able.nth(nth).map(|&algorithm| (collective, algorithm))
        };
        let pairs = move |nth| Collective::ALL.iter().filter_map(|&it| pair(it, nth)).collect();
        (0..).map(pairs).map(Self).take_while(|forcing| !forcing.0.is_empty())
    }

    /// As a tuning takes it.
    pub fn forced(&self) -> Forced {
        self.0.iter().fold(Forced::default(), |forced, pair| forced.with(pair.0, pair.1))
    }

    /// Checks that `chosen` gives the forced algorithms. Those that leave the canonical order count
    /// only where the team surely `regroups`.
    ///
    /// # Panics
    /// If it gives another.
    pub fn assert_is_obeyed(&self, regroups: bool, mut chosen: impl FnMut(&Call) -> Algorithm) {
        for &(collective, algorithm) in &self.0 {
            let is_a_line = matches!(algorithm, Algorithm::Ring | Algorithm::Chain);
            if regroups || !(is_a_line && collective.reduces()) {
                let call = Call::new(collective).elements(9, Datatype::U8);
                assert_eq!(chosen(&call), algorithm, "for {collective}");
            }
        }
    }

    /// The scripts for a job of `ranks` ranks that is forced in this way.
    pub fn scripts(&self, ranks: usize, sizes: &Sizes) -> [Script; 2] {
        let mut script = Script::new("forced algorithms", ranks);
        let mut reproducible = Script::new("forced algorithms, reproducible", ranks);
        reproducible.is_reproducible = true;
        for &(collective, _) in &self.0 {
            let is_wide = collective.deals() || collective.collects();
            let large = (200_000 / if is_wide { ranks } else { 1 }).min(sizes.most_for(ranks));
            let case = |count| Case::new(collective).elements(count, Datatype::F64);
            // With fewer elements than ranks, some parts of a vector are empty.
            let mut cases = [0, 1, ranks - 1, ranks + 1, 4 * ranks, large / 8].map(case).to_vec();
            if collective.reduces() {
                let small = case(2 * ranks + 1);
                cases.extend([User::Commutative, User::InRankOrder].map(|user| small.user(user)));
                cases.push(small.operator(coll_core::Operator::Average));
                reproducible.run(Script::WORLD, small);
            }
            for (nth, case) in cases.into_iter().enumerate() {
                let case = case.root(nth % ranks).in_place(cycle(&IN_PLACE, nth + ranks));
                let case = script.fresh(case);
                script.each(Script::WORLD, |rank| match (rank + nth) % 3 {
                    0 => vec![Step::Start(Script::WORLD, case), Step::WaitOldest],
                    1 => vec![Step::Abandon(Script::WORLD, case)],
                    _ => vec![Step::Run(Script::WORLD, case)],
                });
            }
        }
        [script, reproducible]
    }
}

impl fmt::Display for Forcing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let entries =
            self.0.iter().map(|(collective, algorithm)| format!("{collective}={algorithm}"));
        f.write_str(&entries.collect::<Vec<_>>().join(","))
    }
}
