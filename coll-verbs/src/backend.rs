//! [`Verbs`] as the engine sees it.

use std::sync::atomic::Ordering::Relaxed;

use coll_core::backend::{Direct, Event, Outgoing, Posted, Tag, Ticket, Work};
use coll_core::{Backend, Link, Progress};

use crate::device::Device;
use crate::links::{MOST_PAUSES, Slot};
use crate::peer::Peer;
use crate::{Verbs, errors};

// SAFETY: an arrival lies in a ring or an inflow, checked to be within it, and those stay until a
// later `poll`. A task is reported only once its reads have ended or its queue pair is destroyed,
// and its registration has gone.
unsafe impl<D: Device> Backend for Verbs<D> {
    fn queue_depth(&self) -> u32 {
        self.site.depth
    }

    /// Nothing is accepted before the link is open, so that what is accepted needs no later call.
    unsafe fn post(&mut self, message: &Outgoing) -> Posted {
        self.offer(message.link);
        self.touch(message.link);
        match &mut self.slots[message.link.index()] {
            Slot::Used(peer) if peer.is_open() => {
                let from = self.site.options.rendezvous_bytes;
                // SAFETY: the caller's promise is passed on.
                unsafe { peer.post(&mut self.common, message, from, &mut self.latest) }
            }
            _ => Posted::Refused,
        }
    }

    unsafe fn fetch(&mut self, link: Link, token: u64, into: *mut u8, ticket: Ticket) -> Posted {
        match self.touch(link) {
            // SAFETY: the caller's promise is passed on.
            Some((peer, common)) if peer.is_open() => unsafe {
                peer.fetch(common, token as usize, into, ticket.tag)
            },
            _ => Posted::Refused,
        }
    }

    fn access_progress(&self, link: Link) -> u64 {
        self.used(link).map_or(0, |peer| peer.ended_shares)
    }

    /// It waits in the peer's line until the link is open.
    unsafe fn access(&mut self, access: Direct, tag: Tag) {
        let (link, from) = (access.link, self.site.options.rendezvous_bytes);
        self.offer(link);
        match self.touch(link) {
            // SAFETY: the caller's promise is passed on.
            Some((peer, common)) if peer.is_alive() => unsafe {
                peer.begin_transfer(common, access, tag, from);
            },
            _ => self.common.finish(link, tag, Work::Loan, false),
        }
    }

    fn release(&mut self, link: Link, token: u64) {
        if let Some((peer, _)) = self.touch(link) {
            peer.release(token);
        }
    }

    fn doorbell(&mut self) {
        for nth in 0..self.touched.len() {
            let link = self.touched[nth];
            if let Slot::Used(peer) = &mut self.slots[link.index()] {
                peer.is_touched = false;
                if let Err(cause) = peer.doorbell(&mut self.common) {
                    self.fail(link, &cause);
                }
            }
        }
        self.touched.clear();
        self.common.shared.has_events.store(!self.common.news.is_empty(), Relaxed);
    }

    fn progress(&mut self) -> Progress {
        let is_idle = self.common.news.is_empty() && self.peers().all(Peer::is_idle);
        if is_idle { Progress::Complete } else { Progress::Started }
    }

    fn poll(&mut self) -> Option<Event> {
        loop {
            if let Some(event) = self.next_event() {
                return Some(event);
            }
            if !self.reap() {
                break;
            }
        }
        // A rank that never sleeps must look for itself, now and then.
        self.empty_polls = self.empty_polls.wrapping_add(1);
        if self.empty_polls == 0 {
            self.common.shared.collect_alarms();
        }
        self.heed_alarms();
        self.next_event()
    }

    /// A read cannot be called back, but it needs only the two devices. If those do not finish it
    /// soon, its queue pair is destroyed.
    fn cancel(&mut self, tag: Tag) {
        for link in self.used.clone() {
            if let Some((peer, common)) = self.touch(link) {
                peer.revoke(common, tag);
                peer.void_transfers(common, tag);
                peer.abandon(tag);
            }
        }
        self.doorbell();
        let mut pauses = 0..MOST_PAUSES;
        for link in self.used.clone() {
            while self.touch(link).is_some_and(|(peer, _)| peer.abandon(tag)) {
                if pauses.next().is_none() {
                    self.fail(link, &errors::transport("a read for a failed call did not end"));
                }
                self.common.shared.device.pause();
                self.reap_all();
            }
        }
    }

    fn close(&mut self, link: Link) {
        self.reap_all();
        self.end(link, None);
        self.common.shared.has_events.store(!self.common.news.is_empty(), Relaxed);
    }
}
