//! The state of a request, and of each of its fragments.

use crate::backend::Link;
use crate::buffers::Buffer;
use crate::cut::Cut;
use crate::engine::Staging;
use crate::fingerprint::Fingerprint;
use crate::ledger::Seq;
use crate::memory::Stores;
use crate::parts::Uneven;
use crate::plan::PlanKey;
use crate::post::Errand;
use crate::reduce::Kernel;
use crate::team::{Rank, TeamKey};
use crate::{Error, Result, Trigger};

/// One engine's handle on one of its requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct RequestKey(pub(crate) usize);

/// What is to be done with a request's outcome. The engine keeps it, and never calls it.
pub type Watcher = Box<dyn FnOnce(Result<()>) + Send>;

/// What calls with one fingerprint have in common, worked out once.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Prepared {
    pub(crate) fingerprint: Fingerprint,
    pub(crate) in_place: bool,
    pub(crate) plan: PlanKey,
    pub(crate) cut: Cut,
    pub(crate) load: usize,
    /// The scratch memory that a fragment needs.
    pub(crate) scratch: usize,
    pub(crate) kernel: Kernel,
    /// How results are copied into place.
    pub(crate) stores: Stores,
}

/// All that the executor needs to know of a call.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Job {
    pub(crate) prepared: Prepared,
    pub(crate) team: TeamKey,
    pub(crate) seq: Seq,
    pub(crate) input: *const u8,
    pub(crate) output: *mut u8,
    /// Where the blocks are, if they have lengths of their own.
    pub(crate) uneven: Option<Uneven>,
}

/// One collective call on one rank, which has outlived the call that started it; or a job on a
/// lane; or an order, which has one fragment that is never admitted, and none once it has ended.
///
/// `net_complete` ≤ `user_complete` ≤ `admitted` ≤ `fragments`.
pub(crate) struct Request {
    pub(crate) job: Job,
    /// A failure cuts this down to the fragments that were admitted.
    pub(crate) fragments: usize,
    pub(crate) admitted: usize,
    /// Fragments whose result is in place, and whose messages need no further call.
    pub(crate) user_complete: usize,
    /// Those of them that the backend has finished with too.
    pub(crate) net_complete: usize,
    pub(crate) has_handle: bool,
    pub(crate) failure: Option<Error>,
    /// If its buffer lies in pieces.
    pub(crate) staging: Option<Box<Staging>>,
    /// These three go when it ends.
    pub(crate) errand: Option<Box<Errand>>,
    pub(crate) trigger: Option<Box<Trigger>>,
    pub(crate) watcher: Option<Watcher>,
}

impl Request {
    pub(crate) fn new(job: Job) -> Self {
        Self {
            job,
            // An empty call that is triggered keeps its place by a fragment without tasks.
            fragments: job.prepared.cut.fragments.max(1),
            admitted: 0,
            user_complete: 0,
            net_complete: 0,
            has_handle: true,
            failure: None,
            staging: None,
            errand: None,
            trigger: None,
            watcher: None,
        }
    }

    #[inline]
    pub(crate) fn is_user_complete(&self) -> bool {
        self.user_complete == self.fragments
    }

    pub(crate) fn outcome(&self) -> Result<()> {
        self.failure.clone().map_or(Ok(()), Err)
    }

    pub(crate) fn can_be_released(&self) -> bool {
        self.net_complete == self.fragments && !self.has_handle
    }
}

/// Why a fragment is not running, which says what will start it again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    /// It has not stopped for anything yet, or is being retried.
    Ready,
    /// Until a message comes from this rank.
    Awaiting(Rank),
    /// Until this rank returns window credits.
    WindowFull(Rank),
    /// In the pending queue, until the link to this rank has a queue credit and a slot.
    Parked(Rank, Link),
    /// Until the backend reports its loans and fetches; or, if one was lost, until its team fails.
    Settling,
    /// Its tasks are done, and it waits for older fragments to leave the team first.
    Done,
    /// User-complete, and kept until the backend has reported its last task.
    Retiring,
}

