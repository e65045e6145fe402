//! The team behind each of the program's communicators.
//!
//! Our record of a communicator is an attribute of it. So the host tells us when it is freed, by
//! whatever function and in whatever language, and copies it at the start of an `MPI_Comm_idup`.

mod adopt;
mod cache;
mod copying;
mod freeing;
mod naming;
pub(crate) mod threads;

use std::ffi::c_int;
use std::mem::{self, ManuallyDrop};
use std::ptr::{NonNull, null_mut};
use std::sync::OnceLock;

pub(crate) use adopt::after_constructor;
use coll::{Config, Parts, Registered, Result, Team};
pub(crate) use copying::duplicating;
pub(crate) use freeing::freeing;
pub(crate) use naming::after_naming;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

use crate::data::Block;
use crate::errors;
use crate::host::abi::{Handle, SUCCESS};
use crate::host::{Host, check};
use crate::outcome::{INVALID, Outcome, Reason};
use crate::runtime::Runtime;

/// A communicator whose collectives the engine runs.
#[repr(C)] // The team comes first, which saves each call an addition.
pub(crate) struct Served {
    pub(crate) team: Team,
    pub(crate) host: &'static Host,
    pub(crate) runtime: &'static Runtime,
    /// The parts of an uneven call's input and output. Each such call refills them.
    pub(crate) parts: [Parts; 2],
    /// Likewise its blocks, if they are not all of one dense datatype.
    pub(crate) blocks: [Vec<Block>; 2],
    pub(crate) serial: Serial,
}

/// Tells a communicator from a later one that has the same handle.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(crate) struct Serial(u64);

struct Communicator {
    served: Result<Served, Reason>,
    /// A second handle on that team, for naming or revoking it while another thread is in a collective. It owns
    /// nothing, so it is good only while `served` has the team.
    alias: Option<(ManuallyDrop<Team>, Serial)>,
    place: Option<cache::Place>,
    /// It was made by a collective call, perhaps while the host was freeing the communicator. The
    /// host would then never delete it, so it stays out of the cache.
    is_late: bool,
}

/// The communicators that are served.
#[derive(Default)]
struct Registry {
    live: FxHashMap<Serial, NonNull<Communicator>>,
    latest: Serial,
}

// SAFETY: only `stop` follows the pointers, when no other thread uses MPI.
unsafe impl Send for Registry {}

/// What is set up when the engine starts.
struct Shared {
    runtime: &'static Runtime,
    key: c_int,
    registry: Mutex<Registry>,
    nursery: adopt::Nursery,
}

static SHARED: OnceLock<Shared> = OnceLock::new();

fn running() -> Result<&'static Shared, Reason> {
    SHARED.get().filter(|_| cache::is_open()).ok_or(Reason::NoEngine)
}

pub(crate) fn start(runtime: &'static Runtime, mut world: Team, config: &Config) -> Result<()> {
    let (host, mut key) = (runtime.host, 0);
    // SAFETY: the host is running.
    let created = unsafe {
        (host.mpi.comm_create_keyval)(copying::on_copy, freeing::on_delete, &mut key, null_mut())
    };
    check("MPI_Comm_create_keyval", created)?;
    let parent = world.duplicate()?;
    parent.set_name("world")?;
    let nursery = adopt::Nursery::new(parent, config);
    let shared =
        SHARED.get_or_init(|| Shared { runtime, key, registry: Mutex::default(), nursery });
    let alone = world.subteam(&[world.rank()])?;
    alone.set_name("self")?;
    // SAFETY: both communicators are predefined.
    unsafe {
        shared.attach(host.abi.comm_self, Ok(alone))?;
        shared.attach(host.abi.comm_world, shared.nursery.admit(world))?;
    }
    cache::set_mask(host.abi.mask);
    Ok(())
}

/// A buffer from the library, if the engine runs and has the memory.
pub(crate) fn allocate(bytes: usize) -> Option<Registered<u8>> {
    running().ok()?.nursery.allocate(bytes)
}

/// Leaves all later calls to the host, and closes the world's team.
///
/// # Safety
/// No other thread may be in an MPI call.
pub(crate) unsafe fn stop() -> Result<()> {
    let Ok(shared) = running() else { return Ok(()) };
    cache::set_mask(0);
    // SAFETY: as the caller promises, and a record lives for as long as it is an attribute.
    let retire = |record: NonNull<Communicator>| unsafe {
        mem::replace(&mut (*record.as_ptr()).served, Err(Reason::NoEngine)).ok()
    };
    // SAFETY: the communicator is predefined.
    let world = unsafe { shared.record(shared.runtime.host.abi.comm_world) };
    let world = world.ok().flatten().and_then(retire);
    // The other teams go first, so that a rank which still waits on one gets an error.
    let live = mem::take(&mut shared.registry.lock().live);
    live.into_values().filter_map(retire).for_each(drop);
    shared.nursery.close();
    let Some(Served { mut team, .. }) = world else { return Ok(()) };
    // One rank may well write its output for an hour while the others wait here.
    team.set_warn_after(None);
    team.set_timeout(None);
    team.close()
}

/// The team of `comm`, if it has one that is found without the host.
///
/// # Safety
/// As for [`find`].
#[inline(always)]
pub(crate) unsafe fn find_cached<'a>(comm: Handle) -> Option<&'a mut Served> {
    // SAFETY: as the caller promises.
    Some(unsafe { cache::get_served(comm)?.as_mut() })
}

