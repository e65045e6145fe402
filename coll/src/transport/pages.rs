//! The memory behind a buffer or a window: in the host's arena where there is one.

use std::alloc::{self, Layout};
use std::sync::Arc;

use coll_sm::{Arena, Block, Extent, check_memory, memory_shortage, page_size};

use crate::{Error, ErrorKind, Result};

/// No system has smaller pages. Apple's Arm processors have 16 KiB, and some under Linux 64 KiB.
const SMALLEST_PAGE: usize = 4096;

/// Zeroed bytes that start on a page.
pub(crate) enum Pages {
    Shared(Block),
    Private(*mut u8, Layout),
}

// SAFETY: it only hands out the address, and frees the memory, which any thread may do.
unsafe impl Send for Pages {}
// SAFETY: as above.
unsafe impl Sync for Pages {}

impl Pages {
    /// The error says which limit is in the way.
    pub(crate) fn allocate(arena: Option<&Arc<Arena>>, len: usize) -> Result<Self> {
        check_memory(len.max(SMALLEST_PAGE))?;
        let shared = arena.map_or(Ok(None), |arena| arena.allocate(len));
        if let Some(block) = shared.map_err(as_limit)? {
            return Ok(Self::Shared(block));
        }
        let layout = Layout::from_size_align(len.max(1), page_size()).map_err(|_| exhausted(""))?;
        let layout = layout.pad_to_align();
        // SAFETY: the layout is not empty.
        let start = unsafe { alloc::alloc_zeroed(layout) };
        if start.is_null() {
            return Err(exhausted(&format!(": {}", memory_shortage(layout.size()))));
        }
        Ok(Self::Private(start, layout))
    }

    #[inline]
    pub(crate) fn start(&self) -> *mut u8 {
        match self {
            Self::Shared(block) => block.start(),
            Self::Private(start, _) => *start,
        }
    }

    /// What the host's other ranks map them by, if they can.
    pub(crate) fn extent(&self) -> Option<Extent> {
        match self {
            Self::Shared(block) => Some(block.extent()),
            Self::Private(..) => None,
        }
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        if let Self::Private(start, layout) = *self {
            // SAFETY: it was allocated with this layout.
            unsafe { alloc::dealloc(start, layout) };
        }
    }
}

/// The size of `len` elements, if pages can hold such.
pub(crate) fn bytes_of<T>(len: usize) -> Result<usize> {
    if size_of::<T>() == 0 || align_of::<T>() > SMALLEST_PAGE {
        let why = "an element must have a size, and at most a page's alignment";
        return Err(Error::new(ErrorKind::InvalidArgument, why));
    }
    let bytes = len.checked_mul(size_of::<T>()).filter(|&bytes| bytes <= isize::MAX as usize);
    bytes.ok_or_else(|| exhausted(""))
}

fn exhausted(detail: &str) -> Error {
    as_limit(format!("there is not that much memory{detail}"))
}

/// Whatever keeps memory from being had or locked is a limit.
pub(crate) fn as_limit(why: impl ToString) -> Error {
    Error::new(ErrorKind::Limit, why.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_outside_an_arena_starts_on_a_page_of_this_system() {
        // SAFETY: `sysconf` only reads.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        let all = [0, 1, 100, 4097, 20_000].map(|len| Pages::allocate(None, len).unwrap());
        assert_eq!(all.each_ref().map(|pages| pages.start().addr() % page), [0; 5]);
    }
}
