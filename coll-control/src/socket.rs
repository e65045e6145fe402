//! Dialling, writing, and what their errors mean. All sockets are non-blocking and close on exec.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Write};
use std::net::SocketAddr;
use std::time::Duration;

use mio::net::TcpStream;
use socket2::{Domain, Socket, Type};

pub(super) fn dial(address: SocketAddr, timeout: Duration) -> io::Result<TcpStream> {
    let stream = super::fork::withhold(|| {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        socket.set_nonblocking(true)?;
        coll_tcp::socket::prepare(&socket, address);
        match socket.connect(&address.into()) {
            Err(error) if error.raw_os_error() != Some(libc::EINPROGRESS) => Err(error),
            _ => Ok(TcpStream::from_std(socket.into())),
        }
    })?;
    // A socket that dials a free port can be given that very port, and then waits for itself.
    if stream.local_addr()? == address {
        return Err(ErrorKind::AddrInUse.into());
    }
    coll_tcp::socket::tune(&stream, timeout);
    Ok(stream)
}

/// Whether a dial that failed like this would fail again.
pub(super) fn is_conclusive(error: &io::Error, address: SocketAddr) -> bool {
    use ErrorKind::*;
    match error.kind() {
        ConnectionRefused | HostUnreachable | NetworkUnreachable | NetworkDown => true,
        PermissionDenied | InvalidInput => true,
        // On loopback these mean a full backlog, and that no port is free just now.
        TimedOut | AddrNotAvailable => !address.ip().is_loopback(),
        _ => error.raw_os_error() == Some(libc::EAFNOSUPPORT),
    }
}

/// Whether an open connection that broke with `error` was given up, because its peer's host did not
/// answer. Any other error is taken to mean that the peer has closed it.
pub fn is_silence(error: &io::Error) -> bool {
    use ErrorKind::*;
    matches!(error.kind(), TimedOut | HostUnreachable | NetworkUnreachable | NetworkDown)
        || error.raw_os_error() == Some(libc::EHOSTDOWN)
}

/// Writes as much of `output` as the kernel takes.
pub(super) fn write_some(mut stream: &TcpStream, output: &mut VecDeque<u8>) -> io::Result<()> {
    while !output.is_empty() {
        match stream.write(output.as_slices().0) {
            Ok(0) => return Err(ErrorKind::WriteZero.into()),
            Ok(count) => drop(output.drain(..count)),
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
            Err(error) => return Err(error),
        }
    }
    // A burst's memory is not kept for the rest of the job.
    output.shrink_to_fit();
    Ok(())
}
