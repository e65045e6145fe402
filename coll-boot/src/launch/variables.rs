//! Reading what a launcher put in the environment.

use std::env;
use std::ops::RangeInclusive;

use super::{MAX_RANKS, startup};
use crate::Result;

/// A variable's value, unless it is unset or blank.
pub(super) fn text(name: &str) -> Option<String> {
    let value = env::var_os(name)?.to_string_lossy().trim().to_owned();
    (!value.is_empty()).then_some(value)
}

pub(super) fn is_set(name: &str) -> bool {
    text(name).is_some()
}

pub(super) fn number(name: &str, range: RangeInclusive<usize>) -> Result<usize> {
    let text = text(name);
    let number = text.as_ref().and_then(|text| text.parse().ok());
    number.filter(|number| range.contains(number)).ok_or_else(|| {
        let value = text.map_or("not set".into(), |text| format!("{text:?}"));
        let (least, most) = range.into_inner();
        startup(format!("{name} is {value}, but must be a number from {least} to {most}"))
    })
}

/// A rank's number, and how many ranks its job has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place {
    /// From 0.
    pub rank: usize,
    /// At least 1.
    pub size: usize,
}

impl Place {
    pub(super) fn from_env([rank, size]: [&str; 2]) -> Result<Self> {
        let size = number(size, 1..=MAX_RANKS)?;
        Ok(Self { rank: number(rank, 0..=size - 1)?, size })
    }

    pub(super) fn cannot_join(self, why: impl std::fmt::Display) -> crate::Error {
        startup(format!("rank {} cannot join the job: {why}", self.rank))
    }
}
