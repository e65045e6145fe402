//! Fast, safe collectives: barrier, broadcast, allreduce and the rest.

pub mod launch;

pub use coll_core::{Error, ErrorKind, Result};
