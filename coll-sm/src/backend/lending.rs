//! Messages that take one copy: the sender lends a part of a block of the arena, and the receiver
//! copies from that.

use std::collections::BTreeMap;
use std::sync::Arc;

use coll_core::backend::{
    Event, Header, Incoming, Outgoing, Place, Posted, Tag, Work, suits_a_loan,
};
use coll_core::memory::{self, Stores};
use coll_core::transfer::{ZeroCopySends, ids};

use super::{ON_LOAN, SharedMemory};
use crate::arena::{Arena, Extent, Mapping};
use crate::record::{Kind, Record};
use crate::rendezvous::{Advert, LOANS};

/// A shorter message is not worth the wait for its answer.
const LEND_FROM: usize = 16 << 10;
/// The most blocks of peers that stay mapped.
const MOST_VIEWS: usize = 1024;

/// The loans to and from one peer.
struct Account {
    sends: ZeroCopySends<LOANS>,
    /// What the peer's answers will read once they are all in.
    settled: u64,
    borrowed: [(Advert, usize); LOANS],
}

#[derive(Default)]
pub(super) struct Lending {
    /// This rank has allocated, so its payloads may lie in the arena.
    pub(super) is_on: bool,
    arena: Option<Arc<Arena>>,
    /// By peer, from its first loan on.
    accounts: BTreeMap<usize, Box<Account>>,
    views: BTreeMap<Extent, Mapping>,
}

impl Lending {
    fn account(&mut self, index: usize) -> &mut Account {
        self.accounts.entry(index).or_insert_with(|| {
            let borrowed = [Default::default(); LOANS];
            Box::new(Account { sends: ZeroCopySends::default(), settled: 0, borrowed })
        })
    }

    /// Copies from a peer's block, and says whether it could.
    ///
    /// # Safety
    /// `into` must have room for `len` bytes, and the advert's block must hold as many.
    unsafe fn copy(&mut self, advert: Advert, into: *mut u8, len: usize, stores: Stores) -> bool {
        let (Some(arena), extent) = (&self.arena, advert.extent()) else { return false };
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
        // revoking the loan, and through a mapping of its own, as another process would.
        unsafe {
            match self.views.get(&extent) {
                Some(view) => {
                    memory::copy_racy(view.start().add(advert.within as usize), into, len, stores);
                    true
                }
                None => arena.read(extent.offset.saturating_add(advert.within), into, len),
            }
        }
    }
}

impl SharedMemory {
    /// The host's arena, where there are peers, and the system has the means for one. Large messages
    /// from this rank's blocks take one copy.
    pub fn arena(&mut self) -> Option<Arc<Arena>> {
        self.open_arena();
        self.lending.is_on = self.lending.arena.is_some();
        self.lending.arena.clone()
    }

    fn open_arena(&mut self) {
        if let Some(file) = self.sleeper.segment.take_file().filter(|_| !self.peers.is_empty()) {
            self.lending.arena = Some(Arc::new(Arena::new(file, self.rank, self.peers.len() + 1)));
        }
    }

    /// Lends a payload, if that is possible and pays. The ring must have room for one line.
    #[inline(never)]
    pub(super) fn lend(&mut self, index: usize, message: &Outgoing) -> Option<Posted> {
        let Outgoing { header, data, len, .. } = *message;
        let ticket = message.ticket.filter(|_| len >= LEND_FROM && suits_a_loan(&header))?;
        let (extent, within) = self.lending.arena.as_ref()?.find(data, len)?;
        let account = self.lending.account(index);
        // A stalled team may hold every number, and then the pool serves.
        let loan = account.sends.vacant().filter(|_| len <= crate::record::MAX_LEN)?;
        account.settled ^= 1 << loan;
        account.sends.start(loan, ticket.tag, ());
        self.peers[index].outward.leases().renew(loan);
        let advert = Advert::new(loan, extent, within);
        let record = Record { kind: Kind::Announcement, len };
        // SAFETY: an advert is what an announcement carries.
        unsafe { self.write(index, record, &header, (&raw const advert).cast()) };
        self.outflows += 1;
        self.latest_slot = None;
        Some(Posted::Lent)
    }

    /// Takes in an advert, whose record has been passed.
    pub(super) fn borrow(
        &mut self,
        index: usize,
        header: Header,
        advert: Advert,
        len: usize,
    ) -> Option<Event> {
        if advert.within.checked_add(len as u64).is_none_or(|end| end > advert.block_len) {
            return self.break_link(index);
        }
        self.open_arena();
        self.lending.account(index).borrowed[advert.loan()] = (advert, len);
        let (link, token) = (self.peers[index].link, ON_LOAN | advert.loan() as u64);
        Some(Event::Arrived(Incoming { link, header, len, place: Place::Remote, token }))
    }

    /// # Safety
    /// `into` must have room for the loan's payload.
    pub(super) unsafe fn take_loan(
        &mut self,
        index: usize,
        token: u64,
        (into, stores): (*mut u8, Stores),
        tag: Tag,
    ) -> Posted {
        let (loan, channel) = (token as usize % LOANS, self.peers[index].inward);
        let (advert, len) = self.lending.account(index).borrowed[loan];
        // SAFETY: the caller vouches for the room, and `borrow` has checked the advert.
        let copy = || unsafe { self.lending.copy(advert, into, len, stores) };
        let is_good = channel.leases().read(loan, copy);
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
        self.peers[index].inward.leases().answer(token as usize % LOANS, is_taken);
        self.touch(index);
    }

    /// Reports the loans that a peer has answered.
    pub(super) fn collect_answers(&mut self, index: usize) {
        let account = self.lending.accounts.get(&index);
        let Some(account) = account.filter(|it| it.sends.unanswered() != 0) else { return };
        let (answered, declined) = self.peers[index].outward.leases().answers();
        for loan in ids(account.sends.unanswered() & !(account.settled ^ answered)) {
            if let Some(tag) = self.lending.account(index).sends.answer(loan) {
                self.end_outflow(index, tag, declined >> loan & 1 == 0);
            }
        }
    }

    /// Takes back the loans to a peer that are under `tag`, or all.
    pub(super) fn revoke(&mut self, index: usize, tag: Option<Tag>) {
        self.collect_answers(index);
        while let Some(account) = self.lending.accounts.get_mut(&index)
            && let Some((loan, tag)) = account.sends.revoke(tag)
        {
            self.peers[index].outward.leases().revoke(loan);
            self.end_outflow(index, tag, false);
        }
    }
}
