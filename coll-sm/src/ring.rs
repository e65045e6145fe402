//! A ring of cache lines with one writer and one reader, which holds records of whole lines.
//!
//! A record's first line starts with a flag, so that the news of a small message and the message
//! itself cross between cores together. The flag's top bit flips with each lap. A record never
//! wraps: one that starts near the end runs on into spare lines, and the next starts a new lap.
//!
//! The ring's slot credits are its free lines. The reader gives them back in batches, by a counter
//! that needs no credit, and the writer looks at that only when it seems to have run out.

use std::sync::atomic::Ordering::{self, Acquire, Relaxed, Release};

const LAP: u32 = 1 << 31;

/// The shared words of a ring, all zero at first. A trait, so that loom can stand in for memory.
pub(crate) trait Words {
    fn load_flag(&self, line: usize, order: Ordering) -> u32;
    fn store_flag(&self, line: usize, value: u32, order: Ordering);
    fn load_returned(&self, order: Ordering) -> u64;
    fn store_returned(&self, value: u64, order: Ordering);
}

/// A position that counts lines from the start. At 64 bits, it never wraps.
#[derive(Clone, Copy)]
struct Cursor {
    at: u64,
    capacity: u64,
}

impl Cursor {
    #[inline]
    fn line(self) -> usize {
        (self.at & (self.capacity - 1)) as usize
    }

    /// The top bit of a flag that was written in this lap.
    #[inline]
    fn lap(self) -> u32 {
        if self.at & self.capacity == 0 { LAP } else { 0 }
    }

    #[inline]
    fn after(self, lines: usize) -> Self {
        Self { at: self.at + (lines as u64).min(self.capacity - self.line() as u64), ..self }
    }
}

pub(crate) struct Writer {
    next: Cursor,
    /// The reader's counter, as last seen.
    returned: u64,
    /// Where the lines end that `claim` has given.
    claimed: u64,
    /// The lines that start with payload, which could pass for a flag.
    is_payload: Box<[bool]>,
}

impl Writer {
    /// For `capacity` lines, a power of two and at least four times the longest record.
    pub(crate) fn new(capacity: usize) -> Self {
        let next = Cursor { at: 0, capacity: capacity as u64 };
        Self { next, returned: 0, claimed: 0, is_payload: vec![false; capacity].into() }
    }

    /// The first line for a record of `lines`, if there is room.
    #[inline(always)]
    pub(crate) fn reserve(&mut self, words: &impl Words, lines: usize) -> Option<usize> {
        // The line after the record must be free too, since `publish` may clear its flag.
        let needed = self.next.after(lines).at + 1;
        if needed > self.returned.wrapping_add(self.next.capacity) {
            // Pairs with the release in `Reader::advance`: the reader is done with those lines.
            self.returned = words.load_returned(Acquire);
            if needed > self.returned.wrapping_add(self.next.capacity) {
                return None;
            }
        }
        Some(self.next.line())
    }

    /// Those of the next `lines` that are known to be free, and were not given before.
    #[inline]
    pub(crate) fn claim(&mut self, lines: usize) -> impl Iterator<Item = usize> + use<> {
        let (next, from) = (self.next, self.claimed.max(self.next.at));
        self.claimed =
            (next.at + lines as u64).min(self.returned.wrapping_add(next.capacity)).max(from);
        (from..self.claimed).map(move |at| Cursor { at, ..next }.line())
    }

    /// Hands over the record that was reserved and filled. `value` has 31 bits.
    #[inline(always)]
    pub(crate) fn publish(&mut self, words: &impl Words, lines: usize, value: u32) {
        let (this, next) = (self.next, self.next.after(lines));
        if lines > 1 {
            let end = this.line() + (next.at - this.at) as usize;
            self.is_payload[this.line() + 1..end].fill(true);
        }
        if std::mem::take(&mut self.is_payload[next.line()]) {
            words.store_flag(next.line(), next.lap() ^ LAP, Relaxed);
        }
        // Pairs with the acquire in `Reader::peek`.
        words.store_flag(this.line(), value | this.lap(), Release);
        self.next = next;
    }
}

pub(crate) struct Reader {
    next: Cursor,
    returned: u64,
}

impl Reader {
    pub(crate) fn new(capacity: usize) -> Self {
        Self { next: Cursor { at: 0, capacity: capacity as u64 }, returned: 0 }
    }

    /// Where the next record will start.
    #[inline]
    pub(crate) fn line(&self) -> usize {
        self.next.line()
    }

    /// The next record's first line and value, if it is there.
    #[inline]
    pub(crate) fn peek(&self, words: &impl Words) -> Option<(usize, u32)> {
        // Pairs with the release in `Writer::publish`.
        let flag = words.load_flag(self.next.line(), Acquire);
        (flag & LAP == self.next.lap()).then_some((self.next.line(), flag & !LAP))
    }

    /// Passes a record of `lines`. Says whether credits went back, which the writer may wait for.
    #[inline(always)]
    pub(crate) fn advance(&mut self, words: &impl Words, lines: usize) -> bool {
        self.next = self.next.after(lines);
        let is_due = self.next.at - self.returned >= self.next.capacity / 4;
        if is_due {
            self.returned = self.next.at;
            // Pairs with the acquire in `Writer::reserve`.
            words.store_returned(self.returned, Release);
        }
        is_due
    }
}
