//! Finding out that two ranks made different calls: from a message, or by asking.

use super::Engine;
use super::teams::Remains;
use crate::backend::{Backend, Link};
use crate::fingerprint::Fingerprint;
use crate::ledger::{Ledger, Seq};
use crate::notice::{Claim, Content};
use crate::plan::Task;
use crate::request::{Job, RequestKey, State};
use crate::team::{Rank, TeamKey};
use crate::{Error, ErrorKind};

impl<B: Backend> Engine<B> {
    /// Asks the ranks that each team's oldest fragment waits for whether they are in the same
    /// call. This finds the mismatches in which no message ever meets the wrong receiver.
    pub fn report_stalls(&mut self) {
        let mut asked = Vec::new();
        for key in self.team_keys() {
            let Some(&tag) = self.teams[key.0].active.front() else { continue };
            let oldest = &self.fragments[tag.0];
            let (peers, received) = match oldest.fragment.state {
                State::Awaiting(peer) => (vec![peer], Some(self.teams[key.0].flow(peer).received)),
                State::WindowFull(peer) => (vec![peer], None),
                // A loan or a shared slot may be with any rank that the plan sends to.
                _ => (self.partners(oldest.request), None),
            };
            let (members, claim) = (&self.teams[key.0].members, self.claim(oldest.request));
            asked.extend(peers.into_iter().map(|peer| (members.link(peer), claim, received)));
        }
        for (link, claim, received) in asked {
            self.tell(link, Content::Waiting(claim, received));
            // A rank that lacks the team does not know its members, so it cannot judge this.
            if self.missed_without(link, claim).is_some() {
                self.tell(link, Content::Doubt(claim));
            }
        }
        self.ask_silent_peers();
    }

    /// The ranks that a request exchanges messages with.
    pub(super) fn partners(&self, request: RequestKey) -> Vec<Rank> {
        let plan = self.plans.get(self.requests[request.0].job.prepared.plan);
        let peers = plan.tasks.iter().filter_map(|task| match *task {
            Task::Send { to: peer, .. }
            | Task::Receive { from: peer, .. }
            | Task::Await { from: peer, .. } => Some(peer),
            _ => None,
        });
        let mut peers: Vec<_> = peers.collect();
        peers.sort_unstable_by_key(|peer| peer.index());
        peers.dedup();
        peers
    }

    /// A request's call, as told to a peer.
    pub(super) fn claim(&self, request: RequestKey) -> Claim {
        let Job { prepared, team, seq, .. } = self.requests[request.0].job;
        let Ledger { id, rank, .. } = self.teams[team.0].ledger;
        Claim { team: id, fingerprint: prepared.fingerprint, seq, rank }
    }

    /// Holds another rank's call against this rank's, and speaks up if they cannot both go on.
    /// Says whether it did.
    pub(super) fn answer(&mut self, link: Link, claim: Claim) -> bool {
        let Claim { team, fingerprint, seq, rank } = claim;
        let cause = if let Some(key) = self.directory.find(team) {
            let ledger = &self.teams[key.0].ledger;
            if ledger.poison.is_none()
                && let Some(mine) =
                    self.own_call(key, seq).filter(|&mine| mine.contradicts(fingerprint))
            {
                self.fail(key, ledger.mismatch(seq, Some(mine), rank, fingerprint));
                return true;
            }
            if ledger.poison.is_none() && !ledger.has_called(seq) {
                return self.check_attendance(key, seq, fingerprint).is_err();
            }
            ledger.poison.clone()
        } else if !self.directory.dropped.contains_key(&team) && self.is_leaving() {
            // Its goodbye may never come: its last requests may be waiting for the asker.
            let why = format!("team {team} needs rank {} of the job, which has left", self.rank);
            Some(Error::new(ErrorKind::RankGone, why))
        } else {
            self.directory.dropped.get(&team).and_then(|Remains { ledger, .. }| {
                let left = || {
                    ledger.lost(
                        seq,
                        ledger.rank,
                        &Error::new(ErrorKind::RankGone, "has left the team"),
                    )
                };
                let differing = ledger.recall(seq).filter(|&mine| mine.contradicts(fingerprint));
                (ledger.poison.clone())
                    .or_else(|| {
                        differing.map(|mine| ledger.mismatch(seq, Some(mine), rank, fingerprint))
                    })
                    .or_else(|| (!ledger.has_called(seq)).then(left))
            })
        };
        let Some(cause) = cause else { return false };
        self.tell(link, Content::Poison { team, cause, told_all: false });
        true
    }

