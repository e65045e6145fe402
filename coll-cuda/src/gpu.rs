//! What coll has in one CUDA context: its streams, its events and its pinned memory.

use std::panic::RefUnwindSafe;
use std::{fmt, ptr};

use coll_core::Result;
use coll_core::device::{Device, Direction, Piece, Stage};
use parking_lot::Mutex;

use crate::abi::*;
use crate::driver::{Current, call, check};
use crate::order::Gates;
use crate::pinned::Pool;
use crate::stage::Staging;
use crate::{Driver, copies};

/// The pinned memory for stages.
const POOL_BYTES: usize = 8 << 20;

/// Copies the memory of one CUDA context, for all the ranks of a process.
pub struct Gpu {
    pub(crate) driver: &'static dyn Driver,
    context: Context,
    /// For loads, for stores, and for copies that are waited for. None waits for the default stream,
    /// which may itself be waiting for a collective.
    streams: [Stream; 3],
    /// Those that no stage has.
    pub(crate) events: Mutex<Vec<Event>>,
    pub(crate) pool: Mutex<Pool>,
    pub(crate) gates: Mutex<Gates>,
}

/// A panic leaves each list whole.
impl RefUnwindSafe for Gpu {}

impl Gpu {
    /// All pinned memory is allocated now. Later, that might wait for a stream that waits for us.
    pub(crate) fn new(driver: &'static dyn Driver, context: Context) -> Result<Self> {
        let _current = Current::push(driver, context)?;
        let (mut pinned, mut streams) = (ptr::null_mut(), [0; 3]);
        // SAFETY: the places are writable.
        unsafe {
            for stream in &mut streams {
                call!(driver, cuStreamCreate(stream, STREAM_NON_BLOCKING))?;
            }
            let flags = MEMHOSTALLOC_PORTABLE | MEMHOSTALLOC_DEVICEMAP;
            call!(driver, cuMemHostAlloc(&mut pinned, POOL_BYTES + Gates::BYTES, flags))?;
        }
        let start = pinned.expose_provenance();
        let pool = Mutex::new(Pool::new(start..start + POOL_BYTES));
        let gates = Mutex::new(Gates::new(start + POOL_BYTES));
        Ok(Self { driver, context, streams, events: Mutex::default(), pool, gates })
    }

    /// The driver's handle.
    pub fn context(&self) -> Context {
        self.context
    }

    pub(crate) fn enter(&self) -> Result<Current<'static>> {
        Current::push(self.driver, self.context)
    }

    pub(crate) fn stream(&self, direction: Direction) -> Stream {
        self.streams[direction as usize]
    }
}

impl Device for Gpu {
    fn stage(&'static self, bytes: usize, is_needed: bool) -> Result<Option<Box<dyn Stage>>> {
        Ok(Staging::new(self, bytes, is_needed)?.map(|stage| Box::new(stage) as _))
    }

    unsafe fn copy(&self, pieces: &mut dyn Iterator<Item = Piece>) -> Result<()> {
        let (_current, stream) = (self.enter()?, self.streams[2]);
        // SAFETY: as the caller promises, and even after an error this waits for what has started.
        unsafe {
            let started = copies::enqueue(self.driver, stream, pieces);
            started.and(call!(self.driver, cuStreamSynchronize(stream)))
        }
    }

    /// A kernel's fault stays with its context, and every later call there returns it. So this asks
    /// about a stream of coll's own, since the program may have destroyed the one that has failed.
    fn check(&self) -> Result<()> {
        let _current = self.enter()?;
        // SAFETY: the stream is the context's.
        match unsafe { self.driver.cuStreamQuery(self.streams[2]) } {
            ERROR_NOT_READY => Ok(()),
            status => check(self.driver, "cuStreamQuery", status),
        }
    }
}

impl fmt::Debug for Gpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Gpu({:#x})", self.context)
    }
}
