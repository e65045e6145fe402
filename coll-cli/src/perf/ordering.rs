//! Checks the collectives that move no data, by having a rank arrive late.
//!
//! Each rank starts a stopwatch and then joins an allreduce, which the latecomer cannot leave before
//! all have. The latecomer then sleeps. A rank that waits for it must therefore measure at least
//! that sleep, with no clocks compared. A slow machine can hide a fault, but cannot invent one.

use std::thread;
use std::time::{Duration, Instant};

use coll::Team;
use coll::raw::Collective;

use super::case::{Case, ROOT};
use super::mode::Caller;
use crate::failure::{FAILED, Failure, Result};

const LATENESS: Duration = Duration::from_millis(10);
/// Less than `LATENESS`, because two hosts' clocks may run at different rates.
const LEAST_WAIT: Duration = Duration::from_millis(8);

/// How many of the awaited ranks take a turn at being late. They are spread over the team.
const LATECOMERS: usize = 8;

/// The outer result is the engine's, and the inner is this rank's finding.
pub(super) fn check(team: &mut Team, case: &Case, caller: &mut Caller) -> coll::Result<Result<()>> {
    let rank = team.rank();
    let waits = case.collective != Collective::FanIn || rank == ROOT;
    let awaited =
        if case.collective == Collective::FanOut { ROOT..ROOT + 1 } else { 0..team.size() };
    let stride = awaited.len().div_ceil(LATECOMERS);
    let mut finding = Ok(());
    for latecomer in awaited.rev().step_by(stride) {
        // Without this, the last turn's sleep would still be on some stopwatches.
        team.allreduce(&mut [0_u8], coll::Sum)?;
        let stopwatch = Instant::now();
        team.allreduce(&mut [0_u8], coll::Sum)?;
        if rank == latecomer {
            thread::sleep(LATENESS);
        }
        caller.run(team)?;
        if waits && stopwatch.elapsed() < LEAST_WAIT {
            let message =
                format!("wrong result: rank {rank} left {case} before rank {latecomer} entered it");
            finding = finding.and(Err(Failure::new(FAILED, message)));
        }
    }
    Ok(finding)
}
