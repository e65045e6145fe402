//! The one way to receive: [`find`](Endpoints::find) a message, read it where it is or
//! [`fetch`](Endpoints::fetch) it, and [`consume`](Endpoints::consume) it.
//!
//! A message is found among the endpoint's unexpected ones, where the event loop
//! [`file`](Endpoints::file)s all that it polls; or, by a caller that is present, still on its link.

use super::{Blocked, Body, Endpoints, Sender, Unexpected, charge};
use crate::backend::{Backend, Incoming, Link, Peek, Peeked, Place, Posted, Ticket};
use crate::header::Envelope;
use crate::id::EndpointKey;
use crate::memory::Stores;

/// A doorbell's fence waits for the line that was just written, and holds up the load of the answer.
/// So a peer that is awake gets this many looks to answer first. The engine rings in any case.
const LOOKS_BEFORE_RINGING: u32 = 8;

/// While other work is unfinished, a caller watches one link for only so many looks. It then goes
/// to the event loop, which serves all.
const LOOKS_BESIDE_OTHERS: u32 = 16;

/// A caller that is present, and may wait for a message.
pub(crate) struct Spin<'a> {
    /// Asked after each look that finds nothing.
    more: &'a mut dyn FnMut() -> bool,
    /// The engine has no other work.
    pub(crate) is_alone: bool,
    /// It has said no.
    pub(crate) is_tired: bool,
}

impl<'a> Spin<'a> {
    #[inline(always)]
    pub(crate) fn new(more: &'a mut dyn FnMut() -> bool, is_alone: bool) -> Self {
        Self { more, is_alone, is_tired: false }
    }

    pub(crate) fn spins(&mut self) -> bool {
        self.is_tired = self.is_tired || !(self.more)();
        !self.is_tired
    }
}

/// A message that has been found. It is good until its endpoint next changes.
#[derive(Clone, Copy)]
pub(crate) struct Found {
    pub(crate) envelope: Envelope,
    pub(crate) len: usize,
    /// `None` if the payload must be fetched.
    pub(crate) data: Option<*const u8>,
    at: At,
}

#[derive(Clone, Copy)]
enum At {
    Link { token: u64, credit: u32 },
    Unexpected(usize),
}

impl<B: Backend> Endpoints<B> {
    /// Looks for the message that `wanted` identifies, and changes nothing.
    #[inline(always)]
    pub(crate) fn find(
        &mut self,
        key: EndpointKey,
        wanted: &Envelope,
        spin: Option<&mut Spin>,
    ) -> Result<Found, Blocked> {
        let endpoint = &self.all[key.0 as usize];
        let link = endpoint.link;
        if !endpoint.unexpected.is_empty()
            && let Some(position) = self.position(key, *wanted)
        {
            return Ok(self.unexpected(key, position));
        }
        if let Some(spin) = spin {
            let mut looks = 0;
            loop {
                match self.backend.peek(link) {
                    Peek::Message(Peeked { header, data, len, token })
                        if header.envelope.identifies(wanted) =>
                    {
                        let at = At::Link { token, credit: header.credit };
                        return Ok(Found { envelope: header.envelope, len, data: Some(data), at });
                    }
                    Peek::Nothing if self.looks_again(spin, looks) => looks += 1,
                    _ => break,
                }
            }
        }
        Err(self.not_here(link))
    }

    #[inline(never)]
    fn position(&self, key: EndpointKey, wanted: Envelope) -> Option<usize> {
        self[key].unexpected.iter().position(|message| message.envelope.identifies(&wanted))
    }

    /// The unexpected message at this position.
    #[inline(always)]
    pub(crate) fn unexpected(&self, key: EndpointKey, position: usize) -> Found {
        let message = &self[key].unexpected[position];
        let (data, at) = (message.data().ok(), At::Unexpected(position));
        Found { envelope: message.envelope, len: message.len, data, at }
    }

    #[inline(never)]
    fn looks_again(&mut self, spin: &mut Spin, looks: u32) -> bool {
        if looks == LOOKS_BEFORE_RINGING {
            self.backend.doorbell();
        }
        (spin.is_alone || looks < LOOKS_BESIDE_OTHERS) && spin.spins()
    }

    #[inline(never)]
    fn not_here(&mut self, link: Link) -> Blocked {
        if self.links.state(link).is_closed() { Blocked::Gone } else { Blocked::Awaiting }
    }

    /// Frees a message that has been read or is being fetched, which makes its credits owed.
    #[inline(always)]
    pub(crate) fn consume(&mut self, key: EndpointKey, found: &Found) {
        let At::Link { token, credit } = found.at else {
            return self.consume_unexpected(key, found.at);
        };
        let endpoint = &mut self.all[key.0 as usize];
        endpoint.credits.refund(credit);
        endpoint.tally.received = endpoint.tally.received.wrapping_add(1);
        endpoint.debt.add(found.len);
        let link = endpoint.link;
        if endpoint.becomes_due() {
            self.due.push(key);
        }
        self.backend.release(link, token);
    }

    #[inline(never)]
    fn consume_unexpected(&mut self, key: EndpointKey, at: At) {
        let message = self.remove_unexpected(key, at);
        self.release(key, message);
    }

