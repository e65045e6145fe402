//! One rank's state machine. Its parts are the files beside this one.

mod departures;
mod eager;
mod events;
mod failure;
#[cfg(feature = "inspect")]
pub mod inspect;
mod limits;
mod mismatch;
mod offload;
mod post;
mod schedule;
mod staging;
mod stalls;
mod submit;
mod teams;

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use slab::Slab;

use crate::backend::{Backend, Link, Progress, Tag};
use crate::cost::Choices;
use crate::links::Links;
use crate::placement::Placement;
use crate::plan::PlanCache;
use crate::request::{Fragment, Request, RequestKey, Watcher};
use crate::team::{MAX_RANKS, Rank, Team, TeamId, TeamKey};
use crate::{Notice, Result, Tuning, VectorLevel};

pub use limits::Limits;
pub use offload::Persistent;
pub use post::{Access, Message, PutSignal};
pub(crate) use staging::Staging;

/// How often things have happened in one context.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Calls that were started. Each step of a message or a one-sided access counts as one.
    pub calls: u64,
    /// Fragments that were begun.
    pub fragments: u64,
    /// Bytes of payload that were sent.
    pub bytes_sent: u64,
    /// Calls that outlived their start, and so became requests in the slab.
    pub requests: u64,
    /// Times that a fragment joined the pending queue.
    pub parks: u64,
    /// Times that a fragment found a window full.
    pub window_stalls: u64,
    /// Messages that only returned window credits.
    pub credit_messages: u64,
    /// Messages that were copied out of a held slot to free it.
    pub spills: u64,
    /// Times that a thread went to sleep in a wait.
    pub sleeps: u64,
}

/// A fragment in the slab.
struct Admitted {
    request: RequestKey,
    fragment: Fragment,
}

/// One rank's links, teams and requests.
///
/// It does nothing on its own. To drive it:
///
/// 1. [`submit`](Self::submit) a call. If that gives a request, [`test`](Self::test) it until it
///    is complete or fails, and [`release`](Self::release) it, before or after.
/// 2. Before sleeping, arm the backend, [`tidy`](Self::tidy), and sleep only if one more
///    [`progress`](Self::progress) finds nothing to do.
/// 3. When a wait grows long, call [`report_stalls`](Self::report_stalls) now and then.
/// 4. Carry [`take_notices`](Self::take_notices) to the other engines' [`hear`](Self::hear), and
///    tell it of ranks that are [`gone`](Self::peer_gone).
///
/// Keys belong to the engine that made them; one that was dropped or released must not be used.
pub struct Engine<B: Backend> {
    /// This engine's rank in the job.
    rank: usize,
    links: Links<B>,
    /// The limits that all teams share. Each team has its own tuning for the rest.
    tuning: Tuning,
    limits: Limits,
    placement: Placement,
    vector: VectorLevel,
    choices: Choices,
    plans: PlanCache,
    teams: Slab<Team>,
    directory: teams::Directory,
    requests: Slab<Request>,
    fragments: Slab<Admitted>,
    post: post::Post,
    /// Fragments that wait for a queue credit or a slot, first come first.
    pending: VecDeque<Tag>,
    /// Teams whose next fragment waits for its trigger, or only for the next turn.
    held_back: VecDeque<TeamKey>,
    /// Requests that have not ended.
    unfinished: usize,
    ended: Vec<(Watcher, Result<()>)>,
    /// Scratch memory that fragments hold.
    scratch_held: usize,
    notices: Vec<(Link, Notice)>,
    /// Grows whenever anything moves.
    activity: u64,
    /// Calls of `progress` since anything moved.
    idle_polls: u32,
}

// SAFETY: the raw pointers are into callers' buffers and the backend's slots. Neither is tied to
// a thread, and submitting a call gives the engine the sole use of its buffers.
unsafe impl<B: Backend + Send> Send for Engine<B> {}

