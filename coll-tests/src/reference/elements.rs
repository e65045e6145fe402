//! For each type, the values that ranks put in, and what the operators do to two of them.

use bytemuck::Pod;
use coll_core::Operator;
use half::{bf16, f16};

/// No more factors than this differ from ±1 in a product that must be exact.
const FACTORS: usize = 12;

/// What a value is drawn from, and for.
#[derive(Clone, Copy)]
pub(super) struct Draw {
    pub(super) bits: u64,
    pub(super) operator: Operator,
    pub(super) index: usize,
    pub(super) rank: usize,
    pub(super) ranks: usize,
    /// The result must be the same in any order.
    pub(super) is_exact: bool,
}

pub(super) trait Element: Pod {
    /// A value with which every rank's part can show in the result.
    fn draw(draw: Draw) -> Self;
    fn apply(self, operator: Operator, right: Self) -> Self;
    fn divided(self, _: usize) -> Self {
        panic!("an integer has no average")
    }
}

macro_rules! integers {
    ($($type:ty)*) => {$(
        impl Element for $type {
            fn draw(Draw { bits, operator, ranks, .. }: Draw) -> Self {
                let wide = (u128::from(bits.rotate_left(17)) << 64 | u128::from(bits)) as Self;
                let bit: Self = 1 << (bits as u32 % Self::BITS);
                let once_in = |times: usize| (bits >> 32).is_multiple_of(times as u64);
                match operator {
                    // A product of even numbers soon wraps to zero.
                    Operator::Product => wide | 1,
                    Operator::And => if once_in(ranks + 1) { 0 } else { bit },
                    Operator::Or => if once_in(ranks + 1) { bit } else { 0 },
                    Operator::Xor => if once_in(2) { bit } else { 0 },
                    Operator::BitAnd => !bit,
                    Operator::BitOr => bit,
                    _ => wide,
                }
            }

            fn apply(self, operator: Operator, right: Self) -> Self {
                match operator {
                    Operator::Sum => self.wrapping_add(right),
                    Operator::Product => self.wrapping_mul(right),
                    Operator::Min => self.min(right),
                    Operator::Max => self.max(right),
                    Operator::And => (self != 0 && right != 0).into(),
                    Operator::Or => (self != 0 || right != 0).into(),
                    Operator::Xor => ((self != 0) != (right != 0)).into(),
                    Operator::BitAnd => self & right,
                    Operator::BitOr => self | right,
                    Operator::BitXor => self ^ right,
                    other => panic!("the reference lacks the operator {other} on integers"),
                }
            }
        }
    )*};
}
integers!(i8 i16 i32 i64 i128 u8 u16 u32 u64 u128);

/// A value for a float with `digits` bits of precision.
fn float(draw: Draw, digits: u32) -> f64 {
    let Draw { bits, operator, index, rank, ranks, is_exact } = draw;
    let sign = if bits >> 63 == 0 { 1.0 } else { -1.0 };
    // Full mantissas of mixed size and sign, so that another order rounds differently.
    let full = |exponent: u64| f64::from_bits(bits & !(0x7FF << 52) | exponent << 52);
    match (operator, is_exact) {
        (Operator::Product, true) if rank < FACTORS => sign * [0.5, 2.0][bits as usize % 2],
        (Operator::Product, true) => sign,
        (Operator::Product, false) => full(1022 + (bits >> 52 & 1)),
        // Whole numbers, whose sizes add up to no more than the type counts exactly.
        (Operator::Sum | Operator::Average, true) => match (1_u64 << digits) / ranks as u64 {
            0 if (index + rank).is_multiple_of(ranks.div_ceil(1 << digits)) => sign,
            0 => 0.0,
            most => sign * (1 + bits % most) as f64,
        },
        _ => full(1019 + (bits >> 52 & 7)),
    }
}

macro_rules! floats {
    ($($type:ty: $narrow:expr),*) => {$(
        impl Element for $type {
            fn draw(draw: Draw) -> Self {
                $narrow(float(draw, Self::MANTISSA_DIGITS))
            }

            fn apply(self, operator: Operator, right: Self) -> Self {
                match operator {
                    Operator::Sum | Operator::Average => self + right,
                    Operator::Product => self * right,
                    Operator::Min => self.min(right),
                    Operator::Max => self.max(right),
                    other => panic!("the reference lacks the operator {other} on floats"),
                }
            }

            fn divided(self, by: usize) -> Self {
                $narrow(f64::from(self) / by as f64)
            }
        }
    )*};
}
floats!(f16: |wide| f16::from_f32(wide as f32), bf16: |wide| bf16::from_f32(wide as f32));
floats!(f32: |wide| wide as f32, f64: |wide| wide);

macro_rules! complex {
    ($($type:ty)*) => {$(
        impl Element for [$type; 2] {
            fn draw(draw: Draw) -> Self {
                if draw.is_exact && draw.operator == Operator::Product {
                    // No power of 2 + i has a part that is zero, whose sign the order would decide.
                    let start = if draw.rank < FACTORS { [2.0, 1.0] } else { [1.0, 0.0] };
                    return (0..draw.bits % 4).fold(start, |[re, im], _| [-im, re]);
                }
                [draw, Draw { bits: draw.bits.rotate_left(29), ..draw }].map(<$type>::draw)
            }

            fn apply(self, operator: Operator, [c, d]: Self) -> Self {
                let [a, b] = self;
                match operator {
                    Operator::Product => [a * c - b * d, a * d + b * c],
                    _ => [a + c, b + d],
                }
            }

            fn divided(self, by: usize) -> Self {
                self.map(|part| part.divided(by))
            }
        }
    )*};
}
complex!(f32 f64);
