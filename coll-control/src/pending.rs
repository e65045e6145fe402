//! Bounds the number and the stay of accepted connections that have not proved themselves.
//!
//! Turning one away is always safe: a real peer has sent no notice yet, and dials again.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use mio::Token;

/// Further diallers wait in the kernel's backlog, where they cost us no descriptor.
pub const CAPACITY: usize = 64;
const TIMEOUT: Duration = Duration::from_secs(2);
const TIMEOUT_WHEN_FULL: Duration = Duration::from_millis(200);

/// Accepted connections that have yet to finish the handshake.
#[derive(Default)]
pub struct PendingConnections {
    /// Oldest first.
    connections: VecDeque<(Token, Instant)>,
}

impl PendingConnections {
    /// Whether no more should be accepted.
    pub fn is_full(&self) -> bool {
        self.connections.len() >= CAPACITY
    }

    /// Adds a connection that has just been accepted.
    pub fn insert(&mut self, token: Token) {
        self.connections.push_back((token, Instant::now()));
    }

    /// Takes a connection out, if it is here.
    pub fn remove(&mut self, token: Token) {
        self.connections.retain(|&(other, _)| other != token);
    }

    /// The connection that is next to be turned away, and when.
    pub fn next_eviction(&self) -> Option<(Token, Instant)> {
        let timeout = if self.is_full() { TIMEOUT_WHEN_FULL } else { TIMEOUT };
        self.connections.front().map(|&(token, since)| (token, since + timeout))
    }
}
