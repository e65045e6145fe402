//! How a thread waits: it spins, then yields its core, then sleeps.

use std::hint;
use std::time::{Duration, Instant};

use super::lock::{ContextLock, Guard};
use super::sync::yield_now;
use crate::config::Hook;

/// Idle polls between two looks at the clock, during which the lock stays held.
const POLLS: u32 = 256;
/// The same where ranks take turns on the cores, and so yield between polls.
const TURNS: u32 = 16;
/// How long a rank waits awake, unless the settings say or its core is heavily oversubscribed.
const SPIN: Duration = Duration::from_millis(2);
/// From this much idleness on, a hook is called after each poll, since it may be what is waited for.
const HOOK_FIRST_FROM: Duration = Duration::from_micros(30);
/// From this much idleness on, other threads get the core between polls.
const YIELD_FROM: Duration = Duration::from_micros(100);
/// The longest sleep between two calls of a hook, which has no way to wake the rank.
const HOOK_SLEEP: Duration = Duration::from_millis(1);

/// Whether a rank shares its core with others.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Oversubscription {
    None,
    /// It never spins, since the rank that it waits for may need that core.
    Light,
    /// Many ranks, each in a session of its own, as Hydra starts them. Linux shares a core fairly
    /// among sessions, so each would yield for as long as the busiest has worked. They sleep instead.
    Heavy,
}

impl Oversubscription {
    pub(crate) fn of(ranks_on_core: usize, leads_session: bool) -> Self {
        match ranks_on_core {
            ..=1 => Self::None,
            12.. if leads_session => Self::Heavy,
            _ => Self::Light,
        }
    }
}

/// For how long a thread spins and yields before it sleeps.
#[derive(Clone)]
pub(super) struct WaitPolicy {
    polls: u32,
    takes_turns: bool,
    yield_from: Duration,
    sleep_from: Duration,
    hook: Option<Hook>,
}

impl WaitPolicy {
    pub(super) fn new(
        spin: Option<Duration>,
        oversubscription: Oversubscription,
        hook: Option<Hook>,
    ) -> Self {
        let sleep_from = spin.unwrap_or(if oversubscription == Oversubscription::Heavy {
            Duration::ZERO
        } else {
            SPIN
        });
        let takes_turns = oversubscription != Oversubscription::None;
        let (polls, yield_from) =
            if takes_turns { (TURNS, Duration::ZERO) } else { (POLLS, YIELD_FROM) };
        let polls = if sleep_from.is_zero() { 0 } else { polls };
        Self { polls, takes_turns, yield_from, sleep_from, hook }
    }

    #[inline]
    pub(super) fn spinner<'a>(&self, lock: &'a ContextLock) -> Spinner<'a> {
        Spinner { left: self.polls, yields: self.takes_turns, lock }
    }

    /// Calls `poll`, which must advance the engine, until it gives something or `deadline` passes.
    #[inline]
    pub(super) fn wait<'a, T>(
        &self,
        guard: &mut Guard<'a>,
        deadline: Option<Instant>,
        mut poll: impl FnMut(&mut Guard<'a>) -> Option<T>,
    ) -> Option<T> {
        let (mut idle, mut idle_for) = (Idle::default(), Duration::ZERO);
        loop {
            let mut spinner = self.spinner(guard.context_lock());
            if self.hook.is_some() && idle_for >= HOOK_FIRST_FROM {
                spinner.left = 0;
            }
            loop {
                if let Some(outcome) = poll(guard) {
                    return Some(outcome);
                }
                if !spinner.spins() || guard.has_callbacks() || guard.has_notices() {
                    break;
                }
            }
            idle_for = self.rest(guard, &mut idle, deadline)?;
        }
    }

    /// Gives how long the engine had stood still before it, or `None` if the deadline has passed.
    #[inline(never)]
    fn rest(
        &self,
        guard: &mut Guard<'_>,
        idle: &mut Idle,
        until: Option<Instant>,
    ) -> Option<Duration> {
        let now = Instant::now();
        let left = until.map_or(Some(Duration::MAX), |until| until.checked_duration_since(now))?;
        let seen = guard.activity();
        // Traffic on other teams must not put this off, so it goes by the whole wait.
        guard.review(Some(*idle.waiting_since.get_or_insert(now)), now);
        let since = match idle.unmoved {
            Some((activity, since)) if activity == seen => since,
            _ => idle.unmoved.insert((seen, now)).1,
        };
        let idle_for = now - since;
        // The review may have ended the very request that is waited for.
        if idle_for >= self.sleep_from && guard.activity() == seen {
            let longest = if self.hook.is_some() { HOOK_SLEEP } else { Duration::MAX };
            guard.sleep(guard.longest_sleep(idle_for).min(longest).min(left));
        }
        guard.unlocked(|| {
            self.hook.iter().for_each(|hook| hook());
            if (self.yield_from..self.sleep_from).contains(&idle_for) {
                yield_now();
            }
        });
        Some(idle_for)
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Spinner<'a> {
    left: u32,
    yields: bool,
    lock: &'a ContextLock,
}

impl Spinner<'_> {
    /// One type for all callers, so that the engine's fast path is compiled once.
    #[inline]
    pub(crate) fn into_fn(mut self) -> impl FnMut() -> bool {
        move || self.spins()
    }

    /// Says yes, after a pause, for as long as the lock may be held without work.
    #[inline]
    pub(crate) fn spins(&mut self) -> bool {
        let Some(fewer) = self.left.checked_sub(1) else { return false };
        self.left = fewer;
        if !self.yields {
            hint::spin_loop();
        } else if self.lock.is_wanted() {
            // On a busy machine each yield may keep the lock for another program's time slice.
            return false;
        } else {
            yield_now();
        }
        true
    }
}

#[derive(Default)]
struct Idle {
    waiting_since: Option<Instant>,
    /// The engine's activity, and since when it has been that.
    unmoved: Option<(u64, Instant)>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_heavily_oversubscribed_rank_sleeps_at_once_unless_the_settings_say_how_long_to_stay_awake()
    {
        let awake = |spin, ranks, leads_session| {
            WaitPolicy::new(spin, Oversubscription::of(ranks, leads_session), None).sleep_from
        };
        assert_eq!(awake(None, 12, true), Duration::ZERO);
        assert_eq!(
            [awake(None, 1, true), awake(None, 11, true), awake(None, 32, false)],
            [SPIN; 3]
        );
        assert_eq!(awake(Some(Duration::from_secs(1)), 12, true), Duration::from_secs(1));
    }
}
