//! Reaching a rank 0 that may not have started yet.

use std::io::{self, Read};
use std::net::SocketAddr;
use std::thread;
use std::time::Duration;

use bytemuck::{Pod, Zeroable, bytes_of, bytes_of_mut};
use socket2::{Domain, Socket, Type};

use super::handshake::{self, Greeting, Proof, Purpose};
use super::{Arrival, Rendezvous};
use crate::launch::absence::{Deadline, GRACE, Warning, still_waiting};
use crate::launch::wire;

pub(super) const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// How long one address may keep the others waiting, to connect and then to greet.
const ATTEMPT: Duration = Duration::from_secs(2);

/// Why an attempt failed. The greater says more.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Miss {
    Silence(String),
    Stranger(SocketAddr),
    Refusal(SocketAddr),
}

impl Miss {
    pub(super) fn is_silence(&self) -> bool {
        matches!(self, Self::Silence(_))
    }

    fn describe(self) -> String {
        match self {
            Self::Silence(why) => why,
            Self::Stranger(address) => {
                format!("what listens at {address} is no rank 0 of this version of coll")
            }
            Self::Refusal(address) => {
                format!(
                    "the rank 0 at {address} has another COLL_JOB_KEY, or is another job's or user's"
                )
            }
        }
    }
}

impl Rendezvous {
    /// Without rank 0 no rank knows of another, so each gives the warning.
    pub(super) fn dial(
        &self,
        deadline: Deadline,
        mut warning: Option<Warning>,
    ) -> Result<Socket, String> {
        let mut pause = Duration::from_millis(2);
        let root = format!("rank 0, expected at {},", self.root);
        loop {
            match self.dial_once(deadline) {
                Ok(socket) => return Ok(socket),
                // Where there are more ports, our own rank 0 may yet take another.
                Err(miss @ Miss::Refusal(_)) if self.root.ports.len() == 1 => {
                    return Err(miss.describe());
                }
                Err(miss) if deadline.has_passed() => {
                    let missed = deadline.missed_by(&root);
                    return Err(format!("{missed}, or went on without it: {}", miss.describe()));
                }
                Err(miss) => {
                    if let Some(Warning { due, say }) = warning.take_if(|it| it.due.has_passed()) {
                        let waiting = still_waiting(self.place.rank, &root, due, deadline);
                        say(&format!("{waiting}: {}", miss.describe()));
                    }
                    thread::sleep(pause.min(deadline.left()));
                }
            }
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    /// Tries every address and port once.
    pub(super) fn dial_once(&self, deadline: Deadline) -> Result<Socket, Miss> {
        let addresses = self.root.resolve(0).map_err(|error| Miss::Silence(error.to_string()))?;
        let mut worst = Miss::Silence(String::new());
        for port in self.root.ports.clone() {
            for mut address in addresses.iter().copied() {
                address.set_port(port);
                let socket = connect(address);
                let socket = socket.map_err(|error| Miss::Silence(format!("{address}: {error}")));
                match socket.and_then(|socket| self.introduce(socket, address, deadline)) {
                    Ok(socket) => return Ok(socket),
                    Err(miss) => worst = worst.max(miss),
                }
            }
        }
        Err(worst)
    }

    /// Sends nothing to a listener that has not greeted as a rank 0 does.
    fn introduce(
        &self,
        socket: Socket,
        at: SocketAddr,
        deadline: Deadline,
    ) -> Result<Socket, Miss> {
        let broken = |error: io::Error| Miss::Silence(format!("{at}: {error}"));
        let greeting: Greeting = read(&socket, ATTEMPT).map_err(|error| match error.kind() {
            io::ErrorKind::WouldBlock => Miss::Stranger(at),
            _ => broken(error),
        })?;
        if !handshake::is_plausible(bytes_of(&greeting)) {
            return Err(Miss::Stranger(at));
        }
        if !self.may_trust(&socket) {
            return Err(Miss::Refusal(at));
        }
        let hello = self.identity.hello(
            &greeting,
            (0, Purpose::Notices),
            handshake::fresh_nonce().map_err(broken)?,
        );
        let size = (self.place.size as u64).to_le_bytes();
        let arrival = Arrival { hello, size, deadline: deadline.to_bytes() };
        wire::send_all(&socket, bytes_of(&arrival)).map_err(broken)?;
        // Rank 0 may have counted this rank by now, so dialling again would be to arrive twice.
        let proof: Proof = read(&socket, deadline.left() + GRACE).map_err(broken)?;
        if self.identity.is_welcome(&greeting, &hello, &proof) {
            Ok(socket)
        } else {
            Err(Miss::Refusal(at))
        }
    }
}

fn connect(address: SocketAddr) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.connect_timeout(&address.into(), ATTEMPT)?;
    // A socket that dials a free port can be given that very port. A reset frees it for rank 0.
    if socket.local_addr()?.as_socket() == Some(address) {
        socket.set_linger(Some(Duration::ZERO))?;
        return Err(io::ErrorKind::ConnectionRefused.into());
    }
    socket.set_tcp_nodelay(true)?;
    Ok(socket)
}

fn read<T: Pod>(mut socket: &Socket, limit: Duration) -> io::Result<T> {
    let mut value = <T as Zeroable>::zeroed();
    socket.set_read_timeout(Some(limit))?;
    socket.read_exact(bytes_of_mut(&mut value))?;
    Ok(value)
}
