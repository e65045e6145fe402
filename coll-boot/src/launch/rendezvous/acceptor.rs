//! Rank 0 lets the other ranks in, and drops whoever else connects.

use std::io::{self, ErrorKind, Read};
use std::time::{Duration, Instant};

use bytemuck::bytes_of;
use mio::Token;
use rustc_hash::FxHashMap;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};
use socket2::Socket;

use super::handshake::{self, Greeting};
use super::pending::{self, PendingConnections};
use super::register::Register;
use super::{Arrival, Rendezvous};
use crate::Error;
use crate::launch::absence::{Deadline, Warning};
use crate::launch::wire;

/// For the program's own files, and the rest of the start.
const SPARE_DESCRIPTORS: usize = 32;

/// How long rank 0 waits for a first arrival before it looks for another rank 0.
const FIRST_SEARCH: Duration = Duration::from_secs(1);

pub(super) fn check_descriptor_limit(size: usize) -> Result<(), String> {
    let needed = size + pending::CAPACITY + SPARE_DESCRIPTORS;
    match getrlimit(Resource::Nofile).current {
        Some(limit) if limit < needed as u64 => Err(format!(
            "to meet {size} ranks it needs {needed} file descriptors, but the limit is {limit}; \
             raise it with `ulimit -n`"
        )),
        _ => Ok(()),
    }
}

/// A connection that has not proved itself.
struct Unproven {
    socket: Socket,
    greeting: Greeting,
    input: Vec<u8>,
}

#[derive(Clone, Copy)]
enum Source {
    Unproven(Token),
    Rank(usize),
    Listener,
}

pub(super) struct Acceptor<'a> {
    listener: Socket,
    host: &'a Rendezvous,
    pending: PendingConnections,
    unproven: FxHashMap<Token, Unproven>,
    accepted: usize,
    refused: usize,
    register: Register,
    /// Until it has been given.
    warning: Option<Warning>,
    /// The same, until it has told of a fault.
    fault_warning: Option<Warning>,
    /// When to look for another rank 0 next. The pauses double.
    search: Deadline,
}

impl<'a> Acceptor<'a> {
    pub(super) fn new(
        listener: Socket,
        host: &'a Rendezvous,
        deadline: Deadline,
        warning: Option<Warning>,
    ) -> Self {
        let (pending, unproven) = Default::default();
        let register = Register::new(host.place.size, deadline);
        let search = Deadline::after(FIRST_SEARCH);
        Self {
            listener,
            host,
            pending,
            unproven,
            accepted: 0,
            refused: 0,
            register,
            warning,
            fault_warning: warning,
            search,
        }
    }

    /// Returns the non-blocking sockets of rank 1 and up.
    pub(super) fn admit_all(mut self) -> Result<Vec<Socket>, Error> {
        while self.register.is_open() {
            let warning = if self.register.has_fault() {
                self.warning = None;
                self.fault_warning.take()
            } else {
                self.warning.take_if(|it| it.due.has_passed())
            };
            if let Some(Warning { due, say }) = warning {
                say(&self.register.warning(due, self.refused));
            }
            if let Some(error) = self.search_for_a_rival() {
                return Err(error);
            }
            if let Err(error) = self.turn() {
                self.register.fail(format!("rank 0 cannot accept connections: {error}"));
                break;
            }
        }
        // A rank may dial for its next context as soon as this one has started. A shutdown also
        // reaches the copy of a child that another thread is starting.
        let _ = self.listener.shutdown(std::net::Shutdown::Both);
        drop(self.listener);
        self.register.close(self.refused).map_err(|why| self.host.place.cannot_join(why))
    }

    /// A rank 0 whose host lacks the root's address may be behind a router, or be a second rank 0,
    /// which nobody will ever dial. So it dials the root itself. If that leads back here, nothing
    /// greets it, since this thread is the one that greets.
    fn search_for_a_rival(&mut self) -> Option<Error> {
        if !self.search.has_passed() {
            return None;
        }
        let (host, deadline) = (self.host, self.register.deadline);
        // Where there are more ports, those of other jobs are among them.
        let may_have_one = self.register.is_empty() && host.root.ports.len() == 1;
        let rival = (may_have_one && host.root.is_elsewhere()).then(|| host.dial_once(deadline));
        self.search = Deadline::after(self.search.timeout * 2);
        Some(host.hear_from_a_rival(rival?.ok()?, deadline))
    }

