//! Finding out from a message that two ranks made different calls.

use crate::Error;
use crate::backend::Backend;
use crate::endpoint::Owner;
use crate::fingerprint::Fingerprint;
use crate::id::{EndpointKey, Rank, Seq};
use crate::pipeline::Pipelines;
use crate::team::Team;
use crate::worker::Worker;

/// The error, if this rank has made call `seq`, and a message from `source` cannot belong to it.
#[inline]
pub(crate) fn judge(
    pipelines: &Pipelines,
    team: &Team,
    (source, seq, theirs): (Rank, Seq, Fingerprint),
) -> Option<Error> {
    if !team.history.has_called(seq) {
        return None;
    }
    let mine = team.history.recall(seq);
    let is_finished =
        pipelines.calls(team).next().is_none_or(|(_, oldest, _)| seq.since(oldest.seq()) < 0);
    (is_finished || mine.is_some_and(|mine| mine.contradicts(theirs)))
        .then(|| team.history.mismatch(seq, mine, source, theirs))
}

/// Judges the messages on an endpoint that came before their call was made.
pub(crate) fn audit<B: Backend>(worker: &mut Worker<B>, pipelines: &Pipelines, key: EndpointKey) {
    let Some(endpoint) = worker.endpoints.all.get(key.0 as usize) else { return };
    let Owner::Collectives(team) = endpoint.owner else { return };
    let history = &worker.teams[team].history;
    let envelopes = endpoint.unexpected.iter().map(|message| message.envelope);
    let mismatch = envelopes.filter(|envelope| history.has_called(envelope.seq())).find_map(|it| {
        judge(pipelines, &worker.teams[team], (endpoint.peer, it.seq(), it.fingerprint()))
    });
    worker.visits += 1;
    mismatch.into_iter().for_each(|mismatch| worker.fail(team, mismatch));
}