    /// Takes an unexpected message out with its credits, until it is [released](Self::release).
    pub(crate) fn keep(&mut self, key: EndpointKey, found: &Found) -> Unexpected {
        let mut message = self.remove_unexpected(key, found.at);
        message.stash(self[key].link, &mut self.backend, &mut self.buffers);
        message
    }

    #[inline]
    fn remove_unexpected(&mut self, key: EndpointKey, at: At) -> Unexpected {
        let endpoint = &mut self[key];
        let message = match at {
            At::Unexpected(0) => endpoint.unexpected.pop_front(),
            At::Unexpected(position) => endpoint.unexpected.remove(position),
            At::Link { .. } => None,
        };
        let message = message.expect("it was just found among the unexpected messages");
        endpoint.debt.kept += charge(message.len);
        message
    }

    /// Frees a message that was kept, which makes its credits owed.
    #[inline]
    pub(crate) fn release(&mut self, key: EndpointKey, message: Unexpected) {
        let endpoint = &mut self.all[key.0 as usize];
        endpoint.debt.release(message.len);
        if endpoint.becomes_due() {
            self.due.push(key);
        }
        message.discard(endpoint.link, &mut self.backend, &mut self.buffers);
    }

    /// Has the backend bring the payload of the unexpected message `wanted` to `into`, or without
    /// one into the stash. Says whether that is still under way.
    ///
    /// # Safety
    /// As for [`Backend::fetch`]. A stashed message must be left alone until the fetch has ended.
    #[inline(never)]
    pub(crate) unsafe fn fetch(
        &mut self,
        key: EndpointKey,
        wanted: Envelope,
        sender: &Sender,
        into: Option<(*mut u8, Stores)>,
    ) -> Result<bool, Blocked> {
        let position = self.position(key, wanted).expect("only an unexpected message is remote");
        let endpoint = &mut self.all[key.0 as usize];
        let (link, message) = (endpoint.link, &mut endpoint.unexpected[position]);
        let Err(token) = message.data() else { return Ok(false) };
        let depth = self.links.depth;
        let state = self.links.state(link);
        if state.gone().is_some() && message.needs_sender() {
            return Err(Blocked::Gone);
        } else if !state.has_turn(sender.has_queued, depth) {
            return Err(Blocked::Parked);
        }
        let mut stash = None;
        let (into, stores) = into.unwrap_or_else(|| {
            (stash.insert(self.buffers.take(message.len)).as_mut_ptr(), Stores::Cached)
        });
        let ticket =
            Ticket { streams: stores == Stores::Streaming, ..state.ticket(sender.tag, depth) };
        // SAFETY: the caller vouches for `into`, and the stash stays with the message.
        let posted = unsafe { self.backend.fetch(link, token, into, ticket) };
        if posted == Posted::Refused {
            stash.into_iter().for_each(|stash| self.buffers.put(stash));
            return Err(Blocked::Parked);
        }
        message.body = stash.map_or(Body::Empty, Body::Stashed);
        if posted != Posted::Complete {
            self.links.take_credit(link);
        }
        Ok(posted != Posted::Complete)
    }

    /// Takes in a polled message's credits, and puts it among the unexpected ones, payload unmoved.
    /// [`unblock`](Self::unblock) must follow before the next poll.
    #[inline]
    pub(crate) fn file(&mut self, key: EndpointKey, message: &Incoming) {
        let endpoint = &mut self[key];
        endpoint.credits.refund(message.header.credit);
        if message.header.envelope.class().is_none() {
            return self.backend.release(message.link, message.token);
        }
        endpoint.tally.received = endpoint.tally.received.wrapping_add(1);
        endpoint.unexpected.push_back(Unexpected::new(message));
    }

    /// Throws a polled message away.
    #[cold]
    pub(crate) fn refuse(&mut self, message: &Incoming) {
        let retired = &mut self.links.state(message.link).retired;
        let is_counted = message.header.envelope.class().is_some();
        retired.received = retired.received.wrapping_add(is_counted.into());
        self.backend.release(message.link, message.token);
    }

    /// Copies the newest message out of its slot, if nobody has consumed it and it blocks its link.
    #[inline]
    pub(crate) fn unblock(&mut self, key: EndpointKey) {
        let endpoint = &mut self.all[key.0 as usize];
        let Some(message) = endpoint.unexpected.back_mut() else { return };
        if message.is_passing() {
            message.stash(endpoint.link, &mut self.backend, &mut self.buffers);
        } else if let Body::Slot(Place::Held(_), _) = message.body {
            self.holding.insert(key);
        }
    }

    /// Copies all unexpected messages out of the backend's slots, since their senders may need
    /// those to send what this rank waits for.
    pub(crate) fn spill(&mut self) {
        if self.holding.is_empty() {
            return;
        }
        for key in self.holding.drain() {
            let endpoint = &mut self.all[key.0 as usize];
            for message in &mut endpoint.unexpected {
                let is_spilled = message.stash(endpoint.link, &mut self.backend, &mut self.buffers);
                self.counters.spills += u64::from(is_spilled);
            }
        }
    }
}
