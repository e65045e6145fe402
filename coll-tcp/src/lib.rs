//! The TCP backend of coll.
//!
//! Each pair of ranks that talks has one non-blocking connection. A frame is a length, the engine's
//! header and the payload. A short one costs one `send` and one `recv`. A long one is written from
//! the sender's buffer and read into the receiver's, with no round trip before it: the engine's
//! receive credits bound what can arrive unexpected.
//!
//! [`Tcp`] neither listens nor dials. It [asks](Tcp::take_dials) for a connection on first use,
//! and is [given](Tcp::connected) one whose other end has already proved who it is.
//!
//! This crate is a part of `coll`. Only what that re-exports is stable.

mod backend;
mod counters;
mod frame;
mod input;
mod links;
mod output;
mod peer;
mod readiness;
pub mod socket;
mod unexpected;
mod wire;

use coll_core::Profile;

pub use counters::{Counters, Traffic};
pub use frame::MAX_PAYLOAD;
pub use links::Tcp;
pub use readiness::Watch;

/// What suits this backend. Fragments are long and few, since each costs system calls at both
/// ends, and the kernel overlaps sending and receiving within one.
pub fn profile() -> Profile {
    let mut profile = Profile::default();
    (profile.fragment_bytes, profile.pipeline_from_bytes) = (1 << 20, 1 << 20);
    profile.window_bytes = 8 << 20;
    (profile.latency_ns, profile.overhead_ns, profile.ns_per_kib) = (10_000, 4000, 300);
    profile
}
