//! Ranks as threads of one process.

use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::thread;

use parking_lot::{Condvar, Mutex};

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
        super::check_size("a process", ranks, coll_sm::Geometry::MAX_RANKS)?;
        let mut config = self.clone();
        config.values.verbs.backends_in_process = ranks;
        let (meeting, first_panic) = (Meeting::new(ranks), Mutex::new(None));
        let run = |rank| {
            let team = config.join(rank, ranks, |mine, all| meeting.allgather(rank, mine, all))?;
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
                thread.map_err(|cause| meeting.cancel(rank, &cause)).ok()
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
        match meeting.board.into_inner().cancelled.as_ref().or(errors.min_by_key(is_consequence)) {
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

/// An allgather among threads.
struct Meeting {
    board: Mutex<Board>,
    changed: Condvar,
}

#[derive(Default)]
struct Board {
    /// The entries of the round under way.
    entries: Vec<Vec<u8>>,
    arrived: usize,
    /// The last full round. It cannot be replaced before every rank has read it and come again.
    result: Vec<u8>,
    rounds: usize,
    cancelled: Option<Error>,
}

impl Meeting {
    fn new(ranks: usize) -> Self {
        let board = Board { entries: vec![Vec::new(); ranks], ..Board::default() };
        Self { board: Mutex::new(board), changed: Condvar::new() }
    }

    fn allgather(&self, rank: usize, mine: &[u8], all: &mut [u8]) -> Result<()> {
        let mut board = self.board.lock();
        let round = board.rounds;
        board.entries[rank] = mine.to_vec();
        board.arrived += 1;
        if board.arrived == board.entries.len() {
            (board.result, board.arrived, board.rounds) = (board.entries.concat(), 0, round + 1);
            self.changed.notify_all();
        }
        self.changed
            .wait_while(&mut board, |board| board.rounds == round && board.cancelled.is_none());
        if let Some(cause) = &board.cancelled {
            return Err(cause.clone());
        }
        all.copy_from_slice(&board.result);
        Ok(())
    }

    fn cancel(&self, rank: usize, cause: &std::io::Error) {
        let why = format!("cannot start the thread of rank {rank}: {cause}");
        self.board.lock().cancelled = Some(Error::new(ErrorKind::Startup, why));
        self.changed.notify_all();
    }
}
