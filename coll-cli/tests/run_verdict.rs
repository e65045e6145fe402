//! Which rank `coll run` puts a failure down to. The ranks are this program, running only [`rank`].

mod common;

use std::time::Duration;
use std::{env, process, thread};

use coll_boot::launch::report_blame;
use common::{Ended, finish, script};
use rustix::process::{Resource, Rlimit, Signal, getpid, kill_process, setrlimit};

/// What rank 1 does, in words that are carried out in turn.
const STEPS: &str = "TEST_STEPS";
const BACKENDS: [&str; 2] = ["sm", "tcp"];

/// Rank 0 aborts a team, and all go on in another.
fn recover(world: &mut coll::Team) {
    let mut doomed = world.duplicate().unwrap();
    if world.rank() == 0 {
        doomed.abort("once more");
    }
    doomed.barrier().unwrap_err();
    world.duplicate().unwrap().barrier().unwrap();
}

/// The ranks other than 1 call barriers until one fails, and then exit with 1.
#[test]
#[ignore = "the other tests start it"]
fn rank() {
    if env::var("COLL_RANK").unwrap() != "1" {
        let barriers = || -> coll::Result<()> {
            let mut team = coll::init()?;
            if env::var(STEPS).unwrap().contains("recover") {
                recover(&mut team);
            }
            loop {
                team.barrier()?;
            }
        };
        eprintln!("{}", barriers().unwrap_err());
        process::exit(1);
    }
    println!("\nprocess {}", process::id());
    let mut team = None;
    for step in env::var(STEPS).unwrap().split(' ') {
        match step {
            "try-init" => drop(coll::init().unwrap_err()),
            "init" => team = Some(coll::init().unwrap()),
            "barrier" => team.as_mut().unwrap().barrier().unwrap(),
            "recover" => recover(team.as_mut().unwrap()),
            "drop" => drop(team.take()),
            "blame" => (0..1_000_000).for_each(|count| report_blame(count % 5)),
            // SAFETY: the child neither allocates nor locks before it exits.
            "blame-in-child" => unsafe {
                if libc::fork() == 0 {
                    report_blame(0);
                    libc::_exit(0);
                }
                libc::wait(std::ptr::null_mut());
            },
            "forbid-files" => {
                setrlimit(Resource::Fsize, Rlimit { current: Some(0), maximum: Some(0) }).unwrap();
            }
            "panic" => panic!("rank 1 gives up"),
            "kill" => kill_process(getpid(), Signal::KILL).unwrap(),
            _ => match step.strip_prefix("sleep=") {
                Some(millis) => thread::sleep(Duration::from_millis(millis.parse().unwrap())),
                None => process::exit(step.strip_prefix("exit=").unwrap().parse().unwrap()),
            },
        }
    }
}

/// `wrapper` is a line of shell that runs before each rank.
fn wrapped(options: &str, wrapper: &str, backend: &str, steps: &str) -> Ended {
    let rank = "exec \"$0\" --exact rank --ignored --nocapture";
    let mut command = script(&format!("-n 3 {options}"), &format!("{wrapper}\n{rank}"));
    command.arg(env::current_exe().unwrap()).env(STEPS, steps).env("COLL_BACKEND", backend);
    command.env("COLL_INTERFACE", "127.0.0.1").env("RUST_BACKTRACE", "0");
    finish(command)
}

fn job(backend: &str, steps: &str) -> Ended {
    wrapped("", "", backend, steps)
}

#[track_caller]
fn assert_names_rank_1(ended: &Ended, status: i32, how: &str) {
    let (verdict, places) = ended.verdict();
    let process = ended.stdout.lines().find_map(|line| line.strip_prefix("process ")).unwrap();
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    assert!(verdict.starts_with(&format!("coll: rank 1 {how}")), "{ended:?}");
    let place = format!("rank 1: host {host}, pid {process}");
    assert_eq!((ended.status, places.split(';').next()), (status, Some(&*place)), "{ended:?}");
}

