//! Wherever ranks are, every collective gives what the reference does, on any kind of wire.

use coll_core::Collective::{self, Allreduce, Reduce};
use coll_core::{Algorithm, Datatype, ErrorKind, Forced, Operator, Tuning};
use coll_tests::reference::{Case, User};
use coll_tests::sim::{Conditions, Outcome, Sim, Team, Timed, rdma_tuning};

use crate::{dealt, in_blocks, inside};

/// Cuts a few hundred bytes into many fragments. Bytes are so dear that they go in stripes.
fn fine(tuning: Tuning) -> Tuning {
    let costs = coll_core::Costs { kibibyte: tuning.costs.kibibyte * 2000, ..tuning.costs };
    let sizes = Tuning { fragment_bytes: 48, pipeline_from: 8, pipeline_bytes: 1024, ..tuning };
    Tuning { granule: 8, depth: 4, window_bytes: 600, scratch_bytes: 256, costs, ..sizes }
}

/// Runs a scenario on even and uneven hosts, with ranks in blocks and dealt round-robin.
fn each_placement(inside: Tuning, scenario: impl Fn(&mut Sim)) {
    let shapes: [&[usize]; 6] =
        [&[2, 2], &[4, 4], &[3, 2], &[1, 3, 2], &[3, 3, 3], &[2, 1, 2, 1, 2]];
    let placements = shapes.into_iter().flat_map(|sizes| [in_blocks(sizes), dealt(sizes)]);
    for (nth, hosts) in placements.enumerate() {
        let conditions = Conditions::ALL[(nth + nth / 4) % 4];
        println!("{hosts:?}, {conditions:?}");
        let mut sim = Sim::new(hosts.len(), fine(inside), conditions, nth as u64);
        sim.place(&hosts, fine(rdma_tuning()));
        scenario(&mut sim);
        sim.finish();
    }
}

fn floats(collective: Collective, count: usize) -> Case {
    Case::new(collective).elements(count, Datatype::F32).seed(count as u64)
}

fn run_at_each_size(sim: &mut Sim, team: Team, case: Case) {
    let last = sim.members(team).len() - 1;
    for (count, root, in_place) in [(1, last, 0), (13, 1, !0), (150, last / 2, 0b0110_1001)] {
        sim.run(team, Case { count, ..case }.root(root.min(last)).in_place(in_place));
    }
}

fn reductions() -> impl Iterator<Item = Collective> {
    Collective::ALL.iter().copied().filter(|collective| collective.reduces())
}

#[test]
fn every_collective_is_right_on_every_placement() {
    each_placement(inside(), |sim| {
        for &collective in Collective::ALL {
            run_at_each_size(sim, Team::WORLD, floats(collective, 0));
        }
        for collective in [Reduce, Allreduce] {
            run_at_each_size(sim, Team::WORLD, floats(collective, 0).operator(Operator::Average));
        }
    });
}

/// Shows that the other tests reach stripes.
#[test]
fn all_ranks_of_even_hosts_share_the_work_of_a_large_sum() {
    let mut job = Timed::placed(&in_blocks(&[4, 4]), fine(inside()), fine(rdma_tuning()));
    // Three quarters to the other stripes, a quarter across, and that to three neighbours.
    assert_eq!(job.run(Allreduce, 576, 0).sent, [576 * 7 / 4; 8]);
}

#[test]
fn every_algorithm_is_right_among_the_leaders() {
    for &algorithm in Algorithm::ALL {
        let forced = Forced::default().everywhere(algorithm);
        each_placement(Tuning { forced, ..inside() }, |sim| {
            for collective in
                [Collective::Barrier, Collective::Bcast, Reduce, Allreduce, Collective::Allgather]
            {
                if algorithm.serves(collective) {
                    sim.run(Team::WORLD, floats(collective, 101).root(2).in_place(0b1001_0110));
                }
            }
        });
    }
}

#[test]
fn an_operator_that_does_not_commute_keeps_the_order_of_the_ranks_on_every_placement() {
    each_placement(inside(), |sim| {
        for collective in reductions() {
            sim.run(Team::WORLD, floats(collective, 1).user(User::InRankOrder).root(3));
            sim.run(Team::WORLD, floats(collective, 40).user(User::InRankOrder).root(1));
        }
    });
}

#[test]
fn a_reproducible_team_has_the_canonical_bits_on_every_placement() {
    each_placement(Tuning { reproducible: true, ..inside() }, |sim| {
        sim.regroups = false;
        reductions()
            .for_each(|collective| run_at_each_size(sim, Team::WORLD, floats(collective, 0)));
    });
}

/// Shows that the test above could fail.
#[test]
#[should_panic = "output["]
fn a_sum_that_is_regrouped_by_host_has_other_bits() {
    let mut sim = Sim::new(6, inside(), Conditions::CALM, 0);
    sim.place(&dealt(&[3, 3]), rdma_tuning());
    sim.regroups = false;
    sim.run(Team::WORLD, floats(Allreduce, 40));
}

#[test]
fn teams_of_one_size_on_different_hosts_keep_their_own_plans() {
    let mut sim = Sim::new(8, fine(inside()), Conditions::ROUGH, 0);
    sim.place(&in_blocks(&[4, 2, 1, 1]), fine(rdma_tuning()));
    let members =
        [[0, 1, 4, 5], [0, 4, 1, 5], [0, 4, 5, 1], [0, 1, 2, 3], [0, 4, 6, 7], [0, 6, 1, 2]];
    for members in members {
        let team = sim.define_team(Team::WORLD, &members);
        let copy = sim.define_team(team, &members);
        for collective in [Collective::Bcast, Allreduce, Collective::Allgather] {
            run_at_each_size(&mut sim, team, floats(collective, 0));
            sim.run(copy, floats(collective, 13));
        }
    }
    sim.finish();
}

#[test]
fn a_wrong_call_on_one_host_fails_on_all() {
    for odd_one in 0..6 {
        let mut sim = Sim::new(6, fine(inside()), Conditions::ROUGH, odd_one as u64);
        sim.place(&dealt(&[3, 2, 1]), fine(rdma_tuning()));
        let count = |rank| if rank == odd_one { 1 } else { 150 };
        let submit = |rank| sim.submit(rank, Team::WORLD, floats(Allreduce, count(rank)));
        let calls: Vec<_> = (0..6).map(submit).collect();
        sim.drain();
        for outcome in calls.into_iter().map(|call| sim.outcome(call)) {
            assert!(
                matches!(outcome, Outcome::Failed(error) if error.kind() == ErrorKind::Mismatch)
            );
        }
    }
}