/// The team of `comm`. Only a call that `may_wait` for the other ranks can give it one.
///
/// # Safety
/// No other collective may be running on `comm`, as MPI demands of a program.
#[inline(always)]
pub(crate) unsafe fn find<'a>(comm: Handle, may_wait: bool) -> Outcome<&'a mut Served> {
    // SAFETY: as the caller promises.
    unsafe {
        let record = match cache::get(comm) {
            Some(record) => record,
            None => find_through_host(comm, may_wait, true)?,
        };
        (*record.as_ptr()).served.as_mut().map_err(|reason| (*reason).into())
    }
}

#[cold]
unsafe fn find_through_host(
    comm: Handle,
    may_wait: bool,
    is_late: bool,
) -> Outcome<NonNull<Communicator>> {
    let shared = running()?;
    let comm = shared.runtime.host.abi.clean(comm);
    if let Some(record) = freeing::kept(comm) {
        return Ok(record);
    } else if threads::has(comm) {
        return Err(Reason::ThreadCommunicator.into());
    }
    // SAFETY: the caller has the communicator, and so its record, to itself.
    unsafe {
        let record = match shared.record(comm)? {
            Some(record) => record,
            None => {
                let team = adopt::team_for(shared, comm, may_wait, is_late)?;
                // Only one that was made unseen can have been named already.
                if let (Ok(team), true) = (&team, is_late) {
                    naming::copy_name(shared.runtime.host, comm, team);
                }
                let record = shared.attach(comm, team)?;
                (*record.as_ptr()).is_late = is_late;
                record
            }
        };
        if !record.as_ref().is_late {
            // With the record's own provenance, which its other uses leave valid.
            let served = match (*record.as_ptr()).served {
                // A plain call does not ask the policy.
                Ok(ref served) if shared.runtime.policy.is_default() => {
                    record.as_ptr().cast::<Served>().with_addr(std::ptr::from_ref(served).addr())
                }
                _ => null_mut(),
            };
            (*record.as_ptr()).place = cache::insert(comm, record, served);
        }
        Ok(record)
    }
}

/// Aborts the team of a communicator that the host has just revoked, if it has one.
///
/// # Safety
/// `comm` must be valid.
pub(crate) unsafe fn revoke(comm: Handle) -> Option<Serial> {
    let (shared, mut is_revoked) = (running().ok()?, 1);
    let host = shared.runtime.host;
    // SAFETY: as the caller promises. The team lives while the engine runs and the communicator does.
    unsafe {
        // Open MPI ignores the call unless its job was started with fault tolerance.
        host.mpi.comm_is_revoked.map(|ask| ask(comm, &mut is_revoked));
        let record = shared.record(host.abi.clean(comm)).ok()?.filter(|_| is_revoked != 0)?;
        let (team, serial) = (*record.as_ptr()).alias.as_ref()?;
        team.abort(errors::REVOKED);
        Some(*serial)
    }
}

/// Whether the program has yet to free the communicator.
pub(crate) fn is_alive(serial: Serial) -> bool {
    running().is_ok_and(|shared| shared.registry.lock().live.contains_key(&serial))
}

impl Shared {
    /// # Safety
    /// The host must be running. It checks the handle, which must be clean.
    unsafe fn record(&self, comm: Handle) -> Outcome<Option<NonNull<Communicator>>> {
        let (host, mut record, mut has_one) = (self.runtime.host, null_mut(), 0);
        if comm == host.abi.comm_null || comm == Handle::default() {
            return Err(INVALID);
        }
        // SAFETY: as the caller promises.
        match unsafe { (host.mpi.comm_get_attr)(comm, self.key, &mut record, &mut has_one) } {
            SUCCESS => Ok(NonNull::new(record.cast()).filter(|_| has_one != 0)),
            _ => Err(INVALID),
        }
    }

    fn new_record(&self, team: Result<Team, Reason>) -> NonNull<Communicator> {
        let (runtime, mut registry) = (self.runtime, self.registry.lock());
        registry.latest.0 += 1;
        let (serial, is_served) = (registry.latest, team.is_ok());
        // SAFETY: the copy is never dropped, and nothing ever writes to a team's handle.
        let alias = team
            .as_ref()
            .ok()
            .map(|team| (ManuallyDrop::new(unsafe { std::ptr::read(team) }), serial));
        let served = team.map(|team| Served {
            team,
            host: runtime.host,
            runtime,
            parts: Default::default(),
            blocks: Default::default(),
            serial,
        });
        let record = Communicator { served, alias, place: None, is_late: false };
        let record = NonNull::from(Box::leak(Box::new(record)));
        if is_served {
            registry.live.insert(serial, record);
        }
        record
    }

    /// # Safety
    /// `comm` must be valid.
    unsafe fn attach(
        &self,
        comm: Handle,
        team: Result<Team, Reason>,
    ) -> Result<NonNull<Communicator>> {
        let (host, record) = (self.runtime.host, self.new_record(team));
        // SAFETY: as the caller promises, and the record lives until `freeing::on_delete`.
        let code = unsafe { (host.mpi.comm_set_attr)(comm, self.key, record.as_ptr().cast()) };
        check("MPI_Comm_set_attr", code).map(|()| record)
    }
}
