//! What a rank has heard of failures anywhere in its job, so that it can tell a cause from a victim.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::Error;
use crate::backend::Link;
use crate::error::Blame;
use crate::id::Rank;

#[derive(Default)]
pub(crate) struct Failures {
    /// The [weightiest](keep_weightier) failure of this rank's own teams since it last made one.
    pub(crate) own: Option<Error>,
    /// The same for each peer that has told of one, or `None` if it has gone on since.
    by_peer: FxHashMap<Link, Option<Error>>,
    /// The ranks of the world whose departure has failed a team.
    departed: FxHashSet<Rank>,
    /// Those of them that were no victims.
    causes: FxHashSet<Rank>,
    /// The failure with which the latest of these became known.
    latest: Option<Error>,
}

/// Keeps the first failure, unless a departure follows one that a rank may well have got over. Says
/// whether it has taken `cause`.
pub(crate) fn keep_weightier(kept: &mut Option<Error>, cause: &Error) -> bool {
    let is_departure = |error: &Error| error.blame().is_some_and(|blame| blame.has_departed);
    let takes = kept.as_ref().is_none_or(|kept| is_departure(cause) && !is_departure(kept));
    if takes {
        *kept = Some(cause.clone());
    }
    takes
}

impl Failures {
    /// Says whether it is the first that goes back to a certain rank's departure.
    pub(crate) fn note(&mut self, cause: &Error) -> bool {
        let Some(Blame { world, first, has_departed: true, .. }) = cause.blame() else {
            return false;
        };
        self.departed.extend([world, first]);
        let is_new = self.causes.insert(first);
        if is_new {
            self.latest = Some(cause.clone());
        }
        is_new
    }

    /// The peer on `link` has had a failure, or with `None`, has gone on.
    pub(crate) fn hear(&mut self, link: Link, cause: Option<&Error>) {
        let Some(cause) = cause else { return drop(self.by_peer.insert(link, None)) };
        self.note(cause);
        keep_weightier(self.by_peer.entry(link).or_default(), cause);
    }

    pub(crate) fn departed(&self) -> impl Iterator<Item = Rank> {
        self.departed.iter().copied()
    }

    /// The failure that the peer on `link` may have left because of. One that has said nothing may
    /// have had no connection to say it on, so the latest departure that has failed a team stands in.
    pub(crate) fn before_departure(&mut self, link: Link) -> Option<Error> {
        let earlier = self.by_peer.remove(&link).unwrap_or_else(|| self.latest.clone());
        earlier.filter(|_| !self.causes.contains(&Rank::new(link.index())))
    }
}
