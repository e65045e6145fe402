//! Writing to a peer's ring. A message goes in the ring if it is small, else through the sender's
//! pool, and if other teams hold that for long, through the ring in chunks.

use coll_core::backend::{Event, Header, Outgoing, Posted, Tag, Ticket, Work};
use coll_core::memory::{self, Stores};
use coll_core::transfer::Remainder;

use super::SharedMemory;
use super::peers::{Outflow, Peers};
use crate::pool::{Pool, UNIT};
use crate::record::{HEADER_FROM, Kind, LINE, MAX_LEN, Record};
use crate::rendezvous::Descriptor;

/// How often a team without a slot is refused before it takes the slow way round.
pub(super) const MOST_REFUSALS: u32 = 1000;

/// How many lines ahead a writer takes from the reader's cache, at least and at most.
const LINES_AHEAD: usize = 3;
const LINES_CLAIMED: usize = 8;

impl SharedMemory {
    /// Writes a whole message into the ring, if that has room.
    ///
    /// # Safety
    /// The route must be a peer's, and the payload must be readable and fit a record.
    #[inline(always)]
    pub(super) unsafe fn write_inline(
        &mut self,
        route: usize,
        header: Header,
        data: *const u8,
        len: usize,
    ) -> bool {
        // SAFETY: as the caller promises.
        let peer = unsafe { self.peers.at(route) };
        let record = Record { kind: Kind::Inline, len };
        let (1, Some(line)) = (record.lines(), peer.writer.reserve_one()) else {
            // SAFETY: as the caller promises.
            return unsafe { self.write(Peers::index(route), record, &{ header }, data) };
        };
        let start = peer.outward.line(line);
        // SAFETY: the line is this side's until it is handed over.
        unsafe {
            memory::copy_tiny(data, start.add(record.offset()), len);
            start.add(HEADER_FROM).cast::<Header>().write(header);
        }
        peer.writer.hand_over(&peer.outward, line, 1, record.flag());
        // A later record then finds its line in this core's cache.
        memory::will_write(start.wrapping_add(LINES_AHEAD * LINE));
        self.touched.add(peer, route);
        true
    }

    /// Writes any record, if the ring has room.
    ///
    /// # Safety
    /// `carried` must be readable for what the record carries, which must fit a record.
    #[inline(never)]
    pub(super) unsafe fn write(
        &mut self,
        index: usize,
        record: Record,
        header: &Header,
        carried: *const u8,
    ) -> bool {
        let (peer, lines) = (&mut self.peers[index], record.lines());
        let Some(line) = peer.writer.reserve(&peer.outward, lines) else { return false };
        let start = peer.outward.line(line);
        // Stores take their lines from the reader one after another, and hints all at once.
        (LINES_AHEAD..lines).for_each(|nth| memory::will_write(start.wrapping_add(nth * LINE)));
        // SAFETY: the record's lines are this side's until they are published. The line that the
        // reader polls is written last, so that it changes hands once.
        unsafe {
            memory::copy(carried, start.add(record.offset()), record.carried(), Stores::Cached);
            start.add(HEADER_FROM).cast::<Header>().write(*header);
        }
        peer.writer.publish(&peer.outward, lines, record.flag());
        memory::will_read(peer.inward.line(peer.reader.line()));
        for line in peer.writer.ahead((lines + 2).clamp(LINES_AHEAD, LINES_CLAIMED)) {
            memory::will_write(peer.outward.line(line));
        }
        self.touched.add(peer, Peers::route(index));
        true
    }

