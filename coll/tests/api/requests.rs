//! Requests that are dropped, forgotten, or unwound past.

use std::mem;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Barrier};

use coll::ErrorKind::{Aborted, Transport};
use coll::{Error, Operation, Sum};

use crate::{assert_counts_its_ranks, assert_fails, job};

/// Enough elements for many fragments.
const LONG: usize = 200_000;

#[test]
fn a_dropped_request_runs_on_and_frees_its_buffers_only_afterwards() {
    let dropped = Barrier::new(2);
    job(2, |mut team| {
        let input: Arc<[u64]> = vec![1; LONG].into();
        let operation = Operation::allreduce_into(input.clone(), vec![0; LONG], Sum);
        if team.rank() == 0 {
            drop(team.start(operation)?);
            assert_eq!(Arc::strong_count(&input), 2);
            dropped.wait();
        } else {
            dropped.wait();
            assert!(team.start(operation)?.wait()?.1 == vec![2; LONG]);
        }
        team.barrier()?;
        // The progress thread may be the one to free them, just after it lets the barrier end.
        while Arc::strong_count(&input) > 1 {
            std::thread::yield_now();
        }
        Ok(())
    });
}

#[test]
fn a_forgotten_request_runs_on() {
    job(2, |mut team| {
        let request = team.start(Operation::allreduce(vec![1_u64; LONG], Sum))?;
        match team.rank() {
            0 => mem::forget(request),
            _ => assert!(request.wait()? == vec![2; LONG]),
        }
        team.close()
    });
}

#[test]
fn a_rank_that_returns_first_finishes_its_dropped_and_forgotten_requests() {
    job(3, |mut team| {
        let request = team.start(Operation::allreduce(vec![1_u64; LONG], Sum))?;
        match team.rank() {
            0 => drop(request),
            1 => mem::forget(request),
            _ => {
                drop(team);
                assert!(request.wait()? == vec![3; LONG]);
            }
        }
        Ok(())
    });
}

#[test]
fn a_scope_waits_for_dropped_and_forgotten_requests_even_after_an_error() {
    for outcome in [Ok(()), Err(Error::new(Transport, "the body's own"))] {
        job(3, |mut team| {
            let mut rows = vec![vec![1_u64; 3000]; 100];
            let returned = coll::scope(|scope| {
                for (nth, row) in rows.iter_mut().enumerate() {
                    let request = scope.start(&mut team, Operation::allreduce(row, Sum))?;
                    match nth % 7 {
                        0 => assert_eq!(request.wait()?[0], 3),
                        1 | 2 => mem::forget(request),
                        _ => drop(request),
                    }
                }
                outcome.clone()
            });
            assert_eq!(returned, outcome);
            assert!(rows.iter().flatten().all(|&sum| sum == 3));
            team.close()
        });
    }
}

#[test]
fn a_scope_reports_only_the_failures_that_nobody_waited_for() {
    for waits in [false, true] {
        job(2, |mut team| {
            let outcome = coll::scope(|scope| {
                let mut alone = team.duplicate().unwrap();
                if team.rank() == 0 {
                    let request = scope.start(&mut alone, Operation::barrier())?;
                    alone.abort("enough");
                    assert!(!waits || request.wait().is_err());
                }
                Ok(())
            });
            assert_eq!(outcome.is_err(), team.rank() == 0 && !waits);
            team.close()
        });
    }
}

#[test]
fn unwinding_through_a_scope_aborts_the_team_and_lets_go_of_the_buffer() {
    job(2, |mut team| {
        let (mut doomed, mut values) = (team.duplicate().unwrap(), vec![1_u64; LONG]);
        if team.rank() == 0 {
            let unwound = panic::catch_unwind(AssertUnwindSafe(|| {
                coll::scope::<()>(|scope| {
                    mem::forget(scope.start(&mut doomed, Operation::allreduce(&mut values, Sum))?);
                    panic!("out of cheese")
                })
            }));
            assert!(unwound.is_err());
            values.fill(7);
        }
        team.barrier()?;
        if team.rank() == 1 {
            assert_fails(doomed.allreduce(&mut values, Sum), Aborted, &["rank 0", "panicked"]);
        }
        assert_counts_its_ranks(&mut team);
        assert!(team.rank() == 1 || values == vec![7; LONG]);
        Ok(())
    });
}
