//! One rank's part of a window, as its owner or a neighbour sees it.
//!
//! After the elements come words that are only ever accessed atomically: whether the part still
//! exists, and for each rank, how many signals that has sent.

use std::cell::RefCell;
use std::ops::Range;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU64, fence};

use coll_core::memory::{Copier, Source, Stores, copy_racy};
use coll_core::{Layout, Stretch};

/// From here on a copy would not stay in the caches, and `memcpy` too writes past them.
const STREAM_FROM: usize = 8 << 20;
/// A long copy goes in pieces of this size, so that trying other stores costs little.
const PIECE: usize = 256 << 10;

thread_local!(static COPIER: RefCell<Copier> = RefCell::new(Copier::new(coll_sm::clock)));

#[derive(Clone, Copy)]
pub(super) struct Part {
    pub(super) start: *mut u8,
    /// The size of the elements.
    bytes: usize,
}

impl Part {
    /// Where the word is that counts a rank's signals. For one past the last rank, the part's size.
    pub(super) fn signal_offset(bytes: usize, rank: usize) -> usize {
        Self::words_from(bytes) + (1 + rank) * size_of::<u64>()
    }

    /// The words share no cache line with the elements.
    fn words_from(bytes: usize) -> usize {
        bytes.next_multiple_of(128)
    }

    /// # Safety
    /// `start` must be aligned, and map the whole part for as long as the result is used. Only
    /// ranks of the window may be named to it.
    pub(super) unsafe fn new(start: *mut u8, bytes: usize) -> Self {
        Self { start, bytes }
    }

    fn word(&self, offset: usize) -> &AtomicU64 {
        // SAFETY: it lies aligned within the part, past the elements.
        unsafe { AtomicU64::from_ptr(self.start.add(offset).cast()) }
    }

    pub(super) fn set_alive(&self, is_alive: bool) {
        self.word(Self::words_from(self.bytes)).store(is_alive.into(), Release);
        // Pairs with the fence in `is_alive`.
        fence(SeqCst);
    }

    /// If so, all that was read before came from the part, not from the hole that it leaves.
    pub(super) fn is_alive(&self) -> bool {
        fence(Acquire);
        self.word(Self::words_from(self.bytes)).load(Relaxed) != 0
    }

    pub(super) fn signal(&self, from: usize) {
        // Pairs with the acquire in `signals`.
        self.word(Self::signal_offset(self.bytes, from)).fetch_add(1, Release);
    }

    pub(super) fn signals(&self, from: usize) -> u64 {
        self.word(Self::signal_offset(self.bytes, from)).load(Acquire)
    }

    /// Copies these `bytes` of all that the layouts have.
    ///
    /// # Safety
    /// The layouts must lie within the buffer and the elements, to which no reference may exist.
    pub(super) unsafe fn copy(
        &self,
        buffer: *mut u8,
        [local, remote]: &[Layout; 2],
        bytes: Range<usize>,
        is_put: bool,
    ) {
        let wish = if local.total() >= STREAM_FROM { Stores::Streaming } else { Stores::Cached };
        let source = if is_put { Source::Local } else { Source::Remote };
        let (mut stretches, mut left) = (local.zip(remote, bytes.start), bytes.len());
        while let Some(Stretch { offset, other_offset, len }) =
            stretches.next_up_to(left.min(PIECE))
        {
            left -= len;
            // SAFETY: as the caller promises. Both sides are initialised, as elements are.
            unsafe {
                let (mine, theirs) = (buffer.add(offset), self.start.add(other_offset));
                let (from, into) = if is_put { (mine, theirs) } else { (theirs, mine) };
                let copy = |stores| copy_racy(from, into, len, stores);
                COPIER.with_borrow_mut(|copier| copier.write(source, wish, len, copy));
            }
        }
    }
}
