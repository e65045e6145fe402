//! Everything that is on the wire, and what happens when a piece of it moves.

use std::collections::{BTreeMap, VecDeque};

use coll_core::Link;
use coll_core::backend::{Event, Header, Tag, Work};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};

use super::Conditions;
use super::memory::Borrowed;

/// What fills memory that holds no valid payload.
pub(super) const POISON: u8 = 0xDD;
/// How many released slots stay allocated, so that reading one gives poison.
const QUARANTINE: usize = 64;

pub(super) struct Message {
    pub(super) from: usize,
    pub(super) to: usize,
    pub(super) header: Header,
    /// The payload as it was when it was posted.
    pub(super) bytes: Vec<u8>,
    pub(super) is_remote: bool,
    /// A remote message without one has been cancelled.
    pub(super) loan: Option<Borrowed>,
    pub(super) fetch: Option<Borrowed>,
}

impl Message {
    /// Reads a loan late, and ends it. Gives `None` if it was cancelled.
    pub(super) fn read_loan(&mut self) -> Option<Move> {
        let loan = self.loan.as_ref()?;
        assert!(loan.read() == self.bytes, "a payload was overwritten while it was lent");
        self.end_loan(true)
    }

    pub(super) fn end_loan(&mut self, delivered: bool) -> Option<Move> {
        Some(Move::report(self.from, self.to, self.loan.take()?.tag, Work::Loan, delivered))
    }

    pub(super) fn end_fetch(&mut self, delivered: bool) -> Option<Move> {
        Some(Move::report(self.to, self.from, self.fetch.take()?.tag, Work::Fetch, delivered))
    }
}

/// Something that is under way between two ranks.
pub(super) struct Move {
    pub(super) from: usize,
    pub(super) to: usize,
    pub(super) what: What,
}

pub(super) enum What {
    /// A lent payload is read, which takes a call of its sender's `progress`.
    Push(u64),
    Deliver(u64),
    Fetch(u64),
    /// The sender learns that one of its slots is free.
    FreeSlot,
    Report(Event),
}

impl Move {
    pub(super) fn report(rank: usize, peer: usize, tag: Tag, work: Work, delivered: bool) -> Self {
        let event = Event::Finished { link: Link(peer as u32), tag, work, delivered };
        Self { from: peer, to: rank, what: What::Report(event) }
    }

    pub(super) fn is_between(&self, one: usize, other: usize) -> bool {
        [(one, other), (other, one)].contains(&(self.from, self.to))
    }
}

pub(super) enum Ready {
    Message(u64),
    Event(Event),
}

/// One rank's end.
#[derive(Default)]
pub(super) struct End {
    /// What waits for the doorbell.
    pub(super) staged: Vec<Move>,
    /// What waits for a call of `progress`.
    pub(super) pushing: VecDeque<u64>,
    /// Reports that wait for a later task on their link.
    pub(super) withheld: Vec<Move>,
    /// What waits to be polled.
    pub(super) ready: VecDeque<Ready>,
}

pub(super) struct Traffic {
    pub(super) conditions: Conditions,
    pub(super) ends: Vec<End>,
    /// By token. None is used twice.
    pub(super) messages: BTreeMap<u64, Message>,
    /// The slots that are taken, by sender and receiver.
    pub(super) slots: BTreeMap<(usize, usize), u32>,
    pub(super) moving: VecDeque<Move>,
    pub(super) activity: u64,
    quarantine: VecDeque<Vec<u8>>,
    rng: SmallRng,
}

impl Traffic {
    pub(super) fn new(ranks: usize, conditions: Conditions, seed: u64) -> Self {
        Self {
            conditions,
            ends: (0..ranks).map(|_| End::default()).collect(),
            messages: BTreeMap::new(),
            slots: BTreeMap::new(),
            moving: VecDeque::new(),
            activity: 0,
            quarantine: VecDeque::new(),
            rng: SmallRng::seed_from_u64(seed),
        }
    }

    pub(super) fn chance(&mut self, percent: u32) -> bool {
        self.rng.random_ratio(percent, 100)
    }

    pub(super) fn step(&mut self) -> bool {
        let choices = if self.conditions.reorders { self.moving.len().max(1) } else { 1 };
        let next = self.moving.swap_remove_front(self.rng.random_range(0..choices));
        next.map(|next| self.apply(next)).is_some()
    }

    fn apply(&mut self, Move { from, to, what }: Move) {
        self.activity += 1;
        match what {
            What::Push(token) => self.ends[from].pushing.push_back(token),
            What::Deliver(token) => self.ends[to].ready.push_back(Ready::Message(token)),
            What::Report(event) => self.ends[to].ready.push_back(Ready::Event(event)),
            What::FreeSlot => *self.slots.entry((to, from)).or_default() -= 1,
            // It may have been cancelled meanwhile.
            What::Fetch(token) => {
                if let Some(mut message) = self.messages.remove(&token) {
                    let loan = message.read_loan();
                    let delivered = loan.is_some();
                    if !delivered {
                        message.bytes.fill(POISON);
                    }
                    message.fetch.as_ref().inspect(|into| into.write(&message.bytes));
                    self.moving.extend(loan.into_iter().chain(message.end_fetch(delivered)));
                }
            }
        }
    }

    pub(super) fn bury(&mut self, mut slot: Vec<u8>) {
        slot.fill(POISON);
        if self.quarantine.len() == QUARANTINE {
            self.quarantine.pop_front();
        }
        self.quarantine.push_back(slot);
    }

    /// Ends, undelivered, the loans and fetches of `rank` that `picks` picks by peer and tag.
    pub(super) fn cancel(&mut self, rank: usize, picks: impl Fn(usize, Tag) -> bool) {
        let is_picked =
            |peer, task: &Option<Borrowed>| task.as_ref().is_some_and(|task| picks(peer, task.tag));
        self.messages.retain(|_, message| {
            let Message { from, to, .. } = *message;
            if from == rank && is_picked(to, &message.loan) {
                self.moving.extend(message.end_loan(false));
                if !message.is_remote {
                    self.moving.push_back(Move { from: to, to: from, what: What::FreeSlot });
                }
                message.is_remote
            } else if to == rank && is_picked(from, &message.fetch) {
                self.moving.extend(message.end_fetch(false));
                self.moving.extend(message.end_loan(false));
                false
            } else {
                true
            }
        });
    }

    /// Brings all that is under way between `rank` and `peer` to its end.
    pub(super) fn close(&mut self, rank: usize, peer: usize) {
        self.cancel(rank, |other, _| other == peer);
        let end = &mut self.ends[rank];
        for waiting in [&mut end.staged, &mut end.withheld] {
            self.moving.extend(waiting.extract_if(.., |next| next.is_between(rank, peer)));
        }
        while let Some(index) = self.moving.iter().position(|next| next.is_between(rank, peer)) {
            let next = self.moving.remove(index).expect("it was just found");
            self.apply(next);
        }
        self.ends[rank].ready.push_back(Ready::Event(Event::Closed(Link(peer as u32), None)));
    }
}
