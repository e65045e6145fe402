//! Half precision to `f32` and back without branches, so that loops over it vectorise. The `half`
//! crate's conversions branch, or call out for each element.

use half::{bf16, f16};

pub(super) trait Half: Sized {
    fn widen(self) -> f32;
    /// Rounds to the nearest, ties to even. The only NaN that it takes is `f32::NAN`.
    fn narrow(value: f32) -> Self;
}

/// Drops the last `bits`, rounding to the nearest, ties to even.
#[inline(always)]
fn rounded(value: u32, bits: u32) -> u32 {
    value.wrapping_add((1 << (bits - 1)) - 1 + (value >> bits & 1)) >> bits
}

impl Half for bf16 {
    #[inline(always)]
    fn widen(self) -> f32 {
        f32::from_bits(u32::from(self.to_bits()) << 16)
    }

    #[inline(always)]
    fn narrow(value: f32) -> Self {
        Self::from_bits(rounded(value.to_bits(), 16) as u16)
    }
}

/// The fraction bits that `f32` has and `f16` lacks.
const FINER: u32 = 13;
/// The difference of their exponents' biases, in the place of an `f32`'s exponent.
const REBIAS: u32 = (127 - 15) << 23;
const INFINITY: u32 = f16::INFINITY.to_bits() as u32;
const LEAST_NORMAL: u32 = f16::MIN_POSITIVE.to_bits() as u32;
/// The last bit of this `f32` is worth as much as that of a subnormal `f16`. Going by way of it
/// makes no subnormal `f32`, which a program may have told the processor to flush.
const ANCHOR: f32 = 0.5;

impl Half for f16 {
    #[inline(always)]
    fn widen(self) -> f32 {
        let (sign, size) = (u32::from(self.to_bits() & 0x8000), u32::from(self.to_bits() & 0x7FFF));
        let subnormal = (f32::from_bits(ANCHOR.to_bits() | size) - ANCHOR).to_bits();
        let normal = (size << FINER) + if size >= INFINITY { 2 * REBIAS } else { REBIAS };
        f32::from_bits(sign << 16 | if size < LEAST_NORMAL { subnormal } else { normal })
    }

    #[inline(always)]
    fn narrow(value: f32) -> Self {
        let (sign, size) = (value.to_bits() >> 16 & 0x8000, value.abs().to_bits());
        let subnormal = (value.abs() + ANCHOR).to_bits().wrapping_sub(ANCHOR.to_bits());
        let normal = rounded(size.wrapping_sub(REBIAS), FINER).min(INFINITY);
        let size = if size < (LEAST_NORMAL << FINER) + REBIAS { subnormal } else { normal };
        let nan = u32::from(value.is_nan()) * u32::from(Self::NAN.to_bits());
        Self::from_bits((sign | size | nan) as u16)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every half, and the `f32`s at and beside it and halfway to the next.
    macro_rules! check {
        ($type:ty) => {
            for bits in 0..=u16::MAX {
                let (half, next) =
                    (<$type>::from_bits(bits), <$type>::from_bits(bits.wrapping_add(1)));
                if half.is_nan() {
                    assert!(half.widen().is_nan());
                    continue;
                }
                assert_eq!(half.widen().to_bits(), half.to_f32().to_bits());
                let (exact, tie) = (half.to_f32(), (half.to_f64().midpoint(next.to_f64())) as f32);
                for value in [exact, tie, exact * 1.0004, exact * 3.0] {
                    for value in [value.next_down(), value, value.next_up()] {
                        let value = if value.is_nan() { f32::NAN } else { value };
                        let expected = <$type>::from_f32(value).to_bits();
                        assert_eq!(<$type>::narrow(value).to_bits(), expected, "{value:e}");
                    }
                }
            }
        };
    }

    #[test]
    fn conversions_agree_with_the_half_crate_on_every_value_and_tie() {
        check!(f16);
        check!(bf16);
    }
}
