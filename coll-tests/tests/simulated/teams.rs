//! Teams are made and dropped with no message, whenever each member likes.

use coll_core::{Collective, ErrorKind};
use coll_tests::reference::Case;
use coll_tests::sim::{Outcome, Team};

use crate::{each_job, failure, floats};

#[test]
fn messages_wait_for_a_team_that_is_not_made_yet() {
    each_job(3, |mut sim| {
        let team = sim.define_team(Team::WORLD, &[2, 0]);
        let cases = [floats(Collective::Bcast, 3), floats(Collective::Alltoall, 90)];
        cases.iter().for_each(|&case| _ = sim.submit(2, team, case));
        for call in sim.run(Team::WORLD, floats(Collective::Allgather, 40)) {
            assert_eq!(*sim.outcome(call), Outcome::Done);
        }
        let census = sim.census(0);
        assert!(census.teams == 1 && census.stash > 0, "{census:?}");
        cases.iter().for_each(|&case| _ = sim.submit(0, team, case));
        sim.finish();
    });
}

#[test]
fn an_abort_waits_for_a_team_that_is_not_made_yet() {
    each_job(2, |mut sim| {
        let team = sim.define_team(Team::WORLD, &[0, 1]);
        sim.submit(0, team, floats(Collective::Allreduce, 3));
        sim.abort(0, team, "too slow");
        sim.settle();
        let call = sim.submit(1, team, floats(Collective::Allreduce, 3));
        assert!(failure(&sim, call, ErrorKind::Aborted).ends_with("too slow"));
        sim.drain();
        assert_eq!(sim.census(1).stash, 0);
    });
}

#[test]
fn teams_with_the_same_members_keep_their_messages_apart() {
    each_job(3, |mut sim| {
        let [first, second] = [(); 2].map(|()| sim.define_team(Team::WORLD, &[0, 1, 2]));
        let mut teams = [(Team::WORLD, 0), (first, 1), (second, 2)];
        for rank in 0..3 {
            for (team, seed) in teams {
                sim.submit(rank, team, floats(Collective::Allreduce, 20).seed(seed));
            }
            teams.rotate_left(1);
        }
        sim.finish();
    });
}

#[test]
fn a_dropped_team_finishes_its_calls_and_then_goes() {
    each_job(3, |mut sim| {
        let team = sim.define_team(Team::WORLD, &[1, 2, 0]);
        for rank in 0..3 {
            let call = sim.submit(rank, team, floats(Collective::ReduceScatter, 50));
            sim.submit(rank, team, Case::new(Collective::Barrier));
            sim.drop_handle(call);
            sim.drop_team(rank, team);
            sim.settle();
            assert_eq!(sim.census(0).teams, if rank < 2 { 2 } else { 1 });
        }
        sim.finish();
    });
}
