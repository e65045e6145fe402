//! The owner's book-keeping for its pool: which units are free, and who still reads the others.
//!
//! A slot is a run of units, named by its first. A reader gives it back by flipping that unit's
//! bit in a set that it alone writes, so slots return in any order, with no atomic update. A
//! slot that was [lent](crate::hand_back) may instead come home with a message in it.

use coll_core::TeamId;
use coll_core::transfer::ids;
use smallvec::SmallVec;

pub(crate) const UNIT: usize = 2 << 10;
pub(crate) const WORDS: usize = 5;
pub(crate) const UNITS: usize = WORDS * 64;
/// The most that one team holds, so that a stalled one leaves room for the others.
const TEAM_UNITS: usize = UNITS * 7 / 8;

/// The most that is lent. The rest can never fill with what peers send, and holds any fragment.
pub(crate) const LENT_UNITS: usize = UNITS * 3 / 5;

/// A set of units.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Units(pub(crate) [u64; WORDS]);

impl Units {
    /// Flips a unit, and returns its word's number and new value.
    #[inline]
    pub(crate) fn flip(&mut self, unit: usize) -> (usize, u64) {
        self.0[unit / 64] ^= 1 << (unit % 64);
        (unit / 64, self.0[unit / 64])
    }

    fn flip_run(&mut self, mut from: usize, len: usize) {
        let end = from + len;
        while from < end {
            let bits = (end - from).min(64 - from % 64);
            self.0[from / 64] ^= (u64::MAX >> (64 - bits)) << (from % 64);
            from += bits;
        }
    }

    /// The first unit from `from` on that is in the set, or not in it; else `UNITS`.
    fn next(&self, mut from: usize, member: bool) -> usize {
        while from < UNITS {
            let word = if member { self.0[from / 64] } else { !self.0[from / 64] };
            match word >> (from % 64) {
                0 => from = (from / 64 + 1) * 64,
                rest => return from + rest.trailing_zeros() as usize,
            }
        }
        UNITS
    }

    /// The first run of `len` units outside the set.
    fn gap(&self, len: usize) -> Option<usize> {
        let mut from = self.next(0, false);
        while from + len <= UNITS {
            let end = self.next(from, true);
            if end - from >= len {
                return Some(from);
            }
            from = self.next(end, false);
        }
        None
    }
}

/// The slots that one peer reads.
#[derive(Default)]
pub(crate) struct HeldSlots {
    open: Units,
    /// What the peer's set will be once it has given them all back.
    settled: Units,
}

impl HeldSlots {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.open == Units::default()
    }

    /// Whether the peer has this slot already.
    pub(crate) fn has(&self, slot: usize) -> bool {
        self.open.0[slot / 64] & 1 << (slot % 64) != 0
    }

    pub(crate) fn settled(&self) -> Units {
        self.settled
    }
}

#[derive(Clone, Copy)]
struct Slot {
    /// The team that it counts against, until it has come home.
    team: Option<TeamId>,
    units: usize,
    readers: usize,
    is_lent: bool,
}

pub(crate) struct Pool {
    used: Units,
    /// Free units that their owner was the last to read.
    warm: Units,
    slots: Box<[Option<Slot>]>,
    by_team: SmallVec<[(TeamId, usize); 8]>,
    /// The units of the slots that are lent, or have come home and are still being read.
    lent: usize,
}

impl Pool {
    pub(crate) fn new() -> Self {
        let (none, slots) = (Units::default(), vec![None; UNITS].into());
        Self { used: none, warm: none, slots, by_team: SmallVec::new(), lent: 0 }
    }

    /// Whether a message could get a slot if the pool were empty.
    pub(crate) fn could_hold(len: usize) -> bool {
        len <= TEAM_UNITS * UNIT
    }

    #[inline]
    pub(crate) fn held_by(&self, team: TeamId) -> usize {
        self.by_team.iter().find(|entry| entry.0 == team).map_or(0, |entry| entry.1)
    }

    /// Whether a slot for `len` bytes could start at this unit.
    #[inline]
    pub(crate) fn is_free(&self, first: usize, len: usize) -> bool {
        self.used.next(first, true) >= first + len.div_ceil(UNIT)
    }

    /// A slot for `len` bytes `among` so many first units, to be shared at once.
    pub(crate) fn take(&mut self, team: TeamId, len: usize, among: usize) -> Option<usize> {
        self.take_outside(self.used, team, len, among)
    }

