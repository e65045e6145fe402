//! `--memory cuda`: where the buffers lie.

use std::fmt;

use clap::ValueEnum;

use super::Options;
use crate::failure::{Failure, REFUSED, Result};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(super) enum Memory {
    /// The CPU's
    Host,
    /// A GPU's: ranks take the devices that they see in turn
    Cuda,
}

impl fmt::Display for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.to_possible_value().expect("no kind is hidden").get_name())
    }
}

/// Refuses what does not go with device memory, and a host that has none.
pub(super) fn check(options: &Options) -> Result<()> {
    match options.memory {
        Memory::Host => Ok(()),
        Memory::Cuda if options.allocate => Err(refusal("does not go with --allocate".into())),
        Memory::Cuda => of_rank(0).map(drop),
    }
}

fn refusal(why: String) -> Failure {
    Failure::new(REFUSED, format!("--memory cuda {why}"))
}

/// The ordinal of a rank's device.
pub(super) fn of_rank(rank: usize) -> Result<usize> {
    let devices =
        coll::cuda::devices().map_err(|why| refusal(format!("does not work here: {why}")))?;
    rank.checked_rem(devices.len()).ok_or_else(|| refusal("finds no device".into()))
}
