//! Reading the records in a peer's ring, and passing them.

use std::ptr::NonNull;
use std::slice;

use coll_core::backend::{Event, Header, Incoming, Peek, Peeked, Place};
use coll_core::transfer::Reassembly;
use coll_core::{Error, ErrorKind, memory};

use super::peers::{Health, Peer, Peers};
use super::{IN_CHUNKS, IN_RING, SharedMemory};
use crate::record::{HEADER_FROM, Kind, LINE, PAYLOAD_FROM, Record, Reference};
use crate::rendezvous::{Descriptor, Whereabouts};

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
        let (mut data, mut len) =
            (start.wrapping_add((LINE.wrapping_sub(record.len)) & !7).cast_const(), record.len);
        if len > LINE - PAYLOAD_FROM {
            if len >> 31 != 0 {
                let is_quiet = !self.has_news && self.outflows == 0;
                return if is_quiet { Peek::Nothing } else { Peek::Unknown };
            }
            let record = Record::from_flag(len as u32);
            let Some(payload) = self.peek_longer(Peers::index(route), start, record) else {
                return Peek::Unknown;
            };
            (data, len) = (payload.as_ptr(), record.len);
        }
        // SAFETY: the record lies within the ring, and is this side's until it is passed.
        let header = unsafe { start.add(HEADER_FROM).cast::<Header>().read() };
        Peek::Message(Peeked { header, data, len })
    }

    /// Where the payload of the next record is, if that takes more than a line and can be read at once.
    #[inline(never)]
    fn peek_longer(&self, index: usize, start: *const u8, record: Record) -> Option<NonNull<u8>> {
        let data = match record.kind {
            Kind::Inline if record.len <= self.inline_bytes => {
                // A payload starts within a line, so its length does not tell how many it touches.
                read_ahead(start.wrapping_add(LINE), record.lines() - 1);
                start.wrapping_add(record.offset())
            }
            Kind::Pooled if record.len > LINE - PAYLOAD_FROM => {
                let reference = self.next_reference(index);
                let data = self.locate(index, reference, record.len);
                let data = data.filter(|_| reference.probe().is_none())?;
                read_ahead(data, record.len.div_ceil(LINE));
                data
            }
            _ => return None,
        };
        NonNull::new(data.cast_mut())
    }

    /// What the next record carries, if it is a pooled one.
    #[inline]
    fn next_reference(&self, index: usize) -> Reference {
        let (peer, record) = (&self.peers[index], Record { kind: Kind::Pooled, len: 0 });
        let start = peer.inward.line(peer.reader.line());
        // SAFETY: it lies in the line that is this side's until it is passed, and any bits will do.
        unsafe { start.add(record.offset()).cast::<Reference>().read() }
    }

    /// Passes what [`peek_longer`](Self::peek_longer) has shown.
    #[inline(never)]
    pub(super) fn pass_peeked(&mut self, index: usize) {
        let peer = &self.peers[index];
        let record = Record::from_flag(peer.reader.value(&peer.inward));
        if record.kind == Kind::Inline && record.len <= self.inline_bytes {
            return self.pass_record(index, record.lines());
        }
        let reference = self.next_reference(index);
        if self.locate(index, reference, record.len).is_none() {
            self.break_link(index);
            return;
        }
        let token = self.accept(index, reference);
        self.release_slot(index, token);
        self.pass_record(index, 1);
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
                let reference = self.next_reference(index);
                let Some(data) = self.locate(index, reference, len) else {
                    return self.break_link(index);
                };
                if reference.probe().is_some() {
                    self.answer_probe(index, reference, (data, len));
                }
                read_ahead(data, len.div_ceil(LINE));
                self.pass_reference(index);
                (Place::Held(data), self.accept(index, reference))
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
        let Peer { inflow, resent, .. } = &mut self.peers[index];
        if record.kind == Kind::Descriptor {
            // SAFETY: that is what such a record carries.
            let descriptor = unsafe { carried.cast::<Descriptor>().read_unaligned() };
            match descriptor.whereabouts() {
                Whereabouts::Chunks => *resent = None,
                Whereabouts::Resent => *resent = Some(descriptor.send_id()),
                Whereabouts::Arena(..) | Whereabouts::Process(_) => {
                    self.pass_reference(index);
                    return self.receive_descriptor(index, header, descriptor, record.len);
                }
            }
            let Some(fresh) = Reassembly::new(record.len) else { return self.break_link(index) };
            *inflow = fresh;
        // SAFETY: `read` checked that the chunk lies within its record.
        } else if !inflow.add(unsafe { slice::from_raw_parts(carried.cast(), record.len) }) {
            return self.break_link(index);
        }
        self.pass_record(index, record.lines());
        let Peer { link, ref inflow, resent, .. } = self.peers[index];
        let whole = inflow.whole()?;
        if let Some(send_id) = resent {
            self.end_refetch(index, send_id);
            return None;
        }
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
        self.give_up_refetches(index, None);
        self.peers[index].health = Health::Closed;
        let cause = Error::new(ErrorKind::Transport, "its ring in shared memory is corrupt");
        self.tell(Event::Closed(self.peers[index].link, Some(cause)));
        None
    }
}
