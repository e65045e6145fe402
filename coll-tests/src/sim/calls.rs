//! Submitting calls, and checking each one as soon as it has ended.

use coll_core::{Collective, Error, Progress, RequestKey, Result, TeamKey};

use super::offload::{Counters, Witness};
use super::{Network, Sim, SimEngine, Team};
use crate::reference::{Buffers, Case};

/// One call on one rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CallId(pub(super) usize);

/// What has become of a call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// Nothing yet.
    Pending,
    /// It has ended with the right result.
    Done,
    /// It has failed.
    Failed(Error),
}

pub(super) struct Submitted {
    pub(super) rank: usize,
    team: Team,
    /// Its place in the team's order.
    nth: usize,
    pub(super) case: Case,
    /// `None` once it has ended.
    pub(super) buffers: Option<Box<Buffers>>,
    pub(super) handle: Option<RequestKey>,
    pub(super) witness: Option<Witness>,
    pub(super) counters: Option<Box<Counters>>,
    pub(super) outcome: Outcome,
}

impl<N: Network> Sim<N> {
    /// Starts a call on one rank, without waiting.
    pub fn submit(&mut self, rank: usize, team: Team, case: Case) -> CallId {
        self.submit_spinning(rank, team, case, |_| false)
    }

    /// Starts a call on one rank. While it waits on the stack, `spin` may move the rest of the
    /// job, other ranks' calls included, and says whether to wait on.
    pub fn submit_spinning(
        &mut self,
        rank: usize,
        team: Team,
        case: Case,
        mut spin: impl FnMut(&mut Self) -> bool,
    ) -> CallId {
        self.start(rank, team, case, |sim, engine, key, buffers, _| {
            let mut has_waited = false;
            let spin = || {
                has_waited = true;
                spin(sim)
            };
            // SAFETY: the buffers fit the call, and are left alone until it has ended.
            let started = unsafe { engine.submit(key, &buffers.call(), spin) };
            sim.eager_waits += u64::from(has_waited && started == Ok(None));
            started
        })
    }

    /// Starts closing a team on one rank.
    pub fn submit_close(&mut self, rank: usize, team: Team) -> CallId {
        let barrier = Case::new(Collective::Barrier);
        self.start(rank, team, barrier, |_, engine, key, _, _| engine.submit_close(key))
    }

    pub(super) fn start(
        &mut self,
        rank: usize,
        team: Team,
        case: Case,
        submit: impl FnOnce(
            &mut Self,
            &mut SimEngine<N>,
            TeamKey,
            &mut Buffers,
            &mut Option<Box<Counters>>,
        ) -> Result<Option<RequestKey>>,
    ) -> CallId {
        let (key, case) = (self.make_team(rank, team), case.exact(self.regroups));
        let roster = &mut self.teams[team.0];
        let position = roster.position(rank);
        let nth = roster.entered[position];
        roster.entered[position] += 1;
        let mut buffers = Box::new(case.buffers(position, roster.entered.len()));
        let mut engine = self.nodes[rank].engine.take().expect("the rank can make a call");
        let mut counters = None;
        let started = submit(self, &mut engine, key, &mut buffers, &mut counters);
        self.nodes[rank].engine = Some(engine);
        let (call, handle) = (CallId(self.calls.len()), started.clone().ok().flatten());
        let (buffers, witness, outcome) = (Some(buffers), None, Outcome::Pending);
        self.calls.push(Submitted {
            rank,
            team,
            nth,
            case,
            buffers,
            handle,
            witness,
            counters,
            outcome,
        });
        match started {
            Ok(Some(_)) => self.nodes[rank].running[team.0].push_back(call),
            ended => self.end(call, ended.map(drop)),
        }
        self.check(rank);
        call
    }

    /// What has become of a call.
    pub fn outcome(&self, call: CallId) -> &Outcome {
        &self.calls[call.0].outcome
    }

