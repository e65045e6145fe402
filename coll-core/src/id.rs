//! Ranks, sequence numbers, and the names of teams and requests.

use std::fmt;

use bytemuck::{Pod, Zeroable};

/// The most ranks in a context, and so in a team.
pub const MAX_RANKS: usize = 1 << 16;

/// The first and the last of each run of consecutive ranks, for a message that lists them.
pub fn rank_runs(ranks: impl IntoIterator<Item = usize>) -> Vec<(usize, usize)> {
    let mut runs: Vec<(usize, usize)> = Vec::new();
    for rank in ranks {
        match runs.last_mut() {
            Some((_, last)) if *last + 1 == rank => *last = rank,
            _ => runs.push((rank, rank)),
        }
    }
    runs
}

/// A position in a team.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub(crate) struct Rank(u16);

impl Rank {
    #[inline]
    pub(crate) fn new(index: usize) -> Self {
        debug_assert!(index < MAX_RANKS);
        Self(index as u16)
    }

    #[inline]
    pub(crate) fn index(self) -> usize {
        self.0.into()
    }
}

impl From<Rank> for usize {
    fn from(rank: Rank) -> Self {
        rank.index()
    }
}

impl fmt::Display for Rank {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A call's place in its team's order, or a message's in its channel's. It wraps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub(crate) struct Seq(pub(crate) u32);

impl Seq {
    /// The first is just short of wrapping, so that every test and every program goes through the
    /// wrap.
    #[inline]
    pub(crate) fn nth(count: u64) -> Self {
        Self((count as u32).wrapping_sub(3))
    }

    /// How many places after `other` this one comes; negative if it comes before.
    #[inline]
    pub(crate) fn since(self, other: Self) -> i32 {
        self.0.wrapping_sub(other.0) as i32
    }
}

/// A team's name among its members, who each work it out alone. It is never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct TeamId(pub(crate) u64);

impl TeamId {
    pub(crate) const WORLD: Self = Self(0);

    /// A bijective mix, after SplitMix64.
    pub(crate) fn with(self, word: u64) -> Self {
        let mut x = (self.0 ^ word).wrapping_add(0x9E37_79B9_7F4A_7C15);
        x = (x ^ x >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        x = (x ^ x >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
        Self(x ^ x >> 31)
    }
}

impl fmt::Display for TeamId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::WORLD => f.write_str("\"world\""),
            // Siblings have neighbouring ids, which a reader could not tell apart.
            _ => write!(f, "\"{:08x}\"", self.with(0).0 >> 32),
        }
    }
}

/// One engine's handle on one of its teams.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TeamKey(pub(crate) usize);

impl TeamKey {
    /// The team of all ranks, which an engine starts with.
    pub const WORLD: Self = Self(0);
}

/// One engine's handle on one of its requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RequestKey(pub(crate) usize);

/// An endpoint's place in its engine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct EndpointKey(pub(crate) u32);

/// A channel's place in its engine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ChannelKey(pub(crate) usize);
