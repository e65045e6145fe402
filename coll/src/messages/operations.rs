//! The forms of those calls that are started without waiting.

use std::ptr::NonNull;

use crate::transfer::{End, Transfer, elements};
use crate::{Buffer, BufferMut, Layout, Operation};

/// A receive's buffer, with the length of its message.
#[derive(Debug)]
pub struct Received<B> {
    /// The message is at its start.
    pub buffer: B,
    /// It stays in place while the engine may write it.
    bytes: Box<usize>,
}

impl<B: BufferMut> Received<B> {
    fn new(buffer: B) -> Self {
        Self { buffer, bytes: Box::new(0) }
    }

    fn length(&mut self) -> Option<NonNull<usize>> {
        Some(NonNull::from(&mut *self.bytes))
    }

    /// How many elements the message has.
    pub fn count(&self) -> usize {
        elements(*self.bytes, size_of::<B::Element>())
    }
}

impl<B: Buffer> Operation<B> {
    /// See [`Team::send`](crate::Team::send).
    pub fn send(buffer: B, to: usize, tag: u32) -> Self {
        Self::transfer(buffer, |buffer| End::whole(buffer.elements(), to, tag).map(Transfer::Send))
    }

    /// See [`Team::send_pieces`](crate::Team::send_pieces).
    pub fn send_pieces(buffer: B, layout: &Layout, to: usize, tag: u32) -> Self {
        Self::transfer(buffer, |buffer| {
            End::pieces((buffer.elements(), false), layout, to, tag).map(Transfer::Send)
        })
    }
}

impl<B: BufferMut> Operation<B> {
    /// See [`Team::receive_pieces`](crate::Team::receive_pieces).
    pub fn receive_pieces(buffer: B, layout: &Layout, from: usize, tag: u32) -> Self {
        Self::transfer(buffer, |buffer| {
            Ok(Transfer::Receive(End::pieces((buffer.elements(), true), layout, from, tag)?, None))
        })
    }

    /// See [`Team::send_receive_pieces`](crate::Team::send_receive_pieces).
    pub fn send_receive_pieces(
        buffer: B,
        sent: &Layout,
        to: usize,
        received: &Layout,
        from: usize,
        tag: u32,
    ) -> Self {
        Self::transfer(buffer, |buffer| {
            Transfer::exchange(buffer.elements(), (sent, to), (received, from), tag)
        })
    }

    /// See [`Team::bcast_pieces`](crate::Team::bcast_pieces).
    pub fn bcast_pieces(buffer: B, layout: &Layout, root: usize) -> Self {
        // The engine knows whether this rank writes the pieces, and looks for overlaps then.
        Self::transfer(buffer, |buffer| {
            End::pieces((buffer.elements(), false), layout, root, 0).map(Transfer::Bcast)
        })
    }
}

impl<B: BufferMut> Operation<Received<B>> {
    /// See [`Team::receive`](crate::Team::receive).
    ///
    /// ```
    /// use coll::Operation;
    ///
    /// let mut team = coll::init()?;
    /// let request = team.start(Operation::receive(vec![0; 10], team.rank(), 7))?;
    /// team.send(&[4, 5], team.rank(), 7)?;
    /// let received = request.wait()?;
    /// assert_eq!(received.buffer[..received.count()], [4, 5]);
    /// # Ok::<(), coll::Error>(())
    /// ```
    pub fn receive(buffer: B, from: usize, tag: u32) -> Self {
        Self::transfer(Received::new(buffer), |output| {
            Ok(Transfer::Receive(End::whole(output.buffer.elements(), from, tag)?, output.length()))
        })
    }
}

impl<I: Buffer, O: BufferMut<Element = I::Element>> Operation<(I, Received<O>)> {
    /// See [`Team::send_receive`](crate::Team::send_receive).
    pub fn send_receive(input: I, to: usize, output: O, from: usize, tag: u32) -> Self {
        Self::transfer((input, Received::new(output)), |(input, output)| {
            let sent = End::whole(input.elements(), to, tag)?;
            let received = End::whole(output.buffer.elements(), from, tag)?;
            Ok(Transfer::Both([sent, received], output.length()))
        })
    }
}
