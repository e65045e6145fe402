//! Where rank 0 is: what the others dial, and what it listens on.

use std::fmt;
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs, UdpSocket};
use std::ops::RangeInclusive;

use socket2::{Domain, Socket, Type};

use crate::Result;
use crate::launch::{Place, ROOT_VARIABLE, startup, variables};

/// PyTorch's store has `MASTER_PORT`, or will want it, and the next job's often has the next one.
const DISTANCE_FROM_STORE: u16 = 100;
const PORTS_BESIDE_STORE: u16 = 8;

#[derive(Debug, PartialEq, Eq)]
pub(in crate::launch) struct Root {
    host: String,
    /// Rank 0 takes the first that is free.
    pub(super) ports: RangeInclusive<u16>,
    /// Tells the job from others that have the same key, or none.
    pub(in crate::launch) job: String,
}

impl Root {
    pub(in crate::launch) fn parse(text: &str) -> Result<Self> {
        let parts = text.rsplit_once(':').and_then(|(host, port)| {
            let host = host.trim();
            let is_bare_ipv6 = host.contains(':') && unbracket(host) == host;
            let port = port.trim().parse().ok().filter(|&port| port != 0)?;
            let is_name = !host.is_empty() && !host.contains([' ', '/']);
            (is_name && !is_bare_ipv6).then(|| (unbracket(host).to_owned(), port))
        });
        let (host, port) = parts.ok_or_else(|| {
            startup(format!(
                "{ROOT_VARIABLE} is {text:?}, but must be a host and a port from 1 to 65535, such \
                 as node1:7000, 10.0.0.1:7000 or [fd00::1]:7000"
            ))
        })?;
        Ok(Self { host, ports: port..=port, job: String::new() })
    }

    /// torchrun's count of restarts is no part of the job's name, since hosts count differently.
    pub(in crate::launch) fn beside_torchs_store(place: Place) -> Result<Self> {
        let host = variables::text("MASTER_ADDR").ok_or_else(|| {
            let size = place.size;
            startup(format!(
                "WORLD_SIZE is {size}, but neither MASTER_ADDR nor {ROOT_VARIABLE} is set"
            ))
        })?;
        let store = variables::number("MASTER_PORT", 1..=u16::MAX.into())? as u16;
        let is_one_host = variables::number("LOCAL_WORLD_SIZE", place.size..=place.size).is_ok();
        let host = if is_one_host { "localhost" } else { unbracket(&host) }.to_owned();
        let run = variables::text("TORCHELASTIC_RUN_ID").unwrap_or_default();
        Ok(Self { host, ports: ports_beside(store), job: format!("{store} {run}") })
    }

    /// Asks the resolver every time, since a host's name may appear only once the host is up.
    pub(super) fn resolve(&self, port: u16) -> io::Result<Vec<SocketAddr>> {
        if self.is_localhost() {
            return Ok(vec![
                (Ipv4Addr::LOCALHOST, port).into(),
                (Ipv6Addr::LOCALHOST, port).into(),
            ]);
        }
        Ok((self.host.as_str(), port).to_socket_addrs()?.collect())
    }

    /// Whether the root has addresses, and none is this host's.
    pub(super) fn is_elsewhere(&self) -> bool {
        let is_lacking = |address| {
            UdpSocket::bind(address).is_err_and(|error| error.kind() == ErrorKind::AddrNotAvailable)
        };
        self.resolve(0).is_ok_and(|addresses| addresses.into_iter().all(is_lacking))
    }

    fn is_localhost(&self) -> bool {
        self.host.eq_ignore_ascii_case("localhost")
    }

    pub(super) fn listen(&self) -> io::Result<Socket> {
        let mut ports = self.ports.clone().map(|port| self.listen_on(port));
        let is_in_use = |error: &io::Error| error.kind() == ErrorKind::AddrInUse;
        let outcome = ports.find(|outcome| !outcome.as_ref().is_err_and(is_in_use));
        outcome.unwrap_or_else(|| Err(ErrorKind::AddrInUse.into()))
    }

    /// A name may mean loopback here and something else on other hosts, and an address may be that
    /// of a router in front of this host. In both cases only listening everywhere will do.
    fn listen_on(&self, port: u16) -> io::Result<Socket> {
        let is_exact =
            self.is_localhost() || self.host.contains(':') || self.host.parse::<IpAddr>().is_ok();
        let mut choices = if is_exact { self.resolve(port)? } else { Vec::new() };
        if !choices.iter().any(|address| address.ip().is_loopback()) {
            choices.push((Ipv6Addr::UNSPECIFIED, port).into());
            choices.push((Ipv4Addr::UNSPECIFIED, port).into());
        }
        let mut outcome = Err(ErrorKind::AddrNotAvailable.into());
        for address in choices {
            outcome = listen(address);
            if !outcome.as_ref().is_err_and(|error| error.kind() != ErrorKind::AddrInUse) {
                break;
            }
        }
        outcome
    }
}

fn listen(address: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    // The connections of the last job, or the last context, linger on the port.
    socket.set_reuse_address(true)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(i32::MAX)?;
    Ok(socket)
}

fn unbracket(host: &str) -> &str {
    host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host)
}

fn ports_beside(store: u16) -> RangeInclusive<u16> {
    let span = DISTANCE_FROM_STORE + PORTS_BESIDE_STORE - 1;
    let last = store.checked_add(span).unwrap_or_else(|| store - DISTANCE_FROM_STORE);
    last - (PORTS_BESIDE_STORE - 1)..=last
}

impl fmt::Display for Root {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (host, first, last) = (&self.host, self.ports.start(), self.ports.end());
        if host.contains(':') {
            write!(f, "[{host}]:{first}")
        } else {
            write!(f, "{host}:{first}")
        }?;
        if first == last { Ok(()) } else { write!(f, "-{last}") }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_root_is_a_name_or_an_address_and_a_port() {
        for text in ["node1:7000", "10.0.0.1:1", "[fd00::1]:65535", "[fe80::1%eth0]:7000"] {
            assert_eq!(Root::parse(text).unwrap().to_string(), text);
        }
        assert_eq!(Root::parse("node1 : 7000"), Root::parse("node1:7000"));
        for text in ["node1", ":7", "node1:", "a:0", "a:65536", "fd00::1", "::1:7", "tcp://a:7"] {
            assert!(Root::parse(text).unwrap_err().to_string().contains("such as"), "{text}");
        }
    }

    #[test]
    fn the_ports_beside_a_store_exist_wherever_it_is() {
        assert_eq!(ports_beside(29500), 29600..=29607);
        assert_eq!(ports_beside(65428), 65528..=65535);
        assert_eq!(ports_beside(65429), 65322..=65329);
    }
}