/// A slice of a request, on its way through the plan.
pub(crate) struct Fragment {
    /// Its number in the request.
    pub(crate) index: usize,
    /// Its number among all of the team's fragments on this rank.
    pub(crate) ordinal: u64,
    /// The next task.
    pub(crate) cursor: usize,
    pub(crate) state: State,
    /// Started sends, each of which holds a queue credit.
    pub(crate) sends: u32,
    /// Started fetches, each of which holds a queue credit.
    pub(crate) fetches: u32,
    pub(crate) loans: u32,
    /// A loan or a fetch on this link has failed, so it runs no further, and waits to hear why.
    pub(crate) lost: Option<Link>,
    pub(crate) scratch: Option<Buffer>,
}

impl Fragment {
    #[inline]
    pub(crate) fn new(index: usize, ordinal: u64, scratch: Option<Buffer>) -> Self {
        let (state, lost) = (State::Ready, None);
        Self { index, ordinal, cursor: 0, state, sends: 0, fetches: 0, loans: 0, lost, scratch }
    }

    /// Whether the backend may still touch its buffers.
    #[inline]
    pub(crate) fn is_borrowed(&self) -> bool {
        self.loans + self.fetches > 0
    }

    /// Whether the backend has tasks of it still to report.
    #[inline]
    pub(crate) fn is_in_flight(&self) -> bool {
        self.sends > 0 || self.is_borrowed()
    }
}

#[cfg(test)]
mod tests {
    use std::ptr;

    use bytemuck::Zeroable;

    use super::*;
    use crate::cut::Blocks;
    use crate::plan::{Plan, PlanCache};
    use crate::{Datatype, ErrorKind, Operator, VectorLevel};

    /// A request with a fragment for each of its bytes.
    fn request(bytes: usize) -> Request {
        let prepared = Prepared {
            fingerprint: Fingerprint::zeroed(),
            in_place: true,
            plan: PlanCache::default().keep(Plan::default()),
            cut: Cut::new(bytes, 1, Blocks::Ranks, 1),
            load: 0,
            scratch: 0,
            kernel: Kernel::new(VectorLevel::best(), Datatype::U8, Operator::Sum),
            stores: Stores::Cached,
        };
        let (team, seq) = (TeamKey::WORLD, Seq::zeroed());
        let (input, output) = (ptr::null(), ptr::null_mut());
        Request::new(Job { prepared, team, seq, input, output, uneven: None })
    }

    #[test]
    fn a_request_is_complete_for_its_user_before_the_backend_has_finished() {
        let mut request = request(3);
        (request.admitted, request.user_complete) = (3, 2);
        assert!(!request.is_user_complete());
        request.user_complete = 3;
        assert!(request.is_user_complete());
    }

    #[test]
    fn an_empty_call_is_not_complete_before_its_turn() {
        let mut request = request(0);
        assert!(!request.is_user_complete());
        (request.admitted, request.user_complete) = (1, 1);
        assert!(request.is_user_complete());
    }

    #[test]
    fn a_request_is_released_after_both_the_backend_and_the_handle_in_either_order() {
        let finish: fn(&mut Request) = |request| request.net_complete = 3;
        let let_go: fn(&mut Request) = |request| request.has_handle = false;
        for steps in [[finish, let_go], [let_go, finish]] {
            let mut request = request(3);
            (request.admitted, request.user_complete, request.net_complete) = (3, 3, 2);
            for step in steps {
                assert!(!request.can_be_released());
                step(&mut request);
            }
            assert!(request.can_be_released());
        }
    }

    #[test]
    fn a_failure_is_the_outcome_each_time_that_it_is_asked_for() {
        let (mut request, error) = (request(1), Error::new(ErrorKind::Aborted, "given up"));
        assert_eq!(request.outcome(), Ok(()));
        request.failure = Some(error.clone());
        assert_eq!([request.outcome(), request.outcome()], [Err(error.clone()), Err(error)]);
    }

    #[test]
    fn every_task_keeps_a_fragment_in_flight_but_a_copied_send_borrows_nothing() {
        for ((sends, fetches, loans), expected) in [
            ((0, 0, 0), (false, false)),
            ((1, 0, 0), (true, false)),
            ((0, 1, 0), (true, true)),
            ((0, 0, 1), (true, true)),
            ((2, 1, 1), (true, true)),
        ] {
            let fragment = Fragment { sends, fetches, loans, ..Fragment::new(0, 0, None) };
            let found = (fragment.is_in_flight(), fragment.is_borrowed());
            assert_eq!(found, expected, "{sends} sends, {fetches} fetches and {loans} loans");
        }
    }
}
