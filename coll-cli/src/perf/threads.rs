//! `--threads`: a context for each thread, and work that all threads do at once.

use std::{panic, thread};

use coll::{Config, Team};

use super::measure::agree;
use crate::failure::{FAILED, Failure, REFUSED, Result};

/// Joins the job once for each thread, in the same order on every rank.
pub(super) fn join(config: &Config, threads: usize) -> Result<Vec<Team>> {
    let init = |thread| config.init().map_err(|error| name(error.into(), thread, threads));
    let mut first = init(0)?;
    // A rank with more threads than another would wait for ever for that one to join again.
    let mut most = [threads];
    first.allreduce(&mut most, coll::Max)?;
    let (rank, [most]) = (first.rank(), most);
    let fewer = format!("rank {rank} has --threads {threads}, but another has {most}");
    let alike = if threads == most { Ok(()) } else { Err(Failure::new(REFUSED, fewer)) };
    if let Err(failure) = agree(&mut first, alike).map_err(Failure::report) {
        // Closing only keeps a launcher from ending the job before the message is out.
        let _ = first.close();
        return Err(failure);
    }
    [Ok(first)].into_iter().chain((1..threads).map(init)).collect()
}

/// Does `work` on each thread's number and item, all at once. Fails if any does, naming each.
pub(super) fn each<T: Send, R: Send>(
    items: impl IntoIterator<Item = T, IntoIter: ExactSizeIterator>,
    work: impl Fn(usize, T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let (mut items, work) = (items.into_iter().enumerate(), &work);
    let threads = items.len();
    let outcomes: Vec<_> = thread::scope(|scope| {
        let own = items.next();
        let spawn =
            |(nth, item)| thread::Builder::new().spawn_scoped(scope, move || work(nth, item));
        let others: Vec<_> =
            items.map(spawn).map(|thread| thread.map_err(coll_sm::explain_thread)).collect();
        let others = others.into_iter().map(|spawned| match spawned {
            Ok(thread) => thread.join().unwrap_or_else(|panic| panic::resume_unwind(panic)),
            Err(error) => Err(Failure::new(FAILED, format!("cannot be started: {error}"))),
        });
        own.map(|(nth, item)| work(nth, item)).into_iter().chain(others).collect()
    });

    let (mut results, mut failures) = (Vec::new(), Vec::new());
    for (thread, outcome) in outcomes.into_iter().enumerate() {
        match outcome {
            Ok(result) => results.push(result),
            Err(failure) => failures.push(name(failure, thread, threads)),
        }
    }
    let Some(first) = failures.first() else { return Ok(results) };
    let lines: Vec<_> = failures.iter().flat_map(|failure| failure.message.lines()).collect();
    Err(Failure::new(first.status, lines.join("\n")))
}

fn name(failure: Failure, thread: usize, threads: usize) -> Failure {
    if threads == 1 || failure.message.is_empty() {
        return failure;
    }
    Failure::new(failure.status, format!("thread {thread}: {}", failure.message))
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    #[test]
    fn threads_work_at_once_and_their_results_keep_their_order() {
        let barrier = Barrier::new(3);
        let work = |thread, item| {
            barrier.wait();
            Ok((thread, item))
        };
        assert_eq!(each(['a', 'b', 'c'], work).unwrap(), [(0, 'a'), (1, 'b'), (2, 'c')]);
    }

    #[test]
    fn any_one_thread_that_fails_is_named_and_fails_the_whole() {
        for bad in 0..3 {
            let work = |_, item| if item == bad { Err(Failure::new(FAILED, "no")) } else { Ok(()) };
            let Failure { status, message } = each(0..3, work).unwrap_err();
            assert_eq!((status, message), (FAILED, format!("thread {bad}: no")));
        }
    }
}
