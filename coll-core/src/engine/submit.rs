//! Starting a call: on the stack if it can finish there, else as a request in the slab.

use super::Engine;
use crate::backend::Backend;
use crate::cost::Problem;
use crate::fingerprint::Fingerprint;
use crate::parts::Uneven;
use crate::plan::{Order, Position};
use crate::reduce::Kernel;
use crate::request::{Job, Prepared, Request, RequestKey};
use crate::team::TeamKey;
use crate::tuning::Choice;
use crate::{Algorithm, Call, Collective, Datatype, Operator, Result, Trigger};

impl<B: Backend> Engine<B> {
    /// Starts a call. Gives `None` if it is already complete, and otherwise its request.
    ///
    /// While a small call only waits for a message, the engine polls for as long as `spin`,
    /// which it asks after each empty poll, says so.
    ///
    /// # Errors
    /// A bad argument, which takes no place in the team's order; or what has poisoned the team.
    ///
    /// # Safety
    /// The buffers must be as long as [`Call`] says. They, its parts and its operator's state must
    /// stay valid until the call is complete or has failed, or the engine is dropped.
    /// Until then nothing else may touch the output or write
    /// the input. They must not overlap, unless the input is the output, or is this rank's block
    /// of a gather's or an allgather's output.
    #[inline(always)]
    pub unsafe fn submit(
        &mut self,
        team: TeamKey,
        call: &Call,
        spin: impl FnMut() -> bool,
    ) -> Result<Option<RequestKey>> {
        // SAFETY: as the caller promises.
        unsafe { self.with_job(team, call, |engine, job| engine.start(job, spin)) }
    }

    /// Checks and plans the team's next call.
    ///
    /// # Safety
    /// The call's parts must live for as long as the job is used.
    pub(super) unsafe fn job(&mut self, team: TeamKey, call: &Call) -> Result<Job> {
        // SAFETY: as the caller promises.
        unsafe { self.with_job(team, call, |_, job| Ok(*job)) }
    }

    /// The same without a copy: it lends the job that the team keeps for this collective.
    ///
    /// # Safety
    /// As for [`job`](Self::job).
    #[inline(always)]
    pub(super) unsafe fn with_job<T>(
        &mut self,
        team: TeamKey,
        call: &Call,
        run: impl FnOnce(&mut Self, &Job) -> Result<T>,
    ) -> Result<T> {
        let state = &self.teams[team.0];
        let bytes = call.check(state.ledger.rank.index(), state.members.len())?;
        let job = if call.collective.is_uneven() {
            // SAFETY: as the caller promises.
            unsafe { self.uneven_job(team, &{ *call }, bytes) }?
        } else {
            self.prepare(team, call, bytes, Fingerprint::of(call, bytes, state.is_reproducible))?
        };
        let outcome = run(self, &job);
        self.teams[team.0].latest[call.collective as usize] = Some(job);
        outcome
    }

    /// Ranks know different lengths, so all cut blocks of any length alike, and each has as many
    /// fragments as its longest block needs.
    #[inline(never)]
    unsafe fn uneven_job(&mut self, team: TeamKey, call: &Call, own: usize) -> Result<Box<Job>> {
        let state = &self.teams[team.0];
        // SAFETY: the caller vouches for the call's parts.
        let uneven =
            unsafe { Uneven::of(call, own, state.ledger.rank.index(), state.members.len()) }?;
        let fingerprint = Fingerprint::of(call, 0, state.is_reproducible);
        let mut job = self.prepare(team, call, 0, fingerprint)?;
        job.prepared.cut.fragments = uneven.longest().div_ceil(job.prepared.cut.width()).max(1);
        job.uneven = Some(uneven);
        Ok(job)
    }

    /// The algorithm that a call would run by. Only its collective and elements count.
    ///
    /// # Errors
    /// If its type and operator don't go together, or it is too large.
    pub fn algorithm(&mut self, team: TeamKey, call: &Call) -> Result<Algorithm> {
        let bytes = call.block_bytes(self.teams[team.0].members.len())?;
        call.check_operator()?;
        Ok(self.choose(team, call, bytes).method.algorithm)
    }

    fn choose(&mut self, key: TeamKey, call: &Call, bytes: usize) -> Choice {
        let (team, collective) = (&self.teams[key.0], call.collective);
        let order = match call.user {
            _ if !collective.reduces() => Order::Any,
            _ if team.is_reproducible || !team.tuning.regroups => Order::Canonical,
            Some(user) if !user.is_commutative => Order::ByRank,
            _ => Order::Any,
        };
        // Only what the fingerprint covers may shape the fragments.
        let element = if collective.reduces() { call.element_size() } else { 1 };
        let (ranks, reach, tunings) =
            (team.members.len(), team.site.reach, &self.placement.tunings);
        let problem = Problem { collective, ranks, bytes, element, order, reach };
        tunings.cut(problem, self.choices.best(tunings, problem))
    }

