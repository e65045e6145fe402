//! Giving a call its place in its team's order, and admitting its fragments.
//!
//! A call of one fragment that can be admitted at once runs from the caller's stack, and becomes a
//! request only if it must outlive that. Any other waits in its team's queue.

use std::rc::Rc;

use super::binding::check;
use super::{Admitted, Pipelines};
use crate::backend::Backend;
use crate::endpoint::{Sender, Spin, Tagged};
use crate::fingerprint::Fingerprint;
use crate::header::Envelope;
use crate::id::{RequestKey, TeamKey};
use crate::layout::Scattered;
use crate::memory::Stores;
use crate::schedule::{Fault, Fragment, Job, Schedule, State};
use crate::team::{Pipeline, Queued, Team};
use crate::worker::Worker;
use crate::{Call, Result, Trigger, Tuning};

impl Pipelines {
    /// Starts a call. Gives `None` if it is already complete. One that `is_detached` and too long to
    /// be sent at once is left to the next turn.
    ///
    /// # Safety
    /// As for [`Engine::submit`](crate::Engine::submit).
    #[inline(always)]
    pub(crate) unsafe fn start<B: Backend>(
        &mut self,
        worker: &mut Worker<B>,
        key: TeamKey,
        call: &Call,
        is_detached: bool,
        spin: &mut Spin,
    ) -> Result<Option<RequestKey>> {
        let mut team = &mut worker.teams[key];
        // SAFETY: the caller vouches for the call's parts, here and below.
        let checked = unsafe { check(team, call) }?;
        let schedule = loop {
            if let Some(schedule) = team.schedules.recent(checked.key) {
                break schedule;
            }
            if !team.schedules.recall(checked.key) {
                // SAFETY: as above.
                unsafe { self.binder.bind(worker, key, *call) }?;
                team = &mut worker.teams[key];
            }
        };
        let Team { history, pipeline, gone, tuning, .. } = team;
        let is_oldest = pipeline.active.is_empty();
        let most_scratch = worker.placement.tunings.inside.scratch_bytes;
        if !(schedule.is_single(&checked)
            && (history.poison.is_none() & gone.is_empty() & pipeline.queue.is_empty())
            && (is_oldest
                || self.has_room(
                    pipeline,
                    tuning,
                    (schedule.load, schedule.scratch),
                    most_scratch,
                )))
        {
            // SAFETY: as above.
            return unsafe { self.start_queued(worker, key, *call, is_detached) };
        }
        if schedule.scratch > self.spare.bytes() {
            self.spare = worker.endpoints.buffers.take(schedule.scratch);
        }
        let envelope = Envelope::new(history.id, checked.fingerprint, history.next_seq());
        history.record(checked.fingerprint);
        worker.endpoints.counters.calls += 1;
        worker.endpoints.counters.fragments += 1;
        let (sender, scratch) = (self.next_sender(pipeline), self.spare.as_mut_ptr());
        let mut fragment = checked.only_fragment(schedule, envelope, sender, scratch);
        let outcome = fragment.run(&schedule.program, &mut worker.endpoints, Some(spin));
        if outcome.is_ok() && is_oldest && fragment.state == State::Done && !fragment.is_in_flight()
        {
            return Ok(None);
        }
        let schedule = schedule.clone();
        Ok(Some(self.outlive(worker, key, fragment, schedule, outcome)))
    }

    /// If a task is started under its tag, the fragment goes into the slab before anything else.
    #[inline(always)]
    fn next_sender(&self, pipeline: &mut Pipeline) -> Sender {
        let tag = Tagged::Fragment(self.fragments.vacant_key()).tag();
        pipeline.ordinal += 1;
        Sender { tag, ordinal: pipeline.ordinal - 1, has_queued: false }
    }

