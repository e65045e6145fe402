//! What a backend has done.

/// What the backend has done so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Requests posted to send queues.
    pub work_requests: u64,
    /// Their completions that have been polled.
    pub signalled_completions: u64,
    /// Calls of `ibv_post_send`.
    pub doorbells: u64,
    /// Writes that only returned credits, the ring's or the engine's.
    pub credit_messages: u64,
    /// Payload bytes that the CPU moved into a ring or out of one.
    pub bytes_copied: u64,
    /// Queue pairs made.
    pub queue_pairs: u64,
    /// Registrations of memory that is not the backend's own.
    pub registrations: u64,
}

impl Counters {
    /// Each with the name of its field.
    pub fn by_name(&self) -> [(&'static str, u64); 7] {
        [
            ("work_requests", self.work_requests),
            ("signalled_completions", self.signalled_completions),
            ("doorbells", self.doorbells),
            ("credit_messages", self.credit_messages),
            ("bytes_copied", self.bytes_copied),
            ("queue_pairs", self.queue_pairs),
            ("registrations", self.registrations),
        ]
    }
}
