//! What ranks tell each other as they start. It has a fixed size, so any allgather can carry it.

use bytemuck::{Pod, Zeroable};

use super::cores::Cores;
use crate::control::Secret;
use crate::{Error, ErrorKind, Result};

/// Text, cut short or padded with zeros.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub(super) struct Text<const N: usize>([u8; N]);

impl<const N: usize> Text<N> {
    pub(super) fn new(text: &str) -> Self {
        let mut bytes = [0; N];
        let len = text.len().min(N);
        bytes[..len].copy_from_slice(&text.as_bytes()[..len]);
        Self(bytes)
    }

    pub(super) fn get(&self) -> String {
        let text = self.0.split(|&byte| byte == 0).next().unwrap_or_default();
        String::from_utf8_lossy(text).into_owned()
    }
}

/// Why a rank cannot go on. Empty if it can.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub(super) struct Verdict(Text<320>);

impl Verdict {
    pub(super) fn of<T>(outcome: &Result<T>) -> Self {
        outcome.as_ref().err().map_or(Self::zeroed(), |error| Self(Text::new(&error.to_string())))
    }

    /// The first rank's failure, if there is one.
    pub(super) fn all_clear<'a>(verdicts: impl IntoIterator<Item = &'a Self>) -> Result<()> {
        let mut failures = verdicts.into_iter().map(|verdict| verdict.0.get()).enumerate();
        failures.find(|(_, why)| !why.is_empty()).map_or(Ok(()), |(rank, why)| {
            Err(Error::new(ErrorKind::Startup, format!("rank {rank} cannot start: {why}")))
        })
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Card {
    pub(super) version: Text<32>,
    pub(super) rank: u64,
    pub(super) verdict: Verdict,
    /// The shared settings, one to a line.
    pub(super) settings: Text<768>,
    pub(super) host: Text<64>,
    pub(super) control: Text<64>,
    pub(super) cores: Cores,
    /// These two count on rank 0's card only.
    pub(super) secret: Secret,
    pub(super) memory: coll_sm::Address,
}

impl Card {
    /// Finds the same fault, if any, on every rank.
    pub(super) fn check_all(cards: &[Self]) -> Result<()> {
        let (version, settings) = (cards[0].version.get(), cards[0].settings.get());
        for (rank, card) in cards.iter().enumerate() {
            if card.version.get() != version {
                return Err(other_version(rank, 0));
            }
            if card.rank != rank as u64 {
                let why = format!("the allgather put rank {} in rank {rank}'s place", card.rank);
                return Err(Error::new(ErrorKind::Startup, why));
            }
            let theirs = card.settings.get();
            let mut pairs = theirs.lines().zip(settings.lines());
            if let Some((theirs, first)) = pairs.find(|(theirs, first)| theirs != first) {
                let why = format!("rank {rank} has {theirs}, but rank 0 has {first}");
                return Err(Error::new(ErrorKind::Startup, why));
            }
        }
        Verdict::all_clear(cards.iter().map(|card| &card.verdict))
    }
}

pub(super) fn other_version(rank: usize, other: usize) -> Error {
    let why = format!("rank {rank} and rank {other} were built with different versions of coll");
    Error::new(ErrorKind::Startup, why)
}
