//! The three ways out: whole in the ring, as a loan that the peer reads, or in pieces.

use std::sync::atomic::{Ordering, fence};
use std::sync::{Arc, Weak};
use std::{mem, ptr};

use bytemuck::bytes_of;
use coll_core::backend::{Outgoing, Posted, Tag, Work};

use super::queue::{self, Purpose};
use super::{Common, Peer};
use crate::device::{Access, Device, Operation};
use crate::memory::Registered;
use crate::record::{Advert, HEADER, Kind, Opening};
use crate::ring::Spot;

pub(super) enum Loan<D: Device> {
    Free,
    Out(Tag, #[expect(dead_code, reason = "keeps the key valid")] Arc<Registered<D>>),
    /// Cancelled. Its number is not used again until the peer has answered.
    Revoked,
}

/// A payload on its way through the ring in pieces.
pub(super) struct Outflow {
    pub(super) tag: Tag,
    /// Until the first piece has gone.
    opening: Option<Opening>,
    rest: *const u8,
    len: usize,
}

/// A record's room in the staging ring, and in the peer's.
#[derive(Clone, Copy)]
struct Room(Spot, Spot);

impl<D: Device> Peer<D> {
    /// `latest` is the registration of the last message that was accepted, if that was a loan.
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
        let longest = self.outward.longest().min(self.queue.staging.longest());
        let is_large = len > 0 && len >= rendezvous_bytes;
        let Some(ticket) =
            ticket.filter(|_| is_large || HEADER + len > longest.min(self.max_message))
        else {
            let Some(room) = self.room(HEADER + len) else { return Posted::Refused };
            let purpose = ticket.map_or(Purpose::Nothing, |ticket| Purpose::Send(ticket.tag));
            let ending = (purpose, ticket.is_some_and(|ticket| ticket.last));
            // SAFETY: the caller vouches for the payload, and the room is for all of it.
            unsafe { self.write(room, (Kind::Whole, 0), bytes_of(&header), (data, len), ending) };
            common.counters.bytes_copied += len as u64;
            common.counters.credit_messages += u64::from(ticket.is_none());
            *latest = Weak::new();
            return if ticket.is_some() { Posted::Started } else { Posted::Complete };
        };
        // A stalled team may hold every loan, so a message that finds none goes in pieces.
        if is_large && let Some(loan) = self.loans.iter().position(|l| matches!(l, Loan::Free)) {
            let Some(room) = self.room(size_of::<Advert>()) else { return Posted::Refused };
            let memory = latest.upgrade().filter(|_| message.repeat).or_else(|| {
                let device = &common.shared.device;
                // SAFETY: the payload outlives the loan, and the registration goes with that.
                unsafe { common.registry.cover(device, data, len, Access::RemoteRead) }
            });
            if let Some(memory) = memory {
                *latest = Arc::downgrade(&memory);
                self.advertise(room, loan, message, &memory);
                self.loans[loan] = Loan::Out(ticket.tag, memory);
                self.lent += 1;
                return Posted::Lent;
            }
        }
        let opening = Some(Opening { header, len: len as u64 });
        self.outflows.push_back(Outflow { tag: ticket.tag, opening, rest: data, len });
        *latest = Weak::new();
        Posted::Lent
    }

    fn advertise(&mut self, room: Room, loan: usize, message: &Outgoing, memory: &Registered<D>) {
        self.latest_lease = self.latest_lease.checked_add(1).unwrap_or(1);
        let lease = if memory.is_lasting() { self.latest_lease } else { 0 };
        self.set_lease(loan, lease);
        let (Outgoing { header, len, .. }, at) = (*message, memory.remote(message.data));
        let advert = Advert { header, address: at.address, len: len as u64, key: at.key, lease };
        let (nothing, ending) = ((ptr::dangling(), 0), (Purpose::Nothing, false));
        // SAFETY: there is no payload, and the room is for an advert.
        unsafe { self.write(room, (Kind::Advert, loan), bytes_of(&advert), nothing, ending) };
    }

