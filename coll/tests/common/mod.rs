//! Jobs of threads and of processes, and what is asserted of them.

#![allow(dead_code, reason = "each test program uses a part")]

use std::fmt::Debug;
use std::io::{self, Write};
use std::process::{self, Child, Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{env, thread};

use coll::launch::Job;
use coll::{Config, Error, ErrorKind, Result, Team};

/// `COLL_BACKEND` and `COLL_PORTABLE`, for what must work on every backend.
pub(crate) const BACKENDS: [(&str, &str); 3] = [("sm", "0"), ("sm", "1"), ("tcp", "0")];

/// Ends the test program if `work` hangs.
pub(crate) fn watched<R>(work: impl FnOnce() -> R) -> R {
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
pub(crate) fn job<R: Send>(ranks: usize, rank_main: impl Fn(Team) -> Result<R> + Sync) -> Vec<R> {
    watched(|| Config::default().threads(ranks, rank_main)).unwrap()
}

#[track_caller]
pub(crate) fn assert_fails<T: Debug>(
    outcome: Result<T, impl Into<Error>>,
    kind: ErrorKind,
    words: &[&str],
) {
    let error = outcome.map_err(Into::into).unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    for word in words {
        assert!(error.to_string().contains(word), "{word:?} is not in: {error}");
    }
}

/// The team still works.
#[track_caller]
pub(crate) fn assert_counts_its_ranks(team: &mut Team) {
    let mut count = [1];
    team.allreduce(&mut count, coll::Sum).unwrap();
    assert_eq!(count, [team.size()]);
}

const CHILD: &str = "API_TEST_CHILD";
/// What a child exits with when all is well. One that ran no test gives 0.
pub(crate) const PASSED: i32 = 77;

/// In a child, runs `body` and exits. In the parent, gives the command that starts a child: this
/// program, running only the calling test.
pub(crate) fn child(body: impl FnOnce()) -> Command {
    if env::var_os(CHILD).is_some() {
        watched(body);
        process::exit(PASSED);
    }
    let mut command = Command::new(env::current_exe().unwrap());
    command.args([
        "--exact",
        thread::current().name().unwrap(),
        "--include-ignored",
        "--nocapture",
    ]);
    command.env_clear().env(CHILD, "1").stdout(Stdio::null());
    command
}

/// Each rank's exit code, which a rank that was killed lacks.
pub(crate) fn launch(ranks: usize, command: &mut Command) -> Vec<Option<i32>> {
    let mut job = Job::new(ranks).unwrap();
    let children: Vec<_> = (0..ranks).map(|rank| job.spawn(rank, command).unwrap()).collect();
    thread::spawn(|| job.serve());
    children.into_iter().map(|mut child: Child| child.wait().unwrap().code()).collect()
}

#[track_caller]
pub(crate) fn assert_passes(command: &mut Command) {
    assert_eq!(command.status().unwrap().code(), Some(PASSED), "{command:?}");
}
