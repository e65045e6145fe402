//! Where other libraries hang, a rank gets an error that names the culprit.

use std::panic::{self, AssertUnwindSafe};
use std::sync::Barrier;
use std::thread;

use coll::ErrorKind::{Aborted, Mismatch, RankGone, Transport};
use coll::{Config, Error, Max, Operation, Result, Sum, Team};

use crate::{assert_counts_its_ranks, assert_fails, job, watched};

type Call = fn(&mut Team) -> Result<()>;

#[test]
fn mismatched_calls_name_both_ranks_and_both_calls() {
    let sum: (Call, _) = (|team| team.allreduce(&mut [0_f32; 4], Sum), "allreduce(4 × f32, sum)");
    let pairs: [[(Call, &str); 2]; 7] = [
        [sum, (|team| team.allreduce(&mut [0_f32; 4], Max), "allreduce(4 × f32, max)")],
        [sum, (|team| team.allreduce(&mut [0_i32; 4], Sum), "allreduce(4 × i32, sum)")],
        [
            sum,
            (|team| team.allreduce(&mut vec![0_f32; 99_999], Sum), "allreduce(99999 × f32, sum)"),
        ],
        [sum, (|team| team.allreduce(&mut [0_f32; 0], Sum), "allreduce(0 × f32, sum)")],
        [sum, (|team| team.barrier(), "barrier")],
        // Both only listen, and then both only send.
        [(|team| team.fan_out(1), "fan-out(root 1)"), (|team| team.fan_out(0), "fan-out(root 0)")],
        [(|team| team.fan_in(1), "fan-in(root 1)"), (|team| team.fan_in(0), "fan-in(root 0)")],
    ];
    for calls in pairs {
        let words = [0, 1].map(|rank| format!("rank {rank} called {}", calls[rank].1));
        job(2, |mut team| {
            let outcome = calls[team.rank()].0(&mut team).and_then(|()| team.barrier());
            assert_fails(outcome.clone(), Mismatch, &[&words[0], &words[1]]);
            assert_eq!(team.barrier(), outcome, "a later call returns the first cause");
            Ok(())
        });
    }
}

#[test]
fn close_finds_a_mismatch_that_no_call_waited_for() {
    job(2, |mut team| {
        let rank = team.rank();
        // Each takes itself for the root, of nothing, so no message is ever sent.
        team.bcast(&mut [0_u8; 0], rank)?;
        assert_fails(team.close(), Mismatch, &["rank 0", "rank 1"]);
        Ok(())
    });
}

#[test]
fn a_program_that_only_tests_finds_a_mismatch() {
    job(2, |mut team| {
        let mut request = team.start(Operation::bcast(vec![7_u8], 1 - team.rank()))?;
        while !request.test() {
            thread::yield_now();
        }
        let failure = request.wait().unwrap_err();
        assert_eq!((failure.error.kind(), failure.buffers), (Mismatch, vec![7]));
        Ok(())
    });
}

#[test]
fn a_rank_that_panics_is_named_and_its_panic_reaches_the_caller() {
    let errors = std::sync::Mutex::new(Vec::new());
    let panic = panic::catch_unwind(AssertUnwindSafe(|| {
        job(3, |mut team| {
            assert!(team.rank() != 1, "out of cheese");
            let outcome = team.barrier();
            errors.lock().unwrap().push(outcome);
            Ok(())
        })
    }));
    assert_eq!(panic.unwrap_err().downcast_ref(), Some(&"out of cheese"));
    let errors = errors.into_inner().unwrap();
    assert_eq!(errors.len(), 2);
    errors.into_iter().for_each(|outcome| assert_fails(outcome, Aborted, &["rank 1", "panicked"]));
}

#[test]
fn the_error_that_a_rank_returns_is_the_jobs_and_the_others_learn_who_left() {
    let cause = Error::new(Transport, "the disk is full");
    let outcome = watched(|| {
        Config::default().threads(3, |mut team| {
            if team.rank() == 2 {
                return Err(cause.clone());
            }
            let outcome = team.barrier();
            assert_fails(outcome.clone(), RankGone, &["needs rank 2"]);
            outcome
        })
    });
    assert_eq!(outcome, Err(cause));
}

#[test]
fn a_rank_that_leaves_is_named_on_every_rank_at_any_size() {
    for (ranks, leaver, len) in [(2, 0, 1), (5, 3, 1), (5, 0, 500_000), (20, 19, 1)] {
        job(ranks, |mut team| {
            assert_counts_its_ranks(&mut team.duplicate().unwrap());
            if team.rank() != leaver {
                let outcome = team.allreduce(&mut vec![0_u32; len], Sum);
                assert_fails(outcome, RankGone, &[&format!("needs rank {leaver},")]);
            }
            Ok(())
        });
    }
}

#[test]
fn what_a_rank_sent_before_it_left_still_arrives() {
    let gone = Barrier::new(3);
    job(3, |mut team| {
        let mut values = vec![team.rank(); 5000];
        if team.rank() == 1 {
            team.bcast(&mut values, 1)?;
            drop(team);
            gone.wait();
        } else {
            let mut rest = team.subteam(&[0, 2])?;
            gone.wait();
            team.bcast(&mut values, 1)?;
            assert_counts_its_ranks(&mut rest);
            rest.close()?;
        }
        assert_eq!(values, [1; 5000]);
        Ok(())
    });
}

#[test]
fn an_abort_fails_its_team_on_every_rank_and_no_other_team() {
    job(3, |mut team| {
        let mut doomed = team.duplicate().unwrap();
        if team.rank() == 2 {
            doomed.abort("the input is corrupt");
        }
        let words = ["rank 2 aborted", "the input is corrupt"];
        assert_fails(doomed.allreduce(&mut vec![0_u64; 300_000], Sum), Aborted, &words);
        assert_fails(doomed.start(Operation::barrier()), Aborted, &words);
        assert_fails(doomed.close(), Aborted, &words);
        let mut values = vec![1_u64; 300_000];
        team.allreduce(&mut values, Sum)?;
        assert!(values.iter().all(|&sum| sum == 3));
        team.close()
    });
}

#[test]
fn a_rank_that_is_leaving_is_named_in_a_team_that_it_never_made() {
    job(2, |mut team| {
        if team.rank() == 0 {
            // This keeps it from going until the other rank is past its call on the new team.
            drop(team.start(Operation::barrier())?);
            return Ok(());
        }
        let outcome = team.subteam(&[1, 0])?.barrier();
        assert_eq!(outcome.as_ref().unwrap_err().rank(), Some(1));
        assert_fails(outcome, RankGone, &["needs rank 0", "has left"]);
        team.barrier()
    });
}

#[test]
fn a_rank_that_returns_an_error_is_named_even_if_its_team_lives_on() {
    let (cause, kept) = (Error::new(Transport, "the disk is full"), std::sync::Mutex::new(None));
    let outcome = watched(|| {
        Config::default().threads(2, |mut team| {
            if team.rank() == 1 {
                *kept.lock().unwrap() = Some(team);
                return Err(cause.clone());
            }
            assert_fails(team.barrier(), Aborted, &["rank 1", "the disk is full"]);
            Ok(())
        })
    });
    assert_eq!(outcome, Err(cause));
}
