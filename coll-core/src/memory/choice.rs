//! Choosing how to copy, by timing the candidates now and then.
//!
//! Which stores are fastest depends on the processor and on where the lines are, and a virtual
//! machine's cores move. So a *trial* times every candidate on copies that follow one another, and
//! one that clearly wins two trials in a row replaces the one in use.

use super::Stores;

/// Gives nanoseconds since any fixed moment.
pub type Clock = fn() -> u64;

/// Which of some numbered candidates is in use. At first it is number 0.
#[derive(Clone, Copy, Debug, Default)]
pub struct Choice {
    current: u8,
    /// The latest trial's winner.
    winner: u8,
}

impl Choice {
    /// The number of the one in use.
    #[inline]
    pub fn current(self) -> usize {
        self.current.into()
    }

    /// Whether the latest trial agreed with it. If not, the next should come soon.
    pub fn is_settled(self) -> bool {
        self.winner == self.current
    }

    /// Takes in what each candidate has cost in a trial, or `None` where it could not be tried.
    pub fn judge(&mut self, costs: &[Option<u32>]) {
        let to_beat = costs[self.current()].map_or(0, |cost| cost - cost / 16);
        let rivals = (0..).zip(costs).filter_map(|(nth, cost)| Some(((*cost)?, nth)));
        let winner = rivals.filter(|&(cost, _)| cost < to_beat).min().map(|(_, nth)| nth);
        // Two good candidates may take turns to win, which must not keep a bad one in use.
        if costs[usize::from(self.winner)].is_some_and(|cost| cost < to_beat) {
            self.current = winner.unwrap_or(self.current);
        }
        self.winner = winner.unwrap_or(self.current);
    }
}

/// Nanoseconds for 16 KiB, at the pace of `len` bytes in `nanoseconds`. It is never 0.
pub fn pace(nanoseconds: u64, len: usize) -> u32 {
    (nanoseconds.saturating_mul(16 << 10) / len.max(1) as u64).clamp(1, 1 << 30) as u32
}

/// What writes a result. Each has a choice of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// A copy from this rank's memory.
    Local,
    /// A copy from memory that another core or a device has written.
    Remote,
    /// A reduction.
    Reduction,
}

/// A shorter copy is over before its stores are, and the kinds differ little.
const TIMED_FROM: usize = 16 << 10;
/// How often each candidate is timed in a trial.
const ROUNDS: usize = 3;
/// The copies between two trials.
const PERIOD: u32 = 512;

/// The trials of one source and one size of result.
#[derive(Clone, Copy, Default)]
struct Trials {
    choice: Choice,
    /// The copies before the next trial.
    left: u32,
    /// Those of the present trial.
    timed: usize,
    paces: [[u32; ROUNDS]; Stores::ALL.len()],
}

/// Picks the stores for the long copies that write a rank's results.
#[derive(Default)]
pub struct Copier {
    /// Without one, it never tries anything.
    clock: Option<Clock>,
    /// Ranks take turns on the cores.
    is_oversubscribed: bool,
    /// By source, and by whether the result is too large for the caches.
    trials: [[Trials; 2]; 3],
}

impl Copier {
    /// One that has made no trial yet.
    pub fn new(clock: Clock) -> Self {
        Self { clock: Some(clock), ..Self::default() }
    }

    /// The same for a job in which ranks share cores. The times of copies then depend more on where
    /// their writers have run than on the stores, so only a great gain makes it leave the first candidate.
    #[must_use]
    pub fn oversubscribed(self, is_oversubscribed: bool) -> Self {
        Self { is_oversubscribed, ..self }
    }

    /// Has `write` write `len` bytes. It streams only if `wish` is [`Stores::Streaming`].
    #[inline]
    pub fn write(&mut self, source: Source, wish: Stores, len: usize, write: impl FnOnce(Stores)) {
        use Stores::*;
        let Some(clock) = self.clock.filter(|_| len >= TIMED_FROM) else { return write(wish) };
        let candidates: &[_] = match (source, wish) {
            (Source::Reduction, Streaming) => &[Streaming, Cached],
            (Source::Reduction, _) => return write(Cached),
            (_, Streaming) => &[Streaming, Cached, Strings, Prefetched],
            _ => &[Cached, Strings, Prefetched],
        };
        let trials = &mut self.trials[source as usize][usize::from(wish == Streaming)];
        if let Some(fewer) = trials.left.checked_sub(1) {
            trials.left = fewer;
            return write(candidates[trials.choice.current()]);
        }
        let (nth, began) = (trials.timed % candidates.len(), clock());
        write(candidates[nth]);
        let pace = pace(clock().saturating_sub(began), len);
        let handicap = if self.is_oversubscribed && nth > 0 { pace / 3 } else { 0 };
        trials.record(candidates.len(), pace + handicap);
    }

