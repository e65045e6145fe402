//! Takes a team through one case: timed calls, and the checks around them.

use std::time::Duration;

use coll::{Algorithm, Team};

use super::buffers::Buffers;
use super::case::Case;
use super::device::{self, Memory};
use super::mode::{Caller, Mode};
use super::timing::{self, Latency};
use super::{Options, counters, ordering};
use crate::failure::{Failure, Result};

pub(super) struct Measurement {
    /// Only a collective has one.
    pub(super) algorithm: Option<Algorithm>,
    pub(super) latency: Latency,
    /// For overlap, the median nanoseconds that start and wait took from a caller that slept.
    pub(super) taken: Option<u64>,
    /// For a get or a put on shared memory, the median nanoseconds of `memcpy` in its place.
    pub(super) memcpy: Option<u64>,
    /// If asked for, what a call adds to each of the network's counters.
    pub(super) counters: Vec<(&'static str, f64)>,
}

impl Measurement {
    /// The percentage of the collective's time that was left free.
    pub(super) fn overlap(&self) -> Option<f64> {
        let alone = self.latency.median.max(1);
        self.taken.map(|taken| (1000 * alone.saturating_sub(taken) / alone) as f64 / 10.0)
    }
}

/// `number` tells this case's data from every other's.
pub(super) fn measure(
    team: &mut Team,
    case: &Case,
    number: u64,
    options: &Options,
) -> Result<Measurement> {
    let buffers = Buffers::new(case, team.rank(), team.size());
    let buffers = buffers.and_then(|it| match options.memory {
        Memory::Cuda => it.on_device(device::of_rank(team.rank())?),
        Memory::Host if options.allocate => it.allocated_by(team),
        Memory::Host => Ok(it),
    });
    let mut buffers = agree(team, buffers)?;
    let call = buffers.call();
    let algorithm = Some(team.algorithm(&call)?);
    // SAFETY: the buffers were made for this rank of this team, they outlive the caller, and they
    // are touched only between calls.
    let mut caller = unsafe { Caller::new(team, call, options.mode) }?;

    agree(team, buffers.fill(3 * number))?;
    let latency = timing::time(team, |team| caller.run(team), options.calls)?;
    agree(team, buffers.check())?;

    let mut counters = Vec::new();
    if options.counters {
        counters = counters::count(team, |team| caller.run(team).map(drop), latency.calls)?;
    }

    let mut taken = None;
    if options.mode == Mode::Overlap {
        caller.overlap(Duration::from_nanos(latency.median));
        agree(team, buffers.fill(3 * number + 1))?;
        taken = Some(timing::time(team, |team| caller.run(team), options.calls)?.median);
        agree(team, buffers.check())?;
    }

    let checked = if case.collective.moves_data() {
        // The timed calls all had the same data, so one that returned an earlier one's would pass.
        agree(team, buffers.fill(3 * number + 2))?;
        caller.run(team)?;
        buffers.check()
    } else {
        ordering::check(team, case, &mut caller)?
    };
    agree(team, checked)?;
    Ok(Measurement { algorithm, latency, taken, memcpy: None, counters })
}

/// Makes every rank fail if any has, and leaves the message with the lowest of those alone.
pub(crate) fn agree<T>(team: &mut Team, mine: Result<T>) -> Result<T> {
    let mut statuses = vec![0; team.size()];
    let status = mine.as_ref().map_or_else(|failure| failure.status, |_| 0);
    if let Err(error) = team.allgather_into(&[status], &mut statuses) {
        return mine.and(Err(error.into()));
    }
    match statuses.iter().position(|&status| status != 0) {
        Some(first) if first != team.rank() => Err(Failure::silent(statuses[first])),
        _ => mine,
    }
}
