//! Channels: what messages and one-sided accesses between two ranks of a team travel on.
//!
//! A channel has two endpoints. On one go short *active messages*, which the receiver reads in
//! order, whatever it waits for. On the other go the chunks of [transfers](bulk) for which both ends
//! are ready. So a channel only ever waits for the other rank's progress, and never for a call.

mod active;
mod bulk;
mod short;
mod staging;
mod tasks;

use std::collections::VecDeque;
use std::ops::{Index, IndexMut};

pub(crate) use active::{Kind, Reader};
use bulk::Bulk;
use rustc_hash::FxHashMap;
use slab::Slab;
use staging::Stages;
use tasks::{Stream, Task};

use crate::ErrorKind;
use crate::backend::{Backend, Link};
use crate::endpoint::{Owner, Tagged};
use crate::header::{Class, Envelope};
use crate::id::{ChannelKey, EndpointKey, Rank, RequestKey, TeamKey};
use crate::notice::Tally;
use crate::request::{Purpose, SubRequest, SubRequestKey};
use crate::worker::Worker;

/// The longest message that is sent without waiting for its receive, unless a fragment is shorter.
const EAGER_BYTES: usize = 32 << 10;

/// What a put does to an aligned `u64` of the exposed memory, once all its bytes are in place. It
/// is atomic, with release ordering.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PutSignal {
    /// Where the word is, in bytes.
    pub offset: usize,
    /// What it becomes, or grows by.
    pub value: u64,
    /// Whether `value` is added, wrapping, and not stored.
    pub adds: bool,
}

/// What follows the end of a send or a transfer.
#[derive(Clone, Copy)]
pub(crate) enum Completion {
    Nothing,
    /// The sub-request is over.
    End(SubRequestKey),
    /// The oldest short message that this rank is sending itself from a device is in its buffer.
    Buffered,
    /// A batch of this get is in place.
    Batch(RequestKey),
    /// A peer's batch has finished with an exposure. A put is then signalled and answered.
    Served {
        exposure: u64,
        put: Option<(u64, Option<PutSignal>)>,
    },
}

/// This rank's dealings with one rank of one team, which may be itself.
pub(crate) struct Channel {
    pub(crate) key: ChannelKey,
    pub(crate) team: TeamKey,
    pub(crate) peer: Rank,
    pub(crate) link: Link,
    /// The most bytes of the user's that an active message carries.
    pub(crate) eager_bytes: usize,
    ordered: Stream,
    chunks: Stream,
    /// How many active messages have been read.
    read: u64,
    /// The next one's payload is being fetched.
    is_fetching: bool,
    bulk: Bulk,
    stages: Stages,
    /// Completion actions that are due.
    pub(crate) done: VecDeque<Completion>,
    /// Tasks whose memory the backend has.
    loans: usize,
    fetches: usize,
    /// Grows for as long as its sends and transfers get on.
    pub(crate) moved: u64,
    pub(crate) is_parked: bool,
    /// A zero-copy send, a fetch or a device's copy has failed, so it posts no more.
    is_broken: bool,
    /// It counts among its team's unfinished work.
    pub(crate) is_busy: bool,
}

impl Channel {
    /// The endpoint of its active messages.
    #[inline]
    pub(crate) fn endpoint(&self) -> EndpointKey {
        self.ordered.endpoint
    }

    /// Opens a sub-request on this channel.
    pub(crate) fn open_part<B: Backend>(
        &self,
        worker: &mut Worker<B>,
        request: Option<RequestKey>,
        (purpose, is_moving): (Purpose, bool),
    ) -> SubRequestKey {
        worker.open_part(self.team, request, SubRequest { channel: self.key, purpose, is_moving })
    }

    pub(crate) fn tally<B>(&self, worker: &Worker<B>) -> Tally {
        worker.endpoints[self.ordered.endpoint]
            .tally
            .plus(worker.endpoints[self.chunks.endpoint].tally)
    }

    /// Whether it has active messages that have yet to leave.
    pub(crate) fn has_unsent(&self) -> bool {
        !self.ordered.queue.is_empty()
    }

    /// Whether it has nothing to send, to read or to finish.
    #[inline]
    pub(crate) fn is_quiet<B>(&self, worker: &Worker<B>) -> bool {
        !self.is_busy && self.has_read_all(worker)
    }

    /// Whether every active message that has arrived has been read.
    #[inline]
    pub(crate) fn has_read_all<B>(&self, worker: &Worker<B>) -> bool {
        worker.endpoints[self.ordered.endpoint].unexpected.is_empty()
    }

    /// Whether it can go on without the peer doing anything more.
    pub(crate) fn is_under_way(&self) -> bool {
        self.fetches > 0 || self.is_parked || self.is_broken || self.stages.awaits_device
    }

    /// Whether it waits for the peer's credits, for its chunks, or for it to be clear to send.
    pub(crate) fn awaits_peer(&self) -> bool {
        self.has_unsent() || !self.chunks.queue.is_empty() || self.bulk.awaits_peer()
    }

    /// Whether all has come that ever will, and has been taken in.
    pub(crate) fn is_cut_off<B: Backend>(&self, worker: &mut Worker<B>) -> bool {
        worker.endpoints.links.state(self.link).is_closed()
            && self.loans + self.fetches == 0
            && !self.is_parked
            && !self.stages.awaits_device
    }

    /// Counts it among its team's unfinished work, or no longer.
    pub(crate) fn count_work<B: Backend>(&mut self, worker: &mut Worker<B>) {
        let is_busy = self.has_unsent()
            || !self.bulk.is_empty()
            || self.loans + self.fetches > 0
            || self.is_parked
            || self.stages.awaits_device;
        match (std::mem::replace(&mut self.is_busy, is_busy), is_busy) {
            (false, true) => worker.begin_work(self.team),
            (true, false) => worker.end_work(self.team),
            _ => {}
        }
    }

