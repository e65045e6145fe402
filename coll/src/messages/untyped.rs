//! Messages on raw pointers, as a runtime that embeds coll has them.

use std::ptr::{self, NonNull};

use coll_core::{Pattern, Room};
use coll_cuda::watch;

use crate::buffer::Held;
use crate::operation::Extras;
use crate::transfer::{End, Transfer};
use crate::{Request, Result, Status, Team};

/// # Raw messages
///
/// Lengths are in bytes. The memory may have any alignment, need not be initialised, and may be
/// null if its length is 0. It may be the host's or [a GPU's](crate::cuda).
impl Team {
    /// See [`send`](Self::send).
    ///
    /// # Errors
    /// As for all [messages](#point-to-point-messages).
    ///
    /// # Safety
    /// The bytes must be readable, and nothing may write them during the call.
    #[inline(always)]
    pub unsafe fn send_raw(
        &mut self,
        data: *const u8,
        bytes: usize,
        to: usize,
        tag: u32,
    ) -> Result<()> {
        if watch::may_be_loaded() {
            // SAFETY: as the caller promises.
            return unsafe {
                self.transfer_anywhere(Transfer::SendBytes((to, tag), (data, bytes)))
            };
        }
        self.send_from((data, bytes), to, tag)
    }

    /// See [`receive_any`](Self::receive_any).
    ///
    /// # Errors
    /// As for that.
    ///
    /// # Safety
    /// The room must be writable, and nothing else may touch it during the call.
    #[inline(always)]
    pub unsafe fn receive_raw(
        &mut self,
        data: *mut u8,
        room: usize,
        from: Option<usize>,
        tag: Option<u32>,
    ) -> Result<Status> {
        let (pattern, room) =
            (Pattern { from, tag }, Room { start: data, bytes: room, element: 1 });
        if !watch::may_be_loaded() {
            return self.receive_into(pattern, room);
        }
        let mut status = Status::default();
        // SAFETY: as the caller promises, and the status is left alone until the call has ended.
        unsafe { self.transfer_anywhere(Transfer::Matching(pattern, room, (&mut status).into())) }?;
        Ok(status)
    }

    /// See [`send_receive`](Self::send_receive). Each buffer is a pointer and a length.
    ///
    /// # Errors
    /// As for all [messages](#point-to-point-messages).
    ///
    /// # Safety
    /// As for [`send_raw`](Self::send_raw) and [`receive_raw`](Self::receive_raw).
    #[inline]
    pub unsafe fn send_receive_raw(
        &mut self,
        sent: (*const u8, usize),
        to: usize,
        received: (*mut u8, usize),
        from: usize,
        tag: u32,
    ) -> Result<Status> {
        let sent = End::whole(ptr::slice_from_raw_parts_mut(sent.0.cast_mut(), sent.1), to, tag)?;
        let received =
            End::whole(ptr::slice_from_raw_parts_mut(received.0, received.1), from, tag)?;
        let mut status = super::named(from, tag);
        let both = Transfer::Both([sent, received], Some(NonNull::from(&mut status.bytes)));
        match watch::may_be_loaded() {
            // SAFETY: as the caller promises, and the status is left alone until the call has ended.
            true => unsafe { self.transfer_anywhere(both) },
            false => self.transfer(&both),
        }?;
        Ok(status)
    }

    /// Starts a send.
    ///
    /// # Errors
    /// As for all [messages](#point-to-point-messages).
    ///
    /// # Safety
    /// As for [`send_raw`](Self::send_raw), until the request has ended. Dropping it does not end it.
    #[inline]
    pub unsafe fn start_send_raw(
        &mut self,
        data: *const u8,
        bytes: usize,
        to: usize,
        tag: u32,
    ) -> Result<Request<()>> {
        // SAFETY: as the caller promises.
        unsafe { self.start_transfer(&Transfer::SendBytes((to, tag), (data, bytes))) }
    }

    /// Starts a receive, which has written `status` if it ends well and is not cancelled.
    ///
    /// # Errors
    /// As for [`receive_any`](Self::receive_any).
    ///
    /// # Safety
    /// As for [`receive_raw`](Self::receive_raw), and the same for `status`, until the request has
    /// ended or has been cancelled. Dropping it does not end it.
    #[inline]
    pub unsafe fn start_receive_raw(
        &mut self,
        data: *mut u8,
        room: usize,
        from: Option<usize>,
        tag: Option<u32>,
        status: NonNull<Status>,
    ) -> Result<Request<()>> {
        let room = Room { start: data, bytes: room, element: 1 };
        // SAFETY: as the caller promises.
        unsafe { self.start_transfer(&Transfer::Matching(Pattern { from, tag }, room, status)) }
    }

    #[inline(always)]
    unsafe fn start_transfer(&mut self, transfer: &Transfer) -> Result<Request<()>> {
        let key = self.key;
        // SAFETY: as the callers' callers promise.
        let ticket = unsafe {
            match watch::may_be_loaded() {
                true => self.submit_transfer_anywhere(transfer),
                false => self.leave_running(|engine, _| transfer.submit(engine, key, || false)),
            }
        }?;
        Ok(Request::new(ticket, Held::new(()), Extras::default()))
    }
}
