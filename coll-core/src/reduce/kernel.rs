//! The loops that apply an operator to two buffers, compiled once for each vector level and
//! chosen at run time.

use std::array;

use super::scalar::Scalar;
use crate::names::named_enum;
use crate::{Datatype, Operator};

named_enum! {
    /// The vector instructions that reductions use.
    VectorLevel as "vector level" {
        /// 512-bit vectors, on x86-64.
        Avx512 = "avx512",
        /// 256-bit vectors, on x86-64.
        Avx2 = "avx2",
        /// 128-bit vectors, on AArch64.
        Neon = "neon",
        /// What every processor of the target has, such as SSE2 on x86-64.
        Baseline = "baseline",
    }
}

impl VectorLevel {
    /// The best level that this processor has.
    pub fn best() -> Self {
        Self::ALL.iter().copied().find(|level| level.is_supported()).unwrap_or(Self::Baseline)
    }

    /// Whether this processor has it.
    pub fn is_supported(self) -> bool {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx512 => {
                is_x86_feature_detected!("avx512f")
                    && is_x86_feature_detected!("avx512bw")
                    && is_x86_feature_detected!("avx512dq")
                    && is_x86_feature_detected!("avx512vl")
            }
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 => is_x86_feature_detected!("avx2"),
            #[cfg(target_arch = "aarch64")]
            Self::Neon => std::arch::is_aarch64_feature_detected!("neon"),
            other => other == Self::Baseline,
        }
    }
}

/// One operator on one type, in instructions that this processor has.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Kernel(unsafe fn(*mut u8, *const u8, *const u8, usize));

impl Kernel {
    /// Falls back on the baseline if the processor lacks `level`.
    pub(crate) fn new(level: VectorLevel, datatype: Datatype, operator: Operator) -> Self {
        let level = if level.is_supported() { level } else { VectorLevel::Baseline };
        // Each type comes with as many lanes as fill a cache line.
        match datatype {
            Datatype::I8 => Self::typed::<i8, 64>(level, operator),
            Datatype::I16 => Self::typed::<i16, 32>(level, operator),
            Datatype::I32 => Self::typed::<i32, 16>(level, operator),
            Datatype::I64 => Self::typed::<i64, 8>(level, operator),
            Datatype::I128 => Self::typed::<i128, 4>(level, operator),
            Datatype::U8 => Self::typed::<u8, 64>(level, operator),
            Datatype::U16 => Self::typed::<u16, 32>(level, operator),
            Datatype::U32 => Self::typed::<u32, 16>(level, operator),
            Datatype::U64 => Self::typed::<u64, 8>(level, operator),
            Datatype::U128 => Self::typed::<u128, 4>(level, operator),
            Datatype::F32 => Self::typed::<f32, 16>(level, operator),
            Datatype::F64 => Self::typed::<f64, 8>(level, operator),
        }
    }

    fn typed<T: Scalar, const LANES: usize>(level: VectorLevel, operator: Operator) -> Self {
        macro_rules! compiled {
            ($version:ident) => {
                Self(match operator {
                    Operator::Sum => $version::<T, LANES, { Operator::Sum as usize }>,
                    Operator::Product => $version::<T, LANES, { Operator::Product as usize }>,
                    Operator::Min => $version::<T, LANES, { Operator::Min as usize }>,
                    Operator::Max => $version::<T, LANES, { Operator::Max as usize }>,
                })
            };
        }
        match level {
            #[cfg(target_arch = "x86_64")]
            VectorLevel::Avx512 => compiled!(avx512),
            #[cfg(target_arch = "x86_64")]
            VectorLevel::Avx2 => compiled!(avx2),
            #[cfg(target_arch = "aarch64")]
            VectorLevel::Neon => compiled!(neon),
            _ => compiled!(baseline),
        }
    }

    /// Sets each element of `into` to `left` ∘ `right`.
    ///
    /// # Safety
    /// All three must be valid for `len` bytes, at any alignment. `into` may equal either of the
    /// others, but not overlap one otherwise.
    #[inline]
    pub(crate) unsafe fn apply(self, into: *mut u8, left: *const u8, right: *const u8, len: usize) {
        // SAFETY: `new` checked the processor, and the caller vouches for the memory.
        unsafe { (self.0)(into, left, right, len) }
    }
}

