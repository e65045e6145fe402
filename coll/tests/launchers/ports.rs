//! Ports that are a test's own, so that its ranks dial nobody else's.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream};
use std::thread;
use std::time::Duration;

use socket2::{Domain, Socket, Type};

/// Bound at every address, so the kernel gives it to nobody. Linux still lets a rank listen on it.
pub(crate) struct Port {
    pub(crate) number: u16,
    _held: Option<Socket>,
}

impl Port {
    pub(crate) fn any() -> Self {
        Self::reserve(0).unwrap()
    }

    pub(crate) fn reserve(number: u16) -> Option<Self> {
        let (socket, address) = match Socket::new(Domain::IPV6, Type::STREAM, None) {
            Ok(socket) => (socket, SocketAddr::from((Ipv6Addr::UNSPECIFIED, number))),
            Err(_) => {
                let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
                (socket, (Ipv4Addr::UNSPECIFIED, number).into())
            }
        };
        // The option comes second, so that a port which another test holds is refused.
        socket.bind(&address.into()).ok()?;
        socket.set_reuse_address(true).unwrap();
        let number = socket.local_addr().unwrap().as_socket().unwrap().port();
        Some(Self { number, _held: cfg!(target_os = "linux").then_some(socket) })
    }

    /// Connects to the rank 0 that is starting on this port.
    pub(crate) fn connect(&self) -> TcpStream {
        for _ in 0..6000 {
            match TcpStream::connect((Ipv4Addr::LOCALHOST, self.number)) {
                Ok(stream) => return stream,
                Err(_) => thread::sleep(Duration::from_millis(10)),
            }
        }
        panic!("nobody listens on port {}", self.number);
    }
}
