//! Keeps the host's own messages moving while a rank waits in the engine.
//!
//! One turn of the host's progress engine may move only a few kilobytes, and a sleeping rank gives
//! it one a millisecond. So after a sleep the turns go on for as long as they find work. MPI does
//! not tell whether one did, but it then takes several times as long as an idle one.

use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// A pause this long between two calls of the hook is taken for a sleep.
const SLEEP: Duration = Duration::from_micros(900);
/// How long to wait for more work, while the peer makes room for it.
const LINGER: Duration = Duration::from_micros(50);
/// A coarse clock may time an idle turn as nothing.
const CLOCK_NOISE: Duration = Duration::from_nanos(200);
/// The longest that the collective is left unattended.
const BURST: Duration = Duration::from_millis(2);

/// Gives the host its turns. It is the engine's progress hook.
pub(crate) struct Pacer {
    turn: Box<dyn Fn() + Send + Sync>,
    pace: Mutex<Pace>,
}

impl Pacer {
    /// From a function that gives the host one turn. The host must have nothing to do yet, since
    /// this times its idle turn.
    pub(crate) fn new(turn: impl Fn() + Send + Sync + 'static) -> Self {
        let time_a_turn = |_| {
            let began = Instant::now();
            turn();
            began.elapsed()
        };
        let idle = (0..32).map(time_a_turn).min().unwrap_or_default();
        Self { turn: Box::new(turn), pace: Mutex::new(Pace { last_call: Instant::now(), idle }) }
    }

    /// Does nothing while another thread is at it.
    pub(crate) fn drive(&self) {
        if let Some(mut pace) = self.pace.try_lock() {
            pace.drive(&self.turn, Instant::now);
        }
    }
}

struct Pace {
    last_call: Instant,
    /// The time of an idle turn.
    idle: Duration,
}

impl Pace {
    fn drive(&mut self, turn: impl Fn(), clock: impl Fn() -> Instant) {
        let began = clock();
        turn();
        let mut now = clock();
        // After a sleep the caches are cold, so the first turn's time says nothing.
        if began - self.last_call >= SLEEP {
            let mut until = now;
            while now <= until && now - began < BURST {
                let before = now;
                turn();
                now = clock().max(before + Duration::from_nanos(1));
                if now - before > self.idle * 4 + CLOCK_NOISE {
                    until = now + LINGER;
                }
            }
        }
        self.last_call = now;
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    /// The turns of one call after `pause`, on a made-up clock, if `work` of them find work.
    fn turns(pause: Duration, work: u32) -> u32 {
        let (idle, busy) = (Duration::from_nanos(100), Duration::from_micros(2));
        let mut pace = Pace { last_call: Instant::now(), idle };
        let (now, turns) = (Cell::new(pace.last_call + pause), Cell::new(0));
        let turn = || {
            now.set(now.get() + if turns.get() < work { busy } else { idle });
            turns.set(turns.get() + 1);
        };
        pace.drive(turn, || now.get());
        turns.get()
    }

    #[test]
    fn a_rank_that_is_awake_gives_the_host_one_turn() {
        assert_eq!(turns(Duration::from_micros(10), 100), 1);
    }

    #[test]
    fn after_a_sleep_the_turns_go_on_while_they_find_work_but_not_for_ever() {
        assert_eq!(turns(SLEEP, 0), 2);
        assert!(turns(SLEEP, 100) > 100);
        assert_eq!(turns(SLEEP, u32::MAX), 1000);
    }
}
