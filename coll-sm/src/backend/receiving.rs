//! Reading the records in a peer's ring, and passing them.

use std::slice;

use coll_core::backend::{Event, Header, Incoming, Peek, Peeked, Place};
use coll_core::transfer::Reassembly;
use coll_core::{Error, ErrorKind, memory};

use super::peers::{Health, Peer};
use super::{IN_CHUNKS, IN_RING, SharedMemory};
use crate::pool::{UNIT, UNITS};
use crate::record::{HEADER_FROM, Kind, LINE, Record};
use crate::rendezvous::Descriptor;

/// Starts on a payload's cache misses while the engine finds out what it is for.
#[inline(never)]
fn read_ahead(start: *const u8, lines: usize) {
    (0..lines.min(32)).for_each(|nth| memory::will_read(start.wrapping_add(nth * LINE)));
}

/// A record's header, and where the bytes that it carries start.
///
/// # Safety
/// The record must lie at `start`, within the ring, and must not have been passed.
#[inline(always)]
unsafe fn contents(start: *const u8, record: Record) -> (Header, *const u8) {
    // SAFETY: as the caller promises.
    unsafe { (start.add(HEADER_FROM).cast::<Header>().read(), start.add(record.offset())) }
}

impl SharedMemory {
    /// Shows the next record from a peer, if that holds a whole message.
    ///
    /// # Safety
    /// The route must be a peer's.
    #[inline(always)]
    pub(super) unsafe fn peek_inline(&mut self, route: usize) -> Peek {
        // SAFETY: as the caller promises.
        let peer = unsafe { self.peers.at(route) };
        let start = peer.inward.line(peer.reader.line());
        // An inline record's value is its length, and any other's is longer.
        let record = Record { kind: Kind::Inline, len: peer.reader.value(&peer.inward) as usize };
        if record.lines() > 1 {
            if record.len > self.inline_bytes {
                let is_quiet = record.len >> 31 != 0 && !self.has_news && self.outflows == 0;
                return if is_quiet { Peek::Nothing } else { Peek::Unknown };
            }
            read_ahead(start.wrapping_add(LINE), record.lines() - 1);
        }
        // SAFETY: the record lies within the ring, and is this side's until it is passed.
        let (header, data) = unsafe { contents(start, record) };
        Peek::Message(Peeked { header, data, len: record.len })
    }

    /// Reads the record that has come from a peer. Lengths in it are not trusted.
    #[inline(always)]
    pub(super) fn read(&mut self, index: usize, line: usize, record: Record) -> Option<Event> {
        let peer = &self.peers[index];
        if record.carried() > self.inline_bytes {
            return self.break_link(index);
        }
        let start = peer.inward.line(line);
        // SAFETY: the record lies within the ring, and is this side's until it is passed.
        let (header, carried) = unsafe { contents(start, record) };
        let (link, len) = (peer.link, record.len);
        let (place, token) = match record.kind {
            Kind::Inline => {
                if record.lines() > 1 {
                    read_ahead(start.wrapping_add(LINE), record.lines() - 1);
                }
                (Place::Passing(carried), IN_RING | record.lines() as u64)
            }
            Kind::Pooled => {
                // SAFETY: as above.
                let slot = unsafe { carried.cast::<u32>().read() } as usize;
                if slot >= UNITS || len > (UNITS - slot) * UNIT {
                    return self.break_link(index);
                }
                let place = Place::Held(peer.pool.wrapping_add(slot * UNIT));
                read_ahead(peer.pool.wrapping_add(slot * UNIT), len.div_ceil(LINE));
                self.pass_reference(index);
                (place, slot as u64)
            }
            Kind::Descriptor | Kind::Chunk => {
                return self.read_chunk(index, record, header, carried);
            }
        };
        Some(Event::Arrived(Incoming { link, header, len, place, token }))
    }

    #[cold]
    fn read_chunk(
        &mut self,
        index: usize,
        record: Record,
        header: Header,
        carried: *const u8,
    ) -> Option<Event> {
        let inflow = &mut self.peers[index].inflow;
        if record.kind == Kind::Descriptor {
            // SAFETY: that is what such a record carries.
            let descriptor = unsafe { carried.cast::<Descriptor>().read_unaligned() };
            if descriptor.is_zero_copy() {
                self.pass_reference(index);
                return self.receive_descriptor(index, header, descriptor, record.len);
            }
            let Some(fresh) = Reassembly::new(record.len) else { return self.break_link(index) };
            *inflow = fresh;
        // SAFETY: `read` checked that the chunk lies within its record.
        } else if !inflow.add(unsafe { slice::from_raw_parts(carried.cast(), record.len) }) {
            return self.break_link(index);
        }
        self.pass_record(index, record.lines());
        let Peer { link, ref inflow, .. } = self.peers[index];
        let whole = inflow.whole()?;
        let place = Place::Passing(whole.as_ptr().cast());
        Some(Event::Arrived(Incoming { link, header, len: whole.len(), place, token: IN_CHUNKS }))
    }

    #[inline(always)]
    pub(super) fn pass_record(&mut self, index: usize, lines: usize) {
        let peer = &mut self.peers[index];
        if peer.reader.advance(&peer.inward, lines) {
            self.touch(index);
        }
    }

    /// Passes a record whose payload lies elsewhere. The next one's miss overlaps the payload's copy.
    #[inline(always)]
    fn pass_reference(&mut self, index: usize) {
        self.pass_record(index, 1);
        let peer = &self.peers[index];
        memory::will_read(peer.inward.line(peer.reader.line()));
    }

    #[cold]
    pub(super) fn break_link(&mut self, index: usize) -> Option<Event> {
        self.stop_sending(index);
        self.peers[index].health = Health::Closed;
        let cause = Error::new(ErrorKind::Transport, "its ring in shared memory is corrupt");
        self.tell(Event::Closed(self.peers[index].link, Some(cause)));
        None
    }
}
