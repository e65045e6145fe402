//! The traffic between two ranks of one team: the window each way, and the messages that have
//! arrived and wait for their task.

use std::collections::VecDeque;
use std::ptr;

use crate::backend::{Backend, Header, Incoming, Link, Place};
use crate::buffers::{Buffer, Buffers};
use crate::credit::{Debt, Window, charge};
use crate::fingerprint::Fingerprint;
use crate::ledger::Seq;

/// What tells a flow's messages apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Identity {
    pub(crate) seq: Seq,
    pub(crate) fragment: u32,
    pub(crate) step: u16,
}

impl Identity {
    #[inline]
    pub(crate) fn of(header: &Header) -> Self {
        Self { seq: header.seq, fragment: header.fragment, step: header.step }
    }
}

pub(crate) enum Body {
    /// With the backend, under this token.
    Slot(Place, u64),
    /// In the engine's own memory, or being fetched there.
    Stashed(Buffer),
    Empty,
}

/// A message that has arrived and is not consumed yet.
pub(crate) struct Parcel {
    pub(crate) identity: Identity,
    pub(crate) fingerprint: Fingerprint,
    pub(crate) len: usize,
    pub(crate) body: Body,
}

impl Parcel {
    #[inline]
    pub(crate) fn new(message: &Incoming) -> Self {
        Self {
            identity: Identity::of(&message.header),
            fingerprint: message.header.fingerprint,
            len: message.len,
            body: Body::Slot(message.place, message.token),
        }
    }

    /// Where the payload can be read, or else the token to fetch it with.
    #[inline]
    pub(crate) fn data(&self) -> Result<*const u8, u64> {
        match &self.body {
            Body::Slot(Place::Passing(data) | Place::Held(data), _) => Ok(*data),
            Body::Slot(Place::Remote | Place::Coming, token) => Err(*token),
            Body::Stashed(buffer) => Ok(buffer.as_ptr()),
            Body::Empty => Ok(ptr::dangling()),
        }
    }

    #[inline]
    pub(crate) fn is_passing(&self) -> bool {
        matches!(self.body, Body::Slot(Place::Passing(_), _))
    }

    #[inline]
    pub(crate) fn needs_sender(&self) -> bool {
        matches!(self.body, Body::Slot(Place::Remote, _))
    }

    /// Copies a payload out of the backend's slot and frees that. Says if there was such a slot.
    pub(crate) fn stash(
        &mut self,
        link: Link,
        backend: &mut impl Backend,
        buffers: &mut Buffers,
    ) -> bool {
        let Body::Slot(Place::Passing(data) | Place::Held(data), token) = self.body else {
            return false;
        };
        self.body = Body::Empty;
        if self.len > 0 {
            let mut buffer = buffers.take(self.len);
            // SAFETY: the slot holds `len` bytes until it is released, and the buffer has room.
            unsafe { ptr::copy_nonoverlapping(data, buffer.as_mut_ptr(), self.len) };
            self.body = Body::Stashed(buffer);
        }
        backend.release(link, token);
        true
    }

    /// Frees whatever holds the payload.
    #[inline]
    pub(crate) fn discard(self, link: Link, backend: &mut impl Backend, buffers: &mut Buffers) {
        match self.body {
            Body::Slot(_, token) => backend.release(link, token),
            Body::Stashed(buffer) => buffers.put(buffer),
            Body::Empty => {}
        }
    }
}

#[derive(Default)]
pub(crate) struct Flow {
    pub(crate) window: Window,
    pub(crate) debt: Debt,
    /// The flow is in the engine's list of debts that are due.
    pub(crate) is_listed: bool,
    /// How many messages have gone to the peer and come from it, both wrapping. They match no
    /// message: they only tell a stalled peer's question that nothing is still under way.
    pub(crate) sent: u32,
    pub(crate) received: u32,
    /// In order of arrival, so what is wanted is near the front.
    pub(crate) inbox: VecDeque<Parcel>,
}

impl Flow {
    #[inline]
    pub(crate) fn accept(&mut self, parcel: Parcel) {
        self.received = self.received.wrapping_add(1);
        self.inbox.push_back(parcel);
    }

    /// Counts a message that was consumed without entering the inbox.
    #[inline]
    pub(crate) fn pass(&mut self, len: usize) {
        self.received = self.received.wrapping_add(1);
        self.debt.add(len);
    }

    #[inline]
    pub(crate) fn position(&self, identity: Identity) -> Option<usize> {
        self.inbox.iter().position(|parcel| parcel.identity == identity)
    }

    /// Takes a message out of the inbox, which makes its credits owed.
    #[inline]
    pub(crate) fn consume(&mut self, position: usize) -> Parcel {
        let parcel = self.remove(position);
        self.debt.add(parcel.len);
        parcel
    }

    /// Takes a letter out of the inbox, with its credits.
    #[inline]
    pub(crate) fn keep(&mut self, position: usize) -> Parcel {
        let parcel = self.remove(position);
        self.debt.kept += charge(parcel.len);
        parcel
    }

    #[inline]
    fn remove(&mut self, position: usize) -> Parcel {
        let parcel =
            if position == 0 { self.inbox.pop_front() } else { self.inbox.remove(position) };
        parcel.expect("the position was just found")
    }

    /// Whether it must now join the engine's list of debts that are due.
    #[inline]
    pub(crate) fn becomes_due(&mut self, capacity: usize) -> bool {
        self.debt.is_due(capacity) && !std::mem::replace(&mut self.is_listed, true)
    }
}

#[cfg(test)]
pub(crate) mod tests;
