//! The shared-memory backend of coll, between processes or between threads.
//!
//! The ranks of a host map one anonymous [`Segment`]. In it each pair has a small ring each way,
//! and each rank has a pool that all its peers read, and a word that it sleeps on. Past the
//! segment lies an [`Arena`], in which each rank allocates memory that the others can map.
//!
//! This crate is a part of `coll`. Only what that re-exports is stable.

mod arena;
mod available;
mod backend;
mod bell;
mod cgroup;
mod cma;
mod fill;
mod geometry;
mod hand_back;
mod handover;
#[cfg(test)]
mod models;
mod numa;
mod policy;
mod pool;
mod record;
mod rendezvous;
mod ring;
mod segment;
mod shortage;
mod sleeper;
mod watch;

pub use arena::{Arena, Block, Extent, Mapping};
pub use available::{available_memory, check_memory, page_size};
pub use backend::SharedMemory;
pub use cgroup::cgroup_folders;
pub use geometry::{Caches, Geometry};
pub use handover::{Address, Door, Host};
pub use segment::{Flavour, Segment};
pub use shortage::{explain_thread, memory_shortage, task_shortage};
pub use sleeper::Sleeper;

use std::sync::LazyLock;
use std::time::Instant;

use coll_core::{Error, ErrorKind};

/// Nanoseconds since it was first called, for timing copies.
pub fn clock() -> u64 {
    static FIRST: LazyLock<Instant> = LazyLock::new(Instant::now);
    FIRST.elapsed().as_nanos() as u64
}

/// A set-up error, which names the limit if the cause is one.
fn failed(what: &str, cause: impl Into<std::io::Error>) -> Error {
    let cause = cause.into();
    let cure = match cause.raw_os_error() {
        Some(libc::EMFILE) => "; raise the limit with `ulimit -n`",
        Some(libc::ENOMEM) => "; check `ulimit -v` and the memory that is free",
        Some(libc::ECONNRESET) => "; that rank has died, or has reached its `ulimit -n`",
        Some(libc::EFBIG) => "; raise the limit with `ulimit -f`",
        Some(libc::ENOSPC | libc::EROFS) => "; /dev/shm must be writable, and have that much room",
        _ => "",
    };
    Error::new(ErrorKind::Startup, format!("cannot {what}: {cause}{cure}"))
}
