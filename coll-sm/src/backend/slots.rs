//! Messages in pool slots: finding a slot and filling it, reading one, and letting go of it.

use std::mem::MaybeUninit;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::fence;

use coll_core::backend::{Header, Usage};
use coll_core::memory::{self, Stores};

use super::SharedMemory;
use super::peers::Peer;
use crate::clock;
use crate::fill::{self, Filler};
use crate::hand_back::KEPT;
use crate::policy::{IMPOSSIBLE, LONG, Probe};
use crate::pool::{UNIT, UNITS};
use crate::record::{LINE, Reference};

/// The most that one payload's copies take, where each reader gets its own.
const MOST_COPIED: usize = 192 << 10;
/// A message that would fit the ring takes a cold slot only among so many first units, and none
/// if its team would then hold more. So small messages to a rank that does not read them cannot fill the pool.
pub(super) const SHORT_UNITS: usize = UNITS / 4;
/// Slots are reclaimed before any past so many units is taken, so that few lines and pages are in use.
const NEAR_UNITS: usize = 64;
/// After so many slots could not be lent, those that idle peers keep are recalled.
const RECALL_AFTER: u32 = 64;
/// What the kernel's copy is timed on.
const KERNEL_PROBE: usize = 64 << 10;
/// In a token: the slot has come home. Below it lie a lent slot's units, and the slot.
const HOME: u64 = 1 << 31;

/// Where a slot is from.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Origin {
    /// The receiver's pool.
    Claimed,
    Warm,
    Cold,
}

/// What a copy into a slot is timed for.
enum Timing<'a> {
    None,
    /// So many of its first bytes are.
    Probe(Probe, usize),
    Filler(&'a mut Filler),
}

impl SharedMemory {
    /// Sends a message in a slot, if there is one. Gives that, if other readers can share it.
    ///
    /// # Safety
    /// The payload must be readable, and the ring must have room for one line.
    #[inline(never)]
    pub(super) unsafe fn write_pooled(
        &mut self,
        index: usize,
        header: &Header,
        (data, len): (*const u8, usize),
        Usage { readers, .. }: Usage,
    ) -> Option<Option<usize>> {
        // SAFETY: as the caller promises, and the slot has room.
        unsafe {
            let write = |into, stores, timing: Timing<'_>| fill((data, len), into, stores, timing);
            self.write_slot(index, header, (len, readers, true), write)
        }
    }

