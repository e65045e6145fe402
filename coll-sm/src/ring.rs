//! A ring of cache lines with one writer and one reader, which holds records of whole lines.
//!
//! A record's first line starts with a flag, so that the news of a small message and the message
//! itself cross between cores together. The flag's top bit flips with each lap. A record never
//! wraps: one that starts near the end runs on into spare lines, and the next starts a new lap.
//!
//! The ring's slot credits are its free lines. The reader gives them back in batches, by a counter
//! that needs no credit, and the writer looks at that only when it seems to have run out.

use std::ops::Range;
use std::sync::atomic::Ordering::{self, Acquire, Relaxed, Release};

const LAP: u32 = 1 << 31;

/// The shared words of a ring, all zero at first. A trait, so that loom can stand in for memory.
pub(crate) trait Words {
    fn load_flag(&self, line: usize, order: Ordering) -> u32;
    fn store_flag(&self, line: usize, value: u32, order: Ordering);
    fn load_returned(&self, order: Ordering) -> u64;
    fn store_returned(&self, value: u64, order: Ordering);
}

/// A position in a ring.
struct Cursor {
    line: usize,
    /// The top bit of a flag that is written in this lap.
    lap: u32,
    /// The lines of all earlier laps. At 64 bits, that never wraps.
    before: u64,
    capacity: usize,
}

impl Cursor {
    fn new(capacity: usize) -> Self {
        Self { line: 0, lap: LAP, before: 0, capacity }
    }

    /// Starts a new lap, if it has come to the end of this one.
    fn wrap(&mut self) {
        if self.line >= self.capacity {
            (self.line, self.lap) = (0, self.lap ^ LAP);
            self.before += self.capacity as u64;
        }
    }
}

pub(crate) struct Writer {
    next: Cursor,
    /// The lines of this lap are known to be free up to here.
    free_to: usize,
    /// The reader's counter, as last seen.
    returned: u64,
    /// The lines that start with payload, which could pass for a flag.
    is_payload: Box<[bool]>,
}

impl Writer {
    /// For `capacity` lines, a power of two and at least four times the longest record.
    pub(crate) fn new(capacity: usize) -> Self {
        let is_payload = vec![false; capacity].into();
        Self { next: Cursor::new(capacity), free_to: capacity, returned: 0, is_payload }
    }

    /// The first line for a record of `lines`, if there is room.
    #[inline(always)]
    pub(crate) fn reserve(&mut self, words: &impl Words, lines: usize) -> Option<usize> {
        // The line after the record must be free too, since `publish` may clear its flag.
        (self.next.line + lines < self.free_to || self.finds_room(words, lines))
            .then_some(self.next.line)
    }

    #[inline(never)]
    fn finds_room(&mut self, words: &impl Words, lines: usize) -> bool {
        let Cursor { line, before, capacity, .. } = self.next;
        let needed = before + (line + lines).min(capacity) as u64 + 1;
        if needed > self.returned.wrapping_add(capacity as u64) {
            // Pairs with the release in `Reader::give_back`: the reader is done with those lines.
            self.returned = words.load_returned(Acquire);
        }
        self.count_free();
        needed <= self.returned.wrapping_add(capacity as u64)
    }

    fn count_free(&mut self) {
        let Cursor { before, capacity, .. } = self.next;
        let free = self.returned.wrapping_add(capacity as u64).saturating_sub(before);
        self.free_to = free.min(capacity as u64) as usize;
    }

    /// The next line, if a record of one line can go there with nothing more than [`hand_over`].
    ///
    /// [`hand_over`]: Self::hand_over
    #[inline(always)]
    pub(crate) fn reserve_one(&self) -> Option<usize> {
        let line = self.next.line;
        // SAFETY: `free_to` is at most the capacity.
        (line + 1 < self.free_to && !unsafe { *self.is_payload.get_unchecked(line + 1) })
            .then_some(line)
    }

    /// Those of the next `lines` that are known to be free.
    #[inline]
    pub(crate) fn ahead(&self, lines: usize) -> Range<usize> {
        self.next.line..self.free_to.min(self.next.line + lines)
    }

    /// Hands over the record that was reserved and filled. `value` has 31 bits.
    #[inline(always)]
    pub(crate) fn publish(&mut self, words: &impl Words, lines: usize, value: u32) {
        let Cursor { line, lap, capacity, .. } = self.next;
        let end = (line + lines).min(capacity);
        // Most records have too few lines for a call of `memset` to pay.
        match &mut self.is_payload[line + 1..end] {
            [] => {}
            [only] => *only = true,
            more => more.fill(true),
        }
        let (next, stale) = if end == capacity { (0, lap) } else { (end, lap ^ LAP) };
        if std::mem::take(&mut self.is_payload[next]) {
            words.store_flag(next, stale, Relaxed);
        }
        self.hand_over(words, line, lines, value);
        if end == capacity {
            self.next.wrap();
            self.count_free();
        }
    }

    #[inline(always)]
    pub(crate) fn hand_over(&mut self, words: &impl Words, line: usize, lines: usize, value: u32) {
        self.next.line = line + lines;
        // Pairs with the acquire in `Reader::value`.
        words.store_flag(line, value | self.next.lap, Release);
    }
}

pub(crate) struct Reader {
    next: Cursor,
    /// Once it has come to this line, credits go back.
    due_at: usize,
}

impl Reader {
    pub(crate) fn new(capacity: usize) -> Self {
        Self { next: Cursor::new(capacity), due_at: capacity / 4 }
    }

    /// Where the next record will start.
    #[inline(always)]
    pub(crate) fn line(&self) -> usize {
        self.next.line
    }

    /// The next record's value if it is there, and else a number of more than 31 bits.
    #[inline(always)]
    pub(crate) fn value(&self, words: &impl Words) -> u32 {
        // Pairs with the release in `Writer::hand_over`.
        words.load_flag(self.next.line, Acquire) ^ self.next.lap
    }

    /// The next record's first line and value, if it is there.
    #[inline(always)]
    pub(crate) fn peek(&self, words: &impl Words) -> Option<(usize, u32)> {
        Some((self.next.line, self.value(words))).filter(|&(_, value)| value < LAP)
    }

    /// Passes a record of `lines`. Says whether credits went back, which the writer may wait for.
    #[inline(always)]
    pub(crate) fn advance(&mut self, words: &impl Words, lines: usize) -> bool {
        self.next.line += lines;
        let is_due = self.next.line >= self.due_at;
        if is_due {
            self.give_back(words);
        }
        is_due
    }

    #[cold]
    fn give_back(&mut self, words: &impl Words) {
        self.next.wrap();
        let Cursor { line, before, capacity, .. } = self.next;
        self.due_at = (line + capacity / 4).min(capacity);
        // Pairs with the acquire in `Writer::finds_room`.
        words.store_returned(before + line as u64, Release);
    }
}
