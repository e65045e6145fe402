//! Decides which rank a job's failure is put down to, and words the report.

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use coll_boot::launch::BlameLog;
use coll_core::Roster;

use super::cause::{Blame, Fate};
use crate::failure::{Failure, status_of_signal};

pub(super) struct Verdict {
    /// By rank. `None` if it runs, or ran until the launcher ended it.
    ends: Vec<Option<End>>,
    /// The ranks that failed, in the order in which they were seen.
    failures: Vec<usize>,
    log: Option<BlameLog>,
    /// What the launchers of other nodes have in their logs.
    blame_of_nodes: BTreeMap<usize, Vec<(usize, usize)>>,
    /// A cause that is no rank's end, such as a lost node or the time limit.
    other_cause: Option<Failure>,
    /// The other node on which the user has interrupted the job twice.
    interrupted_node: Option<String>,
    /// What the log held when the launcher began to end the ranks. How they exit after that, and
    /// whom they blame, says nothing.
    final_blame: Option<Vec<(usize, usize)>>,
    /// The host and the process of each rank, as far as they are known.
    places: Vec<(String, u32)>,
    /// Statuses that need no report.
    explained: Vec<u8>,
}

/// Whom a failure is put down to.
struct Finding {
    culprit: usize,
    /// The rank that gives the job its status: the culprit, unless that did not fail.
    failed: usize,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum End {
    Exited(u8),
    Killed(i32),
}

impl End {
    fn fate(self) -> Fate {
        match self {
            Self::Exited(0) => Fate::Succeeded,
            Self::Exited(_) | Self::Killed(libc::SIGABRT | libc::SIGPIPE) => Fate::Failed,
            Self::Killed(_) => Fate::Killed,
        }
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
    pub(super) fn new(ranks: usize, log: Option<BlameLog>, explained: &[u8]) -> Self {
        Self {
            ends: vec![None; ranks],
            failures: Vec::new(),
            log,
            blame_of_nodes: BTreeMap::new(),
            other_cause: None,
            interrupted_node: None,
            final_blame: None,
            places: Vec::new(),
            explained: explained.to_vec(),
        }
    }

    pub(super) fn locate(&mut self, ranks: Range<usize>, host: &str, processes: &[u32]) {
        self.places.resize(self.ends.len(), ("unknown".into(), 0));
        for (rank, &process) in ranks.zip(processes) {
            self.places[rank] = (host.into(), process);
        }
    }

    pub(super) fn set_blame_of_node(&mut self, node: usize, blame: Vec<(usize, usize)>) {
        self.blame_of_nodes.insert(node, blame);
    }

    /// Takes the first cause that is no rank's end, unless the job is being ended already. It
    /// outranks the ranks' failures, which may be seen before the loss of the node that caused them.
    pub(super) fn put_down_to(&mut self, cause: Failure) {
        if self.final_blame.is_none() {
            self.other_cause.get_or_insert(cause);
        }
    }

    /// Takes the loss of the node that has `ranks`. Ranks may notice a silent host before the
    /// launchers do, so it is the cause even later, if the blame ends at a rank that was running there.
    pub(super) fn put_down_to_loss(&mut self, ranks: &Range<usize>, cause: Failure) {
        let is_blamed = self.running_culprit().is_some_and(|rank| ranks.contains(&rank));
        if self.final_blame.is_none() || is_blamed {
            self.other_cause.get_or_insert(cause);
        }
    }

    pub(super) fn note_interrupt_on(&mut self, node: String) {
        self.interrupted_node = Some(node);
    }

    pub(super) fn record(&mut self, rank: usize, status: ExitStatus) {
        if self.final_blame.is_none() {
            let exited = End::Exited(status.code().unwrap_or_default() as u8);
            self.ends[rank] = Some(status.signal().map_or(exited, End::Killed));
            self.failures.extend((!status.success()).then_some(rank));
        }
    }

    pub(super) fn has_failure(&self) -> bool {
        !self.failures.is_empty() || self.other_cause.is_some()
    }

    pub(super) fn culprit_is_running(&self) -> bool {
        self.other_cause.is_none() && self.running_culprit().is_some()
    }

    fn running_culprit(&self) -> Option<usize> {
        Some(self.finding()?.culprit).filter(|&rank| self.fate(rank) == Fate::Running)
    }

    /// Notes that the launcher is ending the ranks that still run.
    pub(super) fn close(&mut self) {
        self.final_blame = Some(self.blame());
    }

    fn blame(&self) -> Vec<(usize, usize)> {
        self.final_blame.clone().unwrap_or_else(|| {
            let here = self.log.iter().flat_map(BlameLog::read);
            here.chain(self.blame_of_nodes.values().flatten().copied()).collect()
        })
    }

    fn fate(&self, rank: usize) -> Fate {
        self.ends[rank].map_or(Fate::Running, End::fate)
    }

    /// Starts from the first rank to fail, unless one was killed. Its peers may report no blame, and
    /// can exit before the kernel has finished with it.
    fn finding(&self) -> Option<Finding> {
        let first = self.failures.iter().copied().min_by_key(|&rank| self.fate(rank))?;
        let blame = self.blame().into_iter().filter(|&(_, blamed)| blamed < self.ends.len());
        let blame = Blame::new(blame);
        let suspects = blame.suspects(first);
        let alike = |rank: usize| self.ends.iter().filter(|&&end| end == self.ends[rank]).count();
        let culprit = blame.culprit(&suspects, |rank| self.fate(rank), alike);
        let failed =
            [culprit].into_iter().chain(suspects).find(|&rank| self.fate(rank) <= Fate::Failed)?;
        Some(Finding { culprit, failed })
    }

    pub(super) fn failure(&self, output_error: Option<io::Error>) -> Option<Failure> {
        if let Some(cause) = &self.other_cause {
            return Some(Failure::new(cause.status, &cause.message));
        }
        let Some(finding) = self.finding() else {
            // With no failure, only the user makes the launcher end ranks.
            if let ended @ 1.. = self.ends.iter().filter(|end| end.is_none()).count() {
                let ranks = if ended == 1 { "rank" } else { "ranks" };
                let mut message = format!("killed {ended} {ranks} after a second interrupt");
                message.extend(self.interrupted_node.iter().map(|node| format!(" on {node}")));
                return Some(Failure::new(status_of_signal(libc::SIGINT), message));
            }
            let lost_output = output_error.filter(|e| e.kind() != io::ErrorKind::BrokenPipe);
            return lost_output.map(Failure::of_output);
        };
        let end = self.ends[finding.failed]?;
        if let Some(error) = output_error
            && (end == End::Killed(libc::SIGPIPE) || error.kind() != io::ErrorKind::BrokenPipe)
        {
            return Some(Failure::of_output(error));
        }
        let is_explained = matches!(end, End::Exited(status) if self.explained.contains(&status));
        if is_explained && finding.culprit == finding.failed {
            return Some(Failure::silent(end.status()));
        }
        Some(Failure::new(end.status(), self.report(&finding, end)))
    }

    /// `end` is that of the rank which gives the status.
    fn report(&self, &Finding { culprit, failed }: &Finding, end: End) -> String {
        let mut message = match self.ends[culprit] {
            _ if culprit == failed => String::new(),
            Some(_) => format!("rank {culprit} exited with status 0 while it was still needed; "),
            None => format!("rank {culprit} made others fail, and ran on until it was ended; "),
        };
        message += &format!("rank {failed} {}", end.describe("was"));

        let (mut others, mut ended) = (BTreeMap::new(), 0);
        for (rank, &end) in self.ends.iter().enumerate() {
            match end {
                _ if rank == culprit || rank == failed => {}
                Some(End::Exited(0)) => {}
                Some(end) => *others.entry(end).or_insert(0) += 1,
                None => ended += 1,
            }
        }
        for (end, count) in others {
            let (ranks, was) = other_ranks(count);
            message += &format!("; {ranks} {}", end.describe(was));
        }
        if ended > 0 {
            message += &format!("; ended {}", other_ranks(ended).0);
        }
        Roster::new(self.places.iter().cloned()).locate(message, &[culprit, failed])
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

    /// For a job of 4, whose ranks end in this order.
    fn report(ends: &[(usize, End)], blame: &[(usize, usize)]) -> (u8, String) {
        let mut verdict = Verdict::new(4, None, &[]);
        for &(rank, end) in ends {
            let raw = match end {
                End::Exited(status) => i32::from(status) << 8,
                End::Killed(signal) => signal,
            };
            verdict.record(rank, ExitStatus::from_raw(raw));
        }
        verdict.final_blame = Some(blame.to_vec());
        let failure = verdict.failure(None).unwrap();
        (failure.status, failure.message)
    }

    #[test]
    fn a_killed_rank_is_named_though_its_peers_were_seen_to_fail_first() {
        let ends = [(0, End::Exited(1)), (1, End::Exited(1)), (2, End::Killed(libc::SIGKILL))];
        let message =
            "rank 2 was killed by SIGKILL; 2 other ranks exited with status 1; ended 1 other rank";
        assert_eq!(report(&ends, &[]), (137, message.into()));
    }

    #[test]
    fn a_rank_that_aborts_after_another_failed_is_not_the_cause() {
        let ends = [(3, End::Exited(7)), (0, End::Killed(libc::SIGABRT))];
        let message =
            "rank 3 exited with status 7; 1 other rank was killed by SIGABRT; ended 2 other ranks";
        assert_eq!(report(&ends, &[]), (7, message.into()));
    }

    #[test]
    fn if_the_cause_did_not_fail_the_status_is_that_of_the_failure_nearest_to_it() {
        let ends =
            [(2, 0), (0, 1), (1, 3), (3, 0)].map(|(rank, status)| (rank, End::Exited(status)));
        let message = "rank 2 exited with status 0 while it was still needed; rank 1 exited with \
                       status 3; 1 other rank exited with status 1";
        assert_eq!(report(&ends, &[(1, 2), (0, 1), (0, 99)]), (3, message.into()));
    }
}
