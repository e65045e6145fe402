//! A team as the engine sees it: its members, its flows, and its unfinished work in order.

use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use rustc_hash::FxHashMap;

use crate::backend::{Link, Tag};
use crate::flow::Flow;
use crate::ledger::Ledger;
use crate::placement::{Placement, Site};
use crate::post::{Desk, Lane, RECEIVER, Role, SENDER};
use crate::request::{Job, RequestKey};
use crate::stall::Vigil;
use crate::table::Table;
use crate::{Collective, Error, ErrorKind, Result, Tuning};

/// The most ranks in a context, and so in a team.
pub const MAX_RANKS: usize = 1 << 16;

/// A position in a team.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub(crate) struct Rank(u16);

impl Rank {
    #[inline]
    pub(crate) fn new(index: usize) -> Self {
        debug_assert!(index < MAX_RANKS);
        Self(index as u16)
    }

    #[inline]
    pub(crate) fn index(self) -> usize {
        self.0.into()
    }
}

impl fmt::Display for Rank {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A team's name among its members, who each work it out alone. It is never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct TeamId(u64);

impl TeamId {
    pub(crate) const WORLD: Self = Self(0);

    /// The name of this team's lane between two ends. Applied to that, it gives the team's.
    pub(crate) fn lane(self, carries_letters: bool, [from, to]: [Link; 2]) -> Self {
        let salt = Self(carries_letters.into()).with(0).with(from.0.into()).with(to.0.into());
        Self(self.0 ^ salt.0)
    }

    /// A bijective mix, after SplitMix64.
    fn with(self, word: u64) -> Self {
        let mut x = (self.0 ^ word).wrapping_add(0x9E37_79B9_7F4A_7C15);
        x = (x ^ x >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        x = (x ^ x >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
        Self(x ^ x >> 31)
    }
}

impl fmt::Display for TeamId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::WORLD => f.write_str("\"world\""),
            Self(id) => write!(f, "\"{:08x}\"", id >> 32),
        }
    }
}

/// What tells a team from its parent's others of the same ranks.
#[derive(Clone, Copy)]
pub(crate) enum Naming {
    Counted,
    Label(u64),
    /// Counted apart, where neither of the others can reach.
    Private,
}

/// One engine's handle on one of its teams.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct TeamKey(pub(crate) usize);

impl TeamKey {
    /// The team of all ranks, which an engine starts with.
    pub const WORLD: Self = Self(0);
}

/// Which link leads to each rank.
#[derive(Clone)]
pub(crate) enum Members {
    /// All of a context's ranks, in its order.
    All(usize),
    Listed(Arc<[Link]>),
}

impl Members {
    #[inline]
    pub(crate) fn len(&self) -> usize {
        match self {
            Self::All(len) => *len,
            Self::Listed(links) => links.len(),
        }
    }

    #[inline]
    pub(crate) fn link(&self, rank: Rank) -> Link {
        match self {
            Self::All(_) => Link(rank.0.into()),
            Self::Listed(links) => links[rank.index()],
        }
    }

    pub(crate) fn rank_of(&self, link: Link) -> Option<Rank> {
        match self {
            Self::All(len) => Some(link.index()).filter(|rank| rank < len),
            Self::Listed(links) => links.iter().position(|&member| member == link),
        }
        .map(Rank::new)
    }

    pub(crate) fn links(&self) -> impl Iterator<Item = Link> {
        (0..self.len()).map(|rank| self.link(Rank::new(rank)))
    }
}

pub(crate) struct Team {
    pub(crate) ledger: Ledger,
    pub(crate) members: Members,
    pub(crate) site: Site,
    /// Suits the links between its members.
    pub(crate) tuning: Tuning,
    pub(crate) flows: Table<Flow>,
    /// The capacity of each flow's window.
    pub(crate) window: usize,
    /// Requests with fragments still to admit, oldest first.
    pub(crate) queue: VecDeque<RequestKey>,
    /// Admitted fragments, oldest first. They leave in that order, so this is a sliding range.
    pub(crate) active: VecDeque<Tag>,
    /// How many fragments have ever been admitted.
    pub(crate) ordinal: u64,
    /// The sum of the active fragments' loads.
    pub(crate) load: usize,
    /// For each collective, its latest call, of which the next may need to change little.
    pub(crate) latest: [Option<Box<Job>>; Collective::ALL.len()],
    /// Its reductions keep the canonical order, whatever the backend allows.
    pub(crate) is_reproducible: bool,
    /// It is in the engine's list of teams whose next admission waits for a turn.
    pub(crate) is_held_back: bool,
    pub(crate) vigil: Vigil,
    /// The user has let go, and the team goes once its work is done.
    pub(crate) is_dropped: bool,
    /// Made with its first message or one-sided access.
    pub(crate) desk: Option<Box<Desk>>,
    /// If it is no team of the user's.
    pub(crate) lane: Option<Lane>,
    /// How many children it has had, by the hash of their members. No entry can go while the team
    /// lives: members forget at different times, and would then name a later child differently.
    children: FxHashMap<TeamId, u64>,
}