    /// Makes a request of a call that began on the stack.
    #[inline(never)]
    fn outlive<B: Backend>(
        &mut self,
        worker: &mut Worker<B>,
        team: TeamKey,
        fragment: Fragment,
        schedule: Rc<Schedule>,
        outcome: Result<(), Box<Fault>>,
    ) -> RequestKey {
        let (request, load, bytes) =
            (worker.open_request(team, 1), schedule.load, schedule.scratch);
        let scratch = (bytes > 0).then(|| {
            (std::mem::replace(&mut self.spare, worker.endpoints.buffers.take(bytes)), bytes)
        });
        let admitted =
            Admitted { fragment, schedule, request, team, load, scratch, unpack: None, lost: None };
        let key = self.admit(worker, admitted);
        self.after_run(worker, key, outcome, true);
        // A message that it has taken may have brought credits for older fragments.
        self.wake(worker, team, |_| false);
        request
    }

    /// Whether a fragment with these needs may join others. A team's oldest always may start, so it
    /// is the team's own progress that makes room.
    #[inline]
    fn has_room(
        &self,
        pipeline: &Pipeline,
        tuning: &Tuning,
        (load, scratch): (usize, usize),
        most_scratch: usize,
    ) -> bool {
        pipeline.active.len() < tuning.depth
            && pipeline.load + load <= tuning.pipeline_bytes
            && (scratch == 0 || self.scratch_held + scratch <= most_scratch)
    }

    #[inline(always)]
    fn admit<B: Backend>(&mut self, worker: &mut Worker<B>, admitted: Admitted) -> usize {
        let pipeline = &mut worker.teams[admitted.team].pipeline;
        worker.requests[admitted.request].admitted += 1;
        pipeline.load += admitted.load;
        self.scratch_held += admitted.scratch.as_ref().map_or(0, |&(_, bytes)| bytes);
        let key = self.fragments.insert(admitted);
        pipeline.active.push_back(key);
        key
    }

    #[inline(never)]
    unsafe fn start_queued<B: Backend>(
        &mut self,
        worker: &mut Worker<B>,
        team: TeamKey,
        call: Call,
        is_detached: bool,
    ) -> Result<Option<RequestKey>> {
        // SAFETY: as the caller of `start` promises.
        let job = unsafe { self.job(worker, team, &call, None) }?;
        let fragments = job.fragmentation.fragments;
        if fragments == 0 {
            record(worker, team, &job);
            return Ok(None);
        }
        let is_long = fragments.saturating_mul(job.load) > worker.tuning().pipeline_bytes;
        if is_detached && fragments > 1 && is_long {
            self.defer(worker, team);
        }
        Ok(Some(self.enqueue(worker, team, job, None, None)))
    }

    /// Checks and plans a team's next call, which has its own fingerprint unless it is given one.
    ///
    /// # Safety
    /// The call's parts must live for as long as the job is used.
    pub(crate) unsafe fn job<B: Backend>(
        &mut self,
        worker: &mut Worker<B>,
        key: TeamKey,
        call: &Call,
        fingerprint: Option<Fingerprint>,
    ) -> Result<Job> {
        // SAFETY: as the caller promises.
        let checked = unsafe { check(&worker.teams[key], call) }?;
        worker.teams[key].history.check()?;
        if !worker.teams[key].schedules.recall(checked.key) {
            // SAFETY: as the caller promises.
            unsafe { self.binder.bind(worker, key, *call) }?;
        }
        let team @ Team { history, schedules, .. } = &worker.teams[key];
        let (seq, fingerprint) = (history.next_seq(), fingerprint.unwrap_or(checked.fingerprint));
        if let Some(cause) = team.missed(history.rank, seq, fingerprint) {
            worker.fail(key, cause.clone());
            return Err(cause);
        }
        let schedule =
            schedules.recent(checked.key).expect("it was just recalled or bound").clone();
        let envelope = Envelope::new(history.id, fingerprint, seq);
        Ok(Job::new(schedule, checked, envelope, &worker.placement.tunings))
    }

