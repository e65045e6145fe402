//! Copies data from one layout to another, with the host's help.

use std::ffi::c_int;

use coll::Result;
use parking_lot::Mutex;

use super::Block;
use crate::host::abi::Handle;
use crate::host::{Host, check};
use crate::lifetime::Runtime;

/// The elements in each piece of a block that has more than an `int` can count.
const PIECE: usize = 1 << 30;

impl Block {
    /// # Safety
    /// This block must be readable, and `to` writable and apart from it, with as many bytes.
    pub(crate) unsafe fn copy_to(self, to: Self, runtime: &Runtime) -> Result<()> {
        if self.bytes() == 0 {
            return Ok(());
        }
        if self.shape.is_dense && to.shape.is_dense {
            // SAFETY: as the caller promises.
            unsafe { to.address.copy_from_nonoverlapping(self.address, self.bytes()) };
            return Ok(());
        }
        let (host, tag) = (runtime.host, Tag::take());
        let (sent, this, _whole) = self.counted_by_int(host)?;
        let (room, that, _whole) = to.counted_by_int(host)?;
        let (input, output, tag) = (self.address, to.address, tag.0);
        let (comm, status) = (runtime.alone, host.abi.status_ignore());
        // A message to oneself converts between any datatypes, and unlike `MPI_Pack` takes
        // `MPI_BOTTOM` and any size under every host.
        // SAFETY: as the caller promises.
        let code = unsafe {
            (host.mpi.sendrecv)(input, sent, this, 0, tag, output, room, that, 0, tag, comm, status)
        };
        check("MPI_Sendrecv", code)
    }

    /// The same data as a count that every host takes and a datatype, which may have been made.
    fn counted_by_int(self, host: &'static Host) -> Result<(c_int, Handle, Option<OwnDatatype>)> {
        let datatype = self.shape.datatype;
        if let Ok(count) = self.count.try_into() {
            return Ok((count, datatype, None));
        }
        let (pieces, rest) = (self.count / PIECE, self.count % PIECE);
        let piece = OwnDatatype::repeating(host, PIECE as c_int, datatype)?;
        let counts = [pieces as c_int, rest as c_int];
        let offsets = [0, (pieces * PIECE) as isize * self.shape.extent];
        let mut members = [Handle::default(); 2];
        // SAFETY: all three arrays have two entries.
        let whole = OwnDatatype::new(host, |whole| unsafe {
            host.abi.write(members.as_mut_ptr(), 0, piece.handle);
            host.abi.write(members.as_mut_ptr(), 1, datatype);
            (host.mpi.type_create_struct)(
                2,
                counts.as_ptr(),
                offsets.as_ptr(),
                members.as_ptr(),
                whole,
            )
        })?;
        Ok((1, whole.handle, Some(whole)))
    }
}

/// Keeps one copy's message apart from those of other threads, for however long it takes.
struct Tag(c_int);

/// The tags that have been given back, and how many there are in all.
static TAGS: Mutex<(Vec<c_int>, c_int)> = Mutex::new((Vec::new(), 0));

impl Tag {
    fn take() -> Self {
        let (free, made) = &mut *TAGS.lock();
        Self(free.pop().unwrap_or_else(|| std::mem::replace(made, *made + 1)))
    }
}

impl Drop for Tag {
    fn drop(&mut self) {
        TAGS.lock().0.push(self.0);
    }
}

/// A committed datatype that the library has made. It is dropped inside the program's MPI calls.
pub(super) struct OwnDatatype {
    host: &'static Host,
    pub(super) handle: Handle,
}

impl OwnDatatype {
    fn new(host: &'static Host, make: impl FnOnce(&mut Handle) -> c_int) -> Result<Self> {
        let mut handle = Handle::default();
        check("datatype constructor", make(&mut handle))?;
        let mut made = Self { host, handle };
        // SAFETY: it has just been made.
        check("MPI_Type_commit", unsafe { (host.mpi.type_commit)(&mut made.handle) })?;
        Ok(made)
    }

    /// `datatype` must be valid, as that of a [`Block`] is.
    pub(super) fn repeating(host: &'static Host, count: c_int, datatype: Handle) -> Result<Self> {
        // SAFETY: see above.
        Self::new(host, |made| unsafe { (host.mpi.type_contiguous)(count, datatype, made) })
    }
}

impl Drop for OwnDatatype {
    fn drop(&mut self) {
        // SAFETY: it is ours.
        unsafe { (self.host.mpi.type_free)(&mut self.handle) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_copy_keeps_its_tag_while_others_use_more_than_mpi_has() {
        let slow = Tag::take();
        let mut others = (0..1 << 16).map(|_| Tag::take().0);
        assert!(others.all(|tag| tag != slow.0 && tag < 1 << 15));
    }
}
