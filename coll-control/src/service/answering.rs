//! Answers the [questions](crate::status) of `coll status`, and of a rank that reports a stall.
//!
//! Their connections are kept apart from the ranks', since their ends say nothing of any rank.

use std::collections::VecDeque;
use std::io::ErrorKind;
use std::time::{Duration, Instant};

use coll_core::status::Condition;
use coll_core::status::wire::Wire;
use mio::Token;
use rustc_hash::FxHashMap;

use super::{Chore, Peer, Service};
use crate::connection::{Admission, Arrival, Connection};
use crate::status::election::Arbiter;
use crate::status::local::LocalListener;
use crate::status::messages::{Entry, Question};
use crate::{Departure, Event, MAX_NOTICE, frame};

/// The most questions that are open at once, and for how long. An asker that is turned away
/// dials again.
const MOST_OPEN: usize = 64;
const LONGEST_OPEN: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(super) struct Answering {
    pub(super) local: Option<LocalListener>,
    open: FxHashMap<Token, Inquiry>,
    /// For the round among neighbours, and for the last.
    arbiters: [Arbiter; 2],
}

struct Inquiry {
    connection: Connection,
    stage: Stage,
}

enum Stage {
    Unasked,
    /// The handler has been asked.
    AwaitingSnapshot,
    Writing(VecDeque<u8>),
}

impl Stage {
    fn writing(answer: &[u8]) -> Self {
        let mut output = VecDeque::new();
        answer.chunks(MAX_NOTICE).for_each(|chunk| frame::put(&mut output, chunk));
        output.extend(frame::GOODBYE);
        Self::Writing(output)
    }
}

impl Peer {
    fn condition(&self) -> Option<Condition> {
        let seen = self.departure?;
        Some(match self.rumour.map_or(seen, |said| said.min(seen)) {
            Departure::Goodbye => Condition::Left,
            Departure::Silent => Condition::HostLost,
            Departure::Died => Condition::Died,
            Departure::Unreachable if self.has_died => Condition::Died,
            Departure::Unreachable => Condition::Gone,
        })
    }
}

impl Service {
    pub(super) fn serve_visitor(&mut self) {
        match self.answering.local.as_ref().map(LocalListener::serve) {
            Some(Ok(())) => self.due.extend([Chore::Visit]),
            // Without a descriptor, the visitor waits for the next one to come. Trying again would
            // never end, since Linux looks for a descriptor before it looks for a visitor.
            Some(Err(error)) if error.kind() == ErrorKind::ConnectionAborted => {
                self.due.insert(Chore::Visit);
            }
            _ => {}
        }
    }

    /// Takes over a connection that has just opened.
    pub(super) fn open_inquiry(&mut self, token: Token) {
        self.remove_pending(token);
        let connection = self.connections.remove(&token);
        if let Some(connection) = connection.filter(|_| self.answering.open.len() < MOST_OPEN) {
            self.answering.open.insert(token, Inquiry { connection, stage: Stage::Unasked });
            self.schedule(Chore::Dismiss(token), Instant::now() + LONGEST_OPEN);
            self.due.insert(Chore::Read(token));
        }
    }

    pub(super) fn dismiss(&mut self, token: Token) {
        self.answering.open.remove(&token);
        self.scheduled.remove(&Chore::Dismiss(token));
    }

    /// Reads and writes what it can, if `token` is an inquiry's.
    pub(super) fn serve_inquiry(&mut self, token: Token) {
        let Some(mut inquiry) = self.answering.open.remove(&token) else { return };
        match self.advance(token, &mut inquiry) {
            Some(()) => drop(self.answering.open.insert(token, inquiry)),
            None => self.dismiss(token),
        }
    }

    /// Gives `None` once it is over.
    fn advance(&mut self, token: Token, Inquiry { connection, stage }: &mut Inquiry) -> Option<()> {
        if connection.read().ok()? {
            self.due.insert(Chore::Read(token));
        }
        while let Some(arrival) = connection.next(&self.me, |_, _| Admission::Refused).ok()? {
            let (Arrival::Notice { bytes, .. }, Stage::Unasked) = (arrival, &stage) else {
                return None;
            };
            *stage = self.answer(Question::from_wire(&bytes)?);
        }
        let Stage::Writing(output) = stage else { return Some(()) };
        connection.write(output).ok().filter(|()| !output.is_empty())
    }

    fn answer(&mut self, question: Question) -> Stage {
        match question {
            Question::Snapshot => {
                (self.handler)(Event::Asked, &self.outbox);
                Stage::AwaitingSnapshot
            }
            Question::Claim(claim) => {
                let arbiter = &mut self.answering.arbiters[usize::from(claim.is_final)];
                Stage::writing(&arbiter.judge(claim, Instant::now()).to_wire())
            }
            Question::Directory => {
                let entries = self.peers.iter().enumerate().map(|(rank, peer)| {
                    let place = self.listener.roster.as_ref().and_then(|it| it.place(rank));
                    let (host, pid) = place.unwrap_or_default();
                    let (addresses, departure) = (peer.addresses.clone(), peer.condition());
                    Entry { host: host.into(), pid, addresses, departure }
                });
                Stage::writing(&Vec::from_iter(entries).to_wire())
            }
        }
    }

    pub(super) fn hand_out(&mut self, snapshot: &[u8]) {
        for (&token, Inquiry { stage, .. }) in &mut self.answering.open {
            if matches!(stage, Stage::AwaitingSnapshot) {
                *stage = Stage::writing(snapshot);
                self.due.insert(Chore::Read(token));
            }
        }
    }
}
