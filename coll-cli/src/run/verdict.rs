//! Decides which rank a job's failure is put down to, and words the report.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use crate::failure::{Failure, status_of_signal};

pub(super) struct Verdict {
    /// In the order in which they were seen.
    failures: Vec<(usize, End)>,
    /// How many ranks the launcher ended. How those exit says nothing.
    ended: usize,
    /// Statuses that need no report.
    explained: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum End {
    Exited(u8),
    Killed(i32),
}

impl End {
    /// Whether this cannot be a rank's way of giving up on another that failed.
    fn is_a_cause(self) -> bool {
        matches!(self, Self::Killed(signal) if signal != libc::SIGABRT && signal != libc::SIGPIPE)
    }

    fn status(self) -> u8 {
        match self {
            Self::Exited(status) => status,
            Self::Killed(signal) => status_of_signal(signal),
        }
    }

    fn describe(self, was: &str) -> String {
        match self {
            Self::Exited(status) => format!("exited with status {status}"),
            Self::Killed(signal) => match signal_hook::low_level::signal_name(signal) {
                Some(name) => format!("{was} killed by {name}"),
                None => format!("{was} killed by signal {signal}"),
            },
        }
    }
}

impl Verdict {
    pub(super) fn new(explained: &[u8]) -> Self {
        Self { failures: Vec::new(), ended: 0, explained: explained.to_vec() }
    }

    pub(super) fn record(&mut self, rank: usize, status: ExitStatus) {
        if self.ended == 0 && !status.success() {
            let exited = End::Exited(status.code().unwrap_or_default() as u8);
            self.failures.push((rank, status.signal().map_or(exited, End::Killed)));
        }
    }

    pub(super) fn has_failure(&self) -> bool {
        !self.failures.is_empty()
    }

    /// Notes that the launcher is ending the ranks that still run.
    pub(super) fn close(&mut self, running: usize) {
        self.ended = running;
    }

    /// Names the first rank to fail, unless one was killed: its peers can notice that and exit
    /// before the kernel has finished with it.
    pub(super) fn failure(&self, output_error: Option<io::Error>) -> Option<Failure> {
        let cause = self.failures.iter().find(|(_, end)| end.is_a_cause());
        let Some(&(culprit, end)) = cause.or(self.failures.first()) else {
            let lost_output = output_error.filter(|e| e.kind() != io::ErrorKind::BrokenPipe);
            return lost_output.map(Failure::of_output);
        };
        if let Some(error) = output_error
            && (end == End::Killed(libc::SIGPIPE) || error.kind() != io::ErrorKind::BrokenPipe)
        {
            return Some(Failure::of_output(error));
        }
        if matches!(end, End::Exited(status) if self.explained.contains(&status)) {
            return Some(Failure::silent(end.status()));
        }

        let mut others = BTreeMap::new();
        for &(_, end) in self.failures.iter().filter(|&&(rank, _)| rank != culprit) {
            *others.entry(end).or_insert(0) += 1;
        }
        let mut message = format!("rank {culprit} {}", end.describe("was"));
        for (end, count) in others {
            let (ranks, was) = other_ranks(count);
            message += &format!("; {ranks} {}", end.describe(was));
        }
        if self.ended > 0 {
            message += &format!("; ended {}", other_ranks(self.ended).0);
        }
        Some(Failure::new(end.status(), message))
    }
}

fn other_ranks(count: usize) -> (String, &'static str) {
    match count {
        1 => ("1 other rank".into(), "was"),
        _ => (format!("{count} other ranks"), "were"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn report(failures: &[(usize, End)]) -> (u8, String) {
        let failure =
            Verdict { failures: failures.to_vec(), ..Verdict::new(&[]) }.failure(None).unwrap();
        (failure.status, failure.message)
    }

    #[test]
    fn a_killed_rank_is_named_though_its_peers_were_seen_to_fail_first() {
        let ends = [(0, End::Exited(1)), (1, End::Exited(1)), (2, End::Killed(libc::SIGKILL))];
        let message = "rank 2 was killed by SIGKILL; 2 other ranks exited with status 1";
        assert_eq!(report(&ends), (137, message.into()));
    }

    #[test]
    fn a_rank_that_aborts_after_another_failed_is_not_the_cause() {
        let ends = [(3, End::Exited(7)), (0, End::Killed(libc::SIGABRT))];
        let message = "rank 3 exited with status 7; 1 other rank was killed by SIGABRT";
        assert_eq!(report(&ends), (7, message.into()));
    }
}
