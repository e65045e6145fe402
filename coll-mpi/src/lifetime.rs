//! Starts the engine when the host has started, and closes it as the host finalizes.

use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::atomic::{AtomicI32, AtomicU32, Ordering::Relaxed};

use coll::{Config, Error, ErrorKind, Result, Team};

use crate::data::Packer;
use crate::host::abi::{self, BYTE, COMM_SELF, COMM_WORLD, Handle, SUCCESS};
use crate::host::{Host, check};
use crate::world::{self, Communicator};
use crate::{errors, progress, stats};

/// The room for one rank's reason not to start.
const REASON_BYTES: usize = 512;

// Relaxed: one thread initialises and finalizes MPI.
/// Our copy of the world, on which the program never sends.
static PRIVATE_WORLD: AtomicU32 = AtomicU32::new(0);
/// What closing the team gave.
static CLOSING_CODE: AtomicI32 = AtomicI32::new(SUCCESS);

/// Follows the host's initialisation, which returned `code`. Returns the program's code.
pub(crate) fn after_init(code: c_int) -> c_int {
    if code != SUCCESS {
        return code;
    }
    match errors::contain(|| Host::get().map_or(Ok(()), start)) {
        Ok(()) => SUCCESS,
        Err(error) => errors::raise(COMM_WORLD, &error),
    }
}

/// Follows the host's finalisation, which returned `code`. Returns the program's code.
pub(crate) fn after_finalize(code: c_int) -> c_int {
    stats::report();
    if code == SUCCESS { CLOSING_CODE.load(Relaxed) } else { code }
}

/// Fails only if the host does. If the engine cannot start, the host keeps its collectives.
fn start(host: &'static Host) -> Result<()> {
    let mut job = Job::new(host)?;
    let team = match job.join() {
        Ok(team) => team,
        Err(error) => {
            if job.rank == 0 {
                crate::say(format_args!("warning: MPI runs its own collectives, because {error}"));
            }
            // SAFETY: the communicator is ours, and no hook is left to use it.
            return check("MPI_Comm_free", unsafe { (host.comm_free)(&mut job.comm) });
        }
    };
    let alone = private_copy(host, COMM_SELF)?;
    let (mut number, mut key) = (0, 0);
    let both = (&raw mut number).cast::<u8>();
    // SAFETY: the buffer holds an `int`, and the attribute has no value to keep alive.
    let refuses_aliases = unsafe {
        // The host deletes this communicator's attributes first thing in `MPI_Finalize`, and the
        // oldest last. So the program's own callbacks are still served.
        let created =
            (host.comm_create_keyval)(ptr::null(), on_finalize, &mut key, ptr::null_mut());
        check("MPI_Comm_create_keyval", created)?;
        check("MPI_Comm_set_attr", (host.comm_set_attr)(COMM_SELF, key, ptr::null_mut()))?;
        check("MPI_Comm_free_keyval", (host.comm_free_keyval)(&mut key))?;
        (host.allreduce)(both, both, 1, abi::INT, abi::SUM, alone) != SUCCESS
    };
    PRIVATE_WORLD.store(job.comm, Relaxed);
    let packer = Packer { host, alone };
    world::install(Communicator { team, packer, refuses_aliases, served: 0, has_failed: false });
    Ok(())
}

extern "C" fn on_finalize(_: Handle, _: c_int, _: *mut c_void, _: *mut c_void) -> c_int {
    // SAFETY: a program that finalizes has ended its collectives.
    let Some(world) = (unsafe { world::remove() }) else { return SUCCESS };
    let Communicator { team, packer: Packer { host, mut alone }, served, has_failed, .. } = world;
    stats::add_served(served);
    if let Err(error) = errors::contain(|| team.close())
        && !has_failed
    {
        CLOSING_CODE.store(errors::raise(COMM_WORLD, &error), Relaxed);
    }
    // SAFETY: both communicators are ours, and the team that used them is gone.
    unsafe {
        (host.comm_free)(&mut alone);
        (host.comm_free)(&mut PRIVATE_WORLD.load(Relaxed));
    }
    SUCCESS
}

/// A duplicate of `comm` that returns its errors.
fn private_copy(host: &Host, comm: Handle) -> Result<Handle> {
    let mut copy = 0;
    // SAFETY: the host is running, and `comm` is predefined.
    unsafe {
        check("MPI_Comm_dup", (host.comm_dup)(comm, &mut copy))?;
        check("MPI_Comm_set_errhandler", (host.comm_set_errhandler)(copy, abi::ERRORS_RETURN))?;
    }
    Ok(copy)
}

/// The ranks of the world, as the host connects them.
struct Job {
    host: &'static Host,
    comm: Handle,
    rank: usize,
    size: usize,
}

impl Job {
    fn new(host: &'static Host) -> Result<Self> {
        let (comm, mut rank, mut size) = (private_copy(host, COMM_WORLD)?, 0, 0);
        // SAFETY: the communicator is valid.
        unsafe {
            check("MPI_Comm_rank", (host.comm_rank)(comm, &mut rank))?;
            check("MPI_Comm_size", (host.comm_size)(comm, &mut size))?;
        }
        Ok(Self { host, comm, rank: rank as usize, size: size as usize })
    }

    /// Succeeds on every rank or on none.
    fn join(&self) -> Result<Team> {
        let mut config =
            self.agree(stats::configure(self.rank).and_then(|()| Config::from_env()))?;
        let (host, comm, rank) = (self.host, self.comm, self.rank as c_int);
        // A probe that finds a message may return at once. This one never does, so it always
        // turns the host's progress engine.
        config.progress_hook(progress::hook(move || {
            // SAFETY: the hook runs inside the program's own MPI call, on its thread.
            unsafe { (host.iprobe)(rank, 0, comm, &mut 0, abi::STATUS_IGNORE) };
        }));
        config.join(self.rank, self.size, |mine, all| self.allgather(mine, all))
    }

    /// Gives every rank the first rank's failure, if there is one.
    fn agree<T>(&self, outcome: Result<T>) -> Result<T> {
        let mut mine =
            outcome.as_ref().err().map(Error::to_string).unwrap_or_default().into_bytes();
        mine.resize(REASON_BYTES, 0);
        let mut all = vec![0; REASON_BYTES * self.size];
        self.allgather(&mine, &mut all)?;
        first_failure(&all).map_or(outcome, Err)
    }

    fn allgather(&self, mine: &[u8], all: &mut [u8]) -> Result<()> {
        assert_eq!(all.len(), mine.len() * self.size);
        let (input, output, len) = (mine.as_ptr(), all.as_mut_ptr(), mine.len() as c_int);
        // SAFETY: the lengths fit.
        let code = unsafe { (self.host.allgather)(input, len, BYTE, output, len, BYTE, self.comm) };
        check("MPI_Allgather", code)
    }
}

fn first_failure(reasons: &[u8]) -> Option<Error> {
    let (rank, why) = reasons.chunks(REASON_BYTES).enumerate().find(|(_, why)| why[0] != 0)?;
    let why = String::from_utf8_lossy(why);
    let why = format!("rank {rank} cannot start: {}", why.trim_end_matches('\0'));
    Some(Error::new(ErrorKind::Startup, why))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_rank_that_cannot_start_is_named() {
        let mut reasons = vec![0; 3 * REASON_BYTES];
        assert_eq!(first_failure(&reasons), None);
        reasons[REASON_BYTES..][..4].copy_from_slice(b"this");
        reasons[2 * REASON_BYTES..][..4].copy_from_slice(b"that");
        assert_eq!(first_failure(&reasons).unwrap().to_string(), "rank 1 cannot start: this");
    }
}
