//! A message that has arrived before its receive, and where its payload waits.

use std::ptr;

use crate::backend::{Backend, Incoming, Link, Place};
use crate::header::Envelope;
use crate::memory::{Buffer, Buffers};

pub(crate) enum Body {
    /// With the backend, under this token.
    Slot(Place, u64),
    /// In the engine's own memory, or being fetched there.
    Stashed(Buffer),
    Empty,
}

pub(crate) struct Unexpected {
    pub(crate) envelope: Envelope,
    pub(crate) len: usize,
    pub(crate) body: Body,
}

impl Unexpected {
    #[inline]
    pub(super) fn new(message: &Incoming) -> Self {
        let body = Body::Slot(message.place, message.token);
        Self { envelope: message.header.envelope, len: message.len, body }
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
    pub(super) fn is_passing(&self) -> bool {
        matches!(self.body, Body::Slot(Place::Passing(_), _))
    }

    #[inline]
    pub(super) fn needs_sender(&self) -> bool {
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
