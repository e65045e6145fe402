//! Where a plan's spans lie in memory, for one fragment of one job.

use std::ptr;

use super::{Caller, Executor};
use crate::backend::Backend;
use crate::cut::Slice;
use crate::plan::{Area, Span};

impl<B: Backend> Executor<'_, B> {
    /// Whether an uneven block reaches this fragment, and so whether its task is to run. Even an
    /// empty block has a first fragment, so that both ends check its length.
    #[inline(never)]
    pub(super) fn has_more(&mut self, span: Span) -> bool {
        let Some(uneven) = self.job.uneven.as_ref().filter(|_| span.area != Area::Signal) else {
            return true;
        };
        let (len, index) = (uneven.block(span).1, self.fragment.index);
        self.fingerprint = self.job.prepared.fingerprint.for_part(len);
        index == 0 || index * self.job.prepared.cut.width() < len
    }

    /// The address and length of a span.
    #[inline(always)]
    pub(super) fn bind<C: Caller>(&mut self, slice: &Slice, span: Span) -> (*mut u8, usize) {
        match self.job.uneven.as_ref().filter(|_| !C::IS_PRESENT) {
            None => self.bind_even(slice, span),
            Some(uneven) => {
                let piece = uneven.piece(span, self.fragment.index, self.job.prepared.cut.width());
                self.locate(slice, span, piece)
            }
        }
    }

    #[inline(always)]
    pub(super) fn bind_even(&mut self, slice: &Slice, span: Span) -> (*mut u8, usize) {
        self.locate(slice, span, slice.blocks(span.first as usize, span.count as usize))
    }

    #[inline(always)]
    fn locate(
        &mut self,
        slice: &Slice,
        span: Span,
        (offset, len): (usize, usize),
    ) -> (*mut u8, usize) {
        let start = if span.area == Area::Scratch {
            let scratch = self.fragment.scratch.as_mut().expect("the plan asked for scratch");
            scratch.as_mut_ptr().wrapping_add(span.slot as usize * slice.width)
        } else {
            let buffers = [ptr::dangling_mut(), self.job.input.cast_mut(), self.job.output];
            buffers[span.area as usize].wrapping_add(offset)
        };
        (start, len)
    }
}
