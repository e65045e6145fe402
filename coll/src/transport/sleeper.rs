//! One sleep for shared memory and the network together.

use std::sync::Arc;
use std::time::Duration;

use crate::network::Watch;

/// Lets one thread of a rank sleep until a peer has something for it. It needs no lock.
#[derive(Clone)]
pub(crate) struct Sleeper {
    bell: coll_sm::Sleeper,
    watch: Option<Arc<dyn Watch>>,
}

impl Sleeper {
    pub(super) fn new(bell: coll_sm::Sleeper, watch: Option<Arc<dyn Watch>>) -> Self {
        Self { bell, watch }
    }

    /// From now on, whatever a peer sends or gives back ends the next sleep.
    pub(crate) fn arm(&self) {
        self.bell.arm();
        self.watch.iter().for_each(|watch| watch.arm());
    }

    /// Spares the peers the cost of waking this rank.
    pub(crate) fn disarm(&self) {
        self.bell.disarm();
    }

    /// Sleeps until woken since `arm`, or for `limit`, or for less.
    pub(crate) fn sleep(&self, limit: Duration) {
        match &self.watch {
            None => self.bell.sleep(limit),
            Some(watch) if watch.has_news() => {}
            Some(watch) => {
                self.bell.sleep_watching(&watch.descriptors(), limit);
                watch.acknowledge();
            }
        }
    }

    /// Ends this rank's sleep, from another thread, if it is armed.
    pub(crate) fn interrupt(&self) {
        self.bell.interrupt();
    }
}
