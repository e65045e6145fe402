//! Ways to get the ranks that the benchmarks run on.

#![allow(dead_code, reason = "each benchmark uses a part")]

use coll::{Config, JoinStep, Result, Team};

/// Two ranks for one thread to play, so that nothing depends on how far apart two cores are.
pub(crate) fn both_ranks() -> Result<[Team; 2]> {
    join([without_thread()?, without_thread()?])
}

pub(crate) fn without_thread() -> Result<Config> {
    let mut config = Config::default();
    config.set("COLL_PROGRESS_THREAD", "0")?;
    Ok(config)
}

/// A rank for each of the settings, all for one thread to play.
pub(crate) fn join<const RANKS: usize>(configs: [Config; RANKS]) -> Result<[Team; RANKS]> {
    let starts = configs.iter().enumerate().map(|(rank, config)| config.start_join(rank, RANKS));
    let mut steps = starts.collect::<Result<Vec<_>>>()?;
    loop {
        let (mut teams, mut joining) = (Vec::new(), Vec::new());
        for step in steps {
            match step {
                JoinStep::Joined(team) => teams.push(team),
                JoinStep::Allgather(rank) => joining.push(rank),
            }
        }
        if !teams.is_empty() {
            return Ok(teams.try_into().expect("all ranks need equally many allgathers"));
        }
        let all: Vec<u8> = joining.iter().flat_map(|rank| rank.bytes()).copied().collect();
        steps = joining.into_iter().map(|rank| rank.resume(&all)).collect::<Result<_>>()?;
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
