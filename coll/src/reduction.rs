//! The operators of reductions, and the element types that each applies to.

use std::marker::PhantomData;
use std::sync::Arc;
use std::{fmt, ptr};

use bytemuck::Pod;
use coll_core::{Operator, UserOperator};

use crate::{Fractional, Integer, Located, Logical, Number, Real};
use sealed::{Reducer, Reduces};

/// An operator that can reduce elements of type `T`. A pair that makes no sense does not compile:
///
/// ```compile_fail,E0277
/// coll::init().unwrap().allreduce(&mut [1.0_f32], coll::BitAnd);
/// ```
///
/// ```compile_fail,E0277
/// coll::init().unwrap().allreduce(&mut [coll::Complex::new(1.0_f64, 0.0)], coll::Max);
/// ```
///
/// ```compile_fail,E0277
/// coll::init().unwrap().allreduce(&mut [1_i32], coll::Average);
/// ```
///
/// ```compile_fail,E0277
/// coll::init().unwrap().allreduce(&mut [coll::Bool::from(true)], coll::Sum);
/// ```
///
/// ```compile_fail,E0277
/// coll::init().unwrap().allreduce(&mut [1.0_f64], coll::MinLocation);
/// ```
///
/// ```compile_fail,E0277
/// coll::init().unwrap().allreduce(&mut [[1_u32, 2]], coll::Sum);
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot reduce elements of type `{T}`",
    note = "for an operator of your own, see `coll::commutative` and `coll::in_rank_order`"
)]
pub trait Reduction<T>: Reduces<T> {}

pub(crate) mod sealed {
    use std::sync::Arc;

    use coll_core::{Datatype, Operator, UserOperator};

    #[derive(Clone, Copy, Debug)]
    pub enum Reducer {
        None,
        BuiltIn(Datatype, Operator),
        User(UserOperator),
    }

    pub trait Reduces<T>: Sized {
        /// The operator, for as long as `self` is borrowed.
        fn lend(&self) -> Reducer;

        /// The operator, and what must be kept for as long as it is used.
        #[inline]
        fn keep(self) -> (Reducer, Option<Arc<dyn Send + Sync>>)
        where
            Self: 'static,
        {
            (self.lend(), None)
        }
    }
}

macro_rules! operators {
    ($($(#[$doc:meta])* $name:ident<$type:ident: $bound:ident> for $element:ty,)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
        pub struct $name;

        impl<$type: $bound> Reduction<$element> for $name {}

        impl<$type: $bound> Reduces<$element> for $name {
            #[inline]
            fn lend(&self) -> Reducer {
                Reducer::BuiltIn($type::DATATYPE, Operator::$name)
            }
        }
    )*};
}

operators! {
    /// Addition. Integers wrap.
    Sum<T: Number> for T,
    /// Multiplication. Integers wrap.
    Product<T: Number> for T,
    /// The least value, or NaN if any is NaN.
    Min<T: Real> for T,
    /// The greatest value, or NaN if any is NaN.
    Max<T: Real> for T,
    /// The sum, divided by the number of ranks in it.
    Average<T: Fractional> for T,
    /// True, or 1, if all values are true.
    And<T: Logical> for T,
    /// True, or 1, if any value is true.
    Or<T: Logical> for T,
    /// True, or 1, if an odd number of values are true.
    Xor<T: Logical> for T,
    /// The bits that are set in all values.
    BitAnd<T: Integer> for T,
    /// The bits that are set in any value.
    BitOr<T: Integer> for T,
    /// The bits that are set in an odd number of values.
    BitXor<T: Integer> for T,
    /// The least value, with its location.
    MinLocation<T: Real> for Located<T>,
    /// The greatest value, with its location.
    MaxLocation<T: Real> for Located<T>,
}

/// An operator of the program's own, from [`in_rank_order`] or [`commutative`].
#[derive(Clone, Copy)]
pub struct Closure<F> {
    combine: F,
    is_commutative: bool,
}

/// An associative operator on any plain data of up to 16 KiB. Its first argument always comes from
/// lower ranks than its second.
///
/// `combine` runs on whichever thread advances the collective, with the rank's lock held, so it
/// must neither use nor own a team or a request. If it panics, the team is aborted on every rank.
///
/// ```
/// // Composes the maps x → ax + b, lowest rank first.
/// let then = coll::in_rank_order(|[a, b]: [i64; 2], [c, d]| [a * c, b * c + d]);
/// coll::threads(3, |mut team| {
///     let mut map = [[2, team.rank() as i64]];
///     team.allreduce(&mut map, then)?;
///     assert_eq!(map, [[8, 4]]);
///     Ok(())
/// })?;
/// # Ok::<(), coll::Error>(())
/// ```
pub fn in_rank_order<T: Pod, F: Fn(T, T) -> T + Send + Sync>(combine: F) -> Closure<F> {
    Closure { combine, is_commutative: false }
}

/// As [`in_rank_order`], for an operator whose arguments may be swapped. That allows faster
/// algorithms on a network.
pub fn commutative<T: Pod, F: Fn(T, T) -> T + Send + Sync>(combine: F) -> Closure<F> {
    Closure { combine, is_commutative: true }
}

impl<T: Pod, F: Fn(T, T) -> T + Send + Sync> Reduction<T> for Closure<F> {}

impl<T: Pod, F: Fn(T, T) -> T + Send + Sync> Reduces<T> for Closure<F> {
    fn lend(&self) -> Reducer {
        let state = ptr::from_ref(&self.combine).cast();
        let operator = UserOperator::new(combine_all::<T, F>, state, size_of::<T>());
        Reducer::User(if self.is_commutative { operator.commutative() } else { operator })
    }

    fn keep(self) -> (Reducer, Option<Arc<dyn Send + Sync>>)
    where
        Self: 'static,
    {
        let kept = Arc::new(self);
        (kept.lend(), Some(kept))
    }
}

/// # Safety
/// `state` must point to an `F`, and the rest be as [`Combine`](crate::raw::Combine) says.
unsafe fn combine_all<T: Pod, F: Fn(T, T) -> T>(
    state: *const (),
    into: *mut u8,
    left: *const u8,
    right: *const u8,
    bytes: usize,
) {
    let (into, left, right) = (into.cast::<T>(), left.cast::<T>(), right.cast::<T>());
    // SAFETY: as the caller promises, and any bits are a valid `T`.
    unsafe {
        let combine = &*state.cast::<F>();
        for nth in 0..bytes / size_of::<T>() {
            let both = combine(left.add(nth).read_unaligned(), right.add(nth).read_unaligned());
            into.add(nth).write_unaligned(both);
        }
    }
}

impl<F> fmt::Debug for Closure<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Closure").field("is_commutative", &self.is_commutative).finish()
    }
}

/// An operator that a blocking call borrows, with the borrow left out of its type. The operation
/// that it goes into must end before the borrow would.
pub(crate) struct Lent<T>(Reducer, PhantomData<T>);

impl<T> Lent<T> {
    #[inline]
    pub(crate) fn new(operator: &impl Reduction<T>) -> Self {
        Self(operator.lend(), PhantomData)
    }
}

impl<T> Reduction<T> for Lent<T> {}

impl<T> Reduces<T> for Lent<T> {
    #[inline]
    fn lend(&self) -> Reducer {
        self.0
    }
}
