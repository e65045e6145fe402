//! Floats and complex numbers, with inputs of which no partial result rounds or overflows.

use coll::raw::Operator::{self, *};
use coll::{Complex, bf16, f16};

use super::{Element, Pattern};

/// The bits that each rank's term of a sum has at least, beside its sign.
const LEAST_DIGITS: u32 = 3;

/// What a type can hold exactly.
#[derive(Clone, Copy)]
struct Format {
    digits: u32,
    /// Every finite value is below 2 to this power.
    max_exponent: u32,
}

impl Format {
    #[inline]
    fn input(self, pattern: &Pattern, rank: usize, index: usize) -> f64 {
        let bits = pattern.bits(rank, index);
        match pattern.operator {
            Sum | Average => {
                // In a team too large for the mantissa, the others add nothing.
                let terms = pattern.ranks.min(1 << (self.digits - LEAST_DIGITS).min(24));
                let term = integer(bits, self.digits - terms.next_power_of_two().ilog2());
                if pattern.has_turn(rank, index, terms) { term as f64 } else { 0.0 }
            }
            // One rank supplies the mantissa, and the others change only sign and exponent.
            Product if pattern.has_turn(rank, index, 1) => self.mantissa(bits),
            Product => self.scale(pattern, rank, index),
            _ => integer(bits, self.digits) as f64,
        }
    }

    /// Never zero.
    fn mantissa(self, bits: u64) -> f64 {
        (integer(bits, self.digits) | 1) as f64
    }

    /// A power of two, of either sign. Only as many ranks as the exponent has room for exceed 1.
    fn scale(self, pattern: &Pattern, rank: usize, index: usize) -> f64 {
        let room = (self.max_exponent - 1 - self.digits) as usize;
        let factors = match pattern.has_turn(rank, index, room) {
            true => [0.5, 2.0, -0.5, -2.0],
            false => [1.0, 1.0, -1.0, -1.0],
        };
        factors[pattern.bits(rank, index) as usize % factors.len()]
    }

    fn complex_input(self, pattern: &Pattern, rank: usize, index: usize) -> [f64; 2] {
        let halves = [2 * index, 2 * index + 1];
        match pattern.operator {
            // Every reduction has rank 0 in it, so no result has a zero, whose sign would depend
            // on the order. The others scale it, and turn it by right angles.
            Product if rank == 0 => halves.map(|index| self.mantissa(pattern.bits(rank, index))),
            Product if pattern.bits(rank, index) >> 63 == 0 => {
                [self.scale(pattern, rank, index), 0.0]
            }
            Product => [0.0, self.scale(pattern, rank, index)],
            _ => halves.map(|index| self.input(pattern, rank, index)),
        }
    }
}

/// At most 2 to the power of `digits`, of either sign.
fn integer(bits: u64, digits: u32) -> i64 {
    bits as i64 >> (63 - digits)
}

macro_rules! format_of {
    ($type:ty) => {
        Format { digits: <$type>::MANTISSA_DIGITS, max_exponent: <$type>::MAX_EXP as u32 }
    };
}

// Each has the type that it is divided in, and the way back from that.
macro_rules! floats {
    ($($type:ty: $wide:ty, $narrow:expr;)*) => {$(
        impl Element for $type {
            fn input(pattern: &Pattern, rank: usize, index: usize) -> Self {
                $narrow(format_of!($type).input(pattern, rank, index) as $wide)
            }

            fn combine(self, right: Self, operator: Operator) -> Self {
                match operator {
                    Sum | Average => self + right,
                    Product => self * right,
                    Min => self.min(right),
                    Max => self.max(right),
                    _ => unreachable!("there is no {operator} of floats"),
                }
            }

            fn divided(self, by: usize) -> Self {
                $narrow(<$wide>::from(self) / by as $wide)
            }
        }
    )*};
}
floats! {
    f16: f32, f16::from_f32;
    bf16: f32, bf16::from_f32;
    f32: f32, f32::from;
    f64: f64, f64::from;
}

macro_rules! complex {
    ($($type:ty)*) => {$(
        impl Element for Complex<$type> {
            fn input(pattern: &Pattern, rank: usize, index: usize) -> Self {
                let [real, imaginary] = format_of!($type).complex_input(pattern, rank, index);
                Self::new(real as $type, imaginary as $type)
            }

            fn combine(self, right: Self, operator: Operator) -> Self {
                if operator == Product { self * right } else { self + right }
            }

            fn divided(self, by: usize) -> Self {
                self.unscale(by as $type)
            }
        }
    )*};
}
complex!(f32 f64);
