//! Making a segment and handing it out. These tests change or inspect the state of the whole
//! process, so they take turns.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{env, fs, process, thread};

use coll_core::{ErrorKind, Result};
use coll_sm::{Flavour, Geometry, Host, Segment};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

const FLAVOURS: [Flavour; 2] = [Flavour::Native, Flavour::Portable];

/// A test's turn, with an empty folder that holds its `TMPDIR`.
struct Turn {
    folder: PathBuf,
    _lock: MutexGuard<'static, ()>,
}

impl Turn {
    fn take() -> Self {
        static TURNS: Mutex<()> = Mutex::new(());
        let _lock = TURNS.lock().unwrap_or_else(PoisonError::into_inner);
        let folder = PathBuf::from(format!("/tmp/handover-test-{}", process::id()));
        fs::create_dir(&folder).unwrap();
        let turn = Self { folder, _lock };
        turn.set_temp_dir(&turn.folder);
        turn
    }

    fn set_temp_dir(&self, path: &Path) {
        // SAFETY: the other threads wait for their turn, or use the environment only through `std`.
        unsafe { env::set_var("TMPDIR", path) };
    }

    fn files(&self) -> usize {
        fs::read_dir(&self.folder).unwrap().count()
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.folder);
    }
}

/// The segments of a host and of its visitors, who all come at once.
fn hand_out(host: Host, ranks: usize, flavour: Flavour) -> Vec<Segment> {
    let address = host.address();
    let (first, _acceptor) = host.serve().unwrap();
    thread::scope(|scope| {
        let attach = || Segment::attach(&address, Geometry::new(ranks), flavour).unwrap();
        let visitors: Vec<_> = (1..ranks).map(|_| scope.spawn(attach)).collect();
        visitors.into_iter().map(|visitor| visitor.join().unwrap()).chain([first]).collect()
    })
}

fn socket_folder(host: &Host) -> PathBuf {
    let address = host.address();
    let name = address.split(|&byte| byte == 0).next().unwrap();
    Path::new(OsStr::from_bytes(name)).parent().unwrap().into()
}

fn assert_fails<T>(result: Result<T>, words: &str) {
    let error = result.err().expect("it succeeded");
    assert_eq!(error.kind(), ErrorKind::Startup);
    assert!(error.to_string().contains(words), "{error}");
}

#[cfg(target_os = "linux")]
#[test]
fn all_ranks_map_one_nameless_file_and_leave_nothing_behind() {
    let turn = Turn::take();
    let descriptors = || fs::read_dir("/proc/self/fd").unwrap().count();
    for (flavour, file) in FLAVOURS.into_iter().zip(["/memfd:coll", "/dev/shm/coll-"]) {
        // Each without its address, which leaves its device, inode and name.
        let mappings = || -> Vec<String> {
            let maps = fs::read_to_string("/proc/self/maps").unwrap();
            let ours = maps.lines().filter(|line| line.contains(file));
            ours.map(|line| line.split_whitespace().skip(1).collect()).collect()
        };
        let before = descriptors();
        let segments = hand_out(Host::new(Geometry::new(16), flavour).unwrap(), 16, flavour);
        let found = mappings();
        assert_eq!(found, vec![found[0].clone(); 16]);
        assert!(found[0].ends_with("(deleted)"), "{}", found[0]);
        let kept_for_the_arena = if flavour == Flavour::Native { 16 } else { 0 };
        assert_eq!((descriptors(), turn.files()), (before + kept_for_the_arena, 0));
        drop(segments);
        assert_eq!(descriptors(), before);
        assert_eq!(mappings(), [""; 0]);
    }
}

#[test]
fn the_portable_socket_is_in_a_private_folder_that_goes_with_its_host() {
    let turn = Turn::take();
    let host = Host::new(Geometry::new(2), Flavour::Portable).unwrap();
    let folder = socket_folder(&host);
    assert_eq!(folder.parent(), Some(&*turn.folder));
    assert_eq!(fs::metadata(folder).unwrap().permissions().mode() & 0o777, 0o700);
    drop(host);
    assert_eq!(turn.files(), 0);
}

#[test]
fn a_panic_while_serving_stops_the_server_and_leaves_nothing() {
    let turn = Turn::take();
    let host = Host::new(Geometry::new(2), Flavour::Portable).unwrap();
    let serve = || {
        let _serving = host.serve().unwrap();
        panic!("on purpose")
    };
    assert!(thread::spawn(serve).join().is_err());
    assert_eq!(turn.files(), 0);
}

#[test]
fn a_temp_folder_of_any_length_or_a_missing_one_does_no_harm() {
    let turn = Turn::take();
    // These reach from well within a socket's limit to well past it.
    for len in (30..90).chain([200, 0]) {
        let temp = turn.folder.join(if len == 0 { "missing".into() } else { "x".repeat(len) });
        if len > 0 {
            fs::create_dir(&temp).unwrap();
        }
        turn.set_temp_dir(&temp);
        let host = Host::new(Geometry::new(2), Flavour::Portable).unwrap();
        let folder = socket_folder(&host);
        assert_eq!(hand_out(host, 2, Flavour::Portable).len(), 2);
        assert!(!folder.exists());
        assert_eq!(fs::read_dir(temp).map_or(0, Iterator::count), 0);
    }
}

#[test]
fn a_rank_that_comes_after_the_handover_gets_an_error() {
    let _turn = Turn::take();
    for flavour in FLAVOURS {
        let host = Host::new(Geometry::new(2), flavour).unwrap();
        let address = host.address();
        let _segment = host.serve().unwrap().0;
        let visit = Segment::attach(&address, Geometry::new(2), flavour);
        assert_eq!(visit.err().map(|error| error.kind()), Some(ErrorKind::Transport));
    }
}

#[test]
fn memory_that_is_too_small_is_not_mapped() {
    let _turn = Turn::take();
    for flavour in FLAVOURS {
        let host = Host::new(Geometry::new(2), flavour).unwrap();
        let address = host.address();
        let _serving = host.serve().unwrap();
        assert_fails(Segment::attach(&address, Geometry::new(3), flavour), "should have");
    }
}

#[test]
fn a_limit_on_the_size_of_files_is_an_error_that_names_it() {
    let _turn = Turn::take();
    let (usual, geometry) = (getrlimit(Resource::Fsize), Geometry::new(Geometry::MAX_RANKS));
    // High enough to spare a file that the test's output goes to.
    let current = Some(usual.current.unwrap_or(u64::MAX).min(geometry.bytes() as u64 - 1));
    setrlimit(Resource::Fsize, Rlimit { current, ..usual }).unwrap();
    let hosts = FLAVOURS.map(|flavour| Host::new(geometry, flavour));
    setrlimit(Resource::Fsize, usual).unwrap();
    hosts.into_iter().for_each(|host| assert_fails(host, "ulimit -f"));
}
