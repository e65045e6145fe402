//! The service thread: accepts, dials, moves notices, and decides when a rank is gone.

mod answering;
mod detector;
mod dialling;

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::mem;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use mio::{Events, Interest, Poll, Token, Waker};
use rustc_hash::{FxHashMap, FxHashSet};

use super::connection::{Arrival, Connection, End};
use super::dialler::Dialler;
use super::handshake::{Identity, Purpose, status_key};
use super::outbox::Closing;
use super::pending::PendingConnections;
use super::status::Contact;
use super::status::local::LocalListener;
use super::{
    Addresses, CLOSE_LIMIT, Departure, Event, Listener, Outbox, catch_panic, frame, graceful_close,
};
use answering::Answering;
use detector::FailureDetector;
use dialling::Data;

const WAKER: Token = Token(0);
const LISTENER: Token = Token(1);
const LOCAL_LISTENER: Token = Token(2);

/// The pause after a failure that may pass, such as running out of descriptors.
const RETRY: Duration = Duration::from_millis(50);

type Handler = Box<dyn FnMut(Event, &Outbox) + Send>;

struct Peer {
    addresses: Addresses,
    /// The address at which a handshake has found it.
    proven: Option<SocketAddr>,
    /// What became of each address, if none led to it.
    failures: String,
    data: Data,
    /// Dialled by us, or proved to be the peer's. Both sides may have dialled at once.
    connections: Vec<Token>,
    /// The first connection for notices to open. It takes all ours, which keeps them in order.
    carrier: Option<Token>,
    /// Once this is set no connection is added, and the last one to end reports it.
    departure: Option<Departure>,
    /// The handler knows that it hears from this rank.
    is_met: bool,
    /// How it is said to have gone.
    rumour: Option<Departure>,
    /// It has gone, and not in good order.
    has_died: bool,
    /// When its first connection for notices opened.
    opened_at: Option<Instant>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Chore {
    Accept,
    Read(Token),
    Send(usize),
    Dial(usize, Purpose),
    Check(Token),
    Spread,
    Report,
    Remind,
    Visit,
    Dismiss(Token),
}

pub(super) struct Service {
    me: Identity,
    handler: Handler,
    outbox: Outbox,
    poll: Poll,
    listener: Listener,
    pending: PendingConnections,
    detector: FailureDetector,
    answering: Answering,
    peers: Vec<Peer>,
    connections: FxHashMap<Token, Connection>,
    diallers: FxHashMap<(usize, Purpose), Dialler>,
    /// Tokens are never reused, so a stale event or chore finds nothing.
    last_token: Token,
    /// Each does a bounded piece of work and comes back for more, so that none starves the rest.
    due: FxHashSet<Chore>,
    scheduled: FxHashMap<Chore, Instant>,
    /// When a lack of descriptors was first and last noticed.
    shortage: Option<(Instant, Instant)>,
}

impl Service {
    pub(super) fn new(
        mut listener: Listener,
        me: Identity,
        addresses: Vec<Addresses>,
        handler: Handler,
    ) -> io::Result<Self> {
        let poll = Poll::new()?;
        listener.register(poll.registry(), LISTENER)?;
        let peer = |addresses| Peer {
            addresses,
            proven: None,
            failures: String::new(),
            data: Data::Unwanted,
            connections: vec![],
            carrier: None,
            departure: None,
            is_met: false,
            rumour: None,
            has_died: false,
            opened_at: None,
        };
        let mut service = Self {
            me,
            handler,
            outbox: Outbox::new(addresses.len(), Waker::new(poll.registry(), WAKER)?),
            poll,
            listener,
            pending: PendingConnections::default(),
            detector: FailureDetector::default(),
            answering: Answering::default(),
            peers: addresses.into_iter().map(peer).collect(),
            connections: FxHashMap::default(),
            diallers: FxHashMap::default(),
            last_token: LOCAL_LISTENER,
            due: FxHashSet::default(),
            scheduled: FxHashMap::default(),
            shortage: None,
        };
        if service.listener.roster.is_some() {
            // A job that cannot be found can still run.
            let registry = service.poll.registry();
            service.answering.local =
                LocalListener::bind(&service.contact(), registry, LOCAL_LISTENER).ok();
        }
        Ok(service)
    }

    pub(super) fn contact(&self) -> Contact {
        Contact {
            key: status_key(&self.me.secret),
            rank: self.me.rank as u32,
            size: self.peers.len() as u32,
            addresses: self.listener.addresses(),
        }
    }

    pub(super) fn outbox(&self) -> &Outbox {
        &self.outbox
    }

