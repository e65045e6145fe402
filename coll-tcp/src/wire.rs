//! The system calls that move bytes. They take raw memory, which may be uninitialised.

use std::io::{self, ErrorKind};
use std::mem;
use std::net::TcpStream;
use std::os::fd::AsRawFd;

use libc::iovec;

use crate::Traffic;

#[cfg(not(target_vendor = "apple"))]
const QUIET: libc::c_int = libc::MSG_NOSIGNAL;
/// There the socket has an option for it.
#[cfg(target_vendor = "apple")]
const QUIET: libc::c_int = 0;

#[inline]
pub(crate) fn part(start: *const u8, len: usize) -> iovec {
    iovec { iov_base: start.cast_mut().cast(), iov_len: len }
}

/// A non-blocking connection, and what has crossed it.
pub(crate) struct Wire<'a> {
    pub(crate) stream: &'a TcpStream,
    pub(crate) traffic: &'a mut Traffic,
}

impl Wire<'_> {
    /// Says how much the kernel took, which is 0 if it has no room.
    ///
    /// # Safety
    /// The parts must be readable.
    #[inline]
    pub(crate) unsafe fn send(&mut self, parts: &mut [iovec]) -> io::Result<usize> {
        let fd = self.stream.as_raw_fd();
        // SAFETY: the descriptor is open, and the caller vouches for the memory.
        let sent = attempt(|| unsafe {
            match parts {
                [one] => libc::send(fd, one.iov_base, one.iov_len, QUIET),
                _ => libc::sendmsg(fd, &message(parts), QUIET),
            }
        })?;
        let sent = sent.unwrap_or(0);
        self.traffic.writes += u64::from(sent > 0);
        self.traffic.bytes_sent += sent as u64;
        Ok(sent)
    }

    /// Says how much has arrived, which may be 0. The end of the stream is an error.
    ///
    /// # Safety
    /// The parts must be writable, and not all empty.
    #[inline]
    pub(crate) unsafe fn receive(&mut self, parts: &mut [iovec]) -> io::Result<usize> {
        let fd = self.stream.as_raw_fd();
        // SAFETY: the descriptor is open, and the caller vouches for the memory.
        let received = attempt(|| unsafe {
            match parts {
                [one] => libc::recv(fd, one.iov_base, one.iov_len, 0),
                _ => libc::recvmsg(fd, &mut message(parts), 0),
            }
        })?;
        let Some(received) = received else { return Ok(0) };
        if received == 0 {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        self.traffic.reads += 1;
        self.traffic.bytes_received += received as u64;
        Ok(received)
    }
}

fn message(parts: &mut [iovec]) -> libc::msghdr {
    // SAFETY: zeros are a message with no address and no parts.
    let mut message: libc::msghdr = unsafe { mem::zeroed() };
    (message.msg_iov, message.msg_iovlen) = (parts.as_mut_ptr(), parts.len() as _);
    message
}

/// `None` if the call would block.
#[inline]
fn attempt(mut call: impl FnMut() -> isize) -> io::Result<Option<usize>> {
    loop {
        if let Ok(count) = usize::try_from(call()) {
            return Ok(Some(count));
        }
        let error = io::Error::last_os_error();
        match error.raw_os_error() {
            Some(libc::EINTR) => {}
            Some(libc::EAGAIN) => return Ok(None),
            _ => return Err(error),
        }
    }
}
