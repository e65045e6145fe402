//! What every part of an engine works on: its endpoints, its teams and its requests.
//!
//! A part that finds a fault only [poisons](Worker::fail) the team. The event loop then has each
//! part give up its share of that team's work, so no part is ever entered twice.

use std::collections::VecDeque;

use crate::backend::{Backend, Link};
use crate::endpoint::{Endpoint, Endpoints, Owner};
use crate::failures::{Failures, keep_weightier};
use crate::header::{Class, Envelope};
use crate::id::{ChannelKey, EndpointKey, Rank, RequestKey, TeamId, TeamKey};
use crate::notice::Content;
use crate::placement::Placement;
use crate::recorder::{Details, Recorder};
use crate::request::{Marks, Request, Requests, SubRequest, SubRequestKey, Transfer};
use crate::team::{Team, Teams};
use crate::{Error, ErrorKind, Notice, Roster, Tuning};

/// In a larger job, a small team's failure must not cost a connection to every rank.
const TELL_ALL_UP_TO: usize = 128;

/// What waits for a trigger or a device, neither of which wakes the engine.
#[derive(Clone, Copy)]
pub(crate) enum Polled {
    Team(TeamKey),
    Channel(ChannelKey),
}

pub(crate) struct Worker<B> {
    /// The link that would lead to this rank.
    pub(crate) me: Link,
    /// How many ranks the job has.
    pub(crate) size: usize,
    /// Where they run.
    pub(crate) roster: Roster,
    pub(crate) placement: Placement,
    pub(crate) endpoints: Endpoints<B>,
    pub(crate) teams: Teams,
    pub(crate) requests: Requests,
    /// The sum of the teams' unfinished work.
    pub(crate) unfinished: usize,
    /// Grows whenever anything moves.
    pub(crate) activity: u64,
    /// Grows whenever a fragment, a channel, a team or an endpoint is looked at in the event loop.
    pub(crate) visits: u64,
    /// Poisoned teams whose work is yet to be given up.
    pub(crate) failed: Vec<TeamKey>,
    /// Dropped teams whose work is done. They go when nothing refers to them.
    pub(crate) leaving: Vec<TeamKey>,
    /// They take turns in the event loop. Some may no longer wait, or may have gone.
    pub(crate) polled: VecDeque<Polled>,
    pub(crate) notices: Vec<(Link, Notice)>,
    pub(crate) failures: Failures,
    pub(crate) recorder: Option<Box<Recorder>>,
}

impl<B: Backend> Worker<B> {
    pub(crate) fn new(backend: B, rank: usize, size: usize, tuning: Tuning) -> Self {
        let placement = Placement::together(tuning);
        Self {
            me: Link(rank as u32),
            size,
            roster: Roster::default(),
            teams: Teams::new(Team::world(Rank::new(rank), size, &placement)),
            placement,
            endpoints: Endpoints::new(backend, size),
            requests: Requests::default(),
            unfinished: 0,
            activity: 0,
            visits: 0,
            failed: Vec::new(),
            leaving: Vec::new(),
            polled: VecDeque::new(),
            notices: Vec::new(),
            failures: Failures::default(),
            recorder: None,
        }
    }

    /// The limits that all teams share. Each team has its own tuning for the rest.
    #[inline]
    pub(crate) fn tuning(&self) -> &Tuning {
        &self.placement.tunings.inside
    }

    /// A team's endpoint, which is made, or taken over with its early messages, if this is its
    /// first use.
    pub(crate) fn endpoint(
        &mut self,
        key: TeamKey,
        (peer, class): (Rank, Class),
        owner: Owner,
    ) -> EndpointKey {
        let team = &mut self.teams[key];
        let (id, link, size) = (team.history.id, team.members.link(peer), team.members.len());
        let name = class.name(id, [self.me.0, link.0]);
        let key = self.endpoints.named(name, link);
        let key = key
            .unwrap_or_else(|| self.endpoints.insert(Endpoint::new(name, class, id, link, peer)));
        if self.endpoints[key].owner == owner {
            return key;
        }
        let is_paused = id != TeamId::WORLD && self.endpoints.links.state(link).is_paused;
        let capacity = match class {
            Class::Collective => team.tuning.credits(size),
            // However large a team is, this leaves room for a few of the longest eager messages.
            Class::Ordered => team.tuning.credits(size.min(128)),
            Class::Bulk => self.placement.between(self.me, link).credits(2),
        };
        let endpoint = &mut self.endpoints[key];
        (endpoint.owner, endpoint.capacity) = (owner, capacity);
        endpoint.granted = if is_paused { 0 } else { capacity };
        // These go back at a quarter, so that eager messages, which get half, find room.
        endpoint.returned_by =
            if class == Class::Ordered { capacity.div_ceil(2) } else { capacity };
        team.endpoints.push(key);
        key
    }

