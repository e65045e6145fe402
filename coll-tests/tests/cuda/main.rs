//! Device memory and streams. The tests in `any` hold for any driver, so `coll-cuda/tests/run` also runs
//! them through the loader, on the exported model or on a GPU. The others need the model's faults,
//! counters or clock.

mod any;
mod card;
mod clock;
mod driver;
mod faults;
mod messages;
mod stream;

use coll::cuda::Memory;
use coll::raw::{Call, Collective, Datatype};
use coll::{Config, Team};
use coll_tests::conformance::Watchdog;

const MIB: usize = 1 << 20;

/// Runs a job of threads, with `settings` on top of the environment's.
fn job(ranks: usize, settings: &[(&str, &str)], rank_main: impl Fn(&mut Team) + Sync) {
    coll_tests::cuda::driver();
    let (mut config, _watchdog) = (Config::from_env().unwrap(), Watchdog::new("a job with CUDA"));
    settings.iter().for_each(|(name, value)| _ = config.set(name, value).unwrap());
    let rank_main = |mut team| {
        rank_main(&mut team);
        Ok(())
    };
    config.threads(ranks, rank_main).unwrap();
}

/// Bytes that differ from rank to rank, and repeat at no power of two.
fn pattern(rank: usize, len: usize) -> Vec<u8> {
    (0..len).map(|nth| (nth % 251 + 7 * rank) as u8).collect()
}

/// The sum of so many ranks' patterns.
fn sum(ranks: usize, len: usize) -> Vec<u8> {
    let add = |sum: Vec<u8>, rank| {
        sum.iter().zip(pattern(rank, len)).map(|(a, b)| a.wrapping_add(b)).collect()
    };
    (0..ranks).fold(vec![0; len], add)
}

fn on_device(contents: &[u8]) -> Memory {
    Memory::new(0, contents).unwrap()
}

fn contents(memory: &Memory, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    memory.read(&mut bytes).unwrap();
    bytes
}

fn allreduce(buffer: *mut u8, len: usize) -> Call {
    Call::new(Collective::Allreduce).elements(len, Datatype::U8).output(buffer)
}
