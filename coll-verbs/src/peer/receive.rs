//! What a peer writes. No length in it is trusted.

use std::slice;

use coll_core::backend::{Header, Incoming, Place};
use coll_core::{Error, Result};

use super::{Common, News, Peer, Stage};
use crate::device::{Completion, Device};
use crate::errors;
use crate::record::{Advert, HEADER, Immediate, Kind, MAX_PAYLOAD, Opening};
use crate::ring::Spot;

/// A token below this is the number of a loan. From here, it is a record's cells.
const IN_RING: u64 = 1 << 32;
const IN_PIECES: u64 = 1 << 33;

fn corrupt() -> Error {
    errors::transport("what was written to the ring breaks the protocol")
}

/// A length that the peer states, and that memory will be found for.
fn claimed(len: u64) -> Result<usize> {
    if len <= MAX_PAYLOAD as u64 { Ok(len as usize) } else { Err(errors::too_long(len)) }
}

impl<D: Device> Peer<D> {
    /// Takes in a receive's completion. Records wait their turn, since cells go back in order.
    pub(crate) fn receive(&mut self, common: &mut Common<D>, done: &Completion) -> Result<()> {
        let immediate @ Immediate { kind, loan, credits } = Immediate::unpack(done.immediate);
        self.consumed += 1;
        if self.stage == Stage::Offered || !self.outward.give_back(credits) {
            return Err(corrupt());
        }
        // A write can overtake the letter that says the peer is ready.
        self.stage = Stage::Open;
        let (len, mut spot) = (done.len as usize, Spot::default());
        match kind {
            Kind::Credits => return Ok(()),
            Kind::Taken | Kind::Declined => {
                let is_known = self.end_loan(common, loan, kind == Kind::Taken);
                // The number is free now, so a revocation that has not gone must never go.
                self.signals.retain(|&(kind, of, _)| (kind, of) != (Kind::Revoked, loan));
                return is_known.then_some(()).ok_or_else(corrupt);
            }
            Kind::Revoked => {}
            Kind::Whole | Kind::Advert | Kind::Opening | Kind::Piece => {
                let fits = len <= self.inward.longest();
                spot = self.inward.find(len).filter(|_| fits).ok_or_else(corrupt)?;
                self.inward.take(spot);
            }
        }
        common.news.push_back(News::Written(self.link, immediate, spot, len));
        Ok(())
    }

    /// Reads a record that `receive` has found to lie within the ring.
    pub(crate) fn read(
        &mut self,
        common: &mut Common<D>,
        Immediate { kind, loan, .. }: Immediate,
        spot: Spot,
        len: usize,
    ) -> Result<Option<Incoming>> {
        let prefix = match kind {
            Kind::Whole => HEADER,
            Kind::Advert => size_of::<Advert>(),
            Kind::Opening => size_of::<Opening>(),
            Kind::Piece => 0,
            _ => {
                self.withdraw(loan);
                return Ok(None);
            }
        };
        let len = len.checked_sub(prefix).ok_or_else(corrupt)?;
        let (link, start) = (self.link, self.ring.start.wrapping_add(spot.offset));
        let payload = start.wrapping_add(prefix).cast_const();
        if kind == Kind::Whole {
            // SAFETY: the record begins with as many bytes, and any make a header.
            let header = unsafe { start.cast::<Header>().read_unaligned() };
            let (place, token) = (Place::Passing(payload), IN_RING | u64::from(spot.cost));
            common.counters.bytes_copied += len as u64;
            return Ok(Some(Incoming { link, header, len, place, token }));
        }
        self.owed += spot.cost;
        if kind == Kind::Advert {
            // SAFETY: as above.
            let advert = unsafe { start.cast::<Advert>().read_unaligned() };
            let len = claimed(advert.len)?;
            if self.is_fetching(loan) || self.adverts[loan].replace((advert, true)).is_some() {
                return Err(corrupt());
            }
            let (header, token) = (advert.header, loan as u64);
            return Ok(Some(Incoming { link, header, len, place: Place::Remote, token }));
        }
        if kind == Kind::Opening {
            // SAFETY: as above.
            let opening = unsafe { start.cast::<Opening>().read_unaligned() };
            let mut bytes = Vec::new();
            let whole = claimed(opening.len)?;
            bytes.try_reserve_exact(whole).map_err(|_| corrupt())?;
            self.inflow = Some((opening, bytes));
        }
        let (opening, bytes) = self.inflow.as_mut().ok_or_else(corrupt)?;
        let (header, whole) = (opening.header, opening.len as usize);
        if bytes.len() + len > whole {
            return Err(corrupt());
        }
        // SAFETY: the piece is within the ring, and the peer hears of the credit only later.
        bytes.extend_from_slice(unsafe { slice::from_raw_parts(payload.cast(), len) });
        common.counters.bytes_copied += len as u64;
        let place = Place::Passing(bytes.as_ptr().cast());
        let message = Incoming { link, header, len: whole, place, token: IN_PIECES };
        Ok((bytes.len() == whole).then_some(message))
    }

    pub(crate) fn release(&mut self, token: u64) {
        if token == IN_PIECES {
            self.inflow = None;
        } else if token >= IN_RING {
            self.owed += token as u32;
        } else if self.adverts[token as usize].take().is_some() && self.is_alive() {
            self.signals.push_back((Kind::Declined, token as usize, None));
        }
    }
}
