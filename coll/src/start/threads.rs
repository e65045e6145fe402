//! Ranks as threads of one process.

use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::thread;

use coll_boot::ThreadAllgather;
use parking_lot::Mutex;

use crate::context::Context;
use crate::{Config, Error, ErrorKind, Result, Team};

impl Config {
    /// Runs `rank_main` on `ranks` threads, each a rank of one team. Returns what each returned,
    /// in the order of the ranks.
    ///
    /// # Errors
    /// If the ranks cannot start, or any returns an error. One rank's failure makes the others'
    /// calls fail too, so this returns the error that is not such a consequence, if there is one.
    ///
    /// # Panics
    /// With the first panic of a rank, once all have ended.
    pub fn threads<R: Send>(
        &self,
        ranks: usize,
        rank_main: impl Fn(Team) -> Result<R> + Sync,
    ) -> Result<Vec<R>> {
        coll_boot::check_size("a process", ranks, coll_sm::Geometry::MAX_RANKS)?;
        let mut config = self.clone();
        config.values.verbs.backends_in_process = ranks;
        let (rounds, first_panic) = (ThreadAllgather::new(ranks), Mutex::new(None));
        let run = |rank| {
            let team = config.join(rank, ranks, |mine, all| rounds.allgather(rank, mine, all))?;
            let context = Arc::downgrade(&team.context);
            let outcome = panic::catch_unwind(AssertUnwindSafe(|| rank_main(team)));
            let outcome = outcome.unwrap_or_else(|panic| {
                first_panic.lock().get_or_insert(panic);
                Err(Error::new(ErrorKind::Aborted, "it panicked"))
            });
            if let Some(context) = context.upgrade() {
                wind_up(&context, outcome.as_ref().err());
            }
            outcome
        };
        let outcomes: Vec<_> = thread::scope(|scope| {
            let spawn = |rank| {
                let builder = thread::Builder::new().name(format!("rank {rank}"));
                let thread = builder.spawn_scoped(scope, move || run(rank));
                thread.map_err(|cause| rounds.cancel(rank, cause)).ok()
            };
            let threads: Vec<_> = (0..ranks).map_while(spawn).collect();
            let joined = threads.into_iter().map(|thread| thread.join());
            joined
                .map(|outcome| outcome.unwrap_or_else(|panic| panic::resume_unwind(panic)))
                .collect()
        });
        if let Some(panic) = first_panic.into_inner() {
            panic::resume_unwind(panic);
        }
        let is_consequence =
            |error: &&Error| matches!(error.kind(), ErrorKind::RankGone | ErrorKind::Aborted);
        let errors = outcomes.iter().filter_map(|outcome| outcome.as_ref().err());
        match rounds.into_failure().as_ref().or(errors.min_by_key(is_consequence)) {
            Some(cause) => Err(cause.clone()),
            None => outcomes.into_iter().collect(),
        }
    }
}

/// For a rank whose context outlives it, as a forgotten request makes it do. A process would now
/// exit, but a thread's end tells the other ranks nothing, and they might wait for ever.
fn wind_up(context: &Context, failure: Option<&Error>) {
    match failure {
        Some(error) => context.abort(|engine| engine.abort_all(&error.to_string())),
        None if context.with_engine(|engine| engine.is_leaving()) => context.finish_all(),
        // It has handed a team on, and whoever has that speaks for the rank.
        None => {}
    }
}
