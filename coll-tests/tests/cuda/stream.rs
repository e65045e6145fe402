//! A program's own stream, made with the driver's functions.

use std::ptr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Release;

use coll_cuda::Driver;
use coll_cuda::abi::{self, unified};

/// A stream of device 0, whose context is current on this thread from now on. It does nothing until
/// it is opened.
pub(crate) struct Stream {
    driver: &'static dyn Driver,
    pub(crate) handle: abi::Stream,
    latch: &'static AtomicU64,
    /// Pinned memory, so that copies do not wait for the stream.
    pub(crate) pinned: &'static mut [u8],
}

impl Stream {
    /// Makes it, and calls `meet` before it blocks it, since allocating may wait for all streams.
    pub(crate) fn closed(pinned: usize, meet: impl FnOnce()) -> Self {
        let cuda = coll_tests::cuda::driver();
        let (driver, mut handle, mut start) = (cuda.driver, 0, ptr::null_mut());
        // SAFETY: the places are writable, and the pinned memory is never freed.
        unsafe {
            assert_eq!(driver.cuCtxPushCurrent_v2(cuda.primary(0).unwrap().context()), 0);
            assert_eq!(driver.cuStreamCreate(&mut handle, abi::STREAM_NON_BLOCKING), 0);
            assert_eq!(
                driver.cuMemHostAlloc(&mut start, 8 + pinned, abi::MEMHOSTALLOC_DEVICEMAP),
                0
            );
            start.cast::<u8>().write_bytes(0, 8 + pinned);
            meet();
            let and = abi::STREAM_WAIT_VALUE_AND;
            assert_eq!(driver.cuStreamWaitValue64_v2(handle, unified(start), 1, and), 0);
            let pinned = std::slice::from_raw_parts_mut(start.cast::<u8>().add(8), pinned);
            Self { driver, handle, latch: AtomicU64::from_ptr(start.cast()), pinned }
        }
    }

    /// Puts a team's later collectives on it.
    pub(crate) fn order(&self, team: &mut coll::Team) -> coll::Result<()> {
        let stream = coll::cuda::Stream::from_raw(ptr::with_exposed_provenance_mut(self.handle));
        // SAFETY: it is never destroyed.
        unsafe { team.set_stream(Some(stream)) }
    }

    /// # Safety
    /// Both ends must be valid until the stream has finished.
    pub(crate) unsafe fn copy(&self, from: *const u8, into: *mut u8, len: usize) {
        // SAFETY: as the caller promises.
        let status =
            unsafe { self.driver.cuMemcpyAsync(unified(into), unified(from), len, self.handle) };
        assert_eq!(status, 0);
    }

    /// Lets it run, and waits for all its work, with no call of coll's.
    pub(crate) fn finish(&self) {
        self.latch.store(1, Release);
        // SAFETY: it exists.
        assert_eq!(unsafe { self.driver.cuStreamSynchronize(self.handle) }, 0);
    }
}