macro_rules! version {
    ($(#[$attribute:meta])* $name:ident) => {
        $(#[$attribute])*
        unsafe fn $name<T: Scalar, const LANES: usize, const OPERATOR: usize>(
            into: *mut u8,
            left: *const u8,
            right: *const u8,
            len: usize,
        ) {
            let (into, left, right) = (into.cast::<T>(), left.cast::<T>(), right.cast::<T>());
            let count = len / size_of::<T>();
            // SAFETY: the runs together cover the `count` elements that the caller vouches for.
            unsafe {
                let lines = run::<T, LANES, OPERATOR>(into, left, right, 0, count);
                run::<T, 1, OPERATOR>(into, left, right, lines, count);
            }
        }
    };
}
version!(
    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl")]
    avx512
);
version!(
    #[cfg(target_arch = "x86_64")]
    #[target_feature(enable = "avx2")]
    avx2
);
version!(
    #[cfg(target_arch = "aarch64")]
    #[target_feature(enable = "neon")]
    neon
);
version!(baseline);

/// Works from element `at` in groups of `LANES` while a whole one fits, and returns where it
/// stopped. A group is read before it is written, so it vectorises even though buffers may alias.
#[inline(always)]
unsafe fn run<T: Scalar, const LANES: usize, const OPERATOR: usize>(
    into: *mut T,
    left: *const T,
    right: *const T,
    mut at: usize,
    count: usize,
) -> usize {
    while count - at >= LANES {
        // SAFETY: the group lies within `count`, and any bits are a valid `T`.
        unsafe {
            let a = left.add(at).cast::<[T; LANES]>().read_unaligned();
            let b = right.add(at).cast::<[T; LANES]>().read_unaligned();
            let group: [T; LANES] =
                array::from_fn(|lane| match const { Operator::ALL[OPERATOR] } {
                    Operator::Sum => a[lane].sum(b[lane]),
                    Operator::Product => a[lane].product(b[lane]),
                    Operator::Min => a[lane].least(b[lane]),
                    Operator::Max => a[lane].greatest(b[lane]),
                });
            into.add(at).cast::<[T; LANES]>().write_unaligned(group);
        }
        at += LANES;
    }
    at
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Applies the operator to buffers full of `left` and of `right`, at every level that this
    /// processor has, off alignment, in place, and at lengths around the vector widths.
    fn check<T: Scalar>(datatype: Datatype, operator: Operator, left: T, right: T, expected: T) {
        let fill = |value: T, count| {
            [&[0xEE][..], &bytemuck::bytes_of(&value).repeat(count), &[0xEE]].concat()
        };
        for &level in VectorLevel::ALL.iter().filter(|level| level.is_supported()) {
            for count in [0, 1, 3, 4, 7, 8, 15, 16, 17, 31, 32, 33, 63, 64, 65, 200] {
                let (mut a, b) = (fill(left, count), fill(right, count));
                let into = a[1..].as_mut_ptr();
                let kernel = Kernel::new(level, datatype, operator);
                // SAFETY: both buffers hold `count` elements from their second byte on.
                unsafe { kernel.apply(into, into, b[1..].as_ptr(), count * size_of::<T>()) };
                assert_eq!(a, fill(expected, count), "{operator} of {count} × {datatype}, {level}");
            }
        }
    }

    #[test]
    fn integers_wrap_and_keep_their_sign() {
        macro_rules! check_each {
            ($($datatype:ident $type:ty),*) => {$(
                let (datatype, low, high) = (Datatype::$datatype, <$type>::MIN, <$type>::MAX);
                check::<$type>(datatype, Operator::Sum, 5, high - 2, low + 2);
                check::<$type>(datatype, Operator::Product, high, high, 1);
                check::<$type>(datatype, Operator::Min, high, low, low);
                check::<$type>(datatype, Operator::Max, low, high, high);
            )*};
        }
        check_each!(I8 i8, I16 i16, I32 i32, I64 i64, I128 i128);
        check_each!(U8 u8, U16 u16, U32 u32, U64 u64, U128 u128);
    }

    #[test]
    fn float_min_and_max_keep_nan_and_order_the_zeros_from_either_side() {
        macro_rules! check_each {
            ($($datatype:ident $type:ty),*) => {$(
                let (datatype, nan) = (Datatype::$datatype, <$type>::NAN);
                check::<$type>(datatype, Operator::Sum, 1.5, -4.0, -2.5);
                check::<$type>(datatype, Operator::Product, 1.5, -4.0, -6.0);
                for (a, b, least, greatest) in [(-3.0, 2.0, -3.0, 2.0), (0.0, -0.0, -0.0, 0.0), (1.0, nan, nan, nan)] {
                    for (left, right) in [(a, b), (b, a)] {
                        check::<$type>(datatype, Operator::Min, left, right, least);
                        check::<$type>(datatype, Operator::Max, left, right, greatest);
                    }
                }
            )*};
        }
        check_each!(F32 f32, F64 f64);
    }
}
