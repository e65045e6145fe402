//! The search for an address that leads to one rank. No I/O happens here.
//!
//! Addresses are dialled in turn, without waiting for earlier ones to fail. Waiting would not do:
//! a black hole takes long to give up on, and a silent stranger looks like a rank in a debugger.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use mio::Token;

/// The head start that an address has on the next one.
const STAGGER: Duration = Duration::from_millis(100);

pub(super) struct Dialler {
    attempts: Vec<(SocketAddr, State)>,
    /// When the next untried address is dialled.
    next_at: Instant,
}

#[derive(PartialEq, Eq)]
enum State {
    Untried,
    Dialling(Token),
    Again(Instant),
    Failed(String),
}

impl Dialler {
    pub(super) fn new(addresses: Vec<SocketAddr>, now: Instant) -> Self {
        let attempts = addresses.into_iter().map(|address| (address, State::Untried)).collect();
        Self { attempts, next_at: now }
    }

    /// The address that is next to be dialled, and when.
    pub(super) fn next(&self) -> Option<(SocketAddr, Instant)> {
        let due = self.attempts.iter().filter_map(|(address, state)| match state {
            State::Untried => Some((*address, self.next_at)),
            State::Again(time) => Some((*address, *time)),
            State::Dialling(_) | State::Failed(_) => None,
        });
        due.min_by_key(|&(_, time)| time)
    }

    pub(super) fn dialling(&mut self, address: SocketAddr, token: Token, now: Instant) {
        self.set(address, State::Dialling(token), now + STAGGER);
    }

    /// The dial has ended in a way that says nothing about the address.
    pub(super) fn again(&mut self, address: SocketAddr, time: Instant) {
        self.set(address, State::Again(time), time);
    }

    /// The address does not lead to the rank, so the next need not wait.
    pub(super) fn failed(&mut self, address: SocketAddr, why: String, now: Instant) {
        self.set(address, State::Failed(why), now);
        self.next_at = now;
    }

    pub(super) fn address_of(&self, token: Token) -> Option<SocketAddr> {
        let attempt = self.attempts.iter().find(|(_, state)| *state == State::Dialling(token));
        attempt.map(|&(address, _)| address)
    }

    /// Once all addresses have failed, what became of each.
    pub(super) fn failures(&self) -> Option<String> {
        let failure = |(address, state): &(SocketAddr, State)| match state {
            State::Failed(why) => Some(format!("{address}: {why}")),
            _ => None,
        };
        self.attempts.iter().map(failure).collect::<Option<Vec<_>>>().map(|all| all.join("; "))
    }

    fn set(&mut self, address: SocketAddr, state: State, next_at: Instant) {
        // Of an address that is offered twice, one copy is enough.
        let mut found = false;
        self.attempts
            .retain(|(other, _)| *other != address || !std::mem::replace(&mut found, true));
        if let Some((_, old)) = self.attempts.iter_mut().find(|(other, _)| *other == address)
            && std::mem::replace(old, state) == State::Untried
        {
            self.next_at = next_at;
        }
    }
}
