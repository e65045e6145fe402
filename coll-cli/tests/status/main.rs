//! `coll status` and the report of a stall, on real processes. `hosts.sh` has what needs namespaces.

#![cfg(target_os = "linux")]

#[path = "../common/mod.rs"]
mod common;
mod job;

use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::{Duration, Instant};

use coll::{Operation, Sum, Team};
use common::{assert_fails, coll, succeed};
use job::{Job, each, hold};
use rustix::process::Signal;
use serde_json::{Value, json};

/// The last rank is late for the second collective.
fn straggler(mut team: Team) -> coll::Result<()> {
    team.barrier()?;
    if team.rank() + 1 == team.size() {
        hold();
    }
    let mut ones = [1_f32; 4];
    team.allreduce(&mut ones, Sum)?;
    assert_eq!(ones, [team.size() as f32; 4]);
    Ok(())
}

/// Whether these ranks are known to have been blocked in the first team's second collective.
fn are_waiting(job: &Value, ranks: Value) -> bool {
    let group = &job["teams"][0]["groups"][0];
    (&group["ranks"], &group["state"], &group["number"]) == (&ranks, &json!("blocked"), &json!(2))
        && group["seconds"][0].as_f64() > Some(0.2)
}

fn are(job: &Value, conditions: &[&str]) -> bool {
    each(&job["ranks"], "condition") == json!(conditions)
}

#[test]
fn a_straggler_is_named_with_its_process_and_the_job_then_goes_on() {
    for backend in ["sm", "tcp"] {
        let settings = [("COLL_BACKEND", backend), ("COLL_PROGRESS_THREAD", "0")];
        let job = Job::start(4, &settings, straggler);
        let status = job.await_status("2m", |it| {
            are_waiting(it, json!([0, 1, 2])) && it["ranks"][3]["condition"] == "outside"
        });
        assert_eq!(each(&status["ranks"], "pid"), json!([0, 1, 2, 3].map(|it| job.pid(it))));
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        let text = job.text();
        for line in [
            format!("job {}, 4 ranks: ", status["id"].as_str().unwrap()),
            "\n  team \"world\", 4 ranks:\n".into(),
            "\n    ranks 0-2: in collective 2, allreduce(4 × f32, sum), for ".into(),
            format!(
                "\n    rank 3: not arrived at collective 2; outside coll [host {host}, pid {}]\n",
                job.pid(3)
            ),
        ] {
            assert!(text.contains(&line), "{line:?} is not in {text}");
        }
        assert_eq!(status["deadlocks"], json!([]));
        assert_eq!(job.finish(), [""; 0]);
    }
}

#[test]
fn stopped_ranks_are_not_waited_for_and_carry_on_afterwards() {
    let job = Job::start(4, &[], straggler);
    job.await_status("2m", |it| are_waiting(it, json!([0, 1, 2])));
    [0, 3].into_iter().for_each(|rank| job.signal(rank, Signal::STOP));
    job.await_status("1s", |it| are(it, &["stopped", "waiting", "waiting", "stopped"]));
    let (began, text) = (Instant::now(), job.text());
    assert!(text.contains("\n    ranks 0, 3: stopped [host "), "{text}");
    assert!(began.elapsed() < Duration::from_secs(100), "it has waited for its timeout");
    [1, 2].into_iter().for_each(|rank| job.signal(rank, Signal::STOP));
    let status = job.await_status("1s", |it| are(it, &["stopped"; 4]));
    assert_eq!(status["ranks"][2]["pid"], job.pid(2));
    (0..4).for_each(|rank| job.signal(rank, Signal::CONT));
    assert_eq!(job.finish(), [""; 0]);
}

#[test]
fn a_dead_rank_is_told_from_one_that_has_left_and_the_failed_team_says_why() {
    let job = Job::start(4, &[], |mut world| {
        let rank = world.rank();
        let mut team = (rank < 2).then(|| world.subteam(&[0, 1]).unwrap());
        world.barrier()?;
        if rank == 0 {
            assert!(team.as_mut().unwrap().barrier().is_err());
        }
        // Not the one after rank 1, which would count as dead if only rank 1 had seen it go.
        if rank == 3 {
            // Its goodbye needs a connection.
            std::thread::sleep(Duration::from_millis(300));
            drop(world);
        }
        hold();
        Ok(())
    });
    let has_left = |it: &Value| {
        ["left", "exited-or-dead"].iter().any(|&word| it["ranks"][3]["condition"] == word)
    };
    job.await_status("2m", |it| {
        has_left(it)
            && it["ranks"][1]["condition"] == "outside"
            && it["teams"][0]["groups"][0]["seconds"][0].as_f64() > Some(0.5)
    });
    job.signal(1, Signal::KILL);
    let status = job.await_status("2m", |it| {
        it["ranks"][1]["condition"] == "dead" && it["teams"][0]["failure"].is_string()
    });
    assert!(has_left(&status), "{status}");
    assert!(
        job.text()
            .contains("has failed: collective 1 of subteam [0, 1] of team \"world\" needs rank 1")
    );
}

