//! The three ways out: whole in the ring, as a zero-copy send that the peer reads, or in chunks.

use std::ptr;
use std::sync::atomic::{Ordering, fence};
use std::sync::{Arc, Weak};

use bytemuck::bytes_of;
use coll_core::backend::{Outgoing, Posted, Tag, Work};
use coll_core::transfer::{Chunk, Remainder};

use super::queue::{self, Purpose};
use super::{Common, Peer};
use crate::device::{Access, Device, Operation};
use crate::memory::Registered;
use crate::record::{Descriptor, FirstChunk, HEADER, Kind};
use crate::ring::Spot;

/// A write that ends no task, and whose completion nothing waits for.
const QUIET: (Purpose, bool) = (Purpose::Nothing, false);

/// A payload on its way through the ring in chunks.
pub(super) struct Outflow {
    pub(super) tag: Tag,
    /// Until the first chunk has gone.
    first: Option<FirstChunk>,
    rest: Remainder,
}

impl<D: Device> Peer<D> {
    /// `latest` is the registration of the last message that was accepted, if that was a zero-copy
    /// send.
    ///
    /// # Safety
    /// As for `Backend::post`.
    pub(crate) unsafe fn post(
        &mut self,
        common: &mut Common<D>,
        message: &Outgoing,
        rendezvous_bytes: usize,
        latest: &mut Weak<Registered<D>>,
    ) -> Posted {
        let &Outgoing { header, data, len, ticket, .. } = message;
        // SAFETY: the caller vouches for the payload, and an outflow goes when its task ends.
        let rest = unsafe { Remainder::new(data, len) };
        let longest = self.outward.longest().min(self.queue.staging.longest());
        let is_large = len > 0 && len >= rendezvous_bytes;
        let Some(ticket) =
            ticket.filter(|_| is_large || HEADER + len > longest.min(self.max_message))
        else {
            let purpose = ticket.map_or(Purpose::Nothing, |ticket| Purpose::Send(ticket.tag));
            let ending = (purpose, ticket.is_some_and(|ticket| ticket.last));
            if !self.write((Kind::Whole, 0), bytes_of(&header), rest.next(len), ending) {
                return Posted::Refused;
            }
            common.counters.bytes_copied += len as u64;
            common.counters.credit_messages += u64::from(ticket.is_none());
            *latest = Weak::new();
            return if ticket.is_some() { Posted::Started } else { Posted::Complete };
        };
        // A stalled team may hold every id, so a message that finds none goes in chunks.
        if is_large && let Some(send_id) = self.sends.vacant() {
            if self.room(size_of::<Descriptor>()).is_none() {
                return Posted::Refused;
            }
            let memory = latest.upgrade().filter(|_| message.repeat).or_else(|| {
                let device = &common.shared.device;
                // SAFETY: the payload outlives the zero-copy send, and the registration goes with
                // that.
                unsafe { common.registry.cover(device, data, len, Access::RemoteRead) }
            });
            if let Some(memory) = memory {
                *latest = Arc::downgrade(&memory);
                self.send_descriptor(send_id, message, &memory);
                self.sends.start(send_id, ticket.tag, memory);
                return Posted::Lent;
            }
        }
        let first = Some(FirstChunk { header, len: len as u64 });
        self.outflows.push_back(Outflow { tag: ticket.tag, first, rest });
        *latest = Weak::new();
        Posted::Lent
    }

    /// There must be room for it.
    fn send_descriptor(&mut self, send_id: usize, message: &Outgoing, memory: &Registered<D>) {
        self.latest_lease = self.latest_lease.checked_add(1).unwrap_or(1);
        let lease = if memory.is_lasting() { self.latest_lease } else { 0 };
        self.set_lease(send_id, lease);
        let (Outgoing { header, len, .. }, at) = (*message, memory.remote(message.data));
        let descriptor =
            Descriptor { header, address: at.address, len: len as u64, key: at.key, lease };
        self.write((Kind::Descriptor, send_id), bytes_of(&descriptor), &[], QUIET);
    }

