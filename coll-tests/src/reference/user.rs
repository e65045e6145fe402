//! Operators of a user's own, on records whose size is no power of two.

use coll_core::{Operator, UserOperator};

use super::elements::{Draw, Element};

/// An operator of a user's own. A collective that does not reduce only moves its records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum User {
    /// The sum, the product and the exclusive or of three bytes.
    Commutative,
    /// The product of triangular 2 × 2 matrices of `u32`, which shows any operands out of order.
    InRankOrder,
}

pub(super) type Bytes = [u8; 3];
pub(super) type Matrix = [u32; 3];

impl Element for Bytes {
    fn draw(Draw { bits, .. }: Draw) -> Self {
        [bits as u8, (bits >> 8) as u8 | 1, (bits >> 16) as u8]
    }

    fn apply(self, _: Operator, [d, e, f]: Self) -> Self {
        let [a, b, c] = self;
        [a.wrapping_add(d), b.wrapping_mul(e), c ^ f]
    }
}

impl Element for Matrix {
    fn draw(Draw { bits, .. }: Draw) -> Self {
        [bits as u32 | 1, (bits >> 16) as u32, (bits >> 32) as u32 | 1]
    }

    fn apply(self, _: Operator, [d, e, f]: Self) -> Self {
        let [a, b, c] = self;
        [a.wrapping_mul(d), a.wrapping_mul(e).wrapping_add(b.wrapping_mul(f)), c.wrapping_mul(f)]
    }
}

impl User {
    pub(super) const fn size(self) -> usize {
        match self {
            Self::Commutative => size_of::<Bytes>(),
            Self::InRankOrder => size_of::<Matrix>(),
        }
    }

    pub(super) fn operator(self) -> UserOperator {
        let of = |function| UserOperator::new(function, std::ptr::null(), self.size());
        match self {
            Self::Commutative => of(combine::<Bytes>).commutative(),
            Self::InRankOrder => of(combine::<Matrix>),
        }
    }
}

/// # Safety
/// As [`coll_core::Combine`] says.
unsafe fn combine<T: Element>(
    _: *const (),
    into: *mut u8,
    left: *const u8,
    right: *const u8,
    bytes: usize,
) {
    assert!(bytes.is_multiple_of(size_of::<T>()), "a record was cut");
    for at in (0..bytes).step_by(size_of::<T>()) {
        // SAFETY: the record lies within `bytes`, and both are read before the result is written.
        unsafe {
            let [left, right] = [left, right].map(|from| from.add(at).cast::<T>().read_unaligned());
            into.add(at).cast::<T>().write_unaligned(left.apply(Operator::Sum, right));
        }
    }
}
