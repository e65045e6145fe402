//! One fragment's or chunk's host memory, and the event that tells when its copies are done.

use std::ops::Range;
use std::ptr;

use coll_core::device::{Direction, Piece, Stage};
use coll_core::{Error, ErrorKind, Result};

use crate::abi::*;
use crate::driver::{call, check};
use crate::{Gpu, copies};

enum Room {
    Pinned(Range<usize>),
    /// Its copies overlap with nothing, but a team never waits for memory that another holds.
    Pageable(Vec<u128>),
}

pub(crate) struct Staging {
    gpu: &'static Gpu,
    room: Room,
    /// Recorded after its copies, until those are known to be done.
    pending: Option<Event>,
}

impl Staging {
    pub(crate) fn new(gpu: &'static Gpu, bytes: usize, is_needed: bool) -> Result<Option<Self>> {
        let pinned = gpu.pool.lock().take(bytes);
        let room = match pinned {
            Some(pinned) => Room::Pinned(pinned),
            None if !is_needed => return Ok(None),
            None => {
                let mut memory = Vec::new();
                memory.try_reserve_exact(bytes.div_ceil(size_of::<u128>())).map_err(|_| {
                    Error::new(ErrorKind::Limit, format!("no memory to stage {bytes} bytes"))
                })?;
                Room::Pageable(memory)
            }
        };
        Ok(Some(Self { gpu, room, pending: None }))
    }

    /// The context must be current.
    fn record(&mut self, stream: Stream) -> Result<()> {
        let (driver, spare) = (self.gpu.driver, self.gpu.events.lock().pop());
        let mut event = spare.unwrap_or(0);
        // SAFETY: the place is writable, and the handles are the context's.
        unsafe {
            if spare.is_none() {
                call!(driver, cuEventCreate(&mut event, EVENT_DISABLE_TIMING))?;
            }
            self.pending = Some(event);
            call!(driver, cuEventRecord(event, stream))
        }
    }
}

impl Stage for Staging {
    fn start(&mut self) -> *mut u8 {
        match &mut self.room {
            Room::Pinned(addresses) => ptr::with_exposed_provenance_mut(addresses.start),
            Room::Pageable(memory) => memory.as_mut_ptr().cast(),
        }
    }

    unsafe fn copy(
        &mut self,
        direction: Direction,
        pieces: &mut dyn Iterator<Item = Piece>,
    ) -> Result<()> {
        let mut pieces = pieces.peekable();
        if pieces.peek().is_none() {
            return Ok(());
        }
        let (driver, stream) = (self.gpu.driver, self.gpu.stream(direction));
        let _current = self.gpu.enter()?;
        // SAFETY: as the caller promises. If no event follows the copies, this waits for them.
        unsafe {
            let started = copies::enqueue(driver, stream, &mut pieces);
            let recorded = started.and_then(|()| self.record(stream));
            recorded.inspect_err(|_| _ = driver.cuStreamSynchronize(stream))
        }
    }

    fn is_done(&mut self) -> Result<bool> {
        let Some(event) = self.pending else { return Ok(true) };
        let _current = self.gpu.enter()?;
        // SAFETY: the event is the context's.
        match unsafe { self.gpu.driver.cuEventQuery(event) } {
            ERROR_NOT_READY => return Ok(false),
            status => check(self.gpu.driver, "cuEventQuery", status)?,
        }
        self.gpu.events.lock().extend(self.pending.take());
        Ok(true)
    }
}

impl Drop for Staging {
    fn drop(&mut self) {
        if let Some(event) = self.pending {
            let _current = self.gpu.enter();
            // SAFETY: the event is the context's. If this fails, the context runs nothing more.
            unsafe { self.gpu.driver.cuEventSynchronize(event) };
            self.gpu.events.lock().push(event);
        }
        if let Room::Pinned(addresses) = &self.room {
            self.gpu.pool.lock().put(addresses.clone());
        }
    }
}