#[test]
fn a_rank_that_is_inside_its_operator_is_busy() {
    let job = Job::start(2, &[], |mut team| {
        let slow = coll::commutative(|one: u32, other: u32| (hold(), one + other).1);
        team.reduce(&mut [1_u32], slow, 0)?;
        team.barrier()
    });
    job.await_status("300ms", |it| it["ranks"][0]["condition"] == "busy");
    job.finish();
}

#[test]
fn a_deadlock_through_two_teams_and_a_receive_is_found_and_names_stay_text() {
    const NAME: &str = "a\u{1b}[2J\n\"\u{9b}\u{202e}é";
    let job = Job::start(4, &[], |mut world| {
        let rank = world.rank();
        let mut pair =
            [[0, 1], [1, 2]].map(|it| it.contains(&rank).then(|| world.subteam(&it).unwrap()));
        pair[0].iter().try_for_each(|team| team.set_name(NAME))?;
        match rank {
            0 => pair[0].as_mut().unwrap().barrier(),
            // Python waits like this.
            1 => {
                let bcast = Operation::bcast(vec![0_u8; 8], 1);
                let mut request = pair[1].as_mut().unwrap().start(bcast)?;
                while !request.test_until(Instant::now() + Duration::from_millis(50)) {}
                Ok(())
            }
            2 => world.receive(&mut [0_u8; 8], 0, 7).map(drop),
            _ => world.barrier(),
        }
    });
    let has_all = |it: &Value| each(&it["deadlocks"][0], "rank") == json!([0, 1, 2]);
    let status = job.await_status("2m", has_all);
    let cycle = &status["deadlocks"][0];
    assert_eq!(each(cycle, "waits_for"), json!([1, 2, 0]));
    assert_eq!(
        each(cycle, "call"),
        json!(["barrier", "bcast(8 bytes, root 1)", "a receive with tag 7"])
    );
    assert!(each(&status["teams"], "name").as_array().unwrap().contains(&json!(NAME)), "{status}");
    let json = succeed(job.command("--format json --timeout 2m")).stdout;
    for output in [json.trim_end().into(), job.text().replace('\n', "")] {
        assert!(!output.contains(|c: char| c.is_control() || c == '\u{202e}'), "{output:?}");
        assert!(output.contains('é'), "{output}");
    }
}

#[test]
fn all_ranks_of_a_stall_give_one_report_though_the_first_is_stopped_and_comes_later() {
    let job = Job::start(5, &[], |mut team| {
        team.barrier()?;
        team.set_warn_after(Some(Duration::from_millis(500)));
        match team.rank() {
            0 => rustix::process::kill_process(rustix::process::getpid(), Signal::STOP).unwrap(),
            4 => hold(),
            _ => {}
        }
        team.barrier()
    });
    let is_report = |line: &String| line.contains("has stood still for 500ms on rank ");
    let first = std::iter::repeat_with(|| job.next_error_line()).find(is_report).unwrap();
    assert!(first.starts_with("coll: collective 2 of team \"world\", barrier, "), "{first}");
    job.await_status("1s", |it| it["ranks"][0]["condition"] == "stopped");
    job.signal(0, Signal::CONT);
    // By then every rank would have warned.
    job.await_status("2m", |it| {
        are_waiting(it, json!([0, 1, 2, 3]))
            && it["teams"][0]["groups"][0]["seconds"][0].as_f64() > Some(1.5)
    });
    let (pid, rest) = (job.pid(4), job.finish());
    assert!(rest.iter().all(|line| line.starts_with("  ")), "{rest:#?}");
    assert!(rest.iter().any(|line| line == "  team \"world\", 5 ranks:"), "{rest:#?}");
    let names_it = |line: &String| line.starts_with("    rank") && line.contains(&pid.to_string());
    assert!(rest.iter().any(names_it), "{rest:#?}");
}

#[test]
fn watching_gives_a_line_of_json_for_each_look_and_ends_with_the_job() {
    let job = Job::start(2, &[], straggler);
    let id = job.await_status("2m", |it| are_waiting(it, json!([0])))["id"].clone();
    let words = format!("status -j {} -w 20ms --timeout 2m --format json", id.as_str().unwrap());
    let mut watcher = coll(&words).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(watcher.stdout.take().unwrap()).lines().map(Result::unwrap);
    let [first, _, third] = [(); 3].map(|()| {
        let document: Value = serde_json::from_str(&lines.next().unwrap()).unwrap();
        document["jobs"][0]["teams"][0]["groups"][0]["seconds"][0].as_f64().unwrap()
    });
    assert!(first < third);
    let drain = std::thread::spawn(|| lines.count());
    job.finish();
    assert_eq!(watcher.wait().unwrap().code(), Some(0));
    drain.join().unwrap();
}

#[test]
fn a_process_without_a_job_and_bad_arguments_are_refused() {
    // No process has such a number.
    let status = |options| coll(&format!("status --pid 4194305 {options}"));
    assert_fails(status(""), 1, &["the job of process 4194305 has no rank on this host"]);
    assert_fails(status("--watch 1S"), 1, &["has no rank on this host"]);
    assert_fails(status("--job xyz"), 2, &["8 hexadecimal digits"]);
    for time in ["--watch 0", "--watch 1", "--timeout soon", "--timeout 99999years"] {
        assert_fails(status(time), 2, &["from 10ms to 24h"]);
    }
}
