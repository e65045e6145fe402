//! What each operator does to two elements, written without branches so that it vectorises.

/// A type that the built-in operators apply to. Every bit pattern is a value.
pub(super) trait Scalar: bytemuck::Pod {
    fn sum(self, right: Self) -> Self;
    fn product(self, right: Self) -> Self;
    fn least(self, right: Self) -> Self;
    fn greatest(self, right: Self) -> Self;
}

macro_rules! integers {
    ($($type:ty)*) => {$(
        impl Scalar for $type {
            #[inline(always)]
            fn sum(self, right: Self) -> Self {
                self.wrapping_add(right)
            }

            #[inline(always)]
            fn product(self, right: Self) -> Self {
                self.wrapping_mul(right)
            }

            #[inline(always)]
            fn least(self, right: Self) -> Self {
                self.min(right)
            }

            #[inline(always)]
            fn greatest(self, right: Self) -> Self {
                self.max(right)
            }
        }
    )*};
}
integers!(i8 i16 i32 i64 i128 u8 u16 u32 u64 u128);

// Min and max pick twice, with the sides swapped. The picks differ only for NaN and for the two
// zeros, where merging their bits makes −0 the lesser.
macro_rules! floats {
    ($($type:ty)*) => {$(
        impl Scalar for $type {
            #[inline(always)]
            fn sum(self, right: Self) -> Self {
                self + right
            }

            #[inline(always)]
            fn product(self, right: Self) -> Self {
                self * right
            }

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
