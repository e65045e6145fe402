//! Buffers in a GPU's memory, and collectives that a CUDA stream orders. This has run only on a model
//! of the driver.
//!
//! Every [raw](crate::raw) call takes such buffers, and so does an operation on a [`Span`].
//! [`Team::set_stream`](crate::Team::set_stream) puts collectives on a stream. Without one, the
//! device's work on a buffer must be complete before the call. A copy that fails aborts the team.
//!
//! The driver is loaded at run time. Each fragment is copied through pinned memory, and reductions run
//! on the CPU, so a call matches the same call on any other memory, and gives the same bits.
//!
//! ```no_run
//! use coll::cuda::Memory;
//! use coll::raw::{Call, Collective, Datatype};
//!
//! let mut team = coll::init()?;
//! let counts = Memory::new(0, &[1; 1000])?;
//! let call = Call::new(Collective::Allreduce).elements(1000, Datatype::U8).output(counts.as_ptr());
//! // SAFETY: `counts` is as long as the call says, and nothing else uses it meanwhile.
//! unsafe { team.run_raw(&call)? };
//! # Ok::<(), coll::Error>(())
//! ```

mod collectives;
mod messages;

use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;

use coll_core::device::{self, Device};
use coll_core::{Packer, addresses};
use coll_cuda::{Cuda, gpu_among};
pub use coll_cuda::{DeviceInfo, Memory};

use crate::buffer::sealed;
use crate::{Buffer, BufferMut, Layout, Pod, Result};

/// The devices that this process sees, by their ordinals. It initialises the driver.
///
/// # Errors
/// If `libcuda` is missing or too old, or finds no device.
pub fn devices() -> Result<Vec<DeviceInfo>> {
    Cuda::get()?.devices()
}

/// Whether an address is in device memory or managed memory. Without a driver, none is.
#[inline]
pub fn is_device_memory(address: *const u8) -> bool {
    Cuda::if_loaded().is_some_and(|cuda| cuda.is_device(address))
}

/// Copies `len` bytes within or between any kinds of memory, and waits for that. It is not ordered
/// against any stream.
///
/// # Errors
/// If the driver fails.
///
/// # Safety
/// The bytes must be readable at `from` and writable at `into`, and the two must be apart.
pub unsafe fn copy(from: *const u8, into: *mut u8, len: usize) -> Result<()> {
    // SAFETY: as the caller promises.
    unsafe {
        match gpu_among([from, into])? {
            Some(gpu) => return gpu.copy(&mut std::iter::once(device::Piece { from, into, len })),
            None => into.copy_from_nonoverlapping(from, len),
        }
    }
    Ok(())
}

/// The pieces of `buffer` that `layout` gives in bytes, for
/// [`start_packed_raw`](crate::Team::start_packed_raw). Those that are written must not overlap.
pub fn pieces(buffer: *mut u8, layout: &Layout) -> Arc<dyn Packer> {
    addresses::pieces(buffer, layout)
}

/// A `CUstream` or a `cudaStream_t`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stream(usize);

impl Stream {
    /// Null is the legacy default stream of the calling thread's context.
    pub fn from_raw(stream: *mut c_void) -> Self {
        Self(stream.expose_provenance())
    }

    /// Waits for all its work.
    ///
    /// # Errors
    /// If the driver is missing, or fails.
    ///
    /// # Safety
    /// It must exist.
    pub unsafe fn synchronize(self) -> Result<()> {
        // SAFETY: as the caller promises.
        unsafe { Cuda::get()?.synchronize(self.0) }
    }
}

/// Elements that may lie in device memory, as the buffer of an [`Operation`](crate::Operation) or of a
/// window's [`Access`](crate::Access).
#[derive(Debug)]
pub struct Span<T>(*mut [T]);

// SAFETY: whoever makes one lends the elements to any thread.
unsafe impl<T: Send> Send for Span<T> {}

impl<T> Span<T> {
    /// The `len` elements at `start`.
    ///
    /// # Safety
    /// Whenever an operation or an access runs on them, they must be valid for it, and nothing else may
    /// use them. Those on a device must not be borrowed, as by `Persistent::buffer`.
    pub unsafe fn new(start: *mut T, len: usize) -> Self {
        Self(ptr::slice_from_raw_parts_mut(start, len))
    }
}

impl<T: Pod + Send + Sync> Buffer for Span<T> {
    type Element = T;
}

impl<T: Pod + Send + Sync> BufferMut for Span<T> {}

impl<T> sealed::Elements<T> for Span<T> {
    const MAY_BE_ON_DEVICE: bool = true;

    fn elements(&mut self) -> *mut [T] {
        self.0
    }
}

impl<T> sealed::Writable for Span<T> {}
