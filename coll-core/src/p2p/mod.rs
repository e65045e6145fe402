//! Point-to-point messages: sending them eagerly or by rendezvous, and matching them with receives.

mod departures;
mod next;
mod queues;
mod receive;
mod send;

use std::collections::VecDeque;
use std::ptr::NonNull;

use departures::Departures;
use next::Recent;
pub(crate) use queues::Source;
use queues::{Address, Key, Place, Queues};
use rustc_hash::FxHashSet;

use crate::backend::{Backend, Link};
use crate::channel::Channel;
use crate::endpoint::Unexpected;
use crate::id::{ChannelKey, TeamKey};
use crate::layout::Scattered;
use crate::memory::Buffer;
use crate::request::SubRequestKey;
use crate::worker::Worker;
use crate::{Checks, Layout, Result};

/// One end of a point-to-point message.
#[derive(Clone, Copy, Debug)]
pub struct Message<'a> {
    /// The rank at the other end, which may be this one.
    pub peer: usize,
    /// Messages between two ranks that have one tag meet their receives in order.
    pub tag: u32,
    /// Where the layout's offsets count from. A send only reads it.
    pub buffer: *mut u8,
    /// [In bytes](crate::Checks::in_bytes).
    pub layout: &'a Layout,
}

impl Message<'_> {
    #[inline]
    pub(crate) fn memory(&self) -> Scattered {
        Scattered::new(self.buffer, self.layout)
    }

    /// Where its bytes are, unless they lie in several pieces.
    #[inline(always)]
    pub(crate) fn contiguous(&self) -> Option<*mut u8> {
        self.layout.as_contiguous().map(|piece| self.buffer.wrapping_add(piece.start))
    }
}

/// The messages that a receive or a probe takes.
#[derive(Clone, Copy, Debug)]
pub struct Pattern {
    /// The sender, or `None` for any rank.
    pub from: Option<usize>,
    /// The tag, or `None` for any.
    pub tag: Option<u32>,
}

/// Memory in one piece, for a message of any whole number of elements that fits.
#[derive(Clone, Copy, Debug)]
pub struct Room {
    /// Where it starts.
    pub start: *mut u8,
    /// Its size, which is a multiple of `element`.
    pub bytes: usize,
    /// The size of an element.
    pub element: usize,
}

impl Room {
    /// Its bytes as one piece, which keeps the size of an element.
    ///
    /// # Errors
    /// As for [`Checks::in_bytes`].
    #[inline]
    pub fn layout(self) -> Result<Layout> {
        let count = self.bytes.checked_div(self.element).unwrap_or(0);
        Layout::contiguous(0..count).in_bytes(self.element)
    }
}

/// What a receive or a probe has found out about its message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// The rank that sent it.
    pub from: usize,
    /// Its tag.
    pub tag: u32,
    /// Its length.
    pub bytes: usize,
}

impl Status {
    /// How many whole elements of type `T` the message has.
    #[inline]
    pub fn count<T>(&self) -> usize {
        self.bytes.checked_div(size_of::<T>()).unwrap_or(0)
    }
}

/// What a receiver is told of its message.
#[derive(Clone, Copy)]
pub(crate) enum Report {
    /// The message must then fill the memory.
    Nothing,
    Length(NonNull<usize>),
    Status(NonNull<Status>),
}

impl Report {
    /// # Safety
    /// What it points to must be writable.
    #[inline(always)]
    pub(crate) unsafe fn write(self, status: Status) {
        // SAFETY: as the caller promises.
        unsafe {
            match self {
                Self::Nothing => {}
                Self::Length(length) => length.write(status.bytes),
                Self::Status(whole) => whole.write(status),
            }
        }
    }
}

/// Where a receive's message goes.
pub(crate) struct Receive {
    pub(crate) memory: Scattered,
    pub(crate) report: Report,
}

/// What has been posted, and has no message yet.
enum Posted {
    Receive(Receive, SubRequestKey),
    Probe(NonNull<Status>, SubRequestKey),
    /// A wait for a word of a window. It takes no message, and only minds departures.
    Value(SubRequestKey),
}

impl Posted {
    fn part(&self) -> SubRequestKey {
        let (Self::Receive(_, part) | Self::Probe(_, part) | Self::Value(part)) = self;
        *part
    }
}

