//! Turns the arguments of each MPI collective into calls of the engine.
//!
//! Every unsafe function in this module has one demand: the arguments must be as MPI says for the
//! call.
//!
//! Each collective is written once and compiled twice. The copy in its export serves *plain* calls:
//! valid ones on predefined types, whose buffers the engine can use where they lie. It calls
//! nothing but the engine, and remembers nothing of earlier calls. At the first sign of any other
//! call it gives up, before it has had any effect, and the complete copy starts over.

mod even;
mod reduce;
mod uneven;
mod user;

use std::ffi::c_int;

use coll::raw::{Call, Collective};
use coll::{Error, ErrorKind, Result, Team};
pub(crate) use reduce::Reduction;
pub(crate) use uneven::{Datatypes, Spread};

use crate::communicators::{self, Served};
use crate::data::{Block, Data, Leftovers, Shape};
use crate::host::Host;
use crate::host::abi::Handle;
use crate::outcome::{INVALID, Outcome, Unserved};
use crate::stats::Tally;
use crate::{errors, requests};

/// One call on a served communicator. If `PLAIN`, it has no code for any but a plain call.
pub(crate) struct Serving<'a, const PLAIN: bool> {
    on: &'a mut Served,
    comm: Handle,
    /// Where a non-blocking call puts its request.
    request: Option<*mut Handle>,
    leftovers: Leftovers,
}

