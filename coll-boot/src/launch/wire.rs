//! What travels between a rank and its launcher.
//!
//! A frame is a length of four bytes and that many bytes. A request is one frame and the rank's
//! deadline. A reply is either `GATHERED` and a frame for each rank, or `FAILED` and a frame that
//! says why.

use std::io::{self, Read};

use rustix::net::SendFlags;
use socket2::{Domain, Socket, Type};

use super::absence::Deadline;

pub(super) const HEADER: usize = 4;
pub(super) const DEADLINE: usize = 8;
pub(super) const MAX_FRAME: usize = 1 << 20;

const GATHERED: u8 = 0;
const FAILED: u8 = 1;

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

pub(super) fn encode_request(entry: &[u8], deadline: Deadline) -> Vec<u8> {
    let mut out = Vec::new();
    push_frame(&mut out, entry);
    out.extend(deadline.to_bytes());
    out
}

/// Takes apart a request that has arrived whole.
pub(super) fn decode_request(request: &[u8]) -> (Vec<u8>, Deadline) {
    let (entry, deadline) = request[HEADER..].split_last_chunk().expect("the request is whole");
    (entry.to_vec(), Deadline::from_bytes(*deadline))
}

fn push_frame(out: &mut Vec<u8>, body: &[u8]) {
    debug_assert!(body.len() <= MAX_FRAME);
    out.extend((body.len() as u32).to_le_bytes());
    out.extend(body);
}

pub(super) fn body_length(header: [u8; HEADER]) -> io::Result<usize> {
    match u32::from_le_bytes(header) as usize {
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

pub(super) fn read_reply(from: &mut impl Read, ranks: usize) -> io::Result<Reply> {
    let mut status = [0];
    from.read_exact(&mut status)?;
    match status[0] {
        GATHERED => (0..ranks).map(|_| read_frame(from)).collect::<io::Result<_>>().map(Ok),
        FAILED => Ok(Err(String::from_utf8_lossy(&read_frame(from)?).into_owned())),
        other => Err(invalid(format!("a reply of unknown kind {other}"))),
    }
}

fn read_frame(from: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut header = [0; HEADER];
    from.read_exact(&mut header)?;
    let mut body = vec![0; body_length(header)?];
    from.read_exact(&mut body)?;
    Ok(body)
}

fn invalid(what: String) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, what)
}
