//! Ranks that leave, fail, die or are stopped.

use std::sync::{Barrier, Mutex, mpsc};
use std::time::Duration;

use coll::{Operation, Request};

use super::*;

/// So that a collective that has been started cannot end before the test's next call.
const NO_PROGRESS_THREAD: (&str, &str) = ("COLL_PROGRESS_THREAD", "off");

#[test]
fn what_a_rank_has_sent_arrives_though_it_has_left_before_the_other_looks() {
    for (count, len) in [(1, 8), (1, 1 << 20), (20_000, 8)] {
        let (leave, left) = mpsc::channel();
        let (left, sent) = (Mutex::new(left), Barrier::new(2));
        threads(2, |mut team| {
            let (rank, mut other) = (team.rank(), team.duplicate().unwrap());
            // The receiver's kernel has learnt to take much, and the root has unread bytes.
            assert_sums(&mut team, 1 << 20);
            let unread = if rank == 1 { other.fan_in(0) } else { Ok(()) };
            // That call would rightly fail if the root, which never makes it, had left already.
            sent.wait();
            unread?;
            if rank == 1 {
                // A kernel with small buffers holds the root back until this rank looks.
                let _ = left.lock().unwrap().recv_timeout(Duration::from_secs(10));
            }
            for nth in 0..count {
                let mut values = vec![if rank == 0 { nth as u8 } else { 0xAA }; len];
                team.bcast(&mut values, 0)?;
                assert!(values.iter().all(|&value| value == nth as u8));
            }
            if rank == 0 {
                drop((team, other));
                leave.send(()).unwrap();
            }
            Ok(())
        });
    }
}

#[test]
#[cfg(target_os = "linux")]
fn ranks_can_leave_in_turn_or_at_once_where_the_kernel_hides_its_backlog() {
    sandbox::hide_backlogs();
    what_a_rank_has_sent_arrives_though_it_has_left_before_the_other_looks();
    for _ in 0..10 {
        threads(4, |mut team| {
            assert_sums(&mut team, 1 << 18);
            Ok(())
        });
    }
}

#[test]
fn a_rank_that_leaves_without_the_call_is_named_connected_or_not() {
    for is_connected in [false, true] {
        let connected = Barrier::new(3);
        threads(3, |mut team| {
            if is_connected {
                team.barrier()?;
                // The failure would rightly end that call on a rank that is still in it.
                connected.wait();
            }
            if team.rank() != 1 {
                assert_fails(team.allreduce(&mut vec![0_u8; 4 << 20], Sum), &["needs rank 1,"]);
            }
            Ok(())
        });
    }
}

#[test]
fn a_rank_that_dies_in_the_middle_of_a_transfer_is_named() {
    job_with(&[TCP, NO_PROGRESS_THREAD], &[2], |mut team| {
        team.barrier().unwrap();
        let request = team.start(Operation::allreduce(vec![0_u8; 32 << 20], Sum));
        if team.rank() == 1 {
            coll_tests::conformance::pass_and_exit();
        }
        assert_fails(
            request.and_then(Request::wait).map(drop).map_err(Into::into),
            &["needs rank 1,", "died"],
        );
    });
}

#[test]
fn an_abort_amid_long_messages_leaves_the_link_good_for_other_teams() {
    threads_with(&[TCP, NO_PROGRESS_THREAD], 2, |mut team| {
        for _ in 0..5 {
            let mut doomed = team.duplicate().unwrap();
            let request = doomed.start(Operation::allreduce(vec![0_u8; 32 << 20], Sum));
            if team.rank() == 1 {
                doomed.abort("it must");
            }
            assert_fails(
                request.and_then(Request::wait).map(drop).map_err(Into::into),
                &["rank 1", "it must"],
            );
            assert_sums(&mut team, 300_000);
        }
        team.close()
    });
}

#[test]
fn mismatched_long_calls_name_both_ranks() {
    threads(2, |mut team| {
        let mut values = vec![0_u8; (4 << 20) + team.rank()];
        assert_fails(team.allreduce(&mut values, Sum), &["differs", "rank 0", "rank 1"]);
        Ok(())
    });
}

#[test]
fn a_stopped_rank_loses_nothing() {
    job(2, |mut team| {
        team.barrier().unwrap();
        if team.rank() == 1 {
            stop_for(1);
        }
        assert_sums(&mut team, 4 << 20);
        team.close().unwrap();
    });
}
