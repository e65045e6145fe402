//! Which connections to look at, and the descriptor that a rank sleeps on.
//!
//! A few connections are simply read in turn: that finds a message and takes it in one system call.
//! They join the poll set only while the rank tends to sleep, since every packet pays for that.

use std::io;
use std::net::TcpStream;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use coll_core::Link;
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Token};

/// Lets one thread sleep until the backend has work, while others use it.
///
/// [`arm`](Self::arm) it, and poll the backend until that gives nothing. Then, unless it
/// [has news](Self::has_news), wait for the descriptor to be readable. The lock that guards the
/// backend must be held until then, and orders the flags. Wake at least once a second.
pub struct Watch {
    descriptor: OwnedFd,
    is_armed: AtomicBool,
    has_news: AtomicBool,
}

impl Watch {
    /// From the next poll on, whatever needs a call of the backend makes the descriptor readable.
    pub fn arm(&self) {
        self.is_armed.store(true, Relaxed);
    }

    /// Whether the backend has events for the engine, which no socket will announce.
    pub fn has_news(&self) -> bool {
        self.has_news.load(Relaxed)
    }

    #[inline]
    pub(crate) fn take_arming(&self) -> bool {
        self.is_armed.load(Relaxed) && self.is_armed.swap(false, Relaxed)
    }

    #[inline]
    pub(crate) fn set_news(&self, has_news: bool) {
        self.has_news.store(has_news, Relaxed);
    }
}

impl AsFd for Watch {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.descriptor.as_fd()
    }
}

/// An edge-triggered poll set.
pub(crate) struct Readiness {
    poll: Poll,
    events: Events,
    pub(crate) watch: Arc<Watch>,
}

impl Readiness {
    pub(crate) fn new() -> io::Result<Self> {
        let poll = Poll::new()?;
        // SAFETY: `poll` keeps its descriptor open during the borrow.
        let descriptor =
            unsafe { BorrowedFd::borrow_raw(poll.as_raw_fd()) }.try_clone_to_owned()?;
        let watch = Arc::new(Watch { descriptor, is_armed: false.into(), has_news: false.into() });
        Ok(Self { poll, events: Events::with_capacity(256), watch })
    }

    pub(crate) fn add(&self, link: Link, stream: &TcpStream) -> io::Result<()> {
        let (token, interest) = (Token(link.index()), Interest::READABLE | Interest::WRITABLE);
        self.poll.registry().register(&mut SourceFd(&stream.as_raw_fd()), token, interest)
    }

    pub(crate) fn remove(&self, stream: &TcpStream) {
        let _ = self.poll.registry().deregister(&mut SourceFd(&stream.as_raw_fd()));
    }

    /// The links on which something has changed since the last time.
    pub(crate) fn harvest(&mut self) -> impl Iterator<Item = Link> {
        // If this is interrupted, the events stay in the kernel.
        let _ = self.poll.poll(&mut self.events, Some(Duration::ZERO));
        self.events.iter().map(|event| Link(event.token().0 as u32))
    }
}
