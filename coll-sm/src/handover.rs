//! Passing a segment's descriptor from the rank that made it to the others, over a Unix socket
//! that exists only during set-up and serves only the same user.

use std::ffi::OsStr;
use std::fs::{self, DirBuilder};
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::{env, thread};

use coll_core::{Error, ErrorKind, Result};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{Errno, FdFlags, fcntl_setfd, retry_on_intr};
use rustix::net::{self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags};
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags};

use crate::segment::random;
use crate::{Flavour, Geometry, Segment, failed};

/// Where a [`Host`] listens, padded with zeros. The length is macOS's limit on a socket's path.
pub type Address = [u8; 104];

/// The rank that makes a host's segment and hands it out.
pub struct Host {
    segment: Segment,
    porter: Porter,
}

struct Porter {
    memory: OwnedFd,
    listener: UnixListener,
    name: Vec<u8>,
    /// Holds the socket, where that must be a file. Only this user may enter.
    folder: Option<Folder>,
    /// The one user who is served, where there is no folder to keep others out.
    #[cfg(target_os = "linux")]
    owner: rustix::process::Uid,
}

struct Folder(PathBuf);

impl Drop for Folder {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

impl Host {
    /// Makes the segment, and starts listening.
    ///
    /// # Errors
    /// If the memory or the socket cannot be had.
    pub fn new(geometry: Geometry, flavour: Flavour) -> Result<Self> {
        let (segment, memory) = Segment::create(geometry, flavour)?;
        let porter = Porter::open(memory, flavour)
            .map_err(|cause| failed("open a socket to hand shared memory over", cause))?;
        Ok(Self { segment, porter })
    }

    /// What the other ranks give to [`Segment::attach`].
    pub fn address(&self) -> Address {
        let mut address = [0; _];
        address[..self.porter.name.len()].copy_from_slice(&self.porter.name);
        address
    }

    /// Gives this rank's mapping, and hands the segment to all who ask until the [`Door`] is dropped.
    /// If it cannot serve any more, it stops listening at once, so that their `attach` fails.
    ///
    /// # Errors
    /// If the thread that serves cannot be had.
    pub fn serve(self) -> Result<(Segment, Door)> {
        let Self { segment, porter } = self;
        let start = || {
            let (stop, stopped) = UnixStream::pair()?;
            let thread = thread::Builder::new().name("coll-handover".into());
            let thread = thread.spawn(move || drop(porter.serve(&stopped)));
            let thread = thread.map_err(crate::explain_thread)?;
            io::Result::Ok(Door { stop, thread: Some(thread) })
        };
        Ok((segment, start().map_err(|cause| failed("hand shared memory over", cause))?))
    }
}

/// Keeps a [`Host`] serving.
pub struct Door {
    stop: UnixStream,
    thread: Option<thread::JoinHandle<()>>,
}

impl Drop for Door {
    fn drop(&mut self) {
        // Closing would not end the thread, if a forked child had a copy.
        let _ = self.stop.shutdown(std::net::Shutdown::Both);
        let _ = self.thread.take().map(thread::JoinHandle::join);
    }
}

impl Porter {
    fn open(memory: OwnedFd, flavour: Flavour) -> io::Result<Self> {
        let mut name = format!("coll-{:016x}", random()?).into_bytes();
        let mut folder = None;
        if !flavour.is_linux() {
            let make = |parent: PathBuf| {
                let path = std::path::absolute(parent.join(OsStr::from_bytes(&name)))?;
                if path.join("s").as_os_str().len() >= size_of::<Address>() {
                    return Err(io::ErrorKind::InvalidFilename.into());
                }
                DirBuilder::new().mode(0o700).create(&path).map(|()| Folder(path))
            };
            let made = make(env::temp_dir()).or_else(|_| make("/tmp".into()))?;
            name = made.0.join("s").as_os_str().as_bytes().to_vec();
            folder = Some(made);
        }
        let listener = UnixListener::bind_addr(&socket_address(&name, flavour)?)?;
        listener.set_nonblocking(true)?;
        Ok(Self {
            memory,
            listener,
            name,
            folder,
            #[cfg(target_os = "linux")]
            owner: rustix::process::geteuid(),
        })
    }

    fn serve(self, stopped: &UnixStream) -> io::Result<()> {
        loop {
            let mut waits =
                [PollFd::new(stopped, PollFlags::IN), PollFd::new(&self.listener, PollFlags::IN)];
            retry_on_intr(|| poll(&mut waits, None))?;
            if !waits[0].revents().is_empty() {
                return Ok(());
            }
            match self.listener.accept() {
                // A visitor that has gone again is its own loss.
                Ok((visitor, _)) if self.admits(&visitor) => drop(send(&visitor, &self.memory)),
                Ok(_) => {}
                Err(error) if is_passing(&error) => {}
                Err(error) => return Err(error),
            }
        }
    }