    /// The rank and the team of a call.
    pub fn caller(&self, call: CallId) -> (usize, Team) {
        (self.calls[call.0].rank, self.calls[call.0].team)
    }

    /// Every call so far, oldest first.
    pub fn calls(&self) -> impl Iterator<Item = CallId> + use<N> {
        (0..self.calls.len()).map(CallId)
    }

    /// Whether a call is pending, and has a handle.
    pub fn can_wait_on(&self, call: CallId) -> bool {
        self.calls[call.0].handle.is_some() && self.calls[call.0].outcome == Outcome::Pending
    }

    /// Tests a call's request once, if it has a handle.
    pub fn test(&mut self, call: CallId) {
        if let Submitted { rank, handle: Some(request), .. } = self.calls[call.0] {
            if call.0.is_multiple_of(2) {
                self.engine(rank).attend(request, || false);
            }
            // The answer is the request's status, which `check` reads.
            let _ = self.turn(rank, |engine| engine.test(request));
        }
    }

    /// Drops a call's handle, if it has one. An unfinished call is checked when its watcher is told.
    pub fn drop_handle(&mut self, call: CallId) {
        self.watch(call);
        let submitted = &mut self.calls[call.0];
        let Some(request) = submitted.handle.take() else { return };
        let node = &mut self.nodes[submitted.rank];
        if submitted.outcome == Outcome::Pending {
            node.running[submitted.team.0].retain(|&other| other != call);
            node.abandoned.push(call);
        }
        let rank = submitted.rank;
        self.with_engine(rank, |engine| engine.release(request));
    }

    pub(super) fn collect_outcomes(&mut self, rank: usize) {
        self.engine(rank).take_ended().into_iter().for_each(|(watcher, outcome)| watcher(outcome));
        for team in 0..self.teams.len() {
            while let Some(&call) = self.nodes[rank].running[team].front() {
                let request = self.calls[call.0].handle.expect("a running call has a handle");
                let status = self.engine(rank).status(request);
                if status == Ok(Progress::Started) {
                    break;
                }
                self.nodes[rank].running[team].pop_front();
                self.end(call, status.map(drop));
            }
        }
        for call in std::mem::take(&mut self.nodes[rank].abandoned) {
            match self.calls[call.0].witness.as_ref().and_then(|witness| witness.get()) {
                Some(told) => self.end(call, told.clone()),
                None => self.nodes[rank].abandoned.push(call),
            }
        }
    }

    /// `told` is what the engine said of the call.
    fn end(&mut self, call: CallId, told: Result<()>) {
        let Submitted { witness, counters, .. } = &self.calls[call.0];
        assert!(witness.as_ref().is_none_or(|it| it.get() == Some(&told)), "a watcher is not told");
        counters.iter().for_each(|counters| counters.check_end(&told));
        self.raise(call);
        let mut buffers = self.calls[call.0].buffers.take().expect("a call ends once");
        let monitor = self.engine(self.calls[call.0].rank).backend();
        buffers.addresses().for_each(|buffer| monitor.check_not_borrowed(&buffer));
        let verdict = || buffers.check().and_then(|()| self.check_synchronised(call));
        let outcome = match told {
            Ok(()) => verdict().map(|()| Outcome::Done),
            Err(error) => buffers.check_bounds().map(|()| Outcome::Failed(error)),
        };
        self.calls[call.0].outcome = outcome.unwrap_or_else(|fault| panic!("{fault}"));
        buffers.scribble();
    }

    fn check_synchronised(&self, call: CallId) -> Result<(), String> {
        let Submitted { rank, team, nth, case, .. } = self.calls[call.0];
        let roster = &self.teams[team.0];
        let me = roster.position(rank);
        let is_missed = |&other: &usize| case.waits_for(me, other) && roster.entered[other] <= nth;
        match (0..roster.entered.len()).find(is_missed) {
            Some(other) => Err(format!("rank {me} left {case:?} before rank {other} entered it")),
            None => Ok(()),
        }
    }
}
