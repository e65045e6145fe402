//! Long payloads that have been announced to the engine, and that it has not asked for yet.
//!
//! Their bytes cannot wait in the socket, where they would hold up other teams' messages.

use slab::Slab;

/// The most memory that is kept for reuse.
const SPARE_BYTES: usize = 8 << 20;

struct Payload {
    len: usize,
    /// What has arrived. It has no memory until something has.
    bytes: Vec<u8>,
}

#[derive(Default)]
pub(crate) struct Unexpected {
    all: Slab<Payload>,
    spare: Vec<Vec<u8>>,
    /// Bytes that were copied because their destination was not known in time.
    pub(crate) spilled: u64,
}

impl Unexpected {
    pub(crate) fn announce(&mut self, len: usize) -> usize {
        self.all.insert(Payload { len, bytes: Vec::new() })
    }

    /// Where the next bytes of an unexpected payload go, with room for all that is missing. `None`
    /// if there is no such memory.
    pub(crate) fn room(&mut self, key: usize) -> Option<*mut u8> {
        let Payload { len, bytes } = &mut self.all[key];
        if bytes.capacity() == 0 {
            *bytes = self.spare.pop().unwrap_or_default();
            bytes.try_reserve_exact(*len).ok()?;
        }
        Some(bytes.spare_capacity_mut().as_mut_ptr().cast())
    }

    /// # Safety
    /// That many bytes must have been written to the unexpected payload's [`room`](Self::room).
    pub(crate) unsafe fn fill(&mut self, key: usize, count: usize) {
        let bytes = &mut self.all[key].bytes;
        // SAFETY: as the caller promises.
        unsafe { bytes.set_len(bytes.len() + count) };
        self.spilled += count as u64;
    }

    /// Removes an unexpected payload, once `read` has seen what has arrived. Says whether that was
    /// all of it.
    pub(crate) fn remove(&mut self, key: usize, read: impl FnOnce(&[u8])) -> bool {
        let Payload { len, mut bytes } = self.all.remove(key);
        read(&bytes);
        let is_whole = bytes.len() == len;
        let kept: usize = self.spare.iter().map(Vec::capacity).sum();
        if bytes.capacity() > 0 && kept + bytes.capacity() <= SPARE_BYTES {
            bytes.clear();
            self.spare.push(bytes);
        }
        is_whole
    }
}
