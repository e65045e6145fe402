//! Memory that a rank allocates alone, and that the other ranks of its host can map.
//!
//! The segment's file is sparse, and past the segment each rank has a vast range of its offsets.
//! A block is a part of that range, committed when it is made and punched out when it is dropped.
//! No offset is used twice, so a mapping that outlives its block never shows another.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::ptr::{self, NonNull};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{io, process};

use bytemuck::{Pod, Zeroable};
use coll_core::{Error, ErrorKind, Result};
use rustix::mm::{self, MapFlags, ProtFlags};
use rustix::process::{Resource, getrlimit};

use crate::{check_memory, memory_shortage};

/// Ranks make a window at the same moment, and each may have found room that only one can have. So
/// a rank looks again whenever it has taken this much.
const RECHECK: u64 = 8 << 20;

/// The first rank's range starts here, far past any segment.
const FIRST_OFFSET: u64 = 1 << 40;
/// All the ranks' ranges together.
const OFFSETS: u64 = 1 << 62;
/// Blocks start at multiples of this, which is a multiple of every page size.
const ALIGNMENT: usize = 64 << 10;

/// Where a block is in the file, which is all that a peer needs to map it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(C)]
pub struct Extent {
    pub(crate) offset: u64,
    /// Its size in bytes.
    pub len: u64,
}

/// One rank's way into the arena of its host.
pub struct Arena {
    file: OwnedFd,
    process_id: u32,
    books: Mutex<Books>,
}

struct Books {
    unused: std::ops::Range<u64>,
    /// This rank's blocks, by address.
    blocks: BTreeMap<usize, Extent>,
}

impl Arena {
    pub(crate) fn new(file: OwnedFd, rank: usize, ranks: usize) -> Self {
        let share = OFFSETS / ranks.next_power_of_two() as u64;
        let first = FIRST_OFFSET + rank as u64 * share;
        let books = Books { unused: first..first + share, blocks: BTreeMap::new() };
        Self { file, process_id: process::id(), books: Mutex::new(books) }
    }

    fn books(&self) -> MutexGuard<'_, Books> {
        self.books.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// A block of `len` zeroed bytes, whose pages all exist, so that no access can fault for want
    /// of one. `None` if the file cannot grow: past `ulimit -f`, or in a full file system.
    ///
    /// # Errors
    /// If the memory cannot be had or mapped.
    pub fn allocate(self: &Arc<Self>, len: usize) -> Result<Option<Block>> {
        let len = len.max(1);
        let Some(extent) = self.reserve(len) else { return Ok(None) };
        // Mapping comes first, since it is quick to refuse.
        let block = Block(self.map(extent)?);
        for done in (0..extent.len).step_by(RECHECK as usize) {
            let left = extent.len - done;
            if done > 0 {
                check_memory(left as usize)?;
            }
            let part = Extent { offset: extent.offset + done, len: left.min(RECHECK) };
            match commit(&self.file, part) {
                Ok(()) => {}
                Err(cause) if cause.kind() == io::ErrorKind::OutOfMemory => {
                    return Err(refused("commit", extent, cause));
                }
                Err(_) => return Ok(None),
            }
        }
        self.books().blocks.insert(block.start().addr(), extent);
        Ok(Some(block))
    }

    fn reserve(&self, len: usize) -> Option<Extent> {
        let unused = &mut self.books().unused;
        let end = unused.start.checked_add(len.checked_next_multiple_of(ALIGNMENT)? as u64)?;
        // Past this limit, growing the file raises a signal that ends the process.
        let most = getrlimit(Resource::Fsize).current.unwrap_or(u64::MAX).min(unused.end);
        (end <= most)
            .then(|| Extent { offset: std::mem::replace(&mut unused.start, end), len: len as u64 })
    }

    /// Maps a block of any rank of the host. Once that has been dropped, it reads as zeros.
    ///
    /// # Errors
    /// If there is no room for the mapping.
    pub fn map(self: &Arc<Self>, extent: Extent) -> Result<Mapping> {
        let (access, len) = (ProtFlags::READ | ProtFlags::WRITE, extent.len as usize);
        // SAFETY: a new mapping, at an address of the kernel's choice, overlaps nothing.
        let start = unsafe {
            mm::mmap(ptr::null_mut(), len, access, MapFlags::SHARED, &self.file, extent.offset)
        };
        let start = start.map_err(|cause| refused("map", extent, cause.into()))?;
        let start = NonNull::new(start.cast()).expect("the kernel maps nothing at zero");
        Ok(Mapping { arena: Arc::clone(self), start, extent })
    }

    /// Whether the file reaches to the end of a block, as it does for any that was ever made.
    pub fn has(&self, extent: Extent) -> bool {
        let size = rustix::fs::fstat(&self.file).map_or(0, |status| status.st_size as u64);
        let end = extent.offset.checked_add(extent.len);
        extent.offset >= FIRST_OFFSET && end.is_some_and(|end| end <= size)
    }

