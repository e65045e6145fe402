//! Handles: numbers that stand for objects, and that can be checked without trusting them.
//!
//! From its lowest bit up, a handle has its slot's number, the kind of object, and how often the slot
//! has been used. Slots are never freed, so any number leads to a slot or to none. A slot's key equals
//! its handle only while the object exists and no call uses it, so one exchange checks a handle and
//! claims its object.

use std::cell::UnsafeCell;
use std::mem::{self, ManuallyDrop, MaybeUninit};
use std::ops::{Deref, DerefMut};
use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::thread;

use coll::{Error, ErrorKind, Result};
use parking_lot::Mutex;

use crate::arguments::null;
use crate::result::invalid;

/// So many slots are in the table itself, where they are found soonest.
const FIRST: usize = 1 << 8;
/// Each further chunk doubles the number of slots.
const CHUNKS: usize = 16;
const KIND: usize = FIRST << CHUNKS;
const GENERATION: usize = KIND << 3;
/// The bottom of the stack of vacant slots. It has no kind, and is none of the first slots.
const NO_SLOT: usize = FIRST;

/// These flip a bit of a key's slot number, so that no handle which leads to its slot equals it.
const CLAIMED: usize = 1;
const VACANT: usize = 2;

/// What C has as a pointer to an incomplete type.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
#[repr(transparent)]
pub(crate) struct Handle(pub(crate) usize);

impl Handle {
    pub(crate) const NULL: Self = Self(0);
}

/// None is 0, so no handle is null.
pub(crate) enum Kind {
    Team = 1,
    Request,
    Operator,
    Window,
    Notifier,
    Joining,
}

/// What a handle can stand for.
pub(crate) trait Object: Send + Sized + 'static {
    const KIND: Kind;
    /// What the header calls such an argument.
    const NAME: &str;
}

struct Slot<T> {
    key: AtomicUsize,
    /// What can be read without a claim; or while it is vacant, the next vacant slot's handle.
    note: AtomicUsize,
    object: UnsafeCell<MaybeUninit<T>>,
}

// SAFETY: only the thread that has reserved or claimed a slot touches its object.
unsafe impl<T: Send> Sync for Slot<T> {}

impl<T: Object> Slot<T> {
    /// The first handle of a slot.
    const fn handle(number: usize) -> usize {
        T::KIND as usize * KIND + number
    }

    #[inline(always)]
    fn claim(&self, Handle(handle): Handle) -> bool {
        // Pairs with the stores that fill the slot and that end a claim.
        self.key.compare_exchange(handle, handle ^ CLAIMED, Acquire, Relaxed).is_ok()
    }

    const fn vacant(number: usize, next: usize) -> Self {
        Self {
            key: AtomicUsize::new(Self::handle(number) ^ VACANT),
            note: AtomicUsize::new(next),
            object: UnsafeCell::new(MaybeUninit::uninit()),
        }
    }
}

/// All objects of one kind.
pub(crate) struct Table<T> {
    first: [Slot<T>; FIRST],
    chunks: [OnceLock<Box<[Slot<T>]>>; CHUNKS],
    /// Held while a chunk is added.
    growing: Mutex<()>,
    /// The top of the stack of vacant slots, by the handle that it will have. That differs each
    /// time, so an exchange cannot mistake a slot that has been used meanwhile.
    vacant: AtomicUsize,
}

impl<T: Object> Table<T> {
    pub(crate) const fn new() -> Self {
        let (mut first, mut number) = ([const { Slot::vacant(FIRST - 1, NO_SLOT) }; FIRST], 0);
        while number < FIRST - 1 {
            first[number] = Slot::vacant(number, Slot::<T>::handle(number + 1));
            number += 1;
        }
        Self {
            first,
            chunks: [const { OnceLock::new() }; CHUNKS],
            growing: Mutex::new(()),
            vacant: AtomicUsize::new(Slot::<T>::handle(0)),
        }
    }

    #[inline(always)]
    fn slot(&self, handle: usize) -> Option<&Slot<T>> {
        let number = handle % KIND;
        let Some(chunk) = (number / FIRST).checked_ilog2() else { return self.first.get(number) };
        self.chunks[chunk as usize].get()?.get(number - (FIRST << chunk))
    }

    /// Takes a slot before its object is made, since making that may not be undone.
    #[inline(always)]
    pub(crate) fn reserve(&'static self) -> Result<Vacancy<T>> {
        // Pairs with the exchange in `push`.
        let handle = self.vacant.load(Acquire);
        let (slot, is_among_the_first) =
            (&self.first[handle % FIRST], handle & (KIND - FIRST) == 0);
        let (slot, handle) = match is_among_the_first && self.pop(slot, handle) {
            true => (slot, handle),
            false => self.pop_any()?,
        };
        Ok(Vacancy { table: self, slot, handle })
    }

