//! Memory that stands in for the program's buffers, and what is left to do when the engine is done.

use std::sync::Arc;

use coll::raw::{Call, Packer};
use coll::{Error, ErrorKind, Parts, Request, Result, Team};
use parking_lot::Mutex;

use super::packing::Pieces;
use super::typemap::{Element, Typemap};
use super::{Block, Shape, Side, device};
use crate::host::Basic;

/// Blocks with gaps are packed whole up to this many bytes, which lets a short call take the
/// engine's short path. Longer ones are left to the engine, which does a fragment at a time.
const PACKED_WHOLE: usize = 32 << 10;
/// How many calls' leftovers are kept for later calls, and the memory that each may keep.
const MAX_SPARES: usize = 64;
const MAX_SPARE_BYTES: usize = 64 << 10;

#[allow(clippy::vec_box, reason = "the boxes are what is reused")]
static SPARES: Mutex<Vec<Box<Staged>>> = Mutex::new(Vec::new());

/// Uninitialised memory, aligned for any basic datatype.
pub(crate) struct Staging(Vec<u128>);

impl Staging {
    pub(crate) fn new(bytes: usize) -> Result<Self> {
        let mut memory = Vec::new();
        memory.try_reserve_exact(bytes.div_ceil(size_of::<u128>())).map_err(|_| {
            let why = format!("no memory for a temporary copy of {bytes} bytes");
            Error::new(ErrorKind::Aborted, why)
        })?;
        Ok(Self(memory))
    }

    pub(crate) fn address(&mut self) -> *mut u8 {
        self.0.as_mut_ptr().cast()
    }

    fn bytes(&self) -> usize {
        self.0.capacity() * size_of::<u128>()
    }
}

/// A reduction's results in staging memory, which is laid out like the output that they go to.
#[derive(Clone, Copy)]
pub(crate) struct Results {
    pub(crate) from: *const u8,
    pub(crate) to: *mut u8,
    pub(crate) count: usize,
    /// The bytes from one element to the next.
    pub(crate) stride: usize,
    pub(crate) basic: Basic,
}

impl Results {
    /// Leaves the gaps in pairs alone.
    unsafe fn deliver(self) -> Result<()> {
        let Self { count, stride, basic, .. } = self;
        // The last pair's gap may lie outside the buffer.
        let pair = basic.element.size().next_multiple_of(size_of::<i32>()) + size_of::<i32>();
        let len = (count - 1) * stride + if basic.is_padded { pair } else { stride };
        // SAFETY: the caller vouches for both ends.
        unsafe { device::edit(self.to, len, |to| self.copy_to(to)) }
    }

    unsafe fn copy_to(self, to: *mut u8) {
        let Self { from, count, stride, basic, .. } = self;
        // SAFETY: the caller vouches for both ends.
        let copy = |at, len| unsafe { to.add(at).copy_from_nonoverlapping(from.add(at), len) };
        if !basic.is_padded {
            return copy(0, count * stride);
        }
        let (value, location) = (basic.element.size(), size_of::<i32>());
        for start in (0..count).map(|nth| nth * stride) {
            copy(start, value);
            copy(start + value.next_multiple_of(location), location);
        }
    }
}

/// Logical results, in which the engine's true is to become the host's.
#[derive(Clone, Copy)]
pub(crate) struct Truths {
    pub(crate) results: Block,
    pub(crate) truth: i64,
}

impl Truths {
    unsafe fn deliver(self) -> Result<()> {
        // SAFETY: the caller vouches for the results.
        unsafe { device::edit(self.results.address, self.results.bytes(), |it| self.correct(it)) }
    }

    unsafe fn correct(self, address: *mut u8) {
        let (shape, truth) = (self.results.shape, self.truth.to_le_bytes());
        // SAFETY: the caller vouches for the results, which the engine has written.
        let results = unsafe { std::slice::from_raw_parts_mut(address, self.results.bytes()) };
        for result in results.chunks_mut(shape.size).filter(|it| it.iter().any(|&byte| byte != 0)) {
            result.copy_from_slice(&truth[..shape.size]);
        }
    }
}

/// What a call needs until the engine has ended it, and must do then. Mostly nothing.
#[derive(Default)]
pub(crate) struct Leftovers {
    staged: Option<Box<Staged>>,
}

/// Those of a persistent call, for all its runs.
pub(crate) struct Replay(Option<Arc<Staged>>);

