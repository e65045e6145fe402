//! The owner's book-keeping for its pool: which units are free, and who still reads the others.
//!
//! A slot is a run of units, named by its first. A reader gives it back by flipping that unit's
//! bit in a set that it alone writes, so slots return in any order, with no atomic update.

use coll_core::TeamId;
use smallvec::SmallVec;

pub(crate) const UNIT: usize = 2 << 10;
pub(crate) const WORDS: usize = 5;
pub(crate) const UNITS: usize = WORDS * 64;
/// The most that one team holds, so that a stalled one leaves room for the others.
const TEAM_UNITS: usize = UNITS * 7 / 8;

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
    team: TeamId,
    units: usize,
    readers: usize,
}

pub(crate) struct Pool {
    used: Units,
    slots: Box<[Option<Slot>]>,
    by_team: SmallVec<[(TeamId, usize); 8]>,
}

impl Pool {
    pub(crate) fn new() -> Self {
        Self { used: Units::default(), slots: vec![None; UNITS].into(), by_team: SmallVec::new() }
    }

    /// Whether a message could get a slot if the pool were empty.
    pub(crate) fn could_hold(len: usize) -> bool {
        len <= TEAM_UNITS * UNIT
    }

    pub(crate) fn held_by(&self, team: TeamId) -> usize {
        self.by_team.iter().find(|entry| entry.0 == team).map_or(0, |entry| entry.1)
    }

    /// A slot for `len` bytes, to be shared at once.
    pub(crate) fn take(&mut self, team: TeamId, len: usize) -> Option<usize> {
        let units = len.div_ceil(UNIT);
        if self.held_by(team) + units > TEAM_UNITS {
            return None;
        }
        let slot = self.used.gap(units)?;
        self.used.flip_run(slot, units);
        self.slots[slot] = Some(Slot { team, units, readers: 0 });
        match self.by_team.iter_mut().find(|entry| entry.0 == team) {
            Some(entry) => entry.1 += units,
            None => self.by_team.push((team, units)),
        }
        Some(slot)
    }

    pub(crate) fn share(&mut self, slot: usize, held: &mut HeldSlots) {
        self.slots[slot].as_mut().expect("the slot was taken").readers += 1;
        held.open.flip(slot);
        held.settled.flip(slot);
    }

    /// Ends the loans that a peer's set, `given_back`, shows to be over.
    pub(crate) fn reclaim(&mut self, held: &mut HeldSlots, given_back: Units) {
        for word in 0..WORDS {
            let mut over = held.open.0[word] & !(held.settled.0[word] ^ given_back.0[word]);
            held.open.0[word] ^= over;
            while over != 0 {
                self.drop_reader(word * 64 + over.trailing_zeros() as usize);
                over &= over - 1;
            }
        }
    }

    fn drop_reader(&mut self, first: usize) {
        let slot = self.slots[first].as_mut().expect("the slot was shared");
        slot.readers -= 1;
        if let Slot { team, units, readers: 0 } = *slot {
            self.slots[first] = None;
            self.used.flip_run(first, units);
            self.by_team.retain(|entry| {
                entry.1 -= if entry.0 == team { units } else { 0 };
                entry.1 > 0
            });
        }
    }
}

#[cfg(test)]
mod tests;