    fn turn(&mut self) -> io::Result<()> {
        for source in self.poll()? {
            match source {
                _ if !self.register.is_open() => break,
                Source::Unproven(token) => self.hear(token),
                // A rank that is waiting has nothing to say.
                Source::Rank(rank) => {
                    self.register.fail(format!("rank {rank} left before all had arrived"));
                }
                Source::Listener => self.accept()?,
            }
        }
        let now = Instant::now();
        while let Some((token, _)) = self.pending.next_eviction().filter(|&(_, at)| at <= now) {
            self.remove(token);
        }
        Ok(())
    }

    fn poll(&self) -> io::Result<Vec<Source>> {
        let unproven =
            self.unproven.iter().map(|(&token, it)| (Source::Unproven(token), &it.socket));
        let ranks = self.register.seated().map(|(rank, socket)| (Source::Rank(rank), socket));
        let listener = (!self.pending.is_full()).then_some((Source::Listener, &self.listener));
        let (sources, mut sockets): (Vec<_>, Vec<_>) = (unproven.chain(ranks).chain(listener))
            .map(|(source, socket)| (source, PollFd::new(socket, PollFlags::IN)))
            .unzip();
        let deadline = self.register.deadline.at.min(self.search.at);
        let others =
            [self.pending.next_eviction().map(|(_, at)| at), self.warning.map(|it| it.due.at)];
        let until = others.into_iter().flatten().fold(deadline, Instant::min);
        let timeout = Timespec::try_from(until.saturating_duration_since(Instant::now())).ok();
        match rustix::event::poll(&mut sockets, timeout.as_ref()) {
            Ok(_) | Err(Errno::INTR | Errno::AGAIN) => {}
            Err(error) => return Err(error.into()),
        }
        let ready = sources.into_iter().zip(sockets).filter(|(_, fd)| !fd.revents().is_empty());
        Ok(ready.map(|(source, _)| source).collect())
    }

    fn accept(&mut self) -> io::Result<()> {
        let socket = match self.listener.accept() {
            Ok((socket, _)) => socket,
            Err(error) => {
                // Any other error is the fault of the one connection.
                let is_ours = matches!(
                    Errno::from_io_error(&error),
                    Some(Errno::MFILE | Errno::NFILE | Errno::NOBUFS | Errno::NOMEM)
                );
                return if is_ours { Err(error) } else { Ok(()) };
            }
        };
        let greeting = Greeting::new(handshake::fresh_nonce()?);
        let greeted = (socket.set_nonblocking(true))
            .and_then(|()| socket.set_tcp_nodelay(true))
            .and_then(|()| wire::send_all(&socket, bytes_of(&greeting)));
        if greeted.is_ok() {
            let token = Token(self.accepted);
            self.accepted += 1;
            self.pending.insert(token);
            self.unproven.insert(token, Unproven { socket, greeting, input: Vec::new() });
        }
        Ok(())
    }

    fn hear(&mut self, token: Token) {
        let Some(Unproven { socket, input, .. }) = self.unproven.get_mut(&token) else { return };
        let missing = size_of::<Arrival>() - input.len();
        let read = socket.take(missing as u64).read_to_end(input);
        let has_more = read.is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
        if has_more && handshake::is_plausible(input) {
            return;
        }
        let Some(Unproven { socket, greeting, input }) = self.remove(token) else { return };
        let arrival = bytemuck::try_pod_read_unaligned::<Arrival>(&input).ok();
        let Some(arrival) = arrival.filter(|_| handshake::is_plausible(&input)) else { return };
        let welcome = self.host.identity.welcome(&greeting, &arrival.hello);
        match welcome.filter(|_| self.host.may_trust(&socket)) {
            Some((rank, _, proof)) if wire::send_all(&socket, &proof).is_ok() => {
                let size = u64::from_le_bytes(arrival.size);
                self.register.add(rank, size, Deadline::from_bytes(arrival.deadline), socket);
            }
            Some(_) => {}
            None => {
                self.refused += 1;
                let _ = wire::send_all(&socket, &handshake::REFUSAL);
            }
        }
    }

    fn remove(&mut self, token: Token) -> Option<Unproven> {
        self.pending.remove(token);
        self.unproven.remove(&token)
    }
}
