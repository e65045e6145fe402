//! [`Tcp`] as the engine sees it.

use std::ptr;

use coll_core::backend::{Event, Outgoing, Posted, Tag, Ticket, Work};
use coll_core::{Backend, Link, Progress};

use crate::Tcp;
use crate::input::IN_BUFFER;
use crate::peer::{Peer, Served};

/// Busy links are served this often before the others are looked at again.
const TURNS: usize = 32;

impl Tcp {
    #[inline]
    fn serve(&mut self, link: Link) -> Option<Event> {
        let peer = self.peers[link.index()].as_mut()?;
        self.turns += 1;
        let served = peer.serve(&mut self.common);
        if let Served::Idle = served {
            peer.is_queued = false;
            if peer.is_ending() && !self.ending.contains(&link) {
                self.ending.push(link);
            }
            return None;
        }
        self.queue.push_back(link);
        let Served::Arrived(message) = served else { return None };
        self.arrivals_awake = self.arrivals_awake.saturating_add(1);
        Some(Event::Arrived(message))
    }

    fn next_event(&mut self) -> Option<Event> {
        let event = self.common.events.pop_front()?;
        if let Event::Closed(link, _) = event {
            self.live.retain(|&other| other != link);
            self.ending.retain(|&other| other != link);
        }
        Some(event)
    }
}

// SAFETY: a passing payload lies in its link's buffer, which only `poll` and `hear` change, and the
// engine releases it before either. A zero-copy send or a fetch leaves its half of the link as it
// is reported or cancelled.
unsafe impl Backend for Tcp {
    /// A link has at most one fetch under way, and a send holds no queue credit.
    fn queue_depth(&self) -> u32 {
        u32::MAX
    }

    /// A message is complete once the kernel has all of it, and is borrowed until then. Nothing is
    /// accepted before the link is open.
    #[inline]
    unsafe fn post(&mut self, message: &Outgoing) -> Posted {
        let Some(peer) = &mut self.peers[message.link.index()] else {
            self.ask_for(message.link);
            return Posted::Refused;
        };
        // SAFETY: the caller's promise is passed on.
        let posted = unsafe { peer.post(&mut self.common, message) };
        // Serving a link is what puts it among those that wait for the clock.
        if posted == Posted::Refused && peer.is_ending() {
            self.enqueue(message.link);
        }
        posted
    }

    unsafe fn fetch(&mut self, link: Link, token: u64, into: *mut u8, ticket: Ticket) -> Posted {
        let (key, mut rest) = (token as usize, into);
        let is_whole = self.common.unexpected.remove(key, |arrived| {
            // SAFETY: `into` has room for the whole payload, and is not the backend's memory.
            unsafe { ptr::copy_nonoverlapping(arrived.as_ptr(), into, arrived.len()) };
            rest = into.wrapping_add(arrived.len());
        });
        if is_whole {
            return Posted::Complete;
        }
        let peer = self.peers[link.index()].as_mut();
        // SAFETY: the caller's promise is passed on.
        if !peer.is_some_and(|peer| unsafe { peer.input.redirect(key, Some((rest, ticket.tag))) }) {
            self.common.finish(link, ticket.tag, Work::Fetch, false);
        }
        Posted::Started
    }

    #[inline]
    fn release(&mut self, link: Link, token: u64) {
        if token != IN_BUFFER
            && !self.common.unexpected.remove(token as usize, |_| {})
            && let Some(peer) = &mut self.peers[link.index()]
        {
            // SAFETY: the rest goes nowhere.
            unsafe { peer.input.redirect(token as usize, None) };
        }
    }

    /// Each message has left as it was posted.
    #[inline]
    fn doorbell(&mut self) {
        self.readiness.watch.set_news(!self.common.events.is_empty());
    }

    /// Polling does all the work.
    #[inline]
    fn progress(&mut self) -> Progress {
        let has_tasks =
            |link: &Link| self.peers[link.index()].as_deref().is_some_and(Peer::has_tasks);
        let is_idle = self.common.events.is_empty() && !self.live.iter().any(has_tasks);
        if is_idle { Progress::Complete } else { Progress::Started }
    }

    /// Gives nothing only when each socket has said that it would block.
    #[inline]
    fn poll(&mut self) -> Option<Event> {
        let mut has_surveyed = false;
        loop {
            if let Some(event) = self.next_event() {
                return Some(event);
            }
            if !has_surveyed && (self.queue.is_empty() || self.turns >= TURNS) {
                has_surveyed = true;
                self.survey(self.readiness.watch.take_arming());
                continue;
            }
            let link = self.queue.pop_front()?;
            if let Some(event) = self.serve(link) {
                return Some(event);
            }
        }
    }

    fn cancel(&mut self, tag: Tag) {
        for link in &self.live {
            if let Some(peer) = &mut self.peers[link.index()] {
                peer.cancel(&mut self.common, tag);
            }
        }
    }

    fn close(&mut self, link: Link) {
        let peer = self.peers[link.index()].get_or_insert_with(|| Box::new(Peer::new(link)));
        peer.close(&mut self.common);
        self.enqueue(link);
    }
}
