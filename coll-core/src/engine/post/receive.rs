//! Receiving a message: matching it with a receive, on the stack if it comes soon.

use std::ptr::NonNull;

use super::Message;
use super::letters::Kind;
use crate::backend::{Backend, Event};
use crate::engine::Engine;
use crate::pieces::{Checks, Scattered};
use crate::post::{Leg, Pair, PairKey, Purpose, Receipt, Role, Then, Unmatched};
use crate::request::RequestKey;
use crate::team::TeamKey;
use crate::{Error, ErrorKind, Result};

impl<B: Backend> Engine<B> {
    /// Starts a receive. Gives `None` if it is already complete, and otherwise its request. While
    /// it waits for a message, the engine polls for as long as `spin` says so.
    ///
    /// With a `length`, the message may be any whole number of elements that fits, and its bytes
    /// are counted there. Without, it must fill the layout. Any other is a
    /// [`Mismatch`](ErrorKind::Mismatch), which writes nothing.
    ///
    /// # Errors
    /// A rank outside the team, or pieces that overlap; or what has poisoned the team.
    ///
    /// # Safety
    /// The pieces and `length` must stay writable, and nothing else may touch them, until the
    /// receive is complete or has failed, or the engine is dropped.
    #[inline]
    pub unsafe fn receive(
        &mut self,
        team: TeamKey,
        message: &Message,
        length: Option<NonNull<usize>>,
        spin: impl FnMut() -> bool,
    ) -> Result<Option<RequestKey>> {
        let (pair, receipt) = self.receipt(team, message, length)?;
        let order = self.begin_receive(pair, receipt, None, spin);
        self.conclude(team, order)
    }

    /// Starts a send and a receive as one request, in which neither waits for the other.
    ///
    /// # Errors
    /// As for [`send`](Self::send) and [`receive`](Self::receive).
    ///
    /// # Safety
    /// As for those.
    #[inline]
    pub unsafe fn send_receive(
        &mut self,
        team: TeamKey,
        [sent, received]: [&Message; 2],
        length: Option<NonNull<usize>>,
        spin: impl FnMut() -> bool,
    ) -> Result<Option<RequestKey>> {
        let (from, receipt) = self.receipt(team, received, length)?;
        let to = self.checked_pair(team, "send: `to`", sent.peer)?;
        let mut order = self.begin_send(to, sent);
        if self.check_poison(team).is_ok() {
            order = self.begin_receive(from, receipt, order, spin);
        }
        self.conclude(team, order)
    }

    #[inline]
    fn receipt(
        &mut self,
        team: TeamKey,
        &Message { peer, tag, buffer, layout }: &Message,
        length: Option<NonNull<usize>>,
    ) -> Result<(PairKey, Receipt)> {
        layout.check("the receive buffer's bytes", usize::MAX, true)?;
        let pair = self.checked_pair(team, "receive: `from`", peer)?;
        Ok((pair, Receipt { tag, memory: Scattered::new(buffer, layout), length, leg: None }))
    }

    /// Gives the order, if there is one or it takes one.
    #[inline]
    fn begin_receive(
        &mut self,
        key: PairKey,
        mut receipt: Receipt,
        order: Option<RequestKey>,
        spin: impl FnMut() -> bool,
    ) -> Option<RequestKey> {
        let (pair, tag) = (&self.post.pairs[key.0], receipt.tag);
        let is_next = !pair.unmatched.has(tag) && !pair.receipts.has(tag);
        if is_next && order.is_none() && !self.is_self(key) && self.spin_for(key, &receipt, spin) {
            return None;
        }
        let message = self.post.pairs[key.0].unmatched.pop(tag);
        if !matches!(message, Some(Unmatched::Whole(_))) {
            let purpose = Purpose::Receive { tag };
            receipt.leg = Some(self.open_leg(order, Leg { pair: key, purpose, is_moving: false }));
        }
        let order = receipt.leg.map(|leg| leg.order).or(order);
        if let Some(message) = message {
            self.deliver(key, &receipt, message);
        } else {
            self.post.pairs[key.0].receipts.push(tag, receipt);
            self.check_silence(key);
        }
        order
    }

