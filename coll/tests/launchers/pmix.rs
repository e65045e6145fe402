//! Ranks under a mock of the PMIx library.

use std::path::{Path, PathBuf};
use std::process::{self, Child, Command};
use std::sync::LazyLock;
use std::{env, fs};

use crate::{CONTEXTS, assert_refused, assert_succeed, command};

/// It has the name that Open MPI 5's own library has in the folder that `mpirun` points to.
static LIBRARY: LazyLock<PathBuf> = LazyLock::new(|| {
    let name = if cfg!(target_vendor = "apple") { "libpmix.2.dylib" } else { "libpmix.so.2" };
    let library = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    let fresh = library.with_extension(process::id().to_string());
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/launchers/mock_pmix.rs");
    let mut rustc = Command::new(env::var_os("RUSTC").unwrap_or("rustc".into()));
    rustc.args(["--edition=2024", "--crate-type=cdylib", source, "-o"]).arg(&fresh);
    assert!(rustc.status().unwrap().success());
    fs::rename(fresh, &library).unwrap();
    library
});

pub(crate) struct Store(PathBuf);

impl Store {
    pub(crate) fn new(test: &str) -> Self {
        let folder = LIBRARY.with_file_name(format!("pmix-{test}-{}", process::id()));
        fs::create_dir(&folder).unwrap();
        Self(folder)
    }

    pub(crate) fn rank(&self, rank: usize, size: usize, more: &str) -> Command {
        let mut command = command(&format!("PMIX_RANK={rank} MOCK_SIZE={size} {more}"));
        command.env("PMIX_NAMESPACE", &self.0).env("OMPI_LIBDIR_LOC", LIBRARY.parent().unwrap());
        command
    }

    fn start(&self, rank: usize, size: usize, more: &str) -> Child {
        self.rank(rank, size, more).spawn().unwrap()
    }

    fn has_finalised(&self, rank: usize) -> bool {
        self.0.join(format!("finalize-{rank}")).exists()
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

#[test]
fn ranks_join_twice_and_finalise_as_they_exit() {
    let store = Store::new("twice");
    // The step is that of a shell, in which some other launcher of PMIx was started.
    let more = format!("{CONTEXTS}=2 SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1");
    assert_succeed((0..3).map(|rank| store.start(rank, 3, &more)));
    assert!((0..3).all(|rank| store.has_finalised(rank)));
}

#[test]
fn ranks_that_do_not_arrive_are_named() {
    let store = Store::new("late");
    let start = |rank| store.start(rank, 4, "COLL_START_TIMEOUT=50ms");
    assert_refused([start(2)], &["ranks 0-1, 3 did not arrive within 50ms"]);
    assert_refused([start(0)], &["ranks 1, 3 did not arrive"]);
    assert!(!store.has_finalised(0));
}

#[test]
fn a_library_that_is_missing_or_cannot_reach_the_launcher_is_an_error() {
    let store = Store::new("broken");
    let missing = store.start(0, 2, "COLL_PMIX_LIBRARY=/no/such/libpmix.so");
    assert_refused([missing], &["/no/such/libpmix.so", "COLL_PMIX_LIBRARY", "COLL_ROOT"]);

    let singleton = store.start(0, 1, "OMPI_COMM_WORLD_RANK=2 OMPI_COMM_WORLD_SIZE=4");
    assert_refused([singleton], &["for rank 0 of 1, not 2 of 4"]);

    let mut cut_off = store.rank(0, 2, "");
    cut_off.env("PMIX_NAMESPACE", store.0.join("gone")).env("COLL_PMIX_LIBRARY", &*LIBRARY);
    assert_refused([cut_off.spawn().unwrap()], &["PMIx_Init failed with UNREACHABLE"]);
}
