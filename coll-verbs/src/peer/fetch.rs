//! Reading a peer's zero-copy send: straight into place, or where that cannot be registered, by way
//! of the staging ring.

use std::ptr;
use std::sync::Arc;

use coll_core::backend::{Posted, Tag};

use super::queue::{Purpose, Work};
use super::{Common, Peer};
use crate::device::{Access, Device, Keyed, Operation};
use crate::memory::Registered;
use crate::record::{Kind, SEND_IDS};
use crate::ring::Spot;

pub(super) struct Fetch<D: Device> {
    pub(super) tag: Tag,
    send_id: usize,
    from: Keyed,
    into: *mut u8,
    memory: Option<Arc<Registered<D>>>,
    len: usize,
    /// The bytes for which there are reads.
    issued: usize,
    lease: u32,
    /// The lease has yet to be read.
    must_check: bool,
    outstanding: u32,
    /// One side or the other has given it up.
    is_void: bool,
}

impl<D: Device> Fetch<D> {
    fn wants_read(&self) -> bool {
        !self.is_void && (self.issued < self.len || self.must_check)
    }
}

impl<D: Device> Peer<D> {
    /// # Safety
    /// As for `Backend::fetch`.
    pub(crate) unsafe fn fetch(
        &mut self,
        common: &mut Common<D>,
        send_id: usize,
        into: *mut u8,
        tag: Tag,
    ) -> Posted {
        let (descriptor, stands) =
            self.descriptors[send_id].take().expect("a token is given back once");
        let (len, device) = (descriptor.len as usize, &common.shared.device);
        // SAFETY: `into` has room, and outlives the fetch, with which the registration goes.
        let cover = || unsafe { common.registry.cover(device, into, len, Access::LocalWrite) };
        self.fetches.push(Fetch {
            tag,
            send_id,
            from: Keyed { address: descriptor.address, key: descriptor.key },
            into,
            memory: stands.then(cover).flatten(),
            len,
            issued: 0,
            lease: descriptor.lease,
            must_check: descriptor.lease != 0,
            outstanding: 0,
            is_void: !stands,
        });
        self.end_fetches();
        Posted::Started
    }

    pub(super) fn is_fetching(&self, send_id: usize) -> bool {
        self.fetches.iter().any(|fetch| fetch.send_id == send_id)
    }

    pub(super) fn issue_reads(&mut self) {
        while self.read_credits > 0
            && self.queue.has_room()
            && let Some(nth) = self.fetches.iter().position(Fetch::wants_read)
            && let Some(read) = self.next_read(nth)
        {
            self.queue.push(read);
            self.fetches[nth].outstanding += 1;
            self.read_credits -= 1;
        }
    }

    fn next_read(&mut self, nth: usize) -> Option<Work> {
        let copy = self.leases.local(self.lease(SEND_IDS + self.fetches[nth].send_id).cast());
        let fetch = &mut self.fetches[nth];
        let (send_id, offset) = (fetch.send_id, fetch.issued);
        let mut read = Work {
            operation: Operation::Read { fenced: offset == fetch.len },
            local: copy,
            remote: fetch.from.at(offset),
            len: (fetch.len - offset).min(self.max_message),
            spot: Spot::default(),
            purpose: Purpose::Read(send_id),
            is_urgent: true,
        };
        if offset == fetch.len {
            fetch.must_check = false;
            let len = size_of::<u32>();
            return Some(Work { remote: self.their_leases.at(send_id * len), len, ..read });
        }
        if let Some(memory) = &fetch.memory {
            read.local = memory.local(fetch.into).at(offset);
        } else {
            read.len = read.len.min(self.queue.staging.chunk());
            read.spot = self.queue.staging.find(read.len)?;
            read.local = self.staging.local(self.staging.start).at(read.spot.offset);
            read.purpose = Purpose::Bounce { send_id, offset, len: read.len };
        }
        fetch.issued += read.len;
        Some(read)
    }

    pub(super) fn end_bounce(&mut self, send_id: usize, spot: Spot, offset: usize, len: usize) {
        if let Some(fetch) = self.fetches.iter().find(|fetch| fetch.send_id == send_id) {
            // SAFETY: the read has ended, its cells are not reused yet, and the fetch is not over.
            unsafe {
                let from = self.staging.start.add(spot.offset);
                ptr::copy_nonoverlapping(from, fetch.into.add(offset), len);
            }
        }
        self.end_read(send_id);
    }

    pub(super) fn end_read(&mut self, send_id: usize) {
        self.read_credits += 1;
        if let Some(fetch) = self.fetches.iter_mut().find(|fetch| fetch.send_id == send_id) {
            fetch.outstanding -= 1;
        }
        self.end_fetches();
    }

    /// Lets go of the buffers that the device has finished with, and lines up the answers.
    fn end_fetches(&mut self) {
        let is_over = |fetch: &Fetch<D>| fetch.outstanding == 0 && !fetch.wants_read();
        while let Some(nth) = self.fetches.iter().position(is_over) {
            let Fetch { tag, send_id, lease, is_void, .. } = self.fetches.remove(nth);
            // SAFETY: the word is within the leases, and no read into it is outstanding.
            let seen = unsafe { self.lease(SEND_IDS + send_id).read_volatile() };
            let is_good = !is_void && (lease == 0 || seen == lease);
            let kind = if is_good { Kind::Taken } else { Kind::Declined };
            self.signals.push_back((kind, send_id, Some(tag)));
        }
    }

    /// The peer has taken a zero-copy send back.
    pub(super) fn withdraw(&mut self, send_id: usize) {
        if let Some((_, stands)) = &mut self.descriptors[send_id] {
            *stands = false;
        }
        self.void(|fetch| fetch.send_id == send_id);
    }

    /// Starts no more reads under `tag`. Says whether some are still outstanding.
    pub(crate) fn abandon(&mut self, tag: Tag) -> bool {
        self.void(|fetch| fetch.tag == tag);
        self.fetches.iter().any(|fetch| fetch.tag == tag) || self.is_transferring(tag)
    }

    fn void(&mut self, is_meant: impl Fn(&Fetch<D>) -> bool) {
        self.fetches.iter_mut().for_each(|fetch| fetch.is_void |= is_meant(fetch));
        self.end_fetches();
    }
}
