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

/// How a receiver ends a zero-copy send.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Answer {
    Taken,
    Declined,
    /// It wants the payload, but the system would not let it read that.
    Unreadable,
}

/// The words by which one channel's zero-copy sends end.
#[repr(C)]
pub(crate) struct Leases {
    /// The receiver flips a zero-copy send's bit when it has finished with it.
    answered: AtomicU64,
    /// Its latest answer to each.
    declined: AtomicU64,
    unreadable: AtomicU64,
    /// The zero-copy sends that the sender has taken back.
    revoked: AtomicU64,
}

impl Leases {
    pub(crate) fn renew(&self, send_id: usize) {
        put_bit(&self.revoked, send_id, false);
    }

    pub(crate) fn revoke(&self, send_id: usize) {
        put_bit(&self.revoked, send_id, true);
        // Pairs with the fence in `stands`.
        fence(SeqCst);
    }

    /// If so, what was read of the payload before is the message.
    pub(crate) fn stands(&self, send_id: usize) -> bool {
        // Pairs with the fence in `revoke`: a copy that saw a later write sees the revocation.
        fence(Acquire);
        self.revoked.load(Relaxed) >> send_id & 1 == 0
    }

    pub(crate) fn answer(&self, send_id: usize, answer: Answer) {
        put_bit(&self.declined, send_id, answer == Answer::Declined);
        put_bit(&self.unreadable, send_id, answer == Answer::Unreadable);
        // Pairs with the acquire in `answered`: the copy is over before the buffer is reused.
        self.answered.store(self.answered.load(Relaxed) ^ 1 << send_id, Release);
    }

    pub(crate) fn answered(&self) -> u64 {
        self.answered.load(Acquire)
    }

    /// For a send that has been seen to be answered.
    pub(crate) fn answer_to(&self, send_id: usize) -> Answer {
        match [&self.declined, &self.unreadable].map(|word| word.load(Relaxed) >> send_id & 1) {
            [0, 0] => Answer::Taken,
            [0, _] => Answer::Unreadable,
            _ => Answer::Declined,
        }
    }
}

/// Sets or clears a bit of a word that only this side writes.
fn put_bit(word: &AtomicU64, bit: usize, value: bool) {
    let old = word.load(Relaxed);
    if (old >> bit & 1 == 1) != value {
        word.store(old ^ 1 << bit, Relaxed);
    }
}

/// Where a payload is.
#[derive(Clone, Copy)]
pub(crate) enum Whereabouts {
    /// It follows in chunks.
    Chunks,
    /// The same, for a zero-copy send that was [unreadable](Answer::Unreadable).
    Resent,
    /// So far into this block.
    Arena(Extent, u64),
    /// At this address of the sender.
    Process(u64),
}

/// [`Whereabouts`] and a send's id, as a record carries them.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Descriptor {
    /// The block's offset, with the send's id in the low bits, which its alignment leaves free.
    offset_and_id: u64,
    /// Without a block it is 0, and the other two tell the rest apart.
    block_len: u64,
    within: u64,
}

impl Descriptor {
    const PROCESS: u64 = SEND_IDS as u64;

    pub(crate) fn new(send_id: usize, whereabouts: Whereabouts) -> Self {
        let (offset, block_len, within) = match whereabouts {
            Whereabouts::Chunks => (0, 0, 0),
            Whereabouts::Resent => (0, 0, 1),
            Whereabouts::Arena(block, within) => (block.offset, block.len, within),
            Whereabouts::Process(address) => (Self::PROCESS, 0, address),
        };
        Self { offset_and_id: offset + send_id as u64, block_len, within }
    }

    pub(crate) fn send_id(&self) -> usize {
        self.offset_and_id as usize % SEND_IDS
    }

    pub(crate) fn whereabouts(&self) -> Whereabouts {
        match (self.offset_and_id - self.send_id() as u64, self.block_len, self.within) {
            (offset, len @ 1.., within) => Whereabouts::Arena(Extent { offset, len }, within),
            (Self::PROCESS, _, address) => Whereabouts::Process(address),
            (_, _, 0) => Whereabouts::Chunks,
            _ => Whereabouts::Resent,
        }
    }
}
