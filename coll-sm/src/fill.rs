//! Whether to stream into cold slots, where ranks take turns on the cores.
//!
//! There a slot's last reader may have run on any core, whichever peer the slot is now for. If that
//! core shares no cache with this one, ordinary stores must first take each line back, and are several
//! times as slow as streaming ones. A [policy](crate::policy)'s few probes of one peer miss how often
//! that is so. Instead, the kind of store in use is timed on every long copy, for all peers together,
//! and now and then the other kind is tried on the start of one.

use std::ops::Range;

use coll_core::memory::{Stores, copy};

use crate::clock;
use crate::geometry::POOL_BYTES;

/// What the other kind is tried on. A shorter copy is over before its stores are, so it is not timed.
pub(crate) const PROBE: usize = 8 << 10;
/// The bytes between two probes.
const PERIOD: usize = 1 << 20;

pub(crate) struct Filler {
    /// The bytes left before the next probe. The first waits until the pool's pages are all there.
    left: usize,
    /// Nanoseconds for each KiB of ordinary and of streaming stores, lately. Zero until they are timed.
    paces: [u64; 2],
    /// The best pace that streaming has had.
    best: u64,
}

impl Filler {
    pub(crate) fn new() -> Self {
        Self { left: POOL_BYTES, paces: [0; 2], best: u64::MAX }
    }

    /// Copies by streaming, or else by the stores that a policy has `chosen`.
    ///
    /// # Safety
    /// As for [`copy`].
    #[inline(never)]
    pub(crate) unsafe fn fill(
        &mut self,
        from: *const u8,
        slot: *mut u8,
        len: usize,
        chosen: Stores,
    ) {
        let ordinary = if chosen == Stores::Streaming { Stores::Cached } else { chosen };
        // SAFETY: as the caller promises, and the parts lie within `len`.
        let copy = |part: Range<usize>, kind: usize| unsafe {
            let stores = [ordinary, Stores::Streaming][kind];
            copy(from.add(part.start), slot.add(part.start), part.len(), stores);
        };
        self.run(len, copy, clock);
    }

    /// `copy` gets the place of its kind of store in `paces`. `len` is at least [`PROBE`].
    #[inline]
    fn run(&mut self, len: usize, copy: impl Fn(Range<usize>, usize), clock: impl Fn() -> u64) {
        let [cached, streaming] = self.paces;
        // Streaming sends the reader to main memory, so it must save a good part of its own best time.
        // A slow source adds alike to both paces, and so does not count.
        let kind = usize::from(cached.saturating_sub(streaming) > self.best / 3);
        self.left = self.left.saturating_sub(len);
        if self.left > 0 && streaming == 0 {
            return copy(0..len, kind);
        }
        // Probes are few, so each counts for more.
        let mut timed = |part: Range<usize>, kind: usize, inertia: u64| {
            let (began, kibibytes) = (clock(), part.len() as u64 >> 10);
            copy(part, kind);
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
            _ => copy(probed..len, kind),
        }
        self.best = self.best.min(self.paces[1]);
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    /// The share of streamed bytes among `total`, in copies of `len`, where each KiB takes the
    /// time of its kind.
    fn streamed(filler: &mut Filler, (len, total): (usize, usize), times: [u64; 2]) -> f64 {
        let (now, count) = (Cell::new(0), Cell::new(0));
        for _ in 0..total / len {
            let done = Cell::new(0);
            let copy = |part: Range<usize>, is_streamed: usize| {
                assert_eq!(done.replace(part.end), part.start);
                count.set(count.get() + is_streamed * part.len());
                now.set(now.get() + times[is_streamed] * part.len() as u64 / 1024);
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
            // Each probe halves what is left of the slow times before.
            streamed(&mut filler, (len, 8 * PERIOD), [120, 100]);
            assert!(streamed(&mut filler, run, [120, 100]) < 0.01);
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
        streamed(&mut filler, (len, 4 * PERIOD), [80, 100]);
        streamed(&mut filler, (len, len), [1 << 40, 100]);
        assert_eq!(streamed(&mut filler, (len, 8 * len), [80, 100]), 0.0);
    }
}
