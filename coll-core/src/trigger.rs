//! Counters in memory that release a collective, and tell of its end.

use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use crate::Result;
use crate::device::Device;

/// Holds a collective back until a counter in memory reaches a value, and raises another once the
/// collective has ended. One collective's second counter can be the next one's first.
///
/// Whoever raises the first counter must have filled the buffers before, and store with release
/// ordering or stronger. Whoever sees the second raised, with acquire ordering, sees the result.
#[derive(Clone, Copy, Debug)]
pub struct Trigger {
    counter: NonNull<AtomicU64>,
    value: u64,
    done: Option<NonNull<AtomicU64>>,
    /// What is to raise the first counter, if that is a device.
    device: Option<&'static dyn Device>,
}

/// What a trigger's counter says.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Signal {
    Wait,
    Go,
    Failed,
}

impl Trigger {
    /// The bit that a failed collective sets in its completion counter, instead of adding to it.
    /// A collective that finds it in the counter that releases it aborts its team. Where
    /// collectives share a counter, it does not say that the others have ended.
    pub const FAILED: u64 = 1 << 63;

    /// Releases the collective once `counter` is at least `value`.
    pub fn at(counter: &AtomicU64, value: u64) -> Self {
        Self { counter: counter.into(), value, done: None, device: None }
    }

    /// Adds 1 to `done` when the collective is complete, or sets [`FAILED`](Self::FAILED) in it.
    #[must_use]
    pub fn then_raise(self, done: &AtomicU64) -> Self {
        Self { done: Some(done.into()), ..self }
    }

    /// Has the collective fail if the device that is to release it does. It is no part of the stable
    /// interface.
    #[doc(hidden)]
    #[must_use]
    pub fn raised_by(self, device: &'static dyn Device) -> Self {
        Self { device: Some(device), ..self }
    }

    /// Says why its device will never raise it, if that is so.
    pub(crate) fn check(&self) -> Result<()> {
        self.device.map_or(Ok(()), Device::check)
    }

    /// # Safety
    /// The counter must be alive.
    pub(crate) unsafe fn read(&self) -> Signal {
        // SAFETY: as the caller promises. The load pairs with the store of whoever raises it.
        match unsafe { self.counter.as_ref() }.load(Acquire) {
            Self::FAILED.. => Signal::Failed,
            reached if reached >= self.value => Signal::Go,
            _ => Signal::Wait,
        }
    }

    /// # Safety
    /// The completion counter must be alive.
    pub(crate) unsafe fn report(&self, has_failed: bool) {
        let Some(done) = self.done else { return };
        // SAFETY: as the caller promises.
        let done = unsafe { done.as_ref() };
        // Pairs with the load in `read`, or with that of whoever waits for the counter.
        if has_failed {
            done.fetch_or(Self::FAILED, Release);
        } else {
            done.fetch_add(1, Release);
        }
    }
}
