//! The receiving half of a link: cuts the stream into frames.
//!
//! A short frame is read whole into a buffer, and consumed there. A long one is announced as soon
//! as its head is in, so that the engine can say where the payload goes before it is read.

use std::{io, ptr};

use coll_core::backend::{Header, Place, Tag};

use crate::frame::{HEAD, Head, MAX_PAYLOAD};
use crate::unexpected::Unexpected;
use crate::wire::{Wire, part};

/// The longest payload that is read into the buffer. Copying as much costs about one system call.
const SHORT: usize = 16 << 10;
const BUFFER: usize = HEAD + SHORT;
/// What is read along with the end of a long payload: the next head, or a few tiny frames.
const GLIMPSE: usize = 256;

/// The token of a message in the buffer. Any other is an unexpected payload's key.
pub(crate) const IN_BUFFER: u64 = u64::MAX;

/// Where the rest of a long payload goes.
#[derive(Clone, Copy)]
enum Sink {
    Payload(usize),
    Fetch { into: *mut u8, tag: Tag },
    Nowhere,
}

pub(crate) enum Step {
    /// Nothing more has arrived.
    Dry,
    /// A message in the buffer stays there until the next call of any method.
    Message {
        header: Header,
        len: usize,
        place: Place,
        token: u64,
    },
    Fetched(Tag),
}

pub(crate) enum Fault {
    Ended(io::Error),
    TooLong(usize),
    NoMemory(usize),
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        Self::Ended(error)
    }
}

#[derive(Default)]
pub(crate) struct Input {
    /// Read and not yet used are `start..end`.
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    /// The long payload that the stream is in, and how much of it is left.
    body: Option<(Sink, usize)>,
}

impl Input {
    /// Reads until there is something to report, or nothing to read.
    #[inline]
    pub(crate) fn next(
        &mut self,
        wire: &mut Wire,
        unexpected: &mut Unexpected,
    ) -> Result<Step, Fault> {
        loop {
            if let Some((sink, left)) = self.body {
                if !self.read_body(wire, unexpected, sink, left)? {
                    return Ok(Step::Dry);
                }
                if let (Sink::Fetch { tag, .. }, None) = (sink, self.body) {
                    return Ok(Step::Fetched(tag));
                }
            } else if let Some(message) = self.cut(unexpected)? {
                return Ok(message);
            } else if !self.read_ahead(wire)? {
                return Ok(Step::Dry);
            }
        }
    }

    #[inline]
    fn cut(&mut self, unexpected: &mut Unexpected) -> Result<Option<Step>, Fault> {
        let unused = &self.buffer[self.start..self.end];
        let Some(head) = Head::read(unused) else { return Ok(None) };
        let (header, len) = (head.header, head.len());
        let (place, token) = match unused[HEAD..].get(..len) {
            Some(payload) => {
                self.start += len;
                (Place::Passing(payload.as_ptr()), IN_BUFFER)
            }
            None if len <= SHORT => return Ok(None),
            None if len > MAX_PAYLOAD => return Err(Fault::TooLong(len)),
            None => {
                let key = unexpected.announce(len);
                self.body = Some((Sink::Payload(key), len));
                (Place::Coming, key as u64)
            }
        };
        self.start += HEAD;
        Ok(Some(Step::Message { header, len, place, token }))
    }

    /// With less than a short frame in the buffer. Says whether anything came.
    #[inline]
    fn read_ahead(&mut self, wire: &mut Wire) -> io::Result<bool> {
        if self.start > 0 || self.buffer.len() != BUFFER {
            self.rewind(BUFFER);
        }
        self.read_to_buffer(wire)
    }

    /// Moves what is unused to the front of a buffer of `len` bytes.
    fn rewind(&mut self, len: usize) {
        self.buffer.copy_within(self.start..self.end, 0);
        (self.start, self.end) = (0, self.end - self.start);
        self.buffer.resize(len, 0);
        self.buffer.shrink_to_fit();
    }

    #[inline]
    fn read_to_buffer(&mut self, wire: &mut Wire) -> io::Result<bool> {
        let room = &mut self.buffer[self.end..];
        // SAFETY: the room is the buffer's, and its callers have seen to it that there is some.
        let count = unsafe { wire.receive(&mut [part(room.as_mut_ptr(), room.len())]) }?;
        self.end += count;
        Ok(count > 0)
    }

    /// Moves some of a long payload, of which `left` bytes are missing. Says whether any came.
    fn read_body(
        &mut self,
        wire: &mut Wire,
        unexpected: &mut Unexpected,
        mut sink: Sink,
        left: usize,
    ) -> Result<bool, Fault> {
        let into = match sink {
            Sink::Payload(key) => Some(unexpected.room(key).ok_or(Fault::NoMemory(left))?),
            Sink::Fetch { into, .. } => Some(into),
            Sink::Nowhere => None,
        };
        let count = match (into, left.min(self.end - self.start)) {
            (None, 0) => return Ok(self.read_ahead(wire)?),
            (Some(into), 0) => {
                let mut parts = [part(into, left), part(self.buffer.as_mut_ptr(), GLIMPSE)];
                // SAFETY: a sink has room for what is left, and the buffer, which has held a head,
                // is empty and longer than a glimpse.
                let count = unsafe { wire.receive(&mut parts) }?;
                (self.start, self.end) = (0, count.saturating_sub(left));
                count.min(left)
            }
            (into, count) => {
                if let Some(into) = into {
                    let from = self.buffer[self.start..].as_ptr();
                    // SAFETY: the buffer has that many bytes, and a sink has room for them.
                    unsafe { ptr::copy_nonoverlapping(from, into, count) };
                }
                self.start += count;
                count
            }
        };
        match &mut sink {
            // SAFETY: they have just been written.
            Sink::Payload(key) => unsafe { unexpected.fill(*key, count) },
            Sink::Fetch { into, .. } => *into = into.wrapping_add(count),
            Sink::Nowhere => {}
        }
        self.body = (count < left).then_some((sink, left - count));
        Ok(count > 0)
    }

    /// Takes all that the kernel holds into the buffer, to be cut later.
    pub(crate) fn hoard(&mut self, wire: &mut Wire) {
        loop {
            if self.end == self.buffer.len() {
                self.rewind(BUFFER.max(2 * (self.end - self.start)));
            }
            // After an error the stream has ended, which the next read finds too.
            if !self.read_to_buffer(wire).unwrap_or(false) {
                return;
            }
        }
    }

    /// Sends the rest of an unexpected payload to `into`, or nowhere. Says whether the stream is in
    /// that one.
    ///
    /// # Safety
    /// `into` must have room for the rest, until the tag has been reported or cancelled.
    pub(crate) unsafe fn redirect(&mut self, key: usize, to: Option<(*mut u8, Tag)>) -> bool {
        let Some((sink, _)) = &mut self.body else { return false };
        let is_current = matches!(*sink, Sink::Payload(current) if current == key);
        if is_current {
            *sink = to.map_or(Sink::Nowhere, |(into, tag)| Sink::Fetch { into, tag });
        }
        is_current
    }

    /// The tag of the fetch that is under way, if one is.
    pub(crate) fn fetch(&self) -> Option<Tag> {
        let Some((Sink::Fetch { tag, .. }, _)) = self.body else { return None };
        Some(tag)
    }

    /// Throws away the rest of the payload that the stream is in.
    pub(crate) fn skip_body(&mut self) {
        self.body = self.body.map(|(_, left)| (Sink::Nowhere, left));
    }
}
