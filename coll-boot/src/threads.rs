//! The allgather of ranks that are threads of one process.

use parking_lot::{Condvar, Mutex};

use crate::{Error, Result, startup};

/// Each thread calls [`allgather`](Self::allgather) equally often.
pub struct ThreadAllgather {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// The entries of the round under way.
    entries: Vec<Vec<u8>>,
    arrived: usize,
    /// The last full round. It cannot be replaced before every rank has read it and come again.
    result: Vec<u8>,
    rounds: usize,
    cancelled: Option<Error>,
}

impl ThreadAllgather {
    /// For so many threads.
    pub fn new(ranks: usize) -> Self {
        let state = State { entries: vec![Vec::new(); ranks], ..State::default() };
        Self { state: Mutex::new(state), changed: Condvar::new() }
    }

    /// Waits for all ranks, and fills `all` with their entries in order.
    pub fn allgather(&self, rank: usize, mine: &[u8], all: &mut [u8]) -> Result<()> {
        let mut state = self.state.lock();
        let round = state.rounds;
        state.entries[rank] = mine.to_vec();
        state.arrived += 1;
        if state.arrived == state.entries.len() {
            (state.result, state.arrived, state.rounds) = (state.entries.concat(), 0, round + 1);
            self.changed.notify_all();
        }
        self.changed
            .wait_while(&mut state, |state| state.rounds == round && state.cancelled.is_none());
        if let Some(cause) = &state.cancelled {
            return Err(cause.clone());
        }
        all.copy_from_slice(&state.result);
        Ok(())
    }

    /// Fails every round, because the thread of `rank` could not be started.
    pub fn cancel(&self, rank: usize, cause: std::io::Error) {
        let cause = coll_sm::explain_thread(cause);
        let why = format!("cannot start the thread of rank {rank}: {cause}");
        self.state.lock().cancelled = Some(startup(why));
        self.changed.notify_all();
    }

    /// Why it was cancelled, if it was.
    pub fn into_failure(self) -> Option<Error> {
        self.state.into_inner().cancelled
    }
}
