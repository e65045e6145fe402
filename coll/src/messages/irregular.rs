//! Messages whose sender, tag or length the receiver does not know.

use std::ptr::NonNull;

use bytemuck::Pod;
use coll_core::Pattern;

use crate::transfer::{Transfer, room};
use crate::{ErrorKind, Result, Status, Team};

/// # Irregular messages
///
/// Each of these takes a sender and a tag, either of which may be `None`, for any. Of the messages
/// that suit it, it gets the one that has arrived first. Those from one rank arrive in order.
///
/// ```
/// coll::threads(3, |mut team| {
///     if team.rank() > 0 {
///         return team.send(&vec![1.5; team.rank()], 0, 7);
///     }
///     for _ in 1..team.size() {
///         let (values, status) = team.receive_vec::<f64>(None, 7)?;
///         assert_eq!(values.len(), status.from);
///     }
///     Ok(())
/// })?;
/// # Ok::<(), coll::Error>(())
/// ```
///
/// ## When a possible sender goes
///
/// A receive or a probe from any rank that has no message fails with
/// [`RankGone`](ErrorKind::RankGone) once for each rank of the team that is known to have
/// died, which [`Error::rank`](crate::Error::rank) names. That poisons nothing, and the next one
/// waits for the others. A rank that has left in good order is passed over, until none is left.
/// So is one of which no rank could see whether it died or left, unless the team is
/// [fault tolerant](Self::set_fault_tolerant).
impl Team {
    /// Receives a message into the start of `buffer`.
    ///
    /// # Errors
    /// As for all [messages](#point-to-point-messages), or if a [sender has
    /// gone](#when-a-possible-sender-goes).
    #[inline]
    pub fn receive_any<T: Pod>(
        &mut self,
        buffer: &mut [T],
        from: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
    ) -> Result<Status> {
        self.receive_into(Pattern { from: from.into(), tag: tag.into() }, room(buffer))
    }

    /// Receives a message of any length.
    ///
    /// # Errors
    /// As for [`receive_any`](Self::receive_any); or [`Limit`](ErrorKind::Limit) if there is
    /// no memory for the message, which then stays to be received.
    pub fn receive_vec<T: Pod>(
        &mut self,
        from: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
    ) -> Result<(Vec<T>, Status)> {
        let (from, tag) = (from.into(), tag.into());
        let status = self.probe(from, tag).or_else(|error| match (from, error.kind()) {
            // A probe fails alone if the rank that it names has gone. A receive must poison the
            // team, since other ranks may be waiting for this one.
            (Some(_), ErrorKind::RankGone) => {
                self.receive_any::<T>(&mut [], from, tag).and(Err(error))
            }
            _ => Err(error),
        })?;
        // With room for a broken last element, the error says that it is one.
        let (mut values, count) = (Vec::<T>::new(), status.bytes.div_ceil(size_of::<T>().max(1)));
        values.try_reserve_exact(count).map_err(|_| {
            self.word(|words| {
                let (from, bytes) = (words.rank(status.from), status.bytes);
                let why = format!("there is no memory for a message of {bytes} bytes from {from}");
                words.error(ErrorKind::Limit, why)
            })
        })?;
        let pattern = Pattern { from: Some(status.from), tag: Some(status.tag) };
        let status = self.receive_into(pattern, room(&mut values.spare_capacity_mut()[..count]))?;
        // SAFETY: the message has filled so many elements, of which any bits will do.
        unsafe { values.set_len(status.count::<T>()) };
        Ok((values, status))
    }

    /// Waits for a message that has no receive, and leaves it there. This team's next receive of
    /// that sender and tag gets it.
    ///
    /// # Errors
    /// A rank outside the team, a timeout, what has poisoned the team, or a [sender that has
    /// gone](#when-a-possible-sender-goes). The last poisons nothing, even if the probe names it.
    pub fn probe(
        &mut self,
        from: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
    ) -> Result<Status> {
        let (pattern, mut status) =
            (Pattern { from: from.into(), tag: tag.into() }, Status::default());
        self.transfer(&Transfer::Probe(pattern, NonNull::from(&mut status)))?;
        Ok(status)
    }

    /// As [`probe`](Self::probe), but it only advances this rank's requests, and does not wait.
    ///
    /// # Errors
    /// As for `probe`.
    pub fn try_probe(
        &mut self,
        from: impl Into<Option<usize>>,
        tag: impl Into<Option<u32>>,
    ) -> Result<Option<Status>> {
        let (pattern, mut status) =
            (Pattern { from: from.into(), tag: tag.into() }, Status::default());
        let place = NonNull::from(&mut status);
        // SAFETY: the probe has ended, or is cancelled, when this returns.
        let has_come =
            self.context.attempt(|engine| unsafe { engine.probe(self.key, pattern, place) })?;
        Ok(has_come.then_some(status))
    }

    /// Lets this rank go on with the team's messages when other ranks go from the job. A send or a
    /// receive that needs such a rank then fails alone, and does not poison the team. Receives and
    /// probes from any rank are told once of every rank that goes, in whatever way and whenever.
    ///
    /// It sends nothing, and teams that are made from this one do not inherit it. A collective that
    /// lacks a rank, a mismatch, a timeout and an abort still poison the team.
    pub fn set_fault_tolerant(&mut self, tolerant: bool) {
        self.context.with_engine(|engine| engine.set_fault_tolerant(self.key, tolerant));
    }
}
