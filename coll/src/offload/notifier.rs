//! Tells a foreign event loop of the end of requests.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::task::Wake;

use crate::{Error, ErrorKind, Request, Result};

/// A descriptor for `poll`, `epoll` or `kqueue`, which becomes readable when a request that it
/// watches has ended.
///
/// Whenever it is readable, [`clear`](Self::clear) it, and then [`watch`](Self::watch) each
/// request again to find those that have ended. With the progress thread turned off it is readable
/// after each `watch` of an unfinished request, so that this loop advances them.
#[derive(Debug)]
pub struct Notifier(Arc<Ends>);

/// They go together, so that a late write raises no `SIGPIPE`.
#[derive(Debug)]
struct Ends {
    reader: UnixStream,
    writer: UnixStream,
}

impl Notifier {
    /// Makes one that watches nothing yet.
    ///
    /// # Errors
    /// [`ErrorKind::Limit`] if the process has no two descriptors left.
    pub fn new() -> Result<Self> {
        let open = || {
            let (reader, writer) = UnixStream::pair()?;
            reader.set_nonblocking(true)?;
            writer.set_nonblocking(true)?;
            io::Result::Ok(Self(Arc::new(Ends { reader, writer })))
        };
        open().map_err(|cause| {
            Error::new(
                ErrorKind::Limit,
                format!("cannot open a notifier: {cause}; see `ulimit -n`"),
            )
        })
    }

    /// Says whether `request` has ended, and if not, watches it in place of any other notifier.
    pub fn watch<B>(&self, request: &mut Request<B>) -> bool {
        request.test_or_wake(&self.0.clone().into())
    }

    /// Makes the descriptor unreadable, until the next watched request ends.
    pub fn clear(&self) {
        while matches!((&self.0.reader).read(&mut [0; 256]), Ok(1..)) {}
    }
}

impl Wake for Ends {
    fn wake(self: Arc<Self>) {
        // It fails only if the socket is full, and so readable.
        let _ = (&self.writer).write(&[0]);
    }
}

impl AsFd for Notifier {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.reader.as_fd()
    }
}

impl AsRawFd for Notifier {
    fn as_raw_fd(&self) -> RawFd {
        self.0.reader.as_raw_fd()
    }
}