    /// For a call too old to recall. If this rank has finished it, and the peer has had all that
    /// was sent and still waits for a message, then they made different calls.
    pub(super) fn answer_by_count(&mut self, link: Link, claim: Claim, received: u32) {
        let Claim { team, fingerprint, seq, rank } = claim;
        let Some(key) = self.directory.find(team) else {
            let sent = |remains: &Remains| remains.sent.get(&rank).copied().unwrap_or(0);
            if self.directory.dropped.get(&team).map(sent) == Some(received) {
                self.refuse(link, claim);
            }
            return;
        };
        let team = &mut self.teams[key.0];
        if team.has(rank, link)
            && team.ledger.has_called(seq)
            && team.flow(rank).sent == received
            && let Some(mismatch) = self.judge(key, rank, seq, fingerprint)
        {
            self.fail(key, mismatch);
        }
    }

    /// Tells a peer why its call cannot finish in a team that this rank has dropped.
    pub(super) fn refuse(&mut self, link: Link, claim: Claim) {
        let Claim { team, fingerprint, seq, rank } = claim;
        if !self.answer(link, claim)
            && let Some(Remains { ledger, .. }) = self.directory.dropped.get(&team)
        {
            let cause = ledger.mismatch(seq, ledger.recall(seq), rank, fingerprint);
            self.tell(link, Content::Poison { team, cause, told_all: false });
        }
    }

    /// The unfinished jobs of a team, oldest first, some of them more than once.
    fn unfinished(&self, key: TeamKey) -> impl Iterator<Item = &Job> {
        let team = &self.teams[key.0];
        let active = team.active.iter().map(|tag| self.fragments[tag.0].request);
        active.chain(team.queue.iter().copied()).map(|request| &self.requests[request.0].job)
    }

    /// This rank's call `seq`, if it is recent, or among the oldest unfinished ones.
    fn own_call(&self, key: TeamKey, seq: Seq) -> Option<Fingerprint> {
        self.teams[key.0].ledger.recall(seq).or_else(|| {
            let mut oldest =
                self.unfinished(key).take_while(|job| job.seq.since(seq) <= 0).take(256);
            oldest.find(|job| job.seq == seq).map(|job| job.prepared.fingerprint)
        })
    }

    /// The error, if a message for call `seq`, which this rank has made, cannot belong to it.
    pub(super) fn judge(
        &self,
        key: TeamKey,
        source: Rank,
        seq: Seq,
        theirs: Fingerprint,
    ) -> Option<Error> {
        let ledger = &self.teams[key.0].ledger;
        let mine = ledger.recall(seq);
        let is_finished =
            self.unfinished(key).next().is_none_or(|oldest| seq.since(oldest.seq) < 0);
        (is_finished || mine.is_some_and(|mine| mine.contradicts(theirs)))
            .then(|| ledger.mismatch(seq, mine, source, theirs))
    }

    /// Judges the messages that came before their call was made.
    pub(super) fn audit(&mut self, key: TeamKey) {
        let team = &self.teams[key.0];
        let mismatch = team.flows.iter().find_map(|(peer, flow)| {
            let mut called =
                flow.inbox.iter().filter(|parcel| team.ledger.has_called(parcel.identity.seq));
            called.find_map(|parcel| {
                self.judge(key, Rank::new(peer), parcel.identity.seq, parcel.fingerprint)
            })
        });
        if let Some(mismatch) = mismatch {
            self.fail(key, mismatch);
        }
    }
}
