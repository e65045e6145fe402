//! Ranks that have gone, and the calls that they cannot have finished.
//!
//! Nothing tells a rank that was killed from one that finished its part and exited. So a departure
//! alone fails no call. A call fails if it must exchange a message with the rank, which the
//! executor finds; or if the rank would have had to wait in it for one that had yet to begin it.

use super::Engine;
use crate::backend::{Backend, Link};
use crate::fingerprint::Fingerprint;
use crate::ledger::Seq;
use crate::links::Health;
use crate::notice::Claim;
use crate::request::Job;
use crate::team::{Rank, Team, TeamKey};
use crate::{Error, ErrorKind, Result};

impl<B: Backend> Engine<B> {
    /// Tells the engine, once, that a peer will send no more. Once what it had sent is in, calls
    /// that need it fail, with `cause` after the words "needs rank r, which".
    pub fn peer_gone(&mut self, link: Link, cause: Error) {
        let health = &mut self.links.state(link).health;
        if let Health::Open = health {
            *health = Health::Closing(cause.clone());
            self.links.backend.close(link);
            self.activity += 1;
        }
        for key in self.team_keys() {
            if self.teams[key.0].note_gone(link, &cause) {
                self.review_queue(key);
            }
        }
        self.directory.gone.push((link, cause));
        self.flush();
    }

    /// The members of a team that this rank knows to have died or left, in rising order.
    pub fn gone_ranks(&self, team: TeamKey) -> Vec<usize> {
        let Team { ledger, vigil, members, .. } = &self.teams[team.0];
        // A failure may be heard of before the departure that caused it.
        let blamed = ledger.poison.as_ref().filter(|cause| cause.kind() == ErrorKind::RankGone);
        let blamed = blamed.and_then(Error::rank).filter(|&rank| rank < members.len());
        let gone = vigil.gone.iter().map(|(rank, _)| rank.index());
        let mut ranks: Vec<_> = gone.chain(blamed).collect();
        ranks.sort_unstable();
        ranks.dedup();
        ranks
    }

    /// Fails a team whose call `seq`, which this rank has yet to begin, a member has missed.
    #[inline]
    pub(super) fn check_attendance(
        &mut self,
        key: TeamKey,
        seq: Seq,
        call: Fingerprint,
    ) -> Result<()> {
        let Some(cause) = self.teams[key.0].missed(seq, call) else { return Ok(()) };
        self.fail(key, cause.clone());
        self.flush();
        Err(cause)
    }

    /// Why a call of this rank's must fail, if the member on `link` has yet to begin it. The member
    /// that went first is blamed, so a later departure does not change the answer.
    pub(super) fn missed_without(&self, link: Link, claim: Claim) -> Option<(TeamKey, Error)> {
        let key = self.directory.find(claim.team)?;
        let team = &self.teams[key.0];
        Some((key, team.missed_before(team.members.rank_of(link)?, claim.seq, claim.fingerprint)?))
    }

    fn review_queue(&mut self, key: TeamKey) {
        let team = &self.teams[key.0];
        let requests = team.queue.iter().map(|request| &self.requests[request.0]);
        let missed = requests.filter(|request| request.admitted == 0).find_map(|request| {
            let Job { seq, prepared, .. } = &request.job;
            team.missed(*seq, prepared.fingerprint)
        });
        if let Some(cause) = missed {
            self.fail(key, cause);
        }
    }
}

impl Team {
    /// Says whether the rank on `link` is a member.
    pub(super) fn note_gone(&mut self, link: Link, cause: &Error) -> bool {
        let Some(rank) = self.members.rank_of(link) else { return false };
        self.vigil.gone.push((rank, cause.clone()));
        // Only a call that is prepared anew is checked, which keeps the check off the fast path.
        self.latest.fill(None);
        true
    }

    #[inline]
    fn missed(&self, seq: Seq, call: Fingerprint) -> Option<Error> {
        self.missed_before(self.ledger.rank, seq, call)
    }

    /// The error, if a member that has gone could not finish a call before rank `late` began it.
    #[inline]
    fn missed_before(&self, late: Rank, seq: Seq, call: Fingerprint) -> Option<Error> {
        let mut gone = self.vigil.gone.iter();
        let (rank, cause) = gone.find(|(rank, _)| call.makes_wait(*rank, late))?;
        Some(self.ledger.lost(seq, *rank, cause))
    }
}
