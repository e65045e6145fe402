//! Real jobs over TCP.

mod endings;
#[cfg(target_os = "linux")]
mod hosts;
#[cfg(target_os = "linux")]
#[path = "../../../coll-tcp/tests/backend/sandbox.rs"]
mod sandbox;
mod sockets;

use std::fmt::Debug;
use std::process::{self, Command};

use coll::{Config, Result, Sum, Team};
use coll_tests::conformance::{
    Sizes, Watchdog, on_processes, run_on_processes, run_on_team, suite,
};

const TCP: (&str, &str) = ("COLL_BACKEND", "tcp");

/// Runs a job of processes over TCP. It must be called from a test's own thread.
fn job(ranks: usize, rank_main: impl FnOnce(Team)) {
    job_with(&[TCP], &[ranks], rank_main);
}

fn job_with(settings: &[(&str, &str)], sizes: &[usize], rank_main: impl FnOnce(Team)) {
    on_processes(std::thread::current().name().unwrap(), settings, sizes, |config| {
        let _watchdog = Watchdog::new("a job over TCP");
        rank_main(config.init().unwrap());
    });
}

fn threads<R: Send>(ranks: usize, rank_main: impl Fn(Team) -> Result<R> + Sync) -> Vec<R> {
    threads_with(&[TCP], ranks, rank_main)
}

fn threads_with<R: Send>(
    settings: &[(&str, &str)],
    ranks: usize,
    rank_main: impl Fn(Team) -> Result<R> + Sync,
) -> Vec<R> {
    let (_watchdog, mut config) = (Watchdog::new("a job over TCP"), Config::default());
    settings.iter().for_each(|(name, value)| _ = config.set(name, value).unwrap());
    config.threads(ranks, rank_main).unwrap()
}

fn counter(team: &Team, name: &str) -> u64 {
    team.network_counters().into_iter().find(|&(other, _)| other == name).unwrap().1
}

#[track_caller]
fn assert_fails<T: Debug>(outcome: Result<T>, words: &[&str]) {
    let error = outcome.unwrap_err().to_string();
    words.iter().for_each(|word| assert!(error.contains(word), "{word:?} is not in: {error}"));
}

#[track_caller]
fn assert_sums(team: &mut Team, count: usize) {
    let mut values = vec![team.rank() as u32 + 1; count];
    team.allreduce(&mut values, Sum).unwrap();
    let expected = (1..=team.size() as u32).sum::<u32>();
    assert!(values.iter().all(|&value| value == expected));
}

fn conform(team: &mut Team, sizes: &Sizes) {
    suite(team.size(), sizes).iter().for_each(|script| run_on_team(script, team));
}

/// Stops every thread of this process for some seconds, as a debugger would.
fn stop_for(seconds: u32) {
    let script = format!("kill -STOP $0; sleep {seconds}; kill -CONT $0");
    let status = Command::new("sh").args(["-c", &script, &process::id().to_string()]).status();
    assert!(status.unwrap().success());
}

#[test]
fn processes_conform() {
    run_on_processes("processes_conform", &[TCP]);
}

#[test]
fn processes_conform_at_the_backends_own_thresholds() {
    job_with(&[TCP], &[2, 3], |mut team| {
        assert_eq!(team.backend(), "tcp");
        let thresholds = vec![(2 << 10) - 40, 16 << 10, 256 << 10, 512 << 10];
        conform(&mut team, &Sizes { thresholds, most: usize::MAX });
        team.close().unwrap();
    });
}

#[test]
fn uneven_hosts_conform_asleep_with_shared_memory_inside_them() {
    let settings = [("COLL_SPLIT_HOSTS", "0,1,0,2,1"), ("COLL_SPIN", "0")];
    job_with(&settings, &[5], |mut team| {
        assert_eq!((team.backend(), team.split_by_host().unwrap().backend()), ("tcp", "sm"));
        conform(&mut team, &Sizes::up_to(40_000));
        team.close().unwrap();
    });
}

#[test]
fn a_small_allreduce_of_two_ranks_is_one_write_each_on_one_connection() {
    threads(2, |mut team| {
        (0..100).for_each(|_| assert_sums(&mut team, 2));
        assert_eq!((counter(&team, "writes"), counter(&team, "connections")), (100, 1));
        team.close()
    });
}

#[test]
fn a_stalled_teams_long_messages_hold_up_no_other_team() {
    threads(2, |mut team| {
        let (mut stalled, values) =
            (team.duplicate().unwrap(), vec![team.rank() as u8 + 1; 20 << 20]);
        let mut start = |values| stalled.start(coll::Operation::bcast(values, 0)).unwrap();
        let (early, late) =
            if team.rank() == 0 { (Some(start(values)), None) } else { (None, Some(values)) };
        (0..20).for_each(|_| assert_sums(&mut team, 100_000));
        let request = early.or(late.map(start)).unwrap();
        assert!(request.wait()?.iter().all(|&value| value == 1));
        team.close()
    });
}