    #[inline(never)]
    pub(super) unsafe fn post_large(&mut self, index: usize, message: &Outgoing) -> Posted {
        let Outgoing { header, data, len, .. } = *message;
        let peer = &mut self.peers[index];
        if peer.writer.reserve(&peer.outward, 1).is_none() {
            return Posted::Refused;
        }
        if self.zero_copy.is_on
            && let Some(posted) = self.post_zero_copy(index, message)
        {
            return posted;
        }
        let peer = &self.peers[index];
        let shared = self.latest_slot.filter(|&slot| message.repeat && !peer.held.has(slot));
        self.latest_slot = shared.or_else(|| {
            let slot = self.take_slot(&header, len)?;
            // SAFETY: the slot lies in the pool, has room, and nobody reads it yet.
            unsafe { self.filler.fill(data, self.pool_memory.add(slot * UNIT), len) };
            Some(slot)
        });
        let Some(slot) = self.latest_slot else {
            // SAFETY: the caller vouches for the payload.
            return self.post_in_chunks(index, message, unsafe { Remainder::new(data, len) });
        };
        self.pool.share(slot, &mut self.peers[index].held);
        let slot = (slot as u32).to_ne_bytes();
        // SAFETY: that is what such a record carries. Its room was reserved above.
        unsafe { self.write(index, Record { kind: Kind::Pooled, len }, &header, slot.as_ptr()) };
        Posted::Complete
    }

    fn take_slot(&mut self, header: &Header, len: usize) -> Option<usize> {
        let slot = self.pool.take(header.team(), len).or_else(|| {
            for peer in self.peers.iter_mut().filter(|peer| !peer.held.is_empty()) {
                self.pool.reclaim(&mut peer.held, peer.outward.slots_given_back());
            }
            self.pool.take(header.team(), len)
        })?;
        if self.starved.is_none_or(|team| team == header.team()) {
            (self.refusals, self.starved) = (0, None);
        }
        Some(slot)
    }

    /// A team that holds slots waits for them, since its own members will give them back. One that
    /// holds none may be waiting for a stalled team, so in the end it does without the pool.
    #[cold]
    fn post_in_chunks(&mut self, index: usize, message: &Outgoing, mut rest: Remainder) -> Posted {
        if Pool::could_hold(message.len) {
            if self.pool.held_by(message.header.team()) > 0 {
                return Posted::Refused;
            }
            self.starved = Some(message.header.team());
            if self.refusals < MOST_REFUSALS {
                self.refusals += 1;
                return Posted::Refused;
            }
        }
        let (Some(Ticket { tag, .. }), None) = (message.ticket, &self.peers[index].outflow) else {
            return Posted::Refused;
        };
        assert!(message.len <= MAX_LEN, "a fragment of {} bytes is too long", message.len);
        let record = Record { kind: Kind::Descriptor, len: message.len };
        let empty = Descriptor::default();
        // SAFETY: that is what such a record carries. Its room was reserved by `post_large`.
        unsafe { self.write(index, record, &message.header, (&raw const empty).cast()) };
        rest.detach();
        self.peers[index].outflow = Some(Box::new(Outflow { header: message.header, tag, rest }));
        self.outflows += 1;
        self.send_chunks(index);
        Posted::Lent
    }

    #[cold]
    pub(super) fn send_chunks(&mut self, index: usize) {
        let Some(mut outflow) = self.peers[index].outflow.take() else { return };
        loop {
            let chunk = outflow.rest.next(self.inline_bytes);
            let record = Record { kind: Kind::Chunk, len: chunk.len() };
            if chunk.is_empty() {
                return self.end_outflow(index, outflow.tag, true);
            }
            // SAFETY: the chunk is as long as the record says, and fits one.
            if !unsafe { self.write(index, record, &outflow.header, chunk.as_ptr().cast()) } {
                self.peers[index].outflow = Some(outflow);
                return;
            }
            outflow.rest.advance(record.len);
        }
    }

    pub(super) fn end_outflow(&mut self, index: usize, tag: Tag, delivered: bool) {
        self.outflows -= 1;
        let link = self.peers[index].link;
        self.tell(Event::Finished { link, tag, work: Work::Loan, delivered });
    }

    pub(super) fn stop_sending(&mut self, index: usize) {
        self.revoke(index, None);
        if let Some(outflow) = self.peers[index].outflow.take() {
            self.end_outflow(index, outflow.tag, false);
        }
    }
}
