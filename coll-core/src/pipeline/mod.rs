//! Collectives on their way: [admitted](admission) fragment by fragment in their team's order, run
//! by the executor until they block, run again when that is over, and completed in the same order.

mod admission;
mod binding;
mod completion;
mod copying;
mod in_turn;
mod triggers;

use std::rc::Rc;

pub(crate) use admission::{Begun, Eager};
pub(crate) use binding::Binder;
use slab::Slab;

use crate::backend::{Backend, Link, Work};
use crate::endpoint::{Blocked, Spin};
use crate::header::{Envelope, Header};
use crate::id::{EndpointKey, RequestKey, TeamKey};
use crate::memory::{Buffer, Buffers};
use crate::notice::{Claim, Content};
use crate::recorder::SpanKind;
use crate::schedule::{Borrows, Fault, Fragment, Packing, SMALL_SCRATCH, Schedule, Staged, State};
use crate::team::Team;
use crate::worker::Worker;
use crate::{ErrorKind, VectorLevel};

/// A fragment that has outlived the call into the engine that began it.
pub(crate) struct Admitted {
    pub(crate) fragment: Fragment,
    pub(crate) schedule: Rc<Schedule>,
    pub(crate) request: RequestKey,
    pub(crate) team: TeamKey,
    /// What it counts against its team's pipeline.
    pub(crate) load: usize,
    /// With the bytes that it counts as.
    pub(crate) scratch: Option<(Buffer, usize)>,
    extra: Option<Box<Extra>>,
    /// A zero-copy send or a fetch on this link has failed, so it runs no further, and waits to
    /// hear why.
    pub(crate) lost: Option<Link>,
}

/// What few fragments have, until they are user-complete.
enum Extra {
    /// A buffer of its call is not contiguous.
    Packing(Packing),
    /// A device copies its call's buffers.
    Staged(Staged),
    /// It is the last of a call whose buffers the backend has borrowed.
    Borrows(#[expect(dead_code, reason = "dropping them gives them back")] Box<Borrows>),
    /// It has nothing else, and the timeline follows it.
    Recorded,
}

impl Extra {
    /// Runs the fragment that has it.
    #[inline(never)]
    fn run<B: Backend>(
        &mut self,
        worker: &mut Worker<B>,
        (key, fragment, schedule): (usize, &mut Fragment, &Schedule),
        spin: Option<&mut Spin>,
    ) {
        let before = fragment.cursor;
        worker.details().into_iter().for_each(|details| details.retry(key));
        match self {
            Self::Packing(packing) => fragment.run_packed(schedule, &mut worker.endpoints, packing),
            _ => _ = fragment.run(schedule, &mut worker.endpoints, spin),
        }
        if let (Self::Staged(_), State::Done) = (self, fragment.state) {
            fragment.state = State::Storing;
        }
        if let Some(details) = worker.details().filter(|_| fragment.cursor != before) {
            details.resume(key);
        }
    }

    #[inline(never)]
    #[expect(clippy::boxed_local, reason = "freeing it stays out of the caller")]
    fn end<B: Backend>(mut self: Box<Self>, worker: &mut Worker<B>, key: usize) {
        if let Self::Packing(packing) = &mut *self {
            packing.recycle(&mut worker.endpoints.buffers);
        }
        worker.details().into_iter().for_each(|details| details.end(key));
    }
}

/// The collectives of all teams.
pub(crate) struct Pipelines {
    pub(crate) binder: Binder,
    pub(crate) fragments: Slab<Admitted>,
    /// Scratch memory that fragments hold.
    pub(crate) scratch_held: usize,
    /// A fragment with the user's operator has moved. That ends a turn, to let go of the engine.
    pub(crate) has_run_operator: bool,
    /// The scratch memory of the next call of one fragment, which takes it along if it must wait.
    spare: Buffer,
    /// Teams whose next admission waits for the next turn. It may still name a team that does not.
    deferred: Vec<TeamKey>,
}

impl Pipelines {
    pub(crate) fn new(vector: VectorLevel, depth: usize) -> Self {
        Self {
            binder: Binder::new(vector),
            fragments: Slab::with_capacity(depth),
            scratch_held: 0,
            has_run_operator: false,
            spare: Buffers::default().take(SMALL_SCRATCH),
            deferred: Vec::new(),
        }
    }

