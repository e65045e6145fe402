//! The safe API, as a program uses it.

mod arguments;
mod background;
mod closures;
mod collectives;
mod failures;
mod numeric;
mod prepared;
mod processes;
mod raw;
mod requests;
mod stalls;
mod starting;
mod teams;
mod uneven;
mod waiting;

use std::fmt::Debug;
use std::io::{self, Write};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{process, thread};

use coll::{Config, Error, ErrorKind, Result, Team};

/// `COLL_BACKEND` and `COLL_PORTABLE`, for what must work on every backend.
const BACKENDS: [(&str, &str); 3] = [("sm", "0"), ("sm", "1"), ("tcp", "0")];

/// Ends the test program if `work` hangs.
fn watched<R>(work: impl FnOnce() -> R) -> R {
    let (test, (_alive, dropped)) = (thread::current(), mpsc::channel::<()>());
    thread::spawn(move || {
        if dropped.recv_timeout(Duration::from_secs(120)) == Err(RecvTimeoutError::Timeout) {
            // The test harness would swallow `eprintln!`.
            let _ = writeln!(io::stderr(), "{} hangs", test.name().unwrap_or("a test"));
            process::exit(1);
        }
    });
    work()
}

/// Runs a job in which no rank may return an error.
#[track_caller]
fn job<R: Send>(ranks: usize, rank_main: impl Fn(Team) -> Result<R> + Sync) -> Vec<R> {
    watched(|| Config::default().threads(ranks, rank_main)).unwrap()
}

#[track_caller]
fn assert_fails<T: Debug>(outcome: Result<T, impl Into<Error>>, kind: ErrorKind, words: &[&str]) {
    let error = outcome.map_err(Into::into).unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    for word in words {
        assert!(error.to_string().contains(word), "{word:?} is not in: {error}");
    }
}

/// The team still works.
#[track_caller]
fn assert_counts_its_ranks(team: &mut Team) {
    let mut count = [1];
    team.allreduce(&mut count, coll::Sum).unwrap();
    assert_eq!(count, [team.size()]);
}
