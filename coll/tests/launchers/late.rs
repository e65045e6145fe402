//! The warning about a rank that is slow to start. The job must still start once it comes.

use std::io::{BufRead, BufReader, PipeReader, PipeWriter, Write, pipe};
use std::process::{Command, Stdio};
use std::thread;

use coll::launch::Job;

use crate::pmi::{self, Dialect};
use crate::pmix::Store;
use crate::ports::Port;
use crate::{assert_succeed, command, wrapped};

const IMPATIENT: &str = "COLL_WARN_AFTER=2s";

/// The standard error of all ranks of a job.
struct Warnings(BufReader<PipeReader>, PipeWriter);

impl Warnings {
    fn new() -> Self {
        let (reader, writer) = pipe().unwrap();
        Self(BufReader::new(reader), writer)
    }

    fn of(&self, mut rank: Command) -> Command {
        rank.stderr(self.1.try_clone().unwrap());
        rank
    }

    fn next(&mut self) -> String {
        (&mut self.0).lines().next().unwrap().unwrap()
    }

    /// A loaded machine may add warnings about later rounds, or about calls. None is of `who`.
    #[track_caller]
    fn assert_no_more_about(self, who: &str) {
        drop(self.1);
        let rest: Vec<_> = self.0.lines().map(Result::unwrap).collect();
        assert!(!rest.iter().any(|line| line.contains(&format!("for {who}"))), "{rest:?}");
    }
}

#[track_caller]
fn assert_names(warning: &str, who: &str) {
    let words = format!("has waited 2s for {who} to join the job, and gives up after 10m");
    assert!(warning.starts_with("coll: rank ") && warning.contains(&words), "{warning}");
}

#[test]
fn under_coll_run_one_rank_names_the_late_one_and_its_process() {
    let (mut job, mut warnings) = (Job::new(3).unwrap(), Warnings::new());
    let mut ranks = [0, 1, 2].map(|rank| {
        let mut command =
            warnings.of(wrapped(IMPATIENT, &["/bin/sh", "-c", "read _; exec \"$@\"", "sh"]));
        job.spawn(rank, command.stdin(if rank == 0 { Stdio::piped() } else { Stdio::null() }))
            .unwrap()
    });
    thread::spawn(|| job.serve());
    let warning = warnings.next();
    assert_names(&warning, "rank 0");
    let process = format!(", pid {}]", ranks[0].id());
    assert!(warning.contains(" [rank 0: host ") && warning.ends_with(&process), "{warning}");
    thread::sleep(std::time::Duration::from_millis(500));
    writeln!(ranks[0].stdin.take().unwrap()).unwrap();
    assert_succeed(ranks);
    warnings.assert_no_more_about("rank 0");
}

#[test]
fn by_hand_rank_0_names_the_late_ranks_and_the_others_name_a_late_rank_0() {
    let port = Port::any();
    let root = format!("127.0.0.1:{}", port.number);
    let expected = format!("rank 0, expected at {root},");
    for (late, who, times) in [(2, "rank 2", 1), (0, expected.as_str(), 2)] {
        let mut warnings = Warnings::new();
        let start = |warnings: &Warnings, rank| {
            let variables = format!("{IMPATIENT} COLL_RANK={rank} COLL_SIZE=3 COLL_ROOT={root}");
            warnings.of(command(&variables)).spawn().unwrap()
        };
        let early = (0..3).filter(|&rank| rank != late);
        let mut ranks: Vec<_> = early.map(|rank| start(&warnings, rank)).collect();
        (0..times).for_each(|_| assert_names(&warnings.next(), who));
        ranks.insert(late, start(&warnings, late));
        assert_succeed(ranks);
        warnings.assert_no_more_about(who);
    }
}

#[test]
fn under_pmix_the_lowest_rank_that_has_arrived_names_the_late_one() {
    for (late, lowest) in [(1, 0), (0, 1)] {
        let (store, mut warnings) = (Store::new(&format!("warn{late}")), Warnings::new());
        let start = |warnings: &Warnings, rank| {
            warnings.of(store.rank(rank, 3, IMPATIENT)).spawn().unwrap()
        };
        let early = (0..3).filter(|&rank| rank != late);
        let mut ranks: Vec<_> = early.map(|rank| start(&warnings, rank)).collect();
        let (warning, who) = (warnings.next(), format!("rank {late}"));
        assert_names(&warning, &who);
        assert!(warning.starts_with(&format!("coll: rank {lowest} ")), "{warning}");
        ranks.insert(late, start(&warnings, late));
        assert_succeed(ranks);
        warnings.assert_no_more_about(&who);
    }
}

#[test]
fn under_pmi_a_rank_says_that_it_waits_though_not_for_whom() {
    let rank = |number, variables: &str| {
        // Standard input is PMI's socket, so the late rank waits by stopping itself.
        let script = if number == 1 { "kill -STOP $$; exec \"$@\"" } else { "exec \"$@\"" };
        let mut rank =
            wrapped(&format!("{variables} {IMPATIENT}"), &["/bin/sh", "-c", script, "sh"]);
        rank.stderr(Stdio::piped());
        rank
    };
    pmi::launch(Dialect::Hydra, 2, rank, |mut ranks| {
        let mut warning = String::new();
        BufReader::new(ranks[0].stderr.as_mut().unwrap()).read_line(&mut warning).unwrap();
        let resume =
            Command::new("/bin/sh").args(["-c", &format!("kill -CONT {}", ranks[1].id())]).status();
        assert!(resume.unwrap().success());
        assert_succeed(ranks);
        assert_names(&warning, "some of the 2 ranks");
    });
}