    /// Says that a sender has found no receive credits.
    pub(crate) fn lacks_credit(&mut self, team: TeamKey, key: EndpointKey) {
        self.endpoints.counters.window_stalls += 1;
        let endpoint = &mut self.endpoints[key];
        if endpoint.granted == 0 && !std::mem::replace(&mut endpoint.has_asked, true) {
            let link = endpoint.link;
            self.tell(link, team, Content::AskCredits);
        }
    }

    /// The timeline's fragments and stalls, if those are wanted.
    #[inline]
    pub(crate) fn details(&mut self) -> Option<&mut Details> {
        self.recorder.as_mut()?.details.as_mut()
    }

    /// Says whether the timeline follows a fragment that is about to run, and will have `key`.
    #[inline]
    pub(crate) fn begin_fragment(&mut self, team: TeamKey, key: usize, of: &Envelope) -> bool {
        let recorder = self.recorder.as_mut();
        let begun = recorder.and_then(|it| it.fragment((team, &self.teams[team]), of));
        begun.map(|(details, span)| details.begin(key, span)).is_some()
    }

    /// Counts a piece of unfinished work, which keeps a team that has been dropped.
    #[inline]
    pub(crate) fn begin_work(&mut self, team: TeamKey) {
        self.teams[team].unfinished += 1;
        self.unfinished += 1;
        self.activity += 1;
    }

    #[inline]
    pub(crate) fn end_work(&mut self, key: TeamKey) {
        let team = &mut self.teams[key];
        team.unfinished -= 1;
        if team.can_leave() {
            self.leaving.push(key);
        }
        self.unfinished -= 1;
        self.activity += 1;
    }

    #[inline]
    pub(crate) fn open_request(&mut self, team: TeamKey, fragments: usize) -> RequestKey {
        self.begin_work(team);
        RequestKey(self.requests.all.insert(Request::new(team, fragments)))
    }

    /// Tells whoever asked, if a request has just become complete for its user, or has failed.
    #[inline]
    pub(crate) fn announce_if_ended(&mut self, key: RequestKey) {
        let request = &mut self.requests.all[key.0];
        if !request.is_user_complete() {
            return;
        }
        let team = request.team;
        if request.marks != Marks::NONE {
            end_marked(key, request, &mut self.teams, self.recorder.as_deref_mut());
        }
        if let Some(trigger) = request.trigger.take() {
            // SAFETY: the request ends only with this, so its counters live.
            unsafe { trigger.report(request.failure.is_some()) };
        }
        if let Some(watcher) = request.watcher.take() {
            self.requests.ended.push((watcher, request.outcome()));
        }
        self.end_work(team);
    }

    /// Adds a sub-request to a transfer that has one, or makes a transfer of it.
    pub(crate) fn open_part(
        &mut self,
        team: TeamKey,
        request: Option<RequestKey>,
        part: SubRequest,
    ) -> SubRequestKey {
        if let Some(request) = request
            && let Some(transfer) = self.requests.transfers.get_mut(&request)
        {
            transfer.parts[1] = Some(part);
            self.activity += 1;
            return SubRequestKey { request, nth: 1 };
        }
        let request = self.open_request(team, 1);
        let (parts, serial) = ([Some(part), None], self.activity);
        let transfer = Transfer { parts, serial, is_overdue: false, failure: None };
        self.requests.transfers.insert(request, transfer);
        self.teams[team].transfers += 1;
        SubRequestKey::first(request)
    }

    pub(crate) fn end_part(&mut self, SubRequestKey { request, nth }: SubRequestKey) {
        let Some(transfer) = self.requests.transfers.get_mut(&request) else { return };
        transfer.parts[nth] = None;
        if transfer.parts.iter().all(Option::is_none) {
            let failure = transfer.failure.take();
            self.end_transfer(request, failure);
        }
    }

    pub(crate) fn end_transfer(&mut self, key: RequestKey, failure: Option<Error>) {
        self.requests.transfers.remove(&key);
        let request = &mut self.requests[key];
        (request.fragments, request.failure) = (0, failure);
        self.teams[request.team].transfers -= 1;
        self.announce_if_ended(key);
        self.requests.reap(key);
    }

