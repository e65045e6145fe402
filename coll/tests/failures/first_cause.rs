//! Rank 1 ends straight after `init`, and each of the others ends on its first error.
//!
//! `COLL_TEST_KILLS` is how many jobs run of each kind.

use std::{env, process};

use super::*;

const RANKS: usize = 16;

fn rank_main() {
    let mut world = coll::init().unwrap();
    let run: usize = env::var("COLL_TEST_SEED").unwrap().parse().unwrap();
    if world.rank() == 1 {
        match run % 3 {
            0 => die(),
            1 => process::exit(PASSED),
            _ => return,
        }
    }
    // In every other job, most ranks wait only for survivors at first.
    let quarter = Vec::from_iter((0..4).map(|nth| world.rank() / 4 * 4 + 3 - nth));
    let mut team =
        if run.is_multiple_of(2) { world.duplicate() } else { world.subteam(&quarter) }.unwrap();
    let error = team.barrier().and_then(|()| world.allreduce(&mut [1], coll::Sum)).unwrap_err();
    assert_eq!(error.world_rank(), Some(1), "{error}");
    assert!(world.gone_ranks().contains(&1), "{error}");
    if world.rank().is_multiple_of(2) {
        process::exit(PASSED);
    }
}

fn run_on(backend: &str) {
    for run in 0..number("COLL_TEST_KILLS", 6) {
        let mut command = child(rank_main);
        command.envs([("COLL_BACKEND", backend), ("COLL_SPIN", "0")]);
        command.env("COLL_TEST_SEED", run.to_string());
        let victims: &[_] = if run % 3 == 0 { &[1] } else { &[] };
        assert_eq!(launch(RANKS, &mut command), killed(RANKS, victims), "run {run}");
    }
}

#[test]
fn all_blame_it_on_shared_memory() {
    run_on("sm");
}

#[test]
fn all_blame_it_on_tcp() {
    run_on("tcp");
}