    #[inline(always)]
    fn pop(&self, slot: &Slot<T>, handle: usize) -> bool {
        self.vacant.compare_exchange(handle, slot.note.load(Relaxed), AcqRel, Relaxed).is_ok()
    }

    #[cold]
    #[inline(never)]
    fn pop_any(&self) -> Result<(&Slot<T>, usize)> {
        loop {
            let handle = self.vacant.load(Acquire);
            match self.slot(handle).filter(|_| handle != NO_SLOT) {
                Some(slot) if self.pop(slot, handle) => return Ok((slot, handle)),
                Some(_) => {}
                None => self.grow()?,
            }
        }
    }

    fn grow(&self) -> Result<()> {
        let _growing = self.growing.lock();
        if self.vacant.load(Relaxed) != NO_SLOT {
            return Ok(());
        }
        let nth = self.chunks.iter().position(|chunk| chunk.get().is_none()).ok_or_else(|| {
            let why = format!("this process has {KIND} `{}` handles, which is the limit", T::NAME);
            Error::new(ErrorKind::Limit, why)
        })?;
        let numbers = FIRST << nth..FIRST << (nth + 1);
        let chunk = self.chunks[nth]
            .get_or_init(|| numbers.clone().map(|number| Slot::vacant(number, NO_SLOT)).collect());
        for (slot, number) in chunk.iter().zip(numbers).rev() {
            self.push(slot, Slot::<T>::handle(number));
        }
        Ok(())
    }

    #[inline(always)]
    fn push(&self, slot: &Slot<T>, handle: usize) {
        loop {
            let top = self.vacant.load(Relaxed);
            // Pairs with the load in `try_note`, which then sees that the key has changed.
            slot.note.store(top, Release);
            if self.vacant.compare_exchange(top, handle, Release, Relaxed).is_ok() {
                return;
            }
        }
    }

    /// Gives a call the sole use of an object.
    #[inline(always)]
    pub(crate) fn claim(&'static self, handle: Handle) -> Result<Claim<T>> {
        let slot = &self.first[handle.0 % FIRST];
        let slot = if slot.claim(handle) { slot } else { self.claim_any(handle)? };
        Ok(Claim { table: self, slot, handle: handle.0 })
    }

    /// The same, but gives `None` for a bad handle, and for one that is not among the first slots.
    #[inline(always)]
    pub(crate) fn claim_usual(&'static self, handle: Handle) -> Option<Claim<T>> {
        let slot = &self.first[handle.0 % FIRST];
        slot.claim(handle).then(|| Claim { table: self, slot, handle: handle.0 })
    }

    #[cold]
    #[inline(never)]
    fn claim_any(&self, handle: Handle) -> Result<&Slot<T>> {
        self.slot(handle.0).filter(|slot| slot.claim(handle)).ok_or_else(|| self.refusal(handle))
    }

    /// Copies an object that many threads may use at once, and that no call claims for long.
    pub(crate) fn copy(&'static self, handle: Handle) -> Result<T>
    where
        T: Clone,
    {
        self.claim_in_turn(handle).map(|object| object.clone())
    }

    /// As [`claim`](Self::claim), but waits for those that [`copy`](Self::copy) the object.
    pub(crate) fn claim_in_turn(&'static self, handle: Handle) -> Result<Claim<T>> {
        loop {
            if let Ok(claim) = self.claim(handle) {
                return Ok(claim);
            }
            self.note(handle)?;
            thread::yield_now();
        }
    }

    /// What an object was stored with. It may be in use.
    #[inline(always)]
    pub(crate) fn note(&self, handle: Handle) -> Result<usize> {
        self.try_note(handle).ok_or_else(|| self.refusal(handle))
    }

    #[inline(always)]
    fn try_note(&self, Handle(handle): Handle) -> Option<usize> {
        let slot = self.slot(handle)?;
        let note = slot.note.load(Acquire);
        ((slot.key.load(Relaxed) ^ handle) & !CLAIMED == 0).then_some(note)
    }

    #[cold]
    #[inline(never)]
    fn refusal(&self, handle: Handle) -> Error {
        let why = match handle {
            Handle::NULL => return null(T::NAME),
            _ if self.try_note(handle).is_some() => "is in use by another call",
            _ if handle.0 % GENERATION / KIND == T::KIND as usize => "has been freed",
            _ => "is not a handle of that kind",
        };
        invalid(format!("`{}` {why}", T::NAME))
    }
}

/// A slot that waits for its object.
pub(crate) struct Vacancy<T: Object> {
    table: &'static Table<T>,
    slot: &'static Slot<T>,
    handle: usize,
}

impl<T: Object> Vacancy<T> {
    pub(crate) fn with_note(self, note: usize) -> Self {
        self.slot.note.store(note, Release);
        self
    }

