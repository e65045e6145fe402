//! Closing connections without destroying their last bytes.
//!
//! A socket resets its connection if it is closed with unread data, or if data comes afterwards.
//! That discards what it has yet to transmit, while what has reached the peer stays readable. So a
//! socket is kept until it has transmitted everything, which needs no answer from the peer's
//! process unless its buffer is full.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::thread;
use std::time::{Duration, Instant};

use coll_tcp::socket::{Backlog, holds};

use super::connection::Connection;
use super::socket;

/// No portable event tells that a socket has transmitted everything.
const RECHECK: Duration = Duration::from_millis(1);

/// Keeps a peer that never stops sending from holding us past the deadline.
const MOST_DISCARDED: u64 = 8 << 20;

/// Writes each connection's last bytes and closes it. Each gets one try, however late it is.
pub(super) fn close_all(mut connections: Vec<(Connection, VecDeque<u8>)>, deadline: Instant) {
    loop {
        connections.retain_mut(|(connection, last)| {
            let stream = connection.stream();
            let written = socket::write_some(stream, last);
            let _ = io::copy(&mut stream.take(MOST_DISCARDED), &mut io::sink());
            written.is_ok() && (!last.is_empty() || holds(stream, Backlog::Unsent))
        });
        if connections.is_empty() || Instant::now() >= deadline {
            return;
        }
        thread::sleep(RECHECK);
    }
}
