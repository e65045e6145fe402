//! The handshake, which travels on the control plane.
//!
//! Each side sends its rank info once its queue pair has its receives, and `Ready` once it has
//! connected that to the other's. It writes only after the other's `Ready`. So it does not matter
//! who begins, or if both do.

use bytemuck::{Pod, Zeroable};

/// What a peer needs to reach this rank.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
pub(crate) struct RankInfo {
    pub(crate) gid: [u8; 16],
    pub(crate) ring_address: u64,
    pub(crate) leases_address: u64,
    pub(crate) ring_key: u32,
    pub(crate) leases_key: u32,
    pub(crate) cells: u32,
    pub(crate) number: u32,
    pub(crate) mtu: u32,
    pub(crate) max_message: u32,
    pub(crate) lid: u16,
    pub(crate) protocol: u8,
    pub(crate) requires_route: u8,
    pub(crate) reads: u8,
}

pub(crate) enum OutOfBand {
    RankInfo(RankInfo),
    Ready,
    /// The link has failed, which a rank that only receives would not notice.
    Broken(String),
}

impl OutOfBand {
    pub(crate) fn to_bytes(&self) -> Vec<u8> {
        match self {
            Self::RankInfo(info) => [&[0], bytemuck::bytes_of(info)].concat(),
            Self::Ready => vec![1],
            Self::Broken(why) => [&[2], why.as_bytes()].concat(),
        }
    }

    pub(crate) fn from_bytes(bytes: &[u8]) -> Option<Self> {
        match bytes {
            [0, info @ ..] => bytemuck::try_pod_read_unaligned(info).ok().map(Self::RankInfo),
            [1] => Some(Self::Ready),
            [2, why @ ..] => Some(Self::Broken(String::from_utf8_lossy(why).into_owned())),
            _ => None,
        }
    }
}
