//! Going through the pieces of one layout, or of two side by side.

use std::ops::Range;

use super::Layout;

/// The pieces of a [`Layout`], from some place on.
#[derive(Clone, Debug)]
pub struct Walk<'a> {
    layout: &'a Layout,
    /// What is left of the present piece. Empty only at the end.
    rest: Range<usize>,
    nth: usize,
    position: usize,
}

impl<'a> Walk<'a> {
    #[inline]
    pub(super) fn new(layout: &'a Layout, position: usize) -> Self {
        if position >= layout.total {
            return Self { layout, rest: 0..0, nth: 0, position: layout.total };
        }
        let (nth, before) = if position == 0 { (0, 0) } else { layout.find(position) };
        let piece = layout.piece(nth);
        Self { layout, rest: piece.start + (position - before)..piece.end, nth, position }
    }

    /// How many elements lie behind it. A new walk that skips as many goes on where this one is.
    #[inline]
    pub fn position(&self) -> usize {
        self.position
    }

    /// The next piece, or its first `limit` elements. Gives `None` for a limit of 0.
    #[inline]
    pub fn next_up_to(&mut self, limit: usize) -> Option<Range<usize>> {
        let (start, len) = (self.rest.start, self.rest.len().min(limit));
        self.rest.start += len;
        self.position += len;
        if self.rest.is_empty() && self.position < self.layout.total {
            self.nth += 1;
            self.rest = self.layout.piece(self.nth);
        }
        (len > 0).then_some(start..start + len)
    }
}

impl Iterator for Walk<'_> {
    type Item = Range<usize>;

    #[inline]
    fn next(&mut self) -> Option<Range<usize>> {
        self.next_up_to(usize::MAX)
    }
}

/// Elements that are contiguous in each of two layouts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stretch {
    /// Where they start in the layout that [`Layout::zip`] was called on.
    pub offset: usize,
    /// Where they start in the other.
    pub other_offset: usize,
    /// How many they are.
    pub len: usize,
}

/// The stretches of two [`Layout`]s, from some place on.
#[derive(Clone, Debug)]
pub struct Zip<'a>(Walk<'a>, Walk<'a>);

impl<'a> Zip<'a> {
    #[inline]
    pub(super) fn new(one: Walk<'a>, other: Walk<'a>) -> Self {
        Self(one, other)
    }

    /// As [`Walk::position`].
    #[inline]
    pub fn position(&self) -> usize {
        self.0.position.min(self.1.position)
    }

    /// The next stretch, or its first `limit` elements. Gives `None` for a limit of 0.
    #[inline]
    pub fn next_up_to(&mut self, limit: usize) -> Option<Stretch> {
        let len = limit.min(self.0.rest.len()).min(self.1.rest.len());
        let (one, other) = (self.0.next_up_to(len)?, self.1.next_up_to(len)?);
        Some(Stretch { offset: one.start, other_offset: other.start, len })
    }
}

impl Iterator for Zip<'_> {
    type Item = Stretch;

    #[inline]
    fn next(&mut self) -> Option<Stretch> {
        self.next_up_to(usize::MAX)
    }
}
