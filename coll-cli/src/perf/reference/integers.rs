//! Integers, which wrap, so that their inputs need only keep the result from being a constant.

use coll::raw::Operator::{self, *};

use super::{Element, Pattern, scramble};

/// Any number of its low bits are a good input.
#[inline]
fn wide_input(pattern: &Pattern, rank: usize, index: usize) -> u128 {
    let bits = pattern.bits(rank, index);
    let value = u128::from(scramble(bits)) << 64 | u128::from(bits);
    // Every reduction has rank 0 in it, and where it has no other, the value is only copied.
    let truth = || if rank == 0 { 1 } else { value | 1 << (bits >> 61) };
    match pattern.operator {
        // Even factors would soon wrap a product to zero, which hides everything.
        Product => value | 1,
        // With these, too many ranks would drown each other out.
        And if !pattern.has_turn(rank, index, 2) => truth(),
        BitAnd if !pattern.has_turn(rank, index, 2) => u128::MAX,
        Or | BitOr if !pattern.has_turn(rank, index, 2) => 0,
        And | Or | Xor => truth() * u128::from(bits >> 60 & 1),
        _ => value,
    }
}

macro_rules! integers {
    ($($type:ty)*) => {$(
        impl Element for $type {
            fn input(pattern: &Pattern, rank: usize, index: usize) -> Self {
                wide_input(pattern, rank, index) as Self
            }

            fn combine(self, right: Self, operator: Operator) -> Self {
                match operator {
                    Sum => self.wrapping_add(right),
                    Product => self.wrapping_mul(right),
                    Min => self.min(right),
                    Max => self.max(right),
                    And => Self::from(self != 0 && right != 0),
                    Or => Self::from(self != 0 || right != 0),
                    Xor => Self::from((self != 0) != (right != 0)),
                    BitAnd => self & right,
                    BitOr => self | right,
                    BitXor => self ^ right,
                    _ => unreachable!("there is no {operator} of integers"),
                }
            }
        }
    )*};
}
integers!(i8 i16 i32 i64 i128 u8 u16 u32 u64 u128);
