//! The engine's memory, while the wire may touch it.

use coll_core::backend::Tag;

/// Bytes that belong to a task. The wire drops this no later than it reports or cancels the task.
pub(super) struct Borrowed {
    pub(super) tag: Tag,
    data: *mut u8,
    len: usize,
}

impl Borrowed {
    /// # Safety
    /// The bytes must be initialised and stay valid while this exists, and be writable if written.
    pub(super) unsafe fn new(tag: Tag, data: *const u8, len: usize) -> Self {
        Self { tag, data: data.cast_mut(), len }
    }

    pub(super) fn read(&self) -> &[u8] {
        // SAFETY: promised to `new`, and no engine runs while the wire does.
        unsafe { std::slice::from_raw_parts(self.data, self.len) }
    }

    /// The bytes need not be initialised for this.
    pub(super) fn write(&self, bytes: &[u8]) {
        assert_eq!(bytes.len(), self.len);
        // SAFETY: promised to `new`, and `bytes` is the wire's own memory.
        unsafe { self.data.copy_from_nonoverlapping(bytes.as_ptr(), self.len) }
    }
}
