//! Each rank's data as a function of the seed, and their reduction.

use std::ops::Range;

use bytemuck::{bytes_of, cast_slice};
use coll_core::{Datatype, Operator};
use half::{bf16, f16};

use super::elements::{Draw, Element};
use super::user::{Bytes, Matrix};
use super::{Case, User};

/// Scrambles a word, one to one.
pub(super) fn mix(word: u64) -> u64 {
    let word = (word ^ word >> 32).wrapping_add(1).wrapping_mul(0xD6E8_FEB8_6659_FD93);
    let word = (word ^ word >> 32).wrapping_mul(0xD6E8_FEB8_6659_FD93);
    word ^ word >> 32
}

/// One block of every rank's input.
pub(super) struct Block<'a> {
    pub(super) case: &'a Case,
    pub(super) ranks: usize,
    /// Its number in the input.
    pub(super) nth: usize,
    pub(super) len: usize,
}

impl Block<'_> {
    /// What `rank` has in it.
    pub(super) fn of(&self, rank: usize) -> Vec<u8> {
        if self.case.collective.reduces() {
            return self.reduced(rank..rank + 1);
        }
        let (stream, bytes) = (self.stream(rank), self.len * self.case.element_size());
        let word = |nth| mix(stream.wrapping_add(nth as u64));
        cast_slice(&(0..bytes.div_ceil(8)).map(word).collect::<Vec<_>>())[..bytes].to_vec()
    }

    /// The reduction of what the ranks in `among` have in it.
    pub(super) fn reduced(&self, among: Range<usize>) -> Vec<u8> {
        macro_rules! real {
            ($type:ty) => {
                if self.case.has_locations() {
                    Self::located::<$type>
                } else {
                    Self::plain::<$type>
                }
            };
        }
        let typed = match (self.case.user, self.case.datatype) {
            (Some(User::Commutative), _) => Self::plain::<Bytes>,
            (Some(User::InRankOrder), _) => Self::plain::<Matrix>,
            (_, Datatype::I8) => real!(i8),
            (_, Datatype::I16) => real!(i16),
            (_, Datatype::I32) => real!(i32),
            (_, Datatype::I64) => real!(i64),
            (_, Datatype::I128) => real!(i128),
            (_, Datatype::U8 | Datatype::Bool) => real!(u8),
            (_, Datatype::U16) => real!(u16),
            (_, Datatype::U32) => real!(u32),
            (_, Datatype::U64) => real!(u64),
            (_, Datatype::U128) => real!(u128),
            (_, Datatype::F16) => real!(f16),
            (_, Datatype::Bf16) => real!(bf16),
            (_, Datatype::F32) => real!(f32),
            (_, Datatype::F64) => real!(f64),
            (_, Datatype::ComplexF32) => Self::plain::<[f32; 2]>,
            (_, Datatype::ComplexF64) => Self::plain::<[f64; 2]>,
            (_, other) => panic!("the reference lacks the type {other}"),
        };
        typed(self, &among)
    }

    fn stream(&self, rank: usize) -> u64 {
        mix(mix(mix(self.case.seed) ^ rank as u64) ^ self.nth as u64)
    }

    fn draws(&self, rank: usize) -> impl Iterator<Item = Draw> + use<> {
        let (stream, ranks, Case { operator, is_exact, .. }) =
            (self.stream(rank), self.ranks, *self.case);
        (0..self.len).map(move |index| {
            let bits = mix(stream.wrapping_add(index as u64));
            Draw { bits, operator, index, rank, ranks, is_exact }
        })
    }

    fn plain<T: Element>(&self, among: &Range<usize>) -> Vec<u8> {
        let (leaf, operator) = (|rank| self.draws(rank).map(T::draw).collect(), self.case.operator);
        let mut values = tree(0..self.ranks, among, &leaf, &|a: T, b| a.apply(operator, b));
        if operator == Operator::Average && self.case.user.is_none() && among.len() > 1 {
            values.iter_mut().for_each(|sum| *sum = sum.divided(among.len()));
        }
        cast_slice(&values).to_vec()
    }

    /// Values that often tie, with locations of either sign.
    fn located<T: Element + PartialOrd>(&self, among: &Range<usize>) -> Vec<u8> {
        let pair = |draw: Draw| {
            let bits = mix(self.case.seed ^ mix(3 * draw.index as u64 + draw.bits % 3));
            (T::draw(Draw { bits, ..draw }), (draw.bits >> 32) as i32)
        };
        let best = |a: (T, i32), b: (T, i32)| match self.case.operator {
            _ if a.0 == b.0 => (a.0, a.1.min(b.1)),
            Operator::MinLocation if a.0 < b.0 => a,
            Operator::MaxLocation if a.0 > b.0 => a,
            _ => b,
        };
        let pairs = tree(0..self.ranks, among, &|rank| self.draws(rank).map(pair).collect(), &best);
        let size = self.case.element_size();
        let mut bytes = vec![0; self.len * size];
        for (element, (value, location)) in bytes.chunks_mut(size).zip(pairs) {
            element[..size_of::<T>()].copy_from_slice(bytes_of(&value));
            element[size / 2..][..4].copy_from_slice(bytes_of(&location));
        }
        bytes
    }
}

