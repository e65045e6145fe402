//! Messages that take one copy: the sender names a part of a block of the arena, and the receiver
//! copies from that.

use std::collections::BTreeMap;
use std::sync::Arc;

use coll_core::backend::{
    Event, Header, Incoming, Outgoing, Place, Posted, Tag, Work, suits_a_loan,
};
use coll_core::memory::{self, Stores};
use coll_core::transfer::{ZeroCopySends, ids};

use super::{SharedMemory, ZERO_COPY};
use crate::arena::{Arena, Extent, Mapping};
use crate::record::{Kind, Record};
use crate::rendezvous::{Descriptor, SEND_IDS};

/// A shorter message is not worth the wait for its answer.
const ZERO_COPY_FROM: usize = 16 << 10;
/// The most blocks of peers that stay mapped.
const MOST_VIEWS: usize = 1024;

/// The zero-copy sends to and from one peer.
struct Rendezvous {
    sends: ZeroCopySends<SEND_IDS>,
    /// What the peer's answers will read once they are all in.
    settled: u64,
    descriptors: [(Descriptor, usize); SEND_IDS],
}

#[derive(Default)]
pub(super) struct ZeroCopy {
    /// This rank has allocated, so its payloads may lie in the arena.
    pub(super) is_on: bool,
    arena: Option<Arc<Arena>>,
    /// By peer, from its first zero-copy send on.
    by_peer: BTreeMap<usize, Box<Rendezvous>>,
    views: BTreeMap<Extent, Mapping>,
}

impl ZeroCopy {
    fn rendezvous(&mut self, index: usize) -> &mut Rendezvous {
        self.by_peer.entry(index).or_insert_with(|| {
            let descriptors = [Default::default(); SEND_IDS];
            Box::new(Rendezvous { sends: ZeroCopySends::default(), settled: 0, descriptors })
        })
    }

    /// Copies from a peer's block, and says whether it could.
    ///
    /// # Safety
    /// `into` must have room for `len` bytes, and the descriptor's block must hold as many.
    unsafe fn copy(
        &mut self,
        descriptor: Descriptor,
        into: *mut u8,
        len: usize,
        stores: Stores,
    ) -> bool {
        let (Some(arena), extent) = (&self.arena, descriptor.extent()) else { return false };
        if !self.views.contains_key(&extent) && arena.has(extent) {
            if self.views.len() == MOST_VIEWS {
                self.views.clear();
            }
            match arena.map(extent) {
                Ok(view) => _ = self.views.insert(extent, view),
                Err(_) => self.views.clear(),
            }
        }
        // SAFETY: the bytes are within the view. Their owner writes them meanwhile only after
        // revoking the zero-copy send, and through a mapping of its own, as another process would.
        unsafe {
            match self.views.get(&extent) {
                Some(view) => {
                    memory::copy_racy(
                        view.start().add(descriptor.within as usize),
                        into,
                        len,
                        stores,
                    );
                    true
                }
                None => arena.read(extent.offset.saturating_add(descriptor.within), into, len),
            }
        }
    }
}

impl SharedMemory {
    /// The host's arena, where there are peers, and the system has the means for one. Large messages
    /// from this rank's blocks take one copy.
    pub fn arena(&mut self) -> Option<Arc<Arena>> {
        self.open_arena();
        self.zero_copy.is_on = self.zero_copy.arena.is_some();
        self.zero_copy.arena.clone()
    }

    fn open_arena(&mut self) {
        if let Some(file) = self.sleeper.segment.take_file().filter(|_| !self.peers.is_empty()) {
            self.zero_copy.arena =
                Some(Arc::new(Arena::new(file, self.rank, self.peers.len() + 1)));
        }
    }

