//! Our entries for the program's requests, and the host's requests that are retired.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::{Mutex, MutexGuard};
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::Entry;
use crate::host::abi::Handle;

/// About the most retired requests that are kept. A host has only so many.
const MAX_SPARES: usize = 1024;

/// One of the host's requests. It is boxed, so that handing it on moves only a pointer.
pub(super) struct Slot {
    pub(super) handle: Handle,
    /// Nothing once it is retired, or has ended with nothing to report.
    pub(super) entry: Option<Entry>,
}

/// A thread takes a slot out for as long as it has the request in a call.
pub(super) struct Table {
    /// Apart from the others, since it is mostly the next to be waited for.
    latest: Option<Box<Slot>>,
    earlier: FxHashMap<Handle, Box<Slot>>,
    /// The retired requests.
    #[allow(clippy::vec_box, reason = "the boxes are what is reused")]
    pub(super) spares: Vec<Box<Slot>>,
}

static TABLE: Mutex<Table> = Mutex::new(Table {
    latest: None,
    earlier: FxHashMap::with_hasher(FxBuildHasher),
    spares: Vec::new(),
});
/// Relaxed: it is written under the lock, and whoever has a request has seen its entry made.
static HAS_ENTRIES: AtomicBool = AtomicBool::new(false);

#[inline(always)]
pub(crate) fn may_be_ours() -> bool {
    HAS_ENTRIES.load(Relaxed)
}

/// The host calls us back under its own lock, so it must not be called under this one.
#[inline(always)]
pub(super) fn lock() -> MutexGuard<'static, Table> {
    TABLE.lock()
}

impl Table {
    /// How many more requests may be retired.
    pub(super) fn room(&self) -> usize {
        MAX_SPARES.saturating_sub(self.spares.len())
    }

    /// For a handle fresh from the host, which may have an entry left if its last request ended unseen.
    pub(super) fn insert_anew(&mut self, handle: Handle, entry: Entry) {
        self.remove(handle);
        self.insert(Box::new(Slot { handle, entry: Some(entry) }));
    }

    /// Its handle must have no other slot.
    #[inline(always)]
    pub(super) fn insert(&mut self, slot: Box<Slot>) {
        if let Some(earlier) = self.latest.replace(slot) {
            self.insert_earlier(earlier);
        }
        HAS_ENTRIES.store(true, Relaxed);
    }

    #[inline(never)]
    fn insert_earlier(&mut self, slot: Box<Slot>) {
        self.earlier.insert(slot.handle, slot);
    }

    #[inline(always)]
    pub(super) fn remove(&mut self, handle: Handle) -> Option<Box<Slot>> {
        let latest = self.latest.take_if(|latest| latest.handle == handle);
        let slot = latest.or_else(|| self.remove_earlier(handle))?;
        HAS_ENTRIES.store(self.latest.is_some() || !self.earlier.is_empty(), Relaxed);
        Some(slot)
    }

    #[inline(never)]
    fn remove_earlier(&mut self, handle: Handle) -> Option<Box<Slot>> {
        self.earlier.remove(&handle)
    }
}
