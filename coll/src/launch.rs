//! Starts ranks as processes of this host, as `coll run` does. [`init`](crate::init) joins such a
//! job, and those of other launchers.
//!
//! Each rank inherits one end of a socket pair, over which the launcher serves rounds of allgather.
//! Nothing has a name, so no other process can join and nothing is left behind.
//!
//! ```
//! use std::process::Command;
//!
//! let mut job = coll::launch::Job::new(4)?;
//! let mut children = Vec::new();
//! for rank in 0..4 {
//!     children.push(job.spawn(rank, &mut Command::new("true"))?);
//! }
//! std::thread::spawn(|| job.serve());
//! for mut child in children {
//!     assert!(child.wait()?.success());
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

use std::io;
use std::process::{Child, Command};

use crate::Result;

/// The launcher's side of a job: [`spawn`](Self::spawn) every rank, then [`serve`](Self::serve).
///
/// It holds one file descriptor for each rank. Waiting for the processes is up to the caller.
#[derive(Debug)]
pub struct Job {
    ranks: coll_boot::launch::Job,
}

impl Job {
    /// Prepares a job of 1 to 65,536 ranks.
    ///
    /// # Errors
    /// If `ranks` is outside that range.
    pub fn new(ranks: usize) -> Result<Self> {
        Ok(Self { ranks: coll_boot::launch::Job::new(ranks)? })
    }

    /// Starts `command` as `rank`, with `COLL_RANK`, `COLL_SIZE` and `COLL_LAUNCHER` set.
    ///
    /// `COLL_ROOT` is removed from its environment, since the ranks meet through this job. The same
    /// command may be used again for another rank.
    ///
    /// # Errors
    /// If the job has no such rank or has started it already, or if the process or its socket cannot
    /// be made.
    pub fn spawn(&mut self, rank: usize, command: &mut Command) -> io::Result<Child> {
        self.ranks.spawn(rank, command)
    }

    /// Answers the ranks until every one has closed its socket. Run it on a thread.
    ///
    /// Ranks that wait for one that has exited, has closed its socket, was never started or is
    /// too late get an error that names it.
    pub fn serve(self) {
        self.ranks.serve();
    }
}