    pub(super) fn run(mut self) {
        let why = match catch_panic(|| self.serve()) {
            Ok(Ok(())) => return,
            Ok(Err(error)) => format!("cannot wait for its sockets: {error}"),
            Err(message) => format!("panicked: {message}"),
        };
        let _ = catch_panic(|| {
            (self.handler)(Event::Failed { why }, &self.outbox);
            // It may be what panicked, and must not keep the news from going out.
            let _kept = std::mem::replace(&mut self.handler, Box::new(|_, _| ()));
            let deadline = Instant::now() + CLOSE_LIMIT;
            self.outbox.request_close(Closing { goodbye: false, deadline });
            // The failure may have cut a round of chores short.
            let carried = (0..self.peers.len()).filter(|&rank| self.peers[rank].carrier.is_some());
            self.due.extend(carried.map(Chore::Send));
            self.serve()
        });
    }

    fn serve(&mut self) -> io::Result<()> {
        let mut events = Events::with_capacity(256);
        loop {
            let closing = self.outbox.closing();
            if let Some(closing) = closing
                && (self.outbox.is_empty() || Instant::now() >= closing.deadline)
            {
                self.leave(closing);
                return Ok(());
            }
            // Being stopped and continued interrupts the wait, whatever signals are blocked.
            match self.poll.poll(&mut events, self.timeout(closing)) {
                Err(error) if error.kind() != ErrorKind::Interrupted => return Err(error),
                _ => {}
            }
            self.note(&events);
            for chore in mem::take(&mut self.due) {
                match chore {
                    Chore::Accept => self.accept(),
                    Chore::Read(token) => self.read(token),
                    Chore::Send(rank) => self.send(rank),
                    Chore::Dial(rank, purpose) => self.dial(rank, purpose),
                    Chore::Check(token) => self.check(token),
                    Chore::Spread => self.spread_what_was_seen(),
                    Chore::Report => self.report_due_departures(),
                    Chore::Remind => (self.handler)(Event::Reminder, &self.outbox),
                    Chore::Visit => self.serve_visitor(),
                    Chore::Dismiss(token) => self.dismiss(token),
                }
            }
            self.run_timers();
        }
    }

    fn timeout(&self, closing: Option<Closing>) -> Option<Duration> {
        if !self.due.is_empty() {
            return Some(Duration::ZERO);
        }
        let eviction = self.pending.next_eviction().map(|(_, time)| time);
        let times = [
            self.scheduled.values().min().copied(),
            eviction,
            closing.map(|closing| closing.deadline),
        ];
        Some(times.into_iter().flatten().min()?.saturating_duration_since(Instant::now()))
    }

