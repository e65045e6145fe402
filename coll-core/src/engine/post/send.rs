//! Sending a message: whole in a letter, or by announcing it.

use bytemuck::Zeroable;

use super::letters::Kind;
use crate::backend::Backend;
use crate::buffers::Buffer;
use crate::credit::charge;
use crate::engine::Engine;
use crate::fingerprint::Fingerprint;
use crate::flow::{Body, Identity, Parcel};
use crate::ledger::Seq;
use crate::pieces::Scattered;
use crate::post::{Errand, Leg, LegKey, Offer, PairKey, Purpose, RECEIVER, Role, Then, Unmatched};
use crate::request::RequestKey;
use crate::team::TeamKey;
use crate::{Layout, Result};

/// One end of a point-to-point message.
#[derive(Clone, Copy, Debug)]
pub struct Message<'a> {
    /// The rank at the other end, which may be this one.
    pub peer: usize,
    /// Messages between two ranks that have one tag meet their receives in order.
    pub tag: u32,
    /// Where the layout's offsets count from. A send only reads it.
    pub buffer: *mut u8,
    /// [In bytes](crate::Checks::in_bytes).
    pub layout: &'a Layout,
}

impl<B: Backend> Engine<B> {
    /// Starts a send. Gives `None` if it is already complete, and otherwise its request.
    ///
    /// # Errors
    /// A rank outside the team, for which nothing is sent; or what has poisoned the team.
    ///
    /// # Safety
    /// The pieces must stay readable, and unwritten, until the send is complete or has failed, or
    /// the engine is dropped.
    #[inline]
    pub unsafe fn send(&mut self, team: TeamKey, message: &Message) -> Result<Option<RequestKey>> {
        let pair = self.checked_pair(team, "send: `to`", message.peer)?;
        let order = self.begin_send(pair, message);
        self.conclude(team, order)
    }

    /// Gives the order, if it takes one.
    #[inline]
    pub(super) fn begin_send(&mut self, pair: PairKey, message: &Message) -> Option<RequestKey> {
        let (memory, tag) = (Scattered::new(message.buffer, message.layout), message.tag);
        let len = memory.len();
        if self.is_self(pair) {
            return self.send_to_self(pair, tag, memory);
        }
        let lane = self.lane(pair, Role::LettersOut);
        if len > self.eager_bytes(lane)
            || !(self.has_room(pair, lane, len) || self.finds_room(pair, lane, len))
        {
            return self.announce(pair, tag, memory);
        }
        let mut buffer = None;
        let data = memory.in_one_piece(0..len);
        let data = data.unwrap_or_else(|| buffer.insert(self.packed(&memory)).as_mut_ptr());
        let started = self.mail(lane, (Kind::Whole, tag), (data, len));
        if let Ok(None) = started {
            buffer.into_iter().for_each(|buffer| self.links.buffers.put(buffer));
            return None;
        }
        let purpose = Purpose::Send { tag, len };
        let leg = self.open_leg(None, Leg { pair, purpose, is_moving: true });
        self.follow(started, Errand { pair, buffer, charge: charge(len), then: Then::End(leg) });
        Some(leg.order)
    }

    /// Unmatched messages keep their credits, so they get only half of the window. The receiver
    /// always gives the rest back, and so announcements always get through.
    #[inline]
    fn has_room(&mut self, pair: PairKey, lane: TeamKey, len: usize) -> bool {
        let lane = &mut self.teams[lane.0];
        let taken = lane.flows.entry(RECEIVER).window.used + self.post.pairs[pair.0].queued;
        taken + charge(len) <= lane.window / 2
    }

    /// A rank that only ever sends has not looked for the credits that have come back.
    #[cold]
    fn finds_room(&mut self, pair: PairKey, lane: TeamKey, len: usize) -> bool {
        self.turn(None);
        self.has_room(pair, lane, len) && self.check_poison(lane).is_ok()
    }

    fn packed(&mut self, memory: &Scattered) -> Buffer {
        let mut buffer = self.links.buffers.take(memory.len());
        // SAFETY: the sender vouches for the pieces, and the buffer has room.
        unsafe { memory.pack(0..memory.len(), buffer.as_mut_ptr()) };
        buffer
    }

    #[inline(never)]
    fn announce(&mut self, pair: PairKey, tag: u32, memory: Scattered) -> Option<RequestKey> {
        self.check_poison(self.post.pairs[pair.0].team).ok()?;
        let len = memory.len();
        let purpose = Purpose::Send { tag, len };
        let leg = self.open_leg(None, Leg { pair, purpose, is_moving: false });
        let offer = self.offer(pair, Offer { memory, positions: 0..len, leg, is_message: true });
        if self.is_self(pair) {
            self.post.pairs[pair.0].unmatched.push(tag, Unmatched::Announced { len, offer });
        } else {
            self.mail_words(pair, (Kind::Announcement, tag), &[len as u64, offer]);
        }
        Some(leg.order)
    }

    pub(super) fn offer(&mut self, pair: PairKey, offer: Offer) -> u64 {
        let pair = &mut self.post.pairs[pair.0];
        pair.next_offer += 1;
        pair.offers.insert(pair.next_offer, offer);
        pair.next_offer
    }

    /// Sends what was offered under this number, if anything was.
    pub(super) fn go(&mut self, pair: PairKey, offer: u64) -> Option<()> {
        let Offer { memory, positions, leg, is_message } =
            self.post.pairs[pair.0].offers.remove(&offer)?;
        self.set_moving(leg);
        let then = if is_message { Then::End(leg) } else { Then::Nothing };
        self.transfer((pair, Role::BulkOut), memory, positions, then);
        Some(())
    }

    pub(super) fn set_moving(&mut self, leg: LegKey) {
        self.leg(leg).into_iter().for_each(|leg| leg.is_moving = true);
    }

    /// The same limits hold as between two ranks.
    #[inline(never)]
    fn send_to_self(&mut self, key: PairKey, tag: u32, memory: Scattered) -> Option<RequestKey> {
        let (pair, len) = (&mut self.post.pairs[key.0], memory.len());
        if let Some(receipt) = pair.receipts.pop(tag) {
            self.receive_from_self(key, &receipt, &memory);
            return None;
        }
        let (team, queued) = (pair.team, pair.queued + charge(len));
        if len > self.eager_bytes(team) || queued > self.teams[team.0].letter_window() / 2 {
            return self.announce(key, tag, memory);
        }
        let parcel = Parcel {
            identity: Identity { seq: Seq::zeroed(), fragment: 0, step: 0 },
            fingerprint: Fingerprint::zeroed(),
            len,
            body: Body::Stashed(self.packed(&memory)),
        };
        let pair = &mut self.post.pairs[key.0];
        pair.queued = queued;
        pair.unmatched.push(tag, Unmatched::Whole(parcel));
        None
    }
}
