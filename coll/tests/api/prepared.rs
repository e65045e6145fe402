//! Persistent and triggered collectives.

use std::sync::Barrier;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::thread;
use std::time::Duration;

use coll::ErrorKind::{Aborted, InvalidArgument};
use coll::raw::{Call, Collective, Datatype, Operator, Trigger};
use coll::{Max, Operation, Parts, Sum};

use crate::{assert_counts_its_ranks, assert_fails, job};

/// Enough elements for many fragments.
const LONG: usize = 100_000;

fn await_counter(counter: &AtomicU64, value: u64) -> u64 {
    while counter.load(Acquire) < value {
        thread::sleep(Duration::from_micros(200));
    }
    counter.load(Acquire)
}

fn sum_of(values: &mut [u64]) -> Call {
    let call = Call::new(Collective::Allreduce).elements(values.len(), Datatype::U64);
    call.output(values.as_mut_ptr().cast())
}

#[test]
fn a_persistent_collective_runs_many_times_and_matches_any_other_form() {
    job(3, |mut team| {
        for len in [0, 1, LONG] {
            let operation = Operation::allreduce_into(vec![0; len], vec![0; len], Sum);
            let mut sum = team.persist(operation)?;
            for step in 0..9 {
                sum.input_mut().fill(step + team.rank());
                match (step + team.rank()) % 3 {
                    0 => sum.run(&mut team)?,
                    1 => sum = sum.start(&mut team)?.wait()?,
                    _ => {
                        let input = sum.input().to_vec();
                        team.allreduce_into(&input, sum.output_mut(), Sum)?;
                    }
                }
                assert!(sum.output() == vec![3 * step + 3; len]);
            }
            assert_eq!(sum.into_buffers().1.len(), len);
        }
        team.close()
    });
}

#[test]
fn a_persistent_collective_keeps_its_plan_its_parts_and_its_closure() {
    job(2, |mut team| {
        let (parts, offset) = (Parts::packed(&[1, 2])?, Box::new(100));
        let operator = coll::commutative(move |a: u64, b: u64| a + b + *offset);
        let mut uneven = team.persist(Operation::reduce_scatterv(vec![0; 3], &parts, operator))?;
        drop(parts);
        for step in 0..3 {
            // Other calls take its place among those that the team remembers.
            team.reduce_scatterv(&mut [0; 2], &Parts::packed(&[1, 1])?, Max)?;
            uneven.buffer_mut().fill(step);
            uneven.run(&mut team)?;
            assert_eq!(uneven.buffer()[team.rank()], 2 * step + 100);
        }
        drop(uneven.start(&mut team)?);
        Ok(())
    });
}

#[test]
fn a_persistent_collective_starts_only_on_its_own_team() {
    job(2, |mut team| {
        let mut barrier = team.duplicate().unwrap().persist(Operation::barrier())?;
        assert_fails(
            barrier.run(&mut team.duplicate().unwrap()),
            InvalidArgument,
            &["was made for a team that has been dropped, not for duplicate 2"],
        );
        let mut other_job = coll::Config::default().join(0, 1, |_, _| Ok(()))?;
        assert_fails(barrier.start(&mut other_job), InvalidArgument, &["another job"]);
        assert_fails(team.persist(Operation::bcast(vec![0], 2)), InvalidArgument, &["`root` is 2"]);
        team.close()
    });
}

#[test]
fn a_triggered_collective_keeps_its_place_and_holds_up_only_its_own_team() {
    job(3, |mut team| {
        let mut other = team.duplicate().unwrap();
        let mut first = team.arm(Operation::allreduce(vec![0; LONG], Sum))?;
        let mut second = team.arm(Operation::allreduce_into(vec![0], vec![0], Max))?;
        let mut third = team.start(Operation::allreduce(vec![1], Sum))?;
        second.input_mut()[0] = team.rank();
        let mut second = second.release();
        assert_counts_its_ranks(&mut other);
        assert!(!second.test() && !third.test());
        let filled = thread::spawn(move || {
            first.buffer_mut().fill(2);
            first.release()
        });
        assert_eq!((third.wait()?, second.wait()?.1), (vec![3], vec![2]));
        assert!(filled.join().unwrap().wait()? == vec![6; LONG]);
        team.close()
    });
}

