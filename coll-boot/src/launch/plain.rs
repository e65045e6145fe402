//! Launchers that number their ranks in variables, but may give them no way to find each other.
//!
//! A batch script has none of these variables, or is rank 0 of a job of unknown size.

use super::variables::{self, is_set};
use super::{ROOT_VARIABLE, SIZE_VARIABLE};

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Plain {
    pub(super) name: &'static str,
    /// The variables that hold the rank and the size. Where it tells no size, the user must.
    pub(super) place: [&'static str; 2],
}

const fn plain(name: &'static str, rank: &'static str, size: &'static str) -> Plain {
    Plain { name, place: [rank, size] }
}

/// MVAPICH's launcher, whose variables differ between versions.
pub(super) static MPIRUN_RSH: [Plain; 3] = [
    plain("mpirun_rsh", "MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    plain("mpirun_rsh", "MVP_COMM_WORLD_RANK", "MVP_COMM_WORLD_SIZE"),
    plain("mpirun_rsh", "PMI_ID", "MPIRUN_NPROCS"),
];

/// Flux may set PALS's variables too, but tells more in its own.
pub(super) static OTHERS: [Plain; 6] = [
    plain("Flux", "FLUX_TASK_RANK", "FLUX_JOB_SIZE"),
    plain("jsrun", "JSM_NAMESPACE_RANK", "JSM_NAMESPACE_SIZE"),
    plain("POE", "MP_CHILD", "MP_PROCS"),
    plain("horovodrun", "HOROVOD_RANK", "HOROVOD_SIZE"),
    plain("PALS", "PALS_RANKID", SIZE_VARIABLE),
    plain("aprun", "ALPS_APP_PE", SIZE_VARIABLE),
];

/// Whether `PMI_PORT`, if it is set, is `mpirun_rsh`'s and not Hydra's.
pub(super) fn is_mpirun_rsh() -> bool {
    MPIRUN_RSH.iter().any(Plain::is_present)
}

/// The variable that holds the rank, under a launcher that leaves the size to `COLL_SIZE`.
pub(super) fn rank_without_size() -> Option<&'static str> {
    let mut places = OTHERS.iter().map(|it| it.place);
    places.find(|&[rank, size]| size == SIZE_VARIABLE && is_set(rank)).map(|[rank, _]| rank)
}

impl Plain {
    /// Without a size, only a rank other than 0, or a neighbour on the host, shows a job.
    pub(super) fn is_present(&self) -> bool {
        let [rank, size] = self.place;
        let reaches = |name, least| variables::number(name, least..=usize::MAX).is_ok();
        match rank {
            _ if is_set(size) => is_set(rank),
            // Hydra sets it too.
            "PMI_ID" => false,
            "PALS_RANKID" if reaches("PALS_LOCAL_SIZE", 2) => is_set(rank),
            _ => reaches(rank, 1),
        }
    }

    /// Why a rank cannot join if it has a number and no size, and what to do.
    pub(super) fn lack_of_size(&self) -> Option<String> {
        let Self { name, place: [rank, size] } = self;
        let number = variables::text(rank).filter(|_| !is_set(size))?;
        Some(format!(
            "{name} started this process as one of several ({rank} is {number}), but did not say \
             how many; set {size} to that number, and {ROOT_VARIABLE} to a host:port at which \
             rank 0 can listen"
        ))
    }
}
