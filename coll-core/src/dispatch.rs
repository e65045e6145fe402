//! All that is no collective: the channels, and the two parts that speak on them.

use crate::Error;
use crate::backend::{Backend, Link};
use crate::channel::{Channel, Channels, Completion, Kind, Reader};
use crate::endpoint::Found;
use crate::error::invalid;
use crate::id::{ChannelKey, MAX_RANKS, Rank, RequestKey, TeamId, TeamKey};
use crate::p2p::Matchers;
use crate::request::Purpose;
use crate::rma::Rma;
use crate::worker::Worker;

#[derive(Default)]
pub(crate) struct Transfers {
    pub(crate) channels: Channels,
    pub(crate) matchers: Matchers,
    pub(crate) rma: Rma,
    /// Where channels were last found, by a hash of their team and peer. Any may be wrong.
    guesses: [usize; 32],
}

impl Transfers {
    /// The channel to `peer`, which errors call `name`, in a team that has not failed.
    #[inline(always)]
    pub(crate) fn channel<B: Backend>(
        &mut self,
        worker: &mut Worker<B>,
        team: TeamKey,
        (name, peer): (&str, usize),
    ) -> crate::Result<ChannelKey> {
        #[cold]
        fn outside(name: &str, peer: usize, ranks: usize) -> Error {
            invalid(format!("{name} is {peer}, but the team's ranks are 0 to {}", ranks - 1))
        }
        let ranks = worker.teams[team].members.len();
        if peer >= ranks {
            return Err(outside(name, peer, ranks));
        }
        worker.teams[team].history.check()?;
        Ok(self.channels.open(worker, team, Rank::new(peer)))
    }

    /// The channel to a rank, if it has been used and its team has not failed.
    #[inline(always)]
    pub(crate) fn used_channel<B: Backend>(
        &mut self,
        worker: &Worker<B>,
        team: TeamKey,
        peer: usize,
    ) -> Option<ChannelKey> {
        #[inline(never)]
        fn find(channels: &Channels, team: TeamKey, peer: usize) -> Option<ChannelKey> {
            (peer < MAX_RANKS).then(|| channels.find(team, Rank::new(peer)))?
        }
        if worker.has_failed(team) {
            return None;
        }
        let guess = &mut self.guesses[peer.wrapping_add(5 * team.0) % 32];
        if self.channels.all.get(*guess).is_none_or(|it| (it.team, it.peer.index()) != (team, peer))
        {
            *guess = find(&self.channels, team, peer)?.0;
        }
        Some(ChannelKey(*guess))
    }

    /// Does all that can be done on a channel: posts its tasks, reads its active messages, and runs
    /// its completion actions. Whatever gives a channel work must end with this.
    #[inline(never)]
    pub(crate) fn serve<B: Backend>(
        &mut self,
        worker: &mut Worker<B>,
        key: ChannelKey,
        mut has_queued: bool,
    ) {
        worker.visits += 1;
        let team = self.channels[key].team;
        loop {
            self.channels.advance(worker, key, std::mem::take(&mut has_queued));
            let channel = &mut self.channels[key];
            if worker.has_failed(team) {
                return;
            } else if let Some(completion) = channel.done.pop_front() {
                self.complete(worker, key, completion);
            } else if let Some(found @ Found { data: Some(data), .. }) = channel.next(worker, None)
            {
                channel.pass();
                self.read(worker, key, &found, data);
            } else {
                break;
            }
        }
        if self.channels[key].is_cut_off(worker) {
            self.cut_off(worker, key);
        }
        self.channels[key].count_work(worker);
    }

    /// Gives a channel that waits for a device its turn, unless it has gone since.
    pub(crate) fn poll<B: Backend>(&mut self, worker: &mut Worker<B>, key: ChannelKey) {
        if self.channels.all.get_mut(key.0).is_some_and(Channel::take_turn) {
            self.serve(worker, key, false);
        }
    }

    fn complete<B: Backend>(&mut self, worker: &mut Worker<B>, key: ChannelKey, what: Completion) {
        let channel = (&mut self.channels, key);
        match what {
            Completion::Nothing => {}
            Completion::End(part) => worker.end_part(part),
            Completion::Buffered => self.matchers.on_buffered(worker, &self.channels[key]),
            Completion::Batch(get) => _ = self.rma.end_batch(worker, channel, get, false),
            Completion::Served { exposure, put } => {
                self.rma.end_service(worker, channel, exposure, put)
            }
        }
    }

    /// Hands an active message, whose payload is at `data`, to the part that it is for.
    fn read<B: Backend>(
        &mut self,
        worker: &mut Worker<B>,
        key: ChannelKey,
        found: &Found,
        data: *const u8,
    ) {
        let (channels, matcher) = (&mut self.channels, &mut self.matchers);
        let mut message = Reader { data, len: found.len };
        worker.activity += 1;
        let understood = match Kind::of(found) {
            Some((Kind::Eager, tag)) => {
                return matcher.on_eager(worker, &mut channels[key], (tag, data), found);
            }
            Some((Kind::ReadyToSend, tag)) => (message.read())
                .and_then(|words| matcher.on_ready_to_send(worker, (channels, key), tag, words)),
            Some((Kind::ClearToSend, _)) => {
                message.read().and_then(|numbers| channels[key].clear_to_send(worker, numbers))
            }
            Some((Kind::Written, _)) => message.read::<u64>().and_then(|put| {
                self.rma.end_batch(worker, (channels, key), RequestKey(put.try_into().ok()?), true)
            }),
            Some((Kind::Atomic, _)) => message
                .read()
                .and_then(|words| self.rma.serve_atomic(worker, (channels, key), words)),
            Some((Kind::Fetched, _)) => {
                message.read().and_then(|words| self.rma.end_atomic(worker, key, words))
            }
            Some((kind, _)) => self.rma.serve(worker, (channels, key), kind, message),
            None => None,
        };
        if understood.is_none() {
            self.channels[key].refuse(worker);
        }
        worker.endpoints.consume(self.channels[key].endpoint(), found.at, found.len);
    }

