//! Teams whose next admission waits: for the event loop's next turn, or for a trigger.

use super::Pipelines;
use crate::ErrorKind;
use crate::backend::Backend;
use crate::id::{RequestKey, TeamKey};
use crate::request::Request;
use crate::team::{Queued, Team};
use crate::trigger::Signal;
use crate::worker::{Polled, Worker};

impl Request {
    /// What its trigger says, if it has yet to begin.
    pub(crate) fn signal(&self) -> Signal {
        let trigger = self.trigger.as_ref().filter(|_| self.admitted == 0);
        // SAFETY: a request loses its trigger when it ends, so the counters live.
        trigger.map_or(Signal::Go, |trigger| unsafe { trigger.read() })
    }
}

/// Says whether the team was not held back already.
fn hold_back<B>(worker: &mut Worker<B>, team: TeamKey) -> bool {
    !std::mem::replace(&mut worker.teams[team].pipeline.is_held_back, true)
}

/// Whether a team is held back by a trigger that has not fired.
#[inline]
fn is_armed<B>(worker: &Worker<B>, team: TeamKey) -> bool {
    let pipeline = worker.teams.live.get(team.0).map(|team| &team.pipeline);
    let head = pipeline.filter(|pipeline| pipeline.is_held_back).and_then(|it| it.queue.front());
    head.is_some_and(|head| worker.requests[head.request].signal() == Signal::Wait)
}

impl Pipelines {
    /// Leaves a team's next admission to the next turn.
    pub(crate) fn defer<B>(&mut self, worker: &mut Worker<B>, team: TeamKey) {
        if hold_back(worker, team) {
            self.deferred.push(team);
        }
    }

    /// Has a team take turns with the others that wait for what wakes nobody.
    pub(super) fn look_again<B>(&mut self, worker: &mut Worker<B>, team: TeamKey) {
        if hold_back(worker, team) {
            worker.polled.push_back(Polled::Team(team));
        }
    }

    #[inline]
    pub(crate) fn is_holding_back<B>(&self, worker: &Worker<B>) -> bool {
        !(self.deferred.is_empty() && worker.polled.is_empty())
    }

    /// Whether the request at the head of a team's queue may begin.
    pub(super) fn is_released<B: Backend>(
        &mut self,
        worker: &mut Worker<B>,
        team: TeamKey,
        request: RequestKey,
    ) -> bool {
        let signal = worker.requests[request].signal();
        if signal == Signal::Wait {
            self.look_again(worker, team);
        } else if signal == Signal::Failed {
            let (history, pipeline) = (&worker.teams[team].history, &worker.teams[team].pipeline);
            let (call, rank) =
                (history.describe(pipeline.queue[0].job.envelope.seq()), history.rank);
            let words = history.wording();
            let why = format!(
                "in {call}, what was to trigger {} has failed, or has dropped its `Armed` guard",
                words.rank(rank)
            );
            let cause = words.blame(rank, ErrorKind::Aborted, why);
            worker.fail(team, cause);
        }
        signal == Signal::Go
    }

    /// Fails a team whose next call waits for a trigger that a failed device will never raise.
    pub(crate) fn check_trigger<B: Backend>(worker: &mut Worker<B>, team: TeamKey) {
        let Team { history, pipeline, .. } = &worker.teams[team];
        if is_armed(worker, team)
            && let Queued { request, ref job, .. } = pipeline.queue[0]
            && let Some(Err(cause)) = worker.requests[request].trigger.as_ref().map(|it| it.check())
        {
            let (call, words) = (history.describe(job.envelope.seq()), history.wording());
            let me = words.rank(history.rank);
            let why = format!("in {call}, earlier work on the device of {me} has failed: {cause}");
            let cause = words.blame(history.rank, ErrorKind::Aborted, why);
            worker.fail(team, cause);
        }
    }

    /// Gives a team that waits for a trigger or a device its turn.
    pub(crate) fn poll<B: Backend>(&mut self, worker: &mut Worker<B>, team: TeamKey) {
        if is_armed(worker, team) && !self.is_storing(worker, team) {
            worker.visits += 1;
            worker.polled.push_back(Polled::Team(team));
        } else {
            self.resume_team(worker, team);
        }
    }

    /// Goes on with the deferred teams.
    pub(crate) fn resume<B: Backend>(&mut self, worker: &mut Worker<B>) {
        for nth in 0..self.deferred.len() {
            self.resume_team(worker, self.deferred[nth]);
        }
        self.deferred.clear();
    }

    fn resume_team<B: Backend>(&mut self, worker: &mut Worker<B>, team: TeamKey) {
        let pipeline = worker.teams.live.get_mut(team.0).map(|team| &mut team.pipeline);
        if pipeline.is_some_and(|pipeline| std::mem::take(&mut pipeline.is_held_back)) {
            self.poll_stores(worker, team);
            self.pump(worker, team);
        }
    }
}
