//! Making and removing lanes, and starting jobs on them.

use std::ops::Range;
use std::ptr;

use bytemuck::Zeroable;

use crate::backend::{Backend, Link};
use crate::cut::Cut;
use crate::engine::Engine;
use crate::fingerprint::Fingerprint;
use crate::ledger::Seq;
use crate::memory::Stores;
use crate::notice::Tally;
use crate::pieces::Scattered;
use crate::plan::{Area, Plan, PlanCache, Span, Task};
use crate::post::{Errand, Lane, Pair, PairKey, RECEIVER, Role, SENDER, Then, Unmatched};
use crate::reduce::Kernel;
use crate::request::{Job, Prepared};
use crate::team::{Rank, TeamId, TeamKey};
use crate::{Datatype, Operator, VectorLevel};

/// What a job on a lane does with each of its fragments.
#[derive(Clone, Copy)]
pub(super) enum Chore {
    Send,
    Receive,
    /// Brings a letter's payload into the inbox.
    Fetch,
}

/// By chore.
pub(super) struct Templates([Prepared; 3]);

impl Templates {
    pub(super) fn new(plans: &mut PlanCache) -> Self {
        let (to, from) = (Rank::new(RECEIVER), Rank::new(SENDER));
        let all = Span { area: Area::Output, first: 0, count: 1, slot: 0 };
        let tasks = [
            Task::Send { to, step: 0, from: all, repeat: false },
            Task::Receive { from, step: 0, into: all },
            Task::Await { from, step: 0, like: all, reduced_after: 0 },
        ];
        Self(tasks.map(|task| Prepared {
            fingerprint: Fingerprint::zeroed(),
            in_place: true,
            plan: plans.keep(Plan { tasks: vec![task, Task::Settle], ..Plan::default() }),
            cut: Cut::SIGNAL,
            load: 0,
            scratch: 0,
            kernel: Kernel::new(VectorLevel::best(), Datatype::U8, Operator::Sum),
            stores: Stores::Cached,
        }))
    }

    /// The job of an order, which is never run.
    pub(super) fn order(&self, team: TeamKey) -> Job {
        let (input, output) = (ptr::null(), ptr::null_mut());
        Job { prepared: self.0[0], team, seq: Seq::zeroed(), input, output, uneven: None }
    }
}

impl<B: Backend> Engine<B> {
    #[inline]
    pub(super) fn lane(&mut self, pair: PairKey, role: Role) -> TeamKey {
        self.post.pairs[pair.0].lane(role).unwrap_or_else(|| self.new_lane(pair, role))
    }

    #[cold]
    fn new_lane(&mut self, pair: PairKey, role: Role) -> TeamKey {
        let (Pair { team, link, .. }, me) = (&self.post.pairs[pair.0], Link(self.rank as u32));
        let lane = self.teams[team.0].new_lane(Lane { pair, role }, me, *link, &self.placement);
        let id = lane.ledger.id;
        let key = TeamKey(self.teams.insert(lane));
        self.directory.live.insert(id, key);
        *self.post.pairs[pair.0].lanes[role as usize].insert(key)
    }

    /// The teams of which a message under `id` from `link` would be on a lane, with its role.
    pub(in crate::engine) fn owners(&self, id: TeamId, link: Link) -> [(TeamId, Role); 2] {
        let ends = [link, Link(self.rank as u32)];
        Role::INCOMING.map(|role| (id.lane(role.carries_letters(), ends), role))
    }

    /// Makes the lane that a message under an unknown `id` is on, if this rank has its team.
    pub(in crate::engine) fn discover_lane(&mut self, id: TeamId, link: Link) -> Option<TeamKey> {
        let mut owners = self.owners(id, link).into_iter();
        let (team, role) = owners.find_map(|(id, role)| Some((self.directory.find(id)?, role)))?;
        let owner = Some(&self.teams[team.0]).filter(|team| team.lane.is_none())?;
        let peer = owner.members.links().position(|member| member == link)?;
        let pair = self.pair(team, Rank::new(peer));
        Some(self.lane(pair, role))
    }

    /// Takes in the letters that have waited for a team to be made.
    pub(in crate::engine) fn adopt_early_letters(&mut self) {
        let early = self.directory.early.iter();
        let firsts = early.filter_map(|(&id, early)| Some((id, early.parcels.first()?.0)));
        for (id, link) in Vec::from_iter(firsts) {
            if let Some(lane) = self.discover_lane(id, link) {
                self.adopt_early(lane);
                self.read_letters(lane, &mut None);
            }
        }
    }

    /// The next job of a lane, as one fragment.
    #[inline]
    pub(super) fn lane_job(
        &self,
        lane: TeamKey,
        chore: Chore,
        fingerprint: Fingerprint,
        (output, len): (*mut u8, usize),
    ) -> Job {
        let template = self.post.templates.0[chore as usize];
        let prepared = Prepared { fingerprint, cut: Cut::whole(len), ..template };
        let seq = self.teams[lane.0].ledger.next_seq();
        Job { prepared, team: lane, seq, input: ptr::null(), output, uneven: None }
    }

    /// Starts moving these positions of `memory` on a bulk lane. Both ranks start a lane's
    /// transfers in the same order: that of the letters in which its receiver asks for them.
    pub(super) fn transfer(
        &mut self,
        (pair, role): (PairKey, Role),
        memory: Scattered,
        positions: Range<usize>,
        then: Then,
    ) {
        let (lane, len) = (self.lane(pair, role), positions.len());
        let is_written = role == Role::BulkIn;
        let chore = if is_written { Chore::Receive } else { Chore::Send };
        let mut job = self.lane_job(lane, chore, Fingerprint::transfer(len), (memory.start, len));
        let Prepared { cut, load, stores, .. } = &mut job.prepared;
        (*cut, *load, *stores) = self.teams[lane.0].tuning.cut_transfer(len);
        let started = self
            .check_poison(lane)
            .map(|()| Some(self.enqueue_scattered(job, memory, positions, is_written)));
        self.follow(started, Errand { pair, buffer: None, charge: 0, then });
    }

    /// Throws away all that waits in a pair.
    pub(super) fn empty_pair(&mut self, key: PairKey) {
        let pair = &mut self.post.pairs[key.0];
        for unmatched in pair.unmatched.drain() {
            if let Unmatched::Whole(parcel) = unmatched {
                parcel.discard(pair.link, &mut self.links.backend, &mut self.links.buffers);
            }
        }
        let Pair { team, peer, link, lanes, queued, .. } = *pair;
        *pair = Pair { lanes, queued, ..Pair::new(team, peer, link) };
    }

    /// Removes the pairs and lanes of a team that leaves. Returns each peer's last tally.
    pub(in crate::engine) fn remove_pairs(&mut self, team: TeamKey) -> Vec<(Link, Tally)> {
        let Some(desk) = self.teams[team.0].desk.take() else { return Vec::new() };
        let remove = |key: PairKey| {
            let tally = self.tally(key);
            self.empty_pair(key);
            let pair = self.post.pairs.remove(key.0);
            for lane in pair.lanes.into_iter().flatten() {
                self.remove_team(lane);
            }
            (pair.link, tally)
        };
        desk.pairs().map(remove).collect()
    }
}
