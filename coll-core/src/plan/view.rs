//! How a plan that is a stage of another sees the buffers.

use std::ops::Range;

use super::{Area, Span};

/// Where the buffers of an embedded plan lie in those of the plan around it.
#[derive(Clone, Copy)]
pub(super) struct BufferView {
    /// What stands for the first block of its input, and of its output.
    pub(super) input: Span,
    pub(super) output: Span,
    /// The first slot of its own scratch memory.
    pub(super) spare: usize,
}

impl BufferView {
    /// For a plan that works in place.
    pub(super) fn onto(first: Span) -> Self {
        Self { input: first, output: first, spare: 0 }
    }

    pub(super) fn is_in_place(&self) -> bool {
        self.input == self.output
    }

    /// For a plan whose one block is these blocks.
    pub(super) fn narrowed(self, blocks: Range<usize>) -> Self {
        let piece = Span::output(blocks.start).run(blocks.len());
        Self {
            input: self.show(Span { area: Area::Input, ..piece }),
            output: self.show(piece),
            ..self
        }
    }

    pub(super) fn show(&self, span: Span) -> Span {
        let unit = match span.area {
            Area::Signal => return span,
            Area::Input => self.input,
            Area::Output | Area::Scratch => self.output,
        };
        let (skipped, count) = (span.first * unit.count, span.count * unit.count);
        let shown = Span { first: unit.first + skipped, count, ..unit };
        match (span.area, unit.area) {
            (Area::Scratch, _) => shown.in_scratch(self.spare + (span.slot * unit.count) as usize),
            (_, Area::Scratch) => shown.in_scratch((unit.slot + skipped) as usize),
            _ => shown,
        }
    }
}