    /// Starts the barrier that closes a team. It fails on every rank unless all have made the
    /// same calls, so it finds the mismatches that no message has shown.
    ///
    /// # Errors
    /// What has poisoned the team.
    pub fn submit_close(&mut self, team: TeamKey) -> Result<Option<RequestKey>> {
        self.audit(team);
        let fingerprint = self.teams[team.0].ledger.closing();
        let job = self.prepare(team, &Call::new(Collective::Barrier), 0, fingerprint)?;
        self.start(&job, || false)
    }

    /// Takes the team's latest job for this collective, and makes it that of its next call.
    #[inline(always)]
    fn prepare(
        &mut self,
        key: TeamKey,
        call: &Call,
        bytes: usize,
        fingerprint: Fingerprint,
    ) -> Result<Box<Job>> {
        let team = &mut self.teams[key.0];
        if let Some(poison) = &team.ledger.poison {
            return Err(poison.clone());
        }
        let seq = team.ledger.next_seq();
        let mut job = match team.latest[call.collective as usize].take() {
            Some(job)
                if job.prepared.fingerprint == fingerprint
                    && job.prepared.in_place == call.is_in_place()
                    && self.plans.is_current(job.prepared.plan) =>
            {
                job
            }
            stale => self.prepare_anew(key, &{ *call }, bytes, fingerprint, stale)?,
        };
        if let Some(user) = &call.user {
            job.prepared.kernel = Kernel::of_user(user);
        }
        (job.seq, job.input, job.output) = (seq, call.input, call.output);
        Ok(job)
    }

    #[inline(never)]
    fn prepare_anew(
        &mut self,
        key: TeamKey,
        call: &Call,
        bytes: usize,
        fingerprint: Fingerprint,
        stale: Option<Box<Job>>,
    ) -> Result<Box<Job>> {
        call.check_operator()?;
        self.check_attendance(key, self.teams[key.0].ledger.next_seq(), fingerprint)?;
        let Choice { method, cut, load } = self.choose(key, call, bytes);
        let (team, collective) = (&mut self.teams[key.0], call.collective);
        let built_in = (collective.reduces() && call.user.is_none()).then_some(call.operator);
        let position = Position {
            collective,
            method,
            rank: team.ledger.rank.index(),
            size: team.members.len(),
            root: if collective.is_rooted() { call.root } else { 0 },
            in_place: call.is_in_place() || collective == Collective::Bcast,
            averages: built_in == Some(Operator::Average),
        };
        let plan = self.plans.find(position, team.site.hosts.as_deref());
        let (datatype, operator) =
            built_in.map_or((Datatype::U8, Operator::Sum), |operator| (call.datatype, operator));
        let scratch = self.plans.get(plan).scratch_slots * cut.width();
        let prepared = Prepared {
            fingerprint,
            in_place: call.is_in_place(),
            plan,
            cut,
            load,
            scratch,
            kernel: Kernel::new(self.vector, datatype, operator),
            stores: team.tuning.stores(collective, team.members.len(), bytes, scratch),
        };
        let (seq, input, output) = (team.ledger.next_seq(), call.input, call.output);
        let job = Job { prepared, team: key, seq, input, output, uneven: None };
        let Some(mut reused) = stale else { return Ok(Box::new(job)) };
        *reused = job;
        Ok(reused)
    }

    #[inline(never)]
    pub(super) fn start(
        &mut self,
        job: &Job,
        spin: impl FnMut() -> bool,
    ) -> Result<Option<RequestKey>> {
        let team = &self.teams[job.team.0];
        let request = match job.prepared.cut.fragments {
            0 => {
                self.record_call(job);
                return Ok(None);
            }
            1 if team.is_idle() => self.run_eagerly(job, spin),
            _ => Ok(Some(self.enqueue(job, None))),
        };
        self.flush();
        request
    }

    #[inline(never)]
    pub(super) fn enqueue(&mut self, job: &Job, trigger: Option<Box<Trigger>>) -> RequestKey {
        let request = self.insert(job);
        self.requests[request.0].trigger = trigger;
        self.line_up(request);
        request
    }

    pub(super) fn line_up(&mut self, request: RequestKey) {
        let key = self.requests[request.0].job.team;
        let team = &mut self.teams[key.0];
        team.queue.push_back(request);
        if !team.is_held_back {
            self.pump(key);
        }
    }

    pub(super) fn insert(&mut self, job: &Job) -> RequestKey {
        self.record_call(job);
        self.new_request(job)
    }

    /// Gives a collective its place in the team's order.
    #[inline(always)]
    pub(super) fn record_call(&mut self, job: &Job) {
        self.teams[job.team.0].ledger.record(job.prepared.fingerprint);
        self.links.counters.calls += 1;
    }

    /// Puts an unfinished request in the slab. It holds its plan until it is reaped.
    #[inline(always)]
    pub(super) fn new_request(&mut self, job: &Job) -> RequestKey {
        self.plans.hold(job.prepared.plan);
        self.links.counters.requests += 1;
        self.unfinished += 1;
        self.activity += 1;
        RequestKey(self.requests.insert(Request::new(*job)))
    }
}
