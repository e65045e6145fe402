//! The program's buffers in a GPU's memory, which the CPU must not touch.
//!
//! The engine stages such buffers itself, by their addresses or their packers. The copies here are for the
//! few calls that this library has to rearrange.

use coll::{Result, cuda};

use super::{Block, Staging};

/// Lets `change` work on `len` bytes at `address`, or on a copy that is then put back.
///
/// # Safety
/// They must be readable and writable.
pub(super) unsafe fn edit(
    address: *mut u8,
    len: usize,
    change: impl FnOnce(*mut u8),
) -> Result<()> {
    if !cuda::is_device_memory(address) {
        change(address);
        return Ok(());
    }
    let mut copy = Staging::new(len)?;
    // SAFETY: as the caller promises, and the copy has room.
    unsafe {
        cuda::copy(address, copy.address(), len)?;
        change(copy.address());
        cuda::copy(copy.address(), address, len)
    }
}

impl Block {
    /// The address of the packed byte at `skip`, and how many from there on lie in one piece.
    fn piece(&self, skip: usize) -> (*mut u8, usize) {
        if self.shape.is_dense {
            return (self.address.wrapping_add(skip), self.bytes() - skip);
        }
        let element = self.slice(skip / self.shape.size, 1).address;
        // SAFETY: a block is used only while its typemap lives.
        let piece = unsafe { &*self.shape.map }.piece(element.addr(), skip % self.shape.size);
        let (address, len) = piece.expect("the element has that byte");
        (element.with_addr(address), len)
    }

    /// Its first piece speaks for all.
    #[inline]
    pub(crate) fn is_on_device(&self) -> bool {
        self.bytes() > 0 && cuda::is_device_memory(self.piece(0).0)
    }

    /// Packs or unpacks all of it, wherever it lies.
    ///
    /// # Safety
    /// As for [`copy`](Self::copy).
    pub(crate) unsafe fn copy_whole<const PACKS: bool>(&self, packed: *mut u8) -> Result<()> {
        // SAFETY: as the caller promises.
        unsafe {
            if !self.is_on_device() {
                self.copy::<PACKS>(0, self.bytes(), packed);
                return Ok(());
            }
            let mut done = 0;
            while done < self.bytes() {
                let ((piece, len), packed) = (self.piece(done), packed.add(done));
                if PACKS {
                    cuda::copy(piece, packed, len)
                } else {
                    cuda::copy(packed, piece, len)
                }?;
                done += len;
            }
        }
        Ok(())
    }

    /// As [`copy_to`](Self::copy_to), wherever the two lie.
    ///
    /// # Safety
    /// As for that.
    pub(crate) unsafe fn copy_whole_to(self, to: Self) -> Result<()> {
        let mut packed = Staging::new(self.bytes())?;
        // SAFETY: as the caller promises, and the staging has room.
        unsafe {
            self.copy_whole::<true>(packed.address())?;
            to.copy_whole::<false>(packed.address())
        }
    }
}
