//! From a communicator's handle to our record of it, with no lock and no call of the host.
//!
//! A place belongs to one communicator until that is freed. A thread follows only the pointer that
//! lies beside its own handle, and MPI forbids freeing a communicator that is in use.

use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicUsize};

use super::Communicator;
use crate::host::abi::Handle;

const BITS: u32 = 12;
/// A communicator that finds this many places taken is looked up through the host.
const PROBES: usize = 4;

pub(super) struct Place {
    /// 0 in a free place.
    handle: AtomicUsize,
    record: AtomicPtr<Communicator>,
}

static PLACES: [Place; (1 << BITS) + PROBES] =
    [const { Place { handle: AtomicUsize::new(0), record: AtomicPtr::new(ptr::null_mut()) } }; _];
/// The bits of a register that hold a handle; none while the engine is not running. Relaxed: MPI
/// orders every call after initialisation and before finalisation.
static MASK: AtomicUsize = AtomicUsize::new(0);

pub(super) fn set_mask(mask: usize) {
    MASK.store(mask, Relaxed);
}

pub(super) fn is_open() -> bool {
    MASK.load(Relaxed) != 0
}

#[inline(always)]
fn places(comm: Handle) -> &'static [Place] {
    &PLACES[comm.place(BITS)..][..PROBES]
}

#[inline(always)]
pub(super) fn get(comm: Handle) -> Option<NonNull<Communicator>> {
    let handle = Some(comm.0 & MASK.load(Relaxed)).filter(|&handle| handle != 0)?;
    // Acquire: pairs with the store in `insert`.
    let place = places(comm).iter().find(|place| place.handle.load(Acquire) == handle)?;
    NonNull::new(place.record.load(Relaxed))
}

/// `comm` must be clean.
pub(super) fn insert(comm: Handle, record: NonNull<Communicator>) -> Option<&'static Place> {
    // Acquire: pairs with `vacate`.
    let take = |place: &&Place| {
        place.record.compare_exchange(ptr::null_mut(), record.as_ptr(), Acquire, Relaxed).is_ok()
    };
    places(comm).iter().find(take).inspect(|place| place.handle.store(comm.0, Release))
}

impl Place {
    pub(super) fn vacate(&self) {
        self.handle.store(0, Relaxed);
        self.record.store(ptr::null_mut(), Release);
    }
}
