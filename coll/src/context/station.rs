//! What a rank's threads share: the locked engine, and the way that they sleep on it.
//!
//! At most one thread sleeps on the backend. Any others sleep behind it, and it wakes them
//! whenever it wakes. Whoever unlocks sends the engine's notices, and wakes that thread if the
//! engine has moved meanwhile.

use std::ops::{Deref, DerefMut};
use std::time::{Duration, Instant};

use coll_core::{Link, Notice};
use parking_lot::{Condvar, Mutex, MutexGuard};

use super::Engine;
use crate::control::{Departure, Event, Outbox};
use crate::transport::Sleeper;
use crate::{Error, ErrorKind};

/// How long an engine is idle before it asks the ranks that it waits for what they are doing.
pub(super) const STALL: Duration = Duration::from_millis(200);

pub(super) struct Station {
    state: Mutex<State>,
    sleeper: Sleeper,
    followers: Condvar,
}

pub(super) struct State {
    pub(super) engine: Engine,
    /// While a thread sleeps on the backend, the engine's activity as that thread last saw it.
    asleep_at: Option<u64>,
    /// When the engine last asked about its stalls.
    asked_at: Instant,
}

pub(super) struct Guard<'a> {
    state: MutexGuard<'a, State>,
    station: &'a Station,
    outbox: Option<&'a Outbox>,
}

impl Station {
    pub(super) fn new(mut engine: Engine) -> Self {
        let sleeper = engine.backend().sleeper();
        let state = State { engine, asleep_at: None, asked_at: Instant::now() };
        Self { state: Mutex::new(state), sleeper, followers: Condvar::new() }
    }

    #[inline]
    pub(super) fn lock<'a>(&'a self, outbox: Option<&'a Outbox>) -> Guard<'a> {
        Guard { state: self.state.lock(), station: self, outbox }
    }

    /// Runs on the control sockets' thread.
    pub(super) fn take_in(&self, event: Event, outbox: &Outbox) {
        let mut guard = self.lock(Some(outbox));
        match event {
            Event::Notice { from, bytes } => {
                if let Some(notice) = Notice::from_bytes(&bytes) {
                    guard.engine.hear(Link(from as u32), notice);
                } else {
                    guard.engine.backend().hear(from, &bytes);
                }
            }
            Event::Gone { rank, how, failures } => {
                let cause = match how {
                    Departure::Goodbye => "has left".into(),
                    Departure::Died => "has died".into(),
                    Departure::Silent => "is on a host that has stopped answering".into(),
                    Departure::Unreachable if failures.is_empty() => "has exited or died".into(),
                    Departure::Unreachable => {
                        format!("has exited or died, or is out of reach ({failures})")
                    }
                };
                guard.engine.peer_gone(Link(rank as u32), Error::new(ErrorKind::RankGone, cause));
            }
            Event::Data { rank, stream } => {
                guard.engine.backend().connected(rank, stream.map(|stream| stream.0));
            }
            Event::Starved { limit } => {
                if guard.engine.backend().needs_sockets() {
                    guard.engine.abort_all(&format!("it cannot open a connection: {limit}"));
                }
            }
        }
    }
}

impl Guard<'_> {
    /// Does what is owed before the lock is given up.
    #[inline]
    fn hand_over(&mut self) {
        let has_mail = self.engine.has_notices() || self.engine.backend().has_letters();
        if has_mail || self.asleep_at.is_some() {
            self.spread_news();
        }
    }

    #[cold]
    fn spread_news(&mut self) {
        for (link, notice) in self.engine.take_notices() {
            let send = if notice.is_repeated() { Outbox::offer } else { Outbox::send };
            self.outbox.inspect(|outbox| send(outbox, link.index(), notice.to_bytes()));
        }
        for (to, letter) in self.engine.backend().take_letters() {
            self.outbox.inspect(|outbox| outbox.send(to, letter));
        }
        for to in self.engine.backend().take_dials() {
            self.outbox.inspect(|outbox| outbox.connect(to.index()));
        }
        if self.asleep_at.is_some_and(|activity| activity != self.engine.activity()) {
            self.station.sleeper.interrupt();
        }
    }

    pub(super) fn unlocked(&mut self, action: impl FnOnce()) {
        self.hand_over();
        MutexGuard::unlocked(&mut self.state, action);
    }

    /// Asks about stalls, unless that was done lately.
    pub(super) fn ask_around(&mut self, now: Instant) {
        if now.saturating_duration_since(self.asked_at) >= STALL {
            self.asked_at = now;
            self.engine.report_stalls();
        }
    }

    /// Sleeps until something may have happened, or for `limit`, unless one more look finds work.
    pub(super) fn sleep(&mut self, limit: Duration) {
        let Station { sleeper, followers, .. } = self.station;
        let leads = self.asleep_at.is_none();
        if leads {
            sleeper.arm();
        }
        let before = self.engine.activity();
        self.engine.backend().lose_patience();
        self.engine.tidy();
        self.engine.progress();
        if self.engine.activity() == before {
            self.hand_over();
            if leads {
                self.asleep_at = Some(before);
                MutexGuard::unlocked(&mut self.state, || sleeper.sleep(limit));
                self.asleep_at = None;
                followers.notify_all();
            } else {
                followers.wait_for(&mut self.state, limit);
            }
        }
        if leads {
            sleeper.disarm();
        }
    }
}

impl Deref for Guard<'_> {
    type Target = State;

    #[inline]
    fn deref(&self) -> &State {
        &self.state
    }
}

impl DerefMut for Guard<'_> {
    #[inline]
    fn deref_mut(&mut self) -> &mut State {
        &mut self.state
    }
}

impl Drop for Guard<'_> {
    #[inline]
    fn drop(&mut self) {
        self.hand_over();
    }
}