#[test]
fn the_rank_that_failed_first_is_named_and_gives_the_status() {
    for backend in BACKENDS {
        for (steps, status, how) in [
            ("init barrier drop exit=3", 3, "exited with status 3"),
            ("init barrier drop sleep=100 exit=3", 3, "exited with status 3"),
            ("init barrier panic", 101, "exited with status 101"),
            ("init barrier kill", 137, "was killed by SIGKILL"),
            ("init kill", 137, "was killed by SIGKILL"),
            ("init exit=3", 3, "exited with status 3"),
            ("exit=3", 3, "exited with status 3"),
        ] {
            (0..5).for_each(|_| assert_names_rank_1(&job(backend, steps), status, how));
        }
    }
}

#[test]
fn a_rank_that_succeeds_too_early_is_named_and_the_job_still_fails() {
    for backend in BACKENDS {
        for steps in ["exit=0", "init exit=0", "init drop sleep=100 exit=0"] {
            let how = "exited with status 0 while it was still needed; rank ";
            assert_names_rank_1(&job(backend, steps), 1, how);
        }
    }
}

#[test]
fn a_blamed_rank_that_is_slow_to_exit_still_gives_the_status() {
    for options in ["", "--keep-going"] {
        let ended = wrapped(options, "", "sm", "init drop sleep=1500 exit=3");
        assert_names_rank_1(&ended, 3, "exited with status 3; 2 other ranks exited with status 1");
    }
}

#[test]
fn a_blamed_rank_that_does_not_exit_is_named_and_ended() {
    let how = "made others fail, and ran on until it was ended";
    assert_names_rank_1(&job("sm", "init drop sleep=600000"), 1, how);
}

#[test]
fn a_rank_that_comes_too_late_is_named() {
    let ended = wrapped("", "export COLL_START_TIMEOUT=1s", "sm", "sleep=3000 exit=3");
    assert_names_rank_1(&ended, 3, "exited with status 3");
}

#[test]
fn ranks_that_cannot_report_blame_run_as_before() {
    for wrapper in [
        // As under a launcher that has no log.
        "unset COLL_LAUNCHER_EXTENDED",
        // The descriptor is another file, which must stay as it is.
        "export COLL_LAUNCHER_BLAME=1:${COLL_LAUNCHER_BLAME#*:}",
        "export COLL_LAUNCHER_BLAME=999:0:0",
    ] {
        let ended = wrapped("", wrapper, "sm", "init barrier drop sleep=500 exit=0");
        assert!(!ended.verdict().0.contains("rank 1"), "{ended:?}");
        assert!(ended.status == 1 && !ended.stdout.contains('\0'), "{ended:?}");
    }
}

#[test]
fn blame_for_an_error_that_a_rank_got_over_does_not_hide_its_own_failure() {
    assert_names_rank_1(&job("sm", "init blame drop exit=3"), 3, "exited with status 3");
}

#[test]
fn blame_from_a_forked_child_or_past_the_limit_on_files_is_dropped() {
    for steps in ["init blame-in-child drop exit=1", "init forbid-files blame drop exit=1"] {
        assert_names_rank_1(&job("sm", steps), 1, "exited with status 1");
    }
}

#[test]
fn an_error_that_the_ranks_got_over_does_not_count() {
    let ended = wrapped("", "", "sm", "init recover drop sleep=100 exit=1");
    assert_names_rank_1(&ended, 1, "exited with status 1");
}

#[test]
fn a_rank_that_cannot_set_up_is_named_though_it_exits_last() {
    let wrapper = "if [ $COLL_RANK = 1 ]; then ulimit -n 8; fi";
    let ended = wrapped("", wrapper, "tcp", "try-init sleep=100 exit=3");
    assert_names_rank_1(&ended, 3, "exited with status 3");
}
