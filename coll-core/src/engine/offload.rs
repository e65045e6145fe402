//! Calls that their caller does not stay with: detached, triggered, persistent and watched ones.

use super::Engine;
use crate::backend::Backend;
use crate::request::{Job, RequestKey, Watcher};
use crate::team::{Team, TeamId, TeamKey};
use crate::trigger::Signal;
use crate::{Call, Error, ErrorKind, Result, Trigger};

/// A call that has been checked and planned, and can be started again and again.
#[derive(Debug)]
pub struct Persistent {
    job: Job,
    /// A team's key is used again after it has gone, and its id is not.
    team: TeamId,
    /// For a reduction, whether it was planned for a reproducible team.
    is_reproducible: Option<bool>,
}

// SAFETY: as for the engine, which alone follows its pointers.
unsafe impl Send for Persistent {}

impl<B: Backend> Engine<B> {
    /// Starts a call that another thread will advance. If it is too long to be sent at once, all
    /// the work is left to the next [`progress`](Self::progress).
    ///
    /// # Errors
    /// As for [`submit`](Self::submit).
    ///
    /// # Safety
    /// As for [`submit`](Self::submit).
    #[inline]
    pub unsafe fn submit_detached(
        &mut self,
        team: TeamKey,
        call: &Call,
    ) -> Result<Option<RequestKey>> {
        // SAFETY: as the caller promises.
        unsafe { self.with_job(team, call, Self::start_detached) }
    }

    fn start_detached(&mut self, job: &Job) -> Result<Option<RequestKey>> {
        let (fragments, load) = (job.prepared.cut.fragments, job.prepared.load);
        if fragments < 2 || fragments.saturating_mul(load) <= self.tuning.pipeline_bytes {
            return self.start(job, || false);
        }
        self.hold_back(job.team);
        Ok(Some(self.enqueue(job, None)))
    }

    /// Gives a call its place in the team's order, and starts it once its trigger says so. Until
    /// then the engine touches none of its buffers, and the team's later calls wait behind it.
    ///
    /// # Errors
    /// As for [`submit`](Self::submit).
    ///
    /// # Safety
    /// As for [`submit`](Self::submit), from the trigger's release on. Its counters must live
    /// until the call has ended.
    pub unsafe fn submit_triggered(
        &mut self,
        team: TeamKey,
        call: &Call,
        trigger: Trigger,
    ) -> Result<RequestKey> {
        // SAFETY: as the caller promises.
        let job = unsafe { self.job(team, call) }?;
        self.hold_back(team);
        Ok(self.enqueue(&job, Some(Box::new(trigger))))
    }

    /// Whether a request waits for the next [`progress`](Self::progress), or for a trigger. No
    /// backend wakes a sleeper for a trigger, so that must look again soon.
    pub fn is_holding_back(&self) -> bool {
        !self.held_back.is_empty()
    }

    /// Leaves the team's next admission to the next turn.
    pub(super) fn hold_back(&mut self, key: TeamKey) {
        if !std::mem::replace(&mut self.teams[key.0].is_held_back, true) {
            self.held_back.push_back(key);
        }
    }

    #[inline(never)]
    pub(super) fn retry_held_back(&mut self) {
        for _ in 0..self.held_back.len() {
            let Some(key) = self.held_back.pop_front() else { break };
            self.teams[key.0].is_held_back = false;
            self.pump(key);
        }
    }

    /// What the trigger says of a request that has yet to begin.
    pub(super) fn signal(&self, request: RequestKey) -> Signal {
        let request = &self.requests[request.0];
        let trigger = request.trigger.as_ref().filter(|_| request.admitted == 0);
        // SAFETY: the request has not ended, so its counters live.
        trigger.map_or(Signal::Go, |trigger| unsafe { trigger.read() })
    }

    /// Whether the request at the head of a team's queue may begin.
    #[inline(never)]
    pub(super) fn is_released(&mut self, key: TeamKey, request: RequestKey) -> bool {
        let signal = self.signal(request);
        if signal == Signal::Wait {
            self.hold_back(key);
        } else if signal == Signal::Failed {
            let ledger = &self.teams[key.0].ledger;
            let (call, rank) = (ledger.describe(self.requests[request.0].job.seq), ledger.rank);
            let why = format!("in {call}, what was to trigger rank {rank} has failed");
            self.fail(key, Error::new(ErrorKind::Aborted, why));
        }
        signal == Signal::Go
    }

