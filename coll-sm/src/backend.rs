//! One rank's end of a segment, and the [`Backend`] that it is. Its parts are for sending,
//! polling, receiving, pool slots and zero-copy sends.

mod peers;
mod polling;
mod receiving;
mod sending;
mod slots;
#[cfg(test)]
mod tests;
mod zero_copy;

use std::collections::VecDeque;
use std::mem::MaybeUninit;
use std::ptr::NonNull;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Release};

use coll_core::backend::{Event, Header, Outgoing, Peek, Posted, Route, Tag, Ticket};
use coll_core::memory::Stores;
use coll_core::transfer::Reassembly;
use coll_core::{Backend, Link, Progress, Result, TeamId};

use self::peers::{Health, Peer, Peers, Touched, UNTOUCHED};
use self::polling::{ALWAYS_ARMED, WatchList};
use self::sending::MOST_REFUSALS;
use self::zero_copy::ZeroCopy;
use crate::fill::Filler;
use crate::hand_back::{KEPT, Keeper};
use crate::pool::{HeldSlots, Pool, Units};
use crate::record::{LINE, PAYLOAD_FROM, Record};
use crate::rendezvous::{Answer, SEND_IDS};
use crate::ring::{Reader, Writer};
use crate::{Segment, Sleeper, bell, watch};

/// A token of 32 bits is a pool slot's. These are the others.
const IN_RING: u64 = 1 << 32;
const IN_CHUNKS: u64 = 1 << 33;
const ZERO_COPY: u64 = 1 << 34;

/// One rank's end of a [`Segment`].
pub struct SharedMemory {
    rank: usize,
    peers: Peers,
    /// How many peers every poll looks at: all, or none if the watch list says which.
    scanned: usize,
    watch_list: WatchList,
    /// The peer to poll first, or its place in the watch list.
    turn: usize,
    touched: Touched,
    inline_bytes: usize,

    pool: Pool,
    pool_memory: *mut u8,
    /// Only where ranks outnumber cores.
    filler: Option<Filler>,
    /// How often a slot could not be lent at once.
    unlent: u32,
    /// What probes are read into.
    probe_room: Vec<MaybeUninit<u8>>,
    /// The slot of the latest long message, if other readers can share it.
    latest_slot: Option<usize>,
    /// Refusals of teams that hold few slots.
    refusals: u32,
    /// The latest such team. Only a slot for it ends the count, or a team whose messages do fit
    /// could keep it waiting for ever.
    starved: Option<TeamId>,

    zero_copy: ZeroCopy,
    /// The wake-ups on this rank's bell, as last seen.
    wakeups: u32,
    /// Messages in chunks, and zero-copy sends, that have yet to be reported.
    outflows: usize,
    /// The peers that those may be for.
    with_outflows: Vec<usize>,
    /// The peers that have gone, and whose rings are still being read.
    closing: Vec<usize>,
    events: VecDeque<Event>,
    /// A link is closing, or `events` has something.
    has_news: bool,
    /// Also keeps the mapping, which all the pointers above point into.
    sleeper: Sleeper,
}

// SAFETY: the pointers are into the segment, which this owns a share of and any thread may use.
unsafe impl Send for SharedMemory {}

impl SharedMemory {
    /// The end of rank `rank`.
    ///
    /// # Errors
    /// If the socket that the portable flavour sleeps on cannot be had.
    ///
    /// # Safety
    /// No other backend may ever have this rank in this segment, in any process.
    pub unsafe fn new(segment: Segment, rank: usize) -> Result<Self> {
        let geometry = segment.geometry;
        assert!(rank < geometry.ranks);
        segment.prefault(rank);
        let proof = segment.bell(rank).identity.publish(segment.pool(rank));
        let proof = proof.filter(|_| segment.flavour.is_linux());
        let peer = |other: usize| Peer {
            link: Link(other as u32),
            health: Health::Open,
            bell: match geometry.has_watch_lists() {
                true => NonNull::from(&ALWAYS_ARMED),
                false => NonNull::from(&segment.bell(other).word),
            },
            next_touched: UNTOUCHED,
            // SAFETY: the sleeper keeps the segment for as long as the peers exist.
            outward: unsafe { segment.channel(rank, other) },
            writer: Writer::new(geometry.lines),
            held: HeldSlots::default(),
            set_aside: None,
            outflow: None,
            policies: Box::default(),
            unanswered: KEPT as u8,
            // SAFETY: as above.
            inward: unsafe { segment.channel(other, rank) },
            reader: Reader::new(geometry.lines),
            pool: segment.pool(other),
            keeper: Keeper::default(),
            given_back: Units::default(),
            inflow: Reassembly::default(),
            resent: None,
        };
        Ok(Self {
            rank,
            peers: Peers((0..geometry.ranks).filter(|&other| other != rank).map(peer).collect()),
            scanned: if geometry.has_watch_lists() { 0 } else { geometry.ranks - 1 },
            watch_list: WatchList::new(&segment, rank),
            turn: 0,
            touched: Touched::NONE,
            inline_bytes: geometry.inline_bytes(),
            pool: Pool::new(),
            pool_memory: segment.pool(rank),
            filler: None,
            unlent: 0,
            probe_room: Vec::new(),
            latest_slot: None,
            refusals: 0,
            starved: None,
            zero_copy: ZeroCopy::new(proof),
            wakeups: 0,
            outflows: 0,
            with_outflows: Vec::new(),
            closing: Vec::new(),
            events: VecDeque::new(),
            has_news: false,
            sleeper: Sleeper::new(segment, rank)?,
        })
    }