    /// Sends a notice about a team that lives.
    pub(crate) fn tell(&mut self, link: Link, team: TeamKey, content: Content) {
        let Team { history, lineage, .. } = &self.teams[team];
        let (team, lineage) = (history.id, Some(lineage.clone()));
        self.send_notice(link, Notice { team, lineage, content });
    }

    /// Sends a notice about a team that the receiver has spoken of.
    pub(crate) fn reply(&mut self, link: Link, team: TeamId, content: Content) {
        self.send_notice(link, Notice { team, lineage: None, content });
    }

    fn send_notice(&mut self, link: Link, notice: Notice) {
        let state = self.endpoints.links.state(link);
        if state.gone().is_none() {
            state.contacted = true;
            self.notices.push((link, notice));
        }
    }

    /// Makes `cause` the end of a team's pending and later calls. Says whether it is the first.
    #[cold]
    pub(crate) fn poison(&mut self, team: TeamKey, cause: Error) -> bool {
        if self.has_failed(team) {
            return false;
        }
        // A departure is likely to end the job, so whoever finds that it matters tells all ranks.
        let to_all = self.failures.note(&cause) && self.size <= TELL_ALL_UP_TO;
        if keep_weightier(&mut self.failures.own, &cause) || to_all {
            let mut is_member = vec![false; self.size];
            self.teams[team].members.links().for_each(|link| is_member[link.index()] = true);
            self.tell_job(Some(&cause), to_all, |link| !is_member[link.index()]);
        }
        self.teams[team].history.poison = Some(cause);
        self.failed.push(team);
        self.activity += 1;
        true
    }

    /// Says that this rank is going on, so that no later departure is put down to its failures.
    pub(crate) fn go_on(&mut self) {
        if self.failures.own.take().is_some() {
            self.tell_job(None, false, |_| true);
        }
    }

    /// Tells the ranks that `picks` how this one is faring: all, or those who would see it leave.
    fn tell_job(&mut self, cause: Option<&Error>, to_all: bool, picks: impl Fn(Link) -> bool) {
        for link in (0..self.size as u32).map(Link).filter(|&link| picks(link)) {
            let state = self.endpoints.links.states.get(link.index());
            if link != self.me && (to_all || state.is_some_and(|state| state.contacted)) {
                self.reply(link, TeamId::WORLD, Content::Failed(cause.cloned()));
            }
        }
    }

    /// Poisons a team for a cause found here, and tells all its members.
    #[cold]
    pub(crate) fn fail(&mut self, team: TeamKey, cause: Error) {
        if self.poison(team, cause.clone()) {
            self.spread(team, &cause, true);
        }
    }

    /// Why a team fails when a device could not copy this rank's memory, in a `call` that has a
    /// description or else in a message or an access.
    #[cold]
    pub(crate) fn copy_failure(&self, team: TeamKey, call: Option<String>, cause: &Error) -> Error {
        let history = &self.teams[team].history;
        let (words, me) = (history.wording(), history.rank);
        let what = call.unwrap_or_else(|| words.team().to_string());
        let why = format!("in {what}, {} cannot copy device memory: {cause}", words.rank(me));
        words.blame(me, ErrorKind::Aborted, why)
    }

    /// Gives what a copy for a message or an access has made, or else fails the team.
    #[inline(always)]
    pub(crate) fn copied<T>(&mut self, team: TeamKey, outcome: crate::Result<T>) -> Option<T> {
        #[cold]
        fn fail<B: Backend>(worker: &mut Worker<B>, team: TeamKey, cause: Error) {
            worker.fail(team, worker.copy_failure(team, None, &cause));
        }
        outcome.map_err(|cause| fail(self, team, cause)).ok()
    }

    /// Tells a team's members of its failure: all, or those who would see this rank leave.
    pub(crate) fn spread(&mut self, team: TeamKey, cause: &Error, to_all: bool) {
        for link in self.teams[team].members.clone().links() {
            if link != self.me && (to_all || self.endpoints.links.state(link).contacted) {
                self.tell(link, team, Content::Poison { cause: cause.clone(), told_all: true });
            }
        }
    }

    #[inline]
    pub(crate) fn has_failed(&self, team: TeamKey) -> bool {
        self.teams[team].history.poison.is_some()
    }
}

#[cold]
fn end_marked(
    key: RequestKey,
    ended: &Request,
    teams: &mut Teams,
    recorder: Option<&mut Recorder>,
) {
    teams[ended.team].overdue -= usize::from(ended.marks.has(Marks::OVERDUE));
    if let Some(recorder) = recorder {
        recorder.end_request(key, ended.failure.is_none());
    }
}
