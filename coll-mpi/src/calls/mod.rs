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
mod fortran;
mod lenient;
mod operand;
mod pairs;
mod reduce;
mod sizing;
mod uneven;
mod user;

use std::ffi::c_int;

use coll::raw::Call;
use coll::{Error, ErrorKind, Result, Team};
pub(crate) use reduce::Reduction;
pub(crate) use sizing::timed;
pub(crate) use uneven::{Datatypes, Spread};

use crate::communicators::{self, Served};
use crate::data::{Block, Data, Leftovers, Shape, Side};
use crate::function::Function;
use crate::host::Host;
use crate::host::abi::Handle;
use crate::outcome::{INVALID, Outcome, Reason, Unserved};
use crate::requests::{self, Origin, persistent};
use crate::{errors, stats};

/// One call on a served communicator. If `PLAIN`, it has no code for any but a plain call.
pub(crate) struct Serving<'a, const PLAIN: bool> {
    on: &'a mut Served,
    comm: Handle,
    function: Function,
    /// Where a non-blocking or persistent call puts its request.
    request: Option<*mut Handle>,
    leftovers: Leftovers,
}

/// As [`serve`] for a plain call, and leaves any other to `otherwise`.
///
/// # Safety
/// As for [`serve`].
#[inline(always)]
pub(crate) unsafe fn serve_plain(
    function: Function,
    comm: Handle,
    request: Option<*mut Handle>,
    collective: impl FnOnce(Serving<'_, true>) -> Outcome,
    otherwise: impl FnOnce() -> c_int,
) -> c_int {
    // SAFETY: as the caller promises, here and below.
    let fail = |error| unsafe { fail(function, comm, request, error) };
    // Only a code leaves the closure, since whatever does goes through memory.
    errors::contain_or(
        #[inline(always)]
        || {
            // SAFETY: as above.
            let found = unsafe { communicators::find_cached(comm) };
            let (Some(on), false) = (found, request.is_some_and(<*mut Handle>::is_null)) else {
                return otherwise();
            };
            match collective(Serving {
                on,
                comm,
                function,
                request,
                leftovers: Leftovers::default(),
            }) {
                Ok(()) => stats::count_success(function),
                Err(Unserved::Passed(_)) => otherwise(),
                // The engine has refused its parts without any effect, and in its own words.
                Err(Unserved::Failed(error))
                    if function.has_lists() && error.kind() == ErrorKind::InvalidArgument =>
                {
                    otherwise()
                }
                Err(Unserved::Failed(error)) => fail(error),
            }
        },
        fail,
    )
}

/// Runs or starts `collective` if `comm` is served. Returns the call's code, or why to pass it on.
///
/// # Safety
/// No other thread may be in a collective on `comm`, and `request` must be null or writable.
#[inline(always)]
pub(crate) unsafe fn serve(
    function: Function,
    comm: Handle,
    request: Option<*mut Handle>,
    collective: impl FnOnce(Serving<'_, false>) -> Outcome,
) -> Result<c_int, Reason> {
    let outcome = errors::contain(|| {
        // SAFETY: as the caller promises.
        let on = unsafe { communicators::find(comm, request.is_none()) }?;
        on.runtime.policy.admit(function)?;
        if request.is_some_and(<*mut Handle>::is_null) {
            return Err(INVALID);
        }
        collective(Serving { on, comm, function, request, leftovers: Leftovers::default() })
    });
    match outcome {
        Ok(()) => Ok(stats::count_success(function)),
        Err(Unserved::Passed(reason)) => {
            stats::count_passed(function, reason);
            Err(reason)
        }
        // SAFETY: as the caller promises.
        Err(Unserved::Failed(error)) => Ok(unsafe { fail(function, comm, request, error) }),
    }
}

#[cold]
unsafe fn fail(
    function: Function,
    comm: Handle,
    request: Option<*mut Handle>,
    error: Error,
) -> c_int {
    stats::count_served(function);
    // The engine spreads its own failures, but not a refused argument, a lack of memory, or a panic.
    // SAFETY: the caller has the communicator to itself, and vouches for `request`.
    let _: Outcome = errors::contain(|| unsafe {
        if let (Some(request), Some(Host { abi, .. })) = (request, Host::get())
            && !request.is_null()
        {
            abi.write(request, 0, abi.request_null);
        }
        communicators::find(comm, false).map(|served| served.team.abort(&error.to_string()))
    });
    errors::raise(comm, function.name(), &error)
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

    /// Leaves the call to the host if the user wants that at this size, which all ranks must know.
    #[inline(always)]
    fn admit_size(&self, bytes: usize) -> Outcome {
        if PLAIN { Ok(()) } else { Ok(self.on.runtime.policy.admit_size(self.function, bytes)?) }
    }

    #[inline(always)]
    unsafe fn submit(mut self, call: Call) -> Outcome {
        // SAFETY: as the caller promises, and the leftovers outlive the call.
        unsafe {
            if let Some(request) = self.request {
                let Self { on, comm, function, leftovers, .. } = self;
                let origin = Origin { comm, serial: on.serial, function };
                if !PLAIN && function.is_persistent() {
                    return Ok(persistent::make(on, origin, call, leftovers, request)?);
                }
                return Ok(requests::start(
                    (&mut on.team, on.host),
                    origin,
                    &call,
                    leftovers,
                    request,
                )?);
            }
            if PLAIN {
                // There are none, and dropping them after a panic would keep them in memory.
                std::mem::forget(self.leftovers);
                return Ok(run_in_engine(&mut self.on.team, &call)?);
            }
            self.run(&call)?;
            self.leftovers.finish()?;
        }
        Ok(())
    }

    /// Runs one call of the engine to its end, with the packers that were made for it.
    #[inline(always)]
    unsafe fn run(&mut self, call: &Call) -> Result<()> {
        let team = &mut self.on.team;
        // SAFETY: as the caller promises.
        unsafe {
            match self.leftovers.is_indirect() {
                true => Ok(self.leftovers.start_indirect(team, call)?.wait()?),
                false => run_in_engine(team, call),
            }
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

    /// Nothing if the datatype is not valid, or not for a plain call.
    #[inline(always)]
    fn shape(&self, datatype: Handle) -> Outcome<Option<Shape>> {
        match Shape::predefined(datatype, self.on.host) {
            None if !PLAIN => Ok(Shape::derived(datatype, self.on.runtime)?),
            shape => Ok(shape),
        }
    }

    #[inline(always)]
    fn block(&self, data: Data) -> Outcome<Block> {
        Block::new(self.on.host, data.address, data.count, self.shape(data.datatype)?)
    }

    /// The input from which the engine can read the block as plain bytes.
    #[inline(always)]
    unsafe fn source(&mut self, block: Block) -> Outcome<*mut u8> {
        // SAFETY: as the caller promises.
        unsafe { self.source_as(block, Side::Input) }
    }

    /// The same for either buffer, since the engine only reads the output at some roots.
    #[inline(always)]
    unsafe fn source_as(&mut self, block: Block, side: Side) -> Outcome<*mut u8> {
        if block.shape.is_dense {
            return Ok(block.address);
        }
        self.unless_plain()?;
        // SAFETY: as the caller promises.
        Ok(unsafe { self.leftovers.readable(&[block], side) }?)
    }

    /// The same, for an input that is copied first if the program has given it as its `output` too.
    #[inline(always)]
    unsafe fn source_apart(&mut self, block: Block, output: *mut u8) -> Outcome<*mut u8> {
        // SAFETY: as the caller promises. Null is `MPI_BOTTOM`, which says nothing.
        unsafe {
            if block.address != output || block.count == 0 || output.is_null() {
                return self.source(block);
            }
            self.unless_plain()?;
            Ok(self.leftovers.pack(&[block])?)
        }
    }

    /// The output to which the engine can write the block as plain bytes.
    #[inline(always)]
    fn sink(&mut self, block: Block) -> Outcome<*mut u8> {
        if block.shape.is_dense {
            return Ok(block.address);
        }
        self.unless_plain()?;
        Ok(self.leftovers.writable(&[block])?)
    }

    /// Whether the input `from` is already where it belongs, in this rank's `own` block of an output.
    #[inline(always)]
    fn is_in_output(&self, from: Block, own: Block, is_dense: bool, is_in_place: bool) -> bool {
        from.shape.is_dense && is_dense && from.address == own.address
            || !PLAIN && is_in_place && self.leftovers.has_packer(Side::Output)
    }
}

/// Hosts may overlook a block that this rank sends and receives with different sizes, so passing
/// the call on could leave the other ranks waiting.
#[inline(always)]
fn check_sizes(sent: Block, received: Block) -> Outcome {
    let (sent, received) = (sent.bytes(), received.bytes());
    if sent == received { Ok(()) } else { Err(errors::unequal_sizes(sent, received).into()) }
}
