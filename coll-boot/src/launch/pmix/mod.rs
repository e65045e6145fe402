//! PMIx, which Open MPI's `mpirun` and `srun --mpi=pmix` offer through a library.
//!
//! A round is a put, a fence that collects, and a get for each rank.

mod abi;
mod client;

use std::env::consts::DLL_EXTENSION;
use std::ffi::{CStr, CString};
use std::time::Duration;

use self::client::{Client, Item};
use super::absence::{Deadline, name_ranks};
use super::{Channel, Place, ROOT_VARIABLE, startup, variables};
use crate::Result;

/// How long the ranks that have arrived get to show it, after a fence has failed.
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

    fn round(&mut self, mine: &[u8], deadline: Deadline) -> Result<Vec<Vec<u8>>, String> {
        self.rounds += 1;
        let key = CString::new(format!("coll.{}", self.rounds)).unwrap_or_default();
        self.client.publish(&key, mine)?;
        match self.client.start_fence().recv_timeout(deadline.left()) {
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
        let others = (0..self.place.size).filter(|&rank| rank != self.place.rank);
        let probes: Vec<_> =
            others.map(|rank| (rank, self.client.start_probe(rank as u32, key))).collect();
        let end = Deadline::after(ROLL_CALL);
        let silent =
            probes.iter().filter(|(_, got)| got.recv_timeout(end.left()) != Ok(abi::SUCCESS));
        name_ranks(silent.map(|(rank, _)| *rank))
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

    fn allgather(&mut self, mine: &[u8], deadline: Deadline) -> Result<Vec<Vec<u8>>> {
        self.round(mine, deadline).map_err(|why| self.place.cannot_join(why))
    }

    /// `mpirun` fails the whole job if a rank that has connected exits without this.
    fn finish(&mut self) {
        self.client.finalize();
    }
}
