//! The control sockets: opaque notices between ranks, and word of which ranks have gone.
//!
//! One sleeping thread serves TCP connections that open on demand. It also makes the TCP backend's
//! connections, with the same dialler and handshake, and hands those over once they are open.
//!
//! A rank is gone only when the rank itself or a kernel says so, or when its host is silent: no
//! timer here waits for a process, because a rank that is stopped in a debugger must carry on.
//!
//! This crate is a part of `coll`, and has no stable interface.

mod addresses;
mod connection;
mod dialler;
mod fork;
mod frame;
mod graceful_close;
pub mod handshake;
mod interfaces;
mod listener;
mod outbox;
pub mod pending;
mod service;
mod socket;
pub mod status;
#[cfg(test)]
mod tests;
mod threads;

use std::net::TcpStream;
use std::os::fd::AsRawFd;
use std::thread::{self, JoinHandle, ThreadId};
use std::time::{Duration, Instant};
use std::{io, mem, process};

use parking_lot::Mutex;

pub use addresses::Addresses;
pub use fork::socket_inode;
pub use frame::Departure;
use handshake::Identity;
pub use interfaces::Interfaces;
pub use listener::Listener;
use outbox::Closing;
pub use outbox::Outbox;
use service::Service;
pub use socket::is_silence;
use status::Contact;
pub use threads::{catch_panic, spawn_with_signals_blocked};

/// The most bytes that a notice may have.
pub const MAX_NOTICE: usize = 64 << 10;

/// How long closing waits for peers to take what is still unsent.
const CLOSE_LIMIT: Duration = Duration::from_millis(500);

/// What the ranks of one job know, and strangers don't.
pub type Secret = [u8; 32];

/// What the service thread tells its handler.
#[derive(Debug, PartialEq, Eq)]
#[allow(missing_docs, reason = "each variant describes its fields")]
pub enum Event {
    /// Each rank's notices arrive in the order in which it sent them.
    Notice { from: usize, bytes: Vec<u8> },
    /// With failure detection on: the rank will see this one go, or hear of others that have gone
    /// from it. What the handler sends it now arrives first.
    Met { rank: usize },
    /// The last event about a rank, but for `Died`. Without failure detection, it needs one side to have sent to
    /// the other. If it is on another host and was never reached, `failures` has what became of
    /// each address. With failure detection on, it is held back for a moment if the rank had no
    /// time to say why it went.
    Gone { rank: usize, how: Departure, failures: String },
    /// With failure detection on: a rank that this one has found [unreachable](Departure::Unreachable)
    /// has died, as far as the others can tell. It may come before that rank's `Gone`, or after.
    Died { rank: usize },
    /// The one connection for data with a rank, whichever side asked for it, or why there is none.
    Data { rank: usize, stream: Result<DataStream, String> },
    /// For some seconds no connection could be made, because this limit on descriptors is reached.
    Starved { limit: String },
    /// Somebody wants the rank's snapshot, which goes to [`Outbox::answer`].
    Asked,
    /// What [`Outbox::remind`] has asked for.
    Reminder,
    /// The thread has panicked, in the handler too, or cannot wait for its sockets. It sends what
    /// the handler now gives it, if it can, and then closes without a goodbye.
    Failed { why: String },
}

/// A non-blocking connection to a rank that has proved itself.
#[derive(Debug)]
pub struct DataStream(pub TcpStream);

impl PartialEq for DataStream {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_raw_fd() == other.0.as_raw_fd()
    }
}

impl Eq for DataStream {}

/// One rank's control sockets and the thread that serves them. Dropping it says goodbye.
pub struct Control {
    outbox: Outbox,
    contact: Contact,
    thread: Mutex<Option<JoinHandle<()>>>,
    thread_id: ThreadId,
    process_id: u32,
}

impl Control {
    /// Starts serving `listener`. `addresses` has every rank's addresses, this one's included.
    ///
    /// The handler runs on the service thread, so nothing moves until it returns.
    pub fn start(
        listener: Listener,
        rank: usize,
        addresses: Vec<Addresses>,
        secret: Secret,
        handler: impl FnMut(Event, &Outbox) + Send + 'static,
    ) -> io::Result<Self> {
        let me = Identity { rank, secret };
        let service = Service::new(listener, me, addresses, Box::new(handler))?;
        let (outbox, contact) = (service.outbox().clone(), service.contact());
        let thread = spawn_with_signals_blocked("coll-control", move || service.run())?;
        let thread_id = thread.thread().id();
        let thread = Mutex::new(Some(thread));
        Ok(Self { outbox, contact, thread, thread_id, process_id: process::id() })
    }

    /// What it takes to ask this rank, and the others, what they are doing.
    pub fn contact(&self) -> &Contact {
        &self.contact
    }

    /// Where notices for other ranks go.
    pub fn outbox(&self) -> &Outbox {
        &self.outbox
    }

    /// Flushes for a bounded time, says goodbye on each open connection if asked, and ends the
    /// thread. Only the first call's choice counts.
    ///
    /// This waits for the handler, so the caller must not hold a lock that the handler takes.
    /// Called from the handler itself, it takes effect once the handler has returned.
    pub fn close(&self, goodbye: bool) {
        self.close_within(CLOSE_LIMIT, goodbye);
    }

    fn close_within(&self, limit: Duration, goodbye: bool) {
        // A forked child has no service thread to join, and must not speak for its parent.
        if process::id() != self.process_id {
            mem::forget(self.thread.try_lock().and_then(|mut thread| thread.take()));
            return;
        }
        self.outbox.request_close(Closing { goodbye, deadline: Instant::now() + limit });
        if thread::current().id() != self.thread_id {
            // Locked during the join, so that a second caller also returns only afterwards.
            let mut thread = self.thread.lock();
            let _ = thread.take().map(JoinHandle::join);
        }
    }
}

impl Drop for Control {
    fn drop(&mut self) {
        self.close(true);
    }
}
