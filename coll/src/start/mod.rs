//! The ways in which ranks find each other: a launcher, threads, or a runtime's own allgather.

mod bootstrap;
mod card;
mod cores;
mod offer;
mod plan;
mod setup;
mod threads;

use std::env;

pub use bootstrap::{JoinStep, Joining};

use crate::launch::Membership;
use crate::{Config, Error, ErrorKind, Result, Team};

/// Variables by which other launchers tell a process its job's size.
const OTHER_LAUNCHERS: [(&str, &str); 4] = [
    ("PMI_SIZE", "mpiexec or srun"),
    ("OMPI_COMM_WORLD_SIZE", "Open MPI's mpirun"),
    ("SLURM_STEP_NUM_TASKS", "srun"),
    ("WORLD_SIZE", "torchrun"),
];

impl Config {
    /// Joins the job that `coll run` launched this process in, and returns the team of all its
    /// ranks. Without a launcher, the process is a team of one.
    ///
    /// Every rank must call this equally often. Each call makes connections of its own.
    ///
    /// # Errors
    /// [`ErrorKind::Startup`] if a rank exits first or cannot set up, if the ranks' settings
    /// disagree, or under a launcher that coll cannot use.
    pub fn init(&self) -> Result<Team> {
        let Some(mut job) = Membership::from_env()? else {
            refuse_other_launchers()?;
            return self.join(0, 1, |_, _| Ok(()));
        };
        self.join(job.rank(), job.size(), |mine, all| {
            let entries = job.allgather(mine)?;
            if let Some(other) = entries.iter().position(|entry| entry.len() != mine.len()) {
                return Err(card::other_version(other, job.rank()));
            }
            all.copy_from_slice(&entries.concat());
            Ok(())
        })
    }

    /// Joins a job as rank `rank` of `size`, and returns the team of all its ranks. This is how a
    /// runtime with a bootstrap of its own embeds coll.
    ///
    /// `allgather(mine, all)` must fill `all` with every rank's `mine`, in the order of the ranks.
    /// It is called equally often on every rank, only during this call, and not in a team of one.
    /// What it carries lets a process into the job, so it must not pass through strangers' hands.
    ///
    /// # Errors
    /// That of `allgather`; or one that every rank gets, if any rank cannot set up or their
    /// settings disagree; or [`ErrorKind::InvalidArgument`] if there is no such rank.
    pub fn join(
        &self,
        rank: usize,
        size: usize,
        mut allgather: impl FnMut(&[u8], &mut [u8]) -> Result<()>,
    ) -> Result<Team> {
        bootstrap::join(self, rank, size, &mut allgather)
    }
}

fn check_size(size: usize) -> Result<()> {
    let most = coll_core::MAX_RANKS;
    if !(1..=most).contains(&size) {
        let why = format!("a job has from 1 to {most} ranks, not {size}");
        return Err(Error::new(ErrorKind::InvalidArgument, why));
    }
    Ok(())
}

/// Running as so many teams of one would give wrong results without a word.
fn refuse_other_launchers() -> Result<()> {
    for (variable, launcher) in OTHER_LAUNCHERS {
        let size = env::var(variable).ok().and_then(|size| size.trim().parse::<usize>().ok());
        if let Some(size @ 2..) = size {
            let why = format!(
                "{variable} is {size}, so {launcher} started this process, and coll cannot join \
                 such a job; start it with `coll run`"
            );
            return Err(Error::new(ErrorKind::Startup, why));
        }
    }
    Ok(())
}
