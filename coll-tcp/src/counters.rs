//! What a backend has done.

/// What has crossed one link, or all. Bytes include the frames' heads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Traffic {
    /// Bytes that the kernel has taken.
    pub bytes_sent: u64,
    /// Bytes that it has given.
    pub bytes_received: u64,
    /// Messages that were accepted.
    pub messages_sent: u64,
    /// Messages that have arrived.
    pub messages_received: u64,
    /// System calls that sent something.
    pub writes: u64,
    /// System calls that received something.
    pub reads: u64,
}

/// What a backend has done.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// The sum of all links'.
    pub traffic: Traffic,
    /// Connections that it has been given.
    pub connections: u64,
    /// Bytes of long payloads that were copied, because they came before they were wanted.
    pub bytes_spilled: u64,
}

impl Counters {
    /// Each counter with a name, for reports.
    pub fn by_name(&self) -> [(&'static str, u64); 8] {
        [
            ("bytes_sent", self.traffic.bytes_sent),
            ("bytes_received", self.traffic.bytes_received),
            ("messages_sent", self.traffic.messages_sent),
            ("messages_received", self.traffic.messages_received),
            ("writes", self.traffic.writes),
            ("reads", self.traffic.reads),
            ("connections", self.connections),
            ("bytes_spilled", self.bytes_spilled),
        ]
    }
}
