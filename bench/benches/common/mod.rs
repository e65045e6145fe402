//! Ways to get the two ranks that the benchmarks run on.

#![allow(dead_code, reason = "each benchmark uses a part")]

use coll::{Config, JoinStep, Result, Team};

/// Two ranks for one thread to play, so that nothing depends on how far apart two cores are.
pub(crate) fn both_ranks() -> Result<[Team; 2]> {
    let mut config = Config::default();
    config.set("COLL_PROGRESS_THREAD", "0")?;
    let mut steps = [config.start_join(0, 2)?, config.start_join(1, 2)?];
    loop {
        steps = match steps {
            [JoinStep::Joined(first), JoinStep::Joined(second)] => return Ok([first, second]),
            [JoinStep::Allgather(first), JoinStep::Allgather(second)] => {
                let all = [first.bytes(), second.bytes()].concat();
                [first.resume(&all)?, second.resume(&all)?]
            }
            _ => unreachable!("all ranks need equally many allgathers"),
        };
    }
}

/// Runs two ranks as threads, on Linux each on a core of its own.
pub(crate) fn on_two_cores(rank_main: impl Fn(&mut Team) -> Result<()> + Sync) -> Result<()> {
    let ran = coll::threads(2, |mut team| {
        #[cfg(target_os = "linux")]
        {
            use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
            let (allowed, mut own) =
                (sched_getaffinity(None).expect("it has cores"), CpuSet::new());
            let mut cores = (0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core));
            own.set(cores.nth(team.rank()).expect("there are two cores"));
            sched_setaffinity(None, &own).expect("it is one of this thread's");
        }
        rank_main(&mut team)
    });
    ran.map(drop)
}

pub(crate) fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}
