//! Making sockets, and what differs between systems. All are non-blocking and close on exec.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, Shutdown, SocketAddr};
use std::os::fd::AsRawFd;
use std::time::Duration;

use mio::net::{TcpListener, TcpStream};
use mio::{Interest, Registry, Token};
use socket2::{Domain, SockRef, Socket, TcpKeepalive, Type};

/// A bound control address. Peers can dial it at once, and are answered when the service starts.
pub(crate) struct Listener {
    socket: TcpListener,
    address: SocketAddr,
    process_id: u32,
}

impl Listener {
    /// Listens on a free loopback port.
    pub(crate) fn bind() -> io::Result<Self> {
        Self::bind_to(Ipv4Addr::LOCALHOST.into())
            .or_else(|error| Self::bind_to(Ipv6Addr::LOCALHOST.into()).map_err(|_| error))
    }

    fn bind_to(ip: IpAddr) -> io::Result<Self> {
        let any_port = SocketAddr::new(ip, 0);
        let socket = Socket::new(Domain::for_address(any_port), Type::STREAM, None)?;
        socket.set_nonblocking(true)?;
        socket.bind(&any_port.into())?;
        // The kernel lowers this to the largest backlog that it allows.
        socket.listen(i32::MAX)?;
        let socket = TcpListener::from_std(socket.into());
        Ok(Self { address: socket.local_addr()?, socket, process_id: std::process::id() })
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.address
    }

    pub(super) fn register(&mut self, registry: &Registry, token: Token) -> io::Result<()> {
        registry.register(&mut self.socket, token, Interest::READABLE)
    }

    pub(super) fn accept(&self) -> io::Result<TcpStream> {
        self.socket.accept().map(|(stream, _)| tuned(stream))
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        // A forked child's copy would keep the port open, and diallers waiting for an answer.
        if std::process::id() == self.process_id {
            let _ = SockRef::from(&self.socket).shutdown(Shutdown::Both);
        }
    }
}

pub(super) fn dial(address: SocketAddr) -> io::Result<TcpStream> {
    let stream = TcpStream::connect(address)?;
    // A socket that dials a free port can be given that very port, and then waits for itself.
    if stream.local_addr()? == address {
        return Err(ErrorKind::AddrInUse.into());
    }
    Ok(tuned(stream))
}

/// Options can fail only on a connection that is already broken, which reading it will tell.
fn tuned(stream: TcpStream) -> TcpStream {
    // The peer's kernel answers these probes even for a stopped process. They also expose a dial
    // that looks complete from here, but that a full backlog made the other end forget.
    let keepalive = TcpKeepalive::new()
        .with_time(Duration::from_secs(10))
        .with_interval(Duration::from_secs(5))
        .with_retries(4);
    let socket = SockRef::from(&stream);
    let _ = socket.set_tcp_keepalive(&keepalive);
    let _ = socket.set_tcp_nodelay(true);
    // Elsewhere the standard library passes `MSG_NOSIGNAL` to every write.
    #[cfg(target_vendor = "apple")]
    let _ = socket.set_nosigpipe(true);
    stream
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

/// Whether the kernel still holds bytes that a reset would destroy.
pub(super) fn holds_unsent(stream: &TcpStream) -> bool {
    let fd = stream.as_raw_fd();
    let mut count: libc::c_int = 0;
    #[cfg(not(target_vendor = "apple"))]
    // SAFETY: the descriptor is open, and this request writes one `int`.
    let status = unsafe { libc::ioctl(fd, libc::SIOCOUTQNSD as _, &raw mut count) };
    #[cfg(target_vendor = "apple")]
    // SAFETY: the descriptor is open, and `size` is the size of `count`.
    let status = unsafe {
        let mut size = size_of_val(&count) as libc::socklen_t;
        libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_NWRITE, (&raw mut count).cast(), &mut size)
    };
    // The count outlives a reset, but the peer's address does not.
    status == 0 && count > 0 && stream.peer_addr().is_ok()
}