    /// Gives up what it has yet to send or receive, and returns the transfers' completion actions.
    /// The backend must have let go of its memory. This waits until any device has too.
    pub(crate) fn give_up<B: Backend>(&mut self, worker: &mut Worker<B>) -> Vec<Completion> {
        self.ordered.clear(worker);
        self.chunks.clear(worker);
        self.stages = Stages::default();
        if std::mem::take(&mut self.is_parked) {
            worker.endpoints.links.withdraw(Tagged::Channel(self.key).tag(), self.link);
        }
        self.bulk.drain()
    }

    /// Fails its team if the peer, which something needs for this purpose, is gone.
    #[cold]
    pub(crate) fn fail_if_gone<B: Backend>(&self, worker: &mut Worker<B>, purpose: Purpose) {
        if let Some(cause) = worker.endpoints.links.state(self.link).gone() {
            let words = worker.teams[self.team].history.wording();
            let cause = words.lost(&purpose.describe(self.peer, &words), self.peer, cause);
            worker.fail(self.team, cause);
        }
    }

    /// Fails its team, since the peer has broken the protocol.
    #[cold]
    pub(crate) fn refuse<B: Backend>(&self, worker: &mut Worker<B>) {
        let words = worker.teams[self.team].history.wording();
        let (peer, team) = (words.rank(self.peer), words.team());
        let why = format!("{peer} sent a message that makes no sense in {team}");
        let cause = words.error(ErrorKind::Transport, why);
        worker.fail(self.team, cause);
    }
}

/// The channels of all teams, each made on first use.
#[derive(Default)]
pub(crate) struct Channels {
    pub(crate) all: Slab<Channel>,
    by_peer: FxHashMap<(TeamKey, Rank), ChannelKey>,
    /// The sends and fetches that the backend has yet to report.
    pub(crate) tasks: Slab<Task>,
}

impl Index<ChannelKey> for Channels {
    type Output = Channel;

    #[inline]
    fn index(&self, key: ChannelKey) -> &Channel {
        &self.all[key.0]
    }
}

impl IndexMut<ChannelKey> for Channels {
    #[inline]
    fn index_mut(&mut self, key: ChannelKey) -> &mut Channel {
        &mut self.all[key.0]
    }
}

impl Channels {
    #[inline]
    pub(crate) fn find(&self, team: TeamKey, peer: Rank) -> Option<ChannelKey> {
        self.by_peer.get(&(team, peer)).copied()
    }

    #[inline]
    pub(crate) fn open<B: Backend>(
        &mut self,
        worker: &mut Worker<B>,
        team: TeamKey,
        peer: Rank,
    ) -> ChannelKey {
        self.find(team, peer).unwrap_or_else(|| self.make(worker, team, peer))
    }

    #[cold]
    fn make<B: Backend>(
        &mut self,
        worker: &mut Worker<B>,
        team: TeamKey,
        peer: Rank,
    ) -> ChannelKey {
        let (key, me) = (ChannelKey(self.all.vacant_key()), worker.teams[team].history.rank);
        let [ordered, chunks] =
            [(Class::Ordered, Envelope::ORDERED), (Class::Bulk, Envelope::BULK)].map(
                |(class, step)| {
                    let endpoint = worker.endpoint(team, (peer, class), Owner::Channel(team, key));
                    Stream::new(endpoint, worker.endpoints[endpoint].name, me, step)
                },
            );
        let link = worker.teams[team].members.link(peer);
        let tuning = match link == worker.me {
            true => &worker.teams[team].tuning,
            false => worker.placement.between(worker.me, link),
        };
        self.all.insert(Channel {
            key,
            team,
            peer,
            link,
            eager_bytes: tuning.fragment_bytes.min(EAGER_BYTES),
            ordered,
            chunks,
            read: 0,
            is_fetching: false,
            bulk: Bulk::default(),
            stages: Stages::default(),
            done: VecDeque::new(),
            loans: 0,
            fetches: 0,
            moved: 0,
            is_parked: false,
            is_broken: false,
            is_busy: false,
        });
        self.by_peer.insert((team, peer), key);
        key
    }

    pub(crate) fn of_team<B>(worker: &Worker<B>, team: TeamKey) -> Vec<ChannelKey> {
        let endpoints = worker.teams[team].endpoints.iter().map(|&key| &worker.endpoints[key]);
        let channels = endpoints.filter_map(|endpoint| match (endpoint.owner, endpoint.class) {
            (Owner::Channel(_, key), Class::Ordered) => Some(key),
            _ => None,
        });
        channels.collect()
    }

    /// Posts all that a channel can. It `has_queued` if this is its turn from the pending queue.
    pub(crate) fn advance<B: Backend>(
        &mut self,
        worker: &mut Worker<B>,
        key: ChannelKey,
        has_queued: bool,
    ) {
        let (channel, tasks) = (&mut self.all[key.0], &mut self.tasks);
        channel.is_parked &= !has_queued;
        if channel.stages.awaits_device {
            channel.poll_stages(worker);
        }
        if !channel.is_broken {
            channel.flush(worker, tasks, Class::Ordered, has_queued);
            channel.lend(worker);
            channel.fetch_next(worker, tasks, has_queued);
            channel.receive_chunks(worker, tasks, has_queued);
            channel.send_chunks(worker, tasks, has_queued);
        }
    }

    pub(crate) fn remove(&mut self, key: ChannelKey) {
        let Channel { team, peer, .. } = self.all.remove(key.0);
        self.by_peer.remove(&(team, peer));
    }
}