#[test]
fn a_dropped_guard_releases_its_collective_and_a_panic_aborts_it() {
    let failed = Barrier::new(2);
    job(2, |mut team| {
        let mut values = vec![1];
        if team.rank() == 0 {
            team.arm(Operation::allreduce(vec![0], Sum))?.buffer_mut().fill(5);
            let armed = team.arm(Operation::allreduce(vec![0], Sum))?;
            team.duplicate().unwrap().barrier()?;
            let half_filled = thread::spawn(move || {
                let _armed = armed;
                panic!("the producer fails");
            });
            assert!(half_filled.join().is_err());
        } else {
            team.allreduce(&mut values, Sum)?;
            assert_eq!(values, [6]);
            team.duplicate().unwrap().barrier()?;
        }
        let outcome = team.allreduce(&mut values, Sum);
        failed.wait();
        assert_fails(outcome, Aborted, &["trigger rank 0 has failed"]);
        Ok(())
    });
}

#[test]
fn counters_release_a_chain_of_collectives_with_no_call_by_anyone() {
    job(3, |mut team| {
        let mut other = team.duplicate().unwrap();
        let (mut values, [ready, done]) = (vec![0_u64; LONG], [0, 0].map(AtomicU64::new));
        let (sum, start) = (sum_of(&mut values), values.as_mut_ptr());
        let empty = sum.elements(0, Datatype::U64);
        // SAFETY: all outlive the requests, and each uses `values` only after the one before.
        let requests = unsafe {
            let first = team.start_triggered_raw(&sum, Trigger::at(&ready, 7).then_raise(&done))?;
            let second =
                team.start_triggered_raw(&empty, Trigger::at(&done, 1).then_raise(&done))?;
            let third = other.start_triggered_raw(&sum, Trigger::at(&done, 2).then_raise(&done))?;
            [first, second, third]
        };
        ready.store(6, Release);
        thread::sleep(Duration::from_millis(20));
        assert_eq!(done.load(Acquire), 0);
        // SAFETY: the buffer is the caller's until the counter is raised.
        unsafe { std::slice::from_raw_parts_mut(start, LONG) }.fill(1);
        ready.store(7, Release);
        assert_eq!(await_counter(&done, 3), 3);
        assert!(values == vec![9; LONG]);
        assert!(coll::wait_all(requests).iter().all(Result::is_ok));
        Ok(())
    });
}

#[test]
fn a_failure_shows_in_the_completion_counter_and_runs_down_the_chain() {
    let armed = Barrier::new(2);
    job(2, |mut team| {
        let mut other = team.duplicate().unwrap();
        let (mut values, [ready, first, second]) = ([1], [0; 3].map(AtomicU64::new));
        let call = sum_of(&mut values).operator([Operator::Sum, Operator::Max][team.rank()]);
        // SAFETY: all outlive the requests, which end before the last counter says so.
        let last = unsafe {
            let last = other.start_triggered_raw(&call, Trigger::at(&first, 1).then_raise(&second));
            drop(team.start_triggered_raw(&call, Trigger::at(&ready, 1).then_raise(&first))?);
            last?
        };
        armed.wait();
        ready.store(1, Release);
        assert_eq!([&first, &second].map(|done| await_counter(done, 1)), [Trigger::FAILED; 2]);
        assert_fails(last.wait(), Aborted, &["has failed"]);
        Ok(())
    });
}

#[test]
fn a_persistent_reduction_is_refused_once_its_team_has_become_reproducible() {
    job(2, |mut team| {
        let mut sum = team.persist(Operation::allreduce(vec![1.0], Sum))?;
        let mut barrier = team.persist(Operation::barrier())?;
        team.set_reproducible(true);
        assert_fails(sum.run(&mut team), InvalidArgument, &["`reproducible` has changed"]);
        barrier.run(&mut team)
    });
}