    /// Runs an active fragment that is not in the pending queue.
    fn run<B: Backend>(&mut self, worker: &mut Worker<B>, key: usize, spin: Option<&mut Spin>) {
        worker.visits += 1;
        let Admitted { fragment, schedule, lost, extra, .. } = &mut self.fragments[key];
        if let Some(link) = *lost {
            fragment.state = State::Settling;
            return self.fail_if_gone(worker, key, link);
        }
        let before = fragment.cursor;
        match extra.as_deref_mut() {
            Some(extra) => extra.run(worker, (key, fragment, schedule), spin),
            None => _ = fragment.run(schedule, &mut worker.endpoints, spin),
        }
        let has_moved = fragment.cursor != before;
        worker.activity += u64::from(has_moved);
        self.has_run_operator |= has_moved & schedule.kernel.is_users;
        // Going back to its place in the pending queue is not a new stall.
        let is_new = !std::mem::take(&mut fragment.sender.has_queued) || has_moved;
        self.after_run(worker, key, is_new);
    }

    #[inline]
    fn after_run<B: Backend>(&mut self, worker: &mut Worker<B>, key: usize, is_new: bool) {
        let Admitted { ref mut fragment, team, .. } = self.fragments[key];
        if let Some(fault) = fragment.fault.take() {
            return self.fail(worker, key, *fault);
        }
        match fragment.state {
            State::Blocked(Blocked::Parked, endpoint) => {
                let link = worker.endpoints[endpoint].link;
                worker.endpoints.links.park(fragment.sender.tag, link);
                worker.endpoints.counters.parks += u64::from(is_new);
                if worker.recorder.is_some() {
                    self.record_stall(worker, key, (SpanKind::Parked, link), is_new);
                }
            }
            State::Blocked(Blocked::NoCredit, endpoint) => {
                worker.lacks_credit(team, endpoint);
                let why = (SpanKind::NoCredit, worker.endpoints[endpoint].link);
                self.record_stall(worker, key, why, is_new);
            }
            State::Blocked(Blocked::Gone, endpoint) => {
                self.fail_if_gone(worker, key, worker.endpoints[endpoint].link);
            }
            State::Storing => self.begin_store(worker, key),
            _ => {}
        }
    }

    #[cold]
    fn record_stall<B: Backend>(
        &mut self,
        worker: &mut Worker<B>,
        key: usize,
        why: (SpanKind, Link),
        is_new: bool,
    ) {
        let Admitted { ref fragment, ref mut extra, team, .. } = self.fragments[key];
        if let Some(recorder) = &mut worker.recorder
            && let team = (team, &worker.teams[team])
            && let Some((details, span)) = recorder.fragment(team, &fragment.envelope)
        {
            details.stall(key, span, why, is_new);
            extra.get_or_insert_with(|| Box::new(Extra::Recorded));
        }
    }

    #[cold]
    fn fail<B: Backend>(&self, worker: &mut Worker<B>, key: usize, fault: Fault) {
        let Admitted { ref fragment, team, .. } = self.fragments[key];
        let (history, seq) = (&worker.teams[team].history, fragment.envelope.seq());
        let (call, peer) = (history.describe(seq), |from| worker.endpoints[from].peer);
        let (words, me) = (history.wording(), history.rank);
        let cause = match fault {
            Fault::Mismatch { from, mine, theirs } => {
                history.mismatch(seq, Some(mine), peer(from), theirs)
            }
            Fault::Length { from, sent, wanted } => words.error(
                ErrorKind::Transport,
                format!(
                    "in {call}, {} sent {sent} bytes where {wanted} belong",
                    words.rank(peer(from))
                ),
            ),
            Fault::Panic(text) => words.blame(
                me,
                ErrorKind::Aborted,
                format!("in {call}, the operator of {} panicked: {text}", words.rank(me)),
            ),
        };
        worker.fail(team, cause);
    }

    /// Fails the team of a fragment that needs the peer on `link`, if that is gone.
    #[cold]
    fn fail_if_gone<B: Backend>(&self, worker: &mut Worker<B>, key: usize, link: Link) {
        let Admitted { ref fragment, team, .. } = self.fragments[key];
        let Team { history, members, .. } = &worker.teams[team];
        if let Some(cause) = worker.endpoints.links.state(link).gone()
            && let Some(peer) = members.rank_of(link)
        {
            let cause = history.lost(fragment.envelope.seq(), peer, cause);
            worker.fail(team, cause);
        }
    }

