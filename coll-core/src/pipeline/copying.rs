//! Fragments that wait for a device: to load them before they are admitted, and to store them before
//! they are complete. Neither counts against a team's pipeline, so both overlap with its messages.
//!
//! No device wakes the engine, so such a team takes turns with those that wait for a trigger.

use super::{Admitted, Extra, Pipelines};
use crate::Error;
use crate::backend::Backend;
use crate::header::Envelope;
use crate::id::TeamKey;
use crate::schedule::State;
use crate::team::{Indirect, Queued};
use crate::worker::Worker;

#[cold]
fn fail<B: Backend>(worker: &mut Worker<B>, team: TeamKey, call: Envelope, cause: &Error) {
    let call = worker.teams[team].history.describe(call.seq()).to_string();
    worker.fail(team, worker.copy_failure(team, Some(call), cause));
}

impl Pipelines {
    /// Whether the next fragment of the staged call at the head of a team's queue is loaded.
    #[inline(never)]
    pub(super) fn is_loaded<B: Backend>(&mut self, worker: &mut Worker<B>, team: TeamKey) -> bool {
        let request = worker.teams[team].pipeline.queue[0].request;
        if worker.has_failed(team) || !self.is_released(worker, team, request) {
            return false;
        }
        let pipeline = &mut worker.teams[team].pipeline;
        let Queued { job, indirect, .. } = &mut pipeline.queue[0];
        let Some(Indirect::Staged(staging)) = indirect.as_deref_mut() else { return true };
        let call = job.envelope;
        match staging.load(job, pipeline.active.is_empty()) {
            Ok(Some(true)) => return true,
            Ok(Some(false)) => self.look_again(worker, team),
            // The end of an older fragment makes room.
            Ok(None) => {}
            Err(cause) => fail(worker, team, call, &cause),
        }
        false
    }

    /// After a staged fragment has run its last task.
    #[cold]
    #[inline(never)]
    pub(super) fn begin_store<B: Backend>(&mut self, worker: &mut Worker<B>, key: usize) {
        let Admitted { fragment, team, load, extra, .. } = &mut self.fragments[key];
        let Some(Extra::Staged(staged)) = extra.as_deref_mut() else {
            unreachable!("only a staged fragment stores")
        };
        let team = *team;
        worker.teams[team].pipeline.load -= std::mem::take(load);
        match staged.store() {
            Ok(false) => fragment.state = State::Done,
            Ok(true) => self.look_again(worker, team),
            Err(cause) => {
                fragment.state = State::Failed;
                fail(worker, team, fragment.envelope, &cause);
            }
        }
    }

    pub(super) fn is_storing<B>(&self, worker: &Worker<B>, team: TeamKey) -> bool {
        let mut active = worker.teams[team].pipeline.active.iter();
        active.any(|&key| self.fragments[key].fragment.state == State::Storing)
    }

    /// Counts those of a team's fragments as done whose results are in place, oldest first.
    pub(super) fn poll_stores<B: Backend>(&mut self, worker: &mut Worker<B>, team: TeamKey) {
        for nth in 0..worker.teams[team].pipeline.active.len() {
            let key = worker.teams[team].pipeline.active[nth];
            let Admitted { fragment, extra, .. } = &mut self.fragments[key];
            if let (State::Storing, Some(Extra::Staged(staged))) =
                (fragment.state, extra.as_deref_mut())
            {
                match staged.is_done() {
                    Ok(true) => fragment.state = State::Done,
                    Ok(false) => return self.look_again(worker, team),
                    Err(cause) => {
                        fragment.state = State::Failed;
                        return fail(worker, team, fragment.envelope, &cause);
                    }
                }
            }
        }
    }
}
