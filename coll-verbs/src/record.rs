//! What two ranks write to each other. Every write has an immediate, whose completion tells the
//! reader that all its bytes have landed.

use bytemuck::{Pod, Zeroable};
use coll_core::backend::Header;

/// The most buffers that one rank has advertised to another at once.
pub(crate) const LOANS: usize = 32;

/// Receives for the writes that take no slot credit. For each loan there can be one answer and two
/// revocations unread, and two returns of credits empty a ring.
pub(crate) const SPARE_RECEIVES: u32 = 3 * LOANS as u32 + 2;

/// The most payload in one message, far above any fragment.
pub(crate) const MAX_PAYLOAD: usize = 64 << 20;

pub(crate) const HEADER: usize = size_of::<Header>();

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    /// A header and its payload.
    Whole,
    /// An [`Advert`].
    Advert,
    /// An [`Opening`], and the first of the payload.
    Opening,
    /// More of the payload that was opened last.
    Piece,
    /// No bytes, as in all that follow. Only returns credits.
    Credits,
    /// The loan has been read.
    Taken,
    /// The loan will not be read.
    Declined,
    /// The lender has taken the loan back.
    Revoked,
}

#[derive(Clone, Copy)]
pub(crate) struct Immediate {
    pub(crate) kind: Kind,
    pub(crate) loan: usize,
    /// Cells of the writer's own ring that it gives back.
    pub(crate) credits: u32,
}

impl Immediate {
    pub(crate) fn pack(self) -> u32 {
        self.credits << 16 | (self.loan as u32) << 3 | self.kind as u32
    }

    pub(crate) fn unpack(bits: u32) -> Self {
        use Kind::*;
        let kinds = [Whole, Advert, Opening, Piece, Credits, Taken, Declined, Revoked];
        Self {
            kind: kinds[bits as usize % 8],
            loan: (bits as usize >> 3) % LOANS,
            credits: bits >> 16,
        }
    }
}

/// Where to read a payload.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
pub(crate) struct Advert {
    pub(crate) header: Header,
    pub(crate) address: u64,
    pub(crate) len: u64,
    pub(crate) key: u32,
    /// Not 0 if the key outlives the loan. The payload then counts only if the lender's word for
    /// this loan still holds this value afterwards.
    pub(crate) lease: u32,
}

/// Begins a payload that comes in pieces, and ends any that was unfinished.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed)]
pub(crate) struct Opening {
    pub(crate) header: Header,
    pub(crate) len: u64,
}
