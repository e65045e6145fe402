//! Puts one question to many ranks at once, each over a connection of its own.

use std::collections::VecDeque;
use std::io;
use std::time::{Duration, Instant};

use coll_core::status::wire::Wire;
use coll_core::status::{Condition, Job, Process, Snapshot};
use coll_tcp::socket::HOST_TIMEOUT;
use mio::{Events, Interest, Poll, Token};
use rustc_hash::FxHashMap;

use super::local::LocalJob;
use super::messages::{Contact, Entry, Question};
use crate::connection::{Admission, Arrival, Connection, End};
use crate::dialler::Dialler;
use crate::handshake::{Identity, Purpose};
use crate::interfaces::Local;
use crate::{Addresses, Departure, frame, socket};

/// The pause after a failure that may pass.
const RETRY: Duration = Duration::from_millis(50);
/// How many ranks are dialled before the answers so far are read.
const BURST: usize = 256;

/// An answer, or what is known of a rank that has given none.
type Answer = Result<Vec<u8>, Condition>;

/// The question to one rank.
struct Asking {
    dialler: Dialler,
    is_loopback: bool,
    connections: Vec<Token>,
    /// The connection that has opened, and what has come on it.
    open: Option<(Token, Vec<u8>)>,
    expires: Instant,
}

/// Asks the ranks of one job, as often as it is told to.
pub struct Inquirer {
    contact: Contact,
    me: Identity,
    here: Vec<Local>,
    poll: Poll,
    connections: FxHashMap<Token, Connection>,
    last_token: Token,
    /// The most ranks that are asked at once.
    width: usize,
    asking: FxHashMap<usize, Asking>,
    /// A stopped rank's kernel keeps every connection, and would at last refuse the job's own.
    /// So one that has had no answer serves for the next question too.
    unanswered: Option<FxHashMap<usize, Asking>>,
}

impl Inquirer {
    /// It asks at most `width` ranks at once. If it `asks_again`, it holds a descriptor for each
    /// rank that has not answered.
    ///
    /// # Errors
    /// If it has no descriptor.
    pub fn new(contact: Contact, width: usize, asks_again: bool) -> io::Result<Self> {
        let is_loopback = contact.addresses.iter().all(|it| it.ip().is_loopback());
        Ok(Self {
            me: Identity { rank: 0, secret: contact.key },
            contact,
            here: if is_loopback { Vec::new() } else { Local::all()? },
            poll: Poll::new()?,
            connections: FxHashMap::default(),
            last_token: Token(0),
            width,
            asking: FxHashMap::default(),
            unanswered: asks_again.then(FxHashMap::default),
        })
    }

    /// Has the next survey begin with another rank.
    pub fn set_contact(&mut self, contact: Contact) {
        self.contact = contact;
    }

    /// Asks all ranks, and gives each `patience` to answer. It is `None` if the contact's own rank
    /// does not say where the others are. Those of `local` that are stopped are not waited for.
    pub fn survey(&mut self, local: &LocalJob, patience: Duration, end: Instant) -> Option<Job> {
        let entries = self.directory(patience, end)?;
        let mut job = Job(Vec::from_iter(entries.iter().map(|entry| Process {
            place: Some((entry.host.clone(), entry.pid)),
            condition: entry.departure.unwrap_or(Condition::NotAsked),
            snapshot: None,
        })));
        for rank in &local.ranks {
            if entries.get(rank.rank).is_some_and(|it| Some(it.pid) == rank.pid)
                && rank.is_stopped()
            {
                job.0[rank.rank].condition = Condition::Stopped;
            }
        }
        let asked = entries.iter().map(|entry| &entry.addresses).enumerate();
        let asked = asked.filter(|&(rank, _)| job.0[rank].condition == Condition::NotAsked);
        for (rank, answer) in self.ask(Question::Snapshot, asked.collect(), patience, end) {
            match answer.and_then(|it| Snapshot::from_wire(&it).ok_or(Condition::Silent)) {
                Ok(snapshot) => job.0[rank].answered(snapshot),
                Err(condition) => job.0[rank].condition = condition,
            }
        }
        Some(job)
    }

    pub(super) fn directory(&mut self, patience: Duration, end: Instant) -> Option<Vec<Entry>> {
        let Contact { rank, size, addresses, .. } = self.contact.clone();
        let asked = [(rank as usize, &addresses)].into();
        let (_, answer) = self.ask(Question::Directory, asked, patience, end).pop()?;
        Vec::from_wire(&answer.ok()?).filter(|entries| entries.len() == size as usize)
    }

    /// Leaves out the ranks whose turn has not come by `end`.
    pub(super) fn ask(
        &mut self,
        question: Question,
        mut ranks: VecDeque<(usize, &Addresses)>,
        patience: Duration,
        end: Instant,
    ) -> Vec<(usize, Answer)> {
        let (mut answers, mut events) = (Vec::new(), Events::with_capacity(1024));
        let mut ready = Vec::new();
        loop {
            let now = Instant::now();
            let room = if now < end { BURST.min(self.width - self.asking.len()) } else { 0 };
            for (rank, addresses) in ranks.drain(..room.min(ranks.len())) {
                ready.extend(self.begin(rank, addresses, end.min(now + patience)));
            }
            for token in ready.drain(..) {
                answers.extend(self.read(token, question));
            }
            let is_due = |it: &Asking| it.next_time() <= now || it.connections.is_empty();
            let due = self.asking.iter().filter(|(_, it)| is_due(it)).map(|(&rank, _)| rank);
            for rank in Vec::from_iter(due) {
                answers.extend(self.dial(rank, now).map(|condition| (rank, Err(condition))));
            }
            let can_begin = !ranks.is_empty() && now < end && self.asking.len() < self.width;
            let times = self.asking.values().map(Asking::next_time);
            let Some(next) = times.chain(can_begin.then_some(now)).min() else { return answers };
            let left = next.saturating_duration_since(Instant::now());
            // Whatever makes the wait fail, the ranks' times run out.
            if self.poll.poll(&mut events, Some(left)).is_ok() {
                ready.extend(events.iter().map(mio::event::Event::token));
            }
        }
    }