    /// Checks and plans a call, without starting it or giving it a place in the team's order.
    ///
    /// # Errors
    /// As for [`submit`](Self::submit).
    ///
    /// # Safety
    /// The call's parts must be alive.
    pub unsafe fn persist(&mut self, team: TeamKey, call: &Call) -> Result<Persistent> {
        // SAFETY: as the caller promises.
        let job = unsafe { self.job(team, call) }?;
        self.plans.hold(job.prepared.plan);
        let team = &self.teams[team.0];
        let is_reproducible = call.collective.reduces().then_some(team.is_reproducible);
        Ok(Persistent { job, team: team.ledger.id, is_reproducible })
    }

    /// Starts a persistent call of this engine, as [`submit`](Self::submit) would.
    ///
    /// # Errors
    /// If it was made for another team; or what has poisoned the team.
    ///
    /// # Safety
    /// As for [`submit`](Self::submit), of the call that it was made from.
    #[inline]
    pub unsafe fn restart(
        &mut self,
        team: TeamKey,
        call: &mut Persistent,
        spin: impl FnMut() -> bool,
    ) -> Result<Option<RequestKey>> {
        self.renew(team, call)?;
        self.start(&call.job, spin)
    }

    /// The same, as [`submit_detached`](Self::submit_detached) would.
    ///
    /// # Errors
    /// As for [`restart`](Self::restart).
    ///
    /// # Safety
    /// As for [`restart`](Self::restart).
    pub unsafe fn restart_detached(
        &mut self,
        team: TeamKey,
        call: &mut Persistent,
    ) -> Result<Option<RequestKey>> {
        self.renew(team, call)?;
        self.start_detached(&call.job)
    }

    #[inline]
    fn renew(&mut self, team: TeamKey, call: &mut Persistent) -> Result<()> {
        let refuse = |why| {
            let why = format!("cannot start a persistent collective: {why}");
            Err(Error::new(ErrorKind::InvalidArgument, why))
        };
        let Team { ledger, is_reproducible, .. } = &self.teams[team.0];
        if ledger.id != call.team {
            return refuse(format!(
                "it was made for team {}, not for team {}",
                call.team, ledger.id
            ));
        }
        if call.is_reproducible == Some(!is_reproducible) {
            return refuse("its team's `reproducible` has changed since it was made".into());
        }
        (call.job.team, call.job.seq) = (team, ledger.next_seq());
        ledger.poison.clone().map_or(Ok(()), Err)?;
        self.check_attendance(team, call.job.seq, call.job.prepared.fingerprint)
    }

    /// Lets go of a persistent call's plan.
    pub fn forget(&mut self, call: Persistent) {
        self.plans.let_go(call.job.prepared.plan);
    }

    /// Has [`take_ended`](Self::take_ended) give `watcher` back once the request has ended, even
    /// if it is released first. Returns the watcher that this replaces.
    pub fn watch(&mut self, request: RequestKey, watcher: Watcher) -> Option<Watcher> {
        let request = &mut self.requests[request.0];
        if request.is_user_complete() {
            self.ended.push((watcher, request.outcome()));
            return None;
        }
        request.watcher.replace(watcher)
    }

    /// Whether there are watchers to take.
    #[inline]
    pub fn has_ended(&self) -> bool {
        !self.ended.is_empty()
    }

    /// The watchers whose requests have ended, each with its outcome. The engine has finished with
    /// those requests' buffers.
    pub fn take_ended(&mut self) -> Vec<(Watcher, Result<()>)> {
        std::mem::take(&mut self.ended)
    }

    /// Tells whoever asked, if a request has just become complete for its user, or has failed.
    #[inline]
    pub(super) fn announce_if_ended(&mut self, key: RequestKey) {
        let request = &mut self.requests[key.0];
        if !request.is_user_complete() {
            return;
        }
        self.unfinished -= 1;
        // An order has no fragments, and no place among the collectives.
        if request.fragments > 0 {
            self.teams[request.job.team.0].vigil.overdue.take_if(|seq| *seq == request.job.seq);
        }
        if let Some(trigger) = request.trigger.take() {
            // SAFETY: the request ends only with this, so its counters live.
            unsafe { trigger.report(request.failure.is_some()) };
        }
        if let Some(errand) = request.errand.take() {
            self.post.due.push_back((*errand, request.outcome()));
        }
        if let Some(watcher) = request.watcher.take() {
            self.ended.push((watcher, request.outcome()));
        }
    }
}
