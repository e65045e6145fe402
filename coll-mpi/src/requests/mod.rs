//! Our non-blocking collectives, as requests of the host.
//!
//! The program holds one of the host's generalised requests. The engine runs the collective by
//! itself, but only the program's threads may call the host. So the output is unpacked, and the
//! host's request completed, inside the `MPI_Wait` or `MPI_Test` that finds the collective ended.

mod claim;
mod generalised;

use std::any::Any;
use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub(crate) use claim::{Claim, Statuses};
use coll::raw::Call;
use coll::{Error, Request, Result};
use parking_lot::Mutex;
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::communicators::{self, Serial, Served};
use crate::data::Leftovers;
use crate::errors;
use crate::host::Host;
use crate::host::abi::Handle;
use crate::lifetime::Runtime;

/// What we keep for a request that the program has yet to complete.
enum Entry {
    Running {
        request: Request<()>,
        leftovers: Leftovers,
        origin: Origin,
    },
    /// The host's request is complete, and whoever finds it so must report the error.
    Failed {
        error: Error,
        origin: Origin,
    },
    /// The request is the host's own, and needs this memory.
    Lent {
        _memory: Box<dyn Any + Send>,
    },
}

// SAFETY: the pointers lead to the program's buffers, and MPI lets any thread complete a request.
unsafe impl Send for Entry {}

/// The communicator that a request was started on.
#[derive(Clone, Copy)]
struct Origin(Handle, Serial);

impl Origin {
    fn raise(self, host: &Host, error: &Error) -> c_int {
        errors::raise(
            if communicators::is_alive(self.1) { self.0 } else { host.abi.comm_world },
            error,
        )
    }
}

/// By the host's handle. A thread takes an entry out for as long as it has the request in a call.
static TABLE: Mutex<FxHashMap<Handle, Entry>> = Mutex::new(FxHashMap::with_hasher(FxBuildHasher));
/// Relaxed: it is written under the lock, and whoever has a request has seen its entry made.
static HAS_ENTRIES: AtomicBool = AtomicBool::new(false);

#[inline(always)]
pub(crate) fn may_be_ours() -> bool {
    HAS_ENTRIES.load(Relaxed)
}

fn with_table<T>(action: impl FnOnce(&mut FxHashMap<Handle, Entry>) -> T) -> T {
    let mut table = TABLE.lock();
    let result = action(&mut table);
    HAS_ENTRIES.store(!table.is_empty(), Relaxed);
    result
}

/// Starts a call, and gives the program its request at `place`.
///
/// # Safety
/// As for `Team::start_raw`, given that `leftovers` is kept, and `place` must be writable.
pub(crate) unsafe fn start(
    on: &mut Served,
    comm: Handle,
    call: &Call,
    mut leftovers: Leftovers,
    place: *mut Handle,
) -> Result<()> {
    leftovers.keep_datatypes(on.runtime)?;
    // SAFETY: as the caller promises.
    let request = unsafe { on.team.start_raw(call) }?;
    let handle = match generalised::new_request(on.host) {
        Ok(handle) => handle,
        Err(error) => {
            // The engine must let go of the buffers.
            on.team.abort(&error.to_string());
            let _ = request.wait();
            return Err(error);
        }
    };
    let entry = Entry::Running { request, leftovers, origin: Origin(comm, on.serial) };
    with_table(|table| table.insert(handle, entry));
    // SAFETY: as the caller promises.
    unsafe { on.host.abi.write(place, 0, handle) };
    Ok(())
}

/// Keeps `memory` until the program has completed the host's own request at `place`.
///
/// # Safety
/// `place` must hold a request.
pub(crate) unsafe fn lend(memory: Box<dyn Any + Send>, place: *mut Handle) {
    let Some(runtime) = Runtime::get() else { return std::mem::forget(memory) };
    // SAFETY: as the caller promises.
    let handle = unsafe { runtime.host.abi.read(place, 0) };
    with_table(|table| table.insert(handle, Entry::Lent { _memory: memory }));
}

impl Entry {
    /// Whether the collective runs on, after advancing it.
    fn is_still_running(&mut self) -> bool {
        let Self::Running { request, .. } = self else { return false };
        // After a panic, waiting will find the error.
        errors::contain::<_, Error>(|| Ok(!request.test())).unwrap_or(false)
    }

    /// Waits for the collective's end, and completes the host's request. Returns what must be kept.
    fn settle(self, handle: Handle, runtime: &Runtime) -> Option<Self> {
        let Self::Running { request, leftovers, origin } = self else { return Some(self) };
        let outcome = errors::contain(|| {
            request.wait()?;
            // SAFETY: the call is complete, and its buffers are ours until its request is.
            unsafe { leftovers.finish(runtime) }
        });
        // SAFETY: the request is one of ours, and only this completes it.
        unsafe { (runtime.host.mpi.grequest_complete)(handle) };
        outcome.err().map(|error| Self::Failed { error, origin })
    }
}
