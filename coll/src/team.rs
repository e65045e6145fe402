//! A rank's handle on a team: who it is, starting operations, making teams, and leaving.

use std::sync::Arc;
use std::time::Duration;
use std::{fmt, thread};

use coll_core::{Call, RequestKey, TeamId, TeamKey, Wording};

use crate::context::{Context, Engine, WeakContext};
use crate::request::Ticket;
use crate::{Counters, Error, Failure, Operation, Pod, Registered, Request, Result};

/// An ordered group of ranks, all of which make the same collective calls in the same order.
///
/// Teams that were made from one another share their connections, and calls on different teams
/// may interleave in any order.
///
/// Dropping a team tells nobody, and its unfinished requests run on. Dropping a rank's last team
/// or request waits for those. A team that is dropped by a panic is aborted.
pub struct Team {
    pub(crate) context: Arc<Context>,
    pub(crate) key: TeamKey,
    rank: usize,
    size: usize,
}

impl Team {
    pub(crate) fn new(context: Arc<Context>, key: TeamKey) -> Self {
        let (rank, size) = context.admit(key);
        Self { context, key, rank, size }
    }

    /// This rank's place in the team, from 0.
    #[inline]
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// How many ranks the team has.
    #[inline]
    pub fn size(&self) -> usize {
        self.size
    }

    /// The number in the world of a rank of this team, or `None` if the team has no such rank. The
    /// *world* is the team of all ranks, which a job begins with. Errors give ranks by that number.
    pub fn world_rank(&self, rank: usize) -> Option<usize> {
        (rank < self.size).then(|| self.context.with_engine(|it| it.link(self.key, rank).index()))
    }

    /// The place in `other` of a rank of this team, or `None` if either team lacks it. Teams from
    /// different calls of [`init`](crate::init) or the like have no rank in common.
    ///
    /// ```
    /// coll::threads(4, |mut world| {
    ///     let half = world.split(world.rank() as u64 / 2, 0)?;
    ///     assert_eq!(half.world_rank(half.rank()), Some(world.rank()));
    ///     assert_eq!(world.translate_rank(3, &half), (world.rank() >= 2).then_some(1));
    ///     Ok(())
    /// })?;
    /// # Ok::<(), coll::Error>(())
    /// ```
    pub fn translate_rank(&self, rank: usize, other: &Self) -> Option<usize> {
        if rank >= self.size || !Arc::ptr_eq(&self.context, &other.context) {
            return None;
        }
        self.context.with_engine(|engine| engine.rank_of(other.key, engine.link(self.key, rank)))
    }

    /// Names the team in errors and warnings, which otherwise say how it was made. It sends nothing.
    /// An error is worded by the rank that finds it, so every rank should give the same name.
    ///
    /// # Errors
    /// If the name is blank, or has more than 256 bytes.
    pub fn set_name(&self, name: &str) -> Result<()> {
        self.context.with_engine(|engine| engine.set_name(self.key, name))
    }

