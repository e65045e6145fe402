//! A rank's side of the bootstrap: finding the inherited socket, and taking part in rounds.

use std::env;
use std::io::{self, BufReader};
use std::mem::MaybeUninit;
use std::os::fd::{FromRawFd, RawFd};
use std::os::unix::net::UnixStream;

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};
use rustix::io::FdFlags;

use super::wire::{self, MAX_FRAME};
use super::{LAUNCHER_VARIABLE, MAX_RANKS, RANK_VARIABLE, SIZE_VARIABLE};
use crate::{Error, ErrorKind, Result};

/// Stays open for as long as the process lives, since a later context needs it too.
static CONNECTION: Mutex<Option<Connection>> = Mutex::new(None);

/// This process's place in a launched job. Only one exists at a time, so that the rounds of two
/// contexts cannot interleave.
pub(crate) struct Membership(MappedMutexGuard<'static, Connection>);

impl Membership {
    /// Finds the launcher, if this process has one. Blocks while another `Membership` lives.
    pub(crate) fn from_env() -> Result<Option<Self>> {
        let Some(launcher) = env::var_os(LAUNCHER_VARIABLE) else { return Ok(None) };
        let mut connection = CONNECTION.lock();
        if connection.is_none() {
            let size = number(SIZE_VARIABLE, 1, MAX_RANKS)?;
            let rank = number(RANK_VARIABLE, 0, size - 1)?;
            let socket = adopt(&launcher.to_string_lossy())?;
            *connection = Some(Connection::new(socket, rank, size));
        }
        Ok(MutexGuard::try_map(connection, Option::as_mut).ok().map(Self))
    }

    pub(crate) fn rank(&self) -> usize {
        self.0.rank
    }

    pub(crate) fn size(&self) -> usize {
        self.0.size
    }

    /// Returns every rank's entry, in the order of the ranks. Entries may differ in length.
    pub(crate) fn allgather(&mut self, mine: &[u8]) -> Result<Vec<Vec<u8>>> {
        self.0.allgather(mine)
    }
}

pub(super) struct Connection {
    socket: UnixStream,
    rank: usize,
    size: usize,
    /// A forked child shares the socket, and must not speak for its parent.
    owner: u32,
}

impl Connection {
    pub(super) fn new(socket: UnixStream, rank: usize, size: usize) -> Self {
        Self { socket, rank, size, owner: std::process::id() }
    }

    pub(super) fn allgather(&mut self, mine: &[u8]) -> Result<Vec<Vec<u8>>> {
        let rank = self.rank;
        let fail = |why: &str| startup(format!("rank {rank} cannot join the job: {why}"));
        if self.owner != std::process::id() {
            return Err(fail("this process is a fork of the rank, not the rank"));
        }
        if mine.len() > MAX_FRAME {
            let length = mine.len();
            return Err(fail(&format!("its entry has {length} bytes; the limit is {MAX_FRAME}")));
        }
        match self.exchange(mine) {
            Ok(Ok(entries)) if entries[rank] == mine => Ok(entries),
            Ok(Ok(_)) => Err(fail("the launcher's reply was meant for another process")),
            Ok(Err(why)) => Err(fail(&why)),
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                Err(fail(&format!("the launcher sent {error}")))
            }
            Err(error) => Err(fail(&format!("the launcher has gone ({error})"))),
        }
    }

    fn exchange(&self, mine: &[u8]) -> io::Result<wire::Reply> {
        let mut request = Vec::new();
        wire::push_frame(&mut request, mine);
        let mut sent = 0;
        while sent < request.len() {
            sent += wire::send(&self.socket, &request[sent..])?;
        }
        // The buffer cannot swallow anything: the launcher is silent until the next request.
        wire::read_reply(&mut BufReader::new(&self.socket), self.size)
    }
}

fn number(name: &str, least: usize, most: usize) -> Result<usize> {
    let text = env::var(name).unwrap_or_default();
    text.parse().ok().filter(|n| (least..=most).contains(n)).ok_or_else(|| {
        startup(format!("{name} is {text:?}, but under a launcher it is from {least} to {most}"))
    })
}

/// Takes over the socket that `launcher`, the variable's value, describes.
pub(super) fn adopt(launcher: &str) -> Result<UnixStream> {
    let fail = |why: &str| {
        startup(format!(
            "{LAUNCHER_VARIABLE} is {launcher:?}, {why}; unset it to run as a team of one"
        ))
    };
    let (descriptor, inode) = (launcher.split_once(':'))
        .and_then(|(descriptor, inode)| descriptor.parse().ok().zip(inode.parse().ok()))
        .ok_or_else(|| fail("which `coll run` did not write"))?;
    if socket_inode(descriptor) != Some(inode) {
        return Err(fail(&format!(
            "but descriptor {descriptor} is not the launcher's socket: this process was started \
             by a rank, or by a wrapper that closes descriptors"
        )));
    }
    // SAFETY: the descriptor is open, and is the socket that the launcher passed for this module's
    // use alone. `CONNECTION` keeps it, so it is adopted once.
    let socket = unsafe { UnixStream::from_raw_fd(descriptor) };
    rustix::io::fcntl_setfd(&socket, FdFlags::CLOEXEC)
        .map_err(|error| fail(&format!("whose socket cannot be used ({error})")))?;
    Ok(socket)
}

fn socket_inode(descriptor: RawFd) -> Option<libc::ino_t> {
    let mut stat = MaybeUninit::<libc::stat>::uninit();
    // SAFETY: `fstat` takes any number, changes no file, and fills `stat` if it returns 0.
    let stat =
        unsafe { (libc::fstat(descriptor, stat.as_mut_ptr()) == 0).then(|| stat.assume_init()) }?;
    (stat.st_mode & libc::S_IFMT == libc::S_IFSOCK).then_some(stat.st_ino)
}

fn startup(message: String) -> Error {
    Error::new(ErrorKind::Startup, message)
}
