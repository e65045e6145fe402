//! Messages and one-sided accesses. [`crate::post`] has the words.
//!
//! Only a public method flushes, and only `flush` runs errands, so none of this is entered twice.

mod access;
pub(super) mod direct;
mod errands;
mod exposure;
mod lanes;
mod letters;
mod receive;
mod send;
mod stalls;

use std::collections::VecDeque;

pub use access::{Access, PutSignal};
use rustc_hash::FxHashMap;
pub use send::Message;
use slab::Slab;

use super::Engine;
use crate::backend::Backend;
use crate::plan::PlanCache;
use crate::post::{Desk, Errand, Leg, LegKey, Order, Pair, PairKey};
use crate::request::RequestKey;
use crate::team::{Rank, TeamKey};
use crate::{Error, ErrorKind, Progress, Result};

pub(super) struct Post {
    pub(super) pairs: Slab<Pair>,
    pub(super) orders: FxHashMap<RequestKey, Order>,
    /// Errands whose jobs have ended, for the next `flush`.
    pub(super) due: VecDeque<(Errand, Result<()>)>,
    tasks: Slab<direct::Task>,
    templates: lanes::Templates,
}

impl Post {
    pub(super) fn new(plans: &mut PlanCache) -> Self {
        Self {
            pairs: Slab::new(),
            orders: FxHashMap::default(),
            due: VecDeque::new(),
            tasks: Slab::new(),
            templates: lanes::Templates::new(plans),
        }
    }
}

impl<B: Backend> Engine<B> {
    #[inline]
    fn desk(&mut self, team: TeamKey) -> &mut Desk {
        let team = &mut self.teams[team.0];
        team.desk.get_or_insert_with(|| Box::new(Desk::new(team.members.len())))
    }

    /// The pair of this rank and `peer`, which errors call `name`, in a team that has not failed.
    #[inline]
    fn checked_pair(&mut self, key: TeamKey, name: &str, peer: usize) -> Result<PairKey> {
        let ranks = self.teams[key.0].members.len();
        if peer >= ranks {
            let why = format!("{name} is {peer}, but the team's ranks are 0 to {}", ranks - 1);
            return Err(Error::new(ErrorKind::InvalidArgument, why));
        }
        self.check_poison(key)?;
        Ok(self.pair(key, Rank::new(peer)))
    }

    #[inline]
    fn check_poison(&self, team: TeamKey) -> Result<()> {
        self.teams[team.0].ledger.poison.clone().map_or(Ok(()), Err)
    }

    #[inline]
    fn pair(&mut self, team: TeamKey, peer: Rank) -> PairKey {
        match *self.desk(team).pairs.entry(peer.index()) {
            Some(pair) => pair,
            None => self.new_pair(team, peer),
        }
    }

    #[cold]
    fn new_pair(&mut self, team: TeamKey, peer: Rank) -> PairKey {
        let link = self.teams[team.0].members.link(peer);
        let pair = PairKey(self.post.pairs.insert(Pair::new(team, peer, link)));
        *self.desk(team).pairs.entry(peer.index()).insert(pair)
    }

    #[inline]
    fn is_self(&self, pair: PairKey) -> bool {
        self.post.pairs[pair.0].link.index() == self.rank
    }

    /// Adds a leg to an order that has one, or makes an order of it.
    fn open_leg(&mut self, order: Option<RequestKey>, leg: Leg) -> LegKey {
        if let Some(key) = order
            && let Some(order) = self.post.orders.get_mut(&key)
        {
            order.legs[1] = Some(leg);
            return LegKey { order: key, nth: 1 };
        }
        let team = self.post.pairs[leg.pair.0].team;
        let job = self.post.templates.order(team);
        let key = self.new_request(&job);
        let legs = [Some(leg), None];
        let order = Order { team, legs, stall: None, has_warned: false, is_overdue: false };
        self.post.orders.insert(key, order);
        self.desk(team).busy += 1;
        LegKey::first(key)
    }

    /// Gives `None` once the leg's team has failed.
    fn leg(&mut self, LegKey { order, nth }: LegKey) -> Option<&mut Leg> {
        self.post.orders.get_mut(&order)?.legs[nth].as_mut()
    }

    fn end_leg(&mut self, LegKey { order: key, nth }: LegKey) {
        let Some(order) = self.post.orders.get_mut(&key) else { return };
        order.legs[nth] = None;
        if order.legs.iter().all(Option::is_none) {
            self.end_order(key, None);
        }
    }

    fn end_order(&mut self, key: RequestKey, failure: Option<Error>) {
        let Some(Order { team, .. }) = self.post.orders.remove(&key) else { return };
        let request = &mut self.requests[key.0];
        (request.fragments, request.failure) = (0, failure);
        self.activity += 1;
        self.announce_if_ended(key);
        self.reap(key);
        self.relieve(team);
    }

    /// Counts off an order or an errand.
    fn relieve(&mut self, key: TeamKey) {
        self.desk(key).busy -= 1;
        if self.teams[key.0].can_leave() {
            self.directory.leaving.push(key);
        }
    }

    /// Ends a public method that may have made an order, which it keeps only if that is unfinished.
    #[inline]
    fn conclude(&mut self, team: TeamKey, order: Option<RequestKey>) -> Result<Option<RequestKey>> {
        self.flush();
        let Some(order) = order else { return self.check_poison(team).map(|()| None) };
        match self.status(order) {
            Ok(Progress::Started) => Ok(Some(order)),
            ended => {
                self.release(order);
                ended.map(|_| None)
            }
        }
    }

    /// Fails the orders of a poisoned team, having taken their buffers back from the backend.
    pub(super) fn end_post(&mut self, team: TeamKey, cause: &Error) {
        self.cancel_tasks(Some(team));
        let Some(desk) = &mut self.teams[team.0].desk else { return };
        desk.exposures.retain(|_, exposure| {
            exposure.users = 0;
            exposure.withdrawal.is_none()
        });
        for key in Vec::from_iter(desk.pairs()) {
            for lane in self.post.pairs[key.0].lanes.into_iter().flatten() {
                self.poison(lane, cause.clone());
            }
            self.empty_pair(key);
        }
        let orders = self.post.orders.iter().filter(|(_, order)| order.team == team);
        for order in Vec::from_iter(orders.map(|(&key, _)| key)) {
            self.end_order(order, Some(cause.clone()));
        }
    }
}
