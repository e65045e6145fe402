//! Turns a hang into a failure.

use std::io::{self, Write};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::Duration;
use std::{process, thread};

/// Far longer than any script takes, even on a loaded machine.
const LIMIT: Duration = Duration::from_secs(300);

/// Ends the process with a message, unless it is dropped within five minutes.
pub struct Watchdog {
    _alive: Sender<()>,
}

impl Watchdog {
    /// Starts the clock on `what`.
    pub fn new(what: impl Into<String>) -> Self {
        let (what, (alive, dropped)) = (what.into(), mpsc::channel());
        thread::spawn(move || {
            if dropped.recv_timeout(LIMIT) == Err(RecvTimeoutError::Timeout) {
                // The test harness would swallow `eprintln!`.
                let _ = writeln!(io::stderr(), "{what} hangs: no end in {LIMIT:?}");
                process::exit(1);
            }
        });
        Self { _alive: alive }
    }
}
