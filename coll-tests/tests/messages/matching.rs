//! Which message meets which receive, and what may wait for what.

use coll_core::{Algorithm, Collective, Forced, Layout, Tuning};
use coll_tests::reference::Case;
use coll_tests::sim::{Conditions, Outcome, Sim, Team};

use crate::job::{Job, Memory, whole};
use crate::{each_job, fine};

#[test]
fn unmatched_messages_take_bounded_memory_and_block_no_collective_and_no_other_tag() {
    for conditions in Conditions::ALL {
        let mut job = Job::new(Sim::new(2, Tuning::default(), conditions, 1));
        let layout = &whole(16 << 10);
        for seed in 0..100 {
            job.send(0, 1, 1, Memory::source(layout, seed));
        }
        job.settle();
        let eager = (0..100).filter(|&send| job.is_done(send)).count();
        assert!((16..32).contains(&eager), "{eager} messages went eagerly");
        assert!(job.sim.census(1).stash <= 512 << 10);

        job.send(0, 1, 2, Memory::source(layout, 7));
        let other_tag = job.receive(1, (0, 2), Memory::sink(layout, 16 << 10, 7), None);
        let barriers = job.sim.run(Team::WORLD, Case::new(Collective::Barrier));
        job.collect();
        assert!(job.is_done(other_tag));
        assert!(barriers.iter().all(|&call| *job.sim.outcome(call) == Outcome::Done));

        for seed in 0..100 {
            job.receive(1, (0, 1), Memory::sink(layout, 16 << 10, seed), None);
        }
        job.finish();
    }
}

#[test]
fn small_messages_stay_on_the_stack_for_ever() {
    let mut job = Job::new(Sim::new(2, Tuning::default(), Conditions::CALM, 0));
    job.sim.inspects = false;
    // Enough for the window's credits to come back a few times.
    for seed in 0..20_000 {
        job.send(0, 1, 0, Memory::source(&whole(8), seed));
        job.sim.deliver(9);
        job.receive(1, (0, 0), Memory::sink(&whole(8), 8, seed), None);
    }
    job.finish();
    assert_eq!([0, 1].map(|rank| job.sim.engine(rank).counters().requests), [0, 0]);
}

#[test]
fn a_ring_of_send_receives_ends_at_any_size() {
    for (ranks, len) in [(1, 5), (1, 40_000), (2, 300), (3, 0), (3, 300)] {
        each_job(ranks, |mut job| {
            for rank in 0..ranks {
                let (to, from) = ((rank + 1) % ranks, (rank + ranks - 1) % ranks);
                let both =
                    [Memory::source(&whole(len), rank), Memory::sink(&whole(len), len, from)];
                job.send_receive(rank, [to, from], both);
            }
            job.finish();
        });
    }
}

#[test]
fn messages_wait_for_their_team_to_be_made_and_outlive_its_drop() {
    each_job(3, |mut job| {
        job.team = job.sim.define_team(Team::WORLD, &[2, 0]);
        let lens = [4, 200, 0];
        for len in lens {
            job.send(0, 2, 5, Memory::source(&whole(len), len));
        }
        job.sim.drop_team(0, job.team);
        job.settle();
        for len in lens {
            job.receive(2, (0, 5), Memory::sink(&whole(200), len, len), Some(len));
        }
        job.sim.drop_team(2, job.team);
        job.finish();
        assert_eq!([0, 2].map(|rank| job.sim.census(rank).teams), [1, 1]);
    });
}

#[test]
fn every_algorithm_broadcasts_between_different_layouts() {
    let algorithms = Algorithm::ALL.iter().filter(|algorithm| algorithm.serves(Collective::Bcast));
    for (&algorithm, conditions) in algorithms.flat_map(|it| Conditions::ALL.map(|wire| (it, wire)))
    {
        let tuning = Tuning { forced: Forced::default().everywhere(algorithm), ..fine() };
        let mut job = Job::new(Sim::new(5, tuning, conditions, 2));
        for (rank, len) in [1, 600, 3, 200, 50].into_iter().enumerate() {
            let layout = &Layout::strided(rank, len, len + 2, 600 / len).unwrap();
            let memory =
                if rank == 2 { Memory::source(layout, 1) } else { Memory::sink(layout, 600, 1) };
            job.bcast(rank, 2, memory);
        }
        job.finish();
    }
}