    /// Runs those of a team's active fragments that `wakes` picks, oldest first, and those that have
    /// been given the credits that they lacked.
    #[inline]
    fn wake<B: Backend>(
        &mut self,
        worker: &mut Worker<B>,
        team: TeamKey,
        wakes: impl Fn(&Fragment) -> bool,
    ) {
        let mut nth = 0;
        while let Some(&key) = worker.teams[team].pipeline.active.get(nth) {
            let fragment = &self.fragments[key].fragment;
            let is_credited = matches!(fragment.state, State::Blocked(Blocked::NoCredit, endpoint)
                if worker.endpoints[endpoint].has_credit(fragment.sender.ordinal));
            if is_credited || wakes(fragment) {
                self.run(worker, key, None);
            }
            nth += 1;
        }
        self.pump(worker, team);
    }

    /// After a message has been filed on one of a team's endpoints.
    #[inline]
    pub(crate) fn on_arrival<B: Backend>(
        &mut self,
        worker: &mut Worker<B>,
        team: TeamKey,
        endpoint: EndpointKey,
        header: &Header,
    ) {
        self.wake(worker, team, |fragment| {
            fragment.state == State::Blocked(Blocked::Awaiting, endpoint)
                && fragment.envelope.seq() == header.envelope.seq()
                && fragment.envelope.fragment() == header.envelope.fragment()
        });
    }

    /// After a link has closed, or credits have been granted. Parked fragments are retried anyway,
    /// and the others find out by running again.
    pub(crate) fn on_link_change<B: Backend>(&mut self, worker: &mut Worker<B>, team: TeamKey) {
        self.wake(worker, team, |fragment| {
            use Blocked::{Awaiting, NoCredit};
            matches!(fragment.state, State::Blocked(Awaiting | NoCredit, _) | State::Settling)
        });
    }

    /// Lets a caller that waits for a request take the messages of its team's oldest fragments from
    /// their links.
    #[inline]
    pub(crate) fn pull<B: Backend>(
        &mut self,
        worker: &mut Worker<B>,
        request: RequestKey,
        spin: &mut Spin,
    ) {
        let team = worker.requests[request].team;
        while let Some(&oldest) = worker.teams[team].pipeline.active.front()
            && let State::Blocked(Blocked::Awaiting, _) = self.fragments[oldest].fragment.state
        {
            self.run(worker, oldest, Some(spin));
            let is_done = self.fragments[oldest].fragment.state == State::Done;
            self.wake(worker, team, |_| false);
            if !is_done || worker.requests[request].is_user_complete() {
                return;
            }
        }
    }

    /// Gives a fragment its turn from the pending queue. Its team is to be pumped after the pass,
    /// so that new fragments line up behind all that were waiting.
    pub(crate) fn retry<B: Backend>(&mut self, worker: &mut Worker<B>, key: usize) -> TeamKey {
        self.fragments[key].fragment.sender.has_queued = true;
        self.run(worker, key, None);
        self.fragments[key].team
    }

    /// After the backend has reported one of a fragment's tasks.
    pub(crate) fn on_finished<B: Backend>(
        &mut self,
        worker: &mut Worker<B>,
        key: usize,
        (link, work): (Link, Work),
        delivered: bool,
    ) {
        let Admitted { fragment, team, lost, .. } = &mut self.fragments[key];
        let team = *team;
        fragment.finish(work);
        if fragment.state == State::Retiring {
            self.retire(worker, key);
        } else if !delivered && work != Work::Send {
            // Most likely the peer's team has failed, and the news is still on its way. Failing now
            // would hide that cause, so this asks for it. A lost copy is left to its receiver, which
            // may well have finished and gone.
            if lost.replace(link).is_none() {
                let claim = claim(&worker.teams[team], &fragment.envelope);
                worker.tell(link, team, Content::Lost(Some(claim)));
            }
            self.fail_if_gone(worker, key, link);
        } else if fragment.state == State::Settling {
            self.run(worker, key, None);
            self.pump(worker, team);
        }
    }

    /// A team's unfinished calls, oldest first, some of them more than once.
    pub(crate) fn calls<'a>(
        &'a self,
        team: &'a Team,
    ) -> impl Iterator<Item = (RequestKey, &'a Envelope, &'a Schedule)> {
        let active = team.pipeline.active.iter().map(|&key| &self.fragments[key]);
        let queued = team.pipeline.queue.iter();
        (active.map(|it| (it.request, &it.fragment.envelope, &*it.schedule)))
            .chain(queued.map(|it| (it.request, &it.job.envelope, &*it.job.schedule)))
    }
}

/// A call of this rank's, as told to a peer.
pub(crate) fn claim(team: &Team, call: &Envelope) -> Claim {
    Claim { fingerprint: call.fingerprint(), seq: call.seq(), rank: team.history.rank }
}
