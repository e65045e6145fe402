//! The service thread: accepts, dials, moves notices, and decides when a rank is gone.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::mem;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use mio::{Events, Interest, Poll, Token, Waker};
use rustc_hash::{FxHashMap, FxHashSet};

use super::connection::{Arrival, Connection, End};
use super::handshake::Identity;
use super::lobby::Lobby;
use super::outbox::Closing;
use super::{Departure, Event, Listener, Outbox, farewell, frame};

const WAKER: Token = Token(0);
const LISTENER: Token = Token(1);

/// The pause after a failure that may pass, such as running out of descriptors.
const RETRY: Duration = Duration::from_millis(50);

type Handler = Box<dyn FnMut(Event, &Outbox) + Send>;

struct Peer {
    address: SocketAddr,
    /// Dialled by us, or proved to be the peer's. There are two if both sides dialled at once.
    connections: Vec<Token>,
    /// The first connection to open. It takes all our notices, which keeps them in order.
    carrier: Option<Token>,
    /// Once this is set no connection is added, and the last one to end reports it.
    departure: Option<Departure>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Chore {
    Accept,
    Read(Token),
    Send(usize),
}

pub(super) struct Service {
    me: Identity,
    handler: Handler,
    outbox: Outbox,
    poll: Poll,
    listener: Listener,
    lobby: Lobby,
    peers: Vec<Peer>,
    connections: FxHashMap<Token, Connection>,
    /// Tokens are never reused, so a stale event or chore finds nothing.
    last_token: Token,
    /// Each does a bounded piece of work and comes back for more, so that none starves the rest.
    due: FxHashSet<Chore>,
    postponed: FxHashSet<Chore>,
    retry_at: Option<Instant>,
}

impl Service {
    pub(super) fn new(
        mut listener: Listener,
        me: Identity,
        addresses: Vec<SocketAddr>,
        handler: Handler,
    ) -> io::Result<Self> {
        let poll = Poll::new()?;
        listener.register(poll.registry(), LISTENER)?;
        let peer = |address| Peer { address, connections: vec![], carrier: None, departure: None };
        Ok(Self {
            me,
            handler,
            outbox: Outbox::new(addresses.len(), Waker::new(poll.registry(), WAKER)?),
            poll,
            listener,
            lobby: Lobby::default(),
            peers: addresses.into_iter().map(peer).collect(),
            connections: FxHashMap::default(),
            last_token: LISTENER,
            due: FxHashSet::default(),
            postponed: FxHashSet::default(),
            retry_at: None,
        })
    }

    pub(super) fn outbox(&self) -> &Outbox {
        &self.outbox
    }

    pub(super) fn run(mut self) {
        let mut events = Events::with_capacity(256);
        loop {
            let closing = self.outbox.closing();
            if let Some(closing) = closing
                && (self.outbox.is_empty() || Instant::now() >= closing.deadline)
            {
                return self.leave(closing);
            }
            // Being stopped and continued interrupts the wait, whatever signals are blocked.
            let waited = self.poll.poll(&mut events, self.timeout(closing));
            if waited.is_err_and(|error| error.kind() != ErrorKind::Interrupted) {
                return;
            }
            self.note(&events);
            for chore in mem::take(&mut self.due) {
                match chore {
                    Chore::Accept => self.accept(),
                    Chore::Read(token) => self.read(token),
                    Chore::Send(rank) => self.send(rank),
                }
            }
            self.run_timers();
        }
    }

    fn timeout(&self, closing: Option<Closing>) -> Option<Duration> {
        if !self.due.is_empty() {
            return Some(Duration::ZERO);
        }
        let eviction = self.lobby.next_eviction().map(|(_, time)| time);
        let times = [self.retry_at, eviction, closing.map(|closing| closing.deadline)];
        Some(times.into_iter().flatten().min()?.saturating_duration_since(Instant::now()))
    }

    fn note(&mut self, events: &Events) {
        for event in events {
            match event.token() {
                WAKER => self.due.extend(self.outbox.take_fresh().into_iter().map(Chore::Send)),
                LISTENER => self.due.extend([Chore::Accept]),
                token => {
                    self.due.insert(Chore::Read(token));
                    let peer = self.connections.get(&token).and_then(Connection::peer);
                    self.due.extend(peer.filter(|_| event.is_writable()).map(Chore::Send));
                }
            }
        }
    }

    fn run_timers(&mut self) {
        let now = Instant::now();
        if self.retry_at.take_if(|time| *time <= now).is_some() {
            self.due.extend(self.postponed.drain());
        }
        while let Some((token, _)) = self.lobby.next_eviction().filter(|&(_, time)| time <= now) {
            self.end(token, End::Inconclusive);
        }
    }

    fn postpone(&mut self, chore: Chore) {
        self.postponed.insert(chore);
        self.retry_at.get_or_insert_with(|| Instant::now() + RETRY);
    }

