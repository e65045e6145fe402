//! Fast, safe collectives: barrier, broadcast, allreduce and the rest.

#[allow(dead_code)]
mod control;
pub mod launch;

pub use coll_core::{Error, ErrorKind, Result};
