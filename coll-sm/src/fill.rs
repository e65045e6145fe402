//! Filling pool slots with the kind of store that is faster just now.
//!
//! A slot was last read by another core. If that core shares a cache with this one, ordinary
//! stores win. If not, each must first take its line back, and streaming stores are several times
//! as fast. A virtual machine's cores move, so the kind in use is timed all along, and now and then
//! the other kind is tried on the start of a copy.

use std::ops::Range;

use coll_core::memory::{Stores, copy};

use crate::geometry::POOL_BYTES;

/// What the other kind is tried on. A shorter copy is over before its stores are, so it is not timed.
const PROBE: usize = 8 << 10;
/// The bytes between two probes.
const PERIOD: usize = 1 << 20;

const KINDS: [Stores; 2] = [Stores::Cached, Stores::Streaming];

pub(crate) struct Filler {
    /// The bytes left before the next probe. The first waits until the pool's pages are all there.
    left: usize,
    /// Ticks for each KiB of each of `KINDS`, lately. Zero until it has been timed.
    paces: [u64; 2],
    /// The best pace that streaming has had.
    best: u64,
}

impl Filler {
    pub(crate) fn new() -> Self {
        Self { left: POOL_BYTES, paces: [0; 2], best: u64::MAX }
    }

    /// # Safety
    /// As for [`copy`].
    #[inline]
    pub(crate) unsafe fn fill(&mut self, from: *const u8, slot: *mut u8, len: usize) {
        // SAFETY: as the caller promises, and the parts lie within `len`.
        let copy = |part: Range<usize>, stores| unsafe {
            copy(from.add(part.start), slot.add(part.start), part.len(), stores);
        };
        self.run(len, copy, ticks);
    }

    #[inline]
    fn run(&mut self, len: usize, copy: impl Fn(Range<usize>, Stores), clock: impl Fn() -> u64) {
        let [cached, streaming] = self.paces;
        // Streaming sends the reader to main memory, so it must save about what that costs. A slow
        // source adds alike to both paces, and so does not count.
        let kind = usize::from(cached.saturating_sub(streaming) > self.best);
        self.left = self.left.saturating_sub(len);
        if len < PROBE || (self.left > 0 && streaming == 0) {
            return copy(0..len, KINDS[kind]);
        }
        // Probes are few, so each counts for more.
        let mut timed = |part: Range<usize>, kind: usize, inertia: u64| {
            let (began, kibibytes) = (clock(), part.len() as u64 >> 10);
            copy(part, KINDS[kind]);
            let (pace, sample) = (&mut self.paces[kind], clock().wrapping_sub(began) / kibibytes);
            // An interrupt can spoil a time by any amount.
            let sample = sample.min(if *pace == 0 { u32::MAX.into() } else { 3 * *pace });
            *pace = if *pace == 0 { sample } else { (inertia * *pace + sample) / (inertia + 1) };
        };
        let probed = if self.left == 0 { PROBE } else { 0 };
        if probed > 0 {
            timed(0..probed, 1 - kind, 1);
            self.left = PERIOD;
        }
        match len - probed {
            PROBE.. => timed(probed..len, kind, 3),
            _ => copy(probed..len, KINDS[kind]),
        }
        self.best = self.best.min(self.paces[1]);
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

    /// The share of streamed bytes among `total`, in copies of `len`, where each KiB takes the
    /// ticks of its kind.
    fn streamed(filler: &mut Filler, (len, total): (usize, usize), ticks: [u64; 2]) -> f64 {
        let (now, count) = (Cell::new(0), Cell::new(0));
        for _ in 0..total / len {
            let done = Cell::new(0);
            let copy = |part: Range<usize>, stores| {
                let is_streamed = usize::from(stores == Stores::Streaming);
                assert_eq!(done.replace(part.end), part.start);
                count.set(count.get() + is_streamed * part.len());
                now.set(now.get() + ticks[is_streamed] * part.len() as u64 / 1024);
            };
            filler.run(len, copy, || now.get());
            assert_eq!(done.get(), len);
        }
        count.get() as f64 / total as f64
    }

    #[test]
    fn the_kind_of_store_follows_the_cores_as_they_move() {
        for len in [PROBE, PROBE + 100, 64 << 10] {
            let (mut filler, run) = (Filler::new(), (len, 128 << 20));
            assert!(streamed(&mut filler, run, [50, 100]) < 0.05);
            assert!(streamed(&mut filler, run, [500, 100]) > 0.95);
            assert!(streamed(&mut filler, run, [750, 450]) > 0.95);
            assert!(streamed(&mut filler, run, [130, 100]) < 0.05);
        }
    }

    #[test]
    fn the_page_faults_of_a_new_pool_do_not_decide() {
        let (mut filler, len) = (Filler::new(), 16 << 10);
        assert_eq!(streamed(&mut filler, (len, POOL_BYTES - len), [3000, 3000]), 0.0);
        assert!(streamed(&mut filler, (len, PERIOD), [500, 100]) > 0.95);
    }

    #[test]
    fn one_spoiled_time_changes_nothing() {
        let (mut filler, len) = (Filler::new(), 16 << 10);
        streamed(&mut filler, (len, 4 * PERIOD), [100, 100]);
        streamed(&mut filler, (len, len), [1 << 40, 100]);
        assert_eq!(streamed(&mut filler, (len, 8 * len), [100, 100]), 0.0);
    }
}
