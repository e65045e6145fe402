//! Invariant 11: the bound on a turn that moves nothing, and enough waiting work to exceed it.

use std::ops::AddAssign;

use coll_core::{Collective, Datatype};

use super::{CallId, Form, Network, Sim, SimEngine, Team};
use crate::reference::Case;

/// A turn tries 16 parked fragments and 4 triggers, and may audit 64 endpoints. The rest is for the
/// teams that have just been given a detached call.
pub const MOST_IDLE_VISITS: u64 = 96;

/// How many jobs have been in each state.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reached {
    /// A rank that was paused has waited for its peer to make a team.
    pub pauses: u64,
    /// A turn moved nothing, while more triggers waited than it may visit.
    pub many_triggers: u64,
    /// The same with parked fragments.
    pub many_parked: u64,
    /// The same with teams that had early messages.
    pub many_early: u64,
}

impl AddAssign for Reached {
    fn add_assign(&mut self, other: Self) {
        self.pauses += other.pauses;
        self.many_triggers += other.many_triggers;
        self.many_parked += other.many_parked;
        self.many_early += other.many_early;
    }
}

/// Teams of two, each with a bcast that only its root has entered.
pub struct Crowd {
    late: usize,
    calls: Vec<CallId>,
}

impl Crowd {
    /// Enough teams to pause their root, if early messages get little room.
    pub const SMALL: u64 = 2;
    /// More teams than a turn may visit.
    pub const LARGE: u64 = MOST_IDLE_VISITS + 16;
}

fn bcast() -> Case {
    Case::new(Collective::Bcast).elements(1, Datatype::U64)
}

impl<N: Network> Sim<N> {
    /// Makes a call that turns a rank's event loop once, and checks its work if it moves nothing.
    pub(super) fn turn<T>(&mut self, rank: usize, call: impl FnOnce(&mut SimEngine<N>) -> T) -> T {
        let moves = |engine: &SimEngine<N>| (engine.activity(), engine.counters().fragments);
        let (result, is_idle, visits) = self.with_engine(rank, |engine| {
            let (before, visits) = (moves(engine), engine.visits());
            (call(engine), moves(engine) == before, engine.visits() - visits)
        });
        if is_idle {
            let waiting = self.waiting;
            assert!(
                visits <= MOST_IDLE_VISITS,
                "11: {visits} visits for nothing, with {waiting:?}"
            );
            let is_many = |count| u64::from(count as u64 > MOST_IDLE_VISITS);
            self.reached.many_triggers |= is_many(waiting.triggers);
            self.reached.many_parked |= is_many(waiting.parked);
            self.reached.many_early |= is_many(waiting.unmade);
        }
        result
    }

    /// Has `root` start a crowd of calls. Unless they wait for triggers, they park or come early.
    /// A small one has arrived when this returns.
    pub fn gather_crowd(&mut self, [root, late]: [usize; 2], teams: u64, form: Form) -> Crowd {
        // Inspecting after each call would take quadratic time.
        let inspects = std::mem::replace(&mut self.inspects, false);
        let start = |label| {
            let team = self.define_labelled_team(Team::WORLD, &[root, late], label);
            self.submit_as(root, team, bcast(), form)
        };
        let calls = (0..teams).map(start).collect();
        self.inspects = inspects;
        // The first turn looks at each new call once, which is work for the call and not for waiting.
        self.with_engine(root, |engine| engine.progress());
        if teams == Crowd::SMALL {
            self.run_until_quiet();
        }
        Crowd { late, calls }
    }

    /// Raises a crowd's triggers, and has its late rank enter its calls if it can.
    pub fn release_crowd(&mut self, Crowd { late, calls }: Crowd) {
        let inspects = std::mem::replace(&mut self.inspects, false);
        for call in calls {
            self.raise(call);
            if self.is_available(late) {
                self.submit(late, self.caller(call).1, bcast());
            }
        }
        self.inspects = inspects;
    }
}
