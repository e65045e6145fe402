//! Point-to-point messages: sending them eagerly or by rendezvous, and matching them with receives.

mod by_tag;
mod receive;
mod send;

use std::ptr::NonNull;

use by_tag::ByTag;

use crate::Layout;
use crate::backend::Backend;
use crate::channel::Channel;
use crate::endpoint::Unexpected;
use crate::id::ChannelKey;
use crate::layout::Scattered;
use crate::memory::Buffer;
use crate::request::SubRequestKey;
use crate::worker::Worker;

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
    fn memory(&self) -> Scattered {
        Scattered::new(self.buffer, self.layout)
    }

    /// Where its bytes are, unless they lie in several pieces.
    #[inline(always)]
    fn contiguous(&self) -> Option<*mut u8> {
        self.layout.as_contiguous().map(|piece| self.buffer.wrapping_add(piece.start))
    }
}

/// A receive that has no message yet.
struct Posted {
    tag: u32,
    memory: Scattered,
    /// Where the message's length goes. Without it the message must fill the memory.
    length: Option<NonNull<usize>>,
    /// `None` if it is over before it returns.
    part: Option<SubRequestKey>,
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
    /// Its length, if its send waits for its receive.
    fn waiting(&self) -> Option<usize> {
        match self {
            Self::ReadyToSend { len, .. } => Some(*len),
            Self::OwnReady(memory, _) => Some(memory.len()),
            Self::Eager(_) | Self::OwnEager(..) => None,
        }
    }
}

/// What waits to be matched on one channel.
#[derive(Default)]
pub(crate) struct Matcher {
    posted: ByTag<Posted>,
    unmatched: ByTag<Unmatched>,
    /// What this rank's eager messages to itself would take in receive credits.
    own: usize,
}

impl Matcher {
    pub(crate) fn has_posted(&self) -> bool {
        self.posted.iter().next().is_some()
    }

    /// The tag of some message that has no receive.
    pub(crate) fn unmatched_tag(&self) -> Option<u32> {
        self.unmatched.iter().next().map(|(tag, _)| tag)
    }

    /// The tag and length of some message whose send waits for a receive.
    pub(crate) fn waiting_send(&self) -> Option<(u32, usize)> {
        self.unmatched.iter().find_map(|(tag, message)| Some((tag, message.waiting()?)))
    }

    /// Throws away all that waits.
    pub(crate) fn clear<B: Backend>(&mut self, worker: &mut Worker<B>, channel: &Channel) {
        for message in std::mem::take(self).unmatched.drain() {
            if let Unmatched::Eager(message) = message {
                worker.endpoints.release(channel.endpoint(), message);
            }
        }
    }
}

/// The matcher of each channel.
#[derive(Default)]
pub(crate) struct Matchers(Vec<Matcher>);

impl Matchers {
    #[inline]
    pub(crate) fn of(&mut self, ChannelKey(key): ChannelKey) -> &mut Matcher {
        if key >= self.0.len() {
            self.0.resize_with(key + 1, Matcher::default);
        }
        &mut self.0[key]
    }
}