    fn note(&mut self, events: &Events) {
        for event in events {
            match event.token() {
                WAKER => {
                    if self.outbox.take_detector_request() {
                        self.start_detector();
                    }
                    self.due.extend(self.outbox.take_reminder_request().then_some(Chore::Remind));
                    self.outbox.take_snapshot().iter().for_each(|it| self.hand_out(it));
                    let (fresh, wanted) = self.outbox.take_news();
                    self.due.extend(fresh.into_iter().map(Chore::Send));
                    wanted.into_iter().for_each(|rank| self.want_data(rank));
                }
                LISTENER => self.due.extend([Chore::Accept]),
                LOCAL_LISTENER => self.due.extend([Chore::Visit]),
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
        self.due.extend(self.scheduled.extract_if(|_, time| *time <= now).map(|(chore, _)| chore));
        while let Some((token, _)) = self.pending.next_eviction().filter(|&(_, time)| time <= now) {
            self.end(token, End::Inconclusive);
        }
    }

    fn schedule(&mut self, chore: Chore, time: Instant) {
        self.scheduled.entry(chore).and_modify(|old| *old = time.min(*old)).or_insert(time);
    }

    fn postpone(&mut self, chore: Chore) {
        self.schedule(chore, Instant::now() + RETRY);
    }

    fn adopt(&mut self, mut connection: Connection) -> io::Result<Token> {
        self.last_token.0 += 1;
        let interest = Interest::READABLE | Interest::WRITABLE;
        self.poll.registry().register(connection.stream(), self.last_token, interest)?;
        self.connections.insert(self.last_token, connection);
        Ok(self.last_token)
    }

    fn accept(&mut self) {
        while !self.pending.is_full() {
            match Connection::accept(&self.listener).and_then(|connection| self.adopt(connection)) {
                Ok(token) => self.pending.insert(token),
                Err(error) if error.kind() == ErrorKind::WouldBlock => return,
                Err(error) => {
                    self.note_shortage(&error);
                    return self.postpone(Chore::Accept);
                }
            }
        }
    }

    fn remove_pending(&mut self, token: Token) {
        // The listener does not announce again the diallers that were left waiting at the limit.
        if self.pending.is_full() {
            self.due.insert(Chore::Accept);
        }
        self.pending.remove(token);
    }

    fn send(&mut self, rank: usize) {
        let Some(token) = self.peers[rank].carrier else {
            return self.dial(rank, Purpose::Notices);
        };
        let Some(carrier) = self.connections.get_mut(&token) else { return };
        // Only reading ends a connection, because a broken one may still hold notices.
        if self.outbox.write(rank, carrier).is_err() {
            self.postpone(Chore::Send(rank));
        }
        self.watch(token);
    }

    fn read(&mut self, token: Token) {
        self.serve_inquiry(token);
        if let Err(end) = self.try_read(token) {
            self.end(token, end);
        }
    }

    fn try_read(&mut self, token: Token) -> Result<(), End> {
        let Some(connection) = self.connections.get_mut(&token) else { return Ok(()) };
        if connection.read()? {
            self.due.insert(Chore::Read(token));
        }
        while let Some(mut connection) = self.connections.remove(&token) {
            let arrival = connection.next(&self.me, |rank, purpose| self.admission(rank, purpose));
            let purpose = connection.purpose;
            self.connections.insert(token, connection);
            match arrival? {
                Some(Arrival::Opened { .. }) if purpose == Purpose::Status => {
                    self.open_inquiry(token);
                }
                Some(Arrival::Opened { peer }) => self.opened(token, peer, purpose),
                Some(Arrival::Notice { from, bytes }) => {
                    (self.handler)(Event::Notice { from, bytes }, &self.outbox);
                }
                Some(Arrival::Rumour(rank, how)) => self.spread(rank, how),
                None => break,
            }
        }
        Ok(())
    }

    fn opened(&mut self, token: Token, rank: usize, purpose: Purpose) {
        if !self.peers[rank].connections.contains(&token) {
            self.peers[rank].connections.push(token);
            self.remove_pending(token);
        }
        self.stop_dialling(rank, purpose, token);
        if purpose == Purpose::Data {
            return self.hand_over(token, rank);
        }
        self.peers[rank].carrier.get_or_insert(token);
        self.peers[rank].opened_at.get_or_insert_with(Instant::now);
        self.note_contact(rank);
        self.due.extend([Chore::Send(rank), Chore::Dial(rank, Purpose::Data)]);
    }

    fn end(&mut self, token: Token, end: End) {
        let ended = self.connections.remove(&token);
        let Some((rank, purpose)) = ended.and_then(|it| Some((it.peer()?, it.purpose))) else {
            return self.remove_pending(token);
        };
        let peer = &mut self.peers[rank];
        peer.connections.retain(|&other| other != token);
        match (end, peer.departure) {
            (End::Departed(how), _) | (_, Some(how)) => self.depart(rank, how),
            (end, None) => self.redial((rank, purpose), token, end),
        }
    }

    /// Notes a sign that a rank has gone, and reports it if no connection can hold more notices.
    fn depart(&mut self, rank: usize, how: Departure) {
        let peer = &mut self.peers[rank];
        let how = peer.departure.map_or(how, |earlier| earlier.min(how));
        peer.departure = Some(how);
        peer.connections.retain(|token| match self.connections.get(token) {
            // If the peer lives after all, this makes it end the connection too.
            Some(other) if other.is_introduced() && how != Departure::Silent => {
                other.stop_writing();
                true
            }
            _ => {
                self.connections.remove(token);
                false
            }
        });
        if peer.connections.is_empty() {
            self.outbox.seal(rank);
            let failures = mem::take(&mut peer.failures);
            self.report_departure(rank, Event::Gone { rank, how, failures });
            self.note_departure(rank, how);
        }
    }

    fn leave(&mut self, closing: Closing) {
        let mut parting = Vec::new();
        for (token, connection) in self.connections.drain() {
            let is_heard = connection.is_introduced() && connection.purpose == Purpose::Notices;
            let Some(rank) = connection.peer().filter(|_| is_heard) else {
                continue;
            };
            let is_carrier = self.peers[rank].carrier == Some(token);
            let mut last = if is_carrier { self.outbox.seal(rank) } else { VecDeque::new() };
            if closing.goodbye {
                last.extend(frame::GOODBYE);
            }
            parting.push((connection, last));
        }
        graceful_close::close_all(parting, closing.deadline);
    }
}

impl Drop for Service {
    /// However the thread ends, nobody is left waiting for it to flush.
    fn drop(&mut self) {
        self.outbox.seal_all();
    }
}
