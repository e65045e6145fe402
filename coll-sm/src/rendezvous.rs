//! What the two ends of a zero-copy send share: its descriptor, and the words by which it ends.
//!
//! A send has an id, which is a bit in each of its channel's [`Leases`]. The receiver answers by
//! flipping a bit, so an answer needs no room in a ring. After copying it looks whether the send
//! has been revoked, which the sender says before it lets its caller touch the buffer again.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU64, fence};

use bytemuck::{Pod, Zeroable};

use crate::arena::Extent;

pub(crate) const SEND_IDS: usize = u64::BITS as usize;

/// The words by which one channel's zero-copy sends end.
#[repr(C)]
pub(crate) struct Leases {
    /// The receiver flips a zero-copy send's bit when it has finished with it.
    answered: AtomicU64,
    /// Whether its latest answer to each zero-copy send was that it has not got the message.
    declined: AtomicU64,
    /// The zero-copy sends that the sender has taken back.
    revoked: AtomicU64,
}

impl Leases {
    pub(crate) fn renew(&self, send_id: usize) {
        put_bit(&self.revoked, send_id, false);
    }

    pub(crate) fn revoke(&self, send_id: usize) {
        put_bit(&self.revoked, send_id, true);
        // Pairs with the fence in `read`.
        fence(SeqCst);
    }

    /// Says whether `copy` succeeded, and ended before any revocation.
    pub(crate) fn read(&self, send_id: usize, copy: impl FnOnce() -> bool) -> bool {
        let stands = || self.revoked.load(Relaxed) >> send_id & 1 == 0;
        let is_copied = stands() && copy();
        // Pairs with the fence in `revoke`: a copy that saw a later write sees the revocation.
        fence(Acquire);
        is_copied && stands()
    }

    pub(crate) fn answer(&self, send_id: usize, is_taken: bool) {
        put_bit(&self.declined, send_id, !is_taken);
        // Pairs with the acquire in `answers`: the copy is over before the buffer is reused.
        self.answered.store(self.answered.load(Relaxed) ^ 1 << send_id, Release);
    }

    /// The words `answered` and `declined`.
    pub(crate) fn answers(&self) -> (u64, u64) {
        (self.answered.load(Acquire), self.declined.load(Relaxed))
    }
}

/// Sets or clears a bit of a word that only this side writes.
fn put_bit(word: &AtomicU64, bit: usize, value: bool) {
    let old = word.load(Relaxed);
    if (old >> bit & 1 == 1) != value {
        word.store(old ^ 1 << bit, Relaxed);
    }
}

/// Where a payload lies in the arena. All zeros if the payload follows in chunks instead.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Descriptor {
    /// The block's offset, with the send's id in the low bits, which its alignment leaves free.
    offset_and_id: u64,
    pub(crate) block_len: u64,
    pub(crate) within: u64,
}

impl Descriptor {
    pub(crate) fn new(send_id: usize, block: Extent, within: u64) -> Self {
        Self { offset_and_id: block.offset + send_id as u64, block_len: block.len, within }
    }

    pub(crate) fn is_zero_copy(&self) -> bool {
        self.block_len > 0
    }

    pub(crate) fn send_id(&self) -> usize {
        self.offset_and_id as usize % SEND_IDS
    }

    pub(crate) fn extent(&self) -> Extent {
        Extent { offset: self.offset_and_id - self.send_id() as u64, len: self.block_len }
    }
}