    /// A peer that is gone fails the team only if this rank needs something more of it.
    #[cold]
    fn cut_off<B: Backend>(&mut self, worker: &mut Worker<B>, key: ChannelKey) {
        for completion in self.channels[key].give_up(worker) {
            if let Completion::Served { exposure, .. } = completion {
                self.rma.end_service(worker, (&mut self.channels, key), exposure, None);
            }
        }
        let &Channel { team, peer, link, .. } = &self.channels[key];
        let how = worker.endpoints.links.state(link).gone().expect("its link is closed").clone();
        self.note_departure(worker, (team, peer), &how);
        if self.matchers.is_tolerant(team) {
            return self.matchers.fail_all(worker, (key, peer), &how);
        }
        // A signal may have come, which only its waiter can see.
        let needy = (worker.requests.parts()).filter(|(_, part)| {
            part.channel == key && !matches!(part.purpose, Purpose::Signal { .. })
        });
        if let Some((_, &part)) = needy.min_by_key(|&(serial, _)| serial) {
            self.channels[key].fail_if_gone(worker, part.purpose);
        }
    }

    fn note_departure<B: Backend>(
        &mut self,
        worker: &mut Worker<B>,
        (team, rank): (TeamKey, Rank),
        how: &dyn ToString,
    ) {
        self.matchers.note_departure(worker, (team, rank), how);
        if let Some(channel) = self.channels.find(team, rank) {
            self.matchers.review_probes(worker, (team, rank), channel);
        }
        self.matchers.review(worker, team);
    }

    /// The peer on `link` has answered that it has left a team.
    pub(crate) fn hear_left<B: Backend>(&mut self, worker: &mut Worker<B>, id: TeamId, link: Link) {
        if let Some(team) = worker.teams.find(id).filter(|&team| !worker.has_failed(team))
            && let Some(rank) = worker.teams[team].members.rank_of(link)
        {
            self.note_departure(worker, (team, rank), &"has left the team");
        }
    }

    /// A link has closed. Only a channel that is cut off tells of that, so each team that minds
    /// departures gets one, which must then be served.
    pub(crate) fn on_closed<B: Backend>(&mut self, worker: &mut Worker<B>, link: Link) {
        for team in self.matchers.watched_teams() {
            if let Some(rank) = worker.teams[team].members.rank_of(link) {
                self.channels.open(worker, team, rank);
            }
        }
    }

    /// Has a team mind departures, past ones too. Says whether that begins now.
    pub(crate) fn watch<B: Backend>(&mut self, worker: &mut Worker<B>, team: TeamKey) -> bool {
        if !self.matchers.watch(team) {
            return false;
        }
        for (rank, link) in worker.teams[team].members.clone().links().enumerate() {
            if worker.endpoints.links.states.get(link.index()).is_some_and(|it| it.is_closed()) {
                let channel = self.channels.open(worker, team, Rank::new(rank));
                self.serve(worker, channel, false);
            }
        }
        true
    }

    /// Takes the memory of a team's transfers back from the backend.
    pub(crate) fn cancel<B: Backend>(&mut self, worker: &mut Worker<B>, team: TeamKey) {
        let channels = Channels::of_team(worker, team);
        self.rma.cancel(worker, &channels);
        channels.into_iter().for_each(|key| self.channels.cancel(worker, key));
    }

    /// Fails the transfers of a poisoned team, whose memory has been taken back.
    pub(crate) fn abort<B: Backend>(
        &mut self,
        worker: &mut Worker<B>,
        team: TeamKey,
        cause: &Error,
    ) {
        let channels = Channels::of_team(worker, team);
        self.rma.abort(team, &channels);
        self.matchers.forget(team);
        for key in channels {
            let channel = &mut self.channels[key];
            self.matchers.clear(worker, channel);
            channel.give_up(worker);
            channel.done.clear();
            channel.count_work(worker);
        }
        if worker.teams[team].transfers > 0 {
            let all = worker.requests.transfers.keys().copied();
            for request in Vec::from_iter(all.filter(|&key| worker.requests[key].team == team)) {
                worker.end_transfer(request, Some(cause.clone()));
            }
        }
    }

    /// Forgets a team that leaves, and has no work.
    pub(crate) fn remove<B: Backend>(&mut self, worker: &mut Worker<B>, team: TeamKey) {
        let channels = Channels::of_team(worker, team);
        self.rma.remove(team, &channels);
        self.matchers.forget(team);
        for key in channels {
            self.matchers.clear(worker, &self.channels[key]);
            self.channels.remove(key);
        }
    }
}
