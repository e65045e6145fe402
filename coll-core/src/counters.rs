//! What an engine counts.

/// How often things have happened in one context.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Calls that were started. Each step of a message or a one-sided access counts as one.
    pub calls: u64,
    /// Fragments that were begun.
    pub fragments: u64,
    /// Bytes of payload that were sent.
    pub bytes_sent: u64,
    /// Calls that outlived their start, and so became requests in the slab.
    pub requests: u64,
    /// Times that a fragment joined the pending queue.
    pub parks: u64,
    /// Times that a fragment found a window full.
    pub window_stalls: u64,
    /// Messages that only returned window credits.
    pub credit_messages: u64,
    /// Messages that were copied out of a held slot to free it.
    pub spills: u64,
    /// Times that a thread went to sleep in a wait.
    pub sleeps: u64,
}
