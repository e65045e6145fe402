//! One connection: its way through the handshake, what arrives on it, and what its end means.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr};

use bytemuck::{Pod, bytes_of};
use mio::net::TcpStream;

use super::frame::{self, Frame};
use super::handshake::{self, Greeting, Hello, Identity, Nonce, Proof, REFUSAL};
use super::{Departure, Listener, socket};

pub(super) struct Connection {
    pub(super) stream: TcpStream,
    stage: Stage,
    input: Vec<u8>,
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
}

/// Why a connection is over.
pub(super) enum End {
    /// It carried no notice, and says nothing about any rank.
    Inconclusive,
    Departed(Departure),
}

const UNREACHABLE: End = End::Departed(Departure::Unreachable);

impl Connection {
    pub(super) fn dial(peer: usize, address: SocketAddr) -> io::Result<Self> {
        let stage = Stage::AwaitingGreeting { peer, nonce: handshake::fresh_nonce()? };
        Ok(Self { stream: socket::dial(address)?, stage, input: Vec::new() })
    }

    /// Greets before anything else can fail, so that a live rank never hangs up without a word.
    pub(super) fn accept(listener: &Listener) -> io::Result<Self> {
        let greeting = Greeting::new(handshake::fresh_nonce()?);
        let mut stream = listener.accept()?;
        // A dialler that has already left is noticed by the first read.
        let _ = stream.write_all(bytes_of(&greeting));
        Ok(Self { stream, stage: Stage::AwaitingHello { greeting }, input: Vec::new() })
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

    /// Reads once, and tells whether there may be more. Call `next` until it is dry in between.
    pub(super) fn read(&mut self) -> Result<bool, End> {
        let mut chunk = [0; 16 << 10];
        let error = match self.stream.read(&mut chunk) {
            Ok(0) => ErrorKind::UnexpectedEof,
            Ok(count) => {
                self.input.extend_from_slice(&chunk[..count]);
                return Ok(true);
            }
            Err(error) => error.kind(),
        };
        match (self.stage, error) {
            (_, ErrorKind::WouldBlock) => Ok(false),
            (_, ErrorKind::Interrupted) => Ok(true),
            (Stage::Open { .. }, _) => Err(End::Departed(Departure::Died)),
            (Stage::AwaitingGreeting { .. }, ErrorKind::ConnectionRefused) => Err(UNREACHABLE),
            // Apple's kernel hangs up by itself when the acceptor is out of descriptors.
            (Stage::AwaitingGreeting { .. }, ErrorKind::UnexpectedEof)
                if cfg!(not(target_vendor = "apple")) =>
            {
                Err(UNREACHABLE)
            }
            // A full backlog or an impatient acceptor. If it died, the next dial is refused.
            _ => Err(End::Inconclusive),
        }
    }

    /// Acts on the next whole message that has been read. `admits` says which ranks may dial in.
    pub(super) fn next(
        &mut self,
        me: &Identity,
        admits: impl FnOnce(usize) -> bool,
    ) -> Result<Option<Arrival>, End> {
        if !self.is_introduced() && !handshake::is_plausible(&self.input) {
            return Err(UNREACHABLE);
        }
        match self.stage {
            Stage::AwaitingGreeting { peer, nonce } => {
                let Some(greeting) = self.take() else { return Ok(None) };
                let hello = me.hello(&greeting, peer, nonce);
                self.reply(bytes_of(&hello))?;
                self.stage = Stage::AwaitingWelcome { peer, greeting, hello };
                self.next(me, admits)
            }
            Stage::AwaitingHello { greeting } => {
                let Some(hello) = self.take() else { return Ok(None) };
                let welcome = me.welcome(&greeting, &hello).filter(|&(peer, _)| admits(peer));
                self.reply(&welcome.map_or(REFUSAL, |(_, proof)| proof))?;
                welcome.map(|(peer, _)| Some(self.open(peer))).ok_or(End::Inconclusive)
            }
            Stage::AwaitingWelcome { peer, greeting, hello } => match self.take::<Proof>() {
                None => Ok(None),
                Some(proof) if me.is_welcome(&greeting, &hello, &proof) => {
                    Ok(Some(self.open(peer)))
                }
                Some(_) => Err(UNREACHABLE),
            },
            Stage::Open { peer } => match frame::take(&mut self.input) {
                None => Ok(None),
                Some(Frame::Notice(bytes)) => Ok(Some(Arrival::Notice { from: peer, bytes })),
                Some(Frame::Goodbye) => Err(End::Departed(Departure::Goodbye)),
                Some(Frame::TooLong) => Err(End::Departed(Departure::Died)),
            },
        }
    }

    /// Sends an end of file, even if a forked child holds a copy of the descriptor.
    pub(super) fn stop_writing(&self) {
        let _ = self.stream.shutdown(Shutdown::Write);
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
        self.stream.write_all(message).map_err(|_| End::Inconclusive)
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.stop_writing();
    }
}