#[derive(Default)]
struct Staged {
    /// The first `used` are this call's, and the rest are left from earlier ones.
    memory: Vec<Staging>,
    used: usize,
    parts: [Parts; 2],
    /// The program's blocks that were packed, and those that are to be unpacked, each with its copy.
    copies: [Vec<(Block, *mut u8)>; 2],
    /// Theirs, so that the program may free its datatypes before the call has ended.
    typemaps: Vec<Arc<Typemap>>,
    packers: [Option<Arc<dyn Packer>>; 2],
    results: Option<Results>,
    truths: Option<Truths>,
    /// In one run of a persistent call, all that there is to finish.
    replay: Option<Arc<Staged>>,
}

// SAFETY: the pointers lead to its own memory and to the program's buffers, and MPI lets any thread
// complete a call.
unsafe impl Send for Staged {}
// SAFETY: only a replay is shared, and it has one run at a time.
unsafe impl Sync for Staged {}

impl Drop for Leftovers {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(staged) = self.staged.take() {
            staged.recycle();
        }
    }
}

impl Leftovers {
    fn staged(&mut self) -> &mut Staged {
        self.staged.get_or_insert_with(|| SPARES.lock().pop().unwrap_or_default())
    }

    pub(crate) fn allocate(&mut self, bytes: usize) -> Result<*mut u8> {
        let Staged { memory, used, .. } = self.staged();
        match memory.get_mut(*used) {
            Some(spare) if spare.bytes() >= bytes => {}
            Some(spare) => *spare = Staging::new(bytes)?,
            None => memory.push(Staging::new(bytes)?),
        }
        *used += 1;
        Ok(memory[*used - 1].address())
    }

    /// Takes over `parts`, and leaves spare ones in their place.
    pub(crate) fn keep(&mut self, parts: &mut [Parts; 2]) {
        std::mem::swap(&mut self.staged().parts, parts);
    }

    pub(crate) fn deliver_later(&mut self, results: Results) {
        self.staged().results = Some(results);
    }

    pub(crate) fn correct_later(&mut self, truths: Truths) {
        self.staged().truths = Some(truths);
    }

    /// The first `bytes` of a block, which may end within an element.
    pub(crate) fn prefix(&mut self, block: Block, bytes: usize) -> Block {
        let (Some(map), 1..) = (block.typemap(), bytes) else {
            return Block { count: bytes, shape: Shape::dense(block.shape.datatype, 1), ..block };
        };
        let map = Arc::new(Typemap::prefix(bytes, Element { map, extent: block.shape.extent }));
        let shape = Shape { size: bytes, map: Arc::as_ptr(&map), ..block.shape };
        self.staged().typemaps.push(map);
        Block { count: 1, shape, ..block }
    }

    /// Packs `blocks` one after another, and returns where.
    ///
    /// # Safety
    /// They must be readable.
    #[inline(never)]
    pub(crate) unsafe fn pack(&mut self, blocks: &[Block]) -> Result<*mut u8> {
        let first = self.staged().copies[Side::Input as usize].len();
        let start = self.stage(blocks, Side::Input)?;
        // SAFETY: as the caller promises.
        unsafe { self.staged().pack_from(first) }?;
        Ok(start)
    }

    /// Returns where the engine should put what `blocks` will get, one after another.
    #[inline(never)]
    pub(crate) fn unpack_later(&mut self, blocks: &[Block]) -> Result<*mut u8> {
        self.stage(blocks, Side::Output)
    }

    /// What the engine is to be given as its buffer on `side`, to read `blocks` one after another.
    ///
    /// # Safety
    /// They must be readable.
    #[inline(never)]
    pub(crate) unsafe fn readable(&mut self, blocks: &[Block], side: Side) -> Result<*mut u8> {
        // SAFETY: as the caller promises.
        self.packer_for(blocks, side).map_or_else(|| unsafe { self.pack(blocks) }, Ok)
    }

    /// What the engine is to be given as its output, to write `blocks` one after another.
    #[inline(never)]
    pub(crate) fn writable(&mut self, blocks: &[Block]) -> Result<*mut u8> {
        self.packer_for(blocks, Side::Output).map_or_else(|| self.unpack_later(blocks), Ok)
    }

    /// Gives a packer to long blocks, and to those on a device. It takes the place of the address that
    /// this returns.
    fn packer_for(&mut self, blocks: &[Block], side: Side) -> Option<*mut u8> {
        (total(blocks) > PACKED_WHOLE || blocks.iter().any(Block::is_on_device)).then(|| {
            self.staged().packers[side as usize] = Some(Arc::new(Pieces::new(blocks)));
            std::ptr::dangling_mut()
        })
    }