    /// Polls for the message of a receive that nothing else knows of. Says whether the receive is
    /// over, which it also is if its team has failed.
    #[inline]
    fn spin_for(
        &mut self,
        pair: PairKey,
        receipt: &Receipt,
        mut spin: impl FnMut() -> bool,
    ) -> bool {
        let (lane, team) = (self.lane(pair, Role::LettersIn), self.post.pairs[pair.0].team);
        let (id, mut wanted) = (self.teams[lane.0].ledger.id, Some(receipt));
        self.links.backend.doorbell();
        loop {
            let before = self.activity;
            match self.links.backend.poll() {
                Some(Event::Arrived(message)) if message.header.team() == id => {
                    self.activity += 1;
                    let passing = self.file(lane, &message);
                    self.read_letters(lane, &mut wanted);
                    passing.inspect(|&source| self.stash_passing(lane, source));
                    if wanted.is_none() {
                        return true;
                    }
                    self.flush();
                }
                Some(other) => self.handle(other),
                None => _ = self.retry(),
            }
            if self.activity != before {
                let has_failed = self.check_poison(team).is_err();
                if has_failed || self.post.pairs[pair.0].unmatched.has(receipt.tag) {
                    return has_failed;
                }
            }
            if !spin() {
                return false;
            }
        }
    }

    /// Gives a message that has come to its receive, or keeps it.
    #[inline]
    pub(super) fn match_message(
        &mut self,
        key: PairKey,
        tag: u32,
        mut message: Unmatched,
        wanted: &mut Option<&Receipt>,
    ) {
        let pair = &mut self.post.pairs[key.0];
        if let Some(receipt) = wanted.take_if(|next| next.tag == tag && !pair.unmatched.has(tag)) {
            self.deliver(key, receipt, message);
        } else if let Some(receipt) = pair.receipts.pop(tag) {
            self.deliver(key, &receipt, message);
        } else {
            if let Unmatched::Whole(parcel) = &mut message {
                parcel.stash(pair.link, &mut self.links.backend, &mut self.links.buffers);
            }
            pair.unmatched.push(tag, message);
        }
    }

    #[inline]
    fn deliver(&mut self, pair: PairKey, receipt: &Receipt, message: Unmatched) {
        let parcel = match message {
            Unmatched::Whole(parcel) => parcel,
            Unmatched::Announced { len, offer } => return self.ask_for(pair, receipt, len, offer),
        };
        if self.admits(pair, receipt, parcel.len) {
            let data = parcel.data().expect("a letter is read once its payload is here");
            // SAFETY: the receiver vouches for the pieces, which have room for the payload.
            unsafe { receipt.memory.unpack(0..parcel.len, data) };
            receipt.leg.inspect(|&leg| self.end_leg(leg));
        }
        self.finish_letter(pair, parcel);
    }

    #[inline(never)]
    fn ask_for(&mut self, pair: PairKey, receipt: &Receipt, len: usize, offer: u64) {
        if self.is_self(pair) {
            let offer = self.post.pairs[pair.0].offers.remove(&offer).expect("this rank made it");
            self.receive_from_self(pair, receipt, &offer.memory);
            self.end_leg(offer.leg);
        } else if self.admits(pair, receipt, len) {
            let leg = receipt.leg.expect("only a whole message is received on the stack");
            self.set_moving(leg);
            self.transfer((pair, Role::BulkIn), receipt.memory.clone(), 0..len, Then::End(leg));
            self.mail_words(pair, (Kind::Go, 0), &[offer]);
        }
    }

    pub(super) fn receive_from_self(&mut self, pair: PairKey, receipt: &Receipt, sent: &Scattered) {
        if self.admits(pair, receipt, sent.len()) {
            // SAFETY: the sender and the receiver vouch for their pieces.
            unsafe { sent.copy_to(&receipt.memory) };
            receipt.leg.inspect(|&leg| self.end_leg(leg));
        }
    }

    /// Tells a receive its message's length if that fits, and else fails the team.
    #[inline]
    fn admits(&mut self, pair: PairKey, receipt: &Receipt, len: usize) -> bool {
        let (room, element) = (receipt.memory.len(), receipt.memory.layout.element());
        if len != room && (receipt.length.is_none() || len > room || !len.is_multiple_of(element)) {
            self.refuse_message(pair, receipt, len);
            return false;
        }
        // SAFETY: the receiver vouches for it.
        receipt.length.inspect(|length| unsafe { length.write(len) });
        true
    }

    #[cold]
    fn refuse_message(&mut self, pair: PairKey, receipt: &Receipt, len: usize) {
        let Pair { team, peer, .. } = self.post.pairs[pair.0];
        let (ledger, room) = (&self.teams[team.0].ledger, receipt.memory.len());
        let fault = match receipt.length {
            None => format!("the receiver's layout has {room}"),
            Some(_) if len > room => format!("the receive buffer has only {room}"),
            Some(_) => {
                format!("the receiver's elements have {} each", receipt.memory.layout.element())
            }
        };
        let (me, id, tag) = (ledger.rank, ledger.id, receipt.tag);
        let why = format!(
            "the message from rank {peer} to rank {me} with tag {tag} in team {id} has {len} bytes, \
             but {fault}"
        );
        self.fail(team, Error::new(ErrorKind::Mismatch, why));
    }
}
