//! Making and dropping teams, and what is kept of teams that are yet to come or have gone.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::Engine;
use crate::backend::{Backend, Header, Incoming, Link};
use crate::flow::Parcel;
use crate::ledger::Ledger;
use crate::notice::{Claim, Tally};
use crate::team::{Naming, Rank, Team, TeamId, TeamKey};
use crate::{Error, ErrorKind, Result};

/// How many dropped teams are remembered, to answer ranks that go on using them.
const REMEMBERED: usize = 256;

/// What has come for a team that this rank has not made yet.
#[derive(Default)]
pub(super) struct Early {
    pub(super) parcels: Vec<(Link, Rank, Parcel)>,
    pub(super) poison: Option<Error>,
}

/// What is kept of a team that this rank has dropped.
pub(super) struct Remains {
    pub(super) ledger: Ledger,
    /// How many messages went to each member that got any.
    pub(super) sent: FxHashMap<Rank, u32>,
    /// For each peer that it had lanes with.
    pub(super) tallies: Vec<(Link, Tally)>,
}

pub(super) struct Directory {
    pub(super) live: FxHashMap<TeamId, TeamKey>,
    pub(super) early: FxHashMap<TeamId, Early>,
    pub(super) dropped: FxHashMap<TeamId, Remains>,
    dropped_in_order: VecDeque<TeamId>,
    /// Dropped teams whose work is done. They go at the next `flush`, when nothing refers to them.
    pub(super) leaving: Vec<TeamKey>,
    /// The ranks that have gone, and how, for the teams that are yet to be made.
    pub(super) gone: Vec<(Link, Error)>,
}

impl Directory {
    pub(super) fn new(live: FxHashMap<TeamId, TeamKey>) -> Self {
        Self {
            live,
            early: FxHashMap::default(),
            dropped: FxHashMap::default(),
            dropped_in_order: VecDeque::new(),
            leaving: Vec::new(),
            gone: Vec::new(),
        }
    }

    #[inline]
    pub(super) fn find(&self, id: TeamId) -> Option<TeamKey> {
        self.live.get(&id).copied()
    }

    /// Whether this rank has surely yet to make a team. Once it may have made and forgotten it, only
    /// a message that waits for the team says so: a team that it had made would have taken that in.
    pub(super) fn is_unmade(&self, id: TeamId) -> bool {
        let is_known = self.live.contains_key(&id) || self.dropped.contains_key(&id);
        let is_awaited = self.early.get(&id).is_some_and(|early| !early.parcels.is_empty());
        !is_known && (self.dropped_in_order.len() < REMEMBERED || is_awaited)
    }

    pub(super) fn early_parcels(&mut self) -> impl Iterator<Item = (Link, &mut Parcel)> {
        let parcels = self.early.values_mut().flat_map(|early| &mut early.parcels);
        parcels.map(|(link, _, parcel)| (*link, parcel))
    }

    fn remember(&mut self, Team { ledger, flows, .. }: Team, tallies: Vec<(Link, Tally)>) {
        if self.dropped_in_order.len() == REMEMBERED
            && let Some(oldest) = self.dropped_in_order.pop_front()
        {
            self.dropped.remove(&oldest);
        }
        self.dropped_in_order.push_back(ledger.id);
        let sent = flows.iter().map(|(peer, flow)| (Rank::new(peer), flow.sent));
        let sent = sent.filter(|&(_, count)| count > 0).collect();
        self.dropped.insert(ledger.id, Remains { ledger, sent, tallies });
    }
}

impl<B: Backend> Engine<B> {
    /// Makes the team of `ranks` of `parent`, in that order. It sends nothing: each member makes
    /// the same call when it likes, and the nth such call of each gives the same team.
    ///
    /// # Errors
    /// If `ranks` has a rank twice, or one outside the parent, or lacks this rank; or if this rank
    /// can hold no more teams.
    pub fn make_team(&mut self, parent: TeamKey, ranks: &[usize]) -> Result<TeamKey> {
        self.make_labelled_team(parent, ranks, None)
    }

    /// As [`make_team`](Self::make_team), but a `label` names the team in place of the order of
    /// the calls. It must never be used again with the same parent and ranks.
    ///
    /// # Errors
    /// As for `make_team`.
    pub fn make_labelled_team(
        &mut self,
        parent: TeamKey,
        ranks: &[usize],
        label: Option<u64>,
    ) -> Result<TeamKey> {
        self.make_child(parent, ranks, label.map_or(Naming::Counted, Naming::Label))
    }

    /// Makes a team of all the parent's ranks, which matches only one that is made by this call.
    ///
    /// # Errors
    /// If this rank can hold no more teams.
    pub fn make_private_team(&mut self, parent: TeamKey) -> Result<TeamKey> {
        let ranks = Vec::from_iter(0..self.teams[parent.0].members.len());
        self.make_child(parent, &ranks, Naming::Private)
    }

    fn make_child(&mut self, parent: TeamKey, ranks: &[usize], naming: Naming) -> Result<TeamKey> {
        self.reserve_team()?;
        let mut team = self.teams[parent.0].child(ranks, naming, &self.placement)?;
        self.directory.gone.iter().for_each(|(link, cause)| _ = team.note_gone(*link, cause));
        let id = team.ledger.id;
        if let Naming::Label(label) = naming
            && (self.directory.live.contains_key(&id) || self.directory.dropped.contains_key(&id))
        {
            let why = format!("`label` is {label}, which has already named a team of these ranks");
            return Err(Error::new(ErrorKind::InvalidArgument, why));
        }
        let timeout = self.teams[parent.0].vigil.timeout;
        let key = TeamKey(self.teams.insert(team));
        self.set_timeout(key, timeout);
        self.directory.live.insert(id, key);
        self.adopt_early(key);
        self.adopt_early_letters();
        self.flush();
        Ok(key)
    }

