//! Starting collectives: plain, detached, triggered and persistent ones.

use std::hint::black_box;
use std::sync::Arc;

use super::Engine;
use crate::backend::Backend;
use crate::device::Device;
use crate::endpoint::Spin;
use crate::error::invalid;
use crate::health::mismatch::audit;
use crate::id::{RequestKey, TeamId, TeamKey};
use crate::layout::{Checks, Packer, Scattered};
use crate::pipeline::{Begun, Eager};
use crate::schedule::{Job, Staging, with_origins};
use crate::team::Indirect;
use crate::{Algorithm, Call, Collective, Datatype, Error, Layout, Result, Trigger};

/// A call that has been checked and planned, and can be started again and again.
#[derive(Debug)]
pub struct Persistent {
    call: Call,
    /// A team's key is used again after it has gone, and its id is not.
    team: TeamId,
    /// For a reduction, whether it was planned for a reproducible team.
    is_reproducible: Option<bool>,
}

// SAFETY: as for the engine, which alone follows its pointers.
unsafe impl Send for Persistent {}

pub(super) type Start<B> = unsafe fn(
    &mut Engine<B>,
    TeamKey,
    &Call,
    bool,
    &mut dyn FnMut() -> bool,
) -> Result<Option<RequestKey>>;

impl<B: Backend> Engine<B> {
    /// Starts a call. Gives `None` if it is already complete, and otherwise its request.
    ///
    /// While a short call waits, the engine polls for as long as `spin`, which it asks after each
    /// empty poll, says so.
    ///
    /// # Errors
    /// A bad argument, which takes no place in the team's order; or what has poisoned the team.
    ///
    /// # Safety
    /// The team must not have been dropped.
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
        unsafe { self.start(team, call, false, spin) }
    }

    /// Starts a call without waiting. If it `is_detached`, another thread will advance it: if it is
    /// then too long to be sent at once, all the work is left to the next
    /// [`progress`](Self::progress).
    ///
    /// # Errors
    /// As for [`submit`](Self::submit).
    ///
    /// # Safety
    /// As for [`submit`](Self::submit).
    #[inline(always)]
    pub unsafe fn launch(
        &mut self,
        team: TeamKey,
        call: &Call,
        is_detached: bool,
    ) -> Result<Option<RequestKey>> {
        // SAFETY: as the caller promises.
        unsafe { self.start(team, call, is_detached, || false) }
    }

    #[inline(always)]
    unsafe fn start(
        &mut self,
        team: TeamKey,
        call: &Call,
        is_detached: bool,
        spin: impl FnMut() -> bool,
    ) -> Result<Option<RequestKey>> {
        // The copies keep the call and the closure out of memory for as long as all goes well.
        // SAFETY: as the caller promises.
        match unsafe { self.pipelines.start_eagerly::<B, false>(&mut self.worker, team, call) } {
            Eager::Complete => {
                self.end_call();
                Ok(None)
            }
            Eager::Begun(begun) => self.go_on(team, begun, &mut { spin }),
            // SAFETY: as above.
            Eager::Refused => unsafe {
                (self.start_slowly)(self, team, &black_box(*call), is_detached, &mut { spin })
            },
        }
    }

    #[inline(never)]
    pub(super) fn go_on(
        &mut self,
        team: TeamKey,
        begun: Begun,
        spin: &mut dyn FnMut() -> bool,
    ) -> Result<Option<RequestKey>> {
        let mut spin = Spin::new(spin, self.worker.unfinished);
        let request = self.pipelines.go_on(&mut self.worker, team, begun, &mut spin);
        self.end_start(request, &mut spin)
    }

    #[inline(never)]
    pub(super) unsafe fn start_fragment(
        &mut self,
        team: TeamKey,
        call: &Call,
        is_detached: bool,
        spin: &mut dyn FnMut() -> bool,
    ) -> Result<Option<RequestKey>> {
        let mut spin = Spin::new(spin, self.worker.unfinished);
        // SAFETY: as the caller promises.
        match unsafe { self.pipelines.start(&mut self.worker, team, call, is_detached, &mut spin) }
        {
            Ok(request) => self.end_start(request, &mut spin),
            Err(error) => Err(self.refused(error)),
        }
    }

    #[inline(always)]
    fn end_start(
        &mut self,
        request: Option<RequestKey>,
        spin: &mut Spin,
    ) -> Result<Option<RequestKey>> {
        let Some(request) = request else {
            self.end_call();
            return Ok(None);
        };
        self.see_off(request, Some(spin))
    }

    /// Ends a call that has not started, which may have failed its team.
    #[cold]
    fn refused(&mut self, error: Error) -> Error {
        self.flush();
        error
    }

    /// # Safety
    /// The call's parts must live for as long as the job is used.
    unsafe fn job(&mut self, team: TeamKey, call: &Call, is_close: bool) -> Result<Job> {
        let fingerprint = is_close.then(|| self.worker.teams[team].history.closing());
        // SAFETY: as the caller promises.
        let job = unsafe { self.pipelines.job(&mut self.worker, team, call, fingerprint) };
        job.map_err(|error| self.refused(error))
    }

    /// Starts the barrier that closes a team. It fails on every rank unless all have made the
    /// same calls, so it finds the mismatches that no message has shown.
    ///
    /// # Errors
    /// What has poisoned the team.
    pub fn submit_close(&mut self, team: TeamKey) -> Result<Option<RequestKey>> {
        for endpoint in self.worker.teams[team].endpoints.clone() {
            audit(&mut self.worker, &self.pipelines, endpoint);
        }
        // SAFETY: a barrier has no parts.
        let job = unsafe { self.job(team, &Call::new(Collective::Barrier), true) }?;
        let request = self.pipelines.enqueue(&mut self.worker, team, job, None, None);
        self.see_off(request, None)
    }

    /// Starts a broadcast of the pieces of `buffer` that `layout`, in bytes, gives. It matches any
    /// broadcast of as many bytes, whatever layout that has.
    ///
    /// # Errors
    /// As for [`submit`](Self::submit); or pieces that overlap away from the root.
    ///
    /// # Safety
    /// As for [`submit`](Self::submit), with the pieces as the output.
    pub unsafe fn bcast_pieces(
        &mut self,
        team: TeamKey,
        buffer: *mut u8,
        layout: &Layout,
        root: usize,
    ) -> Result<Option<RequestKey>> {
        let is_written = self.position(team).0 != root;
        layout.check("the buffer's bytes", usize::MAX, is_written)?;
        let (memory, len) = (Scattered::new(buffer, layout), layout.total());
        let call = Call::new(Collective::Bcast).elements(len, Datatype::U8).root(root);
        if let Some(whole) = memory.in_one_piece(0..len) {
            // SAFETY: as the caller promises.
            return unsafe { self.launch(team, &call.output(whole), false) };
        }
        // SAFETY: as the caller promises.
        unsafe { self.launch_packed(team, &call, [None, Some(Arc::new(memory))]) }
    }

    /// Starts a call whose input, or output, or both, are those of `packers`.
    ///
    /// # Errors
    /// As for [`submit`](Self::submit); or a collective that reduces.
    ///
    /// # Safety
    /// As for [`submit`](Self::submit), and the packers must be as [`Packer`] says.
    pub unsafe fn launch_packed(
        &mut self,
        team: TeamKey,
        call: &Call,
        packers: [Option<Arc<dyn Packer>>; 2],
    ) -> Result<Option<RequestKey>> {
        if call.collective.reduces() {
            return Err(call.invalid(format_args!("a reduction takes no packer")));
        }
        // SAFETY: as the caller promises.
        unsafe {
            self.recorded(team, call, |it| {
                let job = it.job(team, &with_origins(*call, &packers), false)?;
                let packers = Some(Box::new(Indirect::Packed(packers)));
                let request = it.pipelines.enqueue(&mut it.worker, team, job, packers, None);
                it.see_off(request, None)
            })
        }
    }

    /// Starts a call whose buffers, or whose packers' pieces, only `device` touches. It may have a
    /// trigger, and it matches the same call on any other memory.
    ///
    /// # Errors
    /// As for [`submit`](Self::submit). A device that fails poisons the team.
    ///
    /// # Safety
    /// As for [`launch_packed`](Self::launch_packed) and [`submit_triggered`](Self::submit_triggered).
    pub unsafe fn launch_staged(
        &mut self,
        team: TeamKey,
        (call, packers): (&Call, [Option<Arc<dyn Packer>>; 2]),
        device: &'static dyn Device,
        trigger: Option<Trigger>,
    ) -> Result<RequestKey> {
        // SAFETY: as the caller promises.
        unsafe {
            self.recorded(team, call, |it| {
                let job = it.job(team, &with_origins(*call, &packers), false)?;
                let staged = Some(Box::new(Indirect::Staged(Staging::new(&job, device, packers))));
                it.worker.endpoints.counters.requests += 1;
                let request = it.pipelines.enqueue(&mut it.worker, team, job, staged, trigger);
                it.flush();
                Ok(request)
            })
        }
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
        unsafe {
            self.recorded(team, call, |it| {
                let job = it.job(team, call, false)?;
                it.pipelines.defer(&mut it.worker, team);
                it.worker.endpoints.counters.requests += 1;
                Ok(it.pipelines.enqueue(&mut it.worker, team, job, None, Some(trigger)))
            })
        }
    }

    /// Whether a request waits for the next [`progress`](Self::progress), for a trigger or for a
    /// device. No backend wakes a sleeper for those, so that must look again soon.
    pub fn is_holding_back(&self) -> bool {
        self.pipelines.is_holding_back(&self.worker)
    }

    /// Checks and plans a call, without starting it or giving it a place in the team's order.
    ///
    /// # Errors
    /// As for [`submit`](Self::submit).
    ///
    /// # Safety
    /// The call's parts must be alive.
    pub unsafe fn persist(&mut self, key: TeamKey, call: &Call) -> Result<Persistent> {
        // SAFETY: as the caller promises.
        unsafe { self.job(key, call, false) }?;
        let team = &self.worker.teams[key];
        let is_reproducible = call.collective.reduces().then_some(team.is_reproducible);
        Ok(Persistent { call: *call, team: team.history.id, is_reproducible })
    }

    /// What to submit to start a persistent call of this engine.
    ///
    /// # Errors
    /// If it was made for another team, or for this one as that no longer is.
    #[inline]
    pub fn renew<'a>(&self, key: TeamKey, call: &'a Persistent) -> Result<&'a Call> {
        let team = &self.worker.teams[key];
        let why = if team.history.id != call.team {
            self.other_team(call.team, key)
        } else if call.is_reproducible == Some(!team.is_reproducible) {
            "its team's `reproducible` has changed since it was made".into()
        } else {
            return Ok(&call.call);
        };
        Err(invalid(format!("cannot start a persistent collective: {why}")))
    }

    #[cold]
    fn other_team(&self, made_for: TeamId, team: TeamKey) -> String {
        let theirs = self.find_team(made_for).map(|key| self.wording(key).team().to_string());
        let theirs = theirs.unwrap_or("a team that has been dropped".into());
        format!("it was made for {theirs}, not for {}", self.wording(team).team())
    }

    /// The algorithm that a call would run by. Only its collective and elements count.
    ///
    /// # Errors
    /// If its type and operator don't go together, or it is too large.
    pub fn algorithm(&mut self, team: TeamKey, call: &Call) -> Result<Algorithm> {
        let (team, tunings) = (&self.worker.teams[team], &self.worker.placement.tunings);
        let bytes = call.block_bytes(team.members.len())?;
        Ok(self.pipelines.binder.choose(tunings, team, call, bytes)?.1.algorithm)
    }
}