    fn set_lease(&mut self, loan: usize, lease: u32) {
        // SAFETY: the word is within the leases, and only the device shares it.
        unsafe { self.lease(loan).write_volatile(lease) };
        // Pairs with the peer's fenced read: if that follows a read of what the user writes
        // after this, it sees this.
        fence(Ordering::SeqCst);
    }

    /// Waits for half of everything to be free, so that a doorbell sets off a chain, not a piece.
    pub(super) fn send_pieces(&mut self, common: &mut Common<D>) {
        if self.outflows.is_empty() || !self.queue.is_half_free() || !self.outward.is_half_free() {
            return;
        }
        let piece = self.outward.piece().min(self.queue.staging.piece()).min(self.max_message);
        while let Some(&Outflow { tag, opening, rest, len }) = self.outflows.front() {
            let (kind, prefix) = match &opening {
                Some(opening) => (Kind::Opening, bytes_of(opening)),
                None => (Kind::Piece, &[][..]),
            };
            let taken = len.min(piece - prefix.len());
            let Some(room) = self.room(prefix.len() + taken) else { return };
            // SAFETY: the payload is lent until it is reported or cancelled, and the room fits.
            unsafe {
                self.write(room, (kind, 0), prefix, (rest, taken), (Purpose::Nothing, false))
            };
            common.counters.bytes_copied += taken as u64;
            self.outflows[0] =
                Outflow { tag, opening: None, rest: rest.wrapping_add(taken), len: len - taken };
            if taken == len {
                self.outflows.pop_front();
                common.finish(self.link, tag, Work::Loan, true);
            }
        }
    }

    /// An entry, staging cells and slot credits, all or none.
    fn room(&self, len: usize) -> Option<Room> {
        let room = Room(self.queue.staging.find(len)?, self.outward.find(len)?);
        self.queue.has_room().then_some(room)
    }

    /// # Safety
    /// The payload must be readable, and `room` just found for it and the prefix.
    unsafe fn write(
        &mut self,
        Room(here, there): Room,
        (kind, loan): (Kind, usize),
        prefix: &[u8],
        (data, len): (*const u8, usize),
        (purpose, is_urgent): (Purpose, bool),
    ) {
        let start = self.staging.start.wrapping_add(here.offset);
        // SAFETY: the cells are within the staging ring, and no request uses them.
        unsafe {
            ptr::copy_nonoverlapping(prefix.as_ptr(), start, prefix.len());
            ptr::copy_nonoverlapping(data, start.add(prefix.len()), len);
        }
        self.outward.take(there);
        let operation = Operation::Write(Some(self.immediate(kind, loan)));
        self.queue.push(queue::Work {
            operation,
            local: self.staging.local(start),
            remote: self.their_ring.at(there.offset),
            len: prefix.len() + len,
            spot: here,
            purpose,
            is_urgent,
        });
    }

    /// Takes in the peer's answer to a loan. Says whether there was such a loan.
    pub(super) fn end_loan(&mut self, common: &mut Common<D>, loan: usize, is_taken: bool) -> bool {
        match mem::replace(&mut self.loans[loan], Loan::Free) {
            Loan::Out(tag, _) => {
                self.lent -= 1;
                common.finish(self.link, tag, Work::Loan, is_taken);
            }
            Loan::Revoked => {}
            Loan::Free => return false,
        }
        true
    }

    /// Takes back all that is lent under `tag`. A borrowed buffer's key goes with its last loan, so
    /// a read that is already on its way fails, and the link with it.
    pub(crate) fn revoke(&mut self, common: &mut Common<D>, tag: Tag) {
        for loan in 0..self.loans.len() {
            if matches!(self.loans[loan], Loan::Out(lent, _) if lent == tag) {
                self.loans[loan] = Loan::Revoked;
                self.lent -= 1;
                self.set_lease(loan, 0);
                self.signals.push_back((Kind::Revoked, loan, None));
                common.finish(self.link, tag, Work::Loan, false);
            }
        }
        let before = self.outflows.len();
        self.outflows.retain(|outflow| outflow.tag != tag);
        (self.outflows.len()..before)
            .for_each(|_| common.finish(self.link, tag, Work::Loan, false));
    }
}