    /// # Safety
    /// As for [`copy`](super::copy).
    #[inline(always)]
    pub(crate) unsafe fn copy(
        &mut self,
        (source, wish): (Source, Stores),
        from: *const u8,
        into: *mut u8,
        len: usize,
    ) {
        // SAFETY: as the caller promises.
        unsafe {
            if !super::copy_tiny(from, into, len) {
                self.write(source, wish, len, |stores| super::copy_more(from, into, len, stores));
            }
        }
    }
}

impl Trials {
    fn record(&mut self, candidates: usize, pace: u32) {
        self.paces[self.timed % candidates][self.timed / candidates] = pace;
        self.timed = (self.timed + 1) % (ROUNDS * candidates);
        if self.timed == 0 {
            let medians = self.paces.map(|mut it| Some(*it.select_nth_unstable(ROUNDS / 2).1));
            self.choice.judge(&medians[..candidates]);
            self.left = if self.choice.is_settled() { PERIOD } else { 0 };
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    fn after(trials: &[[u32; 3]]) -> (usize, bool) {
        let mut choice = Choice::default();
        for costs in trials {
            choice.judge(&costs.map(|cost| Some(cost).filter(|&cost| cost > 0)));
        }
        (choice.current(), choice.is_settled())
    }

    #[test]
    fn a_candidate_takes_over_after_two_clear_wins_in_a_row() {
        assert_eq!(after(&[[160, 100, 200]]), (0, false));
        assert_eq!(after(&[[160, 100, 200]; 2]), (1, true));
        assert_eq!(after(&[[160, 150, 200]; 9]), (0, true));
        assert_eq!(after(&[[160, 100, 200], [160, 170, 200], [160, 100, 200]]), (0, false));
        assert_eq!(after(&[[160, 100, 200], [160, 200, 100]]), (0, false));
        assert_eq!(after(&[[160, 100, 101], [160, 101, 100]]), (2, true));
    }

    #[test]
    fn a_candidate_that_was_not_tried_neither_wins_nor_loses() {
        assert_eq!(after(&[[0, 100, 200]; 3]), (0, true));
        assert_eq!(after(&[[160, 0, 200]; 3]), (0, true));
    }

    thread_local!(static NOW: Cell<u64> = const { Cell::new(0) });

    /// How many of 4,000 copies use each kind of store, if only `best` is quick.
    fn uses(copier: &mut Copier, (source, wish): (Source, Stores), best: Stores) -> [usize; 4] {
        let mut uses = [0; 4];
        for nth in 0..4000 {
            let len = TIMED_FROM << (nth % 3);
            copier.write(source, wish, len, |stores| {
                uses[stores as usize] += 1;
                let interrupt = if nth % 97 == 0 { 1 << 40 } else { 0 };
                NOW.set(NOW.get() + interrupt + len as u64 / if stores == best { 32 } else { 16 });
            });
        }
        uses
    }

    #[test]
    fn the_stores_follow_what_is_fastest_but_stream_only_what_would_leave_the_caches() {
        let mut copier = Copier::new(|| NOW.get());
        for best in Stores::ALL {
            let large = uses(&mut copier, (Source::Remote, Stores::Streaming), best);
            assert!(large[best as usize] > 3300, "{best:?}: {large:?}");
            let small = uses(&mut copier, (Source::Remote, Stores::Cached), best);
            assert_eq!(small[Stores::Streaming as usize], 0);
        }
        let reduced = uses(&mut copier, (Source::Reduction, Stores::Streaming), Stores::Cached);
        assert!(reduced[Stores::Cached as usize] > 3900, "{reduced:?}");
    }

    #[test]
    fn an_oversubscribed_rank_changes_its_stores_only_for_a_great_gain() {
        for (time, expected) in [(80, Stores::Cached), (60, Stores::Strings)] {
            let (mut copier, mut latest) = (Copier::new(|| NOW.get()).oversubscribed(true), None);
            for _ in 0..100 {
                copier.write(Source::Remote, Stores::Cached, TIMED_FROM, |stores| {
                    NOW.set(NOW.get() + if stores == Stores::Strings { time } else { 100 });
                    latest = Some(stores);
                });
            }
            assert_eq!(latest, Some(expected));
        }
    }

    #[test]
    fn without_a_clock_every_copy_gets_its_wish() {
        let uses = uses(&mut Copier::default(), (Source::Local, Stores::Cached), Stores::Strings);
        assert_eq!(uses[Stores::Cached as usize], 4000);
    }
}
