//! Which fragment runs when: admission in order, the pending queue, and completion in order.

use bytemuck::Zeroable;

use super::{Admitted, Engine};
use crate::Result;
use crate::backend::{Backend, Header, Outgoing, Posted, Progress, Tag};
use crate::executor::Executor;
use crate::links::Health;
use crate::request::{Fragment, Job, Request, RequestKey, State};
use crate::team::TeamKey;

impl<B: Backend> Engine<B> {
    /// Completes the team's finished fragments and admits new ones, until neither is possible.
    pub(super) fn pump(&mut self, key: TeamKey) {
        loop {
            while let Some(&oldest) = self.teams[key.0].active.front()
                && self.fragments[oldest.0].fragment.state == State::Done
            {
                self.complete_oldest(key);
            }
            let Some(request) = self.admissible(key) else { break };
            if self.requests[request.0].trigger.is_some() && !self.is_released(key, request) {
                break;
            }
            let Request { job, admitted: index, fragments, .. } = self.requests[request.0];
            if index + 1 == fragments {
                self.teams[key.0].queue.pop_front();
            }
            let mut fragment = self.new_fragment(&job, index);
            if job.prepared.cut.fragments == 0 {
                fragment.cursor = self.plans.get(job.prepared.plan).tasks.len();
            }
            if let Some(staging) = &self.requests[request.0].staging {
                staging.pack(&job, &mut fragment);
            }
            let tag = self.admit(request, fragment);
            self.run(tag, false);
        }
    }

    /// The request whose next fragment may start. A team's oldest fragment always may, so it is
    /// the team's own progress that makes room for the others.
    fn admissible(&self, key: TeamKey) -> Option<RequestKey> {
        let team = &self.teams[key.0];
        let request = *team.queue.front()?;
        let needs = &self.requests[request.0].job.prepared;
        let fits = team.active.len() < team.tuning.depth
            && team.load + needs.load <= team.tuning.pipeline_bytes
            && (needs.scratch == 0
                || self.scratch_held + needs.scratch <= self.tuning.scratch_bytes);
        (fits || team.active.is_empty()).then_some(request)
    }

    #[inline]
    pub(super) fn new_fragment(&mut self, job: &Job, index: usize) -> Fragment {
        let (team, bytes) = (&mut self.teams[job.team.0], job.prepared.scratch);
        team.ordinal += 1;
        self.links.counters.fragments += 1;
        self.scratch_held += bytes;
        Fragment::new(index, team.ordinal - 1, (bytes > 0).then(|| self.links.buffers.take(bytes)))
    }

    #[inline]
    pub(super) fn return_scratch(&mut self, fragment: &mut Fragment, bytes: usize) {
        if let Some(scratch) = fragment.scratch.take() {
            self.scratch_held -= bytes;
            self.links.buffers.put(scratch);
        }
    }

    pub(super) fn admit(&mut self, key: RequestKey, fragment: Fragment) -> Tag {
        let request = &mut self.requests[key.0];
        let team = &mut self.teams[request.job.team.0];
        let tag = Tag(self.fragments.insert(Admitted { request: key, fragment }));
        request.admitted += 1;
        team.load += request.job.prepared.load;
        team.active.push_back(tag);
        tag
    }

    /// Runs an active fragment that is not in the pending queue.
    pub(super) fn run(&mut self, tag: Tag, has_queued: bool) {
        let Admitted { request, fragment } = &mut self.fragments[tag.0];
        if let Some(link) = fragment.lost {
            fragment.state = State::Settling;
            return self.fail_if_gone(tag, link);
        }
        let Request { job, staging, .. } = &self.requests[request.0];
        let job = match staging {
            None => job,
            Some(staging) => &staging.view(job, fragment),
        };
        let (key, before) = (job.team, fragment.cursor);
        let (team, plan) = (&mut self.teams[key.0], self.plans.get(job.prepared.plan));
        fragment.state = State::Ready;
        let outcome =
            Executor::new(&mut self.links, team, plan, job, fragment, tag, has_queued).run();
        if fragment.cursor != before {
            self.activity += 1;
        } else if has_queued && matches!(fragment.state, State::Parked(..)) {
            // It only goes back to its place, which is not a new stall.
            self.links.counters.parks -= 1;
        }
        self.after_run(key, tag, outcome);
    }

    pub(super) fn after_run(&mut self, team: TeamKey, tag: Tag, outcome: Result<()>) {
        let fragment = &mut self.fragments[tag.0].fragment;
        match (outcome, fragment.state) {
            (Err(error), _) => self.fail(team, error),
            (Ok(()), State::Parked(_, link)) => {
                self.links.state(link).parked += 1;
                self.links.counters.parks += 1;
                self.pending.push_back(tag);
            }
            (Ok(()), State::WindowFull(_)) => self.links.counters.window_stalls += 1,
            (Ok(()), _) => {}
        }
    }

