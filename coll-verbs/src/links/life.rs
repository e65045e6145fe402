//! The life of a link, from its out-of-band handshake to its end.

use std::mem;

use coll_core::{Error, Link, Result};

use super::{Slot, Verbs};
use crate::device::Device;
use crate::errors;
use crate::handshake::OutOfBand;
use crate::peer::{News, Peer, Stage};

/// The most queue pairs on one completion queue. More queues are made as peers connect.
const PAIRS_ON_A_QUEUE: u32 = 16;

impl<D: Device> Verbs<D> {
    /// Makes and drops all that a first peer takes, since queues count as locked memory too.
    pub(super) fn rehearse(&self) -> Result<()> {
        let (queue, _) = self.make_queue()?;
        Peer::new(&self.common.shared.device, &self.site, &queue, Link(self.rank as u32)).map(drop)
    }

    /// Whether there are out-of-band messages to carry.
    #[inline]
    pub fn has_letters(&self) -> bool {
        !self.out_of_band.is_empty()
    }

    /// The out-of-band messages for other ranks' backends, each with the link to its receiver.
    pub fn take_letters(&mut self) -> Vec<(Link, Vec<u8>)> {
        mem::take(&mut self.out_of_band)
    }

    /// Takes in an out-of-band message, and does all that it asks. A failure ends the link. The
    /// owner must then wake the rank, if that sleeps.
    pub fn hear(&mut self, link: Link, message: &[u8]) {
        if link.index() >= self.slots.len() || link.index() == self.rank {
            return;
        }
        match OutOfBand::from_bytes(message) {
            Some(OutOfBand::RankInfo(info)) => {
                self.offer(link);
                if let Slot::Used(peer) = &mut self.slots[link.index()] {
                    match peer.connect(&self.common.shared.device, &self.site, &info) {
                        Ok(()) => self.out_of_band.push((link, OutOfBand::Ready.to_bytes())),
                        Err(cause) => self.fail(link, &cause),
                    }
                }
            }
            Some(OutOfBand::Ready) => match &mut self.slots[link.index()] {
                Slot::Used(peer) if peer.stage != Stage::Offered => {
                    peer.stage = Stage::Open;
                    self.touch(link);
                }
                _ => self.fail(link, &errors::transport("the handshake is out of order")),
            },
            Some(OutOfBand::Broken(why)) => {
                self.reap_all();
                self.end(link, Some(errors::transport(why)));
            }
            None => self.fail(link, &errors::transport("the handshake makes no sense")),
        }
    }

    /// Begins the handshake, unless it has begun.
    pub(crate) fn offer(&mut self, link: Link) {
        if let Slot::Unused = self.slots[link.index()]
            && let Err(cause) = self.make_peer(link)
        {
            self.fail(link, &cause);
        }
    }

    /// The next completion queue, and how many queue pairs it has room for.
    fn make_queue(&self) -> Result<(D::Completions, u32)> {
        let each = self.site.completions();
        let unused = self.slots.len() as u32 - 1 - self.common.counters.queue_pairs as u32;
        let pairs = (self.site.choice.limits.completions / each).min(unused);
        let pairs = pairs.clamp(1, PAIRS_ON_A_QUEUE);
        let queue = (self.common.shared.device.create_completions(pairs * each))
            .map_err(|cause| errors::failed("create a completion queue", &cause))?;
        Ok((queue, pairs))
    }

    fn make_peer(&mut self, link: Link) -> Result<()> {
        if self.vacancies == 0 {
            let (queue, pairs) = self.make_queue()?;
            self.completions.push(queue);
            self.vacancies = pairs;
        }
        let queue = &self.completions[self.completions.len() - 1];
        self.vacancies -= 1;
        let (peer, info) = Peer::new(&self.common.shared.device, &self.site, queue, link)?;
        self.common.counters.queue_pairs += 1;
        self.slots[link.index()] = Slot::Used(Box::new(peer));
        self.used.push(link);
        self.out_of_band.push((link, OutOfBand::RankInfo(info).to_bytes()));
        Ok(())
    }

    /// Ends a link for a cause found here, and tells the peer.
    #[cold]
    pub(crate) fn fail(&mut self, link: Link, cause: &Error) {
        let (rank, peer, device) = (self.rank, link.0, &self.site.choice.device);
        let why = format!("RDMA from rank {rank} ({device}) to rank {peer} failed: {cause}");
        if self.end(link, Some(Error::new(cause.kind(), why.clone()))) {
            self.out_of_band.push((link, OutOfBand::Broken(why).to_bytes()));
        }
    }

    /// Says whether the link had not ended before.
    pub(crate) fn end(&mut self, link: Link, cause: Option<Error>) -> bool {
        // An error goes before the tasks that it fails, so that their calls can name it.
        let tasks_from = self.common.news.len();
        match &mut self.slots[link.index()] {
            Slot::Used(peer) if peer.is_alive() => peer.end(&mut self.common),
            slot @ Slot::Unused => *slot = Slot::Ended,
            _ => return false,
        }
        let place = if cause.is_some() { tasks_from } else { self.common.news.len() };
        self.common.news.insert(place, News::Ended(link, cause));
        true
    }
}
