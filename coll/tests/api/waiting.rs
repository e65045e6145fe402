//! Threads that share a context, sleeping, and the progress hook.

use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use coll::{Config, ErrorKind, Operation, Sum, Team};

use crate::{assert_fails, job, watched};

/// A sleeper wakes by itself after 200 ms, which hides a lost wake-up in all but the time taken.
const STALLED: Duration = Duration::from_millis(195);

/// Returns how many calls stalled.
fn sum_again_and_again(mut team: Team, lane: usize) -> usize {
    let stalls = (0..300).filter(|&round| {
        let len = if round % 50 == lane { 100_000 } else { 1 + round % 7 };
        let mut values = vec![round + lane; len];
        if round % 16 == team.rank() + lane {
            thread::sleep(Duration::from_millis(3));
        }
        let began = Instant::now();
        if round % 3 == 0 {
            values = team.start(Operation::allreduce(values, Sum)).unwrap().wait().unwrap();
        } else {
            team.allreduce(&mut values, Sum).unwrap();
        }
        let took = began.elapsed();
        assert!(values.iter().all(|&sum| sum == (round + lane) * team.size()));
        took >= STALLED
    });
    stalls.count()
}

#[test]
fn threads_on_different_teams_of_one_context_lose_no_wake_up() {
    for (spin, portable) in [("0", "0"), ("0", "1"), ("20us", "0"), ("", "0")] {
        let mut config = Config::default();
        config.set("COLL_SPIN", spin).unwrap().set("COLL_PORTABLE", portable).unwrap();
        for (ranks, lanes) in [(2, 1), (2, 3), (3, 2)] {
            let rank_main = |mut team: Team| {
                Ok(thread::scope(|scope| {
                    let spawn = |lane| {
                        let own = team.duplicate().unwrap();
                        scope.spawn(move || sum_again_and_again(own, lane))
                    };
                    let threads: Vec<_> = (0..lanes).map(spawn).collect();
                    threads.into_iter().map(|thread| thread.join().unwrap()).max().unwrap()
                }))
            };
            let stalls = watched(|| config.threads(ranks, rank_main)).unwrap();
            println!("spin {spin:?}, portable {portable}, {lanes} threads: stalls {stalls:?}");
            // A loaded machine may hold a thread up as long, but not again and again.
            assert!(stalls.iter().all(|&stalls| stalls <= 3));
        }
    }
}

#[test]
fn a_thread_that_waits_on_a_stalled_team_holds_up_no_other_and_an_abort_frees_it() {
    job(2, |mut team| {
        let mut stalled = team.duplicate().unwrap();
        let request =
            (team.rank() == 0).then(|| stalled.start(Operation::barrier())).transpose()?;
        thread::scope(|scope| {
            let waiter = request.map(|request| scope.spawn(|| request.wait()));
            sum_again_and_again(team.duplicate().unwrap(), 0);
            if let Some(waiter) = waiter {
                stalled.abort("nobody came");
                assert_fails(waiter.join().unwrap(), ErrorKind::Aborted, &["nobody came"]);
            }
        });
        team.close()
    });
}

#[test]
fn the_progress_hook_is_called_again_and_again_awake_or_asleep() {
    for spin in ["0", "1h"] {
        let calls = Arc::new(AtomicUsize::new(0));
        let (mut config, counted) = (Config::default(), calls.clone());
        config
            .set("COLL_SPIN", spin)
            .unwrap()
            .set_progress_hook(move || _ = counted.fetch_add(1, SeqCst));
        let rank_main = |mut team: Team| {
            // Only rank 0's hook can let rank 1 into the barrier.
            while team.rank() == 1 && calls.load(SeqCst) < 50 {
                thread::sleep(Duration::from_millis(1));
            }
            team.barrier()
        };
        watched(|| config.threads(2, rank_main)).unwrap();
        assert!(calls.load(SeqCst) >= 50);
    }
}

#[test]
fn a_hook_that_panics_aborts_the_team_of_the_call() {
    let (mut config, unwound) = (Config::default(), std::sync::Barrier::new(2));
    config.set_progress_hook(|| assert_ne!(thread::current().name(), Some("rank 0")));
    let rank_main = |mut team: Team| {
        if team.rank() == 0 {
            let call = AssertUnwindSafe(|| team.allreduce(&mut vec![0_u8; 1 << 20], Sum));
            assert!(panic::catch_unwind(call).is_err());
        }
        unwound.wait();
        let outcome = team.allreduce(&mut vec![0_u8; 1 << 20], Sum);
        assert_fails(outcome, ErrorKind::Aborted, &["rank 0", "hook panicked"]);
        Ok(())
    };
    watched(|| config.threads(2, rank_main)).unwrap();
}

/// No message rings the sleeper's bell here: only a thread of its own rank can wake it.
#[test]
fn news_of_an_abort_wakes_a_sleeping_rank_at_once() {
    let woken = std::sync::Barrier::new(2);
    let rank_main = |mut team: Team| {
        let mut stalls = 0;
        for _ in 0..12 {
            let mut doomed = team.duplicate().unwrap();
            team.barrier()?;
            if team.rank() == 0 {
                thread::sleep(Duration::from_millis(5));
                doomed.abort("enough");
                // The next barrier's message would wake the other rank too.
                woken.wait();
            } else {
                let began = Instant::now();
                assert_fails(doomed.fan_out(0), ErrorKind::Aborted, &["enough"]);
                stalls += usize::from(began.elapsed() >= STALLED);
                woken.wait();
            }
        }
        Ok(stalls)
    };
    let mut config = Config::default();
    let stalls = watched(|| config.set("COLL_SPIN", "0")?.threads(2, rank_main)).unwrap();
    assert!(stalls[1] <= 3, "{} of 12 waits stalled", stalls[1]);
}
