//! The order of a reduction, and so its bits.

use coll_core::{Algorithm, Call, Collective, Costs, Datatype, ErrorKind, Forced, TeamKey, Tuning};
use coll_tests::reference::{Case, User};
use coll_tests::sim::{Conditions, Sim, Team};

use crate::{failure, fine, floats};

/// A network's tuning, which is made to regroup wherever it may.
fn regrouping() -> Tuning {
    let forced = Forced::default().everywhere(Algorithm::Ring).everywhere(Algorithm::Chain);
    Tuning { regroups: true, costs: Costs::NETWORK, forced, ..fine() }
}

fn reductions() -> impl Iterator<Item = Collective> {
    Collective::ALL.iter().copied().filter(|collective| collective.reduces())
}

#[test]
fn a_reproducible_team_has_the_canonical_bits_where_others_regroup() {
    for ranks in [3, 5, 6, 8, 13] {
        let tuning = Tuning { reproducible: true, ..regrouping() };
        let mut sim = Sim::new(ranks, tuning, Conditions::ROUGH, 0);
        let child = sim.define_team(Team::WORLD, &(0..ranks).rev().collect::<Vec<_>>());
        for collective in reductions() {
            sim.run(Team::WORLD, floats(collective, 40));
            sim.run(child, floats(collective, 3));
        }
        sim.finish();
    }
}

/// Shows that the test above could fail.
#[test]
#[should_panic = "output["]
fn a_ring_gives_other_bits() {
    let mut sim = Sim::new(5, regrouping(), Conditions::CALM, 0);
    sim.regroups = false;
    sim.run(Team::WORLD, floats(Collective::Allreduce, 40));
}

#[test]
fn an_operator_that_does_not_commute_keeps_the_order_of_the_ranks_where_others_regroup() {
    for ranks in 2..=9 {
        let mut sim = Sim::new(ranks, regrouping(), Conditions::ROUGH, 0);
        for collective in reductions() {
            sim.run(Team::WORLD, floats(collective, 20).user(User::InRankOrder).root(ranks / 2));
        }
        sim.finish();
    }
}

#[test]
fn every_type_and_operator_is_right_round_a_ring_and_down_a_chain() {
    let mut sim = Sim::new(5, regrouping(), Conditions::ROUGH, 0);
    for collective in [Collective::Allreduce, Collective::Exscan] {
        let call = Call::new(collective).elements(13, Datatype::F32);
        let algorithm = sim.engine(0).algorithm(TeamKey::WORLD, &call).unwrap();
        assert!(matches!(algorithm, Algorithm::Ring | Algorithm::Chain));
        for case in floats(collective, 13).with_every_operator() {
            sim.run(Team::WORLD, case.in_place(0b01101));
        }
    }
    sim.finish();
}

#[test]
fn ranks_that_disagree_on_being_reproducible_are_a_mismatch() {
    let mut sim = Sim::new(4, regrouping(), Conditions::ROUGH, 0);
    sim.engine(2).set_reproducible(TeamKey::WORLD, true);
    sim.run(Team::WORLD, Case::new(Collective::Barrier));
    for call in sim.run(Team::WORLD, floats(Collective::Allreduce, 4)) {
        let error = failure(&sim, call, ErrorKind::Mismatch);
        assert!(error.contains("rank 2 called allreduce(4 × f32, sum, reproducible)"), "{error}");
    }
    sim.drain();
}
