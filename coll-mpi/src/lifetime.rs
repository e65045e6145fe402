//! Starts the engine when the host has started, and closes it as the host finalizes.

use std::ffi::c_int;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use coll::{Config, Error, ErrorKind, Result, Team};

use crate::host::abi::{Handle, SUCCESS};
use crate::host::{Host, State, check};
use crate::progress::Pacer;
use crate::{communicators, errors, memory, requests, stats};

/// The room for one rank's reason not to start.
const REASON_BYTES: usize = 512;

/// What the library has of the host once the engine has started.
pub(crate) struct Runtime {
    pub(crate) host: &'static Host,
    /// Our copy of the world, on which the program never sends.
    pub(crate) world: Handle,
    /// A communicator of this rank alone, which returns its errors.
    pub(crate) alone: Handle,
    pub(crate) pacer: Arc<Pacer>,
}

static RUNTIME: OnceLock<Runtime> = OnceLock::new();
/// What closing the team gave. Relaxed: one thread finalizes MPI.
static CLOSING_CODE: AtomicI32 = AtomicI32::new(SUCCESS);

impl Runtime {
    pub(crate) fn get() -> Option<&'static Self> {
        RUNTIME.get()
    }
}

/// Follows the host's initialisation, which returned `code`. Returns the program's code.
pub(crate) fn after_init(code: c_int) -> c_int {
    if code != SUCCESS {
        return code;
    }
    match errors::contain(|| Host::recognise().map_or(Ok(()), start)) {
        Ok(()) => SUCCESS,
        Err(error) => {
            errors::raise(Host::get().map(|host| host.abi.comm_world).unwrap_or_default(), &error)
        }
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
    let pacer = Arc::new(job.pacer());
    let (team, config) = match job.join(pacer.clone()) {
        Ok(joined) => joined,
        Err(error) => {
            if job.rank == 0 {
                crate::say(format_args!("warning: MPI runs its own collectives, because {error}"));
            }
            // SAFETY: the communicator is ours, and no hook is left to use it.
            return check("MPI_Comm_free", unsafe { (host.mpi.comm_free)(&mut job.comm) });
        }
    };
    let alone = private_copy(host, host.abi.comm_self)?;
    let runtime = RUNTIME.get_or_init(|| Runtime { host, world: job.comm, alone, pacer });
    let mut key = 0;
    // SAFETY: the host is running, and the attribute has no value to keep alive.
    unsafe {
        // The host deletes this communicator's attributes first thing in `MPI_Finalize`, and the
        // oldest last. So the program's own callbacks are still served.
        let created = (host.mpi.comm_create_keyval)(never_copy, on_finalize, &mut key, null_mut());
        check("MPI_Comm_create_keyval", created)?;
        check("MPI_Comm_set_attr", (host.mpi.comm_set_attr)(host.abi.comm_self, key, null_mut()))?;
        check("MPI_Comm_free_keyval", (host.mpi.comm_free_keyval)(&mut key))?;
    }
    communicators::start(runtime, team, &config)
}

extern "C" fn never_copy(
    _: Handle,
    _: c_int,
    _: State,
    _: State,
    _: &mut State,
    copies: &mut c_int,
) -> c_int {
    *copies = 0;
    SUCCESS
}

extern "C" fn on_finalize(_: Handle, _: c_int, _: State, _: State) -> c_int {
    let Some(&Runtime { host, mut world, mut alone, .. }) = Runtime::get() else { return SUCCESS };
    // SAFETY: a program that finalizes has ended its collectives.
    if let Err(error) = errors::contain(|| unsafe { communicators::stop() })
        && !errors::world_has_failed()
    {
        CLOSING_CODE.store(errors::raise(host.abi.comm_world, &error), Relaxed);
    }
    requests::stop(host);
    memory::stop();
    // SAFETY: both communicators are ours, and the teams that used them are gone.
    unsafe {
        (host.mpi.comm_free)(&mut alone);
        (host.mpi.comm_free)(&mut world);
    }
    SUCCESS
}

/// A duplicate of `comm` that returns its errors.
fn private_copy(host: &Host, comm: Handle) -> Result<Handle> {
    let (mut copy, handler) = (Handle::default(), host.abi.errors_return);
    // SAFETY: the host is running, and `comm` is predefined.
    unsafe {
        check("MPI_Comm_dup", (host.mpi.comm_dup)(comm, &mut copy))?;
        check("MPI_Comm_set_errhandler", (host.mpi.comm_set_errhandler)(copy, handler))?;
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
        let comm = private_copy(host, host.abi.comm_world)?;
        // SAFETY: the communicator is valid.
        let (rank, size) = unsafe { host.position(comm) }?;
        Ok(Self { host, comm, rank, size })
    }

    fn pacer(&self) -> Pacer {
        let (host, comm, rank) = (self.host, self.comm, self.rank as c_int);
        // A probe that finds a message may return at once. This one never does, so it always
        // turns the host's progress engine.
        Pacer::new(move || {
            // SAFETY: this runs inside the program's own MPI call, on its thread.
            unsafe { (host.mpi.iprobe)(rank, 0, comm, &mut 0, host.abi.status_ignore()) };
        })
    }

    /// Succeeds on every rank or on none.
    fn join(&self, pacer: Arc<Pacer>) -> Result<(Team, Config)> {
        let mut config =
            self.agree(stats::configure(self.rank).and_then(|()| Config::from_env()))?;
        config.set_progress_hook(move || pacer.drive());
        let team = config.join(self.rank, self.size, |mine, all| self.allgather(mine, all))?;
        Ok((team, config))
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
        let byte = self.host.abi.packed;
        // SAFETY: the lengths fit.
        let code =
            unsafe { (self.host.mpi.allgather)(input, len, byte, output, len, byte, self.comm) };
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