    /// Puts a job at the end of its team's queue. With `pieces`, it works in place on one block that
    /// lies in those, which it writes or only reads.
    pub(crate) fn enqueue<B: Backend>(
        &mut self,
        worker: &mut Worker<B>,
        team: TeamKey,
        mut job: Job,
        pieces: Option<(Scattered, bool)>,
        trigger: Option<Trigger>,
    ) -> RequestKey {
        record(worker, team, &job);
        let request = worker.open_request(team, job.fragmentation.fragments);
        worker.requests[request].trigger = trigger.map(Box::new);
        if let Some((memory, _)) = &pieces {
            job.scratch += job.fragmentation.step().min(memory.len());
            job.stores = Stores::Cached;
        }
        let pipeline = &mut worker.teams[team].pipeline;
        pipeline.queue.push_back(Queued { request, job, pieces });
        if !pipeline.is_held_back {
            self.pump(worker, team);
        }
        request
    }

    /// Completes a team's finished fragments and admits new ones, until neither is possible.
    #[inline]
    pub(crate) fn pump<B: Backend>(&mut self, worker: &mut Worker<B>, team: TeamKey) {
        worker.visits += 1;
        loop {
            while let Some(&oldest) = worker.teams[team].pipeline.active.front()
                && self.fragments[oldest].fragment.state == State::Done
            {
                self.complete_oldest(worker, team);
            }
            if worker.teams[team].pipeline.queue.is_empty() || !self.admit_next(worker, team) {
                return;
            }
        }
    }

    /// Admits and runs the next fragment of the head of a team's queue, if that may start.
    #[inline(never)]
    fn admit_next<B: Backend>(&mut self, worker: &mut Worker<B>, team: TeamKey) -> bool {
        let Team { pipeline, tuning, history, .. } = &worker.teams[team];
        let Queued { request, ref job, .. } = pipeline.queue[0];
        let (needs, most_scratch) = ((job.load, job.scratch), worker.tuning().scratch_bytes);
        if history.poison.is_some()
            || !(pipeline.active.is_empty() || self.has_room(pipeline, tuning, needs, most_scratch))
            || !self.is_released(worker, team, request)
        {
            return false;
        }
        let (pipeline, (load, bytes)) = (&mut worker.teams[team].pipeline, needs);
        let (sender, index) = (self.next_sender(pipeline), worker.requests[request].admitted);
        let mut scratch = (bytes > 0).then(|| (worker.endpoints.buffers.take(bytes), bytes));
        let start = scratch.as_mut().map_or(std::ptr::dangling_mut(), |(it, _)| it.as_mut_ptr());
        let (Queued { job, pieces, .. }, mut unpack) = (&pipeline.queue[0], None);
        // The executor sees a fragment as contiguous: in place if it lies within one piece, and else
        // packed behind the plan's own scratch memory.
        let staged = pieces.as_ref().map(|(memory, is_written)| {
            let (from, step) = (job.fragmentation.start(index), job.fragmentation.step());
            let positions = from..memory.len().min(from + step);
            memory.in_one_piece(positions.clone()).unwrap_or_else(|| {
                let packed = start.wrapping_add(bytes - step.min(memory.len()));
                if *is_written {
                    unpack = Some(Box::new((packed.cast_const(), memory.clone(), positions)));
                } else {
                    // SAFETY: the submitter vouches for the pieces, and `enqueue` has asked for room.
                    unsafe { memory.pack(positions, packed) };
                }
                packed
            })
        });
        let (fragment, schedule) =
            (job.fragment(index, sender, start, staged), job.schedule.clone());
        if index + 1 == worker.requests[request].fragments {
            pipeline.queue.pop_front();
        }
        worker.endpoints.counters.fragments += 1;
        let admitted =
            Admitted { fragment, schedule, request, team, load, scratch, unpack, lost: None };
        let key = self.admit(worker, admitted);
        self.run(worker, key, None);
        true
    }
}

/// Gives a job its place in the team's order.
fn record<B>(worker: &mut Worker<B>, team: TeamKey, job: &Job) {
    worker.teams[team].history.record(job.envelope.fingerprint());
    worker.endpoints.counters.calls += 1;
}
