//! Filling pool slots with the kind of store that is faster just now.
//!
//! A slot was last read by another core. If that core shares a cache with this one, ordinary
//! stores win. If not, each must first take its line back, and streaming stores are two or three
//! times as fast. A virtual machine's cores move, so now and then a copy of each kind is timed.

use coll_core::memory::{Stores, copy};

/// Shorter copies are over before their stores are, so their time says nothing.
const TIMED_FROM: usize = 8 << 10;
/// The bytes between two trials.
const PERIOD: usize = 4 << 20;
/// The timed copies of a trial, which alternate between the two kinds.
const TRIAL: usize = 8;

pub(crate) struct Filler {
    stores: Stores,
    /// The bytes left before the next trial.
    left: usize,
    /// The copies made in this trial.
    timed: usize,
    /// Their ticks for each KiB, cached ones first.
    times: [[u64; TRIAL / 2]; 2],
}

impl Filler {
    pub(crate) fn new() -> Self {
        Self { stores: Stores::Cached, left: 0, timed: 0, times: Default::default() }
    }

    /// # Safety
    /// As for [`copy`].
    #[inline]
    pub(crate) unsafe fn fill(&mut self, from: *const u8, slot: *mut u8, len: usize) {
        // SAFETY: as the caller promises.
        self.run(len, |stores| unsafe { copy(from, slot, len, stores) }, ticks);
    }

    #[inline]
    fn run(&mut self, len: usize, copy: impl FnOnce(Stores), clock: impl Fn() -> u64) {
        if self.left > 0 || len < TIMED_FROM {
            self.left = self.left.saturating_sub(len);
            return copy(self.stores);
        }
        let (kind, began) = (self.timed % 2, clock());
        copy([Stores::Cached, Stores::Streaming][kind]);
        self.times[kind][self.timed / 2] = clock().wrapping_sub(began) / (len >> 10) as u64;
        self.timed += 1;
        if self.timed == TRIAL {
            // The second best of each, since a page fault or an interrupt spoils a time.
            let [cached, streaming] = self.times.map(|mut times| *times.select_nth_unstable(1).1);
            // Streaming must win clearly, since it sends the reader to main memory.
            let streams = cached > streaming + streaming / 4;
            self.stores = if streams { Stores::Streaming } else { Stores::Cached };
            (self.left, self.timed) = (PERIOD, 0);
        }
    }
}

/// Only x86-64 has streaming stores here. Elsewhere all times are alike.
fn ticks() -> u64 {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has the counter.
    return unsafe { std::arch::x86_64::_rdtsc() };
    #[cfg(not(target_arch = "x86_64"))]
    0
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    /// The share of streamed copies among many, where a cached one takes `cached` ticks for each
    /// KiB, and a streamed one 100.
    fn streamed(filler: &mut Filler, cached: u64) -> f64 {
        let (now, count, copies) = (Cell::new(0), Cell::new(0), 10_000);
        for _ in 0..copies {
            let copy = |stores| {
                count.set(count.get() + u32::from(stores == Stores::Streaming));
                now.set(now.get() + 16 * if stores == Stores::Cached { cached } else { 100 });
            };
            filler.run(16 << 10, copy, || now.get());
        }
        f64::from(count.get()) / f64::from(copies)
    }

    #[test]
    fn the_kind_of_store_follows_the_cores_as_they_move() {
        let mut filler = Filler::new();
        assert!(streamed(&mut filler, 50) < 0.05);
        assert!(streamed(&mut filler, 300) > 0.95);
        assert!(streamed(&mut filler, 110) < 0.05);
    }
}
