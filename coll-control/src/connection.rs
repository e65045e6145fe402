//! One connection: its way through the handshake, what arrives on it, and what its end means.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr};
use std::time::Duration;

use bytemuck::{Pod, bytes_of};
use mio::net::TcpStream;

use super::frame::{self, Frame};
use super::handshake::{self, BUSY, Greeting, Hello, Identity, Nonce, Proof, Purpose, REFUSAL};
use super::{Departure, Listener, socket};

pub(super) struct Connection {
    /// Taken only as the connection is handed over.
    stream: Option<TcpStream>,
    /// The address, if it was dialled from here.
    dialled: Option<SocketAddr>,
    /// An accepted connection counts as one for notices until its hello is in.
    pub(super) purpose: Purpose,
    stage: Stage,
    input: Vec<u8>,
    /// A write has found the peer's host silent. The kernel reports that only once, so the next read
    /// finds what looks like an end of file.
    has_timed_out: bool,
}

#[derive(Clone, Copy)]
enum Stage {
    AwaitingHello { greeting: Greeting },
    AwaitingGreeting { peer: usize, nonce: Nonce },
    AwaitingWelcome { peer: usize, greeting: Greeting, hello: Hello },
    Open { peer: usize },
}

pub(super) enum Arrival {
    Opened { peer: usize },
    Notice { from: usize, bytes: Vec<u8> },
    Rumour(usize, Departure),
}

/// What a rank that has proved itself is told.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Admission {
    Welcome,
    Busy,
    Refused,
}

/// Why a connection is over.
pub(super) enum End {
    /// It carried no notice, and says nothing about any rank.
    Inconclusive,
    /// The peer has, or is making, another connection for data.
    Busy,
    /// Its address does not lead to the rank.
    Astray(String),
    Departed(Departure),
}

impl Connection {
    fn new(stream: TcpStream, dialled: Option<SocketAddr>, purpose: Purpose, stage: Stage) -> Self {
        let stream = Some(stream);
        Self { stream, dialled, purpose, stage, input: Vec::new(), has_timed_out: false }
    }

    pub(super) fn dial(
        (peer, purpose): (usize, Purpose),
        address: SocketAddr,
        timeout: Duration,
    ) -> io::Result<Self> {
        let stage = Stage::AwaitingGreeting { peer, nonce: handshake::fresh_nonce()? };
        Ok(Self::new(socket::dial(address, timeout)?, Some(address), purpose, stage))
    }

    /// Greets before anything else can fail, so that a live rank never hangs up without a word.
    pub(super) fn accept(listener: &Listener) -> io::Result<Self> {
        let greeting = Greeting::new(handshake::fresh_nonce()?);
        let mut stream = listener.accept()?;
        // A dialler that has already left is noticed by the first read.
        let _ = stream.write_all(bytes_of(&greeting));
        Ok(Self::new(stream, None, Purpose::Notices, Stage::AwaitingHello { greeting }))
    }

    pub(super) fn stream(&mut self) -> &mut TcpStream {
        self.stream.as_mut().expect("it is only taken from a connection that is dropped")
    }

    /// Nothing after the handshake has been read from it.
    pub(super) fn into_stream(mut self) -> TcpStream {
        self.stream.take().expect("it is only taken here")
    }

    /// The rank that was dialled, or that has proved itself.
    pub(super) fn peer(&self) -> Option<usize> {
        match self.stage {
            Stage::AwaitingHello { .. } => None,
            Stage::AwaitingGreeting { peer, .. }
            | Stage::AwaitingWelcome { peer, .. }
            | Stage::Open { peer } => Some(peer),
        }
    }

    /// Whether the other end may already count this connection as open.
    pub(super) fn is_introduced(&self) -> bool {
        matches!(self.stage, Stage::AwaitingWelcome { .. } | Stage::Open { .. })
    }

    /// Writes as much of `output` as the kernel takes.
    pub(super) fn write(&mut self, output: &mut VecDeque<u8>) -> io::Result<()> {
        let written = socket::write_some(self.stream(), output);
        self.has_timed_out =
            written.as_ref().is_err_and(|error| self.has_timed_out || socket::is_silence(error));
        written
    }

