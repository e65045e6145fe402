//! PMIx, which Open MPI's `mpirun` and `srun --mpi=pmix` offer through a library.
//!
//! A round is a put, a fence that collects, and a get for each rank.

mod abi;
mod client;

use std::env::consts::DLL_EXTENSION;
use std::ffi::{CStr, CString};
use std::ops::Range;
use std::time::Duration;

use self::client::{Client, Item};
use super::absence::{Deadline, Warning, name_ranks, still_waiting};
use super::{Channel, Place, ROOT_VARIABLE, startup, variables};
use crate::Result;

/// How long the ranks that have arrived get to show it, when a fence has failed or is slow.
const ROLL_CALL: Duration = Duration::from_secs(2);

pub(super) struct Pmix {
    client: Client,
    place: Place,
    rounds: u64,
}

impl Pmix {
    /// `library` is the setting, and `expected` is what the launcher's variables say, if they do.
    pub(super) fn connect(library: Option<&str>, expected: Option<Place>) -> Result<Self> {
        let connect = || {
            let mut client = load(library)?;
            let rank = client.init()? as usize;
            let place = match client.get(abi::ALL_RANKS, c"pmix.job.size")? {
                Item::Number(size) => Place { rank, size: size as usize },
                _ => return Err("the job's size is no number".into()),
            };
            // A library that cannot reach the launcher may make up a job of one.
            if let Some(Place { rank, size }) = expected.filter(|&expected| expected != place) {
                let found = format!("rank {} of {}", place.rank, place.size);
                return Err(format!("it takes this process for {found}, not {rank} of {size}"));
            }
            Ok(Self { client, place, rounds: 0 })
        };
        connect().map_err(|why: String| {
            startup(format!(
                "the launcher offers PMIx, which does not work here: {why}; set COLL_PMIX_LIBRARY \
                 to the launcher's own libpmix, or set {ROOT_VARIABLE} to do without"
            ))
        })
    }

    fn round(
        &mut self,
        mine: &[u8],
        deadline: Deadline,
        warning: Option<Warning>,
    ) -> Result<Vec<Vec<u8>>, String> {
        self.rounds += 1;
        let key = CString::new(format!("coll.{}", self.rounds)).unwrap_or_default();
        self.client.publish(&key, mine)?;
        let fence = self.client.start_fence();
        let early = warning.and_then(|Warning { due, say }| {
            fence.recv_timeout(due.left()).ok().or_else(|| {
                let absent = self.absentees_to_warn_of(&key);
                // The last rank may have come during the roll call.
                let status = fence.try_recv().ok();
                if let (Some(who), None) = (absent, status) {
                    say(&still_waiting(self.place.rank, &who, due, deadline));
                }
                status
            })
        });
        match early.map_or_else(|| fence.recv_timeout(deadline.left()), Ok) {
            Ok(status) => self
                .client
                .check("PMIx_Fence", status)
                .map_err(|why| format!("{why}, with no word from {}", self.absentees(&key)))?,
            Err(_) => return Err(deadline.missed_by(&self.absentees(&key))),
        }
        let entry = |rank| match self.client.get(rank, &key)? {
            Item::Bytes(entry) => Ok(entry),
            _ => Err(format!("PMIx has no bytes from rank {rank}")),
        };
        (0..self.place.size as u32).map(entry).collect()
    }

    fn absentees(&self, key: &CStr) -> String {
        name_ranks(self.silent(0..self.place.size, key))
    }

    /// The lowest rank that has arrived gives the warning. That is usually rank 0, so asking it
    /// first spares the launcher a question from every rank about every other.
    fn absentees_to_warn_of(&self, key: &CStr) -> Option<String> {
        let Place { rank, size } = self.place;
        if rank != 0 && self.silent(0..1, key).is_empty() {
            return None;
        }
        let silent = self.silent(0..size, key);
        let is_lowest = silent.partition_point(|&other| other < rank) == rank;
        (is_lowest && !silent.is_empty()).then(|| name_ranks(silent))
    }

    /// The other ranks among `ranks` that have not published `key`.
    fn silent(&self, ranks: Range<usize>, key: &CStr) -> Vec<usize> {
        let others = ranks.filter(|&rank| rank != self.place.rank);
        let probes: Vec<_> =
            others.map(|rank| (rank, self.client.start_probe(rank as u32, key))).collect();
        let end = Deadline::after(ROLL_CALL);
        let silent =
            probes.iter().filter(|(_, got)| got.recv_timeout(end.left()) != Ok(abi::SUCCESS));
        silent.map(|(rank, _)| *rank).collect()
    }
}

/// The launcher's own library comes first, where it says where that is.
fn load(setting: Option<&str>) -> Result<Client, String> {
    if let Some(path) = setting {
        return Client::load(path);
    }
    let name = if DLL_EXTENSION == "dylib" { "libpmix.2.dylib" } else { "libpmix.so.2" };
    let folder = variables::text("OMPI_LIBDIR_LOC");
    let own = folder.and_then(|folder| Client::load(&format!("{folder}/{name}")).ok());
    own.map_or_else(|| Client::load(name), Ok)
}

impl Channel for Pmix {
    fn place(&self) -> Place {
        self.place
    }

    fn allgather(
        &mut self,
        mine: &[u8],
        deadline: Deadline,
        warning: Option<Warning>,
    ) -> Result<Vec<Vec<u8>>> {
        self.round(mine, deadline, warning).map_err(|why| self.place.cannot_join(why))
    }

    /// `mpirun` fails the whole job if a rank that has connected exits without this.
    fn finish(&mut self) {
        self.client.finalize();
    }
}
