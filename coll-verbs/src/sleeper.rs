//! Sleeping on the completion channel.

use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use parking_lot::Mutex;

use crate::device::{Alarm, Device};

/// What the backend shares with threads that do not hold its lock.
pub(crate) struct Shared<D> {
    pub(crate) device: D,
    /// The backend has events for the engine, which no completion will announce.
    pub(crate) has_events: AtomicBool,
    /// The latest arming failed, so that no completion would end a sleep.
    is_deaf: AtomicBool,
    has_alarms: AtomicBool,
    alarms: Mutex<Vec<Alarm>>,
}

impl<D: Device> Shared<D> {
    pub(crate) fn new(device: D) -> Self {
        Self {
            device,
            has_events: false.into(),
            is_deaf: false.into(),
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
/// backend. Arm it, and make sure that the engine has nothing to do. Then, unless it has news, wait
/// for one of its descriptors, and acknowledge.
pub struct Sleeper<D>(pub(crate) Arc<Shared<D>>);

impl<D: Device> Sleeper<D> {
    /// From now on, any completion makes a descriptor readable.
    pub fn arm(&self) {
        self.0.is_deaf.store(self.0.device.arm().is_err(), Relaxed);
    }

    /// Whether there may be work that no descriptor shows.
    pub fn has_news(&self) -> bool {
        // The context's lock, which the caller has just released, orders this.
        self.0.has_events.load(Relaxed) || self.0.is_deaf.load(Relaxed)
    }

    /// What to wait on.
    pub fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.0.device.descriptors()
    }

    /// Takes what made the descriptors readable. Asynchronous events are kept for the backend.
    pub fn acknowledge(&self) {
        self.0.device.acknowledge();
        self.0.collect_alarms();
    }
}
