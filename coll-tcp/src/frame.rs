//! What travels on a connection: a little-endian 32-bit length, the header, then that many bytes.

use bytemuck::{Pod, Zeroable};
use coll_core::backend::Header;

/// The most payload in one message, far above any fragment.
pub const MAX_PAYLOAD: usize = 64 << 20;

pub(crate) const HEAD: usize = size_of::<Head>();

/// All of a frame but its payload.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Head {
    len: [u8; 4],
    pub(crate) header: Header,
}

impl Head {
    /// `len` is at most [`MAX_PAYLOAD`].
    #[inline]
    pub(crate) fn new(header: Header, len: usize) -> Self {
        Self { len: (len as u32).to_le_bytes(), header }
    }

    /// The head at the start of `bytes`, if all of it is there.
    #[inline]
    pub(crate) fn read(bytes: &[u8]) -> Option<Self> {
        bytes.get(..HEAD).map(bytemuck::pod_read_unaligned)
    }

    /// The payload's length, as the peer claims it.
    #[inline]
    pub(crate) fn len(&self) -> usize {
        u32::from_le_bytes(self.len) as usize
    }
}
