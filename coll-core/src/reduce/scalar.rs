//! What each operator does to two elements, written without branches so that it vectorises.
//!
//! Processors differ in which NaN an operation gives, so every NaN that is made is the same one.

use std::marker::PhantomData;
use std::ops::{Mul, Neg};

use bytemuck::{Pod, Zeroable};
use half::{bf16, f16};

use super::halves::Half;

/// One operator on one type, for one pair of elements.
pub(super) trait Pairwise {
    type Element: Pod;
    fn apply(left: Self::Element, right: Self::Element) -> Self::Element;
}

macro_rules! pairwise {
    ($($name:ident<$type:ident: $bound:path> on $element:ty = $body:expr;)*) => {$(
        pub(super) struct $name<$type>(PhantomData<$type>);

        impl<$type: Pod + $bound> Pairwise for $name<$type> {
            type Element = $element;

            #[inline(always)]
            fn apply(left: $element, right: $element) -> $element {
                ($body)(left, right)
            }
        }
    )*};
}

/// A float that complex numbers are made of.
pub(super) trait Component: Arithmetic + Neg<Output = Self> + Mul<Output = Self> {}
impl Component for f32 {}
impl Component for f64 {}

pairwise! {
    Sum<T: Arithmetic> on T = T::sum;
    Product<T: Arithmetic> on T = T::product;
    ComplexProduct<T: Component> on [T; 2] = complex_product;
    Least<T: Ordered> on T = T::least;
    Greatest<T: Ordered> on T = T::greatest;
    And<T: Bits> on T = |a: T, b: T| T::from(is_true(a) & is_true(b));
    Or<T: Bits> on T = |a: T, b: T| T::from(is_true(a) | is_true(b));
    Xor<T: Bits> on T = |a: T, b: T| T::from(is_true(a) ^ is_true(b));
    BitAnd<T: std::ops::BitAnd<Output = T>> on T = T::bitand;
    BitOr<T: std::ops::BitOr<Output = T>> on T = T::bitor;
    BitXor<T: std::ops::BitXor<Output = T>> on T = T::bitxor;
}

/// Every bit pattern is a value.
pub(super) trait Arithmetic: Pod {
    fn sum(self, right: Self) -> Self;
    fn product(self, right: Self) -> Self;
}

pub(super) trait Ordered: Pod {
    /// An integer as wide as the value or an `i32`, whichever is wider.
    type Field: Pod + Default + Eq + From<u32>;

    /// The value's bytes, and zeros after them.
    #[inline(always)]
    fn field(self) -> Self::Field {
        const { assert!(size_of::<Self>() <= size_of::<Self::Field>()) };
        let mut field = Self::Field::default();
        // SAFETY: the field is at least as wide as the value, and any bits are valid for it.
        unsafe { (&raw mut field).cast::<Self>().write_unaligned(self) };
        field
    }

    fn least(self, right: Self) -> Self;
    fn greatest(self, right: Self) -> Self;
}

pub(super) trait Float: Arithmetic {
    fn divided(self, by: u32) -> Self;
}

/// Signed integers wrap to the same bits, so these serve them too.
pub(super) trait Bits: Arithmetic + PartialEq + From<bool> {}

macro_rules! integers {
    ($($unsigned:ty, $signed:ty, $field:ty;)*) => {$(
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

        integers!(@ordered $unsigned, $field);
        integers!(@ordered $signed, $field);
    )*};
    (@ordered $type:ty, $field:ty) => {
        impl Ordered for $type {
            type Field = $field;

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
integers!(u8, i8, u32; u16, i16, u32; u32, i32, u32; u64, i64, u64; u128, i128, u128;);

macro_rules! tidy {
    ($value:expr) => {{
        let value = $value;
        if value.is_nan() { Self::NAN } else { value }
    }};
}

// Min and max pick twice, with the sides swapped. The picks differ only for NaN and for the two
// zeros, where merging their bits makes −0 the lesser.
macro_rules! floats {
    ($($type:ty, $field:ty;)*) => {$(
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
            type Field = $field;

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
floats!(f32, u32; f64, u64;);

/// Turns a half's bits into an integer that sorts as the half does, with −0 below +0, and back.
#[inline(always)]
fn in_order(bits: i16) -> i16 {
    bits ^ (bits >> 15 & i16::MAX)
}

// Arithmetic is done in `f32`, and rounded to the nearest half, ties to even.
macro_rules! halves {
    ($($type:ty)*) => {$(
        impl Arithmetic for $type {
            halves!(@through_f32 sum);
            halves!(@through_f32 product);
        }

        impl Ordered for $type {
            type Field = u32;

            halves!(@by_bits least, min);
            halves!(@by_bits greatest, max);
        }

        impl Float for $type {
            #[inline(always)]
            fn divided(self, by: u32) -> Self {
                Self::narrow(self.widen().divided(by))
            }
        }
    )*};
    (@through_f32 $name:ident) => {
        #[inline(always)]
        fn $name(self, right: Self) -> Self {
            Self::narrow(self.widen().$name(right.widen()))
        }
    };
    (@by_bits $name:ident, $pick:ident) => {
        #[inline(always)]
        fn $name(self, right: Self) -> Self {
            let (a, b) = (self.to_bits() as i16, right.to_bits() as i16);
            let is_nan = (a & i16::MAX).max(b & i16::MAX) > Self::INFINITY.to_bits() as i16;
            let picked = in_order(in_order(a).$pick(in_order(b))) as u16;
            Self::from_bits(if is_nan { Self::NAN.to_bits() } else { picked })
        }
    };
}
halves!(f16 bf16);

/// The textbook formula, with no fused operation and no rescue of infinities.
#[inline(always)]
fn complex_product<T: Component>([a, b]: [T; 2], [c, d]: [T; 2]) -> [T; 2] {
    [(a * c).sum(-(b * d)), (a * d).sum(b * c)]
}

#[inline(always)]
fn is_true<T: Bits>(value: T) -> bool {
    value != Zeroable::zeroed()
}