    /// Makes this rank sleep on a socket, so that it can watch other descriptors too. Only the
    /// sleepers that are taken afterwards may be used.
    ///
    /// # Errors
    /// If the socket cannot be had.
    pub fn sleep_on_socket(&mut self) -> Result<()> {
        self.sleeper.open_socket()
    }

    /// Says that the host's ranks take turns on its cores.
    pub fn share_cores(&mut self) {
        self.filler = Some(Filler::new());
    }

    /// The handle that a waiting thread sleeps on.
    pub fn sleeper(&self) -> Sleeper {
        self.sleeper.clone()
    }

    /// Says that the rank is about to sleep, so that nothing may wait for more tries.
    pub fn prepare_to_sleep(&mut self) {
        self.refusals = MOST_REFUSALS;
        self.heed_wakeups();
    }

    /// Wakes a rank of the host that may be waiting for a word in the arena, which has just been
    /// written.
    pub fn wake_peer(&self, link: Link) {
        let bell = self.sleeper.segment.bell(link.index());
        // Pairs with the acquire in `heed_wakeups`.
        bell.wakeups.fetch_add(1, Release);
        bell::ring([(&bell.word, link.index())].into_iter(), |rank| self.sleeper.wake(rank));
    }

    /// Cancels the coming sleep, if a wake-up came too early to find the bell armed.
    fn heed_wakeups(&mut self) {
        let wakeups = self.sleeper.segment.bell(self.rank).wakeups.load(Acquire);
        if std::mem::replace(&mut self.wakeups, wakeups) != wakeups {
            self.sleeper.interrupt();
        }
    }

    #[inline]
    fn index(&self, link: Link) -> usize {
        link.index() - usize::from(link.index() > self.rank)
    }

    #[inline(always)]
    fn touch(&mut self, index: usize) {
        self.touched.add(&mut self.peers[index], Peers::route(index));
    }

    /// Whether a peer whose doorbell word is armed would miss a message for now.
    #[inline(never)]
    fn needs_alert(&self, peer: &Peer) -> bool {
        !watch::is_watched(peer.outward.watched())
            || bell::is_armed(&self.sleeper.segment.bell(peer.link.index()).word)
    }

    fn tell(&mut self, event: Event) {
        self.events.push_back(event);
        self.flag_news();
    }

    /// News of this rank's own making can come after its last poll, and no peer rings for it.
    fn flag_news(&mut self) {
        self.has_news = true;
        self.sleeper.interrupt();
    }

    #[cold]
    fn news(&mut self) -> Option<Event> {
        for index in std::mem::take(&mut self.closing) {
            let peer = &mut self.peers[index];
            if peer.health != Health::Closing {
                continue;
            } else if peer.reader.peek(&peer.inward).is_some() {
                self.closing.push(index);
            } else {
                peer.health = Health::Closed;
                let link = peer.link;
                self.give_up_refetches(index, None);
                self.events.push_back(Event::Closed(link, None));
                self.reclaim_all(index);
            }
        }
        let event = self.events.pop_front();
        self.has_news = !(self.closing.is_empty() && self.events.is_empty());
        event
    }
}

// SAFETY: arrivals point into the segment or into an inflow, checked to lie within them, and both
// stay until the release. Payloads are copied before `post` returns, or borrowed until they are
// reported.
unsafe impl Backend for SharedMemory {
    /// Only a fetch that has failed, or could not read its payload, is ever `Started`.
    fn queue_depth(&self) -> u32 {
        u32::MAX
    }

    unsafe fn post(&mut self, message: &Outgoing) -> Posted {
        let index = self.index(message.link);
        if message.len > self.inline_bytes {
            // SAFETY: the caller vouches for the payload.
            return unsafe { self.post_large(index, message) };
        }
        // SAFETY: the caller vouches for the payload, and it fits.
        let written =
            unsafe { self.write_short(index, &message.header, message.data, message.len) };
        if written { Posted::Complete } else { Posted::Refused }
    }

    unsafe fn post_filled(
        &mut self,
        route: usize,
        header: Header,
        len: usize,
        fill: &mut dyn FnMut(*mut u8, Stores),
    ) -> bool {
        // SAFETY: as the caller promises.
        len > self.inline_bytes
            && unsafe { self.write_filled(Peers::index(route), &header, len, fill) }
    }

    unsafe fn fetch(&mut self, link: Link, token: u64, into: *mut u8, ticket: Ticket) -> Posted {
        let stores = if ticket.streams { Stores::Streaming } else { Stores::Cached };
        // SAFETY: the caller vouches for the room.
        unsafe { self.fetch_zero_copy(self.index(link), token, (into, stores), ticket.tag) }
    }

