//! Turns the arguments of each MPI collective into calls of the engine.
//!
//! Every unsafe function in this module has one demand: the arguments must be as MPI says for the
//! call. A blocking call on predefined types is inlined into its export, and allocates nothing.

mod even;
mod reduce;
mod uneven;
mod user;

use std::ffi::c_int;

use coll::raw::{Call, Collective};
use coll::{Error, ErrorKind};
pub(crate) use reduce::{Arithmetic, Reduction};
pub(crate) use uneven::{Datatypes, Spread};

use crate::communicators::{self, Served};
use crate::data::{Block, Data, Leftovers, Shape};
use crate::host::Host;
use crate::host::abi::{Handle, SUCCESS};
use crate::outcome::{INVALID, Outcome, Unserved};
use crate::stats::Tally;
use crate::{errors, requests};

/// One call on a served communicator.
pub(crate) struct Serving<'a> {
    on: &'a mut Served,
    comm: Handle,
    /// Where a non-blocking call puts its request.
    request: Option<*mut Handle>,
    leftovers: Leftovers,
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
    collective: impl FnOnce(Serving<'_>) -> Outcome,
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
        Ok(()) => {
            tally.count_served();
            Some(SUCCESS)
        }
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

impl Serving<'_> {
    #[inline(always)]
    unsafe fn submit(self, call: Call) -> Outcome {
        // SAFETY: as the caller promises, and the leftovers outlive the call.
        unsafe {
            if let Some(request) = self.request {
                return Ok(requests::start(self.on, self.comm, &call, self.leftovers, request)?);
            }
            self.on.team.run_raw(&call)?;
            Ok(self.leftovers.finish(self.on.runtime)?)
        }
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
        Shape::of(datatype, self.on.host, self.on.runtime)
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
        // SAFETY: as the caller promises.
        Ok(unsafe { self.leftovers.pack(&[block], self.on.runtime) }?)
    }

    /// Where the engine can write the block as plain bytes.
    #[inline(always)]
    fn sink(&mut self, block: Block) -> Outcome<*mut u8> {
        if block.shape.is_dense {
            return Ok(block.address);
        }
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
