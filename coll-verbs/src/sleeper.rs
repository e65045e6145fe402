//! Sleeping on the completion channel.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::time::Duration;

use parking_lot::Mutex;

use crate::device::{Alarm, Device};

/// What the backend shares with threads that do not hold its lock.
pub(crate) struct Shared<D> {
    pub(crate) device: D,
    /// The backend has events for the engine, which no completion will announce.
    pub(crate) has_events: AtomicBool,
    has_alarms: AtomicBool,
    alarms: Mutex<Vec<Alarm>>,
}

impl<D: Device> Shared<D> {
    pub(crate) fn new(device: D) -> Self {
        Self {
            device,
            has_events: false.into(),
            has_alarms: false.into(),
            alarms: Mutex::default(),
        }
    }

    pub(crate) fn collect_alarms(&self) {
        while let Some(alarm) = self.device.alarm() {
            self.alarms.lock().push(alarm);
            // Pairs with the swap in `take_alarms`.
            self.has_alarms.store(true, Release);
        }
    }

    pub(crate) fn take_alarms(&self) -> Vec<Alarm> {
        // Pairs with the store in `collect_alarms`.
        let has_any = self.has_alarms.load(Relaxed) && self.has_alarms.swap(false, Acquire);
        if has_any { std::mem::take(&mut self.alarms.lock()) } else { Vec::new() }
    }
}

/// Lets one thread of a rank sleep until the device has something for it, while others use the
/// backend. Arm it, make sure that the engine has nothing to do, and then sleep.
pub struct Sleeper<D>(pub(crate) Arc<Shared<D>>);

impl<D> Clone for Sleeper<D> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<D: Device> Sleeper<D> {
    /// From now on, any completion ends the next sleep.
    pub fn arm(&self) {
        self.0.device.arm();
    }

    /// Sleeps until woken since `arm`, or for `limit`, or for less. It acknowledges the device's
    /// asynchronous events, and keeps them for the backend.
    pub fn sleep(&self, limit: Duration) {
        // The context's lock, which the caller has just released, orders this.
        if !self.0.has_events.load(Relaxed) {
            self.0.device.wait(limit);
            self.0.collect_alarms();
        }
    }

    /// Ends the present or the next sleep, from another thread.
    pub fn interrupt(&self) {
        self.0.device.interrupt();
    }
}
