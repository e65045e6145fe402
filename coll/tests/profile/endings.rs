//! Ranks that leave early, exit, die or are stopped.

use std::path::Path;

use rustix::process::{Signal, getpid, kill_process};

use super::*;

fn signal_self(signal: Signal) {
    kill_process(getpid(), signal).unwrap();
}

#[test]
fn ranks_may_leave_one_after_another_in_any_order() {
    let mut command = child(|| {
        let (mut team, order) = (coll::init().unwrap(), env::var("ORDER").unwrap());
        barriers(&mut team, 2);
        let turn = order.find(&team.rank().to_string()).unwrap();
        pause_until(|| turn == 0 || Path::new(&turn.to_string()).exists());
        drop(team);
        File::create((turn + 1).to_string()).unwrap();
    });
    for order in ["0123", "3210", "1032"] {
        let folder = Folder::passes(4, command.env("ORDER", order));
        line(&folder.table(), "barrier 0 B 8 ");
        assert_eq!(folder.trace("trace.json").counts("barrier"), [2; 4]);
    }
}

#[test]
fn ranks_that_exit_with_their_teams_alive_still_report_once() {
    let mut command = child(|| {
        let mut team = coll::init().unwrap();
        barriers(&mut team, 2);
        process::exit(PASSED);
    });
    let folder = Folder::passes(5, &mut command);
    line(&folder.table(), "barrier 0 B 10 ");
    assert_eq!(folder.trace("trace.json").counts("barrier"), [2; 5]);
}

#[test]
fn a_program_may_end_while_it_holds_the_lock_of_standard_error() {
    let mut command = child(|| {
        let mut team = coll::init().unwrap();
        barriers(&mut team, 200);
        let _lock = std::io::stderr().lock();
        if env::var("HOW").unwrap() == "drop" {
            drop(team);
        }
        process::exit(PASSED);
    });
    for how in ["drop", "exit"] {
        let folder = Folder::passes(2, command.env("HOW", how).env("COLL_TRACE_SIZE", "4k"));
        line(&folder.table(), "barrier 0 B 400 ");
        assert!(folder.err().contains("has gaps"), "{}", folder.err());
    }
}

#[test]
fn survivors_write_what_they_have_whoever_dies() {
    let mut command = child(|| {
        let mut team = coll::init().unwrap();
        barriers(&mut team, 3);
        let mut side = team.duplicate().unwrap();
        let victim = env::var("VICTIM").unwrap().parse().unwrap();
        side.fan_in(victim).unwrap();
        if team.rank() == victim {
            signal_self(Signal::KILL);
        }
        assert_eq!(team.barrier().unwrap_err().rank(), Some(victim));
    });
    for victim in [0, 2] {
        let folder = Folder::new();
        let codes = folder.launch(3, command.env("VICTIM", victim.to_string()));
        assert!((0..3).all(|rank| codes[rank] == (rank != victim).then_some(PASSED)));
        let (trace, each) =
            (folder.trace("trace.json"), |n| [0, 1, 2].map(|it| n * usize::from(it != victim)));
        assert_eq!([trace.counts("barrier"), trace.counts("barrier (failed)")], [each(3), each(1)]);
        assert!(trace.named(1, "failure")[0]["args"]["error"].to_string().contains("needs rank"));
        line(&folder.table(), &format!("Nothing could be had from rank {victim}."));
    }
}

#[test]
fn the_timeline_is_written_before_a_launcher_would_kill_the_survivors() {
    let mut command = child(|| {
        let mut team = coll::init().unwrap();
        let mut pair = (team.rank() < 2).then(|| team.subteam(&[0, 1]).unwrap());
        barriers(&mut team, 3);
        let first = pair.as_mut().filter(|pair| pair.rank() == 1);
        let _stuck = first.map(|pair| pair.start(coll::Operation::barrier()).unwrap());
        team.fan_in(2).unwrap();
        match (team.rank(), &*env::var("HOW").unwrap()) {
            (2, "exit") => process::exit(3),
            (2, "abort") => coll::profile::end_now(),
            (2, _) => {}
            _ => pause_until(|| Path::new("trace.json").exists() && team.gone_ranks().contains(&2)),
        }
        signal_self(Signal::KILL);
    });
    for how in ["exit", "abort", "die"] {
        let folder = Folder::new();
        folder.launch(3, command.env("HOW", how));
        let trace = folder.trace("trace.json");
        assert_eq!(trace.counts("barrier"), [3, 3, if how == "die" { 0 } else { 3 }], "{how}");
        assert_eq!(trace.counts("barrier (unfinished)"), [0, 1, 0]);
        assert_eq!(folder.err().contains("The job had not ended on ranks 0-1."), how == "abort");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_stopped_rank_is_passed_over_and_loses_nothing_of_the_others_when_it_goes_on() {
    let mut command = child(|| {
        let mut team = coll::init().unwrap();
        let mut first = [getpid().as_raw_pid()];
        team.bcast(&mut first, 0).unwrap();
        let first = rustix::process::Pid::from_raw(first[0]).unwrap();
        if team.rank() == 0 {
            return pause_until(|| Path::new("trace.json").exists());
        }
        let mut rest = team.subteam(&[1, 2]).unwrap();
        // Rank 0 must not be stopped before it has sent to both.
        rest.allreduce(&mut [0], Sum).unwrap();
        kill_process(first, Signal::STOP).unwrap();
        let status = format!("/proc/{}/stat", first.as_raw_pid());
        pause_until(|| fs::read_to_string(&status).unwrap().contains(") T "));
        rest.barrier().unwrap();
        let rank = team.rank();
        drop((team, rest));
        pause_until(|| Path::new("trace.json").exists());
        if rank == 1 {
            kill_process(first, Signal::CONT).unwrap();
        }
    });
    let folder = Folder::passes(3, &mut command);
    assert_eq!(folder.trace("trace.json").counts("barrier"), [0, 1, 1]);
    // It may find all that the others had sent it, and then has nothing to lose.
    let own = folder.files().into_iter().rfind(|name| name.starts_with("trace.")).unwrap();
    assert_eq!(folder.trace(&own).counts("bcast")[0], 1);
    assert!(folder.err().contains("Nothing could be had from rank 0."));
}
