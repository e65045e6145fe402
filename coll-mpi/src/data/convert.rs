//! Copies data from one layout to another, with the host's help.

use std::ffi::c_int;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use coll::Result;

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
        /// Keeps the messages of different threads apart. Relaxed: tags only have to differ.
        static COPIES: AtomicU32 = AtomicU32::new(0);
        if self.bytes() == 0 {
            return Ok(());
        }
        if self.shape.is_dense && to.shape.is_dense {
            // SAFETY: as the caller promises.
            unsafe { to.address.copy_from_nonoverlapping(self.address, self.bytes()) };
            return Ok(());
        }
        let (host, tag) = (runtime.host, (COPIES.fetch_add(1, Relaxed) % (1 << 15)) as c_int);
        let (sent, this, _whole) = self.counted_by_int(host)?;
        let (room, that, _whole) = to.counted_by_int(host)?;
        let (input, output) = (self.address, to.address);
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
