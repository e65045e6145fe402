//! From a call to its fragments.

use std::rc::Rc;

use super::uneven::Uneven;
use super::view::{Memory, View};
use super::{Fragment, Key, Schedule};
use crate::endpoint::Sender;
use crate::fingerprint::Fingerprint;
use crate::header::Envelope;
use crate::memory::Stores;
use crate::plan::{Fragmentation, Slice};
use crate::reduce::Kernel;
use crate::tuning::{Choice, Problem, Tunings};
use crate::{Call, Result, UserOperator};

/// A call whose arguments have been checked, but for its operator, which its schedule vouches for.
#[derive(Clone, Copy)]
pub(crate) struct Checked {
    pub(crate) key: Key,
    pub(crate) fingerprint: Fingerprint,
    /// In a block; 0 in an uneven call.
    pub(crate) bytes: usize,
    input: *const u8,
    output: *mut u8,
    user: Option<UserOperator>,
    /// With the bytes in the longest block.
    uneven: Option<(Uneven, usize)>,
}

impl Checked {
    /// Checks a call of rank `rank` of `ranks`.
    ///
    /// # Safety
    /// Its parts must live for as long as this, or any fragment that is made from it, is used.
    #[inline(always)]
    pub(crate) unsafe fn new(
        call: &Call,
        rank: usize,
        ranks: usize,
        is_reproducible: bool,
    ) -> Result<Self> {
        let (mut bytes, mut uneven) = (call.check(rank, ranks)?, None);
        if call.collective.is_uneven() {
            // SAFETY: as the caller promises.
            (bytes, uneven) = (0, Some(unsafe { Uneven::of(call, bytes, rank, ranks) }?));
        }
        let fingerprint = Fingerprint::of(call, bytes, is_reproducible);
        let size_class = (2 * bytes + 1).ilog2();
        let key =
            fingerprint.without_size() + u64::from(2 * size_class + u32::from(call.is_in_place()));
        let Call { input, output, user, .. } = *call;
        Ok(Self { key: Key(key), fingerprint, bytes, input, output, user, uneven })
    }

    #[inline(always)]
    pub(super) fn longest(&self) -> usize {
        self.uneven.map_or(self.bytes, |(_, longest)| longest)
    }

    #[inline(always)]
    fn kernel(&self, schedule: &Schedule) -> Kernel {
        self.user.as_ref().map_or(schedule.kernel, Kernel::of_user)
    }

    #[inline(always)]
    fn memory(&self, scratch: *mut u8) -> Memory {
        [self.input.cast_mut(), self.output, scratch]
    }

    /// The fragment of a call that [has only one](Schedule::is_single).
    #[inline(always)]
    pub(crate) fn only_fragment(
        &self,
        schedule: &Schedule,
        envelope: Envelope,
        sender: Sender,
        scratch: *mut u8,
    ) -> Fragment {
        let memory = self.memory(scratch);
        let view = match self.uneven {
            Some((uneven, _)) => View::uneven(memory, uneven, schedule.width, 0),
            None if schedule.parts == 1 => View::whole(memory, self.bytes),
            None => {
                let slice =
                    Slice::of_parts(0, self.bytes, schedule.problem.element, schedule.parts);
                View::sliced(memory, slice)
            }
        };
        Fragment::new(envelope, view, self.kernel(schedule), schedule.stores, sender)
    }
}

/// A call of any number of fragments.
pub(crate) struct Job {
    pub(crate) schedule: Rc<Schedule>,
    call: Checked,
    pub(crate) envelope: Envelope,
    pub(crate) fragmentation: Fragmentation,
    /// What a fragment counts against its team's pipeline.
    pub(crate) load: usize,
    /// The scratch memory that a fragment needs.
    pub(crate) scratch: usize,
    pub(crate) stores: Stores,
}

impl Job {
    pub(crate) fn new(
        schedule: Rc<Schedule>,
        call: Checked,
        envelope: Envelope,
        tunings: &Tunings,
    ) -> Self {
        let problem = Problem { bytes: call.bytes, ..schedule.problem };
        let Choice { mut fragmentation, load, .. } = tunings.choice(problem, schedule.method);
        // Ranks know different lengths, so all cut blocks of any length alike, and each has as
        // many fragments as its longest block needs.
        if let Some((_, longest)) = call.uneven {
            fragmentation.fragments = longest.div_ceil(fragmentation.width()).max(1);
        }
        let scratch = schedule.program.scratch_slots * fragmentation.width();
        let Problem { collective, ranks, bytes, reach, .. } = problem;
        let stores = tunings.of(reach).stores(collective, ranks, bytes, scratch);
        Self { schedule, call, envelope, fragmentation, load, scratch, stores }
    }

    /// A fragment. If it is `staged`, its part of the output lies there instead.
    pub(crate) fn fragment(
        &self,
        index: usize,
        sender: Sender,
        scratch: *mut u8,
        staged: Option<*mut u8>,
    ) -> Fragment {
        let mut memory = self.call.memory(scratch);
        if let Some(staged) = staged {
            memory[1] = staged.wrapping_sub(self.fragmentation.start(index));
        }
        let view = match self.call.uneven {
            Some((uneven, _)) => View::uneven(memory, uneven, self.fragmentation.width(), index),
            None => View::sliced(memory, self.fragmentation.slice(index)),
        };
        let (envelope, kernel) =
            (self.envelope.of_fragment(index), self.call.kernel(&self.schedule));
        let mut fragment = Fragment::new(envelope, view, kernel, self.stores, sender);
        // An empty call that is triggered keeps its place by a fragment without tasks.
        if self.fragmentation.fragments == 0 {
            fragment.cursor = self.schedule.program.len();
        }
        fragment
    }
}
