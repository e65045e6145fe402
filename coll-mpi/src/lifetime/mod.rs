//! Starts the engine when the host has started, and closes it as the host finalizes.

mod job;
mod roll_call;

use std::ffi::c_int;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use coll::{Config, Result};
use job::Job;
use roll_call::RollCall;

use crate::function::Function;
use crate::host::abi::{Family, Handle, SUCCESS};
use crate::host::{Host, State, check, never_copy};
use crate::policy::Policy;
use crate::progress::Pacer;
use crate::runtime::Runtime;
use crate::{communicators, data, errors, interpose, memory, profile, requests, stats};

/// What must be given back to the host, whether or not the engine has started.
struct Started {
    job: Job,
    /// A request that never completes. Testing it turns the host's progress engine.
    pending: Handle,
}

static STARTED: OnceLock<Started> = OnceLock::new();
/// Relaxed, all: one thread initialises MPI, and one finalizes it.
static HAS_BEGUN: AtomicBool = AtomicBool::new(false);
/// The host is no longer to be called, though the profile keeps the engine for a while.
static HAS_ENDED: AtomicBool = AtomicBool::new(false);
/// What closing the team gave.
static CLOSING_CODE: AtomicI32 = AtomicI32::new(SUCCESS);

/// Follows the host's initialisation, which returned `code`. Returns the program's code.
pub(crate) fn after_init(code: c_int) -> c_int {
    // A tool may make one kind of initialisation of another.
    if code != SUCCESS || HAS_BEGUN.swap(true, Relaxed) {
        return code;
    }
    let outcome = errors::contain(|| match Host::recognise() {
        Ok(host) => start(host),
        Err(why) => {
            stats::set_start(Some(why.clone()));
            Ok(())
        }
    });
    let Err(error) = outcome else { return SUCCESS };
    stats::set_start(Some(error.to_string()));
    let world = Host::get().map(|host| host.abi.comm_world).unwrap_or_default();
    errors::raise(world, "MPI_Init", &error)
}

/// Follows the host's finalisation, which returned `code`. Returns the program's code.
pub(crate) fn after_finalize(code: c_int) -> c_int {
    profile::end();
    if code == SUCCESS { CLOSING_CODE.load(Relaxed) } else { code }
}

/// Fails only if the host does. If the engine cannot start, the host keeps its collectives.
fn start(host: &'static Host) -> Result<()> {
    let roll_call = RollCall::hold(host)?;
    let started = Started { job: Job::new(host)?, pending: requests::new_request(host)? };
    let Started { job, pending } = STARTED.get_or_init(|| started);
    stats::set_rank(job.rank);
    close_on_finalize(host)?;
    let is_kept = compare_notes(job, &roll_call)?;
    let pacer = Arc::new(pacer(job, *pending));
    let config = stats::is_wanted().and_then(|_| Config::from_env()).and_then(|mut config| {
        // One rank's setting holds for all.
        config.set("COLL_STATS", if stats::is_enabled() { "1" } else { "0" })?;
        let pacer = pacer.clone();
        config.set_polling_hook(move || !HAS_ENDED.load(Relaxed) && pacer.drive());
        Ok(config)
    });
    let joined = job.join(config);
    stats::set_start(joined.as_ref().err().map(ToString::to_string));
    let (mut team, config) = match joined {
        Ok(joined) => joined,
        Err(error) => {
            if job.rank == 0 {
                crate::say(format_args!("warning: MPI runs its own collectives, because {error}"));
            }
            return Ok(());
        }
    };
    let policy = Policy::new(&config, |function| is_kept[function.index()]).install();
    let alone = host.private_copy(host.abi.comm_self)?;
    let runtime = Runtime { host, world: job.comm, alone, pacer, policy }.install();
    data::start(host)?;
    profile::start(&mut team, &config)?;
    communicators::start(runtime, team, &config)
}

