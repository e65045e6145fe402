//! A layout on the wire: four words for strided blocks, and else two for each piece and a zero.

use super::{Checks, Layout, Shape};

impl Layout {
    /// Describes the pieces from `position` on, and returns where it stopped: after `most` listed
    /// pieces, or at the end. Strided blocks are always described whole.
    pub(crate) fn describe(&self, position: usize, most: usize, words: &mut Vec<u64>) -> usize {
        if let Shape::Strided { offset, len, stride, count } = self.shape {
            words.extend([offset, len, stride].map(|number| (number * self.unit) as u64));
            words.push(count as u64);
            return self.total;
        }
        let mut walk = self.walk(position);
        let pieces = walk.by_ref().take(most);
        words.extend(pieces.flat_map(|piece| [piece.start as u64, piece.len() as u64]));
        words.push(0);
        walk.position()
    }

    /// Reads what `describe` wrote. Anything else gives `None`.
    pub(crate) fn from_words(words: &[u64]) -> Option<Self> {
        let number = |word: u64| usize::try_from(word).unwrap_or(usize::MAX);
        let layout = match *words {
            [offset, len, stride, count] => {
                Self::strided(number(offset), number(len), number(stride), number(count))
            }
            [ref pairs @ .., 0] if pairs.len().is_multiple_of(2) => {
                Self::listed(pairs.chunks(2).map(|pair| (number(pair[0]), number(pair[1]))))
            }
            _ => return None,
        };
        layout.and_then(|layout| layout.in_bytes(1)).ok()
    }
}