    /// Starts a zero-copy send, if that is possible and pays. The ring must have room for one line.
    #[inline(never)]
    pub(super) fn post_zero_copy(&mut self, index: usize, message: &Outgoing) -> Option<Posted> {
        let Outgoing { header, data, len, .. } = *message;
        let ticket = message.ticket.filter(|_| len >= ZERO_COPY_FROM && suits_a_loan(&header))?;
        let (extent, within) = self.zero_copy.arena.as_ref()?.find(data, len)?;
        let rendezvous = self.zero_copy.rendezvous(index);
        // A stalled team may hold every id, and then the pool serves.
        let send_id = rendezvous.sends.vacant().filter(|_| len <= crate::record::MAX_LEN)?;
        rendezvous.settled ^= 1 << send_id;
        rendezvous.sends.start(send_id, ticket.tag, ());
        self.peers[index].outward.leases().renew(send_id);
        let descriptor = Descriptor::new(send_id, extent, within);
        let record = Record { kind: Kind::Descriptor, len };
        // SAFETY: that is what such a record carries.
        unsafe { self.write(index, record, &header, (&raw const descriptor).cast()) };
        self.outflows += 1;
        self.latest_slot = None;
        Some(Posted::Lent)
    }

    /// Takes in a descriptor, whose record has been passed.
    pub(super) fn receive_descriptor(
        &mut self,
        index: usize,
        header: Header,
        descriptor: Descriptor,
        len: usize,
    ) -> Option<Event> {
        if descriptor.within.checked_add(len as u64).is_none_or(|end| end > descriptor.block_len) {
            return self.break_link(index);
        }
        self.open_arena();
        self.zero_copy.rendezvous(index).descriptors[descriptor.send_id()] = (descriptor, len);
        let (link, token) = (self.peers[index].link, ZERO_COPY | descriptor.send_id() as u64);
        Some(Event::Arrived(Incoming { link, header, len, place: Place::Remote, token }))
    }

    /// # Safety
    /// `into` must have room for the zero-copy send's payload.
    pub(super) unsafe fn fetch_zero_copy(
        &mut self,
        index: usize,
        token: u64,
        (into, stores): (*mut u8, Stores),
        tag: Tag,
    ) -> Posted {
        let (send_id, channel) = (token as usize % SEND_IDS, self.peers[index].inward);
        let (descriptor, len) = self.zero_copy.rendezvous(index).descriptors[send_id];
        // SAFETY: the caller vouches for the room, and `receive_descriptor` has checked the
        // descriptor.
        let copy = || unsafe { self.zero_copy.copy(descriptor, into, len, stores) };
        let is_good = channel.leases().read(send_id, copy);
        self.answer(index, token, is_good);
        if is_good {
            return Posted::Complete;
        }
        let link = self.peers[index].link;
        self.tell(Event::Finished { link, tag, work: Work::Fetch, delivered: false });
        Posted::Started
    }

    #[inline(never)]
    pub(super) fn answer(&mut self, index: usize, token: u64, is_taken: bool) {
        self.peers[index].inward.leases().answer(token as usize % SEND_IDS, is_taken);
        self.touch(index);
    }

    /// Reports the zero-copy sends that a peer has answered.
    pub(super) fn collect_answers(&mut self, index: usize) {
        let rendezvous = self.zero_copy.by_peer.get(&index);
        let Some(rendezvous) = rendezvous.filter(|it| it.sends.unanswered() != 0) else { return };
        let (answered, declined) = self.peers[index].outward.leases().answers();
        for send_id in ids(rendezvous.sends.unanswered() & !(rendezvous.settled ^ answered)) {
            if let Some(tag) = self.zero_copy.rendezvous(index).sends.answer(send_id) {
                self.end_outflow(index, tag, declined >> send_id & 1 == 0);
            }
        }
    }

    /// Takes back the zero-copy sends to a peer that are under `tag`, or all.
    pub(super) fn revoke(&mut self, index: usize, tag: Option<Tag>) {
        self.collect_answers(index);
        while let Some(rendezvous) = self.zero_copy.by_peer.get_mut(&index)
            && let Some((send_id, tag)) = rendezvous.sends.revoke(tag)
        {
            self.peers[index].outward.leases().revoke(send_id);
            self.end_outflow(index, tag, false);
        }
    }
}
