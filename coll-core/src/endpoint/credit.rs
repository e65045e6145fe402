//! Receive credits, which bound how much a sender can make a receiver stash.

/// What a message is charged beyond its payload: about what stashing it costs.
const OVERHEAD: usize = 128;

/// The receive credits that a message of `len` bytes takes.
#[inline]
pub(crate) fn charge(len: usize) -> usize {
    len + OVERHEAD
}

/// The sender's account of them.
///
/// Running out stops only a fragment younger than all that have sent. If it stopped older ones,
/// young fragments could spend all credits on messages that the receiver cannot consume before it
/// has the old ones'. So the account can be overdrawn, by at most the fragments that are active.
#[derive(Default)]
pub(crate) struct Credits {
    /// Credits in messages that are under way or stashed, or owed by the receiver.
    pub(crate) used: usize,
    /// One past the ordinal of the youngest fragment that has sent.
    admitted: u64,
}

impl Credits {
    #[inline]
    pub(crate) fn is_open_to(&self, ordinal: u64, capacity: usize) -> bool {
        self.used < capacity || ordinal < self.admitted
    }

    #[inline]
    pub(crate) fn take(&mut self, ordinal: u64, len: usize) {
        self.used += charge(len);
        self.admit(ordinal);
    }

    #[inline]
    pub(crate) fn admit(&mut self, ordinal: u64) {
        self.admitted = self.admitted.max(ordinal + 1);
    }

    #[inline]
    pub(crate) fn refund(&mut self, credit: u32) {
        self.used = self.used.saturating_sub(credit as usize);
    }
}

/// The receiver's account: credits for consumed messages, not yet given back.
#[derive(Default)]
pub(crate) struct Debt {
    pub(crate) owed: usize,
    /// The credits of eager messages that have left the queue, and are not consumed yet.
    pub(crate) kept: usize,
}

impl Debt {
    #[inline]
    pub(crate) fn add(&mut self, len: usize) {
        self.owed += charge(len);
    }

    /// Makes the credits of a message that was kept owed.
    #[inline]
    pub(crate) fn release(&mut self, len: usize) {
        self.kept -= charge(len);
        self.add(len);
    }

    /// Whether it is too much to wait for a message to ride on. A sender stops at the whole
    /// capacity, so half of it always comes due first.
    #[inline]
    pub(crate) fn is_due(&self, capacity: usize) -> bool {
        2 * self.owed >= capacity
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn empty_messages_take_credits_too() {
        let mut credits = Credits::default();
        for ordinal in 0..8 {
            assert!(credits.is_open_to(ordinal, 1024));
            credits.take(ordinal, 0);
        }
        assert!(!credits.is_open_to(8, 1024));
    }

    #[test]
    fn spent_credits_stop_only_fragments_younger_than_all_that_have_sent() {
        let mut credits = Credits::default();
        let open =
            |credits: &Credits| Vec::from_iter((0..6).filter(|&o| credits.is_open_to(o, 1000)));
        credits.take(3, 2000);
        assert_eq!(open(&credits), [0, 1, 2, 3]);
        credits.take(1, 2000);
        assert_eq!(open(&credits), [0, 1, 2, 3], "an old fragment shuts no younger one out");
    }

    #[test]
    fn an_overdrawn_account_opens_once_it_is_back_under_its_capacity() {
        let mut credits = Credits::default();
        credits.take(0, 1500);
        credits.refund(628);
        assert!(!credits.is_open_to(1, 1000));
        credits.refund(1);
        assert!(credits.is_open_to(1, 1000));
    }

    #[test]
    fn a_peer_that_refunds_too_much_only_empties_the_account() {
        let mut credits = Credits::default();
        credits.take(0, 10);
        credits.refund(u32::MAX);
        assert_eq!(credits.used, 0);
    }

    #[test]
    fn a_receiver_gives_back_just_what_the_sender_took() {
        let (mut credits, mut debt) = (Credits::default(), Debt::default());
        for (ordinal, len) in [(0, 0), (1, 7), (2, 4096)] {
            credits.take(ordinal, len);
            debt.add(len);
        }
        let credit = debt.payment();
        assert_eq!(credit as usize, credits.used);
        credits.refund(credit);
        debt.paid(credit);
        assert_eq!((credits.used, debt.payment()), (0, 0));
    }

    #[test]
    fn a_debt_is_due_from_half_of_the_capacity_and_never_when_it_is_nothing() {
        for (capacity, least) in [(1, 1), (2, 1), (1000, 500), (1001, 501)] {
            let due = (0..=capacity).filter(|&owed| Debt { owed, kept: 0 }.is_due(capacity));
            assert!(due.eq(least..=capacity), "a capacity of {capacity}");
        }
    }

    #[test]
    fn a_debt_too_large_for_one_header_is_paid_in_two() {
        let mut debt = Debt { owed: (1 << 32) + 5, kept: 0 };
        for credit in [u32::MAX, 6, 0] {
            assert_eq!(debt.payment(), credit);
            debt.paid(credit);
        }
    }
}
