//! Each rank's data as a function of the seed, and their reduction.

use std::ops::Range;

use bytemuck::Pod;
use coll_core::{Datatype, Operator};

use super::Case;

/// Scrambles a word, one to one.
pub(super) fn mix(word: u64) -> u64 {
    let word = (word ^ word >> 32).wrapping_add(1).wrapping_mul(0xD6E8_FEB8_6659_FD93);
    let word = (word ^ word >> 32).wrapping_mul(0xD6E8_FEB8_6659_FD93);
    word ^ word >> 32
}

/// These elements of `rank`'s input.
pub(super) fn contribution(case: &Case, rank: usize, elements: Range<usize>) -> Vec<u8> {
    reduction(case, rank..rank + 1, elements)
}

/// These elements of the reduction of the inputs of `ranks`.
pub(super) fn reduction(case: &Case, ranks: Range<usize>, elements: Range<usize>) -> Vec<u8> {
    let typed = match case.datatype {
        Datatype::I8 => bytes::<i8>,
        Datatype::I16 => bytes::<i16>,
        Datatype::I32 => bytes::<i32>,
        Datatype::I64 => bytes::<i64>,
        Datatype::I128 => bytes::<i128>,
        Datatype::U8 => bytes::<u8>,
        Datatype::U16 => bytes::<u16>,
        Datatype::U32 => bytes::<u32>,
        Datatype::U64 => bytes::<u64>,
        Datatype::U128 => bytes::<u128>,
        Datatype::F32 => bytes::<f32>,
        Datatype::F64 => bytes::<f64>,
        other => panic!("the reference lacks the type {other}"),
    };
    typed(case, ranks, elements)
}

fn bytes<T: Element>(case: &Case, ranks: Range<usize>, elements: Range<usize>) -> Vec<u8> {
    bytemuck::cast_slice(&tree::<T>(case, ranks, elements)).to_vec()
}

/// The canonical order: the lower ⌈n/2⌉ ranks on the left, the other ⌊n/2⌋ on the right.
fn tree<T: Element>(case: &Case, ranks: Range<usize>, elements: Range<usize>) -> Vec<T> {
    if ranks.len() == 1 {
        let stream = mix(mix(case.seed) ^ ranks.start as u64);
        let draw = |index| T::draw(mix(stream.wrapping_add(index as u64)), case.operator);
        return elements.map(draw).collect();
    }
    let middle = ranks.end - ranks.len() / 2;
    let mut left = tree::<T>(case, ranks.start..middle, elements.clone());
    for (left, right) in left.iter_mut().zip(tree::<T>(case, middle..ranks.end, elements)) {
        *left = left.apply(case.operator, right);
    }
    left
}

trait Element: Pod {
    /// A value with which every rank's part shows in the result.
    fn draw(bits: u64, operator: Operator) -> Self;
    fn apply(self, operator: Operator, right: Self) -> Self;
}

macro_rules! integers {
    ($($type:ty)*) => {$(
        impl Element for $type {
            fn draw(bits: u64, operator: Operator) -> Self {
                let wide = u128::from(bits.rotate_left(17)) << 64 | u128::from(bits);
                // A product of even numbers soon wraps to zero.
                (wide | u128::from(operator == Operator::Product)) as Self
            }

            fn apply(self, operator: Operator, right: Self) -> Self {
                match operator {
                    Operator::Sum => self.wrapping_add(right),
                    Operator::Product => self.wrapping_mul(right),
                    Operator::Min => self.min(right),
                    Operator::Max => self.max(right),
                    other => panic!("the reference lacks the operator {other}"),
                }
            }
        }
    )*};
}
integers!(i8 i16 i32 i64 i128 u8 u16 u32 u64 u128);

macro_rules! floats {
    ($($type:ty)*) => {$(
        impl Element for $type {
            /// Full mantissas of mixed size and sign, so that another order rounds differently.
            fn draw(bits: u64, operator: Operator) -> Self {
                let exponent = match operator {
                    Operator::Product => 1022 + (bits >> 52 & 1),
                    _ => 1019 + (bits >> 52 & 7),
                };
                f64::from_bits(bits & !(0x7FF << 52) | exponent << 52) as Self
            }

            fn apply(self, operator: Operator, right: Self) -> Self {
                match operator {
                    Operator::Sum => self + right,
                    Operator::Product => self * right,
                    Operator::Min => self.min(right),
                    Operator::Max => self.max(right),
                    other => panic!("the reference lacks the operator {other}"),
                }
            }
        }
    )*};
}
floats!(f32 f64);

#[cfg(test)]
mod tests {
    use coll_core::Collective;

    use super::*;

    #[test]
    fn a_float_sum_follows_the_canonical_tree_and_no_other_order() {
        let case = Case::new(Collective::Allreduce).elements(64, Datatype::F32);
        let [a, b, c, d, e] = [0, 1, 2, 3, 4].map(|rank| tree::<f32>(&case, rank..rank + 1, 0..64));
        let each = |sum: &dyn Fn(usize) -> f32| (0..64).map(sum).collect::<Vec<_>>();
        let result = tree::<f32>(&case, 0..5, 0..64);
        assert_eq!(result, each(&|i| ((a[i] + b[i]) + c[i]) + (d[i] + e[i])));
        assert_ne!(result, each(&|i| a[i] + b[i] + c[i] + d[i] + e[i]));
        assert_ne!(result, each(&|i| (a[i] + b[i]) + (c[i] + (d[i] + e[i]))));
    }
}
