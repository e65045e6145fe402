//! What travels with every message.

use bytemuck::{Pod, Zeroable};

use crate::Collective;
use crate::fingerprint::Fingerprint;
use crate::id::{Rank, Seq, TeamId};

/// A message's identity, its call's fingerprint, and the credits that ride on it.
///
/// To a backend these are plain bytes, of which any pattern is safe to hand to the engine.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C, packed(4))]
pub struct Header {
    pub(crate) envelope: Envelope,
    /// Receive credits that the sender gives back.
    pub(crate) credit: u32,
}

impl Header {
    /// The team that the message belongs to, for a backend that shares a resource among teams.
    pub fn team(&self) -> TeamId {
        self.envelope.name
    }

    /// Whether it belongs to a collective in which every rank both sends and receives.
    #[doc(hidden)]
    pub fn is_of_an_exchange(&self) -> bool {
        self.envelope.fingerprint().collective().is_some_and(Collective::is_exchange)
    }

    /// If its data flow one way and are only copied, a lower bound on their length.
    #[doc(hidden)]
    pub fn one_way_bytes(&self) -> Option<usize> {
        let fingerprint = self.envelope.fingerprint();
        let is_copy = |it: Collective| it.is_rooted() && !it.reduces();
        (self.envelope.class() == Some(Class::Bulk)
            || fingerprint.collective().is_some_and(is_copy))
        .then(|| fingerprint.size())
    }
}

/// The kinds of traffic between two ranks of a team. Each has an endpoint, and so credits, of its
/// own, so that none can hold another up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Class {
    Collective,
    /// A channel's active messages, which are read in order.
    Ordered,
    /// The chunks of a channel's transfers.
    Bulk,
}

impl Class {
    /// The name of this traffic of a team, between two ranks of the job. Applied to that name, it
    /// gives the team's id.
    pub(crate) fn name(self, team: TeamId, [one, other]: [u32; 2]) -> TeamId {
        let ends = u64::from(one.min(other)) << 32 | u64::from(one.max(other));
        match self {
            Self::Collective => team,
            _ => TeamId(team.0 ^ TeamId(self as u64).with(0).with(ends).0),
        }
    }
}

/// Who sends a message, and in which step of the plan, as they lie in an envelope.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Label(u64);

impl Label {
    #[inline]
    pub(crate) fn new(source: Rank, step: u16) -> Self {
        Self((source.index() as u64) << 32 | u64::from(step) << 48)
    }
}

/// What a receiver knows of a message beforehand. It is four words, so that it takes few
/// instructions to write and to compare.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C, packed(4))]
pub(crate) struct Envelope {
    /// [`Class::name`].
    pub(crate) name: TeamId,
    /// The fingerprint's first word.
    what: u64,
    /// The rest of the fingerprint, and the sequence number above it.
    call: u64,
    /// The fragment's number, which wraps harmlessly since few are active at once, and the label.
    place: u64,
}

impl Envelope {
    /// Steps from here up stand for messages that are no part of a plan.
    pub(crate) const FIRST_CLASS: u16 = 0xFFF0;
    pub(crate) const ORDERED: u16 = 0xFFFD;
    pub(crate) const BULK: u16 = 0xFFFE;
    /// A message that only returns credits.
    pub(crate) const CREDIT: u16 = 0xFFFF;

    /// For a call's first fragment, with no label yet.
    #[inline(always)]
    pub(crate) fn new(name: TeamId, fingerprint: Fingerprint, seq: Seq) -> Self {
        let call = u64::from(fingerprint.extra) | u64::from(seq.0) << 32;
        Self { name, what: fingerprint.packed, call, place: 0 }
    }

    #[inline]
    pub(crate) fn of_fragment(self, index: usize) -> Self {
        Self { place: u64::from(index as u32), ..self }
    }

    #[inline(always)]
    pub(crate) fn labelled(self, label: Label) -> Self {
        Self { place: self.place | label.0, ..self }
    }

    /// For a piece of a block of `bytes`, in an uneven call.
    #[inline(always)]
    pub(crate) fn of_part(self, bytes: usize) -> Self {
        Self { what: self.fingerprint().for_part(bytes).packed, ..self }
    }

    /// Whether the two name one message, whatever they say of its call.
    #[inline(always)]
    pub(crate) fn identifies(&self, other: &Self) -> bool {
        ({ self.name }, self.place, self.seq()) == ({ other.name }, other.place, other.seq())
    }

    #[inline(always)]
    pub(crate) fn fingerprint(&self) -> Fingerprint {
        Fingerprint { packed: self.what, extra: self.call as u32 }
    }

    #[inline(always)]
    pub(crate) fn seq(&self) -> Seq {
        Seq((self.call >> 32) as u32)
    }

    #[inline]
    pub(crate) fn fragment(&self) -> u32 {
        self.place as u32
    }

    #[inline]
    pub(crate) fn source(&self) -> Rank {
        Rank::new(usize::from((self.place >> 32) as u16))
    }

    /// `None` for a message that only returns credits.
    #[inline]
    pub(crate) fn class(&self) -> Option<Class> {
        match (self.place >> 48) as u16 {
            Self::CREDIT => None,
            Self::ORDERED => Some(Class::Ordered),
            Self::BULK => Some(Class::Bulk),
            _ => Some(Class::Collective),
        }
    }
}