impl Team {
    pub(crate) fn world(rank: Rank, size: usize, placement: &Placement) -> Self {
        let (id, members) = (TeamId::WORLD, Members::All(size));
        let site = placement.site(id, &members);
        Self::new(id, rank, (members, site), placement)
    }

    fn new(
        id: TeamId,
        rank: Rank,
        (members, site): (Members, Site),
        placement: &Placement,
    ) -> Self {
        let tuning = *placement.tunings.of(site.reach);
        Self {
            site,
            tuning,
            ledger: Ledger::new(id, rank),
            flows: Table::new(members.len()),
            window: tuning.window(members.len()),
            members,
            queue: VecDeque::with_capacity(4),
            active: VecDeque::with_capacity(tuning.depth),
            ordinal: 0,
            load: 0,
            latest: [const { None }; _],
            is_reproducible: tuning.reproducible,
            is_held_back: false,
            vigil: Vigil::default(),
            is_dropped: false,
            desk: None,
            lane: None,
            children: FxHashMap::default(),
        }
    }

    #[inline]
    pub(crate) fn is_idle(&self) -> bool {
        self.active.is_empty() && self.queue.is_empty()
    }

    /// Whether it has been dropped, and has nothing left to do.
    #[inline]
    pub(crate) fn can_leave(&self) -> bool {
        self.is_dropped && self.is_idle() && self.desk.as_ref().is_none_or(|desk| desk.busy == 0)
    }

    /// The window of each of its letter lanes. However large a team is, it leaves room for a few
    /// of the longest letters.
    pub(crate) fn letter_window(&self) -> usize {
        self.tuning.window(self.members.len().min(128))
    }

    /// One of its lanes between this rank, at `me`, and `peer`.
    pub(crate) fn new_lane(&self, lane: Lane, me: Link, peer: Link, placement: &Placement) -> Self {
        let is_outgoing = Role::OUTGOING.contains(&lane.role);
        let (rank, ends) = if is_outgoing { (SENDER, [me, peer]) } else { (RECEIVER, [peer, me]) };
        let id = self.ledger.id.lane(lane.role.carries_letters(), ends);
        let members = Members::Listed(ends.into());
        let site = placement.site(id, &members);
        let mut team = Self::new(id, Rank::new(rank), (members, site), placement);
        team.ledger.poison = self.ledger.poison.clone();
        team.window = match lane.role {
            Role::LettersOut => self.letter_window(),
            // Its credits come due at a quarter, so that eager messages, which get half, find room.
            Role::LettersIn => self.letter_window().div_ceil(2),
            Role::BulkOut | Role::BulkIn => team.window,
        };
        Self { lane: Some(lane), ..team }
    }

    /// Whether it has had no call and no child.
    pub(crate) fn is_unused(&self) -> bool {
        self.latest.iter().all(Option::is_none) && self.children.is_empty() && self.desk.is_none()
    }

    /// Whether `link` leads to the member `rank`.
    #[inline]
    pub(crate) fn has(&self, rank: Rank, link: Link) -> bool {
        rank.index() < self.members.len() && self.members.link(rank) == link
    }

    #[inline]
    pub(crate) fn flow(&mut self, peer: Rank) -> &mut Flow {
        self.flows.entry(peer.index())
    }

    /// The team of `ranks` of this one, in that order.
    pub(crate) fn child(
        &mut self,
        ranks: &[usize],
        naming: Naming,
        placement: &Placement,
    ) -> Result<Self> {
        let invalid = |why| Error::new(ErrorKind::InvalidArgument, format!("`ranks` {why}"));
        let (me, size) = (self.ledger.rank.index(), self.members.len());
        let mut sorted = ranks.to_vec();
        sorted.sort_unstable();
        if let Some(rank) = sorted.last().filter(|&&rank| rank >= size) {
            return Err(invalid(format!("has {rank}, but the team's ranks are 0 to {}", size - 1)));
        }
        if let Some(pair) = sorted.windows(2).find(|pair| pair[0] == pair[1]) {
            return Err(invalid(format!("has {} twice", pair[0])));
        }
        let Some(rank) = ranks.iter().position(|&rank| rank == me) else {
            return Err(invalid(format!("lacks the calling rank, {me}")));
        };
        let family = ranks
            .iter()
            .fold(self.ledger.id.with(ranks.len() as u64), |id, &rank| id.with(rank as u64));
        let mut next = |family: TeamId| {
            family.with(*self.children.entry(family).and_modify(|n| *n += 1).or_insert(1))
        };
        let id = match naming {
            // Children without a label are counted from 1.
            Naming::Label(label) => family.with(0).with(label),
            Naming::Counted => next(family),
            Naming::Private => next(family.with(u64::MAX)),
        };
        let members = if ranks.iter().copied().eq(0..size) {
            (self.members.clone(), self.site.clone())
        } else {
            let links = ranks.iter().map(|&rank| self.members.link(Rank::new(rank)));
            let members = Members::Listed(links.collect());
            (members.clone(), placement.site(id, &members))
        };
        let child = Self::new(id, Rank::new(rank), members, placement);
        Ok(Self { is_reproducible: self.is_reproducible, ..child })
    }
}
