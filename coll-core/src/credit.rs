//! The window: slot credits that bound how much a team's sender can make a receiver stash.

/// What a message is charged beyond its payload: about what stashing it costs.
const OVERHEAD: usize = 128;

/// The window credits that a message of `len` bytes takes.
#[inline]
pub(crate) fn charge(len: usize) -> usize {
    len + OVERHEAD
}

/// The sending half of a window.
///
/// A full window stops only a fragment younger than all that have used it. If it stopped older
/// ones, young fragments could fill it with messages that the receiver cannot consume before it
/// has the old ones'. So the window can be overdrawn, by at most the fragments that are active.
#[derive(Default)]
pub(crate) struct Window {
    /// Credits in messages that are under way or stashed, or owed by the receiver.
    pub(crate) used: usize,
    /// One past the ordinal of the youngest fragment that has sent.
    admitted: u64,
}

impl Window {
    #[inline]
    pub(crate) fn is_open_to(&self, ordinal: u64, capacity: usize) -> bool {
        self.used < capacity || ordinal < self.admitted
    }

    #[inline]
    pub(crate) fn take(&mut self, ordinal: u64, len: usize) {
        self.used += charge(len);
        self.admitted = self.admitted.max(ordinal + 1);
    }

    #[inline]
    pub(crate) fn refund(&mut self, credit: u32) {
        self.used = self.used.saturating_sub(credit as usize);
    }
}

/// The receiving half of a window: credits for consumed messages, not yet given back.
#[derive(Default)]
pub(crate) struct Debt {
    pub(crate) owed: usize,
    /// The credits of letters that have left the inbox, and are not consumed yet.
    pub(crate) kept: usize,
}

impl Debt {
    #[inline]
    pub(crate) fn add(&mut self, len: usize) {
        self.owed += charge(len);
    }

    /// Makes the credits of a letter that was kept owed.
    #[inline]
    pub(crate) fn release(&mut self, len: usize) {
        self.kept -= charge(len);
        self.add(len);
    }

    /// Whether it is too much to wait for a message to ride on. A sender stops at the whole
    /// capacity, so half of it always comes due first.
    #[inline]
    pub(crate) fn is_due(&self, capacity: usize) -> bool {
        self.owed >= capacity.div_ceil(2)
    }

    /// What the next header carries.
    #[inline]
    pub(crate) fn payment(&self) -> u32 {
        self.owed.min(u32::MAX as usize) as u32
    }

    #[inline]
    pub(crate) fn paid(&mut self, credit: u32) {
        self.owed -= credit as usize;
    }
}
