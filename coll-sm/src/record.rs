//! What a ring's records hold: the flag, a header, and a payload or the way to one.

use bytemuck::{Pod, Zeroable};
use coll_core::backend::Header;

use crate::policy::Probe;
use crate::rendezvous::Descriptor;

pub(crate) const LINE: usize = 64;
pub(crate) const HEADER_FROM: usize = size_of::<u32>();
pub(crate) const PAYLOAD_FROM: usize = HEADER_FROM + size_of::<Header>();
// `Record::offset` rounds down to 8 bytes, which must not take it into the header.
const _: () = assert!(PAYLOAD_FROM.is_multiple_of(8) && PAYLOAD_FROM < LINE);
const _: () = assert!(PAYLOAD_FROM + size_of::<Descriptor>() <= LINE);
const KIND_SHIFT: u32 = 29;
/// The longest message that a record can announce.
pub(crate) const MAX_LEN: usize = (1 << KIND_SHIFT) - 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// The payload is in the record.
    Inline,
    /// The payload is in a pool slot, and the record holds a [`Reference`].
    Pooled,
    /// The record holds a rendezvous descriptor, which is empty if chunks follow.
    Descriptor,
    Chunk,
}

/// Names a slot.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Reference {
    /// Its first unit.
    pub(crate) slot: u16,
    /// Its size if it is [lent](crate::hand_back), and else 0.
    pub(crate) lent_units: u16,
    is_home: u16,
    probe: u16,
    /// The bytes that the reader is to time, if it is a probe.
    timed: u32,
}

impl Reference {
    /// A slot that `is_home` lies in the receiver's pool, and any other in the sender's.
    #[inline]
    pub(crate) fn new(slot: usize, is_home: bool) -> Self {
        Self { slot: slot as u16, is_home: is_home.into(), ..Self::zeroed() }
    }

    #[inline]
    pub(crate) fn is_home(self) -> bool {
        self.is_home != 0
    }

    pub(crate) fn make_probe(&mut self, probe: Probe, timed: usize) {
        (self.probe, self.timed) = (probe.number() as u16, timed as u32);
    }

    #[inline]
    pub(crate) fn probe(self) -> Option<(Probe, usize)> {
        Probe::numbered(self.probe.into()).filter(|_| self.timed > 0).zip(Some(self.timed as usize))
    }
}

/// The content of a flag.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Record {
    pub(crate) kind: Kind,
    /// The length of the message, or of the chunk.
    pub(crate) len: usize,
}

impl Record {
    #[inline]
    pub(crate) fn from_flag(value: u32) -> Self {
        let kinds = [Kind::Inline, Kind::Pooled, Kind::Descriptor, Kind::Chunk];
        Self { kind: kinds[(value >> KIND_SHIFT & 3) as usize], len: value as usize & MAX_LEN }
    }

    #[inline]
    pub(crate) fn flag(self) -> u32 {
        (self.kind as u32) << KIND_SHIFT | self.len as u32
    }

    /// The bytes that follow the header.
    #[inline]
    pub(crate) fn carried(self) -> usize {
        match self.kind {
            Kind::Inline | Kind::Chunk => self.len,
            Kind::Pooled => size_of::<Reference>(),
            Kind::Descriptor => size_of::<Descriptor>(),
        }
    }

    #[inline]
    pub(crate) fn lines(self) -> usize {
        (PAYLOAD_FROM + self.carried() - 1) / LINE + 1
    }

    /// Where those bytes start: as late as they can, which aligns a payload of whole lines.
    #[inline]
    pub(crate) fn offset(self) -> usize {
        (self.lines() * LINE - self.carried()) & !7
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Geometry;

    #[test]
    fn a_flag_keeps_kind_and_length_and_leaves_the_lap_bit_alone() {
        for kind in [Kind::Inline, Kind::Pooled, Kind::Descriptor, Kind::Chunk] {
            for len in [0, 1, 4097, MAX_LEN] {
                let flag = Record { kind, len }.flag();
                let read = Record::from_flag(flag);
                assert_eq!((read.kind, read.len, flag >> 31), (kind, len, 0));
            }
        }
    }

    #[test]
    fn an_inline_payload_lies_between_the_header_and_the_records_end() {
        for geometry in [2, 128].map(Geometry::new) {
            for len in 0..=geometry.inline_bytes() {
                let record = Record { kind: Kind::Inline, len };
                assert!(record.offset() >= PAYLOAD_FROM, "{len} bytes");
                assert!(record.offset() + len <= record.lines() * LINE, "{len} bytes");
                assert!(record.lines() <= geometry.longest_record(), "{len} bytes");
            }
        }
    }
}