    #[inline(always)]
    fn release(&mut self, link: Link, token: u64) {
        let index = self.index(link);
        if token & IN_RING != 0 {
            self.pass_record(index, token as u32 as usize);
        } else if token >= IN_CHUNKS {
            match token {
                IN_CHUNKS => self.peers[index].inflow = Reassembly::default(),
                _ => self.answer(index, token, Answer::Declined),
            }
        } else {
            self.release_slot(index, token);
        }
    }

    #[inline(always)]
    fn doorbell(&mut self) {
        if self.touched.is_empty() {
            return;
        }
        // SAFETY: the bell lies in the segment, or is static.
        let word = |(bell, link): (NonNull<AtomicU32>, Link)| (unsafe { bell.as_ref() }, link);
        bell::ring(self.touched.drain(&mut self.peers).map(word), |link| {
            self.sleeper.alert(link.index())
        });
    }

    /// The doorbell's fence would wait for all the stores of a fragment's copy. So it is spared
    /// unless a peer is seen to sleep, or not to watch its ring.
    #[inline]
    fn nudge(&mut self) {
        // SAFETY: the bell lies in the segment, or is static.
        let sleeps =
            |peer: &Peer| bell::is_armed(unsafe { peer.bell.as_ref() }) && self.needs_alert(peer);
        if self.touched.any(&self.peers, sleeps) {
            self.doorbell();
        }
    }

    #[inline]
    fn progress(&mut self) -> Progress {
        if self.outflows > 0 {
            self.advance_outflows();
        }
        if self.outflows > 0 || self.has_news { Progress::Started } else { Progress::Complete }
    }

    #[inline(always)]
    fn poll(&mut self) -> Option<Event> {
        if self.scanned == 0 {
            return self.poll_watched();
        }
        // SAFETY: if any peers are scanned, all are.
        unsafe { std::hint::assert_unchecked(self.scanned == self.peers.len()) };
        for _ in 0..self.peers.len() {
            let index = self.turn;
            self.turn = if index + 1 == self.peers.len() { 0 } else { index + 1 };
            while let peer = &self.peers[index]
                && let Some((line, flag)) = peer.reader.peek(&peer.inward)
                && peer.health != Health::Closed
            {
                if let Some(event) = self.read(index, line, Record::from_flag(flag)) {
                    return Some(event);
                }
            }
        }
        if self.has_news { self.news() } else { None }
    }

    fn route(&self, link: Link) -> Route {
        match self.index(link) {
            index if link.index() == self.rank || index >= self.peers.len() => Route::default(),
            index => Route { handle: Peers::route(index), short_below: self.inline_bytes + 1 },
        }
    }

    #[inline(always)]
    unsafe fn post_short(
        &mut self,
        route: usize,
        header: Header,
        data: *const u8,
        len: usize,
    ) -> bool {
        // SAFETY: as the caller promises.
        unsafe { self.write_inline(route, header, data, len) }
    }

    #[inline(always)]
    unsafe fn peek(&mut self, route: usize) -> Peek {
        // SAFETY: as the caller promises.
        unsafe { self.peek_inline(route) }
    }

    #[inline(always)]
    unsafe fn is_quiet(&mut self, route: usize) -> bool {
        // SAFETY: as the caller promises.
        let peer = unsafe { self.peers.at(route) };
        peer.reader.peek(&peer.inward).is_none() && !self.has_news && self.outflows == 0
    }

    #[inline(always)]
    unsafe fn pass(&mut self, route: usize, len: usize) {
        if len > LINE - PAYLOAD_FROM {
            return self.pass_peeked(Peers::index(route));
        }
        // SAFETY: as the caller promises.
        let peer = unsafe { self.peers.at(route) };
        if peer.reader.advance(&peer.inward, 1) {
            self.touched.add(peer, route);
        }
    }

    fn view(&mut self, link: Link, token: u64) -> Option<*const u8> {
        let index = self.index(link);
        let stands = self.peers[index].inward.leases().stands(token as usize % SEND_IDS);
        self.zero_copy.view(index, token, stands)
    }

    fn end_view(&mut self, link: Link, token: u64, tag: Tag) -> bool {
        self.end_reading(self.index(link), token, true, tag)
    }

    /// Chunks are sent from a copy, so only zero-copy sends and their fetches are left.
    fn cancel(&mut self, tag: Tag) {
        for index in 0..self.peers.len() {
            self.revoke(index, Some(tag));
            self.give_up_refetches(index, Some(tag));
        }
    }

    fn close(&mut self, link: Link) {
        let index = self.index(link);
        self.stop_sending(index);
        let peer = &mut self.peers[index];

        if peer.is_open() {
            peer.health = Health::Closing;
            self.closing.push(index);
            // It may have gone between writing a record and announcing that.
            self.watch_list.add(index);
            self.flag_news();
        }
        let peer = &self.peers[index];
        if peer.health == Health::Closed || peer.reader.peek(&peer.inward).is_none() {
            self.reclaim_all(index);
        }
    }
}
