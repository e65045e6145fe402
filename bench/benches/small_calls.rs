//! Times small calls back to back on two ranks, by turns with the floor: two cores that swap a
//! cache line. Then times a flood of outstanding requests.
//!
//! ```sh
//! cargo bench -p coll-bench --bench small_calls
//! ```

mod common;

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Instant;

use coll::{Operation, Result, Sum, Team};

const CALLS: u32 = 20_000;
const ROUNDS: usize = 41;
const NAMES: [&str; 6] = [
    "flag exchange",
    "barrier",
    "8-byte allreduce",
    "the same, started and waited for",
    "the same, persistent and blocking",
    "the same, persistent, started and waited for",
];

#[derive(Default)]
#[repr(align(128))]
struct Line(AtomicU64);

/// The nanoseconds that each of many calls takes.
fn time(mut call: impl FnMut() -> Result<()>) -> Result<f64> {
    let began = Instant::now();
    (0..CALLS).try_for_each(|_| call())?;
    Ok(began.elapsed().as_nanos() as f64 / f64::from(CALLS))
}

fn small_calls(team: &mut Team, lines: &[Line; 2]) -> Result<()> {
    let (rank, mut count, mut rounds) = (team.rank(), 0, Vec::new());
    let mut values = vec![0_u64];
    let mut sum = Some(team.persist(Operation::allreduce(vec![0_u64], Sum))?);
    for _ in 0..ROUNDS {
        team.barrier()?;
        rounds.push([
            time(|| {
                count += 1;
                lines[rank].0.store(count, Release);
                while lines[1 - rank].0.load(Acquire) < count {}
                Ok(())
            })?,
            time(|| team.barrier())?,
            time(|| team.allreduce(&mut values, Sum))?,
            time(|| {
                values =
                    team.start(Operation::allreduce(std::mem::take(&mut values), Sum))?.wait()?;
                Ok(())
            })?,
            time(|| sum.as_mut().expect("it is idle").run(team))?,
            time(|| {
                sum = Some(sum.take().expect("it is idle").start(team)?.wait()?);
                Ok(())
            })?,
        ]);
    }
    // A virtual machine's cores move, so the rounds are sorted by how far apart they were.
    rounds.sort_by(|a, b| a[0].total_cmp(&b[0]));
    for (nth, name) in NAMES.iter().enumerate().filter(|_| rank == 0) {
        let median = |rounds: &[[f64; 6]]| common::median(rounds.iter().map(|round| round[nth]));
        let (near, far) = (median(&rounds[..ROUNDS / 4]), median(&rounds[ROUNDS * 3 / 4..]));
        println!("{name:45} {near:5.0} ns in the nearest rounds, {far:5.0} ns in the farthest");
    }
    Ok(())
}

fn flood(team: &mut Team, requests: usize) -> Result<()> {
    team.barrier()?;
    let began = Instant::now();
    let mut outstanding = Vec::with_capacity(requests);
    for _ in 0..requests {
        outstanding.push(team.start(Operation::allreduce(vec![1_u64], Sum))?);
    }
    for request in outstanding {
        assert_eq!(request.wait()?, [2]);
    }
    let took = began.elapsed();
    team.barrier()?;
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap_or("unknown");
    if team.rank() == 0 {
        println!("{requests} outstanding: {took:.2?}; peak memory of both ranks: {}", peak.trim());
    }
    Ok(())
}

fn main() -> Result<()> {
    let lines = Default::default();
    common::on_two_cores(|team| {
        small_calls(team, &lines)?;
        flood(team, 1 << 18)?;
        flood(team, 10 << 18)
    })
}
