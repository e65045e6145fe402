//! What an engine keeps for messages and one-sided accesses between two ranks.
//!
//! Each pair of a team's ranks gets *lanes* on demand: hidden two-rank teams with traffic one way.
//! On a letter lane every job is one short *letter*, which the receiver reads in order, whatever
//! it waits for. On a bulk lane every job is a pipelined transfer for which both ends are ready.
//! So what a lane waits for is only ever the other rank's progress, and never a call.
//!
//! What the user has asked for is an *order*: a request without fragments. The jobs that it causes
//! on lanes, on either rank, are requests without a handle, each with an *errand* to run at its end.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::ptr::NonNull;
use std::time::Duration;

use rustc_hash::FxHashMap;

use crate::backend::Link;
use crate::buffers::Buffer;
use crate::flow::Parcel;
use crate::ledger::Seq;
use crate::pieces::Scattered;
use crate::request::RequestKey;
use crate::table::Table;
use crate::team::{Rank, TeamId, TeamKey};
use crate::{Layout, PutSignal};

/// The longest message that is sent without waiting for its receive, unless a fragment is shorter.
pub(crate) const EAGER_BYTES: usize = 32 << 10;

/// The two ranks of a lane.
pub(crate) const SENDER: usize = 0;
pub(crate) const RECEIVER: usize = 1;

/// What a lane is to this rank.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    LettersOut,
    LettersIn,
    BulkOut,
    BulkIn,
}

impl Role {
    pub(crate) const INCOMING: [Self; 2] = [Self::LettersIn, Self::BulkIn];
    pub(crate) const OUTGOING: [Self; 2] = [Self::LettersOut, Self::BulkOut];

