//! One rank's state machine: a thin front over its parts, and the one [event loop](events).

mod collectives;
mod events;
mod health;
#[cfg(feature = "inspect")]
pub mod inspect;
mod messages;
mod recording;
mod recovery;
mod requests;
mod rules;
mod teams;
mod transfers;

pub use collectives::Persistent;
pub use recovery::Agreement;

use crate::backend::{Backend, Link};
use crate::dispatch::Transfers;
use crate::health::Watchdog;
use crate::health::deadlock::Probes;
use crate::id::{MAX_RANKS, TeamId, TeamKey};
use crate::locality::Locality;
use crate::membership::Membership;
use crate::memory::{Clock, Copier};
use crate::pipeline::Pipelines;
use crate::placement::Placement;
use crate::team::Team;
use crate::worker::Worker;
use crate::{Counters, Limits, Roster, Tuning, VectorLevel};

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
    worker: Worker<B>,
    pipelines: Pipelines,
    transfers: Transfers,
    membership: Membership,
    watchdog: Watchdog,
    probes: Probes,
    limits: Limits,
    /// Turns of the event loop since anything moved.
    idle_turns: u32,
    /// The endpoint to audit next.
    audited: usize,
    /// Calls that have needed no turn while other work was unfinished.
    calls_without_turn: u8,
    /// Teams that a peer has granted credits since the last turn.
    credited: Vec<(TeamId, Link)>,
    /// Starts a call that cannot begin eagerly. A pointer costs no more than a plain call, where a
    /// test for the recorder would.
    start_slowly: collectives::Start<B>,
}

// SAFETY: the raw pointers are into callers' buffers and the backend's slots. Neither is tied to
// a thread, and submitting a call gives the engine the sole use of its buffers. No `Rc` leaves it.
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
        Self {
            worker: Worker::new(backend, rank, size, tuning),
            pipelines: Pipelines::new(vector, tuning.depth),
            transfers: Transfers::default(),
            membership: Membership::default(),
            watchdog: Watchdog::default(),
            probes: Probes::default(),
            limits: Limits::default(),
            idle_turns: 0,
            audited: 0,
            calls_without_turn: 0,
            credited: Vec::new(),
            start_slowly: Self::start_fragment,
        }
    }

    /// Says that rank `r` of the job is on host `hosts[r]`. The engine's own tuning then holds
    /// inside a host, and `between` on the network, but for `forced`, `reproducible` and the limits
    /// that all teams share. All ranks must have the same hosts, and the same two tunings.
    ///
    /// A team inside one host uses the first tuning, and a team with one rank on each of its hosts
    /// the second. Any other goes host by host where it can, and sends no message longer than both
    /// tunings allow.
    ///
    /// # Panics
    /// If there is not one host for each rank, if `between` is a tuning that [`new`](Self::new)
    /// refuses, or if the engine has been used.
    pub fn place(&mut self, hosts: &[u32], between: Tuning) {
        assert_eq!(
            hosts.len(),
            self.worker.teams[TeamKey::WORLD].members.len(),
            "each rank needs a host"
        );
        between.check();
        self.rearrange(|placement| {
            *placement = Placement::new(hosts, placement.tunings.inside, between)
        });
    }

    /// Says where each rank of this rank's host is bound, so that plans can follow the host's sockets,
    /// NUMA nodes and caches. It comes after [`place`](Self::place). All ranks of a host must give
    /// the same list, and it must name them all.
    ///
    /// # Panics
    /// If the ranks are not in rising order, or if the engine has been used.
    pub fn locate(&mut self, ranks: &[(usize, Locality)]) {
        assert!(ranks.is_sorted_by(|one, next| one.0 < next.0), "the ranks must rise");
        self.rearrange(|placement| placement.locate(ranks));
    }

    fn rearrange(&mut self, change: impl FnOnce(&mut Placement)) {
        let Worker { teams, placement, endpoints, roster, .. } = &mut self.worker;
        let is_unused =
            endpoints.counters.calls + endpoints.single_calls == 0 && endpoints.all.is_empty();
        assert!(is_unused && teams.live.len() == 1, "ranks are placed before anything else");
        let world = &mut teams[TeamKey::WORLD];
        let (size, is_reproducible) = (world.members.len(), world.is_reproducible);
        change(placement);
        *world = Team::world(world.history.rank, size, placement);
        (world.is_reproducible, world.history.identity.roster) = (is_reproducible, roster.clone());
    }

    /// Says where each rank runs, for errors and warnings. It must come before any team is made.
    pub fn set_roster(&mut self, roster: Roster) {
        self.worker.teams[TeamKey::WORLD].history.identity.roster = roster.clone();
        self.worker.roster = roster;
    }

    /// Lets the engine time its long copies, and so choose their stores. Nothing else depends on it.
    pub fn set_clock(&mut self, clock: Clock) {
        self.worker.endpoints.copier =
            Copier::new(clock).oversubscribed(self.worker.tuning().crowded);
    }

    /// Replaces the default limits.
    pub fn set_limits(&mut self, limits: Limits) {
        self.limits = limits;
    }

    /// The backend.
    #[inline]
    pub fn backend(&mut self) -> &mut B {
        &mut self.worker.endpoints.backend
    }

    /// The counters.
    #[inline]
    pub fn counters(&self) -> Counters {
        let (mut counters, single) =
            (self.worker.endpoints.counters, self.worker.endpoints.single_calls);
        counters.calls += single;
        counters.fragments += single;
        counters
    }

    /// Counts a sleep, which only its driver knows of.
    pub fn note_sleep(&mut self) {
        self.worker.endpoints.counters.sleeps += 1;
    }

    /// A number that grows whenever anything moves, so that a waiter can tell idle from busy.
    #[inline]
    pub fn activity(&self) -> u64 {
        self.worker.activity
    }

    /// Whether every request is complete for its user or has failed, and this rank owes its peers
    /// nothing that takes a further call.
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.worker.unfinished == 0
    }
}

impl<B: Backend> Drop for Engine<B> {
    fn drop(&mut self) {
        for team in self.worker.teams.keys() {
            self.cancel(team);
        }
    }
}
