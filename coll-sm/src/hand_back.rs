//! Slots that change hands.
//!
//! Writing a slot is cheapest for the rank that has just read it, whose cache has its lines. So the
//! owner of a slot may *lend* it with its message. The reader then *keeps* it, and *claims* it for
//! its next message to the owner, which brings it home.
//!
//! A kept slot stands in an entry of its channel, and belongs to whichever end empties that entry.
//! So the owner can *recall* it at any time, and a reader that is idle or stopped holds nothing.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use smallvec::SmallVec;

use crate::bell::Word;

/// The most slots of one owner that a reader keeps.
pub(crate) const KEPT: usize = 8;
const EMPTY: u32 = 0;

/// What the two ends share, all zero at first.
#[derive(Default)]
#[repr(C)]
pub(crate) struct Entries<W> {
    /// One more than a kept slot's number. Only the reader fills them.
    slots: [W; KEPT],
    /// The owner takes the reader for gone, and will use all its slots again.
    is_closed: W,
    /// One more than the number of the slot that the reader is claiming or writing.
    claimed: W,
}

/// The owner's side.
impl<W: Word> Entries<W> {
    /// Takes back the slots that are kept. Their numbers are not to be trusted.
    pub(crate) fn recall(&self) -> impl Iterator<Item = usize> {
        let filled = self.slots.iter().filter(|entry| entry.load(Relaxed) != EMPTY);
        // Pairs with the release in `keep`: the reading is over before a new writing.
        filled.filter_map(|entry| (entry.swap(EMPTY, Acquire) as usize).checked_sub(1))
    }

    /// Keeps a reader that was only taken for gone from claiming any more. Gives the slot that it may
    /// yet be writing, if any.
    pub(crate) fn close(&self) -> Option<usize> {
        self.is_closed.store(1, Relaxed);
        // Pairs with the fence in `claim`, and the load with the release in `end_claim`.
        W::fence(SeqCst);
        (self.claimed.load(Acquire) as usize).checked_sub(1)
    }
}

#[derive(Clone, Copy)]
struct Kept {
    entry: u8,
    slot: u16,
    units: u16,
}

/// The reader's side: the slots that it has kept, oldest first. Some may have been recalled.
#[derive(Default)]
pub(crate) struct Keeper(SmallVec<[Kept; KEPT]>);

impl Keeper {
    /// Keeps a slot that has been read. Gives the one that must be given back to make room, if any.
    #[inline]
    pub(crate) fn keep(
        &mut self,
        entries: &Entries<impl Word>,
        slot: u16,
        units: u16,
    ) -> Option<usize> {
        let evicted = (self.0.len() == KEPT).then(|| self.take(entries, 0)).flatten();
        let used = self.0.iter().fold(0_u32, |used, kept| used | 1 << kept.entry);
        let entry = used.trailing_ones() as u8;
        // Pairs with the acquire in `recall`.
        entries.slots[usize::from(entry)].store(u32::from(slot) + 1, Release);
        self.0.push(Kept { entry, slot, units });
        evicted
    }

    /// The latest kept slot of at least `units`, which the caller must send to its owner, and then
    /// [end the claim](Self::end_claim).
    #[inline]
    pub(crate) fn claim<W: Word>(&mut self, entries: &Entries<W>, units: usize) -> Option<usize> {
        while let Some(nth) = self.0.iter().rposition(|kept| usize::from(kept.units) >= units) {
            entries.claimed.store(u32::from(self.0[nth].slot) + 1, Release);
            let slot = self.take(entries, nth);
            // Pairs with the fence in `close`.
            W::fence(SeqCst);
            if slot.is_some() && entries.is_closed.load(Relaxed) == 0 {
                return slot;
            }
            self.end_claim(entries);
        }
        None
    }

    #[inline]
    pub(crate) fn end_claim(&self, entries: &Entries<impl Word>) {
        // Pairs with the acquire in `close`: the writing is over before the owner's.
        entries.claimed.store(EMPTY, Release);
    }

    /// Gives a kept slot, unless it has been recalled.
    #[inline]
    fn take(&mut self, entries: &Entries<impl Word>, nth: usize) -> Option<usize> {
        let Kept { entry, slot, .. } = self.0.remove(nth);
        // This end was the slot's last user, so there is nothing to acquire.
        (entries.slots[usize::from(entry)].swap(EMPTY, Relaxed) != EMPTY).then_some(slot.into())
    }
}
