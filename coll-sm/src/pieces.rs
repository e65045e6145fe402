//! A message that crosses the small ring piece by piece, because it cannot have a pool slot.
//! This is slow, and is there so that teams which hold the pool cannot stop another team.

use std::mem::MaybeUninit;

use coll_core::backend::{Header, Tag};

/// Bytes of a message, which may have come from uninitialised memory.
type Bytes = Vec<MaybeUninit<u8>>;

/// The sending side. It works from a copy, so that there is nothing to take back on a failure.
pub(crate) struct Outflow {
    pub(crate) header: Header,
    pub(crate) tag: Tag,
    bytes: Bytes,
    sent: usize,
}

impl Outflow {
    pub(crate) fn new(header: Header, tag: Tag, payload: &[MaybeUninit<u8>]) -> Self {
        Self { header, tag, bytes: payload.to_vec(), sent: 0 }
    }

    /// The next piece, of `most` bytes at most. Empty when all has gone.
    pub(crate) fn next(&self, most: usize) -> &[MaybeUninit<u8>] {
        let rest = &self.bytes[self.sent..];
        &rest[..rest.len().min(most)]
    }

    pub(crate) fn advance(&mut self, len: usize) {
        self.sent += len;
    }
}

/// The receiving side.
#[derive(Default)]
pub(crate) struct Inflow {
    bytes: Bytes,
    announced: usize,
}

impl Inflow {
    pub(crate) fn announce(&mut self, len: usize) {
        *self = Self { bytes: Vec::with_capacity(len), announced: len };
    }

    /// Adds a piece, if it fits the announcement.
    pub(crate) fn add(&mut self, piece: &[MaybeUninit<u8>]) -> bool {
        let fits = !piece.is_empty() && self.bytes.len() + piece.len() <= self.announced;
        if fits {
            self.bytes.extend_from_slice(piece);
        }
        fits
    }

    /// The message, once it is whole.
    pub(crate) fn whole(&self) -> Option<&[MaybeUninit<u8>]> {
        (self.bytes.len() == self.announced).then_some(&self.bytes)
    }
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;

    use super::*;

    fn bytes(len: usize) -> Bytes {
        (0..len).map(|at| MaybeUninit::new((at % 251) as u8)).collect()
    }

    #[test]
    fn a_message_is_whole_after_its_last_piece_and_not_before() {
        let mut inflow = Inflow::default();
        for (len, most) in [(1, 1), (1000, 1), (999, 100), (1000, 100), (1001, 100), (5, 100)] {
            let mut outflow = Outflow::new(Header::zeroed(), Tag(0), &bytes(len));
            inflow.announce(len);
            for _ in 0..len.div_ceil(most) {
                assert!(inflow.whole().is_none());
                let piece = outflow.next(most);
                assert!(piece.len() <= most && inflow.add(piece));
                outflow.advance(piece.len());
            }
            assert!(outflow.next(most).is_empty());
            // SAFETY: these are copies of what `bytes` initialised.
            let whole = inflow.whole().unwrap().iter().map(|byte| unsafe { byte.assume_init() });
            assert!(whole.eq((0..len).map(|at| (at % 251) as u8)));
        }
    }

    #[test]
    fn a_piece_that_is_unannounced_empty_or_too_long_is_refused() {
        let mut inflow = Inflow::default();
        assert!(!inflow.add(&bytes(1)));
        inflow.announce(10);
        assert!(!inflow.add(&[]));
        assert!(inflow.add(&bytes(6)));
        assert!(!inflow.add(&bytes(5)));
        assert!(inflow.add(&bytes(4)));
        assert_eq!(inflow.whole().map(<[_]>::len), Some(10));
    }
}
