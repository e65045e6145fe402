//! Gets and puts that need no messages: a device moves the bytes, or the engine's driver does.

use std::ptr;
use std::time::Duration;

use super::{Access, PutSignal};
use crate::backend::{Backend, Direct, Handle, Link, Tag};
use crate::engine::Engine;
use crate::links::Health;
use crate::pieces::Scattered;
use crate::post::{Accessing, Leg, LegKey, Pair, PairKey, Purpose};
use crate::request::RequestKey;
use crate::team::{Rank, TeamKey};
use crate::{Error, ErrorKind, Layout, Result};

/// A tag from here up is that of a [`Task`], not of a fragment.
pub(in crate::engine) const FIRST_TAG: usize = 1 << (usize::BITS - 1);

/// An access that the backend has yet to report.
pub(in crate::engine) struct Task {
    pair: PairKey,
    /// `None` once its team has failed.
    order: Option<RequestKey>,
    /// With its exposure. It goes as a letter, once the bytes are in place.
    signal: Option<(u64, PutSignal)>,
}

impl<B: Backend> Engine<B> {
    /// As [`get`](Self::get) or [`put`](Self::put), but the backend's [`access`](Backend::access)
    /// moves the bytes, with the `handle` that the target's backend gave out.
    ///
    /// # Errors
    /// A rank outside the team, or one that is gone; or what has poisoned the team.
    ///
    /// # Safety
    /// As for those. The layouts must be what [`Direct`] asks for.
    pub unsafe fn access_directly(
        &mut self,
        team: TeamKey,
        &Access { target, exposure, remote, buffer, local }: &Access,
        (handle, is_put): (Handle, bool),
        signal: Option<PutSignal>,
    ) -> Result<Option<RequestKey>> {
        let (pair, len) = (self.checked_pair(team, "`target`", target)?, local.total());
        let link = self.require(team, target, if is_put { "a put" } else { "a get" })?;
        let purpose = if is_put { Purpose::Put { len } } else { Purpose::Get { len } };
        let order = Some(self.open_leg(None, Leg { pair, purpose, is_moving: true }).order);
        let task = Task { pair, order, signal: signal.map(|signal| (exposure, signal)) };
        let tag = Tag(FIRST_TAG + self.post.tasks.insert(task));
        let (local_layout, remote_layout) = (local.clone(), remote.clone());
        let access = Direct { link, is_put, local: buffer, local_layout, handle, remote_layout };
        // SAFETY: the buffer outlives the order, which ends with the task or cancels it.
        unsafe { self.links.backend.access(access, tag) };
        self.conclude(team, order)
    }

    pub(in crate::engine) fn end_task(&mut self, tag: Tag, delivered: bool) {
        let Task { pair, order, signal } = self.post.tasks.remove(tag.0 - FIRST_TAG);
        let Some(order) = order else { return };
        if !delivered {
            self.fail_leg_if_gone(LegKey::first(order));
            let Pair { team, peer, .. } = self.post.pairs[pair.0];
            let why = format!("the device has failed a get or a put with rank {peer}");
            self.fail(team, Error::new(ErrorKind::Transport, why));
        } else if let Some((exposure, signal)) = signal {
            let remote = Layout::contiguous(0..0);
            let (local, signal) = (Scattered::new(ptr::dangling_mut(), &remote), Some(signal));
            let (is_put, next) = (true, Some(0));
            let access =
                Accessing { is_put, exposure, remote, local, signal, next, outstanding: 0 };
            self.post.pairs[pair.0].accesses.insert(order, access);
            self.post.pairs[pair.0].backlog.push_back(order);
            self.issue(pair);
            self.check_silence(pair);
        } else {
            self.end_leg(LegKey::first(order));
        }
    }

    /// Takes back the buffers of a team's tasks, or of every team's.
    pub(in crate::engine) fn cancel_tasks(&mut self, team: Option<TeamKey>) {
        for (key, task) in &mut self.post.tasks {
            let is_meant =
                |_: &mut _| team.is_none_or(|it| it == self.post.pairs[task.pair.0].team);
            if task.order.take_if(is_meant).is_some() {
                self.links.backend.cancel(Tag(FIRST_TAG + key));
            }
        }
    }

    /// The link to a rank of a team.
    pub fn link(&self, team: TeamKey, rank: usize) -> Link {
        self.teams[team.0].members.link(Rank::new(rank))
    }

    /// The same, for something that needs the rank, and that errors call `what`.
    ///
    /// # Errors
    /// What has poisoned the team, as the rank does if it is known to be gone.
    #[inline]
    pub fn require(&mut self, team: TeamKey, rank: usize, what: &str) -> Result<Link> {
        let link = self.link(team, rank);
        if let Health::Closing(cause) | Health::Closed(cause) = &self.links.state(link).health {
            let id = self.teams[team.0].ledger.id;
            let why = format!("{what} in team {id} needs rank {rank}, which {cause}");
            let error = Error::new(cause.kind(), why);
            self.fail(team, error);
            self.flush();
        }
        self.check_poison(team).map(|()| link)
    }

    /// Whether every send, receive, get and put of a team has ended.
    ///
    /// # Errors
    /// What has poisoned the team.
    pub fn is_flushed(&self, team: TeamKey) -> Result<bool> {
        self.check_poison(team)?;
        // While a team has any, it is usually the first to be found.
        Ok(self.post.orders.values().all(|order| order.team != team))
    }

    /// Looks into a wait for a rank's signal, which has lasted for `waited`. It fails the team past
    /// its timeout. If the signal is to come `by_letter`, it asks whether the rank has left.
    pub fn review_signal(&mut self, team: TeamKey, rank: usize, waited: Duration, by_letter: bool) {
        let state = &self.teams[team.0];
        if let Some(limit) = state.vigil.timeout.filter(|&limit| waited >= limit) {
            let (me, id) = (state.ledger.rank, state.ledger.id);
            let why =
                format!("rank {me} has had no signal from rank {rank} in team {id} for {limit:?}");
            self.fail(team, Error::new(ErrorKind::TimedOut, why));
            self.flush();
        } else if by_letter {
            let pair = self.pair(team, Rank::new(rank));
            self.ask_peer(pair, crate::notice::Expectation::Answer(self.tally(pair)));
        }
    }
}