    /// Sends a message that `fill` writes into its slot, if there is one. Its copy says nothing of
    /// the caches, so it is never a probe.
    ///
    /// # Safety
    /// `fill` must write at most `len` bytes.
    pub(super) unsafe fn write_filled(
        &mut self,
        index: usize,
        header: &Header,
        len: usize,
        fill: &mut dyn FnMut(*mut u8, Stores),
    ) -> bool {
        let peer = &mut self.peers[index];
        self.latest_slot = None;
        let write = |into, stores, _: Timing<'_>| {
            fill(into, stores);
            None
        };
        // SAFETY: as the caller promises, and the line is reserved first.
        peer.writer.reserve(&peer.outward, 1).is_some()
            && unsafe { self.write_slot(index, header, (len, 1, false), write) }.is_some()
    }

    /// `write` gets the slot, which is this rank's alone until the record is written, and gives the
    /// pace of a probe.
    #[inline(always)]
    unsafe fn write_slot(
        &mut self,
        index: usize,
        header: &Header,
        (len, readers, may_probe): (usize, u16, bool),
        write: impl FnOnce(*mut u8, Stores, Timing<'_>) -> Option<u32>,
    ) -> Option<Option<usize>> {
        let (peer, class) = (&mut self.peers[index], usize::from(len >= LONG));
        let (policy, is_two_way) = (&mut peer.policies[class], peer.unanswered > 0);
        let probe = if may_probe { policy.probe(len) } else { None };
        let is_alone = readers <= 1
            || (is_two_way
                && usize::from(readers) * len <= MOST_COPIED
                && policy.copies_for_each(readers)
                && header.is_of_an_exchange());
        let hands_back = policy.hands_back();
        let wants_warm = probe.map_or(hands_back, |(probe, _)| probe.is_warm());
        let claimed = (wants_warm && is_alone)
            .then(|| peer.keeper.claim(peer.inward.entries(), len.div_ceil(UNIT)));
        let (slot, origin) = match claimed.flatten() {
            Some(slot) => (slot, Origin::Claimed),
            None if len <= self.inline_bytes
                && self.pool.held_by(header.team()) + len.div_ceil(UNIT) > SHORT_UNITS
                && !self.reclaims_for(header, len) =>
            {
                return None;
            }
            None => match wants_warm.then(|| self.pool.take_warm(header.team(), len)).flatten() {
                Some(slot) => (slot, Origin::Warm),
                None => (self.take_cold(header, len, probe.is_some())?, Origin::Cold),
            },
        };
        let peer = &mut self.peers[index];
        let pool = if origin == Origin::Claimed { peer.pool } else { self.pool_memory };
        let into = pool.wrapping_add(slot * UNIT);
        let mut reference = Reference::new(slot, origin == Origin::Claimed);
        let stores = peer.policies[class].stores(origin != Origin::Cold);
        let timed = probe.and_then(|(probe, timed)| match probe.is_kernel() {
            true => self.suits_the_kernel(header, len, readers).then_some((probe, KERNEL_PROBE)),
            false => (probe.is_warm() == (origin != Origin::Cold)).then_some((probe, timed)),
        });
        let timing = match (timed, &mut self.filler) {
            (Some((probe, bytes)), _) => Timing::Probe(probe, bytes),
            (None, Some(filler)) if origin == Origin::Cold && len >= fill::PROBE => {
                Timing::Filler(filler)
            }
            _ => Timing::None,
        };
        let pace = write(into, stores, timing);
        let Peer { policies, outward, unanswered, .. } = &mut self.peers[index];
        match probe {
            Some((probe, _)) => policies[class].probed(probe, pace, outward.answers(class)),
            None if may_probe => policies[class].sent(outward.answers(class)),
            None => {}
        }
        timed.into_iter().for_each(|(probe, timed)| reference.make_probe(probe, timed));
        *unanswered = unanswered.saturating_sub(1);
        if origin != Origin::Claimed {
            // The slot of a cold probe must stay cold for the next.
            let is_cold_probe = timed.is_some() && origin == Origin::Cold;
            let is_lent = is_alone && is_two_way && !is_cold_probe && self.lend(slot, hands_back);
            reference.lent_units = if is_lent { len.div_ceil(UNIT) as u16 } else { 0 };
            self.pool.share(slot, &mut self.peers[index].held);
        }
        self.write_reference(index, header, reference, len);
        if origin == Origin::Claimed {
            let peer = &self.peers[index];
            peer.keeper.end_claim(peer.inward.entries());
        } else if !is_two_way && origin == Origin::Cold && len <= self.inline_bytes {
            self.claim_next(slot, len);
        }

        Some((origin != Origin::Claimed && !is_alone).then_some(slot))
    }

    /// Takes the lines of the slot that a like message will get from their last reader, so that the
    /// receiver of that message need not wait for it.
    fn claim_next(&self, slot: usize, len: usize) {
        let next = slot + len.div_ceil(UNIT);
        if self.pool.is_free(next, len) {
            let start = self.pool_memory.wrapping_add(next * UNIT);
            (0..len).step_by(LINE).for_each(|at| memory::will_write(start.wrapping_add(at)));
        }
    }

    /// A probe is to find a slot as steady traffic would: one that a peer has read lately.
    fn take_cold(&mut self, header: &Header, len: usize, is_probe: bool) -> Option<usize> {
        let (team, is_short) = (header.team(), len <= self.inline_bytes);
        let among = if is_short { SHORT_UNITS } else { UNITS };
        let near = among.min(NEAR_UNITS.max(4 * len.div_ceil(UNIT)));
        let mut slot = (!is_probe).then(|| self.pool.take_cold(team, len, near)).flatten();
        if slot.is_none() {
            self.reclaim();
            slot = self.pool.take_cold(team, len, among);
        }
        slot = slot.or_else(|| self.pool.take(team, len, among));
        if slot.is_none() && !is_short {
            self.recall();
            slot = self.pool.take(team, len, among);
        }
        slot
    }

    /// Whether a team can hold one more short message, once it has what peers have given back.
    #[cold]
    fn reclaims_for(&mut self, header: &Header, len: usize) -> bool {
        self.reclaim();
        self.pool.held_by(header.team()) + len.div_ceil(UNIT) <= SHORT_UNITS
    }

    /// Says whether a slot may change hands. Room for that is made only if it `matters`.
    #[inline]
    fn lend(&mut self, slot: usize, matters: bool) -> bool {
        self.pool.lend(slot) || matters && self.lend_after_all(slot)
    }

    #[cold]
    fn lend_after_all(&mut self, slot: usize) -> bool {
        self.unlent += 1;
        if self.unlent.is_multiple_of(RECALL_AFTER) {
            self.recall();
        }
        self.reclaim();
        self.pool.lend(slot)
    }

    /// Frees the slots that peers have given back.
    fn reclaim(&mut self) {
        for peer in self.peers.iter_mut().filter(|peer| !peer.held.is_empty()) {
            self.pool.reclaim(&mut peer.held, peer.outward.slots_given_back());
        }
    }

    /// Frees the slots that peers keep, and those that the gone ones can no longer write.
    fn recall(&mut self) {
        for Peer { set_aside, outward, link, .. } in self.peers.iter_mut() {
            let identity = &self.sleeper.segment.bell(link.index()).identity;
            if let Some(slot) =
                set_aside.take_if(|_| outward.entries().close().is_none() || identity.is_dead())
            {
                self.pool.free(slot, false);
            }
        }

        for peer in self.peers.iter_mut().filter(|peer| !peer.held.is_empty()) {
            for slot in peer.outward.entries().recall() {
                if self.pool.has_lent(&peer.held, slot, 0) {
                    self.pool.come_home(&mut peer.held, slot);
                    self.pool.free(slot, false);
                }
            }
        }
    }

    /// Frees the slots of a peer that is gone. Its ring must hold no more that are coming home.
    pub(super) fn reclaim_all(&mut self, index: usize) {
        let Peer { held, outward, set_aside, .. } = &mut self.peers[index];
        // It may only have been stopped, and go on with its copy. So that one slot waits for a recall.
        if let Some(slot) =
            outward.entries().close().filter(|&slot| self.pool.has_lent(held, slot, 0))
        {
            self.pool.come_home(held, slot);
            *set_aside = Some(slot);
        }

        self.pool.reclaim(held, held.settled());
        self.latest_slot = None;
    }

    /// Where a record's payload lies, unless the record is corrupt.
    #[inline]
    pub(super) fn locate(
        &self,
        index: usize,
        reference: Reference,
        len: usize,
    ) -> Option<*const u8> {
        let (peer, slot) = (&self.peers[index], usize::from(reference.slot));
        let (pool, fits) = if reference.is_home() {
            (self.pool_memory, self.pool.has_lent(&peer.held, slot, len))
        } else {
            (peer.pool, slot + len.div_ceil(UNIT).max(reference.lent_units.max(1).into()) <= UNITS)
        };
        fits.then(|| pool.wrapping_add(slot * UNIT).cast_const())
    }

    /// Takes in a record that has been [located](Self::locate), and gives its token.
    #[inline]
    pub(super) fn accept(&mut self, index: usize, reference: Reference) -> u64 {
        let (peer, slot) = (&mut self.peers[index], reference.slot);
        peer.unanswered = (peer.unanswered + 1).min(KEPT as u8);
        if reference.is_home() {
            self.pool.come_home(&mut peer.held, slot.into());
            return HOME | u64::from(slot);
        }
        u64::from(reference.lent_units) << 16 | u64::from(slot)
    }

    #[inline]
    pub(super) fn release_slot(&mut self, index: usize, token: u64) {
        let (peer, slot) = (&mut self.peers[index], token as u16);
        if token & HOME != 0 {
            return self.pool.free(slot.into(), true);
        }
        let given_back = match (token >> 16) as u16 {
            0 => Some(slot.into()),
            units => peer.keeper.keep(peer.inward.entries(), slot, units),
        };
        if let Some(slot) = given_back {
            peer.inward.give_slots_back(peer.given_back.flip(slot));
        }
        // The owner may be asleep until it can have a slot, even by recalling one.
        self.touch(index);
    }

    /// Times the reading of a probe, which has been located, and answers its writer.
    #[cold]
    pub(super) fn answer_probe(
        &mut self,
        index: usize,
        reference: Reference,
        (data, len): (*const u8, usize),
    ) {
        let Some((probe, timed)) = reference.probe() else { return };
        let (peer, timed) = (&self.peers[index], timed.min(len).min(KERNEL_PROBE));
        // This also brings the room into the cache.
        self.probe_room.clear();
        self.probe_room.resize(timed, MaybeUninit::new(0));
        let (into, began) = (self.probe_room.as_mut_ptr().cast(), clock());
        // SAFETY: the slot holds so many bytes, and there is room for them.
        let is_read = unsafe {
            if probe.is_kernel() {
                let writer = &self.sleeper.segment.bell(peer.link.index()).identity;
                let from = writer.pool().wrapping_add(u64::from(reference.slot) * UNIT as u64);
                writer.read(from, into, timed)
            } else {
                memory::copy(data, into, timed, Stores::Cached);
                true
            }
        };
        let pace = is_read.then(|| memory::pace(clock().saturating_sub(began), timed));
        let answer = &peer.inward.answers(usize::from(len >= LONG))[probe.number()];
        answer.store(pace.and_then(|pace| pace.try_into().ok()).unwrap_or(IMPOSSIBLE), Relaxed);
    }
}

/// Copies a payload. If it is a probe, gives the pace of its first bytes.
///
/// # Safety
/// As for [`memory::copy`].
#[inline]
unsafe fn fill(
    (data, len): (*const u8, usize),
    into: *mut u8,
    stores: Stores,
    timing: Timing<'_>,
) -> Option<u32> {
    let Timing::Probe(probe, timed) = timing else {
        // SAFETY: as the caller promises.
        unsafe {
            match timing {
                Timing::Filler(filler) => filler.fill(data, into, len, stores),
                _ => memory::copy(data, into, len, stores),
            }
        }
        return None;
    };
    // Stores count once they have left the core, and earlier ones must not.
    let stamp = || {
        fence(SeqCst);
        clock()
    };
    let began = stamp();
    // SAFETY: as the caller promises, and a probe times no more than its length.
    unsafe { memory::copy(data, into, timed, probe.stores().unwrap_or(stores)) };
    let pace = memory::pace(stamp().saturating_sub(began), timed);
    // SAFETY: as above.
    unsafe { memory::copy(data.add(timed), into.add(timed), len - timed, stores) };
    Some(pace)
}