    fn adopt(&mut self, mut connection: Connection) -> io::Result<Token> {
        self.last_token.0 += 1;
        let interest = Interest::READABLE | Interest::WRITABLE;
        self.poll.registry().register(&mut connection.stream, self.last_token, interest)?;
        self.connections.insert(self.last_token, connection);
        Ok(self.last_token)
    }

    fn accept(&mut self) {
        while !self.lobby.is_full() {
            match Connection::accept(&self.listener).and_then(|connection| self.adopt(connection)) {
                Ok(token) => self.lobby.enter(token),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return,
                Err(_) => return self.postpone(Chore::Accept),
            }
        }
    }

    fn leave_lobby(&mut self, token: Token) {
        // The listener does not announce again the diallers that a full lobby left waiting.
        if self.lobby.is_full() {
            self.due.insert(Chore::Accept);
        }
        self.lobby.leave(token);
    }

    fn send(&mut self, rank: usize) {
        let peer = &self.peers[rank];
        if let Some(carrier) = peer.carrier.and_then(|token| self.connections.get(&token)) {
            // Only reading ends a connection, because a broken one may still hold notices.
            if self.outbox.write(rank, &carrier.stream).is_err() {
                self.postpone(Chore::Send(rank));
            }
        } else if peer.connections.is_empty() && peer.departure.is_none() {
            let dialled = Connection::dial(rank, peer.address);
            match dialled.and_then(|connection| self.adopt(connection)) {
                Ok(token) => self.peers[rank].connections.push(token),
                Err(error) if error.kind() == ErrorKind::ConnectionRefused => {
                    self.depart(rank, Departure::Unreachable);
                }
                Err(_) => self.postpone(Chore::Send(rank)),
            }
        }
    }

    fn read(&mut self, token: Token) {
        if let Err(end) = self.try_read(token) {
            self.end(token, end);
        }
    }

    fn try_read(&mut self, token: Token) -> Result<(), End> {
        let Some(connection) = self.connections.get_mut(&token) else { return Ok(()) };
        if connection.read()? {
            self.due.insert(Chore::Read(token));
        }
        while let Some(connection) = self.connections.get_mut(&token) {
            let admits = |rank| self.peers.get(rank).is_some_and(|p: &Peer| p.departure.is_none());
            match connection.next(&self.me, admits)? {
                Some(Arrival::Opened { peer }) => self.opened(token, peer),
                Some(Arrival::Notice { from, bytes }) => {
                    (self.handler)(Event::Notice { from, bytes }, &self.outbox);
                }
                None => break,
            }
        }
        Ok(())
    }

    fn opened(&mut self, token: Token, rank: usize) {
        let peer = &mut self.peers[rank];
        peer.carrier.get_or_insert(token);
        if !peer.connections.contains(&token) {
            peer.connections.push(token);
            self.leave_lobby(token);
        }
        self.due.insert(Chore::Send(rank));
    }

    fn end(&mut self, token: Token, end: End) {
        let Some(rank) = self.connections.remove(&token).and_then(|ended| ended.peer()) else {
            return self.leave_lobby(token);
        };
        let peer = &mut self.peers[rank];
        peer.connections.retain(|&other| other != token);
        match (end, peer.departure) {
            (End::Departed(how), _) | (End::Inconclusive, Some(how)) => self.depart(rank, how),
            (End::Inconclusive, None) => self.postpone(Chore::Send(rank)),
        }
    }

    /// Notes a sign that a rank has gone, and reports it if no connection can hold more notices.
    fn depart(&mut self, rank: usize, how: Departure) {
        let peer = &mut self.peers[rank];
        let how = peer.departure.map_or(how, |earlier| earlier.min(how));
        peer.departure = Some(how);
        // A failed dial is no reason to give up a connection that the peer made.
        if how != Departure::Unreachable {
            peer.connections.retain(|token| match self.connections.get(token) {
                // If the peer lives after all, this makes it end the connection too.
                Some(other) if other.is_introduced() => {
                    other.stop_writing();
                    true
                }
                _ => {
                    self.connections.remove(token);
                    false
                }
            });
        }
        if peer.connections.is_empty() {
            self.outbox.seal(rank);
            (self.handler)(Event::Gone { rank, how }, &self.outbox);
        }
    }

    fn leave(&mut self, closing: Closing) {
        let mut parting = Vec::new();
        for (token, connection) in self.connections.drain() {
            let Some(rank) = connection.peer().filter(|_| connection.is_introduced()) else {
                continue;
            };
            let is_carrier = self.peers[rank].carrier == Some(token);
            let mut last = if is_carrier { self.outbox.seal(rank) } else { VecDeque::new() };
            if closing.goodbye {
                last.extend(frame::GOODBYE);
            }
            parting.push((connection, last));
        }
        farewell::part(parting, closing.deadline);
    }
}

impl Drop for Service {
    /// However the thread ends, nobody is left waiting for it to flush.
    fn drop(&mut self) {
        self.outbox.seal_all();
    }
}
