//! Closing connections without destroying their last bytes.
//!
//! A socket resets its connection if it is closed with unread data, or if data comes afterwards.
//! That discards what it has yet to transmit, while what has reached the peer stays readable. So a
//! socket is kept until it has transmitted everything, which needs no answer from the peer's
//! process unless its buffer is full. Where the kernel does not tell what it has transmitted, the
//! socket is kept until the peer's end of file, after which nothing can come that would reset it.

use std::collections::VecDeque;
use std::io::{self, Read};
use std::net::Shutdown;
use std::thread;
use std::time::{Duration, Instant};

use coll_tcp::socket::{Backlog, try_holds};
use mio::net::TcpStream;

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
            must_keep(stream, last, || try_holds(stream, Backlog::Unsent))
        });
        if connections.is_empty() || Instant::now() >= deadline {
            return;
        }
        thread::sleep(RECHECK);
    }
}

/// Writes some of `last`, discards what has come, and says whether it is too early to close.
fn must_keep(
    stream: &TcpStream,
    last: &mut VecDeque<u8>,
    has_unsent: impl FnOnce() -> Option<bool>,
) -> bool {
    let written = socket::write_some(stream, last);
    let has_ended = match io::copy(&mut stream.take(MOST_DISCARDED), &mut io::sink()) {
        Ok(count) => count < MOST_DISCARDED,
        Err(error) => error.kind() != io::ErrorKind::WouldBlock,
    };
    // Our own end of file goes first, since the peer may be waiting for it in the same way.
    let awaits_end = || {
        let _ = stream.shutdown(Shutdown::Write);
        !has_ended
    };
    written.is_ok() && (!last.is_empty() || has_unsent().unwrap_or_else(awaits_end))
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::net;

    use super::*;
    use crate::tests::pair;

    /// Closes as under a kernel that does not tell what it holds.
    fn close_blindly(stream: net::TcpStream, len: usize) {
        stream.set_nonblocking(true).unwrap();
        let (stream, mut last) = (TcpStream::from_std(stream), VecDeque::from(vec![7; len]));
        let start = Instant::now();
        while must_keep(&stream, &mut last, || None) {
            assert!(start.elapsed().as_secs() < 30, "it waits for ever");
            thread::sleep(RECHECK);
        }
    }

    #[test]
    fn without_the_kernels_count_a_slow_peer_that_keeps_talking_gets_every_byte() {
        const LEN: usize = 8 << 20;
        let [leaver, mut stayer] = pair();
        let closing = thread::spawn(|| close_blindly(leaver, LEN));
        let (mut chunk, mut total) = (vec![0; 64 << 10], 0);
        while let count @ 1.. = stayer.read(&mut chunk).unwrap() {
            total += count;
            stayer.write_all(b"this would reset a closed socket").unwrap();
            thread::sleep(RECHECK);
        }
        assert_eq!(total, LEN);
        drop(stayer);
        closing.join().unwrap();
    }

    #[test]
    fn without_the_kernels_count_two_that_close_at_once_do_not_wait_for_each_other() {
        for len in [0, 8 << 20] {
            let closing = pair().map(|end| thread::spawn(move || close_blindly(end, len)));
            closing.into_iter().for_each(|thread| thread.join().unwrap());
        }
    }
}
