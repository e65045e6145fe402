//! Serves the collectives of an MPI program with the coll engine.
//!
//! The library is preloaded, so its `MPI_X` hides that of the *host*, the program's own MPI
//! library. Each call is either *served* by the engine or *passed on* to its *twin*, the host's `PMPI_X`. All
//! ranks of a correct program choose alike, without a message. `docs/mpi.md` is the manual.

#![allow(clippy::too_many_arguments, reason = "MPI's functions have so many")]

mod calls;
mod communicators;
mod data;
mod errors;
mod exports;
mod function;
mod host;
mod interpose;
mod lifetime;
mod memory;
mod outcome;
mod policy;
mod profile;
mod progress;
mod requests;
mod runtime;
mod stats;
mod stderr;

use stderr::say;
