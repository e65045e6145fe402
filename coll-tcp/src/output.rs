//! The sending half of a link. A frame that the kernel does not take at once waits here, its
//! payload borrowed.

use std::collections::VecDeque;
use std::mem::MaybeUninit;
use std::{io, ptr};

use coll_core::backend::{Outgoing, Posted, Tag};
use coll_core::transfer::Remainder;

use crate::frame::{HEAD, Head};
use crate::wire::{Wire, part};

/// Up to this length, copying a frame together costs less than a vectored write.
const JOINED: usize = 2 << 10;
/// The most frames in one write.
const BATCH: usize = 16;

/// What is still to be written of a frame.
struct Unsent {
    head: Head,
    head_sent: usize,
    payload: Remainder,
    /// The task to report, for as long as the payload is the sender's.
    tag: Option<Tag>,
}

impl Unsent {
    /// Passes over up to `count` bytes, and returns the rest of `count`.
    fn advance(&mut self, count: usize) -> usize {
        let of_head = count.min(HEAD - self.head_sent);
        self.head_sent += of_head;
        self.payload.advance(count - of_head)
    }

    fn is_done(&self) -> bool {
        self.head_sent == HEAD && self.payload.is_empty()
    }

    fn parts(&self) -> [libc::iovec; 2] {
        let head = &bytemuck::bytes_of(&self.head)[self.head_sent..];
        let payload = self.payload.next(usize::MAX);
        [part(head.as_ptr(), head.len()), part(payload.as_ptr().cast(), payload.len())]
    }
}

#[derive(Default)]
pub(crate) struct Output {
    queue: VecDeque<Unsent>,
}

impl Output {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    /// # Safety
    /// As for [`Backend::post`](coll_core::Backend::post).
    #[inline]
    pub(crate) unsafe fn post(
        &mut self,
        wire: &mut Wire,
        message: &Outgoing,
    ) -> io::Result<Posted> {
        let &Outgoing { header, data, len, ticket, .. } = message;
        let head = Head::new(header, len);
        // SAFETY: as the caller promises.
        let sent = if self.is_empty() { unsafe { send(wire, &head, data, len) }? } else { 0 };
        let posted = match ticket {
            _ if sent == HEAD + len => return Ok(Posted::Complete),
            Some(_) => Posted::Lent,
            None if sent == 0 => return Ok(Posted::Refused),
            None => Posted::Complete,
        };
        // SAFETY: it is dropped or detached when its task ends. Without a task it is empty.
        let payload = unsafe { Remainder::new(data, len) };
        let mut unsent = Unsent { head, head_sent: 0, payload, tag: ticket.map(|it| it.tag) };
        unsent.advance(sent);
        self.queue.push_back(unsent);
        Ok(posted)
    }

    /// Writes once, and reports each zero-copy send that this ends. Says if the kernel may have
    /// more room.
    pub(crate) fn write(&mut self, wire: &mut Wire, mut done: impl FnMut(Tag)) -> io::Result<bool> {
        let (mut parts, mut count) = ([part(ptr::null(), 0); 2 * BATCH], 0);
        let all = self.queue.iter().take(BATCH).flat_map(Unsent::parts);
        for part in all.filter(|part| part.iov_len > 0) {
            parts[count] = part;
            count += 1;
        }
        let offered: usize = parts.iter().map(|part| part.iov_len).sum();
        // SAFETY: each part is the queue's own, or borrowed until it is reported.
        let sent = unsafe { wire.send(&mut parts[..count]) }?;
        let mut left = sent;
        while let Some(unsent) = self.queue.front_mut() {
            left = unsent.advance(left);
            if !unsent.is_done() {
                break;
            }
            if let Some(tag) = unsent.tag {
                done(tag);
            }
            self.queue.pop_front();
        }
        Ok(sent == offered)
    }

    /// Ends the zero-copy sends under `tag`, and says how many there were. The rest of a half-sent
    /// frame is copied out, since other teams' frames must follow it.
    pub(crate) fn cancel(&mut self, tag: Tag) -> usize {
        let mut count = 0;
        self.queue.retain_mut(|unsent| {
            if unsent.tag.take_if(|it| *it == tag).is_none() {
                return true;
            }
            count += 1;
            if unsent.head_sent > 0 {
                unsent.payload.detach();
            }
            unsent.head_sent > 0
        });
        count
    }

    /// Gives all frames up, and yields the zero-copy sends among them.
    pub(crate) fn abandon(&mut self) -> impl Iterator<Item = Tag> {
        self.queue.drain(..).filter_map(|unsent| unsent.tag)
    }
}

/// # Safety
/// `len` bytes at `data` must be readable.
#[inline]
unsafe fn send(wire: &mut Wire, head: &Head, data: *const u8, len: usize) -> io::Result<usize> {
    let head = bytemuck::bytes_of(head).as_ptr();
    if HEAD + len > JOINED {
        // SAFETY: as the caller promises.
        return unsafe { wire.send(&mut [part(head, HEAD), part(data, len)]) };
    }
    let mut joined = MaybeUninit::<[u8; JOINED]>::uninit();
    let start = joined.as_mut_ptr().cast::<u8>();
    // SAFETY: both parts fit into `joined`, which is no part of the payload.
    unsafe {
        ptr::copy_nonoverlapping(head, start, HEAD);
        ptr::copy_nonoverlapping(data, start.add(HEAD), len);
        wire.send(&mut [part(start, HEAD + len)])
    }
}
