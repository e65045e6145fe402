//! Sends each link's traffic to shared memory or to the network.

use std::sync::Arc;

use coll_core::backend::{Backend, Event, Link, Outgoing, Posted};
use coll_sm::SharedMemory;

use super::guarded::Guarded;
use crate::network::{Network, Reach, Watch};

/// No host has so many ranks.
const FAR: u16 = u16::MAX;

/// Shared memory numbers its links by the ranks' places in the segment, not in the job.
pub(crate) struct Router {
    pub(super) network: Guarded,
    pub(super) watch: Arc<dyn Watch>,
    /// The ranks of this host, in rising order.
    neighbours: Vec<Link>,
    /// By rank in the job, shared memory's number for the link, or `FAR`.
    places: Box<[u16]>,
    /// Which backends have accepted the latest payload: shared memory, and the network. Only
    /// those may be told that a message repeats it.
    has_payload: [bool; 2],
    network_goes_first: bool,
}

impl Router {
    /// `neighbours` are the ranks of this host, in rising order.
    pub(crate) fn new(
        name: &'static str,
        network: Box<dyn Network>,
        neighbours: &[usize],
        reach: Reach,
    ) -> Self {
        let near = if reach == Reach::BetweenHosts { neighbours } else { &[] };
        let mut places = vec![FAR; near.last().map_or(0, |last| last + 1)];
        near.iter().enumerate().for_each(|(place, &rank)| places[rank] = place as u16);
        Self {
            places: places.into(),
            watch: network.watch(),
            network: Guarded::new(name, network),
            neighbours: neighbours.iter().map(|&rank| Link(rank as u32)).collect(),
            has_payload: [false; 2],
            network_goes_first: false,
        }
    }

    pub(super) fn is_on_this_host(&self, rank: u32) -> bool {
        self.neighbours.binary_search(&Link(rank)).is_ok()
    }

    /// Shared memory's number for a link, if it carries that one.
    #[inline(always)]
    pub(super) fn near(&self, link: Link) -> Option<Link> {
        self.places
            .get(link.index())
            .filter(|&&place| place != FAR)
            .map(|&place| Link(place.into()))
    }

    /// # Safety
    /// As for [`Backend::post`].
    pub(super) unsafe fn post(
        &mut self,
        memory: &mut SharedMemory,
        mut message: Outgoing,
    ) -> Posted {
        if !message.repeat {
            self.has_payload = [false; 2];
        }
        let near = self.near(message.link);
        let has_payload = &mut self.has_payload[usize::from(near.is_none())];
        (message.link, message.repeat) = (near.unwrap_or(message.link), *has_payload);
        // SAFETY: the caller's promise is passed on.
        let posted = unsafe {
            match near {
                Some(_) => memory.post(&message),
                None => self.network.post(&message),
            }
        };
        *has_payload = posted != Posted::Refused;
        posted
    }

    /// The two take turns to go first, so that neither can keep the other waiting.
    #[inline(never)]
    pub(super) fn poll(&mut self, memory: &mut SharedMemory) -> Option<Event> {
        self.network_goes_first ^= true;
        if self.network_goes_first {
            self.network.poll().or_else(|| self.poll_near(memory))
        } else {
            self.poll_near(memory).or_else(|| self.network.poll())
        }
    }

    fn poll_near(&self, memory: &mut SharedMemory) -> Option<Event> {
        let mut event = memory.poll()?;
        let link = match &mut event {
            Event::Arrived(message) => &mut message.link,
            Event::Finished { link, .. } | Event::Closed(link, _) => link,
        };
        *link = self.neighbours[link.index()];
        Some(event)
    }

    pub(super) fn close(&mut self, memory: &mut SharedMemory, link: Link) {
        match self.near(link) {
            Some(link) => memory.close(link),
            None => {
                self.network.close(link);
                memory.sleeper().interrupt();
            }
        }
    }
}
