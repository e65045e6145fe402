//! What a network says of itself, and the tuning that follows from that.

use crate::{Costs, Tuning};

/// The sizes that suit a network, and the costs by which algorithms are chosen for it. Of the costs
/// only the proportions matter. The default is for RDMA at about 100 Gbit/s, where fragments are
/// long because each pays for a registration and a round trip.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Profile {
    /// The payload that calls are cut into, at most. A backend must take a message of any length all
    /// the same, since `COLL_FRAGMENT_SIZE`, a large element or the engine's own needs override it.
    pub fragment_bytes: usize,
    /// A call is not cut into fewer bytes than this only to overlap its fragments.
    pub pipeline_from_bytes: usize,
    /// The most bytes that one rank may have sent to another in one team, unconsumed.
    pub window_bytes: usize,
    /// Nanoseconds from sending a small message to its arrival.
    pub latency_ns: u32,
    /// Nanoseconds that a rank spends on each message.
    pub overhead_ns: u32,
    /// Nanoseconds for each KiB that a rank sends or receives.
    pub ns_per_kib: u32,
}

impl Default for Profile {
    fn default() -> Self {
        let Costs { latency, overhead, kibibyte, .. } = Costs::NETWORK;
        Self {
            fragment_bytes: 512 << 10,
            pipeline_from_bytes: 128 << 10,
            window_bytes: 4 << 20,
            latency_ns: latency,
            overhead_ns: overhead,
            ns_per_kib: kibibyte,
        }
    }
}

impl Tuning {
    /// For an engine on such a network. The radix is 2, since each peer costs a connection and its
    /// buffers.
    pub fn for_network(profile: Profile) -> Self {
        let Profile { latency_ns: latency, overhead_ns: overhead, ns_per_kib: kibibyte, .. } =
            profile;
        Self {
            fragment_bytes: profile.fragment_bytes,
            pipeline_from: profile.pipeline_from_bytes,
            pipeline_bytes: 2 << 20,
            granule: 4 << 10,
            window_bytes: profile.window_bytes,
            scratch_bytes: 8 << 20,
            radix: 2,
            direct_ranks: 4,
            costs: Costs { latency, overhead, kibibyte, is_shared: false },
            regroups: true,
            ..Self::default()
        }
    }
}
