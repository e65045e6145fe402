//! A slot that changes hands. Its bytes are a cell, so loom reports any two users that nothing orders.

use std::sync::atomic::Ordering;

use loom::cell::UnsafeCell;
use loom::sync::Arc;
use loom::sync::atomic::AtomicU32;
use loom::thread;

use super::memory::ends;
use crate::bell::Word;
use crate::hand_back::{Entries, KEPT, Keeper};

const SLOT: usize = 3;
const OPERAND: u32 = 1;
const ANSWER: u32 = 2;
const NEXT: u32 = 3;

/// Loom does not order a store against another thread's swap that read the value before it, as the
/// language does. It orders two swaps.
#[derive(Default)]
struct Entry(AtomicU32);

impl Word for Entry {
    fn load(&self, order: Ordering) -> u32 {
        self.0.load(order)
    }

    fn store(&self, value: u32, order: Ordering) {
        self.0.swap(value, order);
    }

    fn swap(&self, value: u32, order: Ordering) -> u32 {
        self.0.swap(value, order)
    }

    fn fence(order: Ordering) {
        <AtomicU32 as Word>::fence(order);
    }
}

#[derive(Default)]
struct Shared {
    entries: Entries<Entry>,
    slot: UnsafeCell<u32>,
}

impl Shared {
    fn read(&self) -> u32 {
        // SAFETY: loom checks that nothing writes meanwhile.
        self.slot.with(|bytes| unsafe { *bytes })
    }

    fn write(&self, value: u32) {
        // SAFETY: loom checks that nothing else uses it meanwhile.
        self.slot.with_mut(|bytes| unsafe { *bytes = value });
    }

    /// The owner's recall, which writes the slot if it gets it. Says whether it did.
    fn recall(&self) -> bool {
        let recalled: Vec<_> = self.entries.recall().filter(|&slot| slot == SLOT).collect();
        recalled.iter().for_each(|_| self.write(NEXT));
        assert!(recalled.len() <= 1);
        !recalled.is_empty()
    }
}

/// A slot that has been lent with an operand in it.
fn lent() -> Arc<Shared> {
    let shared = Arc::new(Shared::default());
    shared.write(OPERAND);
    shared
}

#[test]
fn a_kept_slot_either_comes_home_with_an_answer_or_is_recalled() {
    loom::model(|| {
        let (shared, (mut sender, mut receiver)) = (lent(), ends(4, &[1], 0));
        let theirs = shared.clone();
        let reader = thread::spawn(move || {
            let mut keeper = Keeper::default();
            assert_eq!(theirs.read(), OPERAND);
            assert_eq!(keeper.keep(&theirs.entries, SLOT as u16, 1), None);
            let Some(slot) = keeper.claim(&theirs.entries, 1) else { return false };
            theirs.write(ANSWER);
            slot == SLOT && sender.send()
        });
        let is_recalled = shared.recall();
        if receiver.receive().is_some() {
            assert_eq!(shared.read(), ANSWER);
            shared.write(NEXT);
        }
        assert_ne!(reader.join().unwrap(), is_recalled);
        assert!(!shared.recall());
    });
}

#[test]
fn a_reader_that_stops_holds_nothing() {
    loom::model(|| {
        let shared = lent();
        let theirs = shared.clone();
        let reader = thread::spawn(move || {
            assert_eq!(theirs.read(), OPERAND);
            Keeper::default().keep(&theirs.entries, SLOT as u16, 1);
        });
        let early = shared.recall();
        reader.join().unwrap();
        assert_ne!(early, shared.recall());
    });
}

#[test]
fn the_oldest_kept_slot_is_either_given_back_or_recalled() {
    loom::model(|| {
        let (shared, mut keeper) = (lent(), Keeper::default());
        let slots = SLOT as u16..(SLOT + KEPT) as u16;
        slots.clone().for_each(|slot| assert_eq!(keeper.keep(&shared.entries, slot, 1), None));
        let theirs = shared.clone();
        let reader = thread::spawn(move || keeper.keep(&theirs.entries, slots.end, 1));
        let mut returned: Vec<_> = shared.entries.recall().take(1).collect();
        returned.extend(reader.join().unwrap());
        returned.extend(shared.entries.recall());
        returned.sort_unstable();
        assert!(returned.into_iter().eq(SLOT..=SLOT + KEPT));
    });
}

#[test]
fn a_reader_that_is_taken_for_gone_writes_no_slot_that_its_owner_uses_again() {
    loom::model(|| {
        let (shared, mut keeper) = (lent(), Keeper::default());
        keeper.keep(&shared.entries, SLOT as u16, 1);
        let theirs = shared.clone();
        let reader = thread::spawn(move || {
            if keeper.claim(&theirs.entries, 1).is_some() {
                theirs.write(ANSWER);
                keeper.end_claim(&theirs.entries);
            }
        });
        let is_reused = shared.entries.close() != Some(SLOT);
        if is_reused {
            shared.write(NEXT);
        }
        reader.join().unwrap();
        assert!(!is_reused || shared.read() == NEXT);
    });
}
