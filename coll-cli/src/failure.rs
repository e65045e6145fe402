//! How a command ends badly: what it says, and the status that it exits with.

use std::io::{self, Write};

use coll::ErrorKind::{InvalidArgument, InvalidSetting, Limit};

pub(crate) type Result<T, E = Failure> = std::result::Result<T, E>;

/// The work was tried, and failed.
pub(crate) const FAILED: u8 = 1;
/// An argument or a setting was refused. clap uses the same status.
pub(crate) const REFUSED: u8 = 2;

/// The status that a shell gives a process which `signal` killed.
pub(crate) fn status_of_signal(signal: i32) -> u8 {
    (128 + signal) as u8
}

#[derive(Debug)]
pub(crate) struct Failure {
    pub(crate) status: u8,
    /// Empty if it has been said already, or another process says it.
    pub(crate) message: String,
}

impl Failure {
    pub(crate) fn new(status: u8, message: impl Into<String>) -> Self {
        Self { status, message: message.into() }
    }

    pub(crate) fn silent(status: u8) -> Self {
        Self::new(status, "")
    }

    /// Standard output or error cannot be written. A reader that has had enough is no news.
    pub(crate) fn of_output(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::BrokenPipe => Self::silent(status_of_signal(libc::SIGPIPE)),
            _ => Self::new(FAILED, format!("cannot write the output: {error}")),
        }
    }

    /// Prints the message, in one write because ranks may share standard error.
    pub(crate) fn report(self) -> Self {
        let text: String = self.message.lines().map(|line| format!("coll: {line}\n")).collect();
        // If standard error is closed, the status is all that can be told.
        let _ = io::stderr().write_all(text.as_bytes());
        Self::silent(self.status)
    }
}

impl From<coll::Error> for Failure {
    fn from(error: coll::Error) -> Self {
        let status = match error.kind() {
            InvalidArgument | InvalidSetting | Limit => REFUSED,
            _ => FAILED,
        };
        Self::new(status, error.to_string())
    }
}
