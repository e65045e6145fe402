//! What all ranks must agree on in a call, packed so that comparing two costs two comparisons.
//!
//! The packing loses nothing, so whoever sees a mismatch can describe both calls.

use std::fmt;

use bytemuck::{Pod, Zeroable};

use crate::call::MAX_BYTES;
use crate::id::Rank;
use crate::{Call, Collective, Datatype, Operator};

const KIND_SHIFT: u32 = 48;
const TYPE_SHIFT: u32 = 53;
const OPERATOR_SHIFT: u32 = 59;
/// The kind of the call that closes a team. Its size field holds a digest of all earlier calls.
const CLOSE: u64 = 31;
/// The kind of whatever is no collective.
const TRANSFER: u64 = 30;
/// The operator that stands for a user's, and the next one for a commutative user's.
const USER: u64 = 30;
const REPRODUCIBLE: u16 = 1 << 15;

/// Collective, root and bytes, and for a reduction the element type and operator.
///
/// An uneven call has no one size. Its field is 0, and in a message one more than the length of
/// the block that the message is a piece of.
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C, packed(4))]
pub(crate) struct Fingerprint {
    pub(crate) packed: u64,
    /// The root; and above it the size of a user's element, and whether the team is reproducible.
    pub(crate) extra: u32,
}

impl Fingerprint {
    /// For a call that has been checked, and has `bytes` in a block.
    pub(crate) fn of(call: &Call, bytes: usize, is_reproducible: bool) -> Self {
        let (mut packed, mut reduction) =
            (bytes as u64 | (call.collective as u64) << KIND_SHIFT, 0);
        if call.collective.reduces() {
            reduction = if is_reproducible { REPRODUCIBLE } else { 0 };
            if let Some(user) = &call.user {
                packed |= (USER + u64::from(user.is_commutative)) << OPERATOR_SHIFT;
                reduction |= user.element as u16;
            } else {
                packed |= (call.datatype as u64) << TYPE_SHIFT;
                packed |= (call.operator as u64) << OPERATOR_SHIFT;
            }
        }
        let root = if call.collective.is_rooted() { call.root as u16 } else { 0 };
        Self { packed, extra: u32::from(root) | u32::from(reduction) << 16 }
    }

    /// Gives a size to one that has none.
    #[inline(always)]
    pub(crate) fn sized(self, bytes: usize) -> Self {
        Self { packed: self.packed | bytes as u64, ..self }
    }

    /// For a message of an uneven call, which is a piece of a block of `bytes`.
    #[inline(always)]
    pub(crate) fn for_part(self, bytes: usize) -> Self {
        self.sized(bytes + 1)
    }

    pub(crate) fn close(digest: u64) -> Self {
        Self { packed: digest >> (64 - KIND_SHIFT) | CLOSE << KIND_SHIFT, extra: 0 }
    }

    /// For a message that is no part of a collective. The two numbers are read, not compared.
    #[inline]
    pub(crate) fn transfer(number: usize, extra: u32) -> Self {
        Self { packed: number as u64 & MAX_BYTES | TRANSFER << KIND_SHIFT, extra }
    }

    /// The bytes in a block, or a transfer's first number.
    #[inline]
    pub(crate) fn size(self) -> usize {
        self.field(0, KIND_SHIFT)
    }

    fn without_size(self) -> Self {
        Self { packed: self.packed & !MAX_BYTES, ..self }
    }

    fn root(self) -> usize {
        usize::from(self.extra as u16)
    }

    fn reduction_bits(self) -> u16 {
        (self.extra >> 16) as u16
    }

    /// Whether the two cannot belong to one call.
    #[inline]
    pub(crate) fn contradicts(self, other: Self) -> bool {
        self != other
            && !(self.without_size() == other.without_size()
                && self.collective().is_some_and(Collective::is_uneven))
    }

    /// Whether `waiter` cannot finish this call before another rank, `awaited`, has begun it.
    #[cold]
    pub(crate) fn makes_wait(self, waiter: Rank, awaited: Rank) -> bool {
        use Collective::*;
        let Some(collective) = self.collective() else { return self.is_close() };
        let (waiter, awaited, root) = (waiter.index(), awaited.index(), self.root());
        // An uneven call's fingerprint does not say which of its blocks are empty.
        if collective.moves_data() && self.packed & MAX_BYTES == 0 {
            return false;
        }
        match collective {
            FanOut | Bcast | Scatter => awaited == root,
            FanIn | Reduce | Gather => waiter == root,
            Scan | Exscan => awaited < waiter,
            Barrier | Allreduce | Allgather | Alltoall | ReduceScatter => true,
            Gatherv | Scatterv | Allgatherv | Alltoallv | ReduceScatterv => false,
        }
    }

