//! How a rank waits: it spins, then yields its core, then sleeps.

use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{hint, thread};

use super::Engine;
use super::station::{Guard, STALL};

/// What an embedding runtime wants called while a rank waits.
pub(crate) type Hook = Arc<dyn Fn() + Send + Sync>;

/// Idle polls between two looks at the clock, during which the lock stays held.
const POLLS: u32 = 256;
/// From this much idleness on, other threads get the core between polls.
const YIELD_FROM: Duration = Duration::from_micros(100);
/// The longest sleep between two calls of a hook, which has no way to wake the rank.
const HOOK_SLEEP: Duration = Duration::from_millis(1);

pub(crate) struct Patience {
    polls: u32,
    yield_from: Duration,
    sleep_from: Duration,
    hook: Option<Hook>,
}

impl Patience {
    /// A rank that is `crowded` never spins, since the one it waits for may need its core.
    pub(crate) fn new(sleep_from: Duration, crowded: bool, hook: Option<Hook>) -> Self {
        let spins = !crowded && !sleep_from.is_zero();
        let (polls, yield_from) = if spins { (POLLS, YIELD_FROM) } else { (0, Duration::ZERO) };
        Self { polls, yield_from, sleep_from, hook }
    }

    /// Says yes, after a pause, for as long as the lock may be held without work.
    #[inline]
    pub(super) fn spinner(&self) -> impl FnMut() -> bool + use<> {
        let mut left = self.polls;
        move || {
            hint::spin_loop();
            left.checked_sub(1).map(|fewer| left = fewer).is_some()
        }
    }

    /// Calls `poll`, which must advance the engine, until it gives something.
    #[inline]
    pub(super) fn wait<'a, T>(
        &self,
        mut guard: Guard<'a>,
        mut poll: impl FnMut(&mut Engine) -> Option<T>,
    ) -> (Guard<'a>, T) {
        let mut idle = Idle::default();
        loop {
            let mut spin = self.spinner();
            loop {
                if let Some(outcome) = poll(&mut guard.engine) {
                    return (guard, outcome);
                }
                if !spin() {
                    break;
                }
            }
            self.rest(&mut guard, &mut idle);
        }
    }

    #[inline(never)]
    fn rest(&self, guard: &mut Guard<'_>, idle: &mut Idle) {
        let (now, activity) = (Instant::now(), guard.engine.activity());
        let began = *idle.waiting_since.get_or_insert(now);
        let since = match idle.unmoved {
            Some((seen, since)) if seen == activity => since,
            _ => idle.unmoved.insert((activity, now)).1,
        };
        // Traffic on other teams must not put this off, so it goes by the whole wait.
        if now - began >= STALL {
            guard.ask_around(now);
        }
        let idle_for = now - since;
        if idle_for >= self.sleep_from {
            guard.sleep(if self.hook.is_some() { HOOK_SLEEP } else { STALL });
        }
        guard.unlocked(|| {
            self.hook.iter().for_each(|hook| hook());
            if (self.yield_from..self.sleep_from).contains(&idle_for) {
                thread::yield_now();
            }
        });
    }
}

#[derive(Default)]
struct Idle {
    waiting_since: Option<Instant>,
    /// The engine's activity, and since when it has been that.
    unmoved: Option<(u64, Instant)>,
}
