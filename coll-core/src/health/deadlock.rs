//! Finding out that a rank which only waits for what it has started can never get it.
//!
//! Such a rank marks its questions about stalls as probes. A rank that gets a probe while its caller
//! waits marks its own next questions too, so probes follow the chain of waits. If one comes back to
//! ask for something that the first rank has not started, the chain is a circle.

/// What the probes so far have shown.
#[derive(Default)]
pub(crate) struct Probes {
    /// One has come since this rank last asked.
    pub(crate) has_come: bool,
    /// One has asked for something that this rank has not started.
    pub(crate) has_found_lack: bool,
}

/// What a rank's callers are doing when it asks about its stalls.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caller {
    /// They may yet start anything.
    Busy,
    /// One waits for a request.
    Waiting,
    /// One waits for its requests only to return an error afterwards.
    Failing,
}

impl Probes {
    /// Whether the questions that are now asked are probes.
    pub(crate) fn go_on(&mut self, caller: Caller) -> bool {
        let has_come = std::mem::take(&mut self.has_come);
        caller == Caller::Failing || (caller == Caller::Waiting && has_come)
    }
}
