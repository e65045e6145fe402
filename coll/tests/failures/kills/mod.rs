//! A random rank is killed at a random moment of random calls, and the others go on.
//!
//! `COLL_TEST_KILLS` is how many jobs run on each backend, and `COLL_TEST_SEED` the first one's seed.

mod case;
mod collectives;
mod messages;
mod raw;
mod windows;

use coll::{Algorithm, ErrorKind};
use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use self::case::Case;
use super::*;

/// Makes a call or a few, and checks the results of those that succeed. An error is the one that
/// has poisoned the team.
type Kind = fn(&mut Team, &mut Case) -> Result<()>;

/// Successive seeds take these in turn for most of the calls around the kill.
const KINDS: [Kind; 12] = [
    collectives::rooted,
    collectives::allreduce,
    collectives::exchange,
    collectives::scalars,
    collectives::vectors,
    collectives::values,
    raw::packed,
    raw::with_a_limit,
    messages::ring,
    messages::to_a_tolerant_root,
    windows::atomics,
    windows::publish,
];

/// What the launcher and every rank draw alike.
struct Plot {
    rng: SmallRng,
    ranks: usize,
    victim: usize,
    algorithm: &'static str,
    kind: Kind,
}

impl Plot {
    fn new(seed: u64) -> Self {
        let mut rng = SmallRng::seed_from_u64(seed);
        let forced = Algorithm::ALL.choose(&mut rng).unwrap().name();
        // Every fourth job of exchanges has enough ranks for more than one batch.
        let (ranks, algorithm) = match seed as usize % (4 * KINDS.len()) {
            2 => (18, Algorithm::Batched.name()),
            _ => (rng.random_range(2..=6), if rng.random() { forced } else { "auto" }),
        };
        let kind = KINDS[seed as usize % KINDS.len()];
        Self { victim: rng.random_range(0..ranks), ranks, algorithm, kind, rng }
    }
}

/// Makes calls until the victim's death has poisoned the team, and gives the error. If the ranks
/// agree after each call, all stop at the same one.
fn call_until_failure(team: &mut Team, plot: &mut Plot) -> coll::Error {
    let Plot { rng, victim, kind, .. } = plot;
    let (last_call, agrees) = (rng.random_range(0..4), rng.random_ratio(1, 3));
    // From before the shortest call has ended to well into the longest.
    let delay = Duration::from_micros(rng.random_range(0..250) << rng.random_range(0..8));
    let mut calls = || -> Result<()> {
        // The death may fail a barrier on only some ranks, which would then miss an agreement.
        if agrees { team.agree(1).map(drop) } else { team.barrier() }?;
        (0..).try_for_each(|nth| {
            if nth == last_call && team.rank() == *victim {
                thread::spawn(move || {
                    thread::sleep(delay);
                    die();
                });
            }
            let any = *KINDS.choose(rng).unwrap();
            let kind = if nth >= last_call && rng.random_ratio(3, 4) { *kind } else { any };
            let mut case = Case::new(team, rng, nth, Some(*victim));
            let outcome = kind(team, &mut case);
            if !agrees {
                return outcome;
            }
            let agreement = team.agree(outcome.is_ok().into()).unwrap();
            assert!(agreement.gone.iter().all(|rank| rank == victim), "{agreement:?}");
            if agreement.flags == 1 {
                outcome.unwrap();
                return Ok(());
            }
            Err(outcome.and_then(|()| team.barrier()).unwrap_err())
        })
    };
    calls().unwrap_err()
}

fn rank_main() {
    let mut plot = Plot::new(number("COLL_TEST_SEED", 0));
    let (victim, mut later) = (plot.victim, SmallRng::from_rng(&mut plot.rng));
    // The first job takes the launcher's socket for good.
    let first = coll::init().unwrap().close();
    let before = open_descriptors();
    let mut team = first.and_then(|()| coll::init()).unwrap();
    let error = call_until_failure(&mut team, &mut plot);
    case::assert_blames(&error, victim, team.backend());
    assert!(error.kind() == ErrorKind::Transport || team.gone_ranks() == [victim]);
    assert_eq!(team.barrier(), Err(error));

    let rest = if later.random() { team.shrink() } else { survivors(&mut team, &[victim]) };
    let mut rest = rest.unwrap();
    let members = (0..rest.size()).map(|rank| rest.world_rank(rank).unwrap());
    assert!(members.eq((0..plot.ranks).filter(|&rank| rank != victim)));
    for nth in 0..3 {
        let kind = if nth == 0 { plot.kind } else { *KINDS.choose(&mut later).unwrap() };
        let mut case = Case::new(&rest, &mut later, nth, None);
        kind(&mut rest, &mut case).unwrap();
    }
    rest.close().unwrap();
    drop(team);
    assert_eq!(open_descriptors(), before);
}

fn kill_with(settings: impl Fn(usize) -> (&'static str, String)) {
    let first = number("COLL_TEST_SEED", 0);
    for seed in first..first + number("COLL_TEST_KILLS", KINDS.len() as u64) {
        let Plot { ranks, victim, algorithm, .. } = Plot::new(seed);
        let mut command = child(rank_main);
        command.env("COLL_TEST_SEED", seed.to_string()).env("COLL_ALGORITHM", algorithm);
        command.envs([settings(ranks)]);
        assert_eq!(launch(ranks, &mut command), killed(ranks, &[victim]), "seed {seed}");
    }
}

#[test]
fn on_shared_memory() {
    kill_with(|_| ("COLL_BACKEND", "sm".into()));
}

#[test]
fn on_tcp() {
    kill_with(|_| ("COLL_BACKEND", "tcp".into()));
}

#[test]
fn on_two_hosts() {
    kill_with(|ranks| ("COLL_SPLIT_HOSTS", ["0", "1"].repeat(ranks)[..ranks].join(",")));
}

#[test]
#[ignore = "needs an RDMA device"]
fn on_verbs() {
    kill_with(|_| ("COLL_BACKEND", "verbs".into()));
}
