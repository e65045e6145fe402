//! The stated limits, and running out of memory and of descriptors.

use std::sync::Barrier;

use coll::ErrorKind::Limit;
use coll::launch::Job;
use coll::{Config, Operation};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::*;

/// Runs `action` on rank 0 while rank 1 makes no call, and then `then` on both.
fn ahead(
    config: &Config,
    action: impl Fn(&mut Team) + Sync,
    then: impl Fn(Team) -> Result<()> + Sync,
) {
    let (started, done) = (Barrier::new(2), Barrier::new(2));
    let rank_main = |mut team: Team| {
        started.wait();
        if team.rank() == 0 {
            action(&mut team);
        }
        done.wait();
        then(team)
    };
    watched(|| config.threads(2, rank_main)).unwrap();
}

fn catch_up(mut team: Team, calls: usize) -> Result<()> {
    if team.rank() == 1 {
        (0..calls).try_for_each(|_| team.fan_out(1))?;
    }
    assert_counts_its_ranks(&mut team);
    team.close()
}

fn limit(resource: Resource, current: Option<u64>) {
    setrlimit(resource, Rlimit { current, ..getrlimit(resource) }).unwrap();
}

#[test]
fn too_many_ranks_are_refused_at_once() {
    let never = |_: &[u8], _: &mut [u8]| unreachable!("nothing is sent");
    assert_fails(Config::default().join(0, 65_537, never), Limit, &["65536", "65537"]);
    assert_fails(Job::new(usize::MAX), Limit, &["65536"]);
    assert_fails(coll::threads(4097, |_| Ok(())), Limit, &["4096", "4097"]);
}

#[test]
fn a_team_past_the_limit_is_refused_and_takes_no_place_in_the_order() {
    let mut config = Config::default();
    config.set("COLL_MAX_TEAMS", "3").unwrap();
    let crowd = |team: &mut Team| {
        let _held = [team.subteam(&[0]).unwrap(), team.subteam(&[0]).unwrap()];
        assert_fails(team.duplicate(), Limit, &["rank 0", "holds 3 teams", "COLL_MAX_TEAMS"]);
        assert_fails(team.split_by_host(), Limit, &[]);
    };
    ahead(&config, crowd, |mut team| team.duplicate()?.close());
}

#[test]
fn a_request_past_the_limit_is_refused_and_takes_no_place_in_the_order() {
    let mut config = Config::default();
    config.set("COLL_MAX_REQUESTS", "100").unwrap();
    let flood = |team: &mut Team| {
        (0..100).for_each(|_| drop(team.start(Operation::fan_out(1)).unwrap()));
        let words = ["holds 100 requests", "COLL_MAX_REQUESTS"];
        assert_fails(team.start(Operation::barrier()), Limit, &words);
    };
    ahead(&config, flood, |team| catch_up(team, 100));
}

#[test]
#[ignore = "needs 2 GiB"]
fn four_million_outstanding_requests_complete() {
    const COUNT: usize = 1 << 22;
    let flood = |team: &mut Team| {
        (0..COUNT).for_each(|_| drop(team.start(Operation::fan_out(1)).unwrap()));
    };
    ahead(&Config::default(), flood, |team| catch_up(team, COUNT));
}

#[test]
#[cfg(target_os = "linux")]
fn running_out_of_memory_for_requests_or_teams_names_the_limit() {
    let exhaust = |team: &mut Team| {
        drop(team.start(Operation::barrier()).unwrap());
        let pages = std::fs::read_to_string("/proc/self/statm").unwrap();
        let pages: u64 = pages.split(' ').next().unwrap().parse().unwrap();
        // SAFETY: it only reads a constant.
        let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as u64;
        limit(Resource::As, Some(pages * page + (100 << 20)));
        let outcome = (0..).try_for_each(|_: u32| team.start(Operation::barrier()).map(drop));
        assert_fails(outcome, Limit, &["requests", "no memory", "ulimit -v"]);
        let teams: Result<Vec<_>> = std::iter::repeat_with(|| team.duplicate()).collect();
        assert_fails(teams, Limit, &["teams", "no memory", "ulimit -v"]);
        team.abort("that will do");
    };
    let mut command = child(|| ahead(&Config::default(), exhaust, |_| Ok(())));
    // Otherwise each thread that allocates reserves 64 MiB of the room.
    assert_passes(command.env("MALLOC_ARENA_MAX", "1"));
}

#[test]
fn wherever_descriptors_run_out_in_a_start_the_limit_is_named() {
    let mut command = child(|| {
        let open = open_descriptors() as u64;
        let starts = |spare| {
            limit(Resource::Nofile, Some(open - 1 + spare));
            let outcome = coll::threads(2, Team::close);
            let named =
                |error: &coll::Error| assert!(error.to_string().contains("ulimit -n"), "{error}");
            outcome.inspect_err(named).is_ok()
        };
        assert!(matches!((0..100).position(starts), Some(5..)));
    });
    for portable in ["0", "1"] {
        assert_passes(command.env("COLL_PORTABLE", portable));
    }
}
