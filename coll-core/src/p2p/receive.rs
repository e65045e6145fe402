//! Matching messages with receives, and delivering them.

use std::ptr::NonNull;

use super::{Matcher, Message, Posted, Unmatched};
use crate::backend::Backend;
use crate::channel::{Channel, Channels, Completion, Kind};
use crate::endpoint::{Found, Spin, charge};
use crate::id::{ChannelKey, RequestKey};
use crate::layout::Scattered;
use crate::memory::{self, Stores};
use crate::request::Purpose;
use crate::worker::Worker;
use crate::{ErrorKind, Layout};

/// Whether a message of `len` bytes suits a receive, which may be able to tell its length.
#[inline(always)]
fn fits(layout: &Layout, tells_length: bool, len: usize) -> bool {
    len == layout.total()
        || tells_length && len < layout.total() && len.is_multiple_of(layout.element())
}

impl Matcher {
    /// Receives the channel's next active message, if that is the whole of this receive's message
    /// and comes while the caller spins.
    ///
    /// # Safety
    /// As for [`Engine::receive`](crate::Engine::receive).
    #[inline(always)]
    pub(crate) unsafe fn receive_next<B: Backend>(
        &self,
        worker: &mut Worker<B>,
        channel: &mut Channel,
        (message, length): (&Message, Option<NonNull<usize>>),
        spin: &mut Spin,
    ) -> Option<()> {
        let tag = message.tag;
        if channel.link == worker.me || self.unmatched.has(tag) || self.posted.has(tag) {
            return None;
        }
        let (into, found) = (message.contiguous()?, channel.next(worker, Some(spin))?);
        let data = found.data.filter(|_| {
            Kind::of(&found) == Some((Kind::Eager, tag))
                && fits(message.layout, length.is_some(), found.len)
        })?;
        // SAFETY: the caller vouches for both, and the message fits.
        unsafe {
            memory::copy(data, into, found.len, Stores::Cached);
            length.inspect(|length| length.write(found.len));
        }
        channel.pass();
        worker.endpoints.consume(channel.endpoint(), found.at, found.len);
        Some(())
    }

    /// Starts a receive, as part of `request` if there is one. Gives the request that there is then.
    ///
    /// # Safety
    /// As for [`Engine::receive`](crate::Engine::receive).
    #[inline(never)]
    pub(crate) unsafe fn post<B: Backend>(
        &mut self,
        worker: &mut Worker<B>,
        (channels, key): (&mut Channels, ChannelKey),
        (message, length): (Message, Option<NonNull<usize>>),
        request: Option<RequestKey>,
    ) -> Option<RequestKey> {
        let (tag, unmatched) = (message.tag, self.unmatched.pop(message.tag));
        let part = (unmatched.as_ref().is_none_or(|message| message.waiting().is_some()))
            .then(|| channels[key].open_part(worker, request, (Purpose::Receive { tag }, false)));
        let posted = Posted { tag, memory: message.memory(), length, part };
        match unmatched {
            None => self.posted.push(tag, posted),
            Some(Unmatched::Eager(message)) => {
                let data =
                    message.data().expect("an active message is read once its payload is here");
                posted.fill(worker, &channels[key], data, message.len);
                worker.endpoints.release(channels[key].endpoint(), message);
            }
            Some(Unmatched::ReadyToSend { len, offer }) => {
                posted.clear(worker, channels, key, len, offer)
            }
            Some(Unmatched::OwnEager(buffer, len)) => {
                posted.fill(worker, &channels[key], buffer.as_ptr(), len);
                self.own -= charge(len);
                worker.endpoints.buffers.put(buffer);
            }
            Some(Unmatched::OwnReady(memory, send)) => {
                if posted.copy_from(worker, &channels[key], &memory) {
                    worker.end_part(send);
                }
            }
        }
        part.map(|part| part.request).or(request)
    }

