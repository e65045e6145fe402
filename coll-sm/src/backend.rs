//! The [`Backend`] itself. A message goes in the ring if it is small, else through the sender's
//! pool, and if other teams hold that for long, through the ring in pieces.

pub(crate) mod lending;

use std::collections::VecDeque;
use std::mem::MaybeUninit;
use std::slice;

use coll_core::backend::{
    Event, Header, Incoming, Outgoing, Peek, Peeked, Place, Posted, Tag, Ticket, Work, apart,
};
use coll_core::memory::Stores;
use coll_core::{Backend, Error, ErrorKind, Link, Progress, Result, TeamId, memory};

use self::lending::{Advert, Lending};
use crate::fill::Filler;
use crate::geometry::LINE;
use crate::pieces::{Inflow, Outflow};
use crate::pool::{Loans, Pool, UNIT, UNITS, Units};
use crate::record::{HEADER_FROM, Kind, MAX_LEN, Record};
use crate::ring::{Reader, Writer};
use crate::segment::{Bell, Channel};
use crate::{Segment, Sleeper, bell};

/// How often a team without a slot is refused before it takes the slow way round.
const PATIENCE: u32 = 1000;

/// How many lines ahead a writer takes from the reader's cache, at most.
const LINES_CLAIMED: usize = 8;

/// Starts on a payload's cache misses while the engine finds out what it is for.
#[inline(always)]
fn read_ahead(start: *const u8, lines: usize) {
    (0..lines.min(32)).for_each(|nth| memory::will_read(start.wrapping_add(nth * LINE)));
}

/// A token below `UNITS` is a pool slot. These are the others.
const IN_RING: u64 = 1 << 32;
const IN_PIECES: u64 = 1 << 33;
const ON_LOAN: u64 = 1 << 34;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Health {
    Open,
    /// The peer has gone, and its ring is still being read.
    Closing,
    Closed,
}

struct Peer {
    link: Link,
    health: Health,
    bell: *const Bell,
    /// It is in the list for the next doorbell.
    is_touched: bool,

    outward: Channel,
    writer: Writer,
    loans: Loans,
    outflow: Option<Box<Outflow>>,

    inward: Channel,
    reader: Reader,
    pool: *const u8,
    given_back: Units,
    inflow: Inflow,
}

/// One rank's end of a [`Segment`].
pub struct SharedMemory {
    rank: usize,
    /// All other ranks, in order.
    peers: Box<[Peer]>,
    /// The peer to poll first.
    turn: usize,
    /// The peers to ring.
    touched: Vec<usize>,
    inline_bytes: usize,

    pool: Pool,
    pool_memory: *mut u8,
    filler: Filler,
    /// The slot of the latest message, if it had one.
    latest_slot: Option<usize>,
    /// Refusals of teams that hold no slot.
    refusals: u32,
    /// The latest such team. Only a slot for it ends the count, or a team whose messages do fit
    /// could keep it waiting for ever.
    starved: Option<TeamId>,

