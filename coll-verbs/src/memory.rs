//! Registered memory. A registration lasts as long as memory that it owns, or as long as a task,
//! so none can outlive the mapping that it was made for.

use std::alloc::{self, Layout};
use std::collections::BTreeMap;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::{io, slice};

use coll_core::backend::Handle;
use coll_core::{Error, ErrorKind, Result};

use crate::device::{Access, Device, Keyed, Keys};
use crate::errors;

const PAGE: usize = 4096;
/// Lasting registrations may overlap. This many are tried for a payload.
const NESTED: usize = 4;

enum Backing {
    Owned(*mut u8, Layout),
    /// Counts this many bytes in the total of what is borrowed.
    Borrowed(Arc<AtomicUsize>, usize),
    /// Another's memory, registered for many calls.
    Pinned(Access),
}

impl Drop for Backing {
    fn drop(&mut self) {
        match self {
            // SAFETY: it was allocated with this layout.
            Self::Owned(start, layout) => unsafe { alloc::dealloc(*start, *layout) },
            Self::Borrowed(total, len) => _ = total.fetch_sub(*len, Relaxed),
            Self::Pinned(_) => {}
        }
    }
}

pub(crate) struct Registered<D: Device> {
    /// Comes first, so that the keys are revoked before the memory goes.
    _region: D::Region,
    backing: Backing,
    keys: Keys,
    pub(crate) start: *mut u8,
    len: usize,
}

// SAFETY: it only hands out the address, and frees the memory, which any thread may do.
unsafe impl<D: Device> Send for Registered<D> {}
// SAFETY: as above.
unsafe impl<D: Device> Sync for Registered<D> {}

impl<D: Device> Registered<D> {
    /// Zeroed memory, on pages of its own.
    pub(crate) fn allocate(device: &D, len: usize, access: Access) -> Result<Self> {
        let refused = |cause| errors::registration(len, device.lock_limit(), &cause);
        let exhausted = || refused(io::ErrorKind::OutOfMemory.into());
        let layout = Layout::from_size_align(len.max(1), PAGE).map_err(|_| exhausted())?;
        let layout = layout.pad_to_align();
        // SAFETY: the layout is not empty.
        let start = unsafe { alloc::alloc_zeroed(layout) };
        if start.is_null() {
            return Err(exhausted());
        }
        let backing = Backing::Owned(start, layout);
        // SAFETY: the memory is freed after the region, and is only ever taken for bytes.
        let (_region, keys) =
            unsafe { device.register(start, len.max(1), access) }.map_err(refused)?;
        Ok(Self { _region, backing, keys, start, len })
    }

    /// Whether its key outlives a task, so that a zero-copy send needs a lease.
    pub(crate) fn is_lasting(&self) -> bool {
        !matches!(self.backing, Backing::Borrowed(..))
    }

    fn allows(&self, access: Access) -> bool {
        access == Access::RemoteRead || !matches!(self.backing, Backing::Pinned(Access::RemoteRead))
    }

    pub(crate) fn local(&self, at: *const u8) -> Keyed {
        Keyed { address: at.expose_provenance() as u64, key: self.keys.local }
    }

    pub(crate) fn remote(&self, at: *const u8) -> Keyed {
        Keyed { address: at.expose_provenance() as u64, key: self.keys.remote }
    }
}

/// Memory that is registered for as long as it lives, so that a call on it registers nothing. It
/// starts zeroed and page-aligned, and may outlive its backend.
pub struct Buffer<D: Device>(Arc<Registered<D>>);

impl<D: Device> Deref for Buffer<D> {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the memory is initialised, and the device writes it only for a call that has it.
        unsafe { slice::from_raw_parts(self.0.start, self.0.len) }
    }
}

impl<D: Device> DerefMut for Buffer<D> {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above, and there is one `Buffer` for the memory.
        unsafe { slice::from_raw_parts_mut(self.0.start, self.0.len) }
    }
}

/// Keeps another's memory registered. It may outlive its backend.
pub struct Pin<D: Device>(Arc<Registered<D>>);

impl<D: Device> Pin<D> {
    /// What a peer's get or put names the memory by.
    pub fn handle(&self) -> Handle {
        let Keyed { address, key } = self.0.remote(self.0.start);
        [address, key.into()]
    }
}

