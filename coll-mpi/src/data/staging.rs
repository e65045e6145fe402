//! Memory that stands in for the program's buffers, and what is left to do when the engine is done.

use coll::{Error, ErrorKind, Parts, Result};

use super::Block;
use super::convert::OwnDatatype;
use crate::lifetime::Runtime;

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
}

/// What a call needs until the engine has ended it, and must do then. Mostly nothing.
#[derive(Default)]
pub(crate) struct Leftovers {
    staged: Option<Box<Staged>>,
}

#[derive(Default)]
struct Staged {
    memory: Vec<Staging>,
    parts: Vec<Parts>,
    datatypes: Vec<OwnDatatype>,
    /// From staging memory to the program's.
    copies: Vec<(Block, Block)>,
}

impl Leftovers {
    fn staged(&mut self) -> &mut Staged {
        self.staged.get_or_insert_default()
    }

    pub(crate) fn allocate(&mut self, bytes: usize) -> Result<*mut u8> {
        let mut staging = Staging::new(bytes)?;
        let address = staging.address();
        self.staged().memory.push(staging);
        Ok(address)
    }

    pub(crate) fn keep(&mut self, parts: &Parts) {
        self.staged().parts.push(parts.clone());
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
    pub(crate) fn keep_datatypes(&mut self, runtime: &Runtime) -> Result<()> {
        let Some(Staged { copies, datatypes, .. }) = self.staged.as_deref_mut() else {
            return Ok(());
        };
        let mut latest = None;
        for (_, Block { shape, .. }) in copies {
            if latest.replace(shape.datatype) != Some(shape.datatype) {
                datatypes.push(OwnDatatype::repeating(runtime.host, 1, shape.datatype)?);
            }
            shape.datatype = datatypes[datatypes.len() - 1].handle;
        }
        Ok(())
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
    unsafe fn finish(&self, runtime: &Runtime) -> Result<()> {
        // SAFETY: the caller vouches for both ends.
        self.copies.iter().try_for_each(|&(from, to)| unsafe { from.copy_to(to, runtime) })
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