impl<B: Backend> Engine<B> {
    /// The engine of rank `rank` among `size`, with the team [`TeamKey::WORLD`].
    ///
    /// # Panics
    /// If the rank is not below the size, the size is above [`MAX_RANKS`], the radix is not a
    /// power of two, or the depth or granule is 0.
    pub fn new(backend: B, rank: usize, size: usize, tuning: Tuning, vector: VectorLevel) -> Self {
        assert!(rank < size && size <= MAX_RANKS, "there is no rank {rank} of {size}");
        tuning.check();
        let (mut teams, placement) = (Slab::new(), Placement::together(tuning));
        teams.insert(Team::world(Rank::new(rank), size, &placement));
        let mut plans = PlanCache::default();
        Self {
            rank,
            links: Links::new(backend, size),
            tuning,
            limits: Limits::default(),
            placement,
            vector,
            choices: Choices::default(),
            post: post::Post::new(&mut plans),
            plans,
            teams,
            directory: teams::Directory::new(FxHashMap::from_iter([(
                TeamId::WORLD,
                TeamKey::WORLD,
            )])),
            requests: Slab::with_capacity(4),
            fragments: Slab::with_capacity(tuning.depth),
            pending: VecDeque::with_capacity(tuning.depth),
            held_back: VecDeque::new(),
            unfinished: 0,
            ended: Vec::new(),
            scratch_held: 0,
            notices: Vec::new(),
            activity: 0,
            idle_polls: 0,
        }
    }

    /// Says that rank `r` of the job is on host `hosts[r]`. The engine's own tuning then holds
    /// inside a host, and `between` on the network, but for `forced`, `reproducible`, `patience`
    /// and `scratch_bytes`. All ranks must have the same hosts, and the same two tunings.
    ///
    /// A team inside one host uses the first tuning, and a team with one rank on each of its hosts
    /// the second. Any other goes host by host where it can, and sends no message longer than both
    /// tunings allow.
    ///
    /// # Panics
    /// If there is not one host for each rank, if `between` is a tuning that [`new`](Self::new)
    /// refuses, or if the engine has been used.
    pub fn place(&mut self, hosts: &[u32], between: Tuning) {
        let world = &mut self.teams[TeamKey::WORLD.0];
        let (size, is_reproducible) = (world.members.len(), world.is_reproducible);
        assert_eq!(hosts.len(), size, "each rank needs a host");
        assert!(world.is_unused() && self.activity == 0, "ranks are placed before anything else");
        between.check();
        self.placement = Placement::new(hosts, self.tuning, between);
        *world = Team::world(world.ledger.rank, size, &self.placement);
        world.is_reproducible = is_reproducible;
    }

    /// The backend.
    pub fn backend(&mut self) -> &mut B {
        &mut self.links.backend
    }

    /// The counters.
    pub fn counters(&self) -> Counters {
        self.links.counters
    }

    /// Counts a sleep, which only its driver knows of.
    pub fn note_sleep(&mut self) {
        self.links.counters.sleeps += 1;
    }

    /// A number that grows whenever anything moves, so that a waiter can tell idle from busy.
    pub fn activity(&self) -> u64 {
        self.activity
    }

    /// Advances every request as far as it can go now. `Complete` means that no request is
    /// unfinished, and that the backend has nothing in flight.
    pub fn progress(&mut self) -> Progress {
        match self.turn(None) {
            Progress::Complete if self.fragments.is_empty() && self.is_idle() => Progress::Complete,
            _ => Progress::Started,
        }
    }

    /// Whether every request is complete for its user, or has failed.
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.unfinished == 0
    }

    /// Advances every request, and says how far this one has come.
    ///
    /// # Errors
    /// What poisoned its team before it was complete. The engine has then let go of its buffers.
    #[inline]
    pub fn test(&mut self, request: RequestKey) -> Result<Progress> {
        if !self.requests[request.0].is_user_complete() {
            self.turn(Some(request));
        }
        self.status(request)
    }

    /// Says how far a request has come, without advancing anything.
    ///
    /// # Errors
    /// As for [`test`](Self::test).
    #[inline]
    pub fn status(&self, request: RequestKey) -> Result<Progress> {
        let request = &self.requests[request.0];
        match &request.failure {
            Some(failure) => Err(failure.clone()),
            None if request.is_user_complete() => Ok(Progress::Complete),
            None => Ok(Progress::Started),
        }
    }

    /// Drops the handle on a request. An unfinished one runs on, and is freed once the backend too
    /// has finished with it.
    pub fn release(&mut self, request: RequestKey) {
        self.requests[request.0].has_handle = false;
        self.reap(request);
    }

    /// Frees a request if both its counts are full and its handle is gone.
    fn reap(&mut self, request: RequestKey) {
        if self.requests[request.0].can_be_released() {
            self.plans.let_go(self.requests.remove(request.0).job.prepared.plan);
        }
    }
}

impl<B: Backend> Drop for Engine<B> {
    fn drop(&mut self) {
        self.cancel_tasks(None);
        for (tag, admitted) in &self.fragments {
            if admitted.fragment.is_borrowed() {
                self.links.backend.cancel(Tag(tag));
            }
        }
    }
}