    /// Takes in what has waited for a team or a lane to be made.
    pub(super) fn adopt_early(&mut self, key: TeamKey) {
        let early = self.directory.early.remove(&self.teams[key.0].ledger.id).unwrap_or_default();
        for (link, source, parcel) in early.parcels {
            let team = &mut self.teams[key.0];
            if team.has(source, link) && team.ledger.poison.is_none() {
                team.flow(source).accept(parcel);
            } else {
                parcel.discard(link, &mut self.links.backend, &mut self.links.buffers);
                self.reject(key, link);
            }
        }
        if let Some(cause) = early.poison {
            self.poison(key, cause);
        }
    }

    /// This rank's place in a team, and the team's size.
    pub fn position(&self, team: TeamKey) -> (usize, usize) {
        let team = &self.teams[team.0];
        (team.ledger.rank.index(), team.members.len())
    }

    /// The host of each member of a team, in the team's order: 0 unless [`place`](Self::place)
    /// has said otherwise.
    pub fn hosts(&self, team: TeamKey) -> impl Iterator<Item = u32> {
        self.teams[team.0].members.links().map(|link| self.placement.host(link))
    }

    /// A team's name, which unlike its key is never used again.
    pub fn team_id(&self, team: TeamKey) -> TeamId {
        self.teams[team.0].ledger.id
    }

    /// The team of that name, unless it has gone or is yet to be made.
    pub fn find_team(&self, id: TeamId) -> Option<TeamKey> {
        self.directory.find(id)
    }

    /// Says whether a team's later reductions, and those of teams later made from it, must keep the
    /// canonical order. All members must say the same before the same call.
    pub fn set_reproducible(&mut self, team: TeamKey, reproducible: bool) {
        self.teams[team.0].is_reproducible = reproducible;
    }

    /// Lets go of a team, on this rank alone. Its unfinished requests run on.
    pub fn drop_team(&mut self, key: TeamKey) {
        self.fail_if_awaiting_self(key);
        let team = &mut self.teams[key.0];
        team.is_dropped = true;
        if team.can_leave() {
            self.directory.leaving.push(key);
            self.flush();
        }
    }

    /// Whether every team has been dropped, so that no call and no team can be made any more.
    pub fn is_leaving(&self) -> bool {
        self.teams.iter().all(|(_, team)| team.is_dropped || team.lane.is_some())
    }

    #[cold]
    pub(super) fn remove_dropped_teams(&mut self) {
        while let Some(key) = self.directory.leaving.pop() {
            // It may be listed twice, or have got something to do since.
            let Some(team) = self.teams.get(key.0).filter(|team| team.can_leave()) else {
                continue;
            };
            // Whatever is left in an inbox is for a call that this rank will never make.
            let firsts =
                team.flows.iter().filter_map(|(peer, flow)| Some((peer, flow.inbox.front()?)));
            let unanswered: Vec<_> = firsts
                .map(|(peer, parcel)| {
                    let (rank, seq) = (Rank::new(peer), parcel.identity.seq);
                    let claim =
                        Claim { team: team.ledger.id, fingerprint: parcel.fingerprint, seq, rank };
                    (team.members.link(rank), claim)
                })
                .collect();
            let tallies = self.remove_pairs(key);
            let team = self.remove_team(key);
            self.directory.remember(team, tallies);
            unanswered.into_iter().for_each(|(link, claim)| self.refuse(link, claim));
        }
    }

    pub(super) fn remove_team(&mut self, key: TeamKey) -> Team {
        self.empty_inboxes(key);
        self.held_back.retain(|&team| team != key);
        self.links.due.retain(|&(team, _)| team != key);
        self.directory.live.remove(&self.teams[key.0].ledger.id);
        self.teams.remove(key.0)
    }

    pub(super) fn empty_inboxes(&mut self, key: TeamKey) {
        let team = &mut self.teams[key.0];
        for (peer, flow) in team.flows.iter_mut() {
            let link = team.members.link(Rank::new(peer));
            for parcel in flow.inbox.drain(..) {
                parcel.discard(link, &mut self.links.backend, &mut self.links.buffers);
            }
        }
    }

    #[cold]
    pub(super) fn arrive_without_team(&mut self, message: &Incoming) {
        let Header { team, fingerprint, seq, source, step, .. } = message.header;
        let link = message.link;
        let is_dropped = |(owner, _): &(TeamId, _)| self.directory.dropped.contains_key(owner);
        if step == Header::CREDIT || self.owners(team, link).iter().any(is_dropped) {
            return self.links.backend.release(link, message.token);
        }
        if self.discover_lane(team, link).is_some() {
            return self.arrive(message);
        }
        if self.directory.dropped.contains_key(&team) {
            self.links.backend.release(link, message.token);
            return self.refuse(link, Claim { team, fingerprint, seq, rank: source });
        }
        let mut parcel = Parcel::new(message);
        if parcel.is_passing() {
            parcel.stash(link, &mut self.links.backend, &mut self.links.buffers);
        }
        self.directory.early.entry(team).or_default().parcels.push((link, source, parcel));
    }

    /// Without the lanes.
    pub(super) fn team_keys(&self) -> SmallVec<[TeamKey; 16]> {
        self.teams
            .iter()
            .filter(|(_, team)| team.lane.is_none())
            .map(|(key, _)| TeamKey(key))
            .collect()
    }
}