    pub(crate) fn carries_letters(self) -> bool {
        matches!(self, Self::LettersOut | Self::LettersIn)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct PairKey(pub(crate) usize);

/// What makes a team a lane.
#[derive(Clone, Copy)]
pub(crate) struct Lane {
    pub(crate) pair: PairKey,
    pub(crate) role: Role,
}

/// A team's share of all this.
pub(crate) struct Desk {
    pub(crate) pairs: Table<Option<PairKey>>,
    pub(crate) exposures: FxHashMap<u64, Exposure>,
    /// Its orders and errands. A dropped team stays while it has any.
    pub(crate) busy: usize,
    /// A deadline has passed for one of its orders.
    pub(crate) is_overdue: bool,
}

impl Desk {
    pub(crate) fn new(ranks: usize) -> Self {
        Self { pairs: Table::new(ranks), exposures: Default::default(), busy: 0, is_overdue: false }
    }

    pub(crate) fn pairs(&self) -> impl Iterator<Item = PairKey> {
        self.pairs.iter().filter_map(|(_, pair)| *pair)
    }
}

/// This rank's dealings with one rank of one team, which may be itself.
pub(crate) struct Pair {
    pub(crate) team: TeamKey,
    pub(crate) peer: Rank,
    pub(crate) link: Link,
    /// By role.
    pub(crate) lanes: [Option<TeamKey>; 4],
    /// The letter whose payload had to be fetched, until it is read.
    pub(crate) fetched: Option<Seq>,
    /// The window credits of unfinished letters, or of those that this rank has sent itself.
    pub(crate) queued: usize,
    pub(crate) receipts: ByTag<Receipt>,
    pub(crate) unmatched: ByTag<Unmatched>,
    /// What waits for the peer's go-ahead, by the number that it was announced under.
    pub(crate) offers: FxHashMap<u64, Offer>,
    pub(crate) next_offer: u64,
    pub(crate) accesses: FxHashMap<RequestKey, Accessing>,
    /// The accesses with batches still to issue, oldest first.
    pub(crate) backlog: VecDeque<RequestKey>,
    /// Batches that are issued and not complete.
    pub(crate) outstanding: usize,
}

impl Pair {
    pub(crate) fn new(team: TeamKey, peer: Rank, link: Link) -> Self {
        Self {
            team,
            peer,
            link,
            lanes: [None; _],
            fetched: None,
            queued: 0,
            receipts: ByTag::new(),
            unmatched: ByTag::new(),
            offers: FxHashMap::default(),
            next_offer: 0,
            accesses: FxHashMap::default(),
            backlog: VecDeque::new(),
            outstanding: 0,
        }
    }

    #[inline]
    pub(crate) fn lane(&self, role: Role) -> Option<TeamKey> {
        self.lanes[role as usize]
    }

    /// A leg that can go on only when a letter comes.
    pub(crate) fn waiting_leg(&self) -> Option<LegKey> {
        let put = || self.accesses.iter().find(|(_, access)| access.is_put);
        (self.receipts.iter().find_map(|(_, receipt)| receipt.leg))
            .or_else(|| self.offers.values().next().map(|offer| offer.leg))
            .or_else(|| put().map(|(&order, _)| LegKey::first(order)))
    }
}

/// A queue for each tag.
pub(crate) struct ByTag<T> {
    entries: BTreeMap<(u32, u64), T>,
    pushed: u64,
}

impl<T> ByTag<T> {
    pub(crate) fn new() -> Self {
        Self { entries: BTreeMap::new(), pushed: 0 }
    }

    pub(crate) fn push(&mut self, tag: u32, entry: T) {
        self.pushed += 1;
        self.entries.insert((tag, self.pushed), entry);
    }

    #[inline]
    fn oldest(&self, tag: u32) -> Option<(u32, u64)> {
        if self.entries.is_empty() {
            return None;
        }
        self.entries.range((tag, 0)..=(tag, u64::MAX)).next().map(|(&key, _)| key)
    }

    #[inline]
    pub(crate) fn has(&self, tag: u32) -> bool {
        self.oldest(tag).is_some()
    }

    #[inline]
    pub(crate) fn pop(&mut self, tag: u32) -> Option<T> {
        self.entries.remove(&self.oldest(tag)?)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (u32, &T)> {
        self.entries.iter().map(|(&(tag, _), entry)| (tag, entry))
    }

    pub(crate) fn drain(&mut self) -> impl Iterator<Item = T> + use<T> {
        std::mem::take(&mut self.entries).into_values()
    }
}

/// A receive that has no message yet.
pub(crate) struct Receipt {
    pub(crate) tag: u32,
    pub(crate) memory: Scattered,
    /// Where the message's length goes. Without it the message must fill the memory.
    pub(crate) length: Option<NonNull<usize>>,
    /// `None` while it is on the stack.
    pub(crate) leg: Option<LegKey>,
}

/// A message that has no receive yet.
pub(crate) enum Unmatched {
    /// It keeps its window credits.
    Whole(Parcel),
    /// Its bytes are still with the sender.
    Announced { len: usize, offer: u64 },
}

/// Bytes that are sent once their receiver is ready.
pub(crate) struct Offer {
    pub(crate) memory: Scattered,
    pub(crate) positions: Range<usize>,
    pub(crate) leg: LegKey,
    /// Sending them ends the leg. A put goes on until the target says that they are in place.
    pub(crate) is_message: bool,
}

/// A get or a put. It goes in batches, each of as many of the target's pieces as fit a letter.
pub(crate) struct Accessing {
    pub(crate) is_put: bool,
    pub(crate) exposure: u64,
    pub(crate) remote: Layout,
    pub(crate) local: Scattered,
    pub(crate) signal: Option<PutSignal>,
    /// The position of the next batch, or `None` after the last.
    pub(crate) next: Option<usize>,
    pub(crate) outstanding: usize,
}

/// Memory that other ranks may get from and put to.
pub(crate) struct Exposure {
    pub(crate) start: *mut u8,
    pub(crate) len: usize,
    /// Transfers that are using it.
    pub(crate) users: usize,
    pub(crate) withdrawal: Option<LegKey>,
}

/// A user's request. It has two legs if it both sends and receives.
pub(crate) struct Order {
    pub(crate) team: TeamKey,
    pub(crate) legs: [Option<Leg>; 2],
    /// How far it had come when it was last reviewed, and since when.
    pub(crate) stall: Option<(u64, Duration)>,
    pub(crate) has_warned: bool,
    pub(crate) is_overdue: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct LegKey {
    pub(crate) order: RequestKey,
    pub(crate) nth: usize,
}

impl LegKey {
    pub(crate) fn first(order: RequestKey) -> Self {
        Self { order, nth: 0 }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Leg {
    pub(crate) pair: PairKey,
    pub(crate) purpose: Purpose,
    /// It waits for no call of the peer's, only for its progress.
    pub(crate) is_moving: bool,
}

#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    Send { tag: u32, len: usize },
    Receive { tag: u32 },
    Get { len: usize },
    Put { len: usize },
    Withdrawal,
}

impl Purpose {
    pub(crate) fn describe(self, peer: Rank, team: TeamId) -> String {
        let what = match self {
            Self::Send { tag, len } => {
                format!("a send of {len} bytes to rank {peer} with tag {tag}")
            }
            Self::Receive { tag } => format!("a receive from rank {peer} with tag {tag}"),
            Self::Get { len } => format!("a get of {len} bytes from rank {peer}"),
            Self::Put { len } => format!("a put of {len} bytes to rank {peer}"),
            Self::Withdrawal => "the withdrawal of a window".into(),
        };
        format!("{what} in team {team}")
    }
}

/// What follows the end of a job on a lane.
pub(crate) struct Errand {
    pub(crate) pair: PairKey,
    /// A letter's payload, unless that is the user's own.
    pub(crate) buffer: Option<Buffer>,
    /// Its part of [`Pair::queued`].
    pub(crate) charge: usize,
    pub(crate) then: Then,
}

#[derive(Clone, Copy)]
pub(crate) enum Then {
    /// If it has failed, the peer is gone, and whatever waits for that finds out by itself.
    Nothing,
    /// The leg is over.
    End(LegKey),
    /// A batch of this get is in place.
    Batch(RequestKey),
    /// A letter's payload is here.
    Read,
    /// A peer's batch has finished with an exposure. A put is then signalled and answered.
    Served { exposure: u64, put: Option<(u64, Option<PutSignal>)> },
}
