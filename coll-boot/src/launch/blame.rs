//! The log in which ranks tell `coll run` whom they blame for a failed call.
//!
//! It is a file without a name, which every rank inherits and appends to. Unlike a socket, it never
//! fills up, needs no reader while the job runs, and orders the records of all ranks.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::process;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use rustc_hash::FxHashSet;
use rustix::fs::OFlags;
use rustix::io::FdFlags;
use rustix::process::{Resource, getrlimit};

use super::{BLAME_VARIABLE, MAX_RANKS, Place, variables};

/// The rank that blames, and the rank that it blames. One that names itself takes back its earlier
/// records.
type Record = [u32; 2];

/// The launcher's handle on the log.
#[derive(Clone, Debug)]
pub struct BlameLog {
    file: Arc<File>,
}

impl BlameLog {
    /// Makes an empty log, with a descriptor of at least `lowest`.
    pub(super) fn new(lowest: RawFd) -> io::Result<Self> {
        let file = rustix::io::fcntl_dupfd_cloexec(nameless_file()?, lowest)?;
        rustix::fs::fcntl_setfl(&file, OFlags::APPEND)?;
        Ok(Self { file: Arc::new(file.into()) })
    }

    pub(super) fn file(&self) -> &Arc<File> {
        &self.file
    }

    /// The value of the variable by which a rank finds the log.
    pub(super) fn address(&self) -> io::Result<String> {
        address(self.file.as_raw_fd(), &self.file)
    }

    /// Records that `rank` fails because of `blamed`, where the launcher knows that itself.
    pub(super) fn add(&self, rank: usize, blamed: usize) {
        append(&self.file, rank, blamed);
    }

    /// Who has blamed whom so far, oldest first. A rank's records are all here once it has exited.
    pub fn read(&self) -> Vec<(usize, usize)> {
        let length = self.file.metadata().map_or(0, |file| file.len() as usize);
        let mut records = vec![Record::default(); length / size_of::<Record>()];
        if self.file.read_exact_at(bytemuck::cast_slice_mut(&mut records), 0).is_err() {
            return Vec::new();
        }
        let mut withdrawn = FxHashSet::default();
        let stands = |&[rank, blamed]: &Record| {
            withdrawn.extend((rank == blamed).then_some(rank));
            !withdrawn.contains(&rank)
        };
        let newest_first = Vec::from_iter(records.into_iter().rev().filter(stands));
        newest_first.iter().rev().map(|record| record.map(|it| it as usize).into()).collect()
    }
}

#[cfg(target_os = "linux")]
fn nameless_file() -> io::Result<OwnedFd> {
    Ok(rustix::fs::memfd_create("coll-blame", rustix::fs::MemfdFlags::CLOEXEC)?)
}

#[cfg(not(target_os = "linux"))]
fn nameless_file() -> io::Result<OwnedFd> {
    use std::os::unix::fs::OpenOptionsExt;
    let name = getrandom::u64().map_err(|error| io::Error::other(error.to_string()))?;
    let path = std::env::temp_dir().join(format!("coll-blame-{name:x}"));
    let file = File::options().read(true).write(true).create_new(true).mode(0o600).open(&path)?;
    std::fs::remove_file(path).map(|()| file.into())
}

/// The device and the inode tell the log from another file with the same descriptor.
fn address(descriptor: RawFd, file: &File) -> io::Result<String> {
    file.metadata().map(|file| format!("{descriptor}:{}:{}", file.dev(), file.ino()))
}

/// A record that is lost only makes the verdict less exact, so errors are dropped.
fn append(mut file: &File, rank: usize, blamed: usize) {
    // A write past `ulimit -f` would kill the process. Other ranks may be appending too.
    let margin = (MAX_RANKS * size_of::<Record>()) as u64;
    let fits = |limit| file.metadata().is_ok_and(|file| file.len() + margin <= limit);
    if getrlimit(Resource::Fsize).current.is_none_or(fits) {
        let record: Record = [rank as u32, blamed as u32];
        let _ = file.write_all(bytemuck::bytes_of(&record));
    }
}

/// A rank's handle on the log.
struct Reporter {
    file: File,
    /// As the launcher gave it.
    address: (RawFd, String),
    place: Place,
    /// A forked child must not speak for its parent.
    owner: u32,
    /// A bit for each rank that has been blamed already.
    blamed: Vec<AtomicU64>,
}

static REPORTER: OnceLock<Reporter> = OnceLock::new();

impl Reporter {
    fn inherit(place: Place) -> Option<Self> {
        let given = variables::text(BLAME_VARIABLE)?;
        let descriptor = given.split(':').next()?.parse().ok()?;
        // SAFETY: this only reads the flags, and takes any number.
        (unsafe { libc::fcntl(descriptor, libc::F_GETFD) } >= 0).then_some(())?;
        // SAFETY: the descriptor is open, and is borrowed only until this function returns.
        let original = unsafe { BorrowedFd::borrow_raw(descriptor) };
        // To close a copy of one of the program's own files would release its locks on that file.
        let stat = rustix::fs::fstat(original).ok()?;
        given.ends_with(&format!(":{}", stat.st_ino)).then_some(())?;
        let reporter = Self {
            file: original.try_clone_to_owned().ok()?.into(),
            address: (descriptor, given),
            place,
            owner: process::id(),
            blamed: (0..place.size.div_ceil(64)).map(|_| AtomicU64::new(0)).collect(),
        };
        reporter.holds_the_log().then_some(())?;
        rustix::io::fcntl_setfd(original, FdFlags::CLOEXEC).ok().map(|()| reporter)
    }

    /// A program may close descriptors that it does not own, and then reuse their numbers.
    fn holds_the_log(&self) -> bool {
        address(self.address.0, &self.file).is_ok_and(|found| found == self.address.1)
    }

    fn report(&self, blamed: usize) {
        let Place { rank, size } = self.place;
        if blamed >= size || blamed == rank {
            return;
        }
        // Relaxed: the bits guard no other memory. One is set only after its record is written,
        // since a thread that sees it may end the process at once.
        let (word, bit) = (&self.blamed[blamed / 64], 1 << (blamed % 64));
        if word.load(Ordering::Relaxed) & bit == 0 && self.owner == process::id() {
            if self.holds_the_log() {
                append(&self.file, rank, blamed);
            }
            word.fetch_or(bit, Ordering::Relaxed);
        }
    }

    fn withdraw(&self) {
        if self.owner == process::id() && self.holds_the_log() {
            append(&self.file, self.place.rank, self.place.rank);
        }
        self.blamed.iter().for_each(|word| word.store(0, Ordering::Relaxed));
    }
}

/// Takes over the log that `coll run` left open for this rank, if it did.
pub(super) fn adopt(place: Place) {
    if let Some(reporter) = Reporter::inherit(place) {
        let _ = REPORTER.set(reporter);
    }
}

/// Tells `coll run` that a call of this rank has failed because of `world_rank`, so that its verdict
/// can name the first cause. It matters only if the job then fails.
///
/// It never waits for another process and raises no signal. It does nothing under other launchers,
/// in a forked child, or for a rank that this one has blamed before.
pub fn report_blame(world_rank: usize) {
    if let Some(reporter) = REPORTER.get() {
        reporter.report(world_rank);
    }
}

/// Takes back all that [`report_blame`] has said, since this rank has got over those errors.
pub fn withdraw_blame() {
    REPORTER.get().into_iter().for_each(Reporter::withdraw);
}
