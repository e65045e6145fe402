//! Matching messages with receives and probes, and delivering them.

use std::ptr::NonNull;

use super::{Address, Key, Matchers, Posted, Receive, Report, Source, Status, Unmatched, Wanted};
use crate::ErrorKind;
use crate::backend::Backend;
use crate::channel::{Channel, Channels, Completion, Kind};
use crate::device::Device;
use crate::endpoint::{Found, charge};
use crate::id::{ChannelKey, RequestKey};
use crate::layout::Scattered;
use crate::request::{Purpose, SubRequest, SubRequestKey};
use crate::worker::Worker;

impl Wanted {
    fn purpose(self, is_probe: bool) -> Purpose {
        match self.source {
            Source::Channel(_) => Purpose::Receive { tag: self.tag, is_probe },
            Source::Any(_) => Purpose::ReceiveAny { tag: self.tag, is_probe },
        }
    }
}

impl Matchers {
    /// Starts a receive, as part of `request` if there is one. Gives the request that there is then,
    /// and the channel that must be served.
    ///
    /// # Safety
    /// As for [`Engine::receive`](crate::Engine::receive).
    #[inline(never)]
    pub(crate) unsafe fn post<B: Backend>(
        &mut self,
        worker: &mut Worker<B>,
        channels: &mut Channels,
        (wanted, receive): (Wanted, Receive),
        request: Option<RequestKey>,
    ) -> (Option<RequestKey>, ChannelKey) {
        let Some(place) = self.queues.oldest_message(wanted.key()) else {
            let what = (wanted.purpose(false), false);
            let part = channels[wanted.channel].open_part(worker, request, what);
            self.queues.post((wanted.key(), worker.activity), Posted::Receive(receive, part));
            return (Some(part.request), wanted.channel);
        };
        let (address @ Address { channel: key, tag, .. }, message) =
            self.queues.take_message(place);
        let what = (Purpose::Receive { tag: Some(tag), is_probe: false }, false);
        let takes_time = message.is_waiting() || receive.memory.device().is_some();
        let part = takes_time.then(|| channels[key].open_part(worker, request, what));
        if wanted.source != Source::Channel(key) {
            self.note_sender(worker, &channels[key]);
        }
        let matched = Matched { receive, tag, part };
        match message {
            Unmatched::Eager(message) => {
                let data =
                    message.data().expect("an active message is read once its payload is here");
                matched.fill(worker, &mut channels[key], data, message.len);
                worker.endpoints.release(channels[key].endpoint(), message);
            }
            Unmatched::ReadyToSend { len, offer } => {
                matched.clear(worker, channels, key, len, offer)
            }
            Unmatched::OwnEager(buffer, len) => {
                matched.fill(worker, &mut channels[key], buffer.as_ptr(), len);
                self.inbox(address.team).own -= charge(len);
                worker.endpoints.buffers.put(buffer);
            }
            Unmatched::OwnReady(memory, send) => {
                matched.copy_from(worker, &mut channels[key], memory, Some(send));
            }
        }
        (part.map(|part| part.request).or(request), key)
    }

    /// Starts a probe, and gives its request unless its message is here.
    ///
    /// # Safety
    /// As for [`Engine::probe`](crate::Engine::probe).
    pub(crate) unsafe fn probe<B: Backend>(
        &mut self,
        worker: &mut Worker<B>,
        channels: &Channels,
        wanted: Wanted,
        status: NonNull<Status>,
    ) -> Option<RequestKey> {
        let Some(place) = self.queues.oldest_message(wanted.key()) else {
            let part =
                channels[wanted.channel].open_part(worker, None, (wanted.purpose(true), false));
            self.queues.post((wanted.key(), worker.activity), Posted::Probe(status, part));
            return Some(part.request);
        };
        let (Address { channel, tag, .. }, message) = self.queues.message(place);
        let from = channels[*channel].peer.index();
        // SAFETY: as the caller promises.
        unsafe { status.write(Status { from, tag: *tag, bytes: message.len() }) };
        None
    }

    /// Starts a wait for a word of a window. `own` is the team's channel to this rank.
    pub(crate) fn await_value<B: Backend>(
        &mut self,
        worker: &mut Worker<B>,
        own: &Channel,
    ) -> RequestKey {
        let part = own.open_part(worker, None, (Purpose::Value, false));
        let key = Key::for_no_message(Source::Any(own.team));
        self.queues.post((key, worker.activity), Posted::Value(part));
        part.request
    }

    /// Ends a request that is only a posted receive, probe or wait, and says whether it was one.
    /// One that names a rank is spared, unless `named_too`.
    pub(crate) fn cancel<B: Backend>(
        &mut self,
        worker: &mut Worker<B>,
        request: RequestKey,
        named_too: bool,
    ) -> bool {
        let Some(transfer) = worker.requests.transfers.get(&request) else { return false };
        let [Some(SubRequest { channel, purpose, .. }), None] = transfer.parts else {
            return false;
        };
        let any = Source::Any(worker.requests[request].team);
        let key = match purpose {
            Purpose::Receive { tag, is_probe } if named_too || is_probe => {
                Key::new(Source::Channel(channel), tag)
            }
            Purpose::ReceiveAny { tag, .. } => Key::new(any, tag),
            Purpose::Value => Key::for_no_message(any),
            _ => return false,
        };
        // It was posted as soon as it had its serial number, which is therefore its age.
        let posted = self.queues.take_receive((key, transfer.serial));
        posted.map(|posted| worker.end_part(posted.part())).is_some()
    }

