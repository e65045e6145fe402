//! Schedules: plans that are bound to one team's endpoints, and the one executor that runs them.
//!
//! A schedule serves all calls of one team that agree in everything but their buffers and their
//! count, where that stays within a factor of two. So a call only has to find its schedule, and to
//! say where its blocks are.

mod cache;
mod executor;
mod job;
mod task;
mod uneven;
mod view;

use std::rc::Rc;

pub(crate) use cache::Schedules;
pub(crate) use executor::{Fault, Fragment, State};
pub(crate) use job::{Checked, Job};
pub(crate) use task::Program;

use crate::memory::Stores;
use crate::plan::{Blocks, Method};
use crate::reduce::Kernel;
use crate::tuning::{Choice, Problem, Tunings};

/// All that a call's schedule depends on, within its team.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Key(u64);

pub(crate) struct Schedule {
    key: Key,
    /// Shared by the schedules that have one plan.
    pub(crate) program: Rc<Program>,
    /// A user's operator takes its place.
    kernel: Kernel,
    /// With the fewest bytes that it serves.
    problem: Problem,
    method: Method,
    /// Into how many parts it divides a fragment.
    parts: usize,
    /// A call whose longest block has fewer bytes than this is one fragment. The rest is for those.
    single_below: usize,
    /// The length of a full block, in an uneven call.
    width: usize,
    /// The most that the fragment counts against its team's pipeline.
    pub(crate) load: usize,
    /// The most scratch memory that it needs.
    pub(crate) scratch: usize,
    stores: Stores,
}

impl Schedule {
    /// For calls like `call`, which `problem` describes.
    pub(crate) fn new(
        call: &Checked,
        (problem, method): (Problem, Method),
        program: Rc<Program>,
        kernel: Kernel,
        tunings: &Tunings,
    ) -> Self {
        let Problem { collective, ranks, bytes, reach, .. } = problem;
        let fewest = bytes.checked_ilog2().map_or(0, |power| 1 << power);
        let problem = Problem { bytes: fewest, ..problem };
        // Fragments only grow with a call, so what is one fragment here is one at any of its sizes.
        let least = tunings.choice(problem, method).fragmentation;
        let step = if collective.is_uneven() { least.width() } else { least.step() };
        let is_empty = collective.moves_data() && !collective.is_uneven() && bytes == 0;
        let most = step.min((2 * fewest).saturating_sub(1));
        let Choice { fragmentation, load, .. } =
            tunings.choice(Problem { bytes: most, ..problem }, method);
        let scratch = program.scratch_slots * fragmentation.width();
        Self {
            key: call.key,
            program,
            kernel,
            problem,
            method,
            parts: match method.blocks(collective, ranks) {
                Blocks::Parts(parts) => parts,
                Blocks::Ranks => 1,
            },
            single_below: if is_empty { 0 } else { step + 1 },
            width: fragmentation.width(),
            load,
            scratch,
            stores: tunings.of(reach).stores(collective, ranks, fewest, scratch),
        }
    }

    /// Whether a call is surely one fragment.
    #[inline(always)]
    pub(crate) fn is_single(&self, call: &Checked) -> bool {
        call.longest() < self.single_below
    }
}