    /// Gives the connections that are left from an earlier question.
    fn begin(&mut self, rank: usize, addresses: &Addresses, expires: Instant) -> Vec<Token> {
        let earlier = self.unanswered.as_mut().and_then(|kept| kept.remove(&rank));
        let asking = earlier.unwrap_or_else(|| Asking {
            dialler: Dialler::new(addresses.worth_dialling(&self.here), Instant::now()),
            is_loopback: addresses.iter().all(|it| it.ip().is_loopback()),
            connections: Vec::new(),
            open: None,
            expires,
        });
        let connections = asking.connections.clone();
        self.asking.insert(rank, Asking { expires, ..asking });
        connections
    }

    /// Dials what is due, or gives the rank up and says how it is.
    fn dial(&mut self, rank: usize, now: Instant) -> Option<Condition> {
        let asking = self.asking.get_mut(&rank)?;
        if asking.expires <= now {
            return self.expire(rank);
        }
        while let Some((address, _)) = asking.next_dial().filter(|&(_, time)| time <= now) {
            self.last_token.0 += 1;
            let (token, registry) = (self.last_token, self.poll.registry());
            let dialled = Connection::dial((rank, Purpose::Status), address, HOST_TIMEOUT);
            let register = |mut connection: Connection| {
                registry.register(connection.stream(), token, Interest::READABLE)?;
                Ok(connection)
            };
            match dialled.and_then(register) {
                Ok(connection) => {
                    asking.dialler.dialling(address, token, now);
                    asking.connections.push(token);
                    self.connections.insert(token, connection);
                }
                Err(error) if socket::is_conclusive(&error, address) => {
                    asking.dialler.failed(address, String::new(), now);
                }
                Err(_) => asking.dialler.again(address, now + RETRY),
            }
        }
        asking.dialler.failures()?;
        // On another host, a firewall may refuse as the kernel does for a process that has gone.
        let condition = if asking.is_loopback { Condition::Gone } else { Condition::OutOfReach };
        self.finish(rank);
        Some(condition)
    }

    fn expire(&mut self, rank: usize) -> Option<Condition> {
        let asking = self.asking.get(&rank)?;
        let mut is_taken = |token| {
            let connection = self.connections.get_mut(token);
            connection.is_some_and(|it| it.stream().peer_addr().is_ok())
        };
        let condition = match (&asking.open, asking.connections.is_empty()) {
            (Some(_), _) => Condition::Busy,
            (None, true) => Condition::NotAsked,
            _ if asking.is_loopback || asking.connections.iter().any(&mut is_taken) => {
                Condition::Silent
            }
            _ => Condition::OutOfReach,
        };
        match self.unanswered.as_mut().filter(|_| condition == Condition::Silent) {
            Some(kept) => kept.extend(self.asking.remove_entry(&rank)),
            None => self.finish(rank),
        }
        Some(condition)
    }

    fn finish(&mut self, rank: usize) {
        let tokens = self.asking.remove(&rank).into_iter().flat_map(|it| it.connections);
        tokens.for_each(|token| drop(self.connections.remove(&token)));
    }

    fn read(&mut self, token: Token, question: Question) -> Option<(usize, Answer)> {
        let connection = self.connections.get_mut(&token)?;
        let rank = connection.peer()?;
        let asking = self.asking.get_mut(&rank)?;
        let end = asking.converse(&self.me, (token, connection), question).err()?;
        self.connections.remove(&token);
        asking.connections.retain(|&other| other != token);
        let (answer, now) = (asking.open.take_if(|open| open.0 == token), Instant::now());
        let address = asking.dialler.address_of(token)?;
        match (end, answer) {
            (End::Departed(Departure::Goodbye), Some((_, answer))) => {
                self.finish(rank);
                return Some((rank, Ok(answer)));
            }
            (End::Astray(why), _) => asking.dialler.failed(address, why, now),
            _ => asking.dialler.again(address, now + RETRY),
        }
        None
    }
}

impl Asking {
    fn next_dial(&self) -> Option<(std::net::SocketAddr, Instant)> {
        self.dialler.next().filter(|_| self.open.is_none())
    }

    fn next_time(&self) -> Instant {
        self.next_dial().map_or(self.expires, |(_, time)| time.min(self.expires))
    }

    /// Reads all that has come. A whole answer ends in a goodbye.
    fn converse(
        &mut self,
        me: &Identity,
        (token, connection): (Token, &mut Connection),
        question: Question,
    ) -> Result<(), End> {
        while connection.read()? {
            while let Some(arrival) = connection.next(me, |_, _| Admission::Refused)? {
                match (arrival, &mut self.open) {
                    (Arrival::Opened { .. }, None) => {
                        let mut output = VecDeque::new();
                        frame::put(&mut output, &question.to_wire());
                        // A new socket has room for it.
                        connection.write(&mut output).map_err(|_| End::Inconclusive)?;
                        self.open = Some((token, Vec::new()));
                    }
                    (Arrival::Notice { bytes, .. }, Some((_, answer))) => answer.extend(bytes),
                    // Two of its addresses lead to it, and one is enough.
                    _ => return Err(End::Inconclusive),
                }
            }
        }
        Ok(())
    }
}
