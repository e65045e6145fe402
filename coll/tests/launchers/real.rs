//! Ranks under Debian's Hydra and Open MPI. The script `run` in this folder installs them.

use std::env;
use std::process::Output;

use crate::{CONTEXTS, outcomes_in, success, wrapped};

const HYDRA: &str = "mpiexec.hydra -launcher fork -iface lo -hosts 127.0.0.1";
const TWO_HYDRAS: &str = "mpiexec.hydra -launcher fork -iface lo -hosts 127.0.0.1,127.0.0.2";
const OPEN_MPI: &str = "mpirun.openmpi --allow-run-as-root --oversubscribe --bind-to none \
                        --mca oob_tcp_if_include lo --mca plm isolated";

/// `script`, if there is one, runs in a shell before each rank.
fn launch(launcher: &str, script: &str, variables: &str) -> Output {
    let script = format!("{script}\nexec \"$@\"");
    let words: Vec<_> = launcher.split_whitespace().chain(["sh", "-c", &script, "sh"]).collect();
    let mut command = wrapped(variables, &words);
    command.envs(["PATH", "HOME"].into_iter().filter_map(|name| Some((name, env::var_os(name)?))));
    command.output().unwrap()
}

#[track_caller]
fn assert_job_succeeds(output: &Output, size: usize) {
    let (mut outcomes, mut expected) = (outcomes_in(&output.stdout), Vec::new());
    expected.extend((0..size).map(|rank| success(rank, size)));
    outcomes.sort();
    expected.sort();
    assert!(output.status.success() && outcomes == expected, "{output:?}");
}

#[track_caller]
fn assert_job_fails(output: &Output, words: &str) {
    let is_named = outcomes_in(&output.stdout).iter().any(|outcome| outcome.contains(words));
    assert!(!output.status.success() && is_named, "{output:?}");
}

#[test]
#[ignore = "needs Hydra and Open MPI"]
fn ranks_join_three_times_and_the_launcher_reports_success() {
    for (launcher, size) in [(HYDRA, 1), (HYDRA, 4), (TWO_HYDRAS, 5), (OPEN_MPI, 1), (OPEN_MPI, 4)]
    {
        let variables = format!("{CONTEXTS}=3 COLL_JOB_KEY=sesame");
        assert_job_succeeds(&launch(&format!("{launcher} -n {size}"), "", &variables), size);
    }
}

#[test]
#[ignore = "needs Hydra and Open MPI"]
fn a_job_of_128_starts_within_1024_open_files() {
    for launcher in [HYDRA, OPEN_MPI] {
        assert_job_succeeds(&launch(&format!("{launcher} -n 128"), "ulimit -n 1024", ""), 128);
    }
}

#[test]
#[ignore = "needs Hydra and Open MPI"]
fn a_rank_that_does_not_arrive_fails_the_job() {
    let stall = "[ \"$PMI_RANK$PMIX_RANK\" != 1 ] || exec sleep 100";
    for (launcher, who) in [(HYDRA, "some of the 2 ranks"), (OPEN_MPI, "rank 1")] {
        let output = launch(&format!("{launcher} -n 2"), stall, "COLL_START_TIMEOUT=200ms");
        assert_job_fails(&output, &format!("{who} did not arrive"));
    }
}

#[test]
#[ignore = "needs Hydra and Open MPI"]
fn a_late_rank_is_warned_of_and_the_job_then_starts() {
    let delay = "[ \"$PMI_RANK$PMIX_RANK\" != 1 ] || sleep 6";
    for (launcher, who, times) in [(HYDRA, "some of the 3 ranks", 2), (OPEN_MPI, "rank 1", 1)] {
        let output = launch(&format!("{launcher} -n 3"), delay, "COLL_WARN_AFTER=1s");
        assert_job_succeeds(&output, 3);
        let warning = format!("has waited 1s for {who} to join");
        let warnings = String::from_utf8_lossy(&output.stderr).matches(&warning).count();
        assert_eq!(warnings, times, "{output:?}");
    }
}

#[test]
#[ignore = "needs Hydra and Open MPI"]
fn settings_that_disagree_fail_the_job() {
    let differ = "[ \"$PMI_RANK$PMIX_RANK\" != 1 ] || export COLL_PORTABLE=1";
    for launcher in [HYDRA, OPEN_MPI] {
        let output = launch(&format!("{launcher} -n 3"), differ, "");
        assert_job_fails(&output, "rank 1 has COLL_PORTABLE=1");
    }
}

#[test]
#[ignore = "needs Hydra and Open MPI"]
fn the_inner_of_two_launchers_counts() {
    assert_job_succeeds(&launch(&format!("{HYDRA} -n 1 {OPEN_MPI} -n 3"), "", ""), 3);
    assert_job_succeeds(&launch(&format!("{OPEN_MPI} -n 1 {HYDRA} -n 3"), "", ""), 3);
}

#[test]
#[ignore = "needs Hydra"]
fn pmi_over_a_port_is_refused() {
    assert_job_fails(&launch(&format!("{HYDRA} -pmi-port -n 2"), "", ""), "leave out -pmi-port");
}
