//! One case that is timed again and again on the same buffers, for `coll tune`.

use std::time::Duration;

use coll::Team;
use coll::raw::{Call, Collective, Datatype, Operator};

use super::buffers::Buffers;
use super::case::Case;
use super::measure::agree;
use super::mode::{Caller, Mode};
use super::timing;
use crate::failure::Result;

pub(crate) struct Workload {
    buffers: Buffers,
    round: u64,
}

/// As `coll perf` has it by default.
fn case(collective: Collective, bytes: usize) -> Case {
    let case = Case::new(collective, Datatype::F32, Operator::Sum);
    Case { count: bytes.div_ceil(case.element_size()), ..case }
}

impl Workload {
    /// The bytes that all ranks together would take.
    pub(crate) fn memory(collective: Collective, bytes: usize, ranks: usize) -> u128 {
        case(collective, bytes).memory(ranks)
    }

    /// All methods that take the team must be called by all its ranks, and on the same team.
    pub(crate) fn new(team: &mut Team, collective: Collective, bytes: usize) -> Result<Self> {
        let buffers = Buffers::new(&case(collective, bytes), team.rank(), team.size());
        let mut buffers = agree(team, buffers)?;
        buffers.fill(0)?;
        Ok(Self { buffers, round: 0 })
    }

    pub(crate) fn call(&mut self) -> Call {
        self.buffers.call()
    }

    /// The median nanoseconds of the calls in about `time`, and of `calls` at least. All ranks get
    /// the same answer.
    pub(crate) fn time(&mut self, team: &mut Team, time: Duration, calls: usize) -> Result<u64> {
        // SAFETY: the buffers were made for this rank of this team, and outlive the caller.
        let mut caller = unsafe { Caller::new(team, self.call(), Mode::Blocking) }?;
        Ok(timing::time_for(team, |team| caller.run(team), (time, calls))?.median)
    }

    /// Runs it on new data, and checks the result.
    pub(crate) fn check(&mut self, team: &mut Team) -> Result<()> {
        self.round += 1;
        self.buffers.fill(self.round)?;
        self.time(team, Duration::ZERO, 1)?;
        agree(team, self.buffers.check())
    }
}
