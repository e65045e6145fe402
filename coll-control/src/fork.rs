//! Keeps a rank's sockets from its forked children, whose copies would hide its death.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::sync::{Mutex, MutexGuard, Once, PoisonError};

use socket2::{SockAddr, SockRef};

/// Tells a socket from a later one with its number. On macOS the inode alone does not.
type Identity = (libc::ino_t, SockAddr);

/// The latest socket of ours to have each number. It may have been closed since.
type Sockets = BTreeMap<RawFd, Identity>;

/// The standard library's, since unlocking it in a child needs no other lock.
static SOCKETS: Mutex<Sockets> = Mutex::new(BTreeMap::new());

thread_local! {
    static HELD_FOR_FORK: Cell<Option<MutexGuard<'static, Sockets>>> = const { Cell::new(None) };
}

/// Gives what `open` gives: a socket with an address, of which no forked child will hold a copy.
pub(super) fn withhold<S: AsRawFd>(open: impl FnOnce() -> io::Result<S>) -> io::Result<S> {
    static HANDLERS: Once = Once::new();
    // SAFETY: the handlers take only a lock that no thread holds while it forks.
    HANDLERS.call_once(|| unsafe {
        libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child));
    });
    let mut sockets = lock();
    let socket = open()?;
    sockets.extend(identity(socket.as_raw_fd()).map(|identity| (socket.as_raw_fd(), identity)));
    Ok(socket)
}

fn lock() -> MutexGuard<'static, Sockets> {
    SOCKETS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn identity(descriptor: RawFd) -> Option<Identity> {
    let inode = socket_inode(descriptor)?;
    // SAFETY: it is open, and either the caller owns it or the process has no other thread.
    let socket = unsafe { BorrowedFd::borrow_raw(descriptor) };
    Some((inode, SockRef::from(&socket).local_addr().ok()?))
}

/// The inode of `descriptor`, if that is an open socket.
pub fn socket_inode(descriptor: RawFd) -> Option<libc::ino_t> {
    let mut stat = MaybeUninit::<libc::stat>::uninit();
    // SAFETY: `fstat` takes any number, changes no file, and fills `stat` if it returns 0.
    let stat =
        unsafe { (libc::fstat(descriptor, stat.as_mut_ptr()) == 0).then(|| stat.assume_init()) }?;
    (stat.st_mode & libc::S_IFMT == libc::S_IFSOCK).then_some(stat.st_ino)
}

extern "C" fn before() {
    let _ = HELD_FOR_FORK.try_with(|held| held.set(Some(lock())));
}

extern "C" fn in_parent() {
    let _ = HELD_FOR_FORK.try_with(Cell::take);
}

extern "C" fn in_child() {
    let Ok(Some(sockets)) = HELD_FOR_FORK.try_with(Cell::take) else { return };
    for (&descriptor, ours) in sockets.iter() {
        if identity(descriptor).as_ref() == Some(ours) {
            // SAFETY: these calls are async-signal-safe. The number stays taken, so whatever owns
            // it in the child's copy of memory can touch nobody else's file.
            unsafe {
                libc::close(descriptor);
                let blank = libc::socket(libc::AF_UNIX, libc::SOCK_STREAM, 0);
                if blank != descriptor {
                    libc::dup2(blank, descriptor);
                    libc::close(blank);
                }
                libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC);
            }
        }
    }
}
