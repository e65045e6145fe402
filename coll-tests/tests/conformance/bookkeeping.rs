//! What a rank holds for teams that it has dropped or has yet to make, and for calls that are armed.

use std::thread;
use std::time::Duration;

use coll::{ErrorKind, Operation, Result, Sum, Team};

use crate::heap::live_bytes;
use crate::teams::job_of_test;

fn job(test: &str, rank_main: fn(&mut Team) -> Result<()>) {
    job_of_test(&format!("bookkeeping::{test}"), 2, rank_main);
}

fn duplicates(world: &mut Team) -> Result<Vec<Team>> {
    (0..1000).map(|_| world.duplicate()).collect()
}

#[test]
fn messages_in_teams_that_were_dropped_long_ago_take_no_memory_and_waits_there_fail() {
    job(
        "messages_in_teams_that_were_dropped_long_ago_take_no_memory_and_waits_there_fail",
        |world| {
            let is_sender = world.rank() == 0;
            let (oldest, mut held) = (Some(world.duplicate()?).filter(|_| is_sender), Vec::new());
            for _ in 0..6 {
                let mut teams = duplicates(world)?;
                teams.retain(|_| is_sender);
                world.barrier()?;
                for mut team in teams {
                    // A short send may end before the peer has seen it.
                    let sent = team.send(&[7_u8; 8000], 1, 0);
                    assert!(sent.err().is_none_or(|error| error.kind() == ErrorKind::RankGone));
                }
                world.barrier()?;
                held.push(live_bytes());
            }
            // A round sends 8 MB.
            assert!(held[5] - held[1] < 512 << 10, "{held:?}");
            if let Some(mut team) = oldest {
                let error = team.receive(&mut [0_u8], 1, 0).unwrap_err();
                assert_eq!((error.kind(), error.rank()), (ErrorKind::RankGone, Some(1)), "{error}");
            }
            world.barrier()
        },
    );
}

/// Rank 1 takes messages in until they stop coming, and only then follows rank 0 through the teams.
fn run_through_teams(world: &mut Team, teams: u64, words: usize) -> Result<()> {
    let (before, is_root) = (live_bytes(), world.rank() == 0);
    let mut end = (!is_root).then(|| world.start(Operation::barrier())).transpose()?;
    if let Some(end) = &mut end {
        let (mut peak, mut still) = (before, 0);
        // How long this takes decides only how late the rank is.
        while still < 200 {
            assert!(!(0..20).any(|_| end.test()), "the root was not held back");
            still = if live_bytes() > peak { 0 } else { still + 1 };
            peak = peak.max(live_bytes());
            thread::sleep(Duration::from_millis(1));
        }
    }
    let (mut values, mut peak) = (vec![0; words], 0);
    for nth in 1..=teams {
        // At this pace, the pause can reach the root a second late and still hold it back in time.
        if is_root && nth % teams.div_ceil(5000) == 0 {
            thread::sleep(Duration::from_millis(1));
        }
        values.fill(if is_root { nth } else { 0 });
        world.duplicate()?.bcast(&mut values, 0)?;
        assert!(values.iter().all(|&value| value == nth));
        peak = peak.max(live_bytes() - before);
    }
    // Early messages get 16 MiB, and some more come before their sender has heard of that.
    assert!(peak < 48 << 20, "{peak}");
    match end {
        Some(end) => Ok(end.wait()?),
        None => world.barrier(),
    }
}

#[test]
fn a_late_rank_follows_a_root_through_32_000_teams() {
    job("a_late_rank_follows_a_root_through_32_000_teams", |world| {
        run_through_teams(world, 32_000, 1)
    });
}

#[test]
fn a_root_that_sends_160_megabytes_in_20_000_teams_is_held_back() {
    job("a_root_that_sends_160_megabytes_in_20_000_teams_is_held_back", |world| {
        run_through_teams(world, 20_000, 1000)
    });
}

#[test]
fn a_thousand_armed_calls_hold_up_no_other_and_each_runs_once_released() {
    job("a_thousand_armed_calls_hold_up_no_other_and_each_runs_once_released", |world| {
        let (before, mut teams, mut armed) = (live_bytes(), duplicates(world)?, Vec::new());
        for (nth, team) in teams.iter_mut().enumerate() {
            armed.push((nth, team.arm(Operation::allreduce(vec![nth], Sum))?));
        }
        world.barrier()?;
        let waiting = live_bytes();
        assert!(waiting - before < 16 << 20, "{}", waiting - before);
        for nth in 0..10_000 {
            let mut sum = [nth];
            world.allreduce(&mut sum, Sum)?;
            assert_eq!(sum, [2 * nth]);
        }
        // The watchdog may meanwhile make its table of what stands still.
        assert!(live_bytes() - waiting < 1 << 20, "{}", live_bytes() - waiting);
        while !armed.is_empty() {
            let (nth, guard) = armed.swap_remove(armed.len() / 3);
            assert_eq!(guard.release().wait()?, [2 * nth]);
        }
        Ok(())
    });
}
