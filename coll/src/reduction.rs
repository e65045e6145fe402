//! The operators of reductions, and the element types that each applies to.

use bytemuck::Pod;
use coll_core::{Datatype, Operator};

/// A primitive integer or float.
pub trait Number: Pod + Send + Sync + sealed::Typed {}

/// An operator that can reduce elements of type `T`.
pub trait Reduction<T>: sealed::Reduces<T> {}

pub(crate) mod sealed {
    use super::{Datatype, Operator};

    pub trait Typed {
        const DATATYPE: Datatype;
    }

    pub trait Reduces<T> {
        const DATATYPE: Datatype;
        const OPERATOR: Operator;
    }
}

macro_rules! numbers {
    ($($type:ty => $datatype:expr),* $(,)?) => {$(
        impl Number for $type {}

        impl sealed::Typed for $type {
            const DATATYPE: Datatype = $datatype;
        }
    )*};
}

numbers! {
    i8 => Datatype::I8, i16 => Datatype::I16, i32 => Datatype::I32, i64 => Datatype::I64,
    u8 => Datatype::U8, u16 => Datatype::U16, u32 => Datatype::U32, u64 => Datatype::U64,
    i128 => Datatype::I128, u128 => Datatype::U128, f32 => Datatype::F32, f64 => Datatype::F64,
    isize => if isize::BITS == 64 { Datatype::I64 } else { Datatype::I32 },
    usize => if usize::BITS == 64 { Datatype::U64 } else { Datatype::U32 },
}

macro_rules! operators {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
        pub struct $name;

        impl<T: Number> Reduction<T> for $name {}

        impl<T: Number> sealed::Reduces<T> for $name {
            const DATATYPE: Datatype = T::DATATYPE;
            const OPERATOR: Operator = Operator::$name;
        }
    )*};
}

operators! {
    /// Addition. Integers wrap.
    Sum,
    /// Multiplication. Integers wrap.
    Product,
    /// The least value, or NaN if any is NaN.
    Min,
    /// The greatest value, or NaN if any is NaN.
    Max,
}
