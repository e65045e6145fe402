//! What follows the end of a job on a lane, and its failure.

use crate::backend::Backend;
use crate::engine::Engine;
use crate::links::Health;
use crate::post::{Errand, LegKey, Pair, PairKey, Role, Then};
use crate::request::RequestKey;
use crate::team::TeamKey;
use crate::{Error, Result};

impl<B: Backend> Engine<B> {
    /// Has `errand` run once what was `started` on a lane has ended, and lets go of that.
    pub(super) fn follow(&mut self, started: Result<Option<RequestKey>>, errand: Errand) {
        let pair = &mut self.post.pairs[errand.pair.0];
        pair.queued += errand.charge;
        let team = pair.team;
        self.desk(team).busy += 1;
        let Ok(Some(key)) = started else {
            return self.post.due.push_back((errand, started.map(drop)));
        };
        let request = &mut self.requests[key.0];
        match request.is_user_complete() {
            true => self.post.due.push_back((errand, request.outcome())),
            false => request.errand = Some(Box::new(errand)),
        }
        self.release(key);
    }

    #[inline(never)]
    pub(in crate::engine) fn run_errands(&mut self) {
        while let Some((Errand { pair, buffer, charge, then }, outcome)) = self.post.due.pop_front()
        {
            buffer.into_iter().for_each(|buffer| self.links.buffers.put(buffer));
            self.post.pairs[pair.0].queued -= charge;
            let team = self.post.pairs[pair.0].team;
            // Once a team has failed, the keys in its errands may be those of other teams' orders.
            if self.check_poison(team).is_ok() {
                self.run_errand(pair, then, outcome);
                self.check_silence(pair);
            }
            self.relieve(team);
        }
    }

    fn run_errand(&mut self, pair: PairKey, then: Then, outcome: Result<()>) {
        match (then, outcome) {
            (Then::Nothing, _) | (Then::Read, Err(_)) => {}
            (Then::End(leg), Ok(())) => self.end_leg(leg),
            (Then::End(leg), Err(_)) => self.fail_leg_if_gone(leg),
            (Then::Batch(get), Ok(())) => self.end_batch(pair, get),
            (Then::Batch(get), Err(_)) => self.fail_leg_if_gone(LegKey::first(get)),
            (Then::Read, Ok(())) => {
                let lane = self.lane(pair, Role::LettersIn);
                self.read_letters(lane, &mut None);
            }
            (Then::Served { exposure, put }, outcome) => {
                self.end_service(pair, exposure, put.filter(|_| outcome.is_ok()));
            }
        }
    }

    /// A peer that is gone ends only its lanes, since this rank may need nothing more of it.
    /// Anything else that goes wrong on a lane fails its team.
    #[cold]
    pub(in crate::engine) fn fail_lane(&mut self, lane: TeamKey, pair: PairKey, cause: Error) {
        let Pair { team, link, .. } = self.post.pairs[pair.0];
        if let Health::Open = self.links.state(link).health {
            self.fail(team, cause.clone());
        }
        self.poison(lane, cause);
    }

    #[cold]
    pub(super) fn fail_leg_if_gone(&mut self, leg: LegKey) {
        let Some(&mut leg) = self.leg(leg) else { return };
        let Pair { team, peer, link, .. } = self.post.pairs[leg.pair.0];
        if let Health::Closing(cause) | Health::Closed(cause) = &self.links.state(link).health {
            let what = leg.purpose.describe(peer, self.teams[team.0].ledger.id);
            let message = format!("{what} needs rank {peer}, which {cause}");
            let error = Error::blaming(Some(peer), cause.kind(), message);
            self.fail(team, error);
        }
    }

    /// Fails a pair's team if something waits for a letter, and none can come any more.
    #[inline]
    pub(super) fn check_silence(&mut self, key: PairKey) {
        let pair = &self.post.pairs[key.0];
        if let Health::Closed(_) = self.links.state(pair.link).health
            && (pair.fetched.is_none()
                || pair.lane(Role::LettersIn).is_some_and(|lane| self.check_poison(lane).is_err()))
            && let Some(leg) = pair.waiting_leg()
        {
            self.fail_leg_if_gone(leg);
        }
    }

    pub(in crate::engine) fn check_all_silences(&mut self) {
        for pair in Vec::from_iter(self.post.pairs.iter().map(|(key, _)| PairKey(key))) {
            self.check_silence(pair);
        }
    }
}
