//! The RDMA backend of coll, for InfiniBand and RoCE.
//!
//! Each pair of ranks that talks has one reliable queue pair, and a registered ring each way. A
//! small message is one RDMA write into the ring. A large one is described there by a rendezvous
//! descriptor, and the receiver reads it from the sender's buffer. Waits and reductions run in
//! software. Gets and puts are RDMA reads and writes of memory that the target has exposed.
//!
//! A failed call revokes its buffer's key before it returns. If a peer is reading the buffer just
//! then, the device ends their queue pair, and every team that needs that link fails.
//!
//! [`Verbs`] is written against [`Device`](device::Device), so it builds without libibverbs. The
//! feature `rdma` adds real devices, and `model` a strict model of one.
//!
//! This crate is a part of `coll`. Only what that re-exports is stable.

mod backend;
mod completions;
mod counters;
pub mod device;
mod errors;
mod handshake;
mod links;
mod memory;
#[cfg(feature = "model")]
pub mod model;
mod options;
mod peer;
#[cfg(feature = "rdma")]
pub mod rdma;
mod record;
mod ring;
mod sleeper;
mod survey;

pub use counters::Counters;
pub use links::Verbs;
pub use memory::{Buffer, Pin};
pub use options::Options;
pub use sleeper::Sleeper;
pub use survey::{Choice, Survey, devices_in_sysfs};
