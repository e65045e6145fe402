//! The loops that apply an operator to two buffers, compiled once for each vector level and
//! chosen at run time.

use std::marker::PhantomData;
use std::{array, ptr, slice};

use bytemuck::{Pod, bytes_of};
use half::{bf16, f16};

use super::scalar::{Arithmetic, Bits, Float, Ordered, complex_product, is_true};
use super::{Combine, Datatype, Operator, UserOperator, VectorLevel};

/// One operator on one type, in instructions that this processor has.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Kernel {
    function: Combine,
    state: *const (),
    pub(crate) element: usize,
}

/// One operator on one type, for one pair of elements.
trait Pairwise {
    type Element: Pod;
    fn apply(left: Self::Element, right: Self::Element) -> Self::Element;
}

macro_rules! pairwise {
    ($($name:ident<$type:ident: $bound:path> on $element:ty = $body:expr;)*) => {$(
        struct $name<$type>(PhantomData<$type>);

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
trait Component: Arithmetic + std::ops::Neg<Output = Self> {}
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

impl Kernel {
    /// For a type that the operator accepts. An average's kernel is the sum's. Falls back on the
    /// baseline if the processor lacks `level`.
    pub(crate) fn new(level: VectorLevel, datatype: Datatype, operator: Operator) -> Self {
        use Datatype::*;
        let level = if level.is_supported() { level } else { VectorLevel::Baseline };
        // Each loop takes as many lanes at a time as fill a cache line.
        macro_rules! lanes {
            ($op:ty) => {
                compiled::<$op, { 64 / size_of::<<$op as Pairwise>::Element>() }>(level)
            };
        }
        macro_rules! located {
            ($op:ty) => {
                located::<$op>
            };
        }
        macro_rules! pick {
            ($make:ident $op:ident: $($datatypes:pat => $type:ty),*) => {
                match datatype {
                    $($datatypes => $make!($op<$type>),)*
                    #[allow(unreachable_patterns, reason = "a sum has a loop for every type")]
                    _ => unreachable!("{operator} does not accept {datatype}"),
                }
            };
        }
        macro_rules! by_width {
            ($op:ident $(, $datatypes:pat => $type:ty)*) => {
                pick!(lanes $op: I8 | U8 | Bool => u8, I16 | U16 => u16, I32 | U32 => u32,
                    I64 | U64 => u64, I128 | U128 => u128 $(, $datatypes => $type)*)
            };
        }
        macro_rules! ordered {
            ($make:ident $op:ident) => {
                pick!($make $op: I8 => i8, I16 => i16, I32 => i32, I64 => i64, I128 => i128,
                    U8 => u8, U16 => u16, U32 => u32, U64 => u64, U128 => u128,
                    F16 => f16, Bf16 => bf16, F32 => f32, F64 => f64)
            };
        }
        let function: Combine = match (operator, datatype) {
            (Operator::Sum | Operator::Average, _) => by_width!(Sum, F16 => f16, Bf16 => bf16,
                F32 | ComplexF32 => f32, F64 | ComplexF64 => f64),
            (Operator::Product, ComplexF32) => lanes!(ComplexProduct<f32>),
            (Operator::Product, ComplexF64) => lanes!(ComplexProduct<f64>),
            (Operator::Product, _) => {
                by_width!(Product, F16 => f16, Bf16 => bf16, F32 => f32, F64 => f64)
            }
            (Operator::Min, _) => ordered!(lanes Least),
            (Operator::Max, _) => ordered!(lanes Greatest),
            (Operator::MinLocation, _) => ordered!(located Least),
            (Operator::MaxLocation, _) => ordered!(located Greatest),
            (Operator::And, _) => by_width!(And),
            (Operator::Or, _) => by_width!(Or),
            (Operator::Xor, _) => by_width!(Xor),
            (Operator::BitAnd, _) => lanes!(BitAnd<u8>),
            (Operator::BitOr, _) => lanes!(BitOr<u8>),
            (Operator::BitXor, _) => lanes!(BitXor<u8>),
        };
        Self { function, state: ptr::null(), element: operator.element_size(datatype) }
    }

    #[inline]
    pub(crate) fn of_user(operator: &UserOperator) -> Self {
        Self { function: operator.function, state: operator.state, element: operator.element }
    }

    /// Sets each element of `into` to `left` ∘ `right`.
    ///
    /// # Safety
    /// All three must be valid for `len` bytes, at any alignment. `into` may equal either of the
    /// others, but not overlap one otherwise.
    #[inline]
    pub(crate) unsafe fn apply(self, into: *mut u8, left: *const u8, right: *const u8, len: usize) {
        // SAFETY: `new` checked the processor, and the caller vouches for the memory.
        unsafe { (self.function)(self.state, into, left, right, len) }
    }
}

fn compiled<Op: Pairwise, const LANES: usize>(level: VectorLevel) -> Combine {
    match level {
        #[cfg(target_arch = "x86_64")]
        VectorLevel::Avx512 => avx512::<Op, LANES>,
        #[cfg(target_arch = "x86_64")]
        VectorLevel::Avx2 => avx2::<Op, LANES>,
        #[cfg(target_arch = "aarch64")]
        VectorLevel::Neon => neon::<Op, LANES>,
        _ => baseline::<Op, LANES>,
    }
}

macro_rules! version {
    ($(#[$attribute:meta])* $name:ident) => {
        $(#[$attribute])*
        unsafe fn $name<Op: Pairwise, const LANES: usize>(
            _: *const (),
            into: *mut u8,
            left: *const u8,
            right: *const u8,
            len: usize,
        ) {
            let (into, left, right) = (into.cast(), left.cast(), right.cast());
            let count = len / size_of::<Op::Element>();
            // SAFETY: the runs together cover the `count` elements that the caller vouches for.
            unsafe {
                let lines = run::<Op, LANES>(into, left, right, 0, count);
                run::<Op, 1>(into, left, right, lines, count);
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
unsafe fn run<Op: Pairwise, const LANES: usize>(
    into: *mut Op::Element,
    left: *const Op::Element,
    right: *const Op::Element,
    mut at: usize,
    count: usize,
) -> usize {
    while count - at >= LANES {
        // SAFETY: the group lies within `count`, and any bits are a valid element.
        unsafe {
            let a = left.add(at).cast::<[Op::Element; LANES]>().read_unaligned();
            let b = right.add(at).cast::<[Op::Element; LANES]>().read_unaligned();
            let group = array::from_fn(|lane| Op::apply(a[lane], b[lane]));
            into.add(at).cast::<[Op::Element; LANES]>().write_unaligned(group);
        }
        at += LANES;
    }
    at
}

/// Picks among values that each have a location. Padding is never read, and is written as zeros.
unsafe fn located<Op: Pairwise>(
    _: *const (),
    into: *mut u8,
    left: *const u8,
    right: *const u8,
    len: usize,
) {
    let location_at = size_of::<Op::Element>().max(size_of::<i32>());
    for at in (0..len).step_by(2 * location_at) {
        // SAFETY: the element lies within `len`, and both operands are read before it is written.
        unsafe {
            let read = |from: *const u8| {
                let value = from.add(at).cast::<Op::Element>().read_unaligned();
                // Picking it twice makes all NaNs alike.
                (Op::apply(value, value), from.add(at + location_at).cast::<i32>().read_unaligned())
            };
            let pair = [read(left), read(right)];
            let best = Op::apply(pair[0].0, pair[1].0);
            let winners = pair.iter().filter(|(value, _)| bytes_of(value) == bytes_of(&best));
            let location = winners.map(|&(_, location)| location).min().unwrap_or_default();
            into.add(at).write_bytes(0, 2 * location_at);
            into.add(at).cast::<Op::Element>().write_unaligned(best);
            into.add(at + location_at).cast::<i32>().write_unaligned(location);
        }
    }
}

/// Divides `len` bytes of floats or complex numbers by a number of ranks.
///
/// # Safety
/// They must be initialised and valid for writing, at any alignment.
pub(crate) unsafe fn divide(datatype: Datatype, sum: *mut u8, len: usize, by: u32) {
    fn each<T: Float>(bytes: &mut [u8], by: u32) {
        for element in bytes.chunks_exact_mut(size_of::<T>()) {
            let quotient = bytemuck::pod_read_unaligned::<T>(element).divided(by);
            element.copy_from_slice(bytes_of(&quotient));
        }
    }
    if len == 0 {
        return;
    }
    // SAFETY: as the caller promises.
    let bytes = unsafe { slice::from_raw_parts_mut(sum, len) };
    match datatype {
        Datatype::F16 => each::<f16>(bytes, by),
        Datatype::Bf16 => each::<bf16>(bytes, by),
        Datatype::F32 | Datatype::ComplexF32 => each::<f32>(bytes, by),
        Datatype::F64 | Datatype::ComplexF64 => each::<f64>(bytes, by),
        other => unreachable!("there is no average of {other}"),
    }
}

#[cfg(test)]
mod tests;
