//! Joining a job through a runtime's own allgather.

use std::sync::{Barrier, Mutex};
use std::thread;

use coll::ErrorKind::{InvalidArgument, Startup};
use coll::{Config, Error, JoinStep, Result, Team};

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
fn ranks_on_one_host_need_three_small_allgathers() {
    let config = Config::default();
    let mut steps = [0, 1].map(|rank| config.start_join(rank, 2).unwrap());
    let mut sizes = Vec::new();
    while let [JoinStep::Allgather(first), JoinStep::Allgather(second)] = steps {
        let all = [first.bytes(), second.bytes()].concat();
        sizes.push(first.bytes().len());
        steps = [first, second].map(|joining| joining.resume(&all).unwrap());
    }
    assert!(matches!(steps, [JoinStep::Joined(_), JoinStep::Joined(_)]));
    assert!(sizes.len() == 3 && sizes.iter().sum::<usize>() <= 500, "{sizes:?}");
}

#[test]
fn an_allgather_with_a_result_of_the_wrong_length_or_order_is_an_error() {
    let start = |rank| match Config::default().start_join(rank, 2).unwrap() {
        JoinStep::Allgather(joining) => joining,
        JoinStep::Joined(_) => panic!("it needed no allgather"),
    };
    assert_fails(start(0).resume(&[0; 3]), InvalidArgument, &["gave 3 bytes"]);
    let swapped = [start(1).bytes(), start(0).bytes()].concat();
    assert_fails(start(0).resume(&swapped), Startup, &["put rank 1 in rank 0's place"]);
}

#[test]
fn a_job_that_insists_on_shared_memory_is_refused_if_it_has_two_hosts() {
    let config = with("COLL_BACKEND", "sm").set("COLL_SPLIT_HOSTS", "0,0,1").unwrap().clone();
    let words = ["COLL_BACKEND is sm", "rank 2 cannot share memory"];
    join_all(&[config.clone(), config.clone(), config], |_, team| {
        assert_fails(team, Startup, &words)
    });
}

#[test]
fn the_librarys_buffers_are_zeroed_and_aligned_and_absurd_ones_are_refused() {
    let team = Config::default().join(0, 1, |_, _| unreachable!()).unwrap();
    for len in [0, 1, 5000] {
        let buffer = team.allocate::<u128>(len).unwrap();
        assert_eq!((&*buffer, buffer.as_ptr().addr() % 4096), (&*vec![0; len], 0));
    }
    assert_fails(
        team.allocate::<u64>(usize::MAX / 4),
        coll::ErrorKind::Limit,
        &["not that much memory"],
    );
    assert_fails(
        team.allocate::<u8>(usize::MAX),
        coll::ErrorKind::Limit,
        &["not that much memory"],
    );
    assert_fails(team.allocate::<()>(1), InvalidArgument, &["must have a size"]);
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
