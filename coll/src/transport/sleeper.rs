//! One sleep for shared memory and the network together.

use std::sync::Arc;
use std::time::Duration;

use super::guarded::FirstPanic;
use crate::network::Watch;

/// Lets one thread of a rank sleep until a peer has something for it. It needs no lock.
#[derive(Clone)]
pub(crate) struct Sleeper {
    bell: coll_sm::Sleeper,
    watch: Option<(Arc<dyn Watch>, FirstPanic)>,
}

impl Sleeper {
    pub(super) fn new(bell: coll_sm::Sleeper, watch: Option<(Arc<dyn Watch>, FirstPanic)>) -> Self {
        Self { bell, watch }
    }

    /// From now on, whatever a peer sends or gives back ends the next sleep.
    pub(crate) fn arm(&self) {
        self.bell.arm();
        if let Some((watch, panic)) = &self.watch {
            panic.guard(|| watch.arm());
        }
    }

    /// Spares the peers the cost of waking this rank.
    pub(crate) fn disarm(&self) {
        self.bell.disarm();
    }

    /// Sleeps until woken since `arm`, or for `limit`, or for less.
    pub(crate) fn sleep(&self, limit: Duration) {
        let Some((watch, panic)) = &self.watch else { return self.bell.sleep(limit) };
        let mut is_watched = false;
        panic.guard(|| {
            is_watched = true;
            if !watch.has_news() {
                self.bell.sleep_watching(&watch.descriptors(), limit);
                watch.acknowledge();
            }
        });
        // A panic just now is news, but after an earlier one only the bell is left.
        if !is_watched {
            self.bell.sleep(limit);
        }
    }

    /// Ends this rank's sleep, from another thread, if it is armed.
    pub(crate) fn interrupt(&self) {
        self.bell.interrupt();
    }
}
