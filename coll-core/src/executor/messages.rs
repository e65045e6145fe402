//! The tasks that send a message, or take one from the inbox.

use super::{Executor, Outcome, Stop};
use crate::backend::{Backend, Header, Link, Outgoing, Posted, Ticket};
use crate::flow::{Body, Identity};
use crate::links::Health;
use crate::memory::{self, Stores};
use crate::request::State;
use crate::team::Rank;
use crate::{Error, ErrorKind, Result};

impl<B: Backend> Executor<'_, B> {
    #[inline(always)]
    pub(super) fn identity(&self, step: u16) -> Identity {
        Identity { seq: self.job.seq, fragment: self.fragment.index as u32, step }
    }

    /// Takes window, queue credit and slot together, or none of them.
    #[inline(always)]
    pub(super) fn send(
        &mut self,
        to: Rank,
        step: u16,
        (data, len): (*mut u8, usize),
        repeat: bool,
    ) -> Outcome {
        let Identity { seq, fragment, .. } = self.identity(step);
        let link = self.team.members.link(to);
        let state = self.links.states.entry(link.index());
        if let Health::Closing(cause) | Health::Closed(cause) = &state.health {
            return Err(Stop::Fail(self.team.ledger.lost(seq, to, cause)));
        }
        let flow = self.team.flows.entry(to.index());
        if !flow.window.is_open_to(self.fragment.ordinal, self.team.window) {
            return Err(Stop::Wait(State::WindowFull(to)));
        }
        let parked = Stop::Wait(State::Parked(to, link));
        let ticket = state.ticket(self.tag, self.links.queue_depth);
        if ticket.is_none() || (state.parked > 0 && !self.has_queued) {
            return Err(parked);
        }
        let header = Header {
            team: self.team.ledger.id,
            fingerprint: self.fingerprint,
            seq,
            fragment,
            credit: flow.debt.payment(),
            source: self.team.ledger.rank,
            step,
        };
        let message = Outgoing { link, header, data, len, repeat, ticket };
        // SAFETY: the block is the job's or the fragment's. Both outlive a loan, which is either
        // settled or cancelled before the fragment ends.
        match unsafe { self.links.backend.post(&message) } {
            Posted::Complete => {}
            Posted::Started => {
                state.held += 1;
                self.fragment.sends += 1;
            }
            Posted::Lent => self.fragment.loans += 1,
            Posted::Refused => return Err(parked),
        }
        flow.window.take(self.fragment.ordinal, len);
        flow.debt.paid(header.credit);
        flow.sent = flow.sent.wrapping_add(1);
        self.links.counters.bytes_sent += len as u64;
        Ok(())
    }

    /// Finds the step's message in the inbox, and checks that it belongs to this very call.
    #[inline(always)]
    fn find(
        &mut self,
        from: Rank,
        step: u16,
        len: usize,
    ) -> Outcome<(usize, Result<*const u8, u64>)> {
        let identity = self.identity(step);
        let flow = self.team.flows.entry(from.index());
        let Some(position) = flow.position(identity) else { return Err(self.not_here(from)) };
        let (parcel, mine) = (&flow.inbox[position], self.fingerprint);
        if parcel.fingerprint != mine {
            let error =
                self.team.ledger.mismatch(identity.seq, Some(mine), from, parcel.fingerprint);
            return Err(Stop::Fail(error));
        }
        if parcel.len != len {
            let (sent, call) = (parcel.len, self.team.ledger.describe(identity.seq));
            let why = format!("in {call}, rank {from} sent {sent} bytes where {len} belong");
            return Err(Stop::Fail(Error::new(ErrorKind::Transport, why)));
        }
        Ok((position, parcel.data()))
    }

    /// Why to stop, when the message from `from` has not come.
    #[inline(always)]
    pub(super) fn not_here(&mut self, from: Rank) -> Stop {
        match &self.links.state(self.team.members.link(from)).health {
            Health::Closed(cause) => Stop::Fail(self.team.ledger.lost(self.job.seq, from, cause)),
            _ => Stop::Wait(State::Awaiting(from)),
        }
    }

    #[inline(always)]
    pub(super) fn receive(
        &mut self,
        from: Rank,
        step: u16,
        (into, len): (*mut u8, usize),
    ) -> Outcome {
        let (position, data) = self.find(from, step, len)?;
        match data {
            Ok(_) if len == 0 => {}
            // SAFETY: `find` checked the length, and a slot or stash is no part of the job's buffers.
            Ok(data) => unsafe { memory::copy(data, into, len, self.job.prepared.stores) },
            Err(token) => {
                self.fetch(from, position, token, (into, self.job.prepared.stores))?;
                self.team.flow(from).inbox[position].body = Body::Empty;
            }
        }
        self.consume(from, position);
        Ok(())
    }

    #[inline(always)]
    pub(super) fn await_message(&mut self, from: Rank, step: u16, len: usize) -> Outcome {
        if let (position, Err(token)) = self.find(from, step, len)? {
            let mut buffer = self.links.buffers.take(len);
            if let Err(stop) =
                self.fetch(from, position, token, (buffer.as_mut_ptr(), Stores::Cached))
            {
                self.links.buffers.put(buffer);
                return Err(stop);
            }
            self.team.flow(from).inbox[position].body = Body::Stashed(buffer);
        }
        Ok(())
    }

    /// Has the backend bring a payload to `into`, which `find` has checked to be as long.
    #[inline(always)]
    fn fetch(
        &mut self,
        from: Rank,
        position: usize,
        token: u64,
        (into, stores): (*mut u8, Stores),
    ) -> Outcome {
        let link = self.team.members.link(from);
        let state = self.links.states.entry(link.index());
        if let Health::Closing(cause) | Health::Closed(cause) = &state.health
            && self.team.flow(from).inbox[position].needs_sender()
        {
            return Err(Stop::Fail(self.team.ledger.lost(self.job.seq, from, cause)));
        }
        let ticket = state.ticket(self.tag, self.links.queue_depth);
        let ticket = ticket.filter(|_| state.parked == 0 || self.has_queued);
        let streams = stores == Stores::Streaming;
        // SAFETY: `into` is the job's or the stash's. Both outlive the fetch, which is either
        // settled or cancelled before they are used or freed.
        match ticket.map(|ticket| unsafe {
            self.links.backend.fetch(link, token, into, Ticket { streams, ..ticket })
        }) {
            Some(Posted::Complete) => Ok(()),
            Some(Posted::Started | Posted::Lent) => {
                state.held += 1;
                self.fragment.fetches += 1;
                Ok(())
            }
            Some(Posted::Refused) | None => Err(Stop::Wait(State::Parked(from, link))),
        }
    }

    #[inline(always)]
    pub(super) fn consume(&mut self, from: Rank, position: usize) {
        let link: Link = self.team.members.link(from);
        let flow = self.team.flows.entry(from.index());
        flow.consume(position).discard(link, &mut self.links.backend, &mut self.links.buffers);
        if flow.becomes_due(self.team.window) {
            self.links.due.push((self.job.team, from));
        }
    }
}
