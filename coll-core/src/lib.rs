//! The engine of coll: plans, fragments, tasks, credits and one executor.
//!
//! This crate has no sockets, files, threads, clocks or environment. An [`Engine`] is one rank's
//! state machine, and a [`Backend`] moves its messages. Programs use the `coll` crate, which adds
//! bootstrap, waiting and a safe API.
//!
//! This crate is a part of `coll`. Only what that re-exports is stable.

pub mod backend;
mod buffers;
mod call;
mod collective;
mod cost;
mod credit;
mod cut;
mod engine;
mod error;
mod executor;
mod fingerprint;
mod flow;
mod ledger;
mod links;
pub mod memory;
mod names;
mod notice;
mod parts;
mod pieces;
mod placement;
mod plan;
mod post;
mod profile;
mod racy;
mod reduce;
mod request;
pub mod sizes;
mod stall;
mod table;
mod team;
pub mod transfer;
mod trigger;
mod tuning;

pub use backend::{Backend, Link, Progress};
pub use call::Call;
pub use collective::Collective;
pub use cost::Costs;
#[cfg(feature = "inspect")]
pub use engine::inspect;
pub use engine::{Access, Counters, Engine, Limits, Message, Persistent, PutSignal};
pub use error::{Error, ErrorKind, Result};
pub use names::choose;
pub use notice::Notice;
pub use parts::Parts;
pub use pieces::{Checks, Layout, Stretch, Walk, Zip};
pub use plan::Algorithm;
pub use profile::Profile;
pub use reduce::{Combine, Datatype, Operator, UserOperator, VectorLevel};
pub use request::{RequestKey, Watcher};
pub use team::{MAX_RANKS, TeamId, TeamKey};
pub use trigger::Trigger;
pub use tuning::{Forced, Tuning};