    /// Makes an error in the words that all errors use for this team and its ranks.
    #[cold]
    pub(crate) fn word(&self, error: impl FnOnce(Wording<'_>) -> Error) -> Error {
        self.context.with_engine(|engine| error(engine.wording(self.key)))
    }

    /// Poisons the team with such an error. Gives the first cause, which may be an earlier one.
    #[cold]
    pub(crate) fn fail(&self, error: impl FnOnce(Wording<'_>) -> Error) -> Error {
        let mut cause = self.word(error);
        self.context.abort(|engine| cause = engine.fail(self.key, cause.clone()));
        cause
    }

    /// Starts an operation that owns its buffers. For one that borrows them, see
    /// [`scope`](crate::scope).
    ///
    /// # Errors
    /// As for the [blocking collectives](#blocking-collectives). The buffers come back with the
    /// error.
    #[inline(always)]
    pub fn start<B: Send + 'static>(
        &mut self,
        operation: Operation<B>,
    ) -> Result<Request<B>, Failure<B>> {
        // SAFETY: the buffers borrow nothing, so forgetting the request only leaks them.
        unsafe { self.start_operation(operation) }
    }

    /// # Safety
    /// What the buffers borrow must stay borrowed until the collective has ended.
    #[inline(always)]
    pub(crate) unsafe fn start_operation<B: Send>(
        &mut self,
        operation: Operation<B>,
    ) -> Result<Request<B>, Failure<B>> {
        let Operation { buffers, shape, extras } = operation;
        let key = self.key;
        // SAFETY: the lengths fit the call, and the request holds the buffers or hands them on.
        let started = unsafe {
            match extras.transfer() {
                None => extras.call(&shape, self.rank, self.size).and_then(|call| {
                    match extras.may_be_on_device() {
                        true => self.submit_anywhere(call),
                        false => self.submit(&call),
                    }
                }),
                Some(Ok(transfer)) if extras.may_be_on_device() => {
                    self.submit_transfer_anywhere(transfer)
                }
                Some(Ok(transfer)) => {
                    self.leave_running(|engine, _| transfer.submit(engine, key, || false))
                }
                Some(Err(error)) => Err(error.clone()),
            }
        };
        match started {
            Ok(ticket) => Ok(Request::new(ticket, buffers, extras)),
            Err(error) => Err(Failure { error, buffers: buffers.into_inner() }),
        }
    }

    /// Starts a call on the host's memory. There is no ticket if it is already complete.
    ///
    /// # Safety
    /// As for [`start_raw`](Self::start_raw).
    #[inline(always)]
    pub(crate) unsafe fn submit(&mut self, call: &Call) -> Result<Option<Ticket>> {
        let key = self.key;
        // SAFETY: as the caller promises.
        self.leave_running(
            #[inline(always)]
            |engine, has_thread| unsafe { engine.launch(key, call, has_thread) },
        )
    }

    #[inline(always)]
    pub(crate) fn leave_running(
        &mut self,
        submit: impl FnOnce(&mut Engine, bool) -> Result<Option<RequestKey>>,
    ) -> Result<Option<Ticket>> {
        let request = self.context.start(submit)?;
        Ok(request.map(|request| Ticket::new(self.context.clone(), self.key, request)))
    }

    /// Advances all of this rank's requests as far as they can go without waiting, runs their
    /// callbacks, and says whether all have ended. A program that turns the progress thread off
    /// calls this from its own loop.
    pub fn progress(&self) -> bool {
        self.context.progress()
    }

    /// What this rank has done so far, in all the teams that share this one's connections.
    pub fn counters(&self) -> Counters {
        self.context.with_engine(|engine| engine.counters())
    }

    /// Makes the team of `ranks` of this one, in that order. Each of those ranks makes the same
    /// call, and no other does. It sends nothing and waits for nobody.
    ///
    /// Until it is dropped, this team keeps a counter of at most 40 bytes for each distinct list.
    ///
    /// # Errors
    /// If `ranks` has a rank twice, or one outside this team, or lacks the calling rank; or if
    /// this rank can hold no more teams.
    pub fn subteam(&mut self, ranks: &[usize]) -> Result<Self> {
        let key = self.context.with_engine(|engine| engine.make_team(self.key, ranks))?;
        Ok(Self::new(self.context.clone(), key))
    }

    /// As [`subteam`](Self::subteam), for ranks that may make their teams in different orders, as
    /// threads do. Those that give the same `ranks` and `label` make one team. A label must never
    /// be used again for the same ranks of this team.
    ///
    /// ```
    /// coll::threads(2, |mut team| {
    ///     let rank = team.rank();
    ///     let first = team.labelled_subteam(&[0, 1], rank as u64)?;
    ///     let second = team.labelled_subteam(&[0, 1], 1 - rank as u64)?;
    ///     let [mut zero, mut one] = if rank == 0 { [first, second] } else { [second, first] };
    ///     zero.barrier()?;
    ///     one.barrier()
    /// })?;
    /// # Ok::<(), coll::Error>(())
    /// ```
    ///
    /// # Errors
    /// As for `subteam`, or if this rank still remembers a team of these ranks with that label.
    pub fn labelled_subteam(&mut self, ranks: &[usize], label: u64) -> Result<Self> {
        let key = self
            .context
            .with_engine(|engine| engine.make_labelled_team(self.key, ranks, Some(label)))?;
        Ok(Self::new(self.context.clone(), key))
    }

    /// Makes a team of the same ranks, with an order of calls of its own. Every rank makes this
    /// call. It sends nothing and waits for nobody.
    ///
    /// # Errors
    /// If this rank can hold no more teams.
    pub fn duplicate(&mut self) -> Result<Self> {
        self.subteam(&Vec::from_iter(0..self.size))
    }

    /// Divides the team: ranks that give the same `colour` make one team, in the order of their
    /// `key`s, or where those are equal, of their ranks here. This is a collective call.
    ///
    /// ```
    /// coll::threads(5, |mut team| {
    ///     let rank = team.rank();
    ///     let half = team.split(rank as u64 % 2, -(rank as i64))?;
    ///     assert_eq!(half.rank(), (4 - rank) / 2);
    ///     Ok(())
    /// })?;
    /// # Ok::<(), coll::Error>(())
    /// ```
    ///
    /// # Errors
    /// As for the [blocking collectives](#blocking-collectives).
    pub fn split(&mut self, colour: u64, key: i64) -> Result<Self> {
        let mut all = vec![[0; 2]; self.size];
        self.allgather_into(&[[colour as i64, key]], &mut all)?;
        let mut ranks: Vec<_> =
            (0..self.size).filter(|&rank| all[rank][0] == colour as i64).collect();
        ranks.sort_by_key(|&rank| all[rank][1]);
        let team = self.subteam(&ranks)?;
        self.context.with_engine(|engine| engine.set_colour(team.key, colour));
        Ok(team)
    }

    /// Says whether later reductions must give the same bits whatever the backend, the count and
    /// the ranks' placement. Teams later made from this one inherit it, and the first team has it
    /// from `COLL_REPRODUCIBLE`. All ranks must say the same, or their next reduction is a mismatch.
    pub fn set_reproducible(&mut self, reproducible: bool) {
        self.context.with_engine(|engine| engine.set_reproducible(self.key, reproducible));
    }

    /// Makes a call fail with [`TimedOut`](crate::ErrorKind::TimedOut), naming the ranks that have
    /// not arrived, once it has stood still on this rank for `timeout`. Teams later made from this
    /// one inherit it, and the first team has it from `COLL_TIMEOUT`.
    pub fn set_timeout(&mut self, timeout: Option<Duration>) {
        self.context.with_engine(|engine| engine.set_timeout(self.key, timeout));
    }

    /// Replaces `COLL_WARN_AFTER` on this rank, for all teams that share this one's connections.
    pub fn set_warn_after(&self, after: Option<Duration>) {
        self.context.set_warn_after(after);
    }

    /// The ranks of this team that this rank knows to have died or left, in rising order. It sends
    /// nothing. After a [`RankGone`](crate::ErrorKind::RankGone), it has the rank that was blamed,
    /// and if that has gone from the job, so have the lists of its other teams.
    ///
    /// The lists of two ranks may differ, so [`shrink`](Self::shrink) is the usual way to go on. A
    /// failed team can also make a [`subteam`](Self::subteam), which starts afresh:
    ///
    /// ```
    /// coll::threads(3, |mut team| {
    ///     if team.rank() == 1 {
    ///         return Ok(());
    ///     }
    ///     assert_eq!(team.barrier().unwrap_err().rank(), Some(1));
    ///     let gone = team.gone_ranks();
    ///     let alive: Vec<_> = (0..team.size()).filter(|rank| !gone.contains(rank)).collect();
    ///     team.subteam(&alive)?.close()
    /// })?;
    /// # Ok::<(), coll::Error>(())
    /// ```
    pub fn gone_ranks(&self) -> Vec<usize> {
        self.context.with_engine(|engine| engine.gone_ranks(self.key))
    }

    /// Gives the team up. Its pending and later calls fail on every rank, with `why` in the error.
    pub fn abort(&self, why: &str) {
        self.context.abort(|engine| engine.abort(self.key, why));
    }

    /// A way for another thread to [`abort`](Self::abort) the team while this one is in a call.
    pub fn abort_handle(&self) -> AbortHandle {
        let team = self.context.with_engine(|engine| engine.team_id(self.key));
        AbortHandle { context: WeakContext::new(&self.context), team }
    }

    /// Leaves the team together with all its other ranks.
    ///
    /// # Errors
    /// If the team is poisoned, or if its ranks have not all made the same calls. A rank that
    /// waits for nobody, such as a broadcast's root, may learn of a mismatch only here.
    pub fn close(self) -> Result<()> {
        self.context.run(self.key, |engine, _| engine.submit_close(self.key))
    }
}

impl Team {
    /// Allocates `len` zeroed elements that start on a page. This is not a collective call.
    ///
    /// On Linux the host's other ranks can read them, so a large message from them takes one copy,
    /// not two, and a reduction can read them in place. A forked child then shares them too. Over
    /// verbs they stay registered with the device, so a call on any team of this rank that uses them
    /// registers nothing. Elsewhere they are plain memory, as they are for verbs if they cannot be
    /// locked, unless `COLL_BACKEND` is `verbs`.
    ///
    /// ```
    /// let mut team = coll::init()?;
    /// let mut gradient = team.allocate::<f32>(1 << 16)?;
    /// gradient.fill(0.5);
    /// team.allreduce(&mut gradient, coll::Sum)?;
    /// # Ok::<(), coll::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`Limit`](crate::ErrorKind::Limit) if that much memory cannot be had or locked, or
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if `T` has no size or is aligned to
    /// more than a page. The team can then still be used.
    pub fn allocate<T: Pod>(&self, len: usize) -> Result<Registered<T>> {
        let arena = self.context.with_engine(|engine| engine.backend().arena());
        let pin = |start, bytes| {
            // SAFETY: the memory is writable, and the pin is dropped before it.
            self.context.with_engine(|engine| unsafe { engine.backend().pin(start, bytes, true) })
        };
        Registered::allocate(arena.as_ref(), len, pin).map_err(|why| {
            let name = std::any::type_name::<T>();
            Error::new(why.kind(), format!("cannot allocate {len} × {name}: {why}"))
        })
    }
}

impl Drop for Team {
    fn drop(&mut self) {
        if self.context.is_inherited() {
            return;
        }
        if thread::panicking() {
            self.abort("it panicked");
        }
        self.context.set_stream(self.key, None);
        self.context.with_engine(|engine| engine.drop_team(self.key));
    }
}

impl fmt::Debug for Team {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Team").field("rank", &self.rank).field("size", &self.size).finish()
    }
}

/// Aborts a team from any thread. It does not keep the team alive.
#[derive(Clone, Debug)]
pub struct AbortHandle {
    context: WeakContext,
    team: TeamId,
}

impl AbortHandle {
    /// As [`Team::abort`]. It does nothing once the team is dropped and its requests have ended.
    pub fn abort(&self, why: &str) {
        self.context.with_engine(|engine| {
            engine.find_team(self.team).inspect(|&team| engine.abort(team, why));
        });
    }
}