    fn set_lease(&mut self, send_id: usize, lease: u32) {
        // SAFETY: the word is within the leases, and only the device shares it.
        unsafe { self.lease(send_id).write_volatile(lease) };
        // Pairs with the peer's fenced read: if that follows a read of what the user writes
        // after this, it sees this.
        fence(Ordering::SeqCst);
    }

    /// Waits for half of everything to be free, so that a doorbell sets off a chain, not a chunk.
    pub(super) fn send_chunks(&mut self, common: &mut Common<D>) {
        if self.outflows.is_empty() || !self.queue.is_half_free() || !self.outward.is_half_free() {
            return;
        }
        let most = self.outward.chunk().min(self.queue.staging.chunk()).min(self.max_message);
        while let Some(mut outflow) = self.outflows.pop_front() {
            let (kind, prefix) = match &outflow.first {
                Some(first) => (Kind::FirstChunk, bytes_of(first)),
                None => (Kind::Chunk, &[][..]),
            };
            let chunk = outflow.rest.next(most - prefix.len());
            if !self.write((kind, 0), prefix, chunk, QUIET) {
                return self.outflows.push_front(outflow);
            }
            common.counters.bytes_copied += chunk.len() as u64;
            outflow.rest.advance(chunk.len());
            if outflow.rest.is_empty() {
                common.finish(self.link, outflow.tag, Work::Loan, true);
            } else {
                self.outflows.push_front(Outflow { first: None, ..outflow });
            }
        }
    }

    /// A record's room in the staging ring and in the peer's, if both have it and an entry is free.
    fn room(&self, len: usize) -> Option<(Spot, Spot)> {
        let room = (self.queue.staging.find(len)?, self.outward.find(len)?);
        self.queue.has_room().then_some(room)
    }

    /// Stages a record and queues its write, if there is room.
    fn write(
        &mut self,
        (kind, send_id): (Kind, usize),
        prefix: &[u8],
        payload: &Chunk,
        (purpose, is_urgent): (Purpose, bool),
    ) -> bool {
        let len = prefix.len() + payload.len();
        let Some((here, there)) = self.room(len) else { return false };
        let start = self.staging.start.wrapping_add(here.offset);
        // SAFETY: the cells are within the staging ring, and no request uses them.
        unsafe {
            ptr::copy_nonoverlapping(prefix.as_ptr(), start, prefix.len());
            ptr::copy_nonoverlapping(
                payload.as_ptr(),
                start.add(prefix.len()).cast(),
                payload.len(),
            );
        }
        self.outward.take(there);
        let operation = Operation::Write(Some(self.immediate(kind, send_id)));
        self.queue.push(queue::Work {
            operation,
            local: self.staging.local(start),
            remote: self.their_ring.at(there.offset),
            len,
            spot: here,
            purpose,
            is_urgent,
        });
        true
    }

    /// Takes in the peer's answer to a zero-copy send. Says whether there was such a send.
    pub(super) fn end_zero_copy(
        &mut self,
        common: &mut Common<D>,
        send_id: usize,
        is_taken: bool,
    ) -> bool {
        let is_known = self.sends.unanswered() >> send_id & 1 == 1;
        if let Some(tag) = self.sends.answer(send_id) {
            common.finish(self.link, tag, Work::Loan, is_taken);
        }
        is_known
    }

    /// Takes back the sends under `tag`. A borrowed buffer's key goes with its last zero-copy send,
    /// so a read that is already on its way fails, and the link with it.
    pub(crate) fn revoke(&mut self, common: &mut Common<D>, tag: Tag) {
        while let Some((send_id, _)) = self.sends.revoke(Some(tag)) {
            self.set_lease(send_id, 0);
            self.signals.push_back((Kind::Revoked, send_id, None));
            common.finish(self.link, tag, Work::Loan, false);
        }
        let before = self.outflows.len();
        self.outflows.retain(|outflow| outflow.tag != tag);
        (self.outflows.len()..before)
            .for_each(|_| common.finish(self.link, tag, Work::Loan, false));
    }
}
