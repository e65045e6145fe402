//! Every rank's input, and the naive reduction of those, for any type and operator.
//!
//! The inputs are chosen so that the result has the same bits in whatever order they are combined.

mod floats;
mod integers;

use std::fmt::Debug;
use std::ops::Range;

use bytemuck::{Pod, bytes_of, pod_read_unaligned};
use coll::raw::{Datatype, Operator};
use coll::{Complex, Located, Real, bf16, f16};

/// Decides every rank's input in one round, so that any rank can work out any other's.
#[derive(Clone, Copy)]
pub(super) struct Pattern {
    pub(super) round: u64,
    pub(super) ranks: usize,
    /// The operator that the values must suit.
    pub(super) operator: Operator,
}

impl Pattern {
    fn bits(&self, rank: usize, index: usize) -> u64 {
        scramble(scramble(self.round << 32 | rank as u64).wrapping_add(index as u64))
    }

    /// Whether this rank is among `few` that take turns, from one index to the next.
    fn has_turn(&self, rank: usize, index: usize, few: usize) -> bool {
        few >= self.ranks || (rank + index + self.round as usize) % self.ranks < few
    }
}

/// The output function of the SplitMix64 generator.
fn scramble(x: u64) -> u64 {
    let x = x.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let x = (x ^ x >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let x = (x ^ x >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ x >> 31
}

trait Element: Pod + Debug {
    /// Element `index` of `rank`'s input.
    fn input(pattern: &Pattern, rank: usize, index: usize) -> Self;

    /// For an operator that accepts this type. An average adds.
    fn combine(self, right: Self, operator: Operator) -> Self;

    /// The last step of an average.
    fn divided(self, _by: usize) -> Self {
        unreachable!("there is no average of {self:?}")
    }
}

impl<T: Element + Real + PartialOrd> Element for Located<T> {
    fn input(pattern: &Pattern, rank: usize, index: usize) -> Self {
        // At every other index, ranks have equal values in pairs, and the location decides.
        let value = T::input(pattern, rank & !(index % 2), index);
        Self::new(value, scramble(pattern.bits(rank, index)) as i32)
    }

    fn combine(self, right: Self, operator: Operator) -> Self {
        let right_wins = match operator {
            _ if right.value == self.value => right.location < self.location,
            Operator::MinLocation => right.value < self.value,
            _ => right.value > self.value,
        };
        if right_wins { right } else { self }
    }
}

/// What must be known of one element type, for buffers of plain bytes.
#[derive(Clone, Copy)]
pub(super) struct Reference {
    /// Fills a buffer with the reduction of some ranks' inputs, from some index on. That of a
    /// single rank is its input.
    pub(super) write: fn(&Pattern, Range<usize>, usize, &mut [u8]),
    /// Prints one element.
    pub(super) show: fn(&[u8]) -> String,
}

impl Reference {
    /// `None` for a type that the library has, and this does not.
    pub(super) fn new(datatype: Datatype, operator: Operator) -> Option<Self> {
        let real = |plain, located| match operator {
            Operator::MinLocation | Operator::MaxLocation => located,
            _ => plain,
        };
        macro_rules! real {
            ($type:ty) => {
                real(Self::of::<$type>(), Self::of::<Located<$type>>())
            };
        }
        Some(match datatype {
            Datatype::I8 => real!(i8),
            Datatype::I16 => real!(i16),
            Datatype::I32 => real!(i32),
            Datatype::I64 => real!(i64),
            Datatype::I128 => real!(i128),
            Datatype::U8 | Datatype::Bool => real!(u8),
            Datatype::U16 => real!(u16),
            Datatype::U32 => real!(u32),
            Datatype::U64 => real!(u64),
            Datatype::U128 => real!(u128),
            Datatype::F16 => real!(f16),
            Datatype::Bf16 => real!(bf16),
            Datatype::F32 => real!(f32),
            Datatype::F64 => real!(f64),
            Datatype::ComplexF32 => Self::of::<Complex<f32>>(),
            Datatype::ComplexF64 => Self::of::<Complex<f64>>(),
            _ => return None,
        })
    }

    fn of<T: Element>() -> Self {
        Self { write: write::<T>, show: |bytes| format!("{:?}", pod_read_unaligned::<T>(bytes)) }
    }
}

fn write<T: Element>(pattern: &Pattern, ranks: Range<usize>, first: usize, into: &mut [u8]) {
    fn update<T: Pod>(buffer: &mut [u8], first: usize, new: impl Fn(T, usize) -> T) {
        for (element, index) in buffer.chunks_exact_mut(size_of::<T>()).zip(first..) {
            element.copy_from_slice(bytes_of(&new(pod_read_unaligned(element), index)));
        }
    }
    update(into, first, |_, index| T::input(pattern, ranks.start, index));
    for rank in ranks.clone().skip(1) {
        let input = |index| T::input(pattern, rank, index);
        update(into, first, |total: T, index| total.combine(input(index), pattern.operator));
    }
    if pattern.operator == Operator::Average {
        update(into, first, |total: T, _| total.divided(ranks.len()));
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;

    /// Reduces the inputs of the first `ranks` at one index, from the left and in three other ways.
    fn assert_one_result<T: Element>(pattern: &Pattern, ranks: usize, index: usize) {
        let mut inputs: Vec<_> = (0..ranks).map(|rank| T::input(pattern, rank, index)).collect();
        let total = |inputs: &[T]| {
            inputs.iter().copied().reduce(|a, b| a.combine(b, pattern.operator)).unwrap()
        };
        let expected = total(&inputs);
        let grouped = total(&inputs.chunks(3).map(total).collect::<Vec<_>>());
        // This puts like signs and sizes together, which is most likely to overflow or round.
        inputs.sort_by(|a, b| bytes_of(a).iter().rev().cmp(bytes_of(b).iter().rev()));
        let sorted = total(&inputs);
        inputs.reverse();
        for found in [grouped, sorted, total(&inputs)] {
            assert_eq!(bytes_of(&found), bytes_of(&expected), "{found:?} and {expected:?}");
        }
    }

    #[test]
    fn sums_and_products_of_floats_have_the_same_bits_in_any_order() {
        for ranks in [1, 2, 3, 64, 65, 4096] {
            for operator in [Operator::Sum, Operator::Product] {
                let pattern = Pattern { round: 7, ranks, operator };
                // A scan reduces only the first ranks.
                for (index, &first) in (0..20).zip([ranks, ranks.div_ceil(2)].iter().cycle()) {
                    assert_one_result::<f16>(&pattern, first, index);
                    assert_one_result::<bf16>(&pattern, first, index);
                    assert_one_result::<f32>(&pattern, first, index);
                    assert_one_result::<Complex<f32>>(&pattern, first, index);
                }
            }
        }
    }

    #[test]
    fn no_operator_gives_a_constant_however_many_ranks_there_are() {
        for datatype in [Datatype::U32, Datatype::Bf16] {
            for &operator in Operator::ALL.iter().filter(|operator| operator.accepts(datatype)) {
                let size = operator.element_size(datatype);
                let mut results = vec![0; 64 * size];
                let pattern = Pattern { round: 0, ranks: 100, operator };
                let reference = Reference::new(datatype, operator).unwrap();
                (reference.write)(&pattern, 0..100, 0, &mut results);
                assert!(results.chunks(size).collect::<HashSet<_>>().len() > 1, "{operator}");
            }
        }
    }

    #[test]
    fn inputs_differ_by_rank_index_and_round() {
        let mut seen = HashSet::new();
        for (round, rank, index) in (0..4096).map(|n| (n as u64 % 16, n / 16 % 16, n / 256)) {
            let pattern = Pattern { round, ranks: 16, operator: Operator::Sum };
            assert!(seen.insert(u64::input(&pattern, rank, index)));
        }
    }
}