    /// Ends the probes that a message answers, and gives its receive, if that has been posted.
    pub(super) fn meet<B: Backend>(
        &mut self,
        worker: &mut Worker<B>,
        channel: &Channel,
        (tag, bytes): (u32, usize),
    ) -> Option<Matched> {
        loop {
            let place = self.queues.oldest_receive(Address::on(channel, tag))?;
            match self.queues.take_receive(place)? {
                Posted::Receive(receive, part) => {
                    if place.0.is_for_any_rank() {
                        self.note_sender(worker, channel);
                    }
                    return Some(Matched { receive, tag, part: Some(part) });
                }
                Posted::Probe(status, part) => {
                    // SAFETY: whoever posts a probe vouches for its status until it has ended.
                    unsafe { status.write(Status { from: channel.peer.index(), tag, bytes }) };
                    worker.end_part(part);
                }
                Posted::Value(_) => unreachable!("its key matches no message"),
            }
        }
    }

    fn note_sender<B>(&mut self, worker: &Worker<B>, channel: &Channel) {
        let has_route =
            channel.link != worker.me && worker.endpoints[channel.endpoint()].has_route();
        self.inbox(channel.team).recent.note(has_route.then_some(channel.key));
    }

    /// Gives an eager message that has come to its receive, or keeps it.
    #[inline]
    pub(crate) fn on_eager<B: Backend>(
        &mut self,
        worker: &mut Worker<B>,
        channel: &mut Channel,
        (tag, data): (u32, *const u8),
        found: &Found,
    ) {
        if let Some(matched) = self.meet(worker, channel, (tag, found.len)) {
            matched.fill(worker, channel, data, found.len);
            worker.endpoints.consume(channel.endpoint(), found.at, found.len);
        } else {
            let message = worker.endpoints.keep(channel.endpoint(), found.at);
            self.queues.keep(Address::on(channel, tag), Unmatched::Eager(message));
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
        match self.meet(worker, &channels[key], (tag, len)) {
            Some(matched) => matched.clear(worker, channels, key, len, offer),
            None => {
                let message = Unmatched::ReadyToSend { len, offer };
                self.queues.keep(Address::on(&channels[key], tag), message);
            }
        }
        Some(())
    }
}

/// A receive that has met its message. Whoever posts one vouches for its pieces and its report until
/// it has ended.
pub(super) struct Matched {
    receive: Receive,
    tag: u32,
    /// `None` if it is over before it returns.
    part: Option<SubRequestKey>,
}

impl Matched {
    pub(super) fn device(&self) -> Option<&'static dyn Device> {
        self.receive.memory.device()
    }

    /// Ends it with the `len` bytes at `data`, or has a device begin to store a copy of them.
    fn fill<B: Backend>(
        self,
        worker: &mut Worker<B>,
        channel: &mut Channel,
        data: *const u8,
        len: usize,
    ) {
        if !self.admits(worker, channel, len) {
            return;
        }
        let memory = &self.receive.memory;
        // SAFETY: the pieces have room for the payload, and the receive ends only after the copy.
        unsafe {
            if let Some(device) = memory.device() {
                let completion = self.set_moving(worker, channel.key);
                return channel.receive_staged(worker, (data, len), (memory, device), completion);
            }
            memory.unpack(0..len, data);
        }
        self.part.inspect(|&part| worker.end_part(part));
    }

    /// Ends it and a send of this rank's own, or has a device begin to copy for them. In that case
    /// the send must have a sub-request.
    pub(super) fn copy_from<B: Backend>(
        self,
        worker: &mut Worker<B>,
        channel: &mut Channel,
        sent: Scattered,
        send: Option<SubRequestKey>,
    ) {
        if !self.admits(worker, channel, sent.len()) {
            return;
        }
        let Some(device) = sent.device().or(self.device()) else {
            // SAFETY: the sender vouches for its pieces too. Only a device fails to copy.
            _ = unsafe { sent.copy_to(&self.receive.memory) };
            return self.part.into_iter().chain(send).for_each(|part| worker.end_part(part));
        };
        let send = send.expect("a send that waits has a sub-request");
        worker.requests.set_moving(send);
        let completions = [Completion::End(send), self.set_moving(worker, channel.key)];
        // SAFETY: each end vouches for its pieces until its completion.
        unsafe { channel.copy_locally(worker, device, [sent, self.receive.memory], completions) };
    }

    /// Says that it waits only for its message's bytes, and gives what ends it.
    fn set_moving<B>(&self, worker: &mut Worker<B>, channel: ChannelKey) -> Completion {
        let part = self.part.expect("a receive that waits has a sub-request");
        let purpose = Purpose::Receive { tag: Some(self.tag), is_probe: false };
        worker.requests.replace(part, SubRequest { channel, purpose, is_moving: true });
        Completion::End(part)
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
            let completion = self.set_moving(worker, key);
            // SAFETY: the receive ends with the transfer.
            let number = unsafe { channels[key].expect((self.receive.memory, 0..len), completion) };
            channels.tell(worker, key, (Kind::ClearToSend, 0), &[offer, number]);
        }
    }

    /// Tells the receiver of its message if that fits, and else fails the team.
    fn admits<B: Backend>(&self, worker: &mut Worker<B>, channel: &Channel, len: usize) -> bool {
        let (Receive { memory, report }, tag) = (&self.receive, self.tag);
        let (room, element) = (memory.len(), memory.layout.element());
        let fault = match report {
            _ if len == room => None,
            Report::Nothing => Some(format!("the receiver's layout has {room}")),
            _ if len > room => Some(format!("the receive buffer has only {room}")),
            _ if len.is_multiple_of(element) => None,
            _ => Some(format!("the receiver's elements have {element} each")),
        };
        let Some(fault) = fault else {
            // SAFETY: the receiver vouches for it.
            unsafe { report.write(Status { from: channel.peer.index(), tag, bytes: len }) };
            return true;
        };
        let history = &worker.teams[channel.team].history;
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
