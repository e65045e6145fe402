//! Running a call's only fragment from the stack, for as long as nothing else must know of it.
//!
//! The call enters the ledger only at the end, so that until then its messages are taken for early
//! ones, and wait in the inbox for the executor to check them.

use super::Engine;
use crate::backend::{Backend, Event, Tag};
use crate::executor::{Away, Caller, Executor, Present};
use crate::request::{Fragment, Job, Request, RequestKey, State};
use crate::{Progress, Result};

impl<B: Backend> Engine<B> {
    /// For a job of one fragment, whose team is idle.
    #[inline(always)]
    pub(super) fn run_eagerly<F: FnMut() -> bool>(
        &mut self,
        job: &Job,
        spin: F,
    ) -> Result<Option<RequestKey>> {
        let mut fragment = self.new_fragment(job, 0);
        let mut caller = Present { spin, is_tired: false };
        let ran = match self.is_idle() && job.uneven.is_none() {
            true => self.run_on_stack(job, &mut fragment, &mut caller),
            false => self.run_beside_others(job, &mut fragment),
        };
        if ran.is_ok() && self.ends_on_stack(job, &mut fragment) {
            return Ok(None);
        }
        self.go_on_eagerly(job, fragment, ran, caller)
    }

    /// Lets a caller that begins to wait for a small request, the engine's only one, take its
    /// messages as a blocking call would. It polls for as long as `spin` says so.
    pub fn attend(&mut self, request: RequestKey, spin: impl FnMut() -> bool) {
        let Request { job, fragments: 1, user_complete: 0, staging: None, .. } =
            &self.requests[request.0]
        else {
            return;
        };
        let (key, team) = (job.team, &mut self.teams[job.team.0]);
        let is_alone = self.unfinished == 1 && job.uneven.is_none();
        let Some(&tag) = team.active.front().filter(|_| is_alone) else { return };
        let fragment = &mut self.fragments[tag.0].fragment;
        if !matches!(fragment.state, State::Awaiting(_)) || fragment.lost.is_some() {
            return;
        }
        let plan = self.plans.get(job.prepared.plan);
        let outcome = Executor::new(&mut self.links, team, plan, job, fragment, tag, false)
            .run_for(&mut Present { spin, is_tired: false });
        self.after_run(key, tag, outcome);
        self.pump(key);
        self.flush();
    }

    #[inline(always)]
    fn run_on_stack(
        &mut self,
        job: &Job,
        fragment: &mut Fragment,
        caller: &mut impl Caller,
    ) -> Result<()> {
        let (team, plan) = (&mut self.teams[job.team.0], self.plans.get(job.prepared.plan));
        // If a task is started under this tag, the fragment goes into the slab at once.
        let tag = Tag(self.fragments.vacant_key());
        Executor::new(&mut self.links, team, plan, job, fragment, tag, false).run_for(caller)
    }

    #[inline(never)]
    fn run_beside_others(&mut self, job: &Job, fragment: &mut Fragment) -> Result<()> {
        self.run_on_stack(job, fragment, &mut Away)
    }

    #[inline(always)]
    fn ends_on_stack(&mut self, job: &Job, fragment: &mut Fragment) -> bool {
        let has_ended = fragment.state == State::Done && !fragment.is_in_flight();
        if has_ended {
            self.record_call(job);
            self.return_scratch(fragment, job.prepared.scratch);
        }
        has_ended
    }

    /// Serves all events, while the fragment only waits for a message and the caller spins.
    #[inline(never)]
    fn go_on_eagerly<F: FnMut() -> bool>(
        &mut self,
        job: &Job,
        mut fragment: Fragment,
        mut ran: Result<()>,
        mut caller: Present<F>,
    ) -> Result<Option<RequestKey>> {
        while ran.is_ok()
            && !caller.is_tired
            && !fragment.is_in_flight()
            && matches!(fragment.state, State::Awaiting(_))
            && let Some(event) = self.spin_for_event(&mut caller)
        {
            let mut passing = None;
            match event {
                Event::Arrived(message)
                    if message.header.team() == self.teams[job.team.0].ledger.id =>
                {
                    passing = self.file(job.team, &message);
                }
                other => self.handle(other),
            }
            if self.teams[job.team.0].ledger.poison.is_some() {
                break;
            }
            ran = self.run_beside_others(job, &mut fragment);
            passing.inspect(|&source| self.stash_passing(job.team, source));
        }
        if ran.is_ok() && self.ends_on_stack(job, &mut fragment) {
            return Ok(None);
        }
        self.outlive(job, fragment, ran)
    }

    fn spin_for_event<F: FnMut() -> bool>(&mut self, caller: &mut Present<F>) -> Option<Event> {
        self.links.backend.doorbell();
        loop {
            if let Some(event) = self.links.backend.poll() {
                return Some(event);
            }
            if !caller.spins() {
                return None;
            }
            self.retry();
        }
    }

    /// Moves a call that began on the stack into the slab.
    #[inline(never)]
    fn outlive(
        &mut self,
        job: &Job,
        fragment: Fragment,
        outcome: Result<()>,
    ) -> Result<Option<RequestKey>> {
        let request = self.insert(job);
        let tag = self.admit(request, fragment);
        // A message's failure may have poisoned the team while the call spun.
        let poison = self.teams[job.team.0].ledger.poison.clone();
        self.after_run(job.team, tag, poison.map_or(outcome, Err));
        self.pump(job.team);
        match self.status(request) {
            Ok(Progress::Started) => Ok(Some(request)),
            ended => {
                self.release(request);
                ended.map(|_| None)
            }
        }
    }
}
