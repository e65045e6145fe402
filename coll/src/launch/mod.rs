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

mod absence;
mod ancestry;
mod choice;
mod connection;
mod inherited;
mod job;
mod membership;
mod pmi;
mod pmix;
mod rendezvous;
mod server;
#[cfg(test)]
mod tests;
mod variables;
mod wire;

pub use job::Job;
pub(crate) use membership::Membership;
pub(crate) use variables::Place;

pub(crate) use self::inherited::socket_inode;
use crate::{Error, ErrorKind, Result};

const RANK_VARIABLE: &str = "COLL_RANK";
const SIZE_VARIABLE: &str = "COLL_SIZE";
const ROOT_VARIABLE: &str = "COLL_ROOT";
/// Holds `DESCRIPTOR:INODE`. The inode tells the socket from another file with the same number.
const LAUNCHER_VARIABLE: &str = "COLL_LAUNCHER";

const MAX_RANKS: usize = 1 << 16;

/// What a launcher offers its ranks.
trait Channel: Send {
    fn place(&self) -> Place;

    /// Returns every rank's entry, in the order of the ranks. Entries may differ in length.
    fn allgather(&mut self, mine: &[u8], deadline: absence::Deadline) -> Result<Vec<Vec<u8>>>;

    /// Tells the launcher that the process is exiting in good order.
    fn finish(&mut self) {}
}

fn startup(message: String) -> Error {
    Error::new(ErrorKind::Startup, message)
}
