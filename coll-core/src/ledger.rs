//! A team's record of its calls, and the errors that are worded from it.

use bytemuck::{Pod, Zeroable};

use crate::fingerprint::Fingerprint;
use crate::team::{Rank, TeamId};
use crate::{Error, ErrorKind};

/// How many of the latest calls are remembered.
const HISTORY: usize = 256;

/// A call's place in its team's order. It wraps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub(crate) struct Seq(u32);

impl Seq {
    /// Just short of wrapping, so that every test and every program goes through the wrap.
    const FIRST: u32 = u32::MAX - 2;

    /// How many calls after `other` this one comes; negative if it comes before.
    #[inline]
    pub(crate) fn since(self, other: Self) -> i32 {
        self.0.wrapping_sub(other.0) as i32
    }
}

pub(crate) struct Ledger {
    pub(crate) id: TeamId,
    pub(crate) rank: Rank,
    /// The first cause of failure, which every pending and later call returns.
    pub(crate) poison: Option<Error>,
    calls: u64,
    digest: u64,
    /// Call `n`, counting from 0, is at `n % HISTORY`.
    history: Box<[Fingerprint; HISTORY]>,
}

impl Ledger {
    pub(crate) fn new(id: TeamId, rank: Rank) -> Self {
        let history = Box::new([Fingerprint::zeroed(); HISTORY]);
        Self { id, rank, poison: None, calls: 0, digest: 0, history }
    }

    #[inline]
    pub(crate) fn next_seq(&self) -> Seq {
        Seq(Seq::FIRST.wrapping_add(self.calls as u32))
    }

    /// Enters the call that took `next_seq`.
    #[inline]
    pub(crate) fn record(&mut self, fingerprint: Fingerprint) {
        self.history[self.calls as usize % HISTORY] = fingerprint;
        self.digest = fingerprint.fold_into(self.digest);
        self.calls += 1;
    }

    #[inline]
    pub(crate) fn has_called(&self, seq: Seq) -> bool {
        seq.since(self.next_seq()) < 0
    }

    /// This rank's call `seq`, if it was made, and recently.
    #[inline]
    pub(crate) fn recall(&self, seq: Seq) -> Option<Fingerprint> {
        let age = u64::try_from(self.next_seq().since(seq)).ok()?;
        let is_kept = (1..=self.calls.min(HISTORY as u64)).contains(&age);
        is_kept.then(|| self.history[(self.calls - age) as usize % HISTORY])
    }

    /// The fingerprint of closing the team now, which differs between ranks if any call did.
    pub(crate) fn closing(&self) -> Fingerprint {
        Fingerprint::close(self.digest)
    }

    /// Such as `collective 41 of team "world"`, counting from 1.
    pub(crate) fn describe(&self, seq: Seq) -> String {
        let number = (self.calls + 1).wrapping_add_signed(seq.since(self.next_seq()).into());
        format!("collective {number} of team {}", self.id)
    }

    #[cold]
    pub(crate) fn mismatch(
        &self,
        seq: Seq,
        mine: Option<Fingerprint>,
        peer: Rank,
        theirs: Fingerprint,
    ) -> Error {
        let (me, call) = (self.rank, self.describe(seq));
        let message = match mine {
            Some(mine) if mine.is_close() && theirs.is_close() => format!(
                "team {} is closed after different calls: rank {peer} and rank {me} disagree on \
                 an earlier collective",
                self.id
            ),
            Some(mine) => {
                format!("{call} differs: rank {peer} called {theirs}, rank {me} called {mine}")
            }
            None => format!(
                "{call} differs: rank {peer} called {theirs}, and rank {me} has finished another \
                 call in its place, more than {HISTORY} calls ago"
            ),
        };
        Error::new(ErrorKind::Mismatch, message)
    }

    /// For a call that cannot finish because `peer` is out of reach, as `cause` says.
    #[cold]
    pub(crate) fn lost(&self, seq: Seq, peer: Rank, cause: &Error) -> Error {
        let message = format!("{} needs rank {peer}, which {cause}", self.describe(seq));
        Error::blaming(Some(peer), cause.kind(), message)
    }
}
