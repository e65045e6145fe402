//! The communicators that are served, and the way from a call to one. So far only the world is.

use std::ffi::c_int;
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering};

use coll::{Error, Team};

use crate::data::Packer;
use crate::errors;
use crate::host::abi::{self, Handle};

/// A communicator whose collectives the engine runs.
pub(crate) struct Communicator {
    pub(crate) team: Team,
    pub(crate) packer: Packer,
    /// Whether the host calls it an error to pass one buffer as input and output.
    pub(crate) refuses_aliases: bool,
    pub(crate) served: u64,
    /// Whether the program has been told that the team is poisoned.
    pub(crate) has_failed: bool,
}

/// Why a call was not served to its end.
pub(crate) enum Unserved {
    /// The engine lacks the reduction's type or operator, which all ranks pass alike.
    Unsupported,
    /// An argument is wrong, and the host will say so without waiting for another rank.
    Invalid,
    Failed(Error),
}

impl From<Error> for Unserved {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

pub(crate) type Outcome<T = ()> = Result<T, Unserved>;

static WORLD: AtomicPtr<Communicator> = AtomicPtr::new(ptr::null_mut());

pub(crate) fn install(world: Communicator) {
    // Release: pairs with the loads in `serve` and `remove`.
    WORLD.store(Box::into_raw(Box::new(world)), Ordering::Release);
}

/// # Safety
/// No collective may be running on the world.
pub(crate) unsafe fn remove() -> Option<Communicator> {
    // Acquire: pairs with `install`.
    let world = WORLD.swap(ptr::null_mut(), Ordering::Acquire);
    // SAFETY: it came from a box, and nobody else has it now.
    (!world.is_null()).then(|| *unsafe { Box::from_raw(world) })
}

/// Runs `collective` if `comm` is served. Returns the call's code, or nothing to pass it on.
///
/// # Safety
/// No other collective may be running on `comm`, as MPI demands of a program.
#[inline(always)]
pub(crate) unsafe fn serve(
    comm: Handle,
    collective: impl FnOnce(&mut Communicator) -> Outcome,
) -> Option<c_int> {
    if comm != abi::COMM_WORLD {
        return None;
    }
    // SAFETY: the caller has the communicator to itself. Acquire: pairs with `install`.
    let served = unsafe { WORLD.load(Ordering::Acquire).as_mut() }?;
    match errors::contain(|| collective(served)) {
        Ok(()) => {
            served.served += 1;
            Some(abi::SUCCESS)
        }
        Err(Unserved::Unsupported | Unserved::Invalid) => None,
        Err(Unserved::Failed(error)) => {
            served.give_up(&error);
            Some(errors::raise(comm, &error))
        }
    }
}

impl Communicator {
    /// The engine spreads its own failures, but not one in packing, or a panic.
    #[cold]
    fn give_up(&mut self, error: &Error) {
        self.served += 1;
        self.has_failed = true;
        let _ = errors::contain::<_, Error>(|| {
            self.team.abort(&error.to_string());
            Ok(())
        });
    }
}
