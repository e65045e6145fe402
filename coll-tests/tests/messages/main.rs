//! Messages, one-sided accesses and layouts in the engine, on the simulator.

mod accesses;
mod failures;
mod job;
mod matching;
mod random;

use coll_core::Tuning;
use coll_tests::sim::{Conditions, Sim};
use job::Job;

/// Sends up to 32 bytes whole, holds two or three such messages unmatched, and cuts the rest fine.
fn fine() -> Tuning {
    Tuning {
        fragment_bytes: 32,
        pipeline_from: 8,
        pipeline_bytes: 1024,
        granule: 8,
        depth: 4,
        window_bytes: 1000,
        scratch_bytes: 64,
        radix: 2,
        direct_ranks: 3,
        ..Tuning::default()
    }
}

/// The least of everything, so that every message is announced.
fn meagre() -> Tuning {
    Tuning { depth: 1, window_bytes: 1, scratch_bytes: 0, pipeline_bytes: 0, ..fine() }
}

/// Runs a scenario with each tuning, on each kind of wire, with a few seeds.
fn each_job(ranks: usize, scenario: impl Fn(Job)) {
    for tuning in [Tuning::default(), fine(), meagre()] {
        for conditions in Conditions::ALL {
            for seed in 0..3 {
                println!("seed {seed}, depth {}, {conditions:?}", tuning.depth);
                scenario(Job::new(Sim::new(ranks, tuning, conditions, seed)));
            }
        }
    }
}
