//! Joining a job through a runtime's own allgather.

use std::sync::{Barrier, Mutex};
use std::thread;

use coll::ErrorKind::{InvalidArgument, Startup};
use coll::{Config, Error, Result, Team};

use crate::{assert_counts_its_ranks, assert_fails, watched};

/// Has a thread join with each configuration, and gives `rank_main` what came of it.
fn join_all(configs: &[Config], rank_main: impl Fn(usize, Result<Team>) + Sync) {
    let size = configs.len();
    let (board, everyone) = (Mutex::new(vec![Vec::new(); size]), Barrier::new(size));
    let join = |rank: usize| {
        let allgather = |mine: &[u8], all: &mut [u8]| {
            board.lock().unwrap()[rank] = mine.to_vec();
            everyone.wait();
            all.copy_from_slice(&board.lock().unwrap().concat());
            everyone.wait();
            Ok(())
        };
        rank_main(rank, configs[rank].join(rank, size, allgather));
    };
    watched(|| {
        thread::scope(|scope| (0..size).for_each(|rank| _ = scope.spawn(move || join(rank))))
    });
}

fn with(name: &str, value: &str) -> Config {
    Config::default().set(name, value).unwrap().clone()
}

#[test]
fn ranks_join_through_their_own_allgather_and_may_differ_in_local_settings() {
    let configs = [Config::default(), with("COLL_SPIN", "0"), with("COLL_VECTOR", "baseline")];
    join_all(&configs, |rank, team| {
        let mut team = team.unwrap();
        assert_eq!((team.rank(), team.size()), (rank, 3));
        assert_counts_its_ranks(&mut team);
        team.close().unwrap();
    });
}

#[test]
fn shared_settings_that_disagree_are_named_on_every_rank() {
    for (name, value) in [("COLL_PORTABLE", "1"), ("COLL_FRAGMENT_SIZE", "4 KiB")] {
        let words = [&format!("rank 2 has {name}={value}")[..], &format!("rank 0 has {name}=")];
        let configs = [Config::default(), Config::default(), with(name, value)];
        join_all(&configs, |_, team| assert_fails(team, Startup, &words));
    }
}

#[test]
fn the_error_of_an_allgather_is_returned_as_it_is() {
    let cause = Error::new(Startup, "the runtime is shutting down");
    for rank in 0..2 {
        let outcome = Config::default().join(rank, 2, |_, _| Err(cause.clone()));
        assert_eq!(outcome.unwrap_err(), cause);
    }
}

#[test]
fn a_team_of_one_needs_no_allgather() {
    assert_counts_its_ranks(&mut Config::default().join(0, 1, |_, _| unreachable!()).unwrap());
}

#[test]
fn a_rank_outside_the_job_and_a_job_of_none_are_refused() {
    let join = |rank, size| Config::default().join(rank, size, |_, _| unreachable!());
    assert_fails(join(2, 2), InvalidArgument, &["`rank` is 2", "0 to 1"]);
    assert_fails(join(0, 0), InvalidArgument, &["not 0"]);
    assert_fails(Config::default().threads(0, |_| Ok(())), InvalidArgument, &["not 0"]);
}
