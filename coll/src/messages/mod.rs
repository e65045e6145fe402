//! Point-to-point messages, and broadcasts with a layout.

mod irregular;
mod operations;
mod untyped;

use std::ptr::{self, NonNull};

use bytemuck::Pod;
use coll_core::{Pattern, Room};
pub use operations::Received;

use crate::transfer::{End, Transfer, elements, room};
use crate::{Layout, Result, Status, Team};

/// The status of a receive that names its sender and its tag, but for the length.
fn named(from: usize, tag: u32) -> Status {
    let mut status = Status::default();
    (status.from, status.tag) = (from, tag);
    status
}

/// # Point-to-point messages
///
/// Messages from one rank to another that have one tag meet their receives in order. They have no
/// place in the order of the team's collectives, and one that has no receive yet holds up nothing
/// else. A rank may send to itself.
///
/// ```
/// coll::threads(2, |mut team| {
///     if team.rank() == 0 {
///         return team.send(&[1.5, 2.5], 1, 7);
///     }
///     let mut values = [0.0; 10];
///     let count = team.receive(&mut values, 0, 7)?;
///     assert_eq!(values[..count], [1.5, 2.5]);
///     Ok(())
/// })?;
/// # Ok::<(), coll::Error>(())
/// ```
///
/// ## Errors
///
/// A rank outside the team, or a [`Layout`] that runs past its buffer or overlaps itself where it
/// is written, gives [`InvalidArgument`](crate::ErrorKind::InvalidArgument). Nothing is then sent
/// or written, and the team can still be used. The same goes for
/// [`Limit`](crate::ErrorKind::Limit), if a message is started and the rank can hold no more requests.
///
/// Any other error poisons the team, as with the [collectives](#blocking-collectives), unless it is a
/// departure from a [fault tolerant](Self::set_fault_tolerant) one. A message that does not fit its
/// receive is a [`Mismatch`](crate::ErrorKind::Mismatch), and none of it is written.
impl Team {
    /// Its buffers must be borrowed by the caller.
    #[inline(always)]
    fn transfer(&mut self, transfer: &Transfer) -> Result<()> {
        let key = self.key;
        // SAFETY: the buffers stay borrowed until this has seen the request to its end.
        self.context.run(
            key,
            #[inline(always)]
            |engine, mut spinner| unsafe { transfer.submit(engine, key, || spinner.spins()) },
        )
    }

    /// The room must be borrowed by the caller.
    #[inline(always)]
    fn receive_into(&mut self, pattern: Pattern, room: Room) -> Result<Status> {
        let (key, mut status) = (self.key, Status::default());
        let (place, context) = (NonNull::from(&mut status), &*self.context);
        context.run(
            key,
            #[inline(always)]
            |engine, _| {
                // SAFETY: the room and the status stay borrowed until the request has ended.
                unsafe { engine.receive_matching(key, (pattern, room), place, context.spin()) }
            },
        )?;
        Ok(status)
    }

    /// The bytes must be borrowed by the caller.
    #[inline(always)]
    fn send_from(&mut self, bytes: (*const u8, usize), to: usize, tag: u32) -> Result<()> {
        let key = self.key;
        // SAFETY: the bytes stay borrowed until this has seen the request to its end.
        self.context.run(
            key,
            #[inline(always)]
            |engine, _| unsafe { engine.send_bytes(key, (to, tag), bytes) },
        )
    }

    /// Sends `buffer` to rank `to`, and returns once that may be written again. Only a short
    /// message does not wait for its receive, so ranks that send to each other should use
    /// [`send_receive`](Self::send_receive).
    ///
    /// # Errors
    /// As for all [messages](#point-to-point-messages).
    #[inline]
    pub fn send<T: Pod>(&mut self, buffer: &[T], to: usize, tag: u32) -> Result<()> {
        self.send_from((buffer.as_ptr().cast(), size_of_val(buffer)), to, tag)
    }

    /// Receives a message from rank `from` into the start of `buffer`, and returns how many
    /// elements it has.
    ///
    /// # Errors
    /// As for all [messages](#point-to-point-messages).
    #[inline]
    pub fn receive<T: Pod>(&mut self, buffer: &mut [T], from: usize, tag: u32) -> Result<usize> {
        let pattern = Pattern { from: Some(from), tag: Some(tag) };
        self.receive_into(pattern, room(buffer)).map(|status| status.count::<T>())
    }

    /// Sends `input` to rank `to` and receives into `output` from rank `from`, with neither waiting
    /// for the other. Returns how many elements it has received.
    ///
    /// # Errors
    /// As for all [messages](#point-to-point-messages).
    #[inline]
    pub fn send_receive<T: Pod>(
        &mut self,
        input: &[T],
        to: usize,
        output: &mut [T],
        from: usize,
        tag: u32,
    ) -> Result<usize> {
        let sent = End::whole(ptr::from_ref(input).cast_mut(), to, tag)?;
        let (received, mut bytes) = (End::whole(output, from, tag)?, 0);
        self.transfer(&Transfer::Both([sent, received], Some(NonNull::from(&mut bytes))))?;
        Ok(elements(bytes, size_of::<T>()))
    }

    /// Sends the pieces of `buffer` that `layout` gives, as one message.
    ///
    /// # Errors
    /// As for all [messages](#point-to-point-messages).
    pub fn send_pieces<T: Pod>(
        &mut self,
        buffer: &[T],
        layout: &Layout,
        to: usize,
        tag: u32,
    ) -> Result<()> {
        let buffer = (ptr::from_ref(buffer).cast_mut(), false);
        self.transfer(&Transfer::Send(End::pieces(buffer, layout, to, tag)?))
    }

    /// Receives a message into the pieces of `buffer` that `layout` gives. It must fill them, and
    /// may have been sent with any layout, or none.
    ///
    /// # Errors
    /// As for all [messages](#point-to-point-messages).
    pub fn receive_pieces<T: Pod>(
        &mut self,
        buffer: &mut [T],
        layout: &Layout,
        from: usize,
        tag: u32,
    ) -> Result<()> {
        self.transfer(&Transfer::Receive(End::pieces((buffer, true), layout, from, tag)?))
    }

    /// Sends some pieces of `buffer` to rank `to`, and receives into others from rank `from`, as a
    /// halo exchange does. The two layouts must share no element.
    ///
    /// # Errors
    /// As for all [messages](#point-to-point-messages).
    pub fn send_receive_pieces<T: Pod>(
        &mut self,
        buffer: &mut [T],
        sent: &Layout,
        to: usize,
        received: &Layout,
        from: usize,
        tag: u32,
    ) -> Result<()> {
        self.transfer(&Transfer::exchange(buffer, (sent, to), (received, from), tag)?)
    }

    /// A [`bcast`](Self::bcast) of the pieces of `buffer` that `layout` gives. Other ranks may have
    /// other layouts of the same total, or none.
    ///
    /// # Errors
    /// As for all [messages](#point-to-point-messages).
    pub fn bcast_pieces<T: Pod>(
        &mut self,
        buffer: &mut [T],
        layout: &Layout,
        root: usize,
    ) -> Result<()> {
        let end = End::pieces((buffer, root != self.rank()), layout, root, 0)?;
        self.transfer(&Transfer::Bcast(end))
    }
}