    pub(crate) fn collective(self) -> Option<Collective> {
        Collective::ALL.get(self.field(KIND_SHIFT, TYPE_SHIFT)).copied()
    }

    /// A reduction's element size, the element's name and the operator's.
    fn reduction(self) -> Option<(usize, String, &'static str)> {
        let operator = self.field(OPERATOR_SHIFT, 64);
        if let Some(commutes) = operator.checked_sub(USER as usize) {
            let size = usize::from(self.reduction_bits() & !REPRODUCIBLE).max(1);
            let name = ["the user's operator", "the user's commutative operator"][commutes];
            return Some((size, format!("{size}-byte elements"), name));
        }
        let datatype = *Datatype::ALL.get(self.field(TYPE_SHIFT, OPERATOR_SHIFT))?;
        let operator = Operator::ALL.get(operator)?;
        Some((operator.element_size(datatype), datatype.to_string(), operator.name()))
    }

    pub(crate) fn has_user_operator(self) -> bool {
        self.field(OPERATOR_SHIFT, 64) >= USER as usize
    }

    pub(crate) fn is_close(self) -> bool {
        self.field(KIND_SHIFT, TYPE_SHIFT) == CLOSE as usize
    }

    /// Folds this call into a digest of a sequence of calls.
    #[inline]
    pub(crate) fn fold_into(self, digest: u64) -> u64 {
        let word = self.packed ^ u64::from(self.extra) << 16;
        (digest.rotate_left(23) ^ word).wrapping_add(1).wrapping_mul(0x9E37_79B9_7F4A_7C15)
    }

    #[inline]
    fn field(self, from: u32, to: u32) -> usize {
        (self.packed >> from & ((1 << (to - from)) - 1)) as usize
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Some(collective), Some((size, element, operator))) =
            (self.collective(), self.reduction())
        else {
            return f.write_str(if self.is_close() { "close" } else { "an unknown collective" });
        };
        let (field, mut arguments) = (self.packed & MAX_BYTES, Vec::new());
        let amount = |bytes: u64| match bytes {
            _ if collective.reduces() => format!("{} × {element}", bytes / size as u64),
            1 => "1 byte".into(),
            _ => format!("{bytes} bytes"),
        };
        if !collective.is_uneven() {
            arguments.extend(collective.moves_data().then(|| amount(field)));
        } else if let Some(bytes) = field.checked_sub(1) {
            arguments.push(format!("{} between the two", amount(bytes)));
        } else if collective.reduces() {
            arguments.push(element.clone());
        }
        arguments.extend(collective.reduces().then(|| operator.into()));
        arguments
            .extend((self.reduction_bits() & REPRODUCIBLE != 0).then(|| "reproducible".into()));
        if collective.is_rooted() {
            arguments.push(format!("root {}", self.root()));
        }
        if arguments.is_empty() {
            write!(f, "{collective}")
        } else {
            write!(f, "{collective}({})", arguments.join(", "))
        }
    }
}

impl fmt::Debug for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fingerprint_describes_its_call() {
        let describe = |collective, bytes| {
            let call = Call::new(collective).elements(0, Datatype::F32).operator(Operator::Max);
            Fingerprint::of(&call.root(3), bytes, false).to_string()
        };
        assert_eq!(describe(Collective::Barrier, 0), "barrier");
        assert_eq!(describe(Collective::FanIn, 0), "fan-in(root 3)");
        assert_eq!(describe(Collective::Bcast, 1 << 40), "bcast(1099511627776 bytes, root 3)");
        assert_eq!(describe(Collective::Allreduce, 16), "allreduce(4 × f32, max)");
        assert_eq!(describe(Collective::Reduce, 16), "reduce(4 × f32, max, root 3)");
        let gatherv = Fingerprint::of(&Call::new(Collective::Gatherv), 0, true);
        assert_eq!(gatherv.to_string(), "gatherv(root 0)");
        assert_eq!(gatherv.for_part(0).to_string(), "gatherv(0 bytes between the two, root 0)");
        assert!(!gatherv.contradicts(gatherv.for_part(12)));
        assert_eq!(Fingerprint::close(u64::MAX).to_string(), "close");
    }
}