    /// Reads once, and tells whether there may be more. Call `next` until it is dry in between.
    pub(super) fn read(&mut self) -> Result<bool, End> {
        let mut chunk = [0; 16 << 10];
        // What follows the handshake may be for the data backend.
        let room = match self.stage {
            Stage::AwaitingHello { .. } => size_of::<Hello>() - self.input.len(),
            Stage::AwaitingGreeting { .. } => size_of::<Greeting>() - self.input.len(),
            Stage::AwaitingWelcome { .. } => size_of::<Proof>() - self.input.len(),
            Stage::Open { .. } => chunk.len(),
        };
        match self.stream().read(&mut chunk[..room]) {
            Ok(0) => Err(self.broken(&ErrorKind::UnexpectedEof.into())),
            Ok(count) => {
                self.input.extend_from_slice(&chunk[..count]);
                Ok(true)
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(false),
            Err(error) if error.kind() == ErrorKind::Interrupted => Ok(true),
            Err(error) => Err(self.broken(&error)),
        }
    }

    /// What it means that reading has failed.
    pub(super) fn broken(&self, error: &io::Error) -> End {
        match (self.stage, error.kind()) {
            (Stage::Open { .. }, _) if self.has_timed_out || socket::is_silence(error) => {
                End::Departed(Departure::Silent)
            }
            (Stage::Open { .. }, _) => End::Departed(Departure::Died),
            // Apple's kernel hangs up by itself when the acceptor is out of descriptors.
            (Stage::AwaitingGreeting { .. }, ErrorKind::UnexpectedEof)
                if cfg!(not(target_vendor = "apple")) =>
            {
                End::Astray("hung up without a word".into())
            }
            _ if self.dialled.is_some_and(|address| socket::is_conclusive(error, address)) => {
                End::Astray(error.kind().to_string())
            }
            // A full backlog or an impatient acceptor. If it died, the next dial is refused.
            _ => End::Inconclusive,
        }
    }

    /// Acts on the next whole message that has been read. `admit` says which ranks may dial in.
    pub(super) fn next(
        &mut self,
        me: &Identity,
        admit: impl FnOnce(usize, Purpose) -> Admission,
    ) -> Result<Option<Arrival>, End> {
        if !self.is_introduced() && !handshake::is_plausible(&self.input) {
            return Err(End::Astray("not this version of coll".into()));
        }
        match self.stage {
            Stage::AwaitingGreeting { peer, nonce } => {
                let Some(greeting) = self.take() else { return Ok(None) };
                let hello = me.hello(&greeting, (peer, self.purpose), nonce);
                self.reply(bytes_of(&hello))?;
                self.stage = Stage::AwaitingWelcome { peer, greeting, hello };
                Ok(None)
            }
            Stage::AwaitingHello { greeting } => {
                let Some(hello) = self.take() else { return Ok(None) };
                let judge = |(peer, purpose, proof)| (admit(peer, purpose), peer, purpose, proof);
                match me.welcome_any(&greeting, &hello).map(judge) {
                    Some((Admission::Welcome, peer, purpose, proof)) => {
                        self.reply(&proof)?;
                        self.purpose = purpose;
                        Ok(Some(self.open(peer)))
                    }
                    Some((Admission::Busy, ..)) => self.reply(&BUSY).and(Err(End::Inconclusive)),
                    _ => self.reply(&REFUSAL).and(Err(End::Inconclusive)),
                }
            }
            Stage::AwaitingWelcome { peer, greeting, hello } => match self.take::<Proof>() {
                None => Ok(None),
                Some(proof) if me.is_welcome(&greeting, &hello, &proof) => {
                    Ok(Some(self.open(peer)))
                }
                Some(BUSY) if self.purpose == Purpose::Data => Err(End::Busy),
                Some(_) => Err(End::Astray("another rank or job".into())),
            },
            Stage::Open { peer } => match frame::take(&mut self.input) {
                None => Ok(None),
                Some(Frame::Notice(bytes)) => Ok(Some(Arrival::Notice { from: peer, bytes })),
                Some(Frame::Rumour(rank, how)) => Ok(Some(Arrival::Rumour(rank, how))),
                Some(Frame::Goodbye) => Err(End::Departed(Departure::Goodbye)),
                Some(Frame::TooLong) => Err(End::Departed(Departure::Died)),
            },
        }
    }

    /// Sends an end of file, even if a forked child holds a copy of the descriptor.
    pub(super) fn stop_writing(&self) {
        self.stream.iter().for_each(|stream| drop(stream.shutdown(Shutdown::Write)));
    }

    fn open(&mut self, peer: usize) -> Arrival {
        self.stage = Stage::Open { peer };
        Arrival::Opened { peer }
    }

    fn take<T: Pod>(&mut self) -> Option<T> {
        let message = bytemuck::pod_read_unaligned(self.input.get(..size_of::<T>())?);
        self.input.drain(..size_of::<T>());
        Some(message)
    }

    /// A new socket has room for the whole handshake, so this needs no queue.
    fn reply(&mut self, message: &[u8]) -> Result<(), End> {
        self.stream().write_all(message).map_err(|_| End::Inconclusive)
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.stop_writing();
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::time::Instant;
    use std::{net, thread};

    use socket2::{SockFilter, SockRef};

    use super::*;
    use crate::tests::pair;

    /// An open connection, and its other end.
    fn open() -> (Connection, net::TcpStream) {
        let [ours, theirs] = pair();
        ours.set_nonblocking(true).unwrap();
        let (ours, stage) = (TcpStream::from_std(ours), Stage::Open { peer: 1 });
        (Connection::new(ours, None, Purpose::Notices, stage), theirs)
    }

    fn departure_after_a_failed_write(mut connection: Connection) -> Departure {
        let start = Instant::now();
        while connection.write(&mut vec![0; 1 << 20].into()).is_ok() {
            assert!(start.elapsed().as_secs() < 60, "no write fails");
            thread::sleep(Duration::from_millis(10));
        }
        // The service tries again, and that fails with another error.
        assert!(connection.write(&mut vec![0].into()).is_err());
        let Err(End::Departed(how)) = connection.read() else { panic!("nobody has departed") };
        how
    }

    #[test]
    fn a_timeout_that_a_write_meets_means_a_silent_host() {
        let (mut connection, peer) = open();
        let drop_every_packet = SockFilter::new((libc::BPF_RET | libc::BPF_K) as u16, 0, 0, 0);
        SockRef::from(&peer).attach_filter(&[drop_every_packet]).unwrap();
        let timeout = Some(Duration::from_millis(100));
        SockRef::from(&*connection.stream()).set_tcp_user_timeout(timeout).unwrap();
        assert_eq!(departure_after_a_failed_write(connection), Departure::Silent);
    }

    #[test]
    fn a_reset_that_a_write_meets_means_a_death() {
        let (connection, peer) = open();
        drop(peer);
        assert_eq!(departure_after_a_failed_write(connection), Departure::Died);
    }
}
