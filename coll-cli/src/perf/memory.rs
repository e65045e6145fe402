//! Refuses a run that cannot fit in memory, before the kernel has to kill something.

use super::case::Case;
use super::sizes::{exactly, roughly};
use crate::failure::{Failure, REFUSED, Result};

/// Takes all `ranks` to be on this host.
pub(super) fn check(cases: &[Case], ranks: usize, threads: usize) -> Result<()> {
    let Some(available) = coll_sm::available_memory() else { return Ok(()) };
    let Some(largest) = cases.iter().max_by_key(|case| case.memory(ranks)) else { return Ok(()) };
    let needed = largest.memory(ranks) * threads as u128;
    if needed <= available {
        return Ok(());
    }
    let fitting = 1 << (available / (needed / largest.bytes())).max(1).ilog2();
    let each = if threads == 1 { String::new() } else { format!(" with {threads} threads each") };
    let message = format!(
        "{largest} needs {} of buffers in a team of {ranks}{each}, but {} of memory is available; \
         --sizes up to {} would fit",
        roughly(needed),
        roughly(available),
        exactly(fitting),
    );
    Err(Failure::new(REFUSED, message))
}
