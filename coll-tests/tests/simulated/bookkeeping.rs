//! What a rank pays for teams that it has yet to make, and for calls that wait for triggers.

use coll_core::{Collective, ErrorKind, Tuning};
use coll_tests::sim::{CallId, Conditions, Form, MOST_IDLE_VISITS, Outcome, Sim, Team};

use crate::{failure, floats};

const ROOT: usize = 0;
const LATE: usize = 1;
const EARLY_BYTES: usize = 8000;
/// A paused root may still send in so many teams that the late rank has yet to make.
const ADVANCES: usize = 16;
/// From this one of its calls on, it must wait.
const HELD: usize = 10 + ADVANCES;
const CALLS: usize = HELD + 20;

fn bcast(sim: &mut Sim, rank: usize, team: Team, count: usize) -> CallId {
    sim.submit(rank, team, floats(Collective::Bcast, count))
}

/// How much the late rank does, in all, for so many teams that the root has run through.
fn work_of_a_late_rank(teams: usize, early_bytes: usize) -> u64 {
    let mut sim = Sim::new(2, Tuning { early_bytes, ..Tuning::default() }, Conditions::CALM, 0);
    sim.inspects = false;
    let teams = Vec::from_iter((0..teams).map(|_| sim.define_team(Team::WORLD, &[0, 1])));
    for rank in [ROOT, LATE] {
        for &team in &teams {
            let call = bcast(&mut sim, rank, team, 2);
            while rank == LATE && sim.can_wait_on(call) {
                sim.stir();
            }
            sim.drop_team(rank, team);
            sim.deliver(4);
            sim.progress(LATE);
        }
        sim.run_until_quiet();
    }
    sim.finish();
    sim.engine(LATE).visits() + sim.engine(LATE).backend().calls()
}

#[test]
fn the_work_of_a_late_rank_is_linear_in_its_teams() {
    for early_bytes in [usize::MAX, EARLY_BYTES] {
        let [few, many] = [200, 800].map(|teams| work_of_a_late_rank(teams, early_bytes));
        assert!(many <= 5 * few, "{few} for 200 teams, and {many} for 800");
    }
}

/// Runs a scenario from where the root has started a bcast in each of many children of one parent,
/// and is held back. The late rank has made none of them.
fn each_paused_job(scenario: impl Fn(Sim, Team, Vec<CallId>)) {
    for conditions in Conditions::ALL {
        for early_bytes in [0, EARLY_BYTES] {
            println!("{early_bytes} early bytes, {conditions:?}");
            let mut sim = Sim::new(2, Tuning { early_bytes, ..Tuning::default() }, conditions, 0);
            let parent = sim.define_team(Team::WORLD, &[0, 1]);
            let start = |label| {
                let team = sim.define_labelled_team(parent, &[0, 1], label);
                let call = bcast(&mut sim, ROOT, team, 250);
                sim.drop_team(ROOT, team);
                sim.settle();
                let early = sim.census(LATE).early;
                assert!(
                    early <= early_bytes + 2000 * (1 + ADVANCES),
                    "{early} bytes after team {label}"
                );
                call
            };
            let calls = Vec::from_iter((0..CALLS as u64).map(start));
            assert!(calls[HELD..].iter().all(|&call| sim.can_wait_on(call)));
            assert!(sim.census(ROOT).waiting.paused >= 20);
            scenario(sim, parent, calls);
        }
    }
}

/// Has the late rank enter each of the root's calls, and end it before the next.
fn follow(sim: &mut Sim, calls: impl Iterator<Item = CallId>) {
    for call in calls {
        let team = sim.caller(call).1;
        let own = bcast(sim, LATE, team, 250);
        sim.run_until_quiet();
        assert_eq!([call, own].map(|call| sim.outcome(call)), [&Outcome::Done; 2]);
        sim.drop_team(LATE, team);
    }
}

#[test]
fn a_root_that_runs_through_many_teams_is_held_back_until_its_peer_has_caught_up() {
    each_paused_job(|mut sim, parent, calls| {
        follow(&mut sim, calls.into_iter());
        let team = sim.define_team(parent, &[0, 1]);
        bcast(&mut sim, ROOT, team, 250);
        sim.run_until_quiet();
        assert!(sim.census(LATE).stash > 0, "the root may run ahead again");
        bcast(&mut sim, LATE, team, 250);
        sim.finish();
    });
}