/// A message that has no receive yet.
enum Unmatched {
    /// It keeps its receive credits.
    Eager(Unexpected),
    /// Its bytes are still with the sender, under this number.
    ReadyToSend {
        len: usize,
        offer: u64,
    },
    /// The same two, from this rank itself.
    OwnEager(Buffer, usize),
    OwnReady(Scattered, SubRequestKey),
}

impl Unmatched {
    fn len(&self) -> usize {
        match self {
            Self::Eager(message) => message.len,
            Self::ReadyToSend { len, .. } | Self::OwnEager(_, len) => *len,
            Self::OwnReady(memory, _) => memory.len(),
        }
    }

    /// Whether its send waits for its receive.
    fn is_waiting(&self) -> bool {
        matches!(self, Self::ReadyToSend { .. } | Self::OwnReady(..))
    }
}

/// What is kept for each team.
#[derive(Default)]
struct Inbox {
    /// What this rank's eager messages to itself would take in receive credits.
    own: usize,
    /// Those of them that a device is copying into these buffers, oldest first. Until then each is
    /// kept at its place as if it waited for its receive.
    loading: VecDeque<(Place, Buffer, usize)>,
    recent: Recent,
    departures: Departures,
}

/// All that waits to be matched.
#[derive(Default)]
pub(crate) struct Matchers {
    queues: Queues<Posted, Unmatched>,
    inboxes: Vec<Inbox>,
    /// The peers that are known to have died, and not merely to have gone.
    dead: FxHashSet<Link>,
}

/// What waits on one channel.
pub(crate) struct Matcher<'a>(&'a Queues<Posted, Unmatched>, ChannelKey);

impl Matcher<'_> {
    /// Whether a receive names its rank, and waits.
    pub(crate) fn has_posted(&self) -> bool {
        let mut posted = self.0.receives_of(Source::Channel(self.1));
        posted.any(|(_, posted)| matches!(posted, Posted::Receive(..)))
    }

    /// The tag of some message that has no receive.
    pub(crate) fn unmatched_tag(&self) -> Option<u32> {
        self.0.messages_of(self.1).next().map(|(_, tag, _)| tag)
    }

    /// The tag and length of some message whose send waits for a receive.
    pub(crate) fn waiting_send(&self) -> Option<(u32, usize)> {
        let waiting = self.0.messages_of(self.1).find(|(.., message)| message.is_waiting());
        waiting.map(|(_, tag, message)| (tag, message.len()))
    }
}

impl Matchers {
    pub(crate) fn of(&self, channel: ChannelKey) -> Matcher<'_> {
        Matcher(&self.queues, channel)
    }

    fn inbox(&mut self, TeamKey(key): TeamKey) -> &mut Inbox {
        if key >= self.inboxes.len() {
            self.inboxes.resize_with(key + 1, Inbox::default);
        }
        &mut self.inboxes[key]
    }

    /// Throws away all that waits on a channel.
    pub(crate) fn clear<B: Backend>(&mut self, worker: &mut Worker<B>, channel: &Channel) {
        self.queues.take_receives(Source::Channel(channel.key), |_| true);
        for place in Vec::from_iter(self.queues.messages_of(channel.key).map(|(place, ..)| place)) {
            if let (_, Unmatched::Eager(message)) = self.queues.take_message(place) {
                worker.endpoints.release(channel.endpoint(), message);
            }
        }
    }

    /// Throws away the rest of what is kept for a team.
    pub(crate) fn forget(&mut self, team: TeamKey) {
        self.queues.take_receives(Source::Any(team), |_| true);
        self.inboxes.get_mut(team.0).into_iter().for_each(|inbox| *inbox = Inbox::default());
    }
}

impl Address {
    #[inline]
    fn on(channel: &Channel, tag: u32) -> Self {
        Self { team: channel.team, channel: channel.key, tag }
    }
}

/// A [`Pattern`] whose sender has been looked up.
#[derive(Clone, Copy)]
pub(crate) struct Wanted {
    pub(crate) source: Source,
    pub(crate) tag: Option<u32>,
    /// The sender's, or for any rank, the team's channel to this one.
    pub(crate) channel: ChannelKey,
}

impl Wanted {
    pub(crate) fn named(channel: ChannelKey, tag: Option<u32>) -> Self {
        Self { source: Source::Channel(channel), tag, channel }
    }

    fn key(self) -> Key {
        Key::new(self.source, self.tag)
    }
}