    #[inline(always)]
    pub(crate) fn fill(self, object: T) -> Handle {
        let this = ManuallyDrop::new(self);
        // SAFETY: the slot is neither on the stack nor can it be claimed, so it is this one's alone.
        unsafe { (*this.slot.object.get()).write(object) };
        this.slot.key.store(this.handle, Release);
        Handle(this.handle)
    }
}

impl<T: Object> Drop for Vacancy<T> {
    #[inline(always)]
    fn drop(&mut self) {
        self.table.push(self.slot, self.handle.wrapping_add(GENERATION));
    }
}

/// The sole use of an object, until this is dropped.
pub(crate) struct Claim<T: Object> {
    table: &'static Table<T>,
    slot: &'static Slot<T>,
    handle: usize,
}

impl<T: Object> Claim<T> {
    /// Nothing else changes a claimed key. Going by that, a call need not keep the handle around.
    #[inline(always)]
    fn flip(&self, bits: usize) {
        self.slot.key.store(self.slot.key.load(Relaxed) ^ bits, Release);
    }

    #[inline(always)]
    fn take(self) -> (T, Vacancy<T>) {
        let this = ManuallyDrop::new(self);
        // SAFETY: the key is not the handle again until the slot has been filled anew.
        let object = unsafe { (*this.slot.object.get()).assume_init_read() };
        this.flip(CLAIMED | VACANT);
        (object, Vacancy { table: this.table, slot: this.slot, handle: this.handle })
    }

    /// Takes the object out, after which its handle is stale.
    #[inline(always)]
    pub(crate) fn remove(self) -> T {
        self.take().0
    }

    /// Makes the handle stale, and does not drop the object.
    #[inline(always)]
    pub(crate) fn forget(self) {
        mem::forget(self.remove());
    }

    /// Gives the object to `change`. The handle stays good if that gives one back, or else is null.
    pub(crate) fn replace(self, change: impl FnOnce(T) -> Option<T>) -> Handle {
        let (object, vacancy) = self.take();
        change(object).map_or(Handle::NULL, |object| vacancy.fill(object))
    }
}

impl<T: Object> Deref for Claim<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: a claimed slot has an object, which nothing else touches.
        unsafe { (*self.slot.object.get()).assume_init_ref() }
    }
}

impl<T: Object> DerefMut for Claim<T> {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: as above.
        unsafe { (*self.slot.object.get()).assume_init_mut() }
    }
}

impl<T: Object> Drop for Claim<T> {
    #[inline(always)]
    fn drop(&mut self) {
        self.flip(CLAIMED);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Object for u64 {
        const KIND: Kind = Kind::Team;
        const NAME: &str = "number";
    }

    #[test]
    fn a_handle_is_refused_while_claimed_and_for_good_once_its_slot_is_reused() {
        static TABLE: Table<u64> = Table::new();
        let why = |handle| TABLE.claim(handle).err().unwrap().to_string();
        let first = TABLE.reserve().unwrap().with_note(5).fill(1);
        let claim = TABLE.claim(first).unwrap();
        assert_eq!(why(first), "`number` is in use by another call");
        assert_eq!((TABLE.note(first), claim.remove()), (Ok(5), 1));
        let second = TABLE.reserve().unwrap().fill(2);
        assert_eq!(second.0 % KIND, first.0 % KIND);
        assert_eq!(why(first), "`number` has been freed");
        assert_eq!(why(Handle::NULL), "`number` is null");
        for bit in 0..usize::BITS {
            let near = Handle(second.0 ^ 1 << bit);
            assert!(TABLE.claim(near).is_err() && TABLE.note(near).is_err(), "bit {bit}");
        }
        assert_eq!(TABLE.copy(second), Ok(2));
    }

    #[test]
    fn threads_that_share_a_table_each_get_their_own_objects_back() {
        static TABLE: Table<u64> = Table::new();
        let work = |thread: u64| {
            for round in 0..100 {
                let numbers = (0..300).map(|nth| thread << 32 | round << 16 | nth);
                let handles = numbers.clone().map(|number| TABLE.reserve().unwrap().fill(number));
                let handles = Vec::from_iter(handles).into_iter();
                assert!(handles.map(|handle| TABLE.claim(handle).unwrap().remove()).eq(numbers));
            }
        };
        thread::scope(|scope| (0..4).for_each(|thread| drop(scope.spawn(move || work(thread)))));
        assert!(
            TABLE.chunks[0].get().is_some() && TABLE.chunks[3].get().is_none(),
            "slots are reused"
        );
    }
}
