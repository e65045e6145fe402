//! Bounds the number and the stay of accepted connections that have not proved themselves.
//!
//! Turning one away is always safe: a real peer has sent no notice yet, and dials again.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use mio::Token;

/// Further diallers wait in the kernel's backlog, where they cost us no descriptor.
pub(crate) const CAPACITY: usize = 64;
const PATIENCE: Duration = Duration::from_secs(2);
const PATIENCE_WHEN_FULL: Duration = Duration::from_millis(200);

#[derive(Default)]
pub(crate) struct Lobby {
    /// Oldest first.
    guests: VecDeque<(Token, Instant)>,
}

impl Lobby {
    pub(crate) fn is_full(&self) -> bool {
        self.guests.len() >= CAPACITY
    }

    pub(crate) fn enter(&mut self, token: Token) {
        self.guests.push_back((token, Instant::now()));
    }

    pub(crate) fn leave(&mut self, token: Token) {
        self.guests.retain(|&(guest, _)| guest != token);
    }

    /// The connection that is next to be turned away, and when.
    pub(crate) fn next_eviction(&self) -> Option<(Token, Instant)> {
        let patience = if self.is_full() { PATIENCE_WHEN_FULL } else { PATIENCE };
        self.guests.front().map(|&(token, since)| (token, since + patience))
    }
}
