//! Scopes whose bodies fail with requests in flight.

use std::thread;
use std::time::Duration;

use coll::ErrorKind::{Aborted, InvalidArgument};
use coll::{Config, Operation, Result, Sum, Team};

use crate::{BACKENDS, assert_counts_its_ranks, assert_fails, job, watched};

const BAD_ROOT: [&str; 1] = ["`root` is 99"];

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
    for ranks in [1, 2, 5, 24] {
        on_each_backend(ranks, |mut team| {
            let (from, mut halo) = ((team.rank() + 1) % ranks, [0]);
            let outcome = fail_after(&mut team, Operation::receive(&mut halo, from, 0));
            assert_fails(outcome, InvalidArgument, &BAD_ROOT);
            Ok(())
        });
    }
}

#[test]
fn ranks_that_all_fail_after_starting_a_long_send_do_too() {
    on_each_backend(2, |mut team| {
        let (to, halo) = (1 - team.rank(), vec![0_u8; 8 << 20]);
        let outcome = fail_after(&mut team, Operation::send(&halo[..], to, 0));
        assert_fails(outcome, InvalidArgument, &BAD_ROOT);
        Ok(())
    });
}

#[test]
fn a_chain_of_ranks_that_wait_for_the_one_that_failed_is_given_its_error() {
    on_each_backend(4, |mut team| {
        let rank = team.rank();
        if rank == 0 {
            let outcome = fail_after(&mut team, Operation::receive(&mut [0], 3, 0));
            assert_fails(outcome, InvalidArgument, &BAD_ROOT);
            return Ok(());
        }
        let outcome = team.receive(&mut [0], rank - 1, 0);
        assert_fails(outcome, Aborted, &["rank 0 aborted", "scope", BAD_ROOT[0]]);
        Ok(())
    });
}

#[test]
fn so_is_a_rank_that_waits_for_it_in_a_collective_of_another_team() {
    on_each_backend(2, |mut team| {
        let mut other = team.duplicate()?;
        if team.rank() == 0 {
            let outcome = fail_after(&mut team, Operation::allreduce(&mut [1], Sum));
            assert_fails(outcome, InvalidArgument, &BAD_ROOT);
            return Ok(());
        }
        let words = other.barrier().unwrap_err().to_string();
        assert!(words.contains("needs rank 0"), "{words}");
        Ok(())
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
        assert_counts_its_ranks(&mut team);
        Ok(())
    });
}

#[test]
fn a_send_with_a_tag_that_the_failed_rank_has_not_got_to_is_a_deadlock_too() {
    on_each_backend(2, |mut team| {
        if team.rank() == 0 {
            let outcome = fail_after(&mut team, Operation::receive(&mut [0], 1, 1));
            assert_fails(outcome, InvalidArgument, &BAD_ROOT);
            return Ok(());
        }
        assert_fails(team.send(&vec![0_u8; 8 << 20], 0, 0), Aborted, &BAD_ROOT);
        Ok(())
    });
}

#[test]
fn a_chain_of_failed_scopes_that_ends_at_a_slow_rank_is_no_deadlock() {
    job(4, |mut team| {
        let rank = team.rank();
        match rank {
            3 => thread::sleep(Duration::from_millis(1500)),
            _ => assert!(fail_after(&mut team, Operation::receive(&mut [0], rank + 1, 0)).is_err()),
        }
        if rank > 0 {
            team.send(&[0], rank - 1, 0)?;
        }
        assert_counts_its_ranks(&mut team);
        Ok(())
    });
}

#[test]
fn nor_are_requests_that_nobody_waits_for() {
    job(3, |mut team| {
        let (rank, mut other) = (team.rank(), team.duplicate()?);
        // Rank 0 has one from itself.
        let ahead = other.start(Operation::receive(vec![0], 0, 0))?;
        match rank {
            0 => assert!(fail_after(&mut team, Operation::receive(&mut [0], 1, 0)).is_err()),
            1 => _ = team.receive(&mut [0], 2, 0)?,
            _ => thread::sleep(Duration::from_millis(1500)),
        }
        match rank {
            0 => (0..3).try_for_each(|to| other.send(&[7], to, 0))?,
            _ => team.send(&[0], rank - 1, 0)?,
        }
        ahead.wait()?;
        assert_counts_its_ranks(&mut team);
        Ok(())
    });
}