    lending: Lending,
    /// The knocks on this rank's bell, as last seen.
    knocks: u32,
    /// Messages in pieces, and loans, that have yet to be reported.
    outflows: usize,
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
        let peer = |other: usize| Peer {
            link: Link(other as u32),
            health: Health::Open,
            bell: segment.bell(other),
            is_touched: false,
            // SAFETY: the sleeper keeps the segment for as long as the peers exist.
            outward: unsafe { segment.channel(rank, other) },
            writer: Writer::new(geometry.lines),
            loans: Loans::default(),
            outflow: None,
            // SAFETY: as above.
            inward: unsafe { segment.channel(other, rank) },
            reader: Reader::new(geometry.lines),
            pool: segment.pool(other),
            given_back: Units::default(),
            inflow: Inflow::default(),
        };
        Ok(Self {
            rank,
            peers: (0..geometry.ranks).filter(|&other| other != rank).map(peer).collect(),
            turn: 0,
            touched: Vec::with_capacity(geometry.ranks),
            inline_bytes: geometry.inline_bytes(),
            pool: Pool::new(),
            pool_memory: segment.pool(rank),
            filler: Filler::new(),
            latest_slot: None,
            refusals: 0,
            starved: None,
            lending: Lending::default(),
            knocks: 0,
            outflows: 0,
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

    /// The handle that a waiting thread sleeps on.
    pub fn sleeper(&self) -> Sleeper {
        self.sleeper.clone()
    }

    /// Says that the rank is about to sleep, so that nothing may wait for more tries.
    pub fn lose_patience(&mut self) {
        self.refusals = PATIENCE;
        self.answer_knocks();
    }

    #[inline]
    fn index(&self, link: Link) -> usize {
        link.index() - usize::from(link.index() > self.rank)
    }

    #[inline(always)]
    fn touch(&mut self, index: usize) {
        if !std::mem::replace(&mut self.peers[index].is_touched, true) {
            self.touched.push(index);
        }
    }

    /// Writes one record, if the ring has room.
    ///
    /// # Safety
    /// `carried` must be readable for what the record carries, which must fit a record.
    #[inline(always)]
    unsafe fn write(
        &mut self,
        index: usize,
        record: Record,
        header: &Header,
        carried: *const u8,
    ) -> bool {
        let peer = &mut self.peers[index];
        let Some(line) = peer.writer.reserve(&peer.outward, record.lines()) else { return false };
        let start = peer.outward.line(line);
        // Stores take their lines from the reader one after another, and hints all at once.
        (LINES_CLAIMED..record.lines())
            .for_each(|nth| memory::will_write(start.wrapping_add(nth * LINE)));
        // SAFETY: the record's lines are this side's until they are published. The line that the
        // reader polls is written last, so that it changes hands once.
        unsafe {
            memory::copy(carried, start.add(record.offset()), record.carried(), Stores::Cached);
            start.add(HEADER_FROM).cast::<Header>().write(*header);
        }
        peer.writer.publish(&peer.outward, record.lines(), record.flag());
        // The answer's miss then overlaps the doorbell's fence, and the next record has none.
        memory::will_read(peer.inward.line(peer.reader.line()));
        for line in peer.writer.claim((record.lines() + 2).min(LINES_CLAIMED)) {
            memory::will_write(peer.outward.line(line));
        }
        self.touch(index);
        true
    }

    #[inline(never)]
    unsafe fn post_large(&mut self, index: usize, message: &Outgoing) -> Posted {
        let Outgoing { header, data, len, .. } = *message;
        let peer = &mut self.peers[index];
        if peer.writer.reserve(&peer.outward, 1).is_none() {
            return Posted::Refused;
        }
        if self.lending.is_on
            && let Some(posted) = self.lend(index, message)
        {
            return posted;
        }
        let peer = &self.peers[index];
        let shared = self.latest_slot.filter(|&slot| message.repeat && !peer.loans.has(slot));
        self.latest_slot = shared.or_else(|| {
            let slot = self.take_slot(&header, len)?;
            // SAFETY: the slot lies in the pool, has room, and nobody reads it yet.
            unsafe { self.filler.fill(data, self.pool_memory.add(slot * UNIT), len) };
            Some(slot)
        });
        let Some(slot) = self.latest_slot else {
            // SAFETY: the caller vouches for the payload.
            return self.post_in_pieces(index, message, unsafe {
                slice::from_raw_parts(data.cast(), len)
            });
        };
        self.pool.lend(slot, &mut self.peers[index].loans);
        let slot = (slot as u32).to_ne_bytes();
        // SAFETY: that is what such a record carries. Its room was reserved above.
        unsafe { self.write(index, Record { kind: Kind::Pooled, len }, &header, slot.as_ptr()) };
        Posted::Complete
    }

    fn take_slot(&mut self, header: &Header, len: usize) -> Option<usize> {
        let slot = self.pool.take(header.team(), len).or_else(|| {
            for peer in self.peers.iter_mut().filter(|peer| !peer.loans.is_empty()) {
                self.pool.reclaim(&mut peer.loans, peer.outward.slots_given_back());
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
    fn post_in_pieces(
        &mut self,
        index: usize,
        message: &Outgoing,
        payload: &[MaybeUninit<u8>],
    ) -> Posted {
        if Pool::could_hold(message.len) {
            if self.pool.held_by(message.header.team()) > 0 {
                return Posted::Refused;
            }
            self.starved = Some(message.header.team());
            if self.refusals < PATIENCE {
                self.refusals += 1;
                return Posted::Refused;
            }
        }
        let (Some(Ticket { tag, .. }), None) = (message.ticket, &self.peers[index].outflow) else {
            return Posted::Refused;
        };
        assert!(message.len <= MAX_LEN, "a fragment of {} bytes is too long", message.len);
        let record = Record { kind: Kind::Announcement, len: message.len };
        let no_loan = Advert::default();
        // SAFETY: that is what an announcement carries. Its room was reserved by `post_large`.
        unsafe { self.write(index, record, &message.header, (&raw const no_loan).cast()) };
        self.peers[index].outflow = Some(Box::new(Outflow::new(message.header, tag, payload)));
        self.outflows += 1;
        self.send_pieces(index);
        Posted::Lent
    }

    #[cold]
    fn send_pieces(&mut self, index: usize) {
        let Some(mut outflow) = self.peers[index].outflow.take() else { return };
        loop {
            let piece = outflow.next(self.inline_bytes);
            let record = Record { kind: Kind::Piece, len: piece.len() };
            if piece.is_empty() {
                return self.end_outflow(index, outflow.tag, true);
            }
            // SAFETY: the piece is as long as the record says, and fits one.
            if !unsafe { self.write(index, record, &outflow.header, piece.as_ptr().cast()) } {
                self.peers[index].outflow = Some(outflow);
                return;
            }
            outflow.advance(record.len);
        }
    }

    fn end_outflow(&mut self, index: usize, tag: Tag, delivered: bool) {
        self.outflows -= 1;
        self.tell(Event::Finished {
            link: self.peers[index].link,
            tag,
            work: Work::Loan,
            delivered,
        });
    }

    fn tell(&mut self, event: Event) {
        self.events.push_back(event);
        self.announce_news();
    }

    /// News of this rank's own making can come after its last poll, and no peer rings for it.
    fn announce_news(&mut self) {
        self.has_news = true;
        self.sleeper.interrupt();
    }

    /// Reads the record that has come from a peer. Lengths in it are not trusted.
    #[inline(always)]
    fn read(&mut self, index: usize, line: usize, record: Record) -> Option<Event> {
        let peer = &self.peers[index];
        if record.carried() > self.inline_bytes {
            return self.break_link(index);
        }
        let start = peer.inward.line(line);
        // SAFETY: the record lies within the ring, and is this side's until it is passed.
        let (header, carried) =
            unsafe { (start.add(HEADER_FROM).cast::<Header>().read(), start.add(record.offset())) };
        let (link, len) = (peer.link, record.len);
        let (place, token) = match record.kind {
            Kind::Inline => {
                read_ahead(start.wrapping_add(LINE), record.lines() - 1);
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
            Kind::Announcement | Kind::Piece => {
                return self.read_piece(index, record, header, carried);
            }
        };
        Some(Event::Arrived(Incoming { link, header, len, place, token }))
    }

    #[cold]
    fn read_piece(
        &mut self,
        index: usize,
        record: Record,
        header: Header,
        carried: *const u8,
    ) -> Option<Event> {
        let inflow = &mut self.peers[index].inflow;
        if record.kind == Kind::Announcement {
            // SAFETY: that is what an announcement carries.
            let advert = unsafe { carried.cast::<Advert>().read_unaligned() };
            if advert.is_loan() {
                self.pass_reference(index);
                return self.borrow(index, header, advert, record.len);
            }
            inflow.announce(record.len);
        // SAFETY: `read` checked that the piece lies within its record.
        } else if !inflow.add(unsafe { slice::from_raw_parts(carried.cast(), record.len) }) {
            return self.break_link(index);
        }
        self.pass(index, record.lines());
        let Peer { link, ref inflow, .. } = self.peers[index];
        let whole = inflow.whole()?;
        let place = Place::Passing(whole.as_ptr().cast());
        Some(Event::Arrived(Incoming { link, header, len: whole.len(), place, token: IN_PIECES }))
    }

    #[inline(always)]
    fn pass(&mut self, index: usize, lines: usize) {
        let peer = &mut self.peers[index];
        if peer.reader.advance(&peer.inward, lines) {
            self.touch(index);
        }
    }

    /// Passes a record whose payload lies elsewhere. The next one's miss overlaps the payload's copy.
    #[inline(always)]
    fn pass_reference(&mut self, index: usize) {
        self.pass(index, 1);
        let peer = &self.peers[index];
        memory::will_read(peer.inward.line(peer.reader.line()));
    }

    #[cold]
    fn break_link(&mut self, index: usize) -> Option<Event> {
        self.stop_sending(index);
        self.peers[index].health = Health::Closed;
        let cause = Error::new(ErrorKind::Transport, "its ring in shared memory is corrupt");
        self.tell(Event::Closed(self.peers[index].link, Some(cause)));
        None
    }

    fn stop_sending(&mut self, index: usize) {
        self.revoke(index, None);
        if let Some(outflow) = self.peers[index].outflow.take() {
            self.end_outflow(index, outflow.tag, false);
        }
    }

    #[cold]
    fn news(&mut self) -> Option<Event> {
        let mut is_closing = false;
        for peer in self.peers.iter_mut().filter(|peer| peer.health == Health::Closing) {
            if peer.reader.peek(&peer.inward).is_some() {
                is_closing = true;
            } else {
                peer.health = Health::Closed;
                self.events.push_back(Event::Closed(peer.link, None));
            }
        }
        let event = self.events.pop_front();
        self.has_news = is_closing || !self.events.is_empty();
        event
    }
}

// SAFETY: arrivals point into the segment or into an inflow, checked to lie within them, and both
// stay until the release. Payloads are copied before `post` returns, or lent until they are reported.
unsafe impl Backend for SharedMemory {
    /// Only a fetch that has failed is ever `Started`.
    fn queue_depth(&self) -> u32 {
        u32::MAX
    }

    #[inline(always)]
    unsafe fn post(&mut self, message: &Outgoing) -> Posted {
        let index = self.index(message.link);
        if message.len > self.inline_bytes {
            // SAFETY: the caller vouches for the payload.
            return unsafe { self.post_large(index, &apart(message)) };
        }
        let record = Record { kind: Kind::Inline, len: message.len };
        // SAFETY: the caller vouches for the payload, and it fits.
        let written = unsafe { self.write(index, record, &message.header, message.data) };
        if written { Posted::Complete } else { Posted::Refused }
    }

    unsafe fn fetch(&mut self, link: Link, token: u64, into: *mut u8, ticket: Ticket) -> Posted {
        let stores = if ticket.streams { Stores::Streaming } else { Stores::Cached };
        // SAFETY: the caller vouches for the room.
        unsafe { self.take_loan(self.index(link), token, (into, stores), ticket.tag) }
    }

    #[inline(always)]
    fn release(&mut self, link: Link, token: u64) {
        let index = self.index(link);
        if token & IN_RING != 0 {
            self.pass(index, token as u32 as usize);
        } else if token >= IN_PIECES {
            match token {
                IN_PIECES => self.peers[index].inflow = Inflow::default(),
                _ => self.answer(index, token, false),
            }
        } else {
            let peer = &mut self.peers[index];
            peer.inward.give_slots_back(peer.given_back.flip(token as usize));
            self.touch(index);
        }
    }

    #[inline]
    fn doorbell(&mut self) {
        if self.touched.is_empty() {
            return;
        }
        let bells = self.touched.iter().map(|&index| {
            let peer = &mut self.peers[index];
            peer.is_touched = false;
            // SAFETY: the bell lies in the segment.
            (unsafe { &(*peer.bell).word }, peer.link)
        });
        bell::ring(bells, |link| self.sleeper.wake(link.index()));
        self.touched.clear();
    }

    /// The doorbell's fence would wait for all the stores of a fragment's copy. So it is spared
    /// unless a peer is seen to sleep.
    #[inline]
    fn nudge(&mut self) {
        // SAFETY: the bell lies in the segment.
        let sleeps = |&index: &usize| bell::is_armed(unsafe { &(*self.peers[index].bell).word });
        if self.touched.iter().any(sleeps) {
            self.doorbell();
        }
    }

    #[inline]
    fn progress(&mut self) -> Progress {
        if self.outflows > 0 {
            for index in 0..self.peers.len() {
                self.send_pieces(index);
                self.collect_answers(index);
            }
        }
        if self.outflows > 0 || self.has_news { Progress::Started } else { Progress::Complete }
    }

    #[inline(always)]
    fn poll(&mut self) -> Option<Event> {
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

    #[inline(always)]
    fn peek(&mut self, link: Link) -> Peek {
        let peer = &self.peers[self.index(link)];
        let Some((line, flag)) = peer.reader.peek(&peer.inward) else {
            return if self.has_news || self.outflows > 0 { Peek::Unknown } else { Peek::Nothing };
        };
        // An inline record's flag is its length, and any other's is longer.
        let record = Record { kind: Kind::Inline, len: flag as usize };
        if record.len > self.inline_bytes || peer.health == Health::Closed {
            return Peek::Unknown;
        }
        let (start, token) = (peer.inward.line(line), IN_RING | record.lines() as u64);
        read_ahead(start.wrapping_add(LINE), record.lines() - 1);
        // SAFETY: the record lies within the ring, and is this side's until it is passed.
        let (header, data) =
            unsafe { (start.add(HEADER_FROM).cast::<Header>().read(), start.add(record.offset())) };
        Peek::Message(Peeked { header, data, len: record.len, token })
    }

    /// Pieces are sent from a copy, and a fetch is over when it returns, so only loans are left.
    fn cancel(&mut self, tag: Tag) {
        (0..self.peers.len()).for_each(|index| self.revoke(index, Some(tag)));
    }

    fn close(&mut self, link: Link) {
        let index = self.index(link);
        self.stop_sending(index);
        self.latest_slot = None;
        let peer = &mut self.peers[index];
        let all = peer.loans.settled();
        self.pool.reclaim(&mut peer.loans, all);
        if peer.health == Health::Open {
            peer.health = Health::Closing;
            self.announce_news();
        }
    }
}