/// The canonical order: the lower ⌈n/2⌉ ranks of a node on the left, the other ⌊n/2⌋ on the right,
/// and those that are not in `among` left out.
fn tree<T: Copy>(
    node: Range<usize>,
    among: &Range<usize>,
    leaf: &dyn Fn(usize) -> Vec<T>,
    apply: &impl Fn(T, T) -> T,
) -> Vec<T> {
    let middle = node.end - node.len() / 2;
    let half = |ranks| tree(ranks, among, leaf, apply);
    if node.len() == 1 {
        leaf(node.start)
    } else if among.end <= middle {
        half(node.start..middle)
    } else if among.start >= middle {
        half(middle..node.end)
    } else {
        let mut left = half(node.start..middle);
        left.iter_mut().zip(half(middle..node.end)).for_each(|(a, b)| *a = apply(*a, b));
        left
    }
}

#[cfg(test)]
mod tests {
    use bytemuck::pod_read_unaligned;
    use coll_core::Collective;

    use super::*;

    fn read<T: Element>(bytes: Vec<u8>) -> Vec<T> {
        bytes.chunks(size_of::<T>()).map(pod_read_unaligned).collect()
    }

    #[test]
    fn a_float_sum_follows_the_canonical_tree_and_no_other_order() {
        let case = Case::new(Collective::Allreduce).elements(64, Datatype::F32);
        let block = Block { case: &case, ranks: 5, nth: 0, len: 64 };
        let [a, b, c, d, e] = [0, 1, 2, 3, 4].map(|rank| read::<f32>(block.of(rank)));
        let each = |sum: &dyn Fn(usize) -> f32| (0..64).map(sum).collect::<Vec<_>>();
        let result = read::<f32>(block.reduced(0..5));
        assert_eq!(result, each(&|i| ((a[i] + b[i]) + c[i]) + (d[i] + e[i])));
        assert_ne!(result, each(&|i| a[i] + b[i] + c[i] + d[i] + e[i]));
        assert_ne!(result, each(&|i| (a[i] + b[i]) + (c[i] + (d[i] + e[i]))));
        assert_eq!(read::<f32>(block.reduced(0..4)), each(&|i| a[i] + b[i] + c[i] + d[i]));
    }

    #[test]
    fn exact_data_give_the_same_bits_backwards() {
        fn check<T: Element>(datatype: Datatype) {
            for operator in [Operator::Sum, Operator::Product] {
                for ranks in [3, 16, 600] {
                    let case = Case::new(Collective::Allreduce).elements(40, datatype);
                    let case = case.operator(operator).exact(true);
                    let block = Block { case: &case, ranks, nth: 0, len: 40 };
                    let inputs = (0..ranks).rev().map(|rank| read::<T>(block.of(rank)));
                    let backwards = inputs.reduce(|a, b| {
                        a.into_iter().zip(b).map(|(a, b)| a.apply(operator, b)).collect()
                    });
                    let bytes: Vec<u8> = cast_slice(&backwards.unwrap()).to_vec();
                    assert_eq!(bytes, block.reduced(0..ranks), "{ranks} ranks, {case:?}");
                }
            }
        }
        check::<f16>(Datatype::F16);
        check::<bf16>(Datatype::Bf16);
        check::<f32>(Datatype::F32);
        check::<f64>(Datatype::F64);
        check::<[f32; 2]>(Datatype::ComplexF32);
    }
}