/// As [`serve`] for a plain call, and leaves any other to `otherwise`.
///
/// # Safety
/// As for [`serve`].
#[inline(always)]
pub(crate) unsafe fn serve_plain(
    tally: &'static Tally,
    comm: Handle,
    request: Option<*mut Handle>,
    collective: impl FnOnce(Serving<'_, true>) -> Outcome,
    otherwise: impl FnOnce() -> c_int,
) -> c_int {
    // SAFETY: as the caller promises, here and below.
    let fail = |error| unsafe { fail(tally, comm, request, error) };
    // Only a code leaves the closure, since whatever does goes through memory.
    errors::contain_or(
        #[inline(always)]
        || {
            // SAFETY: as above.
            let found = unsafe { communicators::find_cached(comm) };
            let (Some(on), false) = (found, request.is_some_and(<*mut Handle>::is_null)) else {
                return otherwise();
            };
            match collective(Serving { on, comm, request, leftovers: Leftovers::default() }) {
                Ok(()) => tally.count_success(),
                Err(Unserved::Passed(_)) => otherwise(),
                Err(Unserved::Failed(error)) => fail(error),
            }
        },
        fail,
    )
}

/// Runs or starts `collective` if `comm` is served. Returns the call's code, or nothing to pass it on.
///
/// # Safety
/// No other thread may be in a collective on `comm`, and `request` must be null or writable.
#[inline(always)]
pub(crate) unsafe fn serve(
    tally: &'static Tally,
    comm: Handle,
    request: Option<*mut Handle>,
    collective: impl FnOnce(Serving<'_, false>) -> Outcome,
) -> Option<c_int> {
    let outcome = errors::contain(|| {
        // SAFETY: as the caller promises.
        let on = unsafe { communicators::find(comm, request.is_none()) }?;
        if request.is_some_and(<*mut Handle>::is_null) {
            return Err(INVALID);
        }
        collective(Serving { on, comm, request, leftovers: Leftovers::default() })
    });
    match outcome {
        Ok(()) => Some(tally.count_success()),
        Err(Unserved::Passed(reason)) => {
            tally.count_passed(reason);
            None
        }
        // SAFETY: as the caller promises.
        Err(Unserved::Failed(error)) => Some(unsafe { fail(tally, comm, request, error) }),
    }
}

#[cold]
unsafe fn fail(
    tally: &'static Tally,
    comm: Handle,
    request: Option<*mut Handle>,
    error: Error,
) -> c_int {
    tally.count_served();
    // The engine spreads its own failures, but not a refused argument, one in packing, or a panic.
    // SAFETY: the caller has the communicator to itself, and vouches for `request`.
    let _: Outcome = errors::contain(|| unsafe {
        if let (Some(request), Some(Host { abi, .. })) = (request, Host::get())
            && !request.is_null()
        {
            abi.write(request, 0, abi.request_null);
        }
        communicators::find(comm, false).map(|served| served.team.abort(&error.to_string()))
    });
    errors::raise(comm, &error)
}

/// The one copy of the engine's blocking path, which all collectives share in the instruction
/// cache. `.ci/instructions` tells the engine's work from this library's by the function's name.
#[inline(never)]
unsafe fn run_in_engine(team: &mut Team, call: &Call) -> Result<()> {
    // SAFETY: the caller vouches for the call.
    unsafe { team.run_raw(call) }
}

impl<const PLAIN: bool> Serving<'_, PLAIN> {
    /// Comes before whatever a plain call does not need.
    #[inline(always)]
    fn unless_plain(&self) -> Outcome {
        if PLAIN { Err(INVALID) } else { Ok(()) }
    }

    #[inline(always)]
    unsafe fn submit(self, call: Call) -> Outcome {
        let Self { on, comm, request, leftovers } = self;
        // SAFETY: as the caller promises, and the leftovers outlive the call.
        unsafe {
            if let Some(request) = request {
                return Ok(requests::start(on, comm, &call, leftovers, request)?);
            }
            if PLAIN {
                // There are none, and dropping them after a panic would keep them in memory.
                std::mem::forget(leftovers);
                return Ok(run_in_engine(&mut on.team, &call)?);
            }
            run_in_engine(&mut on.team, &call)?;
            Ok(leftovers.finish(on.runtime)?)
        }
    }

    /// The same for a call that has the communicator's parts, which the next call refills.
    #[inline(always)]
    unsafe fn submit_uneven(mut self, call: Call) -> Outcome {
        if self.request.is_some() {
            self.leftovers.keep(&mut self.on.parts);
        }
        // SAFETY: as the caller promises.
        unsafe { self.submit(call) }
    }

    #[inline(always)]
    fn rank(&self) -> usize {
        self.on.team.rank()
    }

    #[inline(always)]
    fn size(&self) -> usize {
        self.on.team.size()
    }

    #[inline(always)]
    fn root(&self, root: c_int) -> Outcome<usize> {
        if (root as usize) < self.size() { Ok(root as usize) } else { Err(INVALID) }
    }

    #[inline(always)]
    fn is_in_place(&self, address: *mut u8) -> bool {
        self.on.host.abi.is_in_place(address)
    }

    #[inline(always)]
    fn shape(&self, datatype: Handle) -> Option<Shape> {
        match Shape::predefined(datatype, self.on.host) {
            None if !PLAIN => Shape::derived(datatype, self.on.runtime),
            shape => shape,
        }
    }

    #[inline(always)]
    fn block(&self, data: Data) -> Outcome<Block> {
        Block::new(self.on.host, data.address, data.count, self.shape(data.datatype))
    }

    /// Where the engine can read the block as plain bytes.
    #[inline(always)]
    unsafe fn source(&mut self, block: Block) -> Outcome<*mut u8> {
        // SAFETY: as the caller promises.
        if block.shape.is_dense { Ok(block.address) } else { unsafe { self.pack(block) } }
    }

    /// The same, for an input that the engine must not find at the address of its `output`.
    #[inline(always)]
    unsafe fn source_apart(&mut self, block: Block, output: *mut u8) -> Outcome<*mut u8> {
        let is_usable = block.shape.is_dense && (block.address != output || block.count == 0);
        // SAFETY: as the caller promises.
        if is_usable { Ok(block.address) } else { unsafe { self.pack(block) } }
    }

    #[inline(always)]
    unsafe fn pack(&mut self, block: Block) -> Outcome<*mut u8> {
        self.unless_plain()?;
        // SAFETY: as the caller promises.
        Ok(unsafe { self.leftovers.pack(&[block], self.on.runtime) }?)
    }

    /// Where the engine can write the block as plain bytes.
    #[inline(always)]
    fn sink(&mut self, block: Block) -> Outcome<*mut u8> {
        if block.shape.is_dense {
            return Ok(block.address);
        }
        self.unless_plain()?;
        Ok(self.leftovers.unpack_later(&[block], self.on.runtime)?)
    }
}

/// Hosts may overlook a block that this rank sends and receives with different sizes, so passing
/// the call on could leave the other ranks waiting.
#[inline(always)]
fn check_sizes(collective: Collective, sent: Block, received: Block) -> Outcome {
    #[cold]
    fn refuse(collective: Collective, sent: usize, received: usize) -> Outcome {
        let why =
            format!("{collective}: a block has {sent} bytes to send, but {received} to receive");
        Err(Error::new(ErrorKind::InvalidArgument, why).into())
    }
    let (sent, received) = (sent.bytes(), received.bytes());
    if sent == received { Ok(()) } else { refuse(collective, sent, received) }
}
