//! Real threads that share a context. Its sleepers never wake by themselves here, so a lost wake-up
//! is a hang, and no test has to tell one from a busy machine by the time taken.

use std::pin::Pin;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Barrier};
use std::task::{self, Poll, Wake};
use std::thread;
use std::time::Duration;

use super::wait::WaitPolicy;
use crate::{Config, Error, ErrorKind, Operation, Result, Sum, Team};

/// Runs a job with the given `COLL_SPIN` and `COLL_PORTABLE`, in which no rank may fail.
#[track_caller]
fn job(
    ranks: usize,
    (spin, portable): (&str, &str),
    rank_main: impl Fn(Team) -> Result<()> + Send + Sync + 'static,
) {
    let mut config = Config::default();
    config.set("COLL_SPIN", spin).unwrap().set("COLL_PORTABLE", portable).unwrap();
    config.values.review_after = Duration::from_secs(3600);
    let (ended, end) = mpsc::channel();
    thread::spawn(move || ended.send(config.threads(ranks, rank_main)));
    match end.recv_timeout(Duration::from_secs(120)) {
        Ok(outcome) => drop(outcome.unwrap()),
        Err(RecvTimeoutError::Disconnected) => panic!("a rank has panicked"),
        Err(RecvTimeoutError::Timeout) => {
            panic!("{ranks} ranks hang, with spin {spin:?} and portable {portable}")
        }
    }
}

#[track_caller]
fn assert_aborted(error: Error, reason: &str) {
    assert_eq!(error.kind(), ErrorKind::Aborted, "{error}");
    assert!(error.to_string().contains(reason), "{error}");
}

fn sum_again_and_again(mut team: Team, worker: usize) {
    for round in 0..300 {
        let len = if round % 50 == worker { 100_000 } else { 1 + round % 7 };
        let mut values = vec![round + worker; len];
        if round % 16 == team.rank() + worker {
            thread::sleep(Duration::from_millis(3));
        }
        if round % 3 == 0 {
            values = team.start(Operation::allreduce(values, Sum)).unwrap().wait().unwrap();
        } else {
            team.allreduce(&mut values, Sum).unwrap();
        }
        assert!(values.iter().all(|&sum| sum == (round + worker) * team.size()));
    }
}

#[test]
fn threads_on_different_teams_of_one_context_lose_no_wake_up() {
    for settings in [("0", "0"), ("0", "1"), ("20us", "0"), ("", "0")] {
        for (ranks, workers) in [(2, 1), (2, 3), (3, 2)] {
            job(ranks, settings, move |mut team| {
                thread::scope(|scope| {
                    for worker in 0..workers {
                        let own = team.duplicate()?;
                        scope.spawn(move || sum_again_and_again(own, worker));
                    }
                    Ok(())
                })
            });
        }
    }
}

#[test]
fn a_thread_that_waits_on_a_stalled_team_holds_up_no_other_and_an_abort_frees_it() {
    job(2, ("", "0"), |mut team| {
        let mut stalled = team.duplicate()?;
        let request =
            (team.rank() == 0).then(|| stalled.start(Operation::barrier())).transpose()?;
        thread::scope(|scope| {
            let waiter = request.map(|request| scope.spawn(|| request.wait()));
            sum_again_and_again(team.duplicate().unwrap(), 0);
            if let Some(waiter) = waiter {
                stalled.abort("nobody came");
                assert_aborted(waiter.join().unwrap().unwrap_err().into(), "nobody came");
            }
        });
        team.close()
    });
}

/// No message rings the sleeper's bell here: only a thread of its own rank can wake it.
#[test]
fn news_of_an_abort_wakes_a_sleeping_rank() {
    let woken = Barrier::new(2);
    job(2, ("0", "0"), move |mut team| {
        for _ in 0..12 {
            let mut doomed = team.duplicate()?;
            team.barrier()?;
            if team.rank() == 0 {
                thread::sleep(Duration::from_millis(5));
                doomed.abort("enough");
            } else {
                assert_aborted(doomed.fan_out(0).unwrap_err(), "enough");
            }
            // The next barrier's message would wake the other rank too.
            woken.wait();
        }
        Ok(())
    });
}

#[test]
fn a_thread_does_not_yield_with_a_lock_that_another_has_asked_for() {
    job(1, ("", "0"), |team| {
        let lock = &*team.context.lock;
        let policy = WaitPolicy::new(None, true, None);
        let mut spinner = policy.spinner(lock);
        let guard = lock.acquire();
        assert!(spinner.spins());
        thread::scope(|scope| {
            scope.spawn(|| drop(lock.acquire()));
            while !lock.is_wanted() {
                thread::yield_now();
            }
            assert!(!spinner.spins());
            drop(guard);
        });
        Ok(())
    });
}

#[test]
fn a_panic_of_the_progress_or_the_control_thread_fails_all_teams_and_wakes_who_awaits() {
    struct Signal(mpsc::Sender<()>);
    impl Wake for Signal {
        fn wake(self: Arc<Self>) {
            let _ = self.0.send(());
        }
    }
    for (name, role) in [("coll-progress", "progress"), ("coll-control", "control")] {
        let (doomed, failed) = (Barrier::new(2), Barrier::new(2));
        job(2, ("", "0"), move |mut team| {
            let cause = format!("its {role} thread panicked: boom");
            let (mut other, noisy) = (team.duplicate()?, team.duplicate()?);
            if team.rank() == 0 {
                let mut request = team.start(Operation::allreduce(vec![1], Sum))?;
                let (signal, woken) = mpsc::channel();
                let waker = Arc::new(Signal(signal)).into();
                let mut poll =
                    || Pin::new(&mut request).poll(&mut task::Context::from_waker(&waker));
                assert!(poll().is_pending());
                team.context.lock.acquire().doomed_thread = Some(name);
                doomed.wait();
                woken.recv().unwrap();
                let Poll::Ready(outcome) = poll() else { panic!("it was woken for nothing") };
                assert_aborted(outcome.unwrap_err().into(), &cause);
                assert_aborted(team.subteam(&[0])?.barrier().unwrap_err(), &cause);
            } else {
                doomed.wait();
                // Its notice gives the other rank's control thread something to do.
                noisy.abort("noise");
            }
            assert_aborted(other.barrier().unwrap_err(), &cause);
            failed.wait();
            Ok(())
        });
    }
}
