//! A message, or a broadcast with a layout, checked against its buffers and ready for the engine.

use std::ptr::NonNull;

use coll_core::{Checks, Message, Pattern, RequestKey, Room, TeamKey};

use crate::context::Engine;
use crate::{Error, ErrorKind, Layout, Result, Status};

/// One buffer of a transfer, with the rank at its other end.
#[derive(Clone)]
pub(crate) struct End {
    pub(crate) peer: usize,
    pub(crate) tag: u32,
    pub(crate) buffer: *mut u8,
    /// In bytes.
    pub(crate) layout: Layout,
}

impl End {
    #[inline(always)]
    pub(crate) fn whole<T>(elements: *mut [T], peer: usize, tag: u32) -> Result<Self> {
        let layout = Layout::contiguous(0..elements.len()).in_bytes(size_of::<T>())?;
        Ok(Self { peer, tag, buffer: elements.cast(), layout })
    }

    #[inline]
    pub(crate) fn pieces<T>(
        (elements, is_written): (*mut [T], bool),
        layout: &Layout,
        peer: usize,
        tag: u32,
    ) -> Result<Self> {
        layout.check("`buffer`", elements.len(), is_written)?;
        Ok(Self { peer, tag, buffer: elements.cast(), layout: layout.in_bytes(size_of::<T>())? })
    }

    #[inline(always)]
    fn message(&self) -> Message<'_> {
        Message { peer: self.peer, tag: self.tag, buffer: self.buffer, layout: &self.layout }
    }
}

pub(crate) enum Transfer {
    /// The rank and the tag, and the bytes.
    SendBytes((usize, u32), (*const u8, usize)),
    Matching(Pattern, Room, NonNull<Status>),
    MatchingPieces(Pattern, (*mut u8, Layout), NonNull<Status>),
    Probe(Pattern, NonNull<Status>),
    Send(End),
    Receive(End),
    /// The pointer is to where the received bytes are counted.
    Both([End; 2], Option<NonNull<usize>>),
    Bcast(End),
}

// SAFETY: the pointers are into an operation's buffers, and go where those go.
unsafe impl Send for Transfer {}
// SAFETY: only `submit` follows them, and its caller vouches for that.
unsafe impl Sync for Transfer {}

impl Transfer {
    #[inline]
    pub(crate) fn send<T>(elements: *const [T], to: usize, tag: u32) -> Self {
        Self::SendBytes((to, tag), (elements.cast(), elements.len() * size_of::<T>()))
    }

    /// A send and a receive in one buffer.
    pub(crate) fn exchange<T>(
        elements: *mut [T],
        (sent, to): (&Layout, usize),
        (received, from): (&Layout, usize),
        tag: u32,
    ) -> Result<Self> {
        let sending = End::pieces((elements, false), sent, to, tag)?;
        let receiving = End::pieces((elements, true), received, from, tag)?;
        if let Some(at) = sent.shared_with(received) {
            let why = format!("element {at} of `buffer` is both sent and received");
            return Err(Error::new(ErrorKind::InvalidArgument, why));
        }
        Ok(Self::Both([sending, receiving], None))
    }

    /// # Safety
    /// What it points to must stay valid, and be left alone, until the request has ended.
    #[inline(always)]
    pub(crate) unsafe fn submit(
        &self,
        engine: &mut Engine,
        team: TeamKey,
        spin: impl FnMut() -> bool,
    ) -> Result<Option<RequestKey>> {
        // SAFETY: each layout lies within its buffer, and the caller promises the rest.
        unsafe {
            match self {
                &Self::SendBytes(to, bytes) => engine.send_bytes(team, to, bytes),
                &Self::Matching(pattern, room, status) => {
                    engine.receive_matching(team, (pattern, room), status, spin)
                }
                Self::MatchingPieces(pattern, room, status) => {
                    engine.receive_pieces(team, *pattern, room.clone(), *status)
                }
                &Self::Probe(pattern, status) => engine.probe(team, pattern, status),
                Self::Send(end) => engine.send(team, &end.message()),
                Self::Receive(end) => engine.receive(team, &end.message(), None, spin),
                Self::Both([sent, received], length) => {
                    engine.send_receive(team, [&sent.message(), &received.message()], *length, spin)
                }
                Self::Bcast(end) => engine.bcast_pieces(team, end.buffer, &end.layout, end.peer),
            }
        }
    }
}

#[inline(always)]
pub(crate) fn room<T>(elements: *mut [T]) -> Room {
    Room { start: elements.cast(), bytes: elements.len() * size_of::<T>(), element: size_of::<T>() }
}

/// How many elements of `size` bytes a message of `bytes` has.
#[inline]
pub(crate) fn elements(bytes: usize, size: usize) -> usize {
    bytes.checked_div(size).unwrap_or(0)
}
