//! The forms of those calls that are started without waiting.

use std::ptr::NonNull;

use coll_core::Pattern;

use crate::transfer::{End, Transfer, room};
use crate::{Buffer, BufferMut, Layout, Operation, Status};

/// A receive's buffer, with what it has found out about its message.
#[derive(Debug)]
pub struct Received<B> {
    /// The message is at its start.
    pub buffer: B,
    /// It stays in place while the engine may write it.
    status: Box<Status>,
}

impl<B> Received<B> {
    fn new(buffer: B, status: Status) -> Self {
        Self { buffer, status: Box::new(status) }
    }

    /// The message's sender, tag and length. It means nothing after an error or a cancellation.
    pub fn status(&self) -> Status {
        *self.status
    }
}

impl<B: BufferMut> Received<B> {
    /// How many elements the message has.
    pub fn count(&self) -> usize {
        self.status.count::<B::Element>()
    }
}

impl<B: Buffer> Operation<B> {
    /// See [`Team::send`](crate::Team::send).
    pub fn send(buffer: B, to: usize, tag: u32) -> Self {
        Self::transfer((buffer, B::MAY_BE_ON_DEVICE), |buffer| {
            Ok(Transfer::send(buffer.elements(), to, tag))
        })
    }

    /// See [`Team::send_pieces`](crate::Team::send_pieces).
    pub fn send_pieces(buffer: B, layout: &Layout, to: usize, tag: u32) -> Self {
        Self::transfer((buffer, B::MAY_BE_ON_DEVICE), |buffer| {
            End::pieces((buffer.elements(), false), layout, to, tag).map(Transfer::Send)
        })
    }
}

impl<B: BufferMut> Operation<B> {
    /// See [`Team::receive_pieces`](crate::Team::receive_pieces).
    pub fn receive_pieces(buffer: B, layout: &Layout, from: usize, tag: u32) -> Self {
        Self::transfer((buffer, B::MAY_BE_ON_DEVICE), |buffer| {
            Ok(Transfer::Receive(End::pieces((buffer.elements(), true), layout, from, tag)?))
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
        Self::transfer((buffer, B::MAY_BE_ON_DEVICE), |buffer| {
            Transfer::exchange(buffer.elements(), (sent, to), (received, from), tag)
        })
    }

    /// See [`Team::bcast_pieces`](crate::Team::bcast_pieces).
    pub fn bcast_pieces(buffer: B, layout: &Layout, root: usize) -> Self {
        // The engine knows whether this rank writes the pieces, and looks for overlaps then.
        Self::transfer((buffer, B::MAY_BE_ON_DEVICE), |buffer| {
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
        Self::receive_any(buffer, from, tag)
    }

    /// See [`Team::receive_any`](crate::Team::receive_any).
    pub fn receive_any(
        buffer: B,
        from: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
    ) -> Self {
        let pattern = Pattern { from: from.into(), tag: tag.into() };
        let output = Received::new(buffer, Status::default());
        Self::transfer((output, B::MAY_BE_ON_DEVICE), |Received { buffer, status }| {
            Ok(Transfer::Matching(pattern, room(buffer.elements()), NonNull::from(&mut **status)))
        })
    }
}

impl Operation<Received<()>> {
    /// See [`Team::probe`](crate::Team::probe). Dropping its request cancels it, and it takes no
    /// message. So it can be awaited under a timeout, or beside other futures, and nothing is lost.
    ///
    /// ```
    /// use coll::Operation;
    ///
    /// let mut team = coll::init()?;
    /// drop(team.start(Operation::probe(None, None))?); // As a timeout would.
    /// let probe = team.start(Operation::probe(None, None))?;
    /// team.send(&[4_u8, 5], team.rank(), 7)?;
    /// let status = probe.wait()?.status();
    /// assert_eq!(team.receive_vec::<u8>(status.from, status.tag)?.0, [4, 5]);
    /// # Ok::<(), coll::Error>(())
    /// ```
    pub fn probe(from: impl Into<Option<usize>>, tag: impl Into<Option<u32>>) -> Self {
        let pattern = Pattern { from: from.into(), tag: tag.into() };
        Self::transfer((Received::new((), Status::default()), false), |output| {
            Ok(Transfer::Probe(pattern, NonNull::from(&mut *output.status)))
        })
    }
}

impl<I: Buffer, O: BufferMut<Element = I::Element>> Operation<(I, Received<O>)> {
    /// See [`Team::send_receive`](crate::Team::send_receive).
    pub fn send_receive(input: I, to: usize, output: O, from: usize, tag: u32) -> Self {
        let output = Received::new(output, super::named(from, tag));
        Self::transfer(
            ((input, output), I::MAY_BE_ON_DEVICE || O::MAY_BE_ON_DEVICE),
            |(input, output)| {
                let sent = End::whole(input.elements(), to, tag)?;
                let received = End::whole(output.buffer.elements(), from, tag)?;
                Ok(Transfer::Both([sent, received], Some(NonNull::from(&mut output.status.bytes))))
            },
        )
    }
}
