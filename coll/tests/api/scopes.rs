//! Scopes whose bodies fail with requests in flight.

use std::thread;
use std::time::Duration;

use coll::ErrorKind::{Aborted, InvalidArgument};
use coll::{Config, Operation, Result, Sum, Team};

use crate::{BACKENDS, assert_counts_its_ranks, assert_fails, job, watched};

const BAD_ROOT: [&str; 1] = ["99"];

/// Starts `operation`, and then makes a mistake.
fn fail_after<B: Send>(team: &mut Team, operation: Operation<B>) -> Result<()> {
    coll::scope(|scope| {
        let _request = scope.start(team, operation)?;
        team.bcast(&mut [0], 99)
    })
}

fn on_each_backend(ranks: usize, rank_main: impl Fn(Team) -> Result<()> + Sync) {
    for (backend, _) in [BACKENDS[0], BACKENDS[2]] {
        let mut config = Config::default();
        config.set("COLL_BACKEND", backend).unwrap();
        watched(|| config.threads(ranks, &rank_main)).unwrap();
    }
}

#[test]
fn ranks_that_all_fail_after_posting_a_receive_each_get_their_own_error() {
    for ranks in [1, 2, 5] {
        on_each_backend(ranks, |mut team| {
            let (from, mut halo) = ((team.rank() + 1) % ranks, [0]);
            let outcome = fail_after(&mut team, Operation::receive(&mut halo, from, 0));
            Ok(assert_fails(outcome, InvalidArgument, &BAD_ROOT))
        });
    }
}

#[test]
fn ranks_that_all_fail_after_starting_a_long_send_do_too() {
    on_each_backend(2, |mut team| {
        let (to, halo) = (1 - team.rank(), vec![0_u8; 8 << 20]);
        let outcome = fail_after(&mut team, Operation::send(&halo[..], to, 0));
        Ok(assert_fails(outcome, InvalidArgument, &BAD_ROOT))
    });
}

#[test]
fn a_chain_of_ranks_that_wait_for_the_one_that_failed_is_given_its_error() {
    on_each_backend(4, |mut team| {
        let rank = team.rank();
        if rank == 0 {
            let outcome = fail_after(&mut team, Operation::receive(&mut [0], 3, 0));
            return Ok(assert_fails(outcome, InvalidArgument, &BAD_ROOT));
        }
        let outcome = team.receive(&mut [0], rank - 1, 0);
        Ok(assert_fails(outcome, Aborted, &["rank 0 aborted", "scope", BAD_ROOT[0]]))
    });
}

#[test]
fn so_is_a_rank_that_waits_for_it_in_a_collective_of_another_team() {
    on_each_backend(2, |mut team| {
        let mut other = team.duplicate()?;
        if team.rank() == 0 {
            let outcome = fail_after(&mut team, Operation::allreduce(&mut [1], Sum));
            return Ok(assert_fails(outcome, InvalidArgument, &BAD_ROOT));
        }
        let words = other.barrier().unwrap_err().to_string();
        Ok(assert!(words.contains("needs rank 0"), "{words}"))
    });
}

#[test]
fn requests_that_only_wait_for_a_slow_rank_finish_and_the_team_goes_on() {
    job(3, |mut team| {
        let mut sum = [1];
        match team.rank() {
            0 => assert!(fail_after(&mut team, Operation::reduce(&mut sum, Sum, 0)).is_err()),
            rank => {
                // Meanwhile rank 1 waits in the next call, for which rank 0 has not arrived.
                thread::sleep(Duration::from_millis(1500) * (rank as u32 - 1));
                team.reduce(&mut sum, Sum, 0)?;
            }
        }
        assert!(team.rank() > 0 || sum == [3]);
        Ok(assert_counts_its_ranks(&mut team))
    });
}
