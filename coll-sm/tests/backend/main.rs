//! Several ranks' backends over one segment, in one process.

mod engines;
mod hand_back;
mod links;
mod sleeping;
#[cfg(target_os = "linux")]
mod zero_copy;

use coll_sm::{Flavour, Geometry, Host, Segment, SharedMemory};

const FLAVOURS: [Flavour; 2] = [Flavour::Native, Flavour::Portable];

/// The first `used` ranks of a segment for `ranks`, each with a mapping of its own.
fn backends(used: usize, ranks: usize, flavour: Flavour) -> Vec<SharedMemory> {
    let geometry = Geometry::new(ranks);
    let host = Host::new(geometry, flavour).unwrap();
    let address = host.address();
    let attach = |_| Segment::attach(&address, geometry, flavour).unwrap();
    let (first, _acceptor) = host.serve().unwrap();
    let segments = [first].into_iter().chain((1..used).map(attach)).enumerate();
    // SAFETY: each rank of this new segment is used once.
    segments.map(|(rank, segment)| unsafe { SharedMemory::new(segment, rank) }.unwrap()).collect()
}