/// Settles what holds for all ranks if it holds for one. Returns the functions that a tool keeps.
fn compare_notes(job: &Job, roll_call: &RollCall) -> Result<Vec<bool>> {
    let names = |function: Function| [function.name().into(), format!("{}_c", function.name())];
    let keeper = |function: Function| {
        let names = names(function).into_iter().filter(|_| !function.is_neighbourhood());
        names.into_iter().find_map(|name| interpose::tool_that_keeps(&name))
    };
    let keepers = Vec::from_iter(Function::all().map(keeper));
    let constructors = ["MPI_Comm_dup", "MPI_Comm_split", "MPI_Comm_create", "MPI_Cart_create"];
    let wrapped =
        Function::all().map(Function::name).chain(constructors).map(interpose::is_wrapped);
    let flags = [stats::is_wanted() == Ok(true), roll_call.has_reported()];
    let flags = flags.into_iter().chain(keepers.iter().map(Option::is_some)).chain(wrapped);
    let mut sums = job.sum(&Vec::from_iter(flags.map(u64::from)))?;
    if sums.split_off(2 + keepers.len()).iter().any(|&ranks| (1..job.size as u64).contains(&ranks))
    {
        interpose::note_that_tools_differ();
    }
    if sums[0] > 0 {
        stats::enable();
    }
    roll_call.clear(sums[1])?;
    if job.rank == 0 && sums[2..].iter().any(|&ranks| ranks > 0) {
        let tool = keepers.iter().flatten().next().map_or("a tool on another rank", String::as_str);
        crate::say(format_args!(
            "warning: {tool} takes the collectives that it wraps straight to MPI; to have them \
             served too, put it before libcoll_mpi.so in LD_PRELOAD"
        ));
    }
    Ok(sums[2..].iter().map(|&ranks| ranks > 0).collect())
}

fn pacer(job: &Job, pending: Handle) -> Pacer {
    let (Host { abi, mpi, .. }, comm, rank) = (job.host, job.comm, job.rank as c_int);
    // Neither call ever finds anything, so each turns the host's progress engine. Under Open MPI
    // with UCX, a probe would turn all of it only once in 100.
    // SAFETY: this runs inside the program's own MPI call, on its thread, and on one at a time.
    Pacer::new(move || unsafe {
        match abi.family {
            Family::Mpich => (mpi.iprobe)(rank, 0, comm, &mut 0, abi.status_ignore()),
            _ => (mpi.test)(&mut { pending }, &mut 0, abi.status_ignore()),
        };
    })
}

/// The host deletes the attributes of `MPI_COMM_SELF` first thing in `MPI_Finalize`, and the oldest
/// last. So the program's own callbacks are still served.
fn close_on_finalize(host: &Host) -> Result<()> {
    let mut key = 0;
    // SAFETY: the host is running, and the attribute has no value to keep alive.
    unsafe {
        let created = (host.mpi.comm_create_keyval)(never_copy, on_finalize, &mut key, null_mut());
        check("MPI_Comm_create_keyval", created)?;
        check("MPI_Comm_set_attr", (host.mpi.comm_set_attr)(host.abi.comm_self, key, null_mut()))?;
        check("MPI_Comm_free_keyval", (host.mpi.comm_free_keyval)(&mut key))
    }
}

extern "C" fn on_finalize(_: Handle, _: c_int, _: State, _: State) -> c_int {
    let Some(Started { job, pending }) = STARTED.get() else { return SUCCESS };
    let host = job.host;
    let closed = errors::contain(|| {
        requests::drop_persistent();
        requests::timed::stop();
        // SAFETY: a program that finalizes has ended its collectives.
        unsafe { communicators::stop() }
    });
    if let Err(error) = closed
        && !errors::world_has_failed()
        && !errors::is_revocation(&error)
    {
        CLOSING_CODE.store(errors::raise(host.abi.comm_world, "MPI_Finalize", &error), Relaxed);
    }
    HAS_ENDED.store(true, Relaxed);
    stats::collect(job.size, |counts| job.sum(counts));
    requests::stop(host, *pending);
    memory::stop();
    data::stop(host);
    for mut comm in Runtime::get().map(|runtime| runtime.alone).into_iter().chain([job.comm]) {
        // SAFETY: both communicators are ours, and the teams that used them are gone.
        unsafe { (host.mpi.comm_free)(&mut comm) };
    }
    SUCCESS
}
