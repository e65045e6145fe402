//! What all ranks must agree on in a call, packed so that comparing two costs two comparisons.
//!
//! The packing loses nothing, so whoever sees a mismatch can describe both calls.

use std::fmt;

use bytemuck::{Pod, Zeroable};

use crate::call::{Call, Collective, Datatype, MAX_BYTES, Operator};

const KIND_SHIFT: u32 = 48;
const TYPE_SHIFT: u32 = 53;
const OPERATOR_SHIFT: u32 = 59;
/// The kind of the call that closes a team. Its size field holds a digest of all earlier calls.
const CLOSE: u64 = 31;

/// Collective, root and bytes, and for a reduction the element type and operator.
#[derive(Clone, Copy, PartialEq, Eq, Pod, Zeroable)]
#[repr(C, packed(4))]
pub(crate) struct Fingerprint {
    packed: u64,
    root: u32,
}

impl Fingerprint {
    /// For a call that has been checked, and has `bytes` in a block.
    #[inline]
    pub(crate) fn of(call: &Call, bytes: usize) -> Self {
        let mut packed = bytes as u64 | (call.collective as u64) << KIND_SHIFT;
        if call.collective.reduces() {
            packed |= (call.datatype as u64) << TYPE_SHIFT;
            packed |= (call.operator as u64) << OPERATOR_SHIFT;
        }
        Self { packed, root: if call.collective.is_rooted() { call.root as u32 } else { 0 } }
    }

    pub(crate) fn close(digest: u64) -> Self {
        Self { packed: digest >> (64 - KIND_SHIFT) | CLOSE << KIND_SHIFT, root: 0 }
    }

    pub(crate) fn is_close(self) -> bool {
        self.field(KIND_SHIFT, TYPE_SHIFT) == CLOSE as usize
    }

    /// Folds this call into a digest of a sequence of calls.
    #[inline]
    pub(crate) fn fold_into(self, digest: u64) -> u64 {
        let word = self.packed ^ u64::from(self.root).rotate_left(29);
        (digest.rotate_left(23) ^ word).wrapping_add(1).wrapping_mul(0x9E37_79B9_7F4A_7C15)
    }

    fn field(self, from: u32, to: u32) -> usize {
        (self.packed >> from & ((1 << (to - from)) - 1)) as usize
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let known = (
            Collective::ALL.get(self.field(KIND_SHIFT, TYPE_SHIFT)),
            Datatype::ALL.get(self.field(TYPE_SHIFT, OPERATOR_SHIFT)),
            Operator::ALL.get(self.field(OPERATOR_SHIFT, 64)),
        );
        let (Some(collective), Some(datatype), Some(operator)) = known else {
            return f.write_str(if self.is_close() { "close" } else { "an unknown collective" });
        };
        let bytes = self.packed & MAX_BYTES;
        let mut arguments = Vec::new();
        if collective.reduces() {
            arguments.push(format!("{} × {datatype}, {operator}", bytes / datatype.size() as u64));
        } else if collective.moves_data() {
            arguments.push(format!("{bytes} byte{}", if bytes == 1 { "" } else { "s" }));
        }
        if collective.is_rooted() {
            arguments.push(format!("root {}", self.root));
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
            Fingerprint::of(&call.root(3), bytes).to_string()
        };
        assert_eq!(describe(Collective::Barrier, 0), "barrier");
        assert_eq!(describe(Collective::FanIn, 0), "fan-in(root 3)");
        assert_eq!(describe(Collective::Bcast, 1 << 40), "bcast(1099511627776 bytes, root 3)");
        assert_eq!(describe(Collective::Allreduce, 16), "allreduce(4 × f32, max)");
        assert_eq!(describe(Collective::Reduce, 16), "reduce(4 × f32, max, root 3)");
        assert_eq!(Fingerprint::close(u64::MAX).to_string(), "close");
    }
}