    /// Runs those of a team's active fragments that `wakes` picks, oldest first.
    pub(super) fn wake(&mut self, key: TeamKey, wakes: impl Fn(&Job, &Fragment) -> bool) {
        let mut nth = 0;
        while let Some(&tag) = self.teams[key.0].active.get(nth) {
            let Admitted { request, fragment } = &self.fragments[tag.0];
            if wakes(&self.requests[request.0].job, fragment) {
                self.run(tag, false);
            }
            nth += 1;
        }
        self.pump(key);
    }

    /// Counts the team's oldest fragment as user-complete.
    pub(super) fn complete_oldest(&mut self, key: TeamKey) {
        let team = &mut self.teams[key.0];
        let Some(tag) = team.active.pop_front() else { return };
        let Admitted { request: ending, ref mut fragment } = self.fragments[tag.0];
        let request = &mut self.requests[ending.0];
        team.load -= request.job.prepared.load;
        request.user_complete += 1;
        if let (Some(staging), None) = (&request.staging, &request.failure) {
            staging.unpack(&request.job, fragment);
        }
        fragment.state = State::Retiring;
        if let Some(scratch) = fragment.scratch.take() {
            self.scratch_held -= request.job.prepared.scratch;
            self.links.buffers.put(scratch);
        }
        if team.can_leave() {
            self.directory.leaving.push(key);
        }
        self.activity += 1;
        self.announce_if_ended(ending);
        self.retire(tag);
    }

    /// Counts a user-complete fragment as net-complete, if the backend has finished with it.
    pub(super) fn retire(&mut self, tag: Tag) {
        if !self.fragments[tag.0].fragment.is_in_flight() {
            let request = self.fragments.remove(tag.0).request;
            self.requests[request.0].net_complete += 1;
            self.reap(request);
        }
    }

    /// Drives the backend, and gives everything that waits for room in it another try.
    #[inline]
    pub(super) fn retry(&mut self) -> Progress {
        let progress = self.links.backend.progress();
        if !self.pending.is_empty() {
            self.retry_pending();
        }
        if !self.held_back.is_empty() {
            self.retry_held_back();
        }
        self.flush();
        progress
    }

    /// One pass over the pending queue. What is refused again keeps its order, and is passed
    /// over, since the reason may hold for its team alone.
    #[inline(never)]
    fn retry_pending(&mut self) {
        let mut moved = smallvec::SmallVec::<[TeamKey; 16]>::new();
        for _ in 0..self.pending.len() {
            let Some(tag) = self.pending.pop_front() else { break };
            let Admitted { request, fragment } = &self.fragments[tag.0];
            let team = self.requests[request.0].job.team;
            if let State::Parked(_, link) = fragment.state {
                self.links.state(link).parked -= 1;
            }
            let before = self.activity;
            self.run(tag, true);
            if self.activity != before && moved.last() != Some(&team) {
                moved.push(team);
            }
        }
        // Only now, so that new fragments line up behind all that were waiting.
        moved.into_iter().for_each(|team| self.pump(team));
    }

    /// Ends a burst of work.
    #[inline(always)]
    pub(super) fn flush(&mut self) {
        self.settle_up();
        self.links.backend.doorbell();
    }

    /// Runs the errands and pays the debts that are due.
    #[inline(always)]
    pub(super) fn settle_up(&mut self) {
        if !self.post.due.is_empty() {
            self.run_errands();
        }
        if !self.links.due.is_empty() {
            self.pay_debts();
        }
        if !self.directory.leaving.is_empty() {
            self.remove_dropped_teams();
        }
    }

    /// Returns window credits in messages of their own, which take no credit of any kind.
    #[inline(never)]
    fn pay_debts(&mut self) {
        let (links, teams) = (&mut self.links, &mut self.teams);
        links.due.retain(|&(key, peer)| {
            let team = &mut teams[key.0];
            let (link, flow) = (team.members.link(peer), team.flows.entry(peer.index()));
            let is_open = matches!(links.states.entry(link.index()).health, Health::Open);
            if is_open && flow.debt.is_due(team.window) {
                let header = Header {
                    team: team.ledger.id,
                    credit: flow.debt.payment(),
                    source: team.ledger.rank,
                    step: Header::CREDIT,
                    ..Header::zeroed()
                };
                let data = std::ptr::dangling();
                let message = Outgoing::new(link, header, data, 0, None);
                // SAFETY: there is no payload.
                if unsafe { links.backend.post(&message) } == Posted::Refused {
                    return true;
                }
                flow.debt.paid(header.credit);
                links.counters.credit_messages += 1;
            }
            flow.is_listed = false;
            false
        });
    }
}
