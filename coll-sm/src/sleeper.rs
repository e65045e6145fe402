//! Sleeping and waking: on a futex, or where there is none, on a loopback datagram socket.

use std::net::{Ipv4Addr, UdpSocket};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use coll_core::Result;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
#[cfg(target_os = "linux")]
use rustix::thread::futex;

use crate::{Segment, bell, failed};

/// `poll` may refuse more milliseconds than fit in an `int`, which would turn sleep into spinning.
const LONGEST_SLEEP: Duration = Duration::from_secs(24 * 60 * 60);

/// Lets one thread of a rank sleep until a peer has something for it, while others use the backend.
#[derive(Clone)]
pub struct Sleeper {
    pub(crate) segment: Arc<Segment>,
    rank: usize,
    /// A datagram carries nothing and proves nothing: a stray one only causes one more look.
    socket: Option<Arc<UdpSocket>>,
}

impl Sleeper {
    pub(crate) fn new(segment: Segment, rank: usize) -> Result<Self> {
        let open = || {
            let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?;
            socket.set_nonblocking(true)?;
            segment.bell(rank).port.store(socket.local_addr()?.port().into(), Relaxed);
            std::io::Result::Ok(Arc::new(socket))
        };
        let socket = (!segment.flavour.is_linux()).then(open).transpose();
        let socket = socket.map_err(|cause| failed("open a loopback socket to sleep on", cause))?;
        Ok(Self { segment: Arc::new(segment), rank, socket })
    }

    /// From now on, whatever a peer sends or gives back ends the next sleep.
    pub fn arm(&self) {
        bell::arm(&self.segment.bell(self.rank).word);
    }

    /// Spares the peers the cost of waking this rank.
    pub fn disarm(&self) {
        bell::disarm(&self.segment.bell(self.rank).word);
    }

    /// Sleeps until woken since `arm`, or for `limit`, or for less.
    pub fn sleep(&self, limit: Duration) {
        // The datagram of this arming may have been drained by an earlier sleep.
        if self.segment.bell(self.rank).word.load(Relaxed) != bell::ARMED {
            return;
        }
        let limit = Timespec::try_from(limit.min(LONGEST_SLEEP)).ok();
        // Every failure, such as a signal or a timeout, is only an early return.
        if let Some(socket) = &self.socket {
            let _ = poll(&mut [PollFd::new(socket, PollFlags::IN)], limit.as_ref());
            let _ = (0..16).try_for_each(|_| socket.recv(&mut [0]).map(drop));
        } else {
            #[cfg(target_os = "linux")]
            let _ = futex::wait(
                &self.segment.bell(self.rank).word,
                futex::Flags::empty(),
                bell::ARMED,
                limit.as_ref(),
            );
        }
    }

    /// Ends this rank's own sleep, from another thread.
    pub fn interrupt(&self) {
        bell::ring([(&self.segment.bell(self.rank).word, self.rank)].into_iter(), |rank| {
            self.wake(rank)
        });
    }

    #[cold]
    pub(crate) fn wake(&self, rank: usize) {
        let bell = self.segment.bell(rank);
        // A send fails only if datagrams are waiting there already, or the rank has gone.
        if let Some(socket) = &self.socket {
            let _ = socket.send_to(&[0], (Ipv4Addr::LOCALHOST, bell.port.load(Relaxed) as u16));
        } else {
            #[cfg(target_os = "linux")]
            let _ = futex::wake(&bell.word, futex::Flags::empty(), 1);
        }
    }
}