    /// The same, but of no warm unit.
    #[inline]
    pub(crate) fn take_cold(&mut self, team: TeamId, len: usize, among: usize) -> Option<usize> {
        let barred = Units(std::array::from_fn(|word| self.used.0[word] | self.warm.0[word]));
        self.take_outside(barred, team, len, among)
    }

    /// The same, but of warm units alone.
    #[inline]
    pub(crate) fn take_warm(&mut self, team: TeamId, len: usize) -> Option<usize> {
        self.take_outside(Units(self.warm.0.map(|word| !word)), team, len, UNITS)
    }

    fn take_outside(
        &mut self,
        barred: Units,
        team: TeamId,
        len: usize,
        among: usize,
    ) -> Option<usize> {
        let units = len.div_ceil(UNIT);
        let slot = barred.gap(units).filter(|slot| slot + units <= among)?;
        match self.by_team.iter_mut().find(|entry| entry.0 == team) {
            Some(entry) if entry.1 + units <= TEAM_UNITS => entry.1 += units,
            None if units <= TEAM_UNITS => self.by_team.push((team, units)),
            _ => return None,
        }
        self.used.flip_run(slot, units);
        (0..WORDS).for_each(|word| self.warm.0[word] &= !self.used.0[word]);
        self.slots[slot] = Some(Slot { team: Some(team), units, readers: 0, is_lent: false });
        Some(slot)
    }

    /// Lets the one reader of a slot keep it, unless too much is lent.
    #[inline]
    pub(crate) fn lend(&mut self, slot: usize) -> bool {
        let slot = self.slots[slot].as_mut().expect("the slot was taken");
        slot.is_lent = self.lent + slot.units <= LENT_UNITS;
        self.lent += if slot.is_lent { slot.units } else { 0 };
        slot.is_lent
    }

    #[inline]
    pub(crate) fn share(&mut self, slot: usize, held: &mut HeldSlots) {
        self.slots[slot].as_mut().expect("the slot was taken").readers += 1;
        held.open.flip(slot);
        held.settled.flip(slot);
    }

    /// Whether any number is that of a slot which is lent to this peer, and holds `len` bytes.
    #[inline]
    pub(crate) fn has_lent(&self, held: &HeldSlots, slot: usize, len: usize) -> bool {
        let is_fit = |it: Slot| it.is_lent && len <= it.units * UNIT && held.has(slot);
        self.slots.get(slot).is_some_and(|it| it.is_some_and(is_fit))
    }

    /// Takes back a slot that a peer [has been lent](Self::has_lent), until it is [freed](Self::free).
    #[inline]
    pub(crate) fn come_home(&mut self, held: &mut HeldSlots, slot: usize) {
        held.open.flip(slot);
        held.settled.flip(slot);
        self.discharge(slot);
    }

    /// Ends the readings that a peer's set, `given_back`, shows to be over.
    pub(crate) fn reclaim(&mut self, held: &mut HeldSlots, given_back: Units) {
        for word in 0..WORDS {
            let over = held.open.0[word] & !(held.settled.0[word] ^ given_back.0[word]);
            held.open.0[word] ^= over;
            for first in ids(over).map(|bit| word * 64 + bit) {
                let slot = self.slots[first].as_mut().expect("the slot was shared");
                slot.readers -= 1;
                if slot.readers == 0 {
                    self.discharge(first);
                    self.free(first, false);
                }
            }
        }
    }

    fn discharge(&mut self, first: usize) {
        let slot = self.slots[first].as_mut().expect("the slot was taken");
        let team = slot.team.take();
        let nth = self.by_team.iter().position(|entry| Some(entry.0) == team);
        let nth = nth.expect("a team holds the slot");
        self.by_team[nth].1 -= slot.units;
        if self.by_team[nth].1 == 0 {
            self.by_team.swap_remove(nth);
        }
    }

    /// Frees a slot that no team holds. It `is_warm` if the owner has just read it.
    #[inline]
    pub(crate) fn free(&mut self, first: usize, is_warm: bool) {
        let Slot { units, is_lent, .. } = self.slots[first].take().expect("the slot was taken");
        self.used.flip_run(first, units);
        self.lent -= if is_lent { units } else { 0 };
        if is_warm {
            self.warm.flip_run(first, units);
        }
    }
}

#[cfg(test)]
mod tests;
