//! Whether yielding the core pays.
//!
//! Among ranks that wait for one another, a yield is the cheapest way to let the next one run. But
//! beside a busy program it gives a whole time slice away, and among ranks that the system schedules
//! as separate groups it lets each use up its fair share first. A sleeper that is woken gets the
//! core at once. So a rank times its yields. If they take longer than sleeping and the other ranks'
//! work would explain, it pauses them and sleeps instead. All times are nanoseconds.

use std::sync::atomic::Ordering::Relaxed;

use coll_sm::{Sleeper, clock};
use parking_lot::Mutex;

/// About what a sleep and its wake-up cost a core.
const SLEEP: u64 = 40_000;
/// So much of the time between two yields may be only polling.
const POLLING: u64 = 3_000;
/// A shorter yield has let nothing else run.
const SWITCH: u64 = 20_000;
/// Yields may overrun by this much for each rank on the core, and for two more. The limits below
/// are multiples of that tolerance.
const TOLERANCE: u64 = 1_000_000;
/// The most that quick yields can save up for slow ones.
const MOST_SAVED: u64 = 4;
/// The shortest pause. It doubles for as long as yields fail soon after one.
const PAUSE: u64 = 8;
const MOST_DOUBLINGS: u32 = 4;

/// A rank's yields.
pub(super) struct Yields {
    record: Mutex<Record>,
    /// Ranks that share cores pause together, since a few that yield would hold up all. A word of
    /// their host has the number of pauses so far, and in its low byte the latest one's doublings.
    host: Option<Sleeper>,
}

impl Yields {
    pub(super) fn new(ranks_per_core: usize, host: Sleeper) -> Self {
        let record = Mutex::new(Record::new(ranks_per_core as u64));
        Self { record, host: (ranks_per_core > 1).then_some(host) }
    }

    pub(super) fn pay(&self, now: u64) -> bool {
        let mut record = self.record.lock();
        if let Some(word) = self.host.as_ref().map(|host| host.yield_pauses().load(Relaxed))
            && std::mem::replace(&mut record.heeded, word) != word
        {
            record.pause(now, word & 0xFF);
        }
        now >= record.paused_until
    }

    /// Says that the time so far went to waiting in some other way.
    pub(super) fn skip(&self) {
        let mut record = self.record.lock();
        record.latest = record.latest.max(clock());
    }

    /// Takes in a yield that has just ended. A wait yields in rounds, of which it may be the first
    /// or the last.
    pub(super) fn note(&self, began: u64, (is_first, is_last): (bool, bool)) {
        let (mut record, now) = (self.record.lock(), clock());
        let is_first = !std::mem::replace(&mut record.is_waiting, is_last) && is_first;
        if let Some(doublings) = record.note(began, now, is_first) {
            record.pause(now, doublings);
            record.heeded = (record.heeded | 0xFF).wrapping_add(1 + doublings);
            self.host.iter().for_each(|host| host.yield_pauses().store(record.heeded, Relaxed));
        }
    }
}

/// What a rank has learnt from its yields.
#[derive(Default)]
struct Record {
    ranks_per_core: u64,
    tolerance: u64,
    /// How much longer yields may take before they are paused.
    allowance: u64,
    /// When the latest yield, sleep or pause ended.
    latest: u64,
    paused_until: u64,
    doublings: u32,
    /// The host's word, as last seen.
    heeded: u32,
    /// The latest yield ended a round, so the next one goes on with the same wait.
    is_waiting: bool,
}

impl Record {
    fn new(ranks_per_core: u64) -> Self {
        let tolerance = TOLERANCE * (ranks_per_core + 2);
        Self { ranks_per_core, tolerance, allowance: u64::MAX, ..Self::default() }
    }