    /// Reads without a mapping, and says whether it could.
    ///
    /// # Safety
    /// `into` must have room for `len` bytes.
    pub(crate) unsafe fn read(&self, offset: u64, into: *mut u8, len: usize) -> bool {
        // SAFETY: as the caller promises.
        let room = unsafe { std::slice::from_raw_parts_mut(into.cast(), len) };
        let room: &mut [std::mem::MaybeUninit<u8>] = room;
        rustix::io::pread(&self.file, room, offset).is_ok_and(|(read, _)| read.len() == len)
    }

    /// The block of this rank that holds these bytes, and how far into it they start.
    pub(crate) fn find(&self, start: *const u8, len: usize) -> Option<(Extent, u64)> {
        let books = self.books();
        let (&first, &extent) = books.blocks.range(..=start.addr()).next_back()?;
        let within = (start.addr() - first) as u64;
        (within + len as u64 <= extent.len).then_some((extent, within))
    }
}

fn refused(verb: &str, extent: Extent, cause: io::Error) -> Error {
    let len = extent.len;
    let why = match cause.kind() {
        io::ErrorKind::OutOfMemory => memory_shortage(len as usize),
        _ => cause.to_string(),
    };
    Error::new(ErrorKind::Limit, format!("cannot {verb} {len} bytes of shared memory: {why}"))
}

#[cfg(target_os = "linux")]
fn commit(file: &OwnedFd, extent: Extent) -> io::Result<()> {
    // A signal undoes the whole of a call, so a long one might never end under a profiler.
    const STEP: u64 = 1 << 20;
    let flags = rustix::fs::FallocateFlags::empty();
    (0..extent.len).step_by(STEP as usize).try_for_each(|done| {
        let (from, len) = (extent.offset + done, STEP.min(extent.len - done));
        Ok(rustix::io::retry_on_intr(|| rustix::fs::fallocate(file, flags, from, len))?)
    })
}

#[cfg(not(target_os = "linux"))]
fn commit(_: &OwnedFd, _: Extent) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

/// A view of a block. Its owner and other ranks may be writing it.
pub struct Mapping {
    arena: Arc<Arena>,
    start: NonNull<u8>,
    extent: Extent,
}

// SAFETY: it only hands out the address, and any thread may unmap it.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// Its first byte, which is on a page.
    #[inline]
    pub fn start(&self) -> *mut u8 {
        self.start.as_ptr()
    }

    /// Frees the pages of a block that its owner has given up, which touching it brings back.
    pub fn discard(&self) {
        // A forked child shares the pages with the rank, which still needs them.
        if process::id() != self.arena.process_id {
            return;
        }
        #[cfg(target_os = "linux")]
        {
            use rustix::fs::{FallocateFlags, fallocate};
            let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
            let len = self.extent.len.next_multiple_of(ALIGNMENT as u64);
            let _ = fallocate(&self.arena.file, flags, self.extent.offset, len);
        }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `map` made.
        let _ = unsafe { mm::munmap(self.start().cast(), self.extent.len as usize) };
    }
}

/// Memory of this rank in the arena. It may outlive its backend.
pub struct Block(Mapping);

impl Block {
    /// Its first byte, which is on a page.
    #[inline]
    pub fn start(&self) -> *mut u8 {
        self.0.start()
    }

    /// What a peer gives to [`Arena::map`].
    pub fn extent(&self) -> Extent {
        self.0.extent
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        // In a forked child, a thread that it lacks may have held the lock.
        if process::id() == self.0.arena.process_id {
            self.0.arena.books().blocks.remove(&self.start().addr());
            self.0.discard();
        }
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use rustix::fs::{MemfdFlags, fstat, memfd_create};

    use super::*;

    #[test]
    fn a_block_is_committed_at_once_seen_by_a_peer_and_leaves_nothing_behind() {
        let file = memfd_create("test", MemfdFlags::CLOEXEC).unwrap();
        let [first, last] =
            [0, 4095].map(|rank| Arc::new(Arena::new(file.try_clone().unwrap(), rank, 4096)));
        let committed = || fstat(&file).unwrap().st_blocks as usize * 512;
        let len = (3 << 20) + 1;
        let block = last.allocate(len).unwrap().unwrap();
        assert!(committed() >= len && first.has(block.extent()));
        assert_eq!(last.find(block.start().wrapping_add(9), len - 9), Some((block.extent(), 9)));
        assert_eq!(last.find(block.start().wrapping_add(9), len - 8), None);
        let view = first.map(block.extent()).unwrap();
        // SAFETY: the byte is the last of both mappings, and there is one thread.
        unsafe {
            block.start().add(len - 1).write_volatile(7);
            assert_eq!(view.start().add(len - 1).read_volatile(), 7);
        }
        let (start, extent) = (block.start(), block.extent());
        drop(block);
        assert_eq!((committed(), last.find(start, 1)), (0, None));
        assert!(last.allocate(1).unwrap().unwrap().extent().offset >= extent.offset + extent.len);
    }
}
