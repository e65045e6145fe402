//! What travels between a rank and its launcher.
//!
//! A frame is a length of four bytes and that many bytes. A request is one frame and the rank's
//! deadline. A reply is either `GATHERED` and a frame for each rank, or `FAILED` and a frame that
//! says why.
//!
//! To a launcher that has said that it is extended, a request may have `WARN_ME` set in its length,
//! and then ends with the time of a warning. If that time passes, `WARNING` and a frame with its
//! text may come before the reply.

use std::io::{self, Read};

use rustix::net::SendFlags;
use socket2::{Domain, Socket, Type};

use super::absence::Deadline;

const HEADER: usize = 4;
const DEADLINE: usize = 8;
pub(super) const MAX_FRAME: usize = 1 << 20;

const GATHERED: u8 = 0;
const FAILED: u8 = 1;
const WARNING: u8 = 2;
const WARN_ME: u32 = 1 << 31;

/// A rank's part in a round.
#[derive(Debug)]
pub(super) struct Request {
    pub(super) entry: Vec<u8>,
    pub(super) deadline: Deadline,
    pub(super) warning: Option<Deadline>,
}

/// Every rank's entry, or why the round cannot finish.
pub(super) type Reply = Result<Vec<Vec<u8>>, String>;

/// A connected pair of close-on-exec sockets.
pub(super) fn pair() -> io::Result<(Socket, Socket)> {
    // Unlike `UnixStream::pair`, this sets SO_NOSIGPIPE where `send` has no flag for it.
    Socket::pair(Domain::UNIX, Type::STREAM, None)
}

/// Sends a prefix of `bytes`, without raising SIGPIPE.
pub(super) fn send(socket: &Socket, bytes: &[u8]) -> io::Result<usize> {
    #[cfg(target_vendor = "apple")]
    let flags = SendFlags::empty();
    #[cfg(not(target_vendor = "apple"))]
    let flags = SendFlags::NOSIGNAL;
    Ok(rustix::io::retry_on_intr(|| rustix::net::send(socket, bytes, flags))?)
}

pub(super) fn send_all(socket: &Socket, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        bytes = &bytes[send(socket, bytes)?..];
    }
    Ok(())
}

impl Request {
    pub(super) fn encode(&self) -> Vec<u8> {
        debug_assert!(self.entry.len() <= MAX_FRAME);
        let header = self.entry.len() as u32 | self.warning.map_or(0, |_| WARN_ME);
        let mut out = [&header.to_le_bytes(), &self.entry[..], &self.deadline.to_bytes()].concat();
        out.extend(self.warning.into_iter().flat_map(Deadline::to_bytes));
        out
    }

    /// How many more bytes to read after `start`. The header comes by itself, so that a bad length
    /// is refused at once.
    pub(super) fn missing(start: &[u8]) -> io::Result<usize> {
        let Some(&header) = start.first_chunk() else { return Ok(HEADER - start.len()) };
        let header = u32::from_le_bytes(header);
        let times = if header & WARN_ME == 0 { 1 } else { 2 };
        Ok(HEADER + body_length(header & !WARN_ME)? + times * DEADLINE - start.len())
    }

    /// Takes apart a request of which nothing is missing.
    pub(super) fn decode(whole: &[u8]) -> Self {
        let (header, rest) = whole.split_first_chunk().expect("the request is whole");
        let (entry, times) = rest.split_at((u32::from_le_bytes(*header) & !WARN_ME) as usize);
        let mut times = times.as_chunks().0.iter().copied().map(Deadline::from_bytes);
        let deadline = times.next().expect("the request is whole");
        Self { entry: entry.to_vec(), deadline, warning: times.next() }
    }
}

fn push_frame(out: &mut Vec<u8>, body: &[u8]) {
    debug_assert!(body.len() <= MAX_FRAME);
    out.extend((body.len() as u32).to_le_bytes());
    out.extend(body);
}

fn body_length(header: u32) -> io::Result<usize> {
    match header as usize {
        length @ ..=MAX_FRAME => Ok(length),
        length => Err(invalid(format!("a message of {length} bytes, over the limit {MAX_FRAME}"))),
    }
}

pub(super) fn encode_reply(reply: &Reply) -> Vec<u8> {
    let mut out = Vec::new();
    match reply {
        Ok(entries) => {
            out.push(GATHERED);
            entries.iter().for_each(|entry| push_frame(&mut out, entry));
        }
        Err(why) => {
            out.push(FAILED);
            push_frame(&mut out, why.as_bytes());
        }
    }
    out
}

pub(super) fn encode_warning(text: &str) -> Vec<u8> {
    let mut out = vec![WARNING];
    push_frame(&mut out, text.as_bytes());
    out
}

pub(super) fn read_reply(from: &mut impl Read, ranks: usize, warn: fn(&str)) -> io::Result<Reply> {
    let mut status = [0];
    from.read_exact(&mut status)?;
    if status[0] == WARNING {
        warn(&String::from_utf8_lossy(&read_frame(from)?));
        from.read_exact(&mut status)?;
    }
    match status[0] {
        GATHERED => (0..ranks).map(|_| read_frame(from)).collect::<io::Result<_>>().map(Ok),
        FAILED => Ok(Err(String::from_utf8_lossy(&read_frame(from)?).into_owned())),
        other => Err(invalid(format!("a reply of unknown kind {other}"))),
    }
}

fn read_frame(from: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut header = [0; HEADER];
    from.read_exact(&mut header)?;
    let mut body = vec![0; body_length(u32::from_le_bytes(header))?];
    from.read_exact(&mut body)?;
    Ok(body)
}

fn invalid(what: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, what)
}