    /// Gives an eager message that has come to its receive, or keeps it.
    #[inline]
    pub(crate) fn on_eager<B: Backend>(
        &mut self,
        worker: &mut Worker<B>,
        channel: &Channel,
        (tag, data): (u32, *const u8),
        found: &Found,
    ) {
        if let Some(posted) = self.posted.pop(tag) {
            posted.fill(worker, channel, data, found.len);
            worker.endpoints.consume(channel.endpoint(), found.at, found.len);
        } else {
            self.unmatched
                .push(tag, Unmatched::Eager(worker.endpoints.keep(channel.endpoint(), found.at)));
        }
    }

    /// The same for a message that is ready to be sent.
    pub(crate) fn on_ready_to_send<B: Backend>(
        &mut self,
        worker: &mut Worker<B>,
        (channels, key): (&mut Channels, ChannelKey),
        tag: u32,
        [len, offer]: [u64; 2],
    ) -> Option<()> {
        let len = len.try_into().ok()?;
        match self.posted.pop(tag) {
            Some(posted) => posted.clear(worker, channels, key, len, offer),
            None => self.unmatched.push(tag, Unmatched::ReadyToSend { len, offer }),
        }
        Some(())
    }
}

/// Whoever posts a receive vouches for its pieces and its length until it has ended.
impl Posted {
    /// Ends it with the `len` bytes at `data`.
    fn fill<B: Backend>(
        self,
        worker: &mut Worker<B>,
        channel: &Channel,
        data: *const u8,
        len: usize,
    ) {
        if self.admits(worker, channel, len) {
            // SAFETY: the pieces have room for the payload.
            unsafe { self.memory.unpack(0..len, data) };
            self.part.inspect(|&part| worker.end_part(part));
        }
    }

    /// Ends it with a send of this rank's own, and says whether that fitted.
    pub(super) fn copy_from<B: Backend>(
        self,
        worker: &mut Worker<B>,
        channel: &Channel,
        sent: &Scattered,
    ) -> bool {
        let fits = self.admits(worker, channel, sent.len());
        if fits {
            // SAFETY: the sender vouches for its pieces too.
            unsafe { sent.copy_to(&self.memory) };
            self.part.inspect(|&part| worker.end_part(part));
        }
        fits
    }

    /// Tells the sender of a message that it is clear to send.
    fn clear<B: Backend>(
        self,
        worker: &mut Worker<B>,
        channels: &mut Channels,
        key: ChannelKey,
        len: usize,
        offer: u64,
    ) {
        if self.admits(worker, &channels[key], len) {
            let part = self.part.expect("a receive that waits has a sub-request");
            worker.requests.set_moving(part);
            // SAFETY: the receive ends with the transfer.
            let number =
                unsafe { channels[key].expect((self.memory, 0..len), Completion::End(part)) };
            channels.tell(worker, key, (Kind::ClearToSend, 0), &[offer, number]);
        }
    }

    /// Tells the receiver its message's length if that fits, and else fails the team.
    fn admits<B: Backend>(&self, worker: &mut Worker<B>, channel: &Channel, len: usize) -> bool {
        let (layout, tag) = (&self.memory.layout, self.tag);
        if fits(layout, self.length.is_some(), len) {
            // SAFETY: the receiver vouches for it.
            self.length.inspect(|length| unsafe { length.write(len) });
            return true;
        }
        let (history, room) = (&worker.teams[channel.team].history, layout.total());
        let fault = match self.length {
            None => format!("the receiver's layout has {room}"),
            Some(_) if len > room => format!("the receive buffer has only {room}"),
            Some(_) => format!("the receiver's elements have {} each", layout.element()),
        };
        let words = history.wording();
        let (peer, me, team) = (words.rank(channel.peer), words.rank(history.rank), words.team());
        let why = format!(
            "the message from {peer} to {me} with tag {tag} in {team} has {len} bytes, but {fault}"
        );
        let cause = words.error(ErrorKind::Mismatch, why);
        worker.fail(channel.team, cause);
        false
    }
}
