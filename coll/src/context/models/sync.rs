//! Loom's primitives, with the faces of those that the production files use.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::Duration;

pub(super) use loom::sync::atomic::{AtomicU32, Ordering};
pub(super) use loom::thread::yield_now;

pub(super) struct Mutex<T>(loom::sync::Mutex<T>);

pub(super) struct MutexGuard<'a, T> {
    mutex: &'a Mutex<T>,
    held: Option<loom::sync::MutexGuard<'a, T>>,
}

impl<T> Mutex<T> {
    pub(super) fn new(value: T) -> Self {
        Self(loom::sync::Mutex::new(value))
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, T> {
        MutexGuard { mutex: self, held: self.0.lock().ok() }
    }

    pub(super) fn try_lock_for(&self, _: Duration) -> Option<MutexGuard<'_, T>> {
        Some(self.lock())
    }

    pub(super) fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        self.0.try_lock().ok().map(|held| MutexGuard { mutex: self, held: Some(held) })
    }
}

impl<T> MutexGuard<'_, T> {
    pub(super) fn bump(guard: &mut Self) {
        Self::unlocked(guard, || ());
    }

    pub(super) fn unlocked(guard: &mut Self, action: impl FnOnce()) {
        guard.held = None;
        action();
        *guard = guard.mutex.lock();
    }
}

impl<T> Deref for MutexGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.held.as_ref().unwrap()
    }
}

impl<T> DerefMut for MutexGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        self.held.as_mut().unwrap()
    }
}

pub(super) struct Condvar(loom::sync::Condvar);

impl Condvar {
    pub(super) fn new() -> Self {
        Self(loom::sync::Condvar::new())
    }

    pub(super) fn notify_all(&self) {
        self.0.notify_all();
    }

    pub(super) fn wait_for<T>(&self, guard: &mut MutexGuard<'_, T>, _: Duration) {
        guard.held = self.0.wait(guard.held.take().unwrap()).ok();
    }
}

/// A value that threads change and wait on.
#[derive(Default)]
struct Watched<T> {
    value: loom::sync::Mutex<T>,
    changed: loom::sync::Condvar,
}

impl<T> Watched<T> {
    fn change<R>(&self, change: impl FnOnce(&mut T) -> R) -> R {
        let outcome = change(&mut self.value.lock().unwrap());
        self.changed.notify_all();
        outcome
    }

    fn wait_until(&self, mut holds: impl FnMut(&mut T) -> bool) {
        let mut value = self.value.lock().unwrap();
        while !holds(&mut value) {
            value = self.changed.wait(value).unwrap();
        }
    }
}

#[derive(Clone, Default)]
pub(super) struct Flag(Arc<Watched<bool>>);

impl Flag {
    pub(super) fn raise(&self) {
        self.0.change(|is_raised| *is_raised = true);
    }

    /// Waits until it is raised, and lowers it.
    pub(super) fn wait(&self) {
        self.0.wait_until(std::mem::take);
    }
}

/// Loom's own `unpark` would also end a wait for a lock.
#[derive(Clone, Default)]
pub(super) struct Thread(Flag);

loom::thread_local!(static CURRENT: Thread = Thread::default());

impl Thread {
    pub(super) fn unpark(&self) {
        self.0.raise();
    }
}

pub(super) fn current() -> Thread {
    CURRENT.with(Thread::clone)
}

pub(super) fn park() {
    current().0.wait();
}

pub(super) fn park_timeout(_: Duration) {
    yield_now();
}

/// A backend's bell, which `coll-sm` has models of, and the messages that have come.
#[derive(Clone, Default)]
pub(super) struct Sleeper(Arc<Watched<Bell>>);

#[derive(Default)]
struct Bell {
    is_armed: bool,
    messages: usize,
}

impl Sleeper {
    pub(super) fn arm(&self) {
        self.0.change(|bell| bell.is_armed = true);
    }

    pub(super) fn disarm(&self) {
        self.0.value.lock().unwrap().is_armed = false;
    }

    pub(super) fn interrupt(&self) {
        self.0.change(|bell| bell.is_armed = false);
    }

    pub(super) fn sleep(&self, _: Duration) {
        self.0.wait_until(|bell| !bell.is_armed);
    }

    pub(super) fn deliver(&self) {
        self.0.change(|bell| *bell = Bell { is_armed: false, messages: bell.messages + 1 });
    }

    pub(super) fn take_message(&self) -> bool {
        let mut bell = self.0.value.lock().unwrap();
        bell.messages.checked_sub(1).map(|fewer| bell.messages = fewer).is_some()
    }
}
