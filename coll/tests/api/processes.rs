//! What needs processes of its own. Each is this program, running only the test that started it.

use std::{env, process};

use coll::ErrorKind::{InvalidSetting, RankGone, Startup};
use coll::{Config, Sum};
use rustix::process::{Signal, getpid, kill_process};

use crate::{PASSED, assert_counts_its_ranks, assert_fails, assert_passes, child, launch};

#[test]
fn a_killed_rank_is_named() {
    let mut command = child(|| {
        let mut team = coll::init().unwrap();
        team.fan_in(1).unwrap();
        if team.rank() == 1 {
            kill_process(getpid(), Signal::KILL).unwrap();
        }
        let outcome = team.allreduce(&mut vec![0_u32; 500_000], Sum);
        assert_fails(outcome, RankGone, &["needs rank 1,", "died"]);
    });
    for portable in ["0", "1"] {
        let codes = launch(4, command.env("COLL_PORTABLE", portable));
        assert_eq!(codes, [Some(PASSED), None, Some(PASSED), Some(PASSED)]);
    }
}

#[test]
fn a_rank_that_finishes_and_exits_is_no_error() {
    let mut command = child(|| {
        let mut team = coll::init().unwrap();
        let mut values = vec![team.rank(); 5000];
        if team.rank() == 0 {
            team.bcast(&mut values, 0).unwrap();
            // It does not even drop its team.
            process::exit(PASSED);
        }
        let (mut rest, mut probe) = (team.subteam(&[1, 2]).unwrap(), team.duplicate().unwrap());
        assert_fails(probe.fan_out(0), RankGone, &["needs rank 0,"]);
        team.bcast(&mut values, 0).unwrap();
        assert_eq!(values, [0; 5000]);
        assert_counts_its_ranks(&mut rest);
        rest.close().unwrap();
    });
    assert_eq!(launch(3, &mut command), [Some(PASSED); 3]);
}

#[test]
fn a_rank_that_exits_before_joining_is_named() {
    let mut command = child(|| {
        if env::var("COLL_RANK").unwrap() != "2" {
            assert_fails(coll::init(), Startup, &["rank 2"]);
        }
    });
    assert_eq!(launch(3, &mut command), [Some(PASSED); 3]);
}

#[test]
fn a_job_can_be_joined_twice() {
    let mut command = child(|| {
        for mut team in [coll::init().unwrap(), coll::init().unwrap()] {
            assert_eq!(team.size(), 2);
            assert_counts_its_ranks(&mut team);
        }
    });
    assert_eq!(launch(2, &mut command), [Some(PASSED); 2]);
}

#[test]
fn a_process_alone_is_a_team_of_one() {
    let mut command = child(|| {
        let team = coll::init().unwrap();
        assert_eq!((team.rank(), team.size()), (0, 1));
    });
    assert_passes(&mut command);
    assert_passes(command.env("WORLD_SIZE", "1"));
}

#[test]
fn a_bad_variable_is_named() {
    let mut command = child(|| {
        assert_fails(Config::from_env(), InvalidSetting, &["COLL_BACKEND", "pigeon", "sm"]);
        assert_fails(coll::init(), InvalidSetting, &["COLL_BACKEND"]);
    });
    assert_passes(command.env("COLL_BACKEND", "pigeon"));
}

#[test]
#[cfg(target_os = "linux")]
fn a_job_leaves_no_file_descriptor_or_mapping() {
    use std::fs;

    let entries = |directory: &std::path::Path| fs::read_dir(directory).unwrap().count();
    let mut command = child(|| {
        let shared_mappings = || {
            let maps = fs::read_to_string("/proc/self/maps").unwrap();
            maps.lines().filter(|line| line.contains(" rw-s ")).map(String::from).collect()
        };
        let held = || (entries("/proc/self/fd".as_ref()), shared_mappings());
        let before: (_, Vec<_>) = held();
        for fails in [false, true] {
            let outcome = coll::threads(3, |mut team| {
                team.barrier()?;
                let mappings = shared_mappings();
                assert!(!mappings.is_empty());
                // Memory with no name cannot be left behind, even by SIGKILL.
                assert!(mappings.iter().all(|line| line.ends_with("(deleted)")), "{mappings:?}");
                team.fan_out(if fails { team.rank() } else { 0 })?;
                team.close()
            });
            assert_eq!(outcome.is_err(), fails);
            assert_eq!(held(), before);
        }
    });
    // Its path is longer than a socket's may be.
    let name = format!("{}-{}", "long".repeat(30), process::id());
    let directory = std::path::Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    fs::create_dir_all(&directory).unwrap();
    for portable in ["0", "1"] {
        assert_passes(command.env("TMPDIR", &directory).env("COLL_PORTABLE", portable));
        assert_eq!(entries(&directory), 0);
    }
    fs::remove_dir(directory).unwrap();
}
