//! Memory that stands in for the program's buffers, and what is left to do when the engine is done.

use coll::{Error, ErrorKind, Parts, Result};
use parking_lot::Mutex;

use super::Block;
use super::convert::OwnDatatype;
use crate::host::Basic;
use crate::lifetime::Runtime;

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
    unsafe fn deliver(self) {
        let Self { from, to, count, stride, basic } = self;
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

/// What a call needs until the engine has ended it, and must do then. Mostly nothing.
#[derive(Default)]
pub(crate) struct Leftovers {
    staged: Option<Box<Staged>>,
}

#[derive(Default)]
struct Staged {
    /// The first `used` are this call's, and the rest are left from earlier ones.
    memory: Vec<Staging>,
    used: usize,
    parts: [Parts; 2],
    datatypes: Vec<OwnDatatype>,
    /// From staging memory to the program's.
    copies: Vec<(Block, Block)>,
    results: Option<Results>,
}

// SAFETY: the pointers lead to its own memory and to the program's buffers, and MPI lets any thread
// complete a call.
unsafe impl Send for Staged {}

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

    pub(crate) fn copy_later(&mut self, from: Block, to: Block) {
        self.staged().copies.push((from, to));
    }

    /// Packs `blocks` one after another, and returns where.
    ///
    /// # Safety
    /// They must be readable.
    #[inline(never)]
    pub(crate) unsafe fn pack(&mut self, blocks: &[Block], runtime: &Runtime) -> Result<*mut u8> {
        // SAFETY: as the caller promises, and the staging has room.
        self.stage(blocks, runtime, |_, block, packed| unsafe { block.copy_to(packed, runtime) })
    }

    /// Returns where the engine should put what `blocks` will get, one after another.
    #[inline(never)]
    pub(crate) fn unpack_later(&mut self, blocks: &[Block], runtime: &Runtime) -> Result<*mut u8> {
        self.stage(blocks, runtime, |this, block, packed| {
            this.copy_later(packed, block);
            Ok(())
        })
    }

    fn stage(
        &mut self,
        blocks: &[Block],
        runtime: &Runtime,
        mut each: impl FnMut(&mut Self, Block, Block) -> Result<()>,
    ) -> Result<*mut u8> {
        let start =
            self.allocate(blocks.iter().map(Block::bytes).fold(0, usize::saturating_add))?;
        let mut address = start;
        for &block in blocks {
            each(self, block, Block::packed(runtime.host, address, block.bytes()))?;
            address = address.wrapping_add(block.bytes());
        }
        Ok(start)
    }

    /// Lets the program free its datatypes before the call has ended.
    #[inline(always)]
    pub(crate) fn keep_datatypes(&mut self, runtime: &Runtime) -> Result<()> {
        self.staged.as_mut().map_or(Ok(()), |staged| staged.keep_datatypes(runtime))
    }

    /// # Safety
    /// The engine must have completed the call, and the program's output must still be writable.
    #[inline(always)]
    pub(crate) unsafe fn finish(&self, runtime: &Runtime) -> Result<()> {
        // SAFETY: as the caller promises.
        unsafe { self.staged.as_ref().map_or(Ok(()), |staged| staged.finish(runtime)) }
    }
}

impl Staged {
    #[inline(never)]
    fn keep_datatypes(&mut self, runtime: &Runtime) -> Result<()> {
        let (Self { copies, datatypes, .. }, mut latest) = (self, None);
        for (_, Block { shape, .. }) in copies {
            if latest.replace(shape.datatype) != Some(shape.datatype) {
                datatypes.push(OwnDatatype::repeating(runtime.host, 1, shape.datatype)?);
            }
            shape.datatype = datatypes[datatypes.len() - 1].handle;
        }
        Ok(())
    }

    #[inline(never)]
    unsafe fn finish(&self, runtime: &Runtime) -> Result<()> {
        // SAFETY: the caller vouches for both ends.
        unsafe {
            self.results.inspect(|results| results.deliver());
            self.copies.iter().try_for_each(|&(from, to)| from.copy_to(to, runtime))
        }
    }

    #[inline(never)]
    fn recycle(mut self: Box<Self>) {
        if self.memory.iter().map(Staging::bytes).sum::<usize>() > MAX_SPARE_BYTES {
            self.memory.clear();
        }
        self.datatypes.clear();
        self.copies.clear();
        (self.used, self.results) = (0, None);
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
