//! What each operator does to two elements, written without branches so that it vectorises.
//!
//! Processors differ in which NaN an operation gives, so every NaN that is made is the same one.

use bytemuck::{Pod, Zeroable};
use half::{bf16, f16};

/// Every bit pattern is a value.
pub(super) trait Arithmetic: Pod {
    fn sum(self, right: Self) -> Self;
    fn product(self, right: Self) -> Self;
}

pub(super) trait Ordered: Pod {
    fn least(self, right: Self) -> Self;
    fn greatest(self, right: Self) -> Self;
}

pub(super) trait Float: Arithmetic {
    fn divided(self, by: u32) -> Self;
}

/// Signed integers wrap to the same bits, so these serve them too.
pub(super) trait Bits: Arithmetic + PartialEq + From<bool> {}

macro_rules! integers {
    ($($unsigned:ty, $signed:ty;)*) => {$(
        impl Bits for $unsigned {}

        impl Arithmetic for $unsigned {
            #[inline(always)]
            fn sum(self, right: Self) -> Self {
                self.wrapping_add(right)
            }

            #[inline(always)]
            fn product(self, right: Self) -> Self {
                self.wrapping_mul(right)
            }
        }

        integers!(@ordered $unsigned);
        integers!(@ordered $signed);
    )*};
    (@ordered $type:ty) => {
        impl Ordered for $type {
            #[inline(always)]
            fn least(self, right: Self) -> Self {
                self.min(right)
            }

            #[inline(always)]
            fn greatest(self, right: Self) -> Self {
                self.max(right)
            }
        }
    };
}
integers!(u8, i8; u16, i16; u32, i32; u64, i64; u128, i128;);

macro_rules! tidy {
    ($value:expr) => {{
        let value = $value;
        if value.is_nan() { Self::NAN } else { value }
    }};
}

// Min and max pick twice, with the sides swapped. The picks differ only for NaN and for the two
// zeros, where merging their bits makes −0 the lesser.
macro_rules! floats {
    ($($type:ty)*) => {$(
        impl Arithmetic for $type {
            #[inline(always)]
            fn sum(self, right: Self) -> Self {
                tidy!(self + right)
            }

            #[inline(always)]
            fn product(self, right: Self) -> Self {
                tidy!(self * right)
            }
        }

        impl Float for $type {
            #[inline(always)]
            fn divided(self, by: u32) -> Self {
                tidy!(self / by as Self)
            }
        }

        impl Ordered for $type {
            #[inline(always)]
            fn least(self, right: Self) -> Self {
                let one = if self < right { self } else { right };
                let other = if right < self { right } else { self };
                let merged = Self::from_bits(one.to_bits() | other.to_bits());
                if self.is_nan() | right.is_nan() { Self::NAN } else { merged }
            }

            #[inline(always)]
            fn greatest(self, right: Self) -> Self {
                let one = if self > right { self } else { right };
                let other = if right > self { right } else { self };
                let merged = Self::from_bits(one.to_bits() & other.to_bits());
                if self.is_nan() | right.is_nan() { Self::NAN } else { merged }
            }
        }
    )*};
}
floats!(f32 f64);

// Each operation is done in `f32`, and rounded to the nearest half, ties to even.
macro_rules! halves {
    ($($type:ty)*) => {$(
        impl Arithmetic for $type {
            halves!(@through_f32 sum);
            halves!(@through_f32 product);
        }

        impl Ordered for $type {
            halves!(@through_f32 least);
            halves!(@through_f32 greatest);
        }

        impl Float for $type {
            #[inline(always)]
            fn divided(self, by: u32) -> Self {
                Self::from_f32(self.to_f32().divided(by))
            }
        }
    )*};
    (@through_f32 $name:ident) => {
        #[inline(always)]
        fn $name(self, right: Self) -> Self {
            Self::from_f32(self.to_f32().$name(right.to_f32()))
        }
    };
}
halves!(f16 bf16);

/// The textbook formula, with no fused operation and no rescue of infinities.
#[inline(always)]
pub(super) fn complex_product<T>([a, b]: [T; 2], [c, d]: [T; 2]) -> [T; 2]
where
    T: Arithmetic + std::ops::Neg<Output = T>,
{
    [a.product(c).sum(-b.product(d)), a.product(d).sum(b.product(c))]
}

#[inline(always)]
pub(super) fn is_true<T: Bits>(value: T) -> bool {
    value != Zeroable::zeroed()
}