#[test]
fn the_peer_of_a_paused_rank_may_make_its_teams_in_any_order() {
    for stride in [CALLS - 1, 7] {
        each_paused_job(|mut sim, _, calls| {
            follow(&mut sim, (1..=CALLS).map(|nth| calls[nth * stride % CALLS]));
            sim.finish();
        });
    }
}

#[test]
fn a_team_that_is_never_made_holds_up_no_other_and_fails_once_it_cannot_be_made() {
    each_paused_job(|mut sim, parent, mut calls| {
        let skipped = calls.remove(HELD + 10);
        // The early messages stay meanwhile, and so the root stays paused.
        for call in sim.run(Team::WORLD, floats(Collective::Allreduce, 100)) {
            assert_eq!(*sim.outcome(call), Outcome::Done);
        }
        follow(&mut sim, calls.drain(HELD..));
        assert!(sim.can_wait_on(skipped));
        // The simulator's own `drop_team` would first make the children.
        let parent = sim.make_team(LATE, parent);
        sim.with_engine(LATE, |engine| engine.drop_team(parent));
        sim.drain();
        assert!(failure(&sim, skipped, ErrorKind::RankGone).contains("needs rank 1"));
    });
}

#[test]
fn the_calls_of_a_paused_rank_fail_when_its_peer_dies() {
    each_paused_job(|mut sim, _, calls| {
        sim.kill(LATE);
        sim.drain();
        for &call in &calls[HELD..] {
            let words = failure(&sim, call, ErrorKind::RankGone);
            assert!(words.ends_with("needs rank 1, which has died"), "{words}");
        }
    });
}

#[test]
fn the_calls_of_a_late_rank_end_when_the_rank_that_it_has_paused_dies() {
    each_paused_job(|mut sim, _, calls| {
        sim.kill(ROOT);
        let teams = Vec::from_iter(calls.iter().map(|&call| sim.caller(call).1));
        let own = Vec::from_iter(teams.iter().map(|&team| bcast(&mut sim, LATE, team, 250)));
        sim.drain();
        own[HELD..].iter().for_each(|&call| _ = failure(&sim, call, ErrorKind::RankGone));
        assert_eq!(sim.census(LATE).early, 0);
    });
}

#[test]
fn a_thousand_waiting_triggers_cost_a_turn_little_and_any_one_that_is_raised_runs() {
    const TEAMS: usize = 1000;
    let mut sim = Sim::new(2, Tuning::default(), Conditions::CALM, 0);
    sim.inspects = false;
    let case = floats(Collective::Allreduce, 2);
    let start = |_| {
        let team = sim.define_team(Team::WORLD, &[0, 1]);
        [sim.submit_as(0, team, case, Form::Triggered), sim.submit(1, team, case)]
    };
    let calls = Vec::from_iter((0..TEAMS).map(start));
    sim.run_until_quiet();
    assert_eq!(sim.census(0).waiting.triggers, TEAMS);
    for nth in [TEAMS - 1, 0, 501, 500] {
        sim.raise(calls[nth][0]);
        // Turns alone must find it, without the look at everything that comes before a sleep.
        for _ in 0..TEAMS / 2 {
            let before = sim.engine(0).visits();
            sim.progress(0);
            assert!(sim.engine(0).visits() - before <= MOST_IDLE_VISITS);
        }
        assert_eq!(*sim.outcome(calls[nth][0]), Outcome::Done);
    }
    let before = sim.engine(0).visits();
    let others = [0, 1].map(|rank| sim.submit(rank, Team::WORLD, case));
    sim.deliver(100);
    sim.progress(0);
    assert_eq!(*sim.outcome(others[0]), Outcome::Done);
    assert!(sim.engine(0).visits() - before <= MOST_IDLE_VISITS);
    assert_eq!(sim.census(0).waiting.triggers, TEAMS - 4);
    calls.iter().for_each(|&[call, _]| sim.raise(call));
    sim.finish();
}