    #[inline(always)]
    pub(crate) fn has_packer(&self, side: Side) -> bool {
        self.staged.as_ref().is_some_and(|staged| staged.packers[side as usize].is_some())
    }

    /// Whether the call needs [`start_indirect`](Self::start_indirect).
    #[inline(always)]
    pub(crate) fn is_indirect(&self) -> bool {
        self.staged.as_ref().is_some_and(|staged| staged.packers.iter().any(Option::is_some))
    }

    /// Starts a call with the packers that were made for it.
    ///
    /// # Safety
    /// As for `Team::start_packed_raw`.
    #[inline(never)]
    pub(crate) unsafe fn start_indirect(
        &mut self,
        team: &mut Team,
        call: &Call,
    ) -> Result<Request<()>> {
        let [input, output] = std::mem::take(&mut self.staged().packers);
        // SAFETY: as the caller promises.
        unsafe { team.start_packed_raw(call, input, output) }
    }

    fn stage(&mut self, blocks: &[Block], side: Side) -> Result<*mut u8> {
        let start = self.allocate(total(blocks))?;
        let (Staged { copies, typemaps, .. }, mut address) = (self.staged(), start);
        for &block in blocks.iter().filter(|block| block.count > 0) {
            copies[side as usize].push((block, address));
            typemaps.extend(block.typemap());
            address = address.wrapping_add(block.bytes());
        }
        Ok(start)
    }

    /// # Safety
    /// The engine must have completed the call, and the program's output must still be writable.
    #[inline(always)]
    pub(crate) unsafe fn finish(&self) -> Result<()> {
        // SAFETY: as the caller promises.
        self.staged.as_ref().map_or(Ok(()), |staged| unsafe { staged.finish() })
    }
}

fn total(blocks: &[Block]) -> usize {
    blocks.iter().map(Block::bytes).fold(0, usize::saturating_add)
}

impl From<Leftovers> for Replay {
    fn from(mut leftovers: Leftovers) -> Self {
        Self(leftovers.staged.take().map(Arc::from))
    }
}

impl Replay {
    /// Packs the inputs anew, and gives the leftovers of one run.
    ///
    /// # Safety
    /// The inputs must be readable, and the run before must have ended.
    pub(crate) unsafe fn again(&self) -> Result<Leftovers> {
        let mut leftovers = Leftovers::default();
        if let Some(replay) = &self.0 {
            // SAFETY: as the caller promises.
            unsafe { replay.pack_from(0) }?;
            let staged = leftovers.staged();
            (staged.packers, staged.replay) = (replay.packers.clone(), Some(replay.clone()));
        }
        Ok(leftovers)
    }
}

impl Staged {
    unsafe fn pack_from(&self, first: usize) -> Result<()> {
        for (block, copy) in &self.copies[Side::Input as usize][first..] {
            // SAFETY: the caller vouches for the block, and its copy has room.
            unsafe { block.copy_whole::<true>(*copy) }?;
        }
        Ok(())
    }

    #[inline(never)]
    unsafe fn finish(&self) -> Result<()> {
        let Self { results, truths, copies: [_, copies], .. } =
            self.replay.as_deref().unwrap_or(self);
        // SAFETY: the caller vouches for both ends.
        unsafe {
            results.map_or(Ok(()), |results| results.deliver())?;
            truths.map_or(Ok(()), |truths| truths.deliver())?;
            copies.iter().try_for_each(|(block, copy)| block.copy_whole::<false>(*copy))
        }
    }

    #[inline(never)]
    fn recycle(mut self: Box<Self>) {
        if self.memory.iter().map(Staging::bytes).sum::<usize>() > MAX_SPARE_BYTES {
            self.memory.clear();
        }
        self.copies.iter_mut().for_each(Vec::clear);
        self.typemaps.clear();
        (self.used, self.results, self.truths, self.replay) = (0, None, None, None);
        self.packers = [None, None];
        let mut spares = SPARES.lock();
        if spares.len() < MAX_SPARES {
            spares.push(self);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lack_of_memory_for_packing_is_an_error() {
        let error = Staging::new(usize::MAX).err().unwrap();
        assert!(error.to_string().starts_with("no memory for a temporary copy of "), "{error}");
    }
}
