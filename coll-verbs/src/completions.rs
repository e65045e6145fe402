//! Turning the device's completions and alarms into the engine's events.

use coll_core::Link;
use coll_core::backend::Event;

use crate::device::{Completion, Device};
use crate::links::Slot;
use crate::peer::{News, RECEIVE};
use crate::{Verbs, errors};

/// The most completions in one call of the device.
const BATCH: usize = 16;

impl<D: Device> Verbs<D> {
    /// Takes in a batch from each completion queue. Says whether there was anything.
    pub(crate) fn reap(&mut self) -> bool {
        let mut failures = Vec::new();
        let found = self.reap_batches(&mut failures);
        if !failures.is_empty() {
            // The cause may come after flushes, or only as an asynchronous event.
            while self.reap_batches(&mut failures) {}
            for &(link, status) in failures.iter().filter(|failure| failure.1 != errors::FLUSHED) {
                self.fail(link, &errors::completion(status));
            }
            self.common.shared.collect_alarms();
            self.heed_alarms();
            failures.dedup();
            failures
                .iter()
                .for_each(|&(link, status)| self.fail(link, &errors::completion(status)));
        }
        found
    }

    /// Ends, since no peer can write without credits, and none go back meanwhile.
    pub(crate) fn reap_all(&mut self) {
        while self.reap() {}
    }

    fn reap_batches(&mut self, failures: &mut Vec<(Link, u32)>) -> bool {
        let (mut batch, mut found) = ([Completion::default(); BATCH], false);
        for nth in 0..self.completions.len() {
            let polled = self.common.shared.device.poll(&mut self.completions[nth], &mut batch);
            let count = polled.unwrap_or_else(|cause| {
                let cause = errors::failed("poll a completion queue", &cause);
                self.used.clone().into_iter().for_each(|link| self.fail(link, &cause));
                0
            });
            found |= count > 0;
            for done in &batch[..count] {
                let (link, serial) = (Link((done.id >> 32) as u32), done.id as u32);
                let Some((peer, common)) = self.touch(link) else { continue };
                let outcome = match (done.status, serial) {
                    _ if !peer.is_alive() => continue,
                    (0, RECEIVE) => peer.receive(common, done),
                    (0, _) => peer.retire(common, serial),
                    (status, _) => {
                        failures.push((link, status));
                        continue;
                    }
                };
                outcome.unwrap_or_else(|cause| self.fail(link, &cause));
            }
        }
        found
    }

    pub(crate) fn heed_alarms(&mut self) {
        for alarm in self.common.shared.take_alarms() {
            let Some(cause) = errors::alarm(alarm) else { continue };
            // What had arrived still counts, and a completion's status says more.
            self.reap_all();
            for link in self.used.clone() {
                if let Slot::Used(peer) = &self.slots[link.index()]
                    && alarm.queue_pair.is_none_or(|number| number == peer.number)
                {
                    self.fail(link, &cause);
                }
            }
        }
    }

    pub(crate) fn next_event(&mut self) -> Option<Event> {
        loop {
            match self.common.news.pop_front()? {
                News::Finished { link, tag, work, delivered } => {
                    return Some(Event::Finished { link, tag, work, delivered });
                }
                News::Written(link, immediate, spot, len) => {
                    let Some((peer, common)) = self.touch(link) else { continue };
                    match peer.read(common, immediate, spot, len) {
                        Ok(Some(message)) => return Some(Event::Arrived(message)),
                        Ok(None) => {}
                        Err(cause) => self.fail(link, &cause),
                    }
                }
                News::Ended(link, cause) => {
                    self.slots[link.index()] = Slot::Ended;
                    self.used.retain(|&used| used != link);
                    return Some(Event::Closed(link, cause));
                }
            }
        }
    }
}