/// Finds keys for payloads.
pub(crate) struct Registry<D: Device> {
    /// By address and length. The memory of an entry that is still alive has not been unmapped.
    buffers: BTreeMap<(usize, usize), Weak<Registered<D>>>,
    borrowed: Arc<AtomicUsize>,
    /// The most for buffers, pins and zero-copy sends together, which leaves room for the rings of
    /// peers yet to connect.
    allowance: usize,
    pub(crate) registrations: u64,
}

impl<D: Device> Registry<D> {
    pub(crate) fn new(allowance: usize) -> Self {
        Self { buffers: BTreeMap::new(), borrowed: Arc::default(), allowance, registrations: 0 }
    }

    /// Whether `len` more bytes stay within the allowance.
    fn has_room(&self, len: usize) -> bool {
        let lasting = self.buffers.values().filter_map(Weak::upgrade);
        let lasting = lasting.map(|buffer| buffer.len.max(1).next_multiple_of(PAGE));
        self.allowance == usize::MAX
            || len.saturating_add(self.borrowed.load(Relaxed) + lasting.sum::<usize>())
                <= self.allowance
    }

    fn admit(&self, device: &D, len: usize) -> Result<()> {
        let refused = || errors::allowance(len, device.lock_limit(), self.allowance);
        self.has_room(len).then_some(()).ok_or_else(refused)
    }

    pub(crate) fn allocate(&mut self, device: &D, len: usize) -> Result<Buffer<D>> {
        let memory = (self.admit(device, len))
            .and_then(|()| Registered::allocate(device, len, Access::RemoteReadLocalWrite))
            .map_err(|cause| Error::new(ErrorKind::InvalidArgument, cause.to_string()))?;
        Ok(Buffer(self.remember(memory)))
    }

    fn remember(&mut self, memory: Registered<D>) -> Arc<Registered<D>> {
        let memory = Arc::new(memory);
        self.buffers.retain(|_, buffer| buffer.strong_count() > 0);
        self.buffers.insert((memory.start.addr(), memory.len), Arc::downgrade(&memory));
        memory
    }

    /// # Safety
    /// The memory must outlive the result, and bear what `access` allows.
    pub(crate) unsafe fn pin(
        &mut self,
        device: &D,
        start: *const u8,
        len: usize,
        access: Access,
    ) -> Result<Pin<D>> {
        // Only the very same bytes share a registration, since others may be unmapped apart.
        let known = self.buffers.get(&(start.addr(), len)).and_then(Weak::upgrade);
        if let Some(known) =
            known.filter(|it| it.allows(access) && access != Access::RemoteReadWrite)
        {
            return Ok(Pin(known));
        }
        self.admit(device, len)?;
        // SAFETY: the caller vouches for the memory.
        let (_region, keys) = unsafe { device.register(start, len, access) }
            .map_err(|cause| errors::registration(len, device.lock_limit(), &cause))?;
        self.registrations += 1;
        let (backing, start) = (Backing::Pinned(access), start.cast_mut());
        Ok(Pin(self.remember(Registered { _region, backing, keys, start, len })))
    }

    /// The buffer that holds the payload, or else a registration of just the payload, if allowed.
    ///
    /// # Safety
    /// The payload must outlive the result, and bear what `access` allows.
    pub(crate) unsafe fn cover(
        &mut self,
        device: &D,
        start: *const u8,
        len: usize,
        access: Access,
    ) -> Option<Arc<Registered<D>>> {
        let nearest = self.buffers.range(..=(start.addr(), usize::MAX)).rev().take(NESTED);
        let holding = nearest.filter(|((first, held), _)| start.addr() + len <= first + held);
        if let Some(buffer) =
            holding.filter_map(|(_, it)| it.upgrade()).find(|it| it.allows(access))
        {
            return Some(buffer);
        }
        if !self.has_room(len) {
            return None;
        }
        // SAFETY: the caller vouches for the payload.
        let (_region, keys) = unsafe { device.register(start, len, access) }.ok()?;
        self.registrations += 1;
        self.borrowed.fetch_add(len, Relaxed);
        let backing = Backing::Borrowed(Arc::clone(&self.borrowed), len);
        Some(Arc::new(Registered { _region, backing, keys, start: start.cast_mut(), len }))
    }
}