    /// Gives the doublings of the pause that is due, if any.
    fn note(&mut self, began: u64, ended: u64, is_first: bool) -> Option<u32> {
        let (ranks, took) = (self.ranks_per_core, ended.saturating_sub(began));
        let worked = began.saturating_sub(std::mem::replace(&mut self.latest, ended));
        // The other ranks are taken to work at most twice as long as this one.
        let explained = 2 * worked.saturating_sub(POLLING) + SLEEP * u64::from(is_first);
        let allowance = self.allowance.saturating_add(explained.saturating_mul(ranks));
        // A rank with a core of its own may as well spin. No one yield shows anything, since the
        // process may have been stopped during it.
        let cost = if ranks == 1 && took < SWITCH { 0 } else { took.min(self.tolerance) };
        self.allowance = allowance.min(MOST_SAVED * self.tolerance).saturating_sub(cost);
        let is_soon = self.paused_until > 0 && ended < self.paused_until + self.pause_length();
        (self.allowance == 0).then_some(if is_soon { self.doublings + 1 } else { 0 })
    }

    fn pause_length(&self) -> u64 {
        (PAUSE * self.tolerance) << self.doublings
    }

    fn pause(&mut self, now: u64, doublings: u32) {
        self.doublings = doublings.min(MOST_DOUBLINGS);
        self.paused_until = now + self.pause_length();
        (self.allowance, self.latest) = (self.tolerance, self.paused_until);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MICROSECOND: u64 = 1000;
    const SECOND: u64 = 1_000_000_000;

    /// Makes calls for ten seconds, each of which works and then yields, unless that is paused.
    /// Gives the percentage of the time in which it was.
    fn paused(record: &mut Record, now: &mut u64, work: u64, lengths: &[u64]) -> u64 {
        let (until, mut paused) = (*now + 10 * SECOND, 0);
        while *now < until {
            *now += work * MICROSECOND;
            if *now < record.paused_until {
                (*now, paused) = (*now + SLEEP, paused + SLEEP + work * MICROSECOND);
                continue;
            }
            for (nth, length) in lengths.iter().enumerate() {
                let ended = *now + length * MICROSECOND;
                if let Some(doublings) = record.note(*now, ended, nth == 0) {
                    record.pause(ended, doublings);
                    break;
                }
                *now = ended + MICROSECOND;
            }
        }
        paused * 10 / SECOND
    }

    #[test]
    fn yields_go_on_while_the_other_ranks_explain_their_length() {
        assert_eq!(paused(&mut Record::new(4), &mut 0, 1, &[30, 30]), 0);
        assert_eq!(paused(&mut Record::new(32), &mut 0, 1, &[400, 400]), 0);
        assert_eq!(paused(&mut Record::new(4), &mut 0, 1000, &[3000, 1, 2000]), 0);
        assert_eq!(paused(&mut Record::new(1), &mut 0, 1, &[1; 500]), 0);
    }

    #[test]
    fn yields_that_give_time_slices_away_are_paused_however_many_quick_ones_lie_between() {
        let mut lengths = vec![1; 100];
        lengths.push(2000);
        assert!(paused(&mut Record::new(2), &mut 0, 1, &lengths) > 90);
        assert!(paused(&mut Record::new(2), &mut 0, 1, &[3000]) > 90);
        assert!(paused(&mut Record::new(32), &mut 0, 1, &[700; 9]) > 90);
    }

    #[test]
    fn yields_resume_when_the_busy_program_has_ended() {
        let (mut record, mut now) = (Record::new(2), 0);
        paused(&mut record, &mut now, 1, &[3000]);
        assert!(paused(&mut record, &mut now, 1, &[20]) <= 5);
    }

    #[test]
    fn a_process_that_was_stopped_once_goes_on_yielding() {
        assert_eq!(Record::new(2).note(SECOND, 60 * SECOND, true), None);
    }

    #[test]
    fn one_ranks_pause_is_that_of_all_who_share_cores() {
        let segment = coll_sm::Segment::alone(coll_sm::Flavour::Native).unwrap();
        // SAFETY: the segment is new, and has no other rank.
        let host = unsafe { coll_sm::SharedMemory::new(segment, 0) }.unwrap().sleeper();
        let [first, second, apart] = [2, 2, 1].map(|ranks| Yields::new(ranks, host.clone()));
        first.record.lock().allowance = 0;
        first.note(0, (false, false));
        assert_eq!([first, second, apart].map(|it| it.pay(0)), [false, false, true]);
    }
}
