//! Inputs whose reduction is exact in any order, and the naive operators that give it.

use std::fmt::Debug;

use bytemuck::Pod;
use coll::raw::Operator;

/// In a product of floats, how many ranks scale an element. The powers of two that they contribute,
/// times a full mantissa, stay far inside the range of `f32`.
const SCALING_RANKS: usize = 64;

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
}

/// The output function of the SplitMix64 generator.
fn scramble(x: u64) -> u64 {
    let x = x.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let x = (x ^ x >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let x = (x ^ x >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ x >> 31
}

pub(super) trait Element: Pod + Debug {
    /// Element `index` of `rank`'s input.
    fn input(pattern: &Pattern, rank: usize, index: usize) -> Self;

    /// `None` for an operator that has no reference here.
    fn reference(operator: Operator) -> Option<fn(Self, Self) -> Self>;
}

macro_rules! integers {
    ($($type:ty)*) => {$(
        impl Element for $type {
            fn input(pattern: &Pattern, rank: usize, index: usize) -> Self {
                let bits = pattern.bits(rank, index);
                let value = (u128::from(scramble(bits)) << 64 | u128::from(bits)) as Self;
                // Even factors would soon wrap a product to zero, which hides everything.
                value | Self::from(pattern.operator == Operator::Product)
            }

            fn reference(operator: Operator) -> Option<fn(Self, Self) -> Self> {
                match operator {
                    Operator::Sum => Some(Self::wrapping_add),
                    Operator::Product => Some(Self::wrapping_mul),
                    Operator::Min => Some(Ord::min),
                    Operator::Max => Some(Ord::max),
                    _ => None,
                }
            }
        }
    )*};
}

macro_rules! floats {
    ($($type:ty)*) => {$(
        impl Element for $type {
            fn input(pattern: &Pattern, rank: usize, index: usize) -> Self {
                exact_float(pattern, rank, index, Self::MANTISSA_DIGITS) as Self
            }

            fn reference(operator: Operator) -> Option<fn(Self, Self) -> Self> {
                match operator {
                    Operator::Sum => Some(|a, b| a + b),
                    Operator::Product => Some(|a, b| a * b),
                    Operator::Min => Some(Self::min),
                    Operator::Max => Some(Self::max),
                    _ => None,
                }
            }
        }
    )*};
}

integers!(i8 i16 i32 i64 i128 u8 u16 u32 u64 u128);
floats!(f32 f64);

/// A value of which no partial result needs more than `digits` bits of mantissa.
fn exact_float(pattern: &Pattern, rank: usize, index: usize, digits: u32) -> f64 {
    let bits = pattern.bits(rank, index);
    let signed_integer = |digits: u32| bits as i64 >> (63 - digits);
    if pattern.operator != Operator::Product {
        return signed_integer(digits - pattern.ranks.next_power_of_two().ilog2()) as f64;
    }
    // The ranks take turns to supply the mantissa, and the others change only sign and exponent.
    let factors = match (rank + index + pattern.round as usize) % pattern.ranks {
        0 => return (signed_integer(digits) | 1) as f64,
        1..SCALING_RANKS => [0.5, 2.0, -0.5, -2.0],
        _ => [1.0, 1.0, -1.0, -1.0],
    };
    factors[bits as usize % factors.len()]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sums_and_products_of_floats_round_in_no_order() {
        for ranks in [1, 2, 3, 64, 65, 4096] {
            for operator in [Operator::Sum, Operator::Product] {
                let pattern = Pattern { round: 7, ranks, operator };
                let narrow = f32::reference(operator).unwrap();
                let wide = f64::reference(operator).unwrap();
                for index in 0..100 {
                    let mut inputs: Vec<_> =
                        (0..ranks).map(|rank| f32::input(&pattern, rank, index)).collect();
                    let exact = inputs.iter().map(|&x| f64::from(x)).reduce(wide);
                    // The largest first is the order most likely to overflow or round.
                    inputs.sort_by(|a, b| b.total_cmp(a));
                    assert_eq!(inputs.into_iter().reduce(narrow).map(f64::from), exact);
                }
            }
        }
    }

    #[test]
    fn inputs_differ_by_rank_index_and_round() {
        let mut seen = std::collections::HashSet::new();
        for (round, rank, index) in (0..4096).map(|n| (n as u64 % 16, n / 16 % 16, n / 256)) {
            let pattern = Pattern { round, ranks: 16, operator: Operator::Sum };
            assert!(seen.insert(u64::input(&pattern, rank, index)));
        }
    }
}
