//! The element types that the built-in operators apply to.

use std::fmt;

use bytemuck::{Pod, Zeroable};
use coll_core::Datatype;

use crate::{Complex, bf16, f16};

/// An integer, a float, or a complex number: what has a sum and a product.
pub trait Number: Pod + Send + Sync + sealed::Typed {}

/// An integer or a float: what has a least and a greatest.
pub trait Real: Number + sealed::Padded {}

/// A primitive integer.
pub trait Integer: Real {}

/// A float or a complex number: what has an average.
pub trait Fractional: Number {}

/// An integer or a [`Bool`]: what is true unless it is zero.
pub trait Logical: Pod + Send + Sync + sealed::Typed {}

pub(crate) mod sealed {
    use super::{Datatype, Pod};

    pub trait Typed {
        const DATATYPE: Datatype;
    }

    /// The padding before and after the location in a `Located` of this type.
    pub trait Padded {
        type Before: Pod + Send + Sync;
        type After: Pod + Send + Sync;
    }
}

macro_rules! elements {
    ($traits:tt $($type:ty => $datatype:expr),*) => {$(
        impl sealed::Typed for $type {
            const DATATYPE: Datatype = $datatype;
        }
        elements!(@each $type $traits);
    )*};
    (@each $type:ty [$($trait:ident)*]) => {$(elements!(@one $type, $trait);)*};
    (@one $type:ty, Real) => {
        impl Real for $type {}
        impl sealed::Padded for $type {
            type Before = [u8; 4_usize.saturating_sub(size_of::<$type>())];
            type After = [u8; size_of::<$type>().saturating_sub(4)];
        }
    };
    (@one $type:ty, $trait:ident) => {
        impl $trait for $type {}
    };
}

elements!([Number Real Integer Logical]
    i8 => Datatype::I8, i16 => Datatype::I16, i32 => Datatype::I32, i64 => Datatype::I64,
    u8 => Datatype::U8, u16 => Datatype::U16, u32 => Datatype::U32, u64 => Datatype::U64,
    i128 => Datatype::I128, u128 => Datatype::U128,
    isize => if isize::BITS == 64 { Datatype::I64 } else { Datatype::I32 },
    usize => if usize::BITS == 64 { Datatype::U64 } else { Datatype::U32 });
elements!([Number Real Fractional]
    f16 => Datatype::F16, bf16 => Datatype::Bf16, f32 => Datatype::F32, f64 => Datatype::F64);
elements!([Number Fractional]
    Complex<f32> => Datatype::ComplexF32, Complex<f64> => Datatype::ComplexF64);
elements!([Logical] Bool => Datatype::Bool);

/// A boolean that can travel. Unlike a `bool`, it is valid whatever byte a peer sends: any but 0
/// is true.
///
/// ```
/// coll::threads(3, |mut team| {
///     let mut converged = [coll::Bool::from(team.rank() != 1)];
///     team.allreduce(&mut converged, coll::And)?;
///     assert!(!converged[0].get());
///     Ok(())
/// })?;
/// # Ok::<(), coll::Error>(())
/// ```
///
/// ```compile_fail,E0277
/// coll::init().unwrap().bcast(&mut [true], 0);
/// ```
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(transparent)]
pub struct Bool(u8);

impl Bool {
    /// Its value.
    pub const fn get(self) -> bool {
        self.0 != 0
    }
}

impl From<bool> for Bool {
    fn from(value: bool) -> Self {
        Self(value.into())
    }
}

impl From<Bool> for bool {
    fn from(value: Bool) -> Self {
        value.get()
    }
}

impl std::hash::Hash for Bool {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.get().hash(state);
    }
}

impl PartialEq for Bool {
    fn eq(&self, other: &Self) -> bool {
        self.get() == other.get()
    }
}

impl Eq for Bool {}

impl fmt::Debug for Bool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.get().fmt(f)
    }
}

/// A value and where it was found, for [`MinLocation`](crate::MinLocation) and
/// [`MaxLocation`](crate::MaxLocation).
///
/// ```
/// coll::threads(3, |mut team| {
///     let mut best = [coll::Located::new([2.5, 0.5, 0.5][team.rank()], team.rank() as i32)];
///     team.allreduce(&mut best, coll::MinLocation)?;
///     assert_eq!((best[0].value, best[0].location), (0.5, 1));
///     Ok(())
/// })?;
/// # Ok::<(), coll::Error>(())
/// ```
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Located<T: Real> {
    /// What is compared.
    pub value: T,
    before: T::Before,
    /// Such as a rank or an index. Of equal values, the one with the least location wins.
    pub location: i32,
    after: T::After,
}

// SAFETY: every field is plain data, and `before` and `after` fill what would be padding.
unsafe impl<T: Real> Zeroable for Located<T> {}
// SAFETY: as above.
unsafe impl<T: Real> Pod for Located<T> {}

impl<T: Real> Located<T> {
    /// `value`, found at `location`.
    pub fn new(value: T, location: i32) -> Self {
        const {
            assert!(size_of::<Self>() == coll_core::Operator::MinLocation.element_size(T::DATATYPE))
        };
        Self { value, location, ..Self::zeroed() }
    }
}

impl<T: Real + PartialEq> PartialEq for Located<T> {
    fn eq(&self, other: &Self) -> bool {
        (self.value, self.location) == (other.value, other.location)
    }
}

impl<T: Real + fmt::Debug> fmt::Debug for Located<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} at {}", self.value, self.location)
    }
}
