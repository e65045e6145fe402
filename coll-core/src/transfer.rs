//! What backends share in moving a long message: sending it in chunks, reassembling it, and
//! keeping track of zero-copy sends.

use std::mem::MaybeUninit;
use std::slice;

use crate::backend::Tag;

/// Part of a payload, which may have come from uninitialised memory.
pub type Chunk = [MaybeUninit<u8>];

/// What is still to be sent of a payload.
pub struct Remainder {
    data: *const MaybeUninit<u8>,
    len: usize,
    /// What `data` points into, once it is detached.
    copy: Vec<MaybeUninit<u8>>,
}

impl Remainder {
    /// # Safety
    /// `len` bytes at `data` must stay readable and unchanged until this is detached or dropped.
    #[inline]
    pub unsafe fn new(data: *const u8, len: usize) -> Self {
        Self { data: data.cast(), len, copy: Vec::new() }
    }

    /// The next `most` bytes, or all that are left.
    #[inline]
    pub fn next(&self, most: usize) -> &Chunk {
        if self.is_empty() {
            return &[];
        }
        // SAFETY: they lie in `copy`, or in what the caller of `new` vouches for.
        unsafe { slice::from_raw_parts(self.data, self.len.min(most)) }
    }

    /// Passes over up to `count` bytes, and returns the rest of `count`.
    #[inline]
    pub fn advance(&mut self, count: usize) -> usize {
        let passed = count.min(self.len);
        (self.data, self.len) = (self.data.wrapping_add(passed), self.len - passed);
        count - passed
    }

    /// Whether all has been sent.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Copies what is left, so that the sender's buffer is free.
    pub fn detach(&mut self) {
        self.copy = self.next(self.len).to_vec();
        self.data = self.copy.as_ptr();
    }
}

/// A payload that arrives in chunks, in order. Their lengths are not trusted.
#[derive(Default)]
pub struct Reassembly {
    bytes: Vec<MaybeUninit<u8>>,
    len: usize,
}

impl Reassembly {
    /// Expects `len` bytes. `None` if there is no memory for them.
    pub fn new(len: usize) -> Option<Self> {
        let mut bytes = Vec::new();
        bytes.try_reserve_exact(len).ok().map(|()| Self { bytes, len })
    }

    /// Adds a chunk, unless it is empty or more than is missing.
    pub fn add(&mut self, chunk: &Chunk) -> bool {
        let fits = (1..=self.len - self.bytes.len()).contains(&chunk.len());
        fits.then(|| self.bytes.extend_from_slice(chunk)).is_some()
    }

    /// The payload, once it is whole.
    pub fn whole(&self) -> Option<&Chunk> {
        (self.bytes.len() == self.len).then_some(&self.bytes)
    }
}

/// The zero-copy sends to one peer, by the id in their rendezvous descriptors, which is below `N`
/// and 64. Each is reported, and drops its `T`, when it is answered or revoked. Its id stays in use
/// until the answer, so that a late one is never taken for another send's.
pub struct ZeroCopySends<const N: usize, T = ()> {
    unanswered: u64,
    unreported: [Option<(Tag, T)>; N],
}

impl<const N: usize, T> Default for ZeroCopySends<N, T> {
    fn default() -> Self {
        Self { unanswered: 0, unreported: [const { None }; N] }
    }
}

impl<const N: usize, T> ZeroCopySends<N, T> {
    /// The lowest id that is not in use.
    pub fn vacant(&self) -> Option<usize> {
        ids(!self.unanswered).next().filter(|&id| id < N)
    }

    /// Records a send under a [vacant](Self::vacant) id.
    pub fn start(&mut self, id: usize, tag: Tag, kept: T) {
        self.unanswered |= 1 << id;
        self.unreported[id] = Some((tag, kept));
    }

    /// The ids in use, a bit for each.
    pub fn unanswered(&self) -> u64 {
        self.unanswered
    }

    /// Whether every send has been reported.
    pub fn is_idle(&self) -> bool {
        ids(self.unanswered).all(|id| self.unreported[id].is_none())
    }

    /// Frees an id. Gives the tag to report, unless the send was revoked.
    pub fn answer(&mut self, id: usize) -> Option<Tag> {
        self.unanswered &= !(1 << id);
        self.unreported[id].take().map(|(tag, _)| tag)
    }

    /// Revokes one send that is under `tag`, or under any. Gives its id and the tag to report.
    pub fn revoke(&mut self, tag: Option<Tag>) -> Option<(usize, Tag)> {
        let is_meant = |send: &mut (Tag, T)| tag.is_none_or(|tag| tag == send.0);
        ids(self.unanswered).find_map(|id| Some((id, self.unreported[id].take_if(is_meant)?.0)))
    }
}

/// The bits of a set, from the lowest.
#[inline]
pub fn ids(mut set: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = (set != 0).then(|| set.trailing_zeros() as usize)?;
        set &= set - 1;
        Some(lowest)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bytes(len: usize) -> Vec<MaybeUninit<u8>> {
        (0..len).map(|at| MaybeUninit::new((at % 251) as u8)).collect()
    }

    #[test]
    fn a_message_is_whole_after_its_last_chunk_and_not_before() {
        for (len, most) in [(1, 1), (1000, 1), (999, 100), (1000, 100), (1001, 100), (5, 100)] {
            let (mut buffer, mut inflow) = (bytes(len), Reassembly::new(len).unwrap());
            // SAFETY: the buffer changes only after `detach`.
            let mut rest = unsafe { Remainder::new(buffer.as_ptr().cast(), len) };
            for _ in 0..len.div_ceil(most) {
                assert!(inflow.whole().is_none());
                let chunk = rest.next(most);
                assert!(chunk.len() <= most && inflow.add(chunk));
                assert_eq!(most - chunk.len(), rest.advance(most));
                rest.detach();
                buffer.fill(MaybeUninit::new(0));
            }
            assert!(rest.next(most).is_empty());
            // SAFETY: these are copies of what `bytes` initialised.
            let whole = inflow.whole().unwrap().iter().map(|byte| unsafe { byte.assume_init() });
            assert!(whole.eq((0..len).map(|at| (at % 251) as u8)));
        }
    }

    #[test]
    fn a_chunk_that_is_unexpected_empty_or_too_long_is_refused() {
        assert!(!Reassembly::default().add(&bytes(1)));
        assert!(Reassembly::new(usize::MAX).is_none());
        let mut inflow = Reassembly::new(10).unwrap();
        assert!(!inflow.add(&[]));
        assert!(inflow.add(&bytes(6)));
        assert!(!inflow.add(&bytes(5)));
        assert!(inflow.add(&bytes(4)));
        assert_eq!(inflow.whole().map(<[_]>::len), Some(10));
    }

    #[test]
    fn a_revoked_send_is_reported_once_and_keeps_its_id_until_it_is_answered() {
        let mut sends = ZeroCopySends::<3>::default();
        [7, 8, 9].into_iter().for_each(|tag| sends.start(sends.vacant().unwrap(), Tag(tag), ()));
        assert_eq!([(); 2].map(|()| sends.revoke(Some(Tag(8)))), [Some((1, Tag(8))), None]);
        assert_eq!((sends.vacant(), sends.answer(1), sends.vacant()), (None, None, Some(1)));
        assert_eq!((sends.answer(0), sends.is_idle()), (Some(Tag(7)), false));
        assert_eq!((sends.revoke(None), sends.is_idle()), (Some((2, Tag(9))), true));
        assert_eq!(sends.unanswered(), 0b100);
    }
}