    fn admits(&self, visitor: &UnixStream) -> bool {
        #[cfg(target_os = "linux")]
        if self.folder.is_none() {
            let credentials = net::sockopt::socket_peercred(visitor);
            return credentials.is_ok_and(|peer| peer.uid == self.owner);
        }
        let _ = visitor;
        self.folder.is_some()
    }
}

fn is_passing(error: &io::Error) -> bool {
    use io::ErrorKind::{ConnectionAborted, Interrupted, WouldBlock};
    matches!(error.kind(), WouldBlock | Interrupted | ConnectionAborted)
}

impl Segment {
    /// Gets the segment from the [`Host`] at `address`.
    ///
    /// # Errors
    /// [`ErrorKind::Transport`] if that is out of reach, as on another host or of another user.
    /// [`ErrorKind::Startup`] if this rank lacks the means to take or map the memory.
    pub fn attach(address: &Address, geometry: Geometry, flavour: Flavour) -> Result<Self> {
        let name = address.split(|&byte| byte == 0).next().unwrap_or_default();
        let memory = socket_address(name, flavour).and_then(|host| receive(&connect(&host)?));
        let refusal = |cause: io::Error| {
            use io::ErrorKind::{ConnectionRefused, NotFound, PermissionDenied};
            let is_apart = matches!(cause.kind(), ConnectionRefused | NotFound | PermissionDenied);
            let error = failed("get shared memory from the host's first rank", cause);
            if is_apart { Error::new(ErrorKind::Transport, error.to_string()) } else { error }
        };
        Self::map(memory.map_err(refusal)?, geometry, flavour)
    }

    /// A segment for a rank that has no peers.
    ///
    /// # Errors
    /// If the memory cannot be had.
    pub fn alone(flavour: Flavour) -> Result<Self> {
        Ok(Self::create(Geometry::new(1), flavour)?.0)
    }
}

/// macOS refuses a connection while the listener's queue is full, where Linux waits.
fn connect(host: &SocketAddr) -> io::Result<UnixStream> {
    let mut tries = if host.as_pathname().is_some() { 200 } else { 0 };
    loop {
        match UnixStream::connect_addr(host) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) if error.kind() == io::ErrorKind::ConnectionRefused && tries > 0 => {
                tries -= 1;
                thread::sleep(std::time::Duration::from_millis(10));
            }
            result => return result,
        }
    }
}

fn socket_address(name: &[u8], flavour: Flavour) -> io::Result<SocketAddr> {
    #[cfg(target_os = "linux")]
    if flavour.is_linux() {
        return <SocketAddr as std::os::linux::net::SocketAddrExt>::from_abstract_name(name);
    }
    let _ = flavour;
    SocketAddr::from_pathname(Path::new(OsStr::from_bytes(name)))
}

fn send(to: &UnixStream, memory: &OwnedFd) -> io::Result<()> {
    #[cfg(target_vendor = "apple")]
    let flags = net::sockopt::set_socket_nosigpipe(to, true).map(|()| SendFlags::empty())?;
    #[cfg(not(target_vendor = "apple"))]
    let flags = SendFlags::NOSIGNAL;
    let (mut space, rights) =
        ([MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))], [memory.as_fd()]);
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&rights));
    retry_on_intr(|| net::sendmsg(to, &[IoSlice::new(&[0])], &mut control, flags))?;
    Ok(())
}

fn receive(from: &UnixStream) -> io::Result<OwnedFd> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    // Where it can, the descriptor arrives closed on exec, so another thread's child never has it.
    #[cfg(target_os = "linux")]
    let flags = RecvFlags::CMSG_CLOEXEC;
    #[cfg(not(target_os = "linux"))]
    let flags = RecvFlags::empty();
    let got =
        retry_on_intr(|| net::recvmsg(from, &mut [IoSliceMut::new(&mut [0])], &mut control, flags));
    // This is how macOS says that there is no room for the descriptor.
    let got = got.map_err(|error| if error == Errno::MSGSIZE { Errno::MFILE } else { error })?;
    let memory = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    });
    // Linux drops such a descriptor, and delivers the byte alone.
    let missing = || match got.bytes {
        0 => io::ErrorKind::PermissionDenied.into(),
        _ => io::Error::from(Errno::MFILE),
    };
    let memory = memory.ok_or_else(missing)?;
    fcntl_setfd(&memory, FdFlags::CLOEXEC)?;
    Ok(memory)
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use rustix::process::Uid;

    use super::*;

    /// Only root can become another user, so here it is the host that passes for one.
    #[test]
    fn a_visitor_who_is_not_the_hosts_user_gets_no_memory() {
        let geometry = Geometry::new(2);
        let mut host = Host::new(geometry, Flavour::Native).unwrap();
        host.porter.owner = Uid::from_raw(host.porter.owner.as_raw() ^ 1);
        let address = host.address();
        let _serving = host.serve().unwrap();
        let visit = Segment::attach(&address, geometry, Flavour::Native);
        let error = visit.err().expect("the visitor was served");
        assert_eq!(error.kind(), ErrorKind::Transport);
        assert!(error.to_string().contains("permission denied"), "{error}");
    }
}
