//! Sending a message: eagerly, or once its receiver says that it is clear to.

use super::{Address, Matchers, Message, Unmatched};
use crate::Layout;
use crate::backend::Backend;
use crate::channel::{Channel, Channels, Completion, Kind};
use crate::device::Device;
use crate::endpoint::charge;
use crate::id::{ChannelKey, RequestKey};
use crate::layout::Scattered;
use crate::memory::Buffer;
use crate::request::Purpose;
use crate::worker::Worker;

impl Matchers {
    /// Starts a send, and gives its request if it takes one.
    ///
    /// # Safety
    /// As for [`Engine::send`](crate::Engine::send).
    #[inline(always)]
    pub(crate) unsafe fn send<B: Backend>(
        &mut self,
        worker: &mut Worker<B>,
        channels: &mut Channels,
        key: ChannelKey,
        message: &Message,
    ) -> Option<RequestKey> {
        let (channel, tag, len) = (&channels[key], message.tag, message.layout.total());
        // SAFETY: as the caller promises.
        unsafe {
            if channel.link == worker.me {
                return self.send_to_self(worker, &mut channels[key], *message);
            } else if len > channel.eager_bytes || !channel.has_room(worker, len) {
                return Some(offer(worker, channels, key, *message));
            }
            let (mut buffer, mut request) = (None, None);
            let data = match message.contiguous() {
                Some(data) => data,
                None => match message.layout.device() {
                    Some(device) => {
                        return Some(load(worker, &mut channels[key], *message, device));
                    }
                    None => buffer.insert(packed(worker, *message)).as_mut_ptr(),
                },
            };
            channels.send(
                worker,
                key,
                (Kind::Eager, tag),
                ((data, len), buffer),
                |channel, worker| {
                    let part = channel.open_part(worker, None, (Purpose::Send { tag, len }, true));
                    request = Some(part.request);
                    Completion::End(part)
                },
            );
            request
        }
    }

    /// The same limits hold as between two ranks.
    #[inline(never)]
    unsafe fn send_to_self<B: Backend>(
        &mut self,
        worker: &mut Worker<B>,
        channel: &mut Channel,
        message: Message,
    ) -> Option<RequestKey> {
        let (tag, len) = (message.tag, message.layout.total());
        let (purpose, memory) = (Purpose::Send { tag, len }, message.memory());
        if let Some(matched) = self.meet(worker, channel, (tag, len)) {
            let part = (matched.device().or(memory.device()))
                .map(|_| channel.open_part(worker, None, (purpose, true)));
            matched.copy_from(worker, channel, memory, part);
            return part.map(|part| part.request);
        }
        let (address, own) = (Address::on(channel, tag), &mut self.inbox(channel.team).own);
        if len > channel.eager_bytes || !channel.has_room(worker, *own + len) {
            let part = channel.open_part(worker, None, (purpose, false));
            self.queues.keep(address, Unmatched::OwnReady(memory, part));
            return Some(part.request);
        }
        *own += charge(len);
        let Some(device) = memory.device() else {
            // SAFETY: as the caller of `send` promises.
            let buffer = unsafe { packed(worker, message) };
            self.queues.keep(address, Unmatched::OwnEager(buffer, len));
            return None;
        };
        let part = channel.open_part(worker, None, (purpose, true));
        let mut buffer = worker.endpoints.buffers.take(len);
        let into = Scattered { start: buffer.as_mut_ptr(), layout: Layout::contiguous(0..len) };
        let place = self.queues.keep(address, Unmatched::OwnReady(memory.clone(), part));
        self.inbox(channel.team).loading.push_back((place, buffer, len));
        let completions = [Completion::Nothing, Completion::Buffered];
        // SAFETY: the send ends after this copy, or after a later one to its receive. The buffer stays
        // until the completion, or the team's end.
        unsafe { channel.copy_locally(worker, device, [memory, into], completions) };
        Some(part.request)
    }

    /// Ends the oldest send that was `loading`, unless a receive has taken it over.
    pub(crate) fn on_buffered<B: Backend>(&mut self, worker: &mut Worker<B>, channel: &Channel) {
        let inbox = &mut self.inboxes[channel.team.0];
        let (place, buffer, len) = inbox.loading.pop_front().expect("each such copy is listed");
        let Some(message @ &mut Unmatched::OwnReady(_, part)) = self.queues.message_mut(place)
        else {
            inbox.own -= charge(len);
            return worker.endpoints.buffers.put(buffer);
        };
        *message = Unmatched::OwnEager(buffer, len);
        worker.end_part(part);
    }
}

#[inline(never)]
unsafe fn packed<B: Backend>(worker: &mut Worker<B>, message: Message) -> Buffer {
    let len = message.layout.total();
    let mut buffer = worker.endpoints.buffers.take(len);
    // SAFETY: the sender vouches for the pieces, and the buffer has room.
    unsafe { message.memory().pack(0..len, buffer.as_mut_ptr()) };
    buffer
}

/// Starts an eager send from a device's memory.
#[inline(never)]
unsafe fn load<B: Backend>(
    worker: &mut Worker<B>,
    channel: &mut Channel,
    message: Message,
    device: &'static dyn Device,
) -> RequestKey {
    let (tag, len) = (message.tag, message.layout.total());
    let part = channel.open_part(worker, None, (Purpose::Send { tag, len }, true));
    // SAFETY: the sender vouches for the pieces until the sub-request has ended.
    unsafe { channel.send_staged(worker, tag, (&message.memory(), device), Completion::End(part)) };
    part.request
}

#[inline(never)]
unsafe fn offer<B: Backend>(
    worker: &mut Worker<B>,
    channels: &mut Channels,
    key: ChannelKey,
    message: Message,
) -> RequestKey {
    let (channel, tag, len) = (&mut channels[key], message.tag, message.layout.total());
    let part = channel.open_part(worker, None, (Purpose::Send { tag, len }, false));
    // SAFETY: the sender vouches for the pieces until the sub-request has ended.
    let offer = unsafe { channel.offer((message.memory(), 0..len), Completion::End(part)) };
    channels.tell(worker, key, (Kind::ReadyToSend, tag), &[len as u64, offer]);
    part.request
}
