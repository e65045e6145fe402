//! Ranks that abort, die or leave.

use coll_core::{Backend, Collective, ErrorKind};
use coll_tests::reference::Case;
use coll_tests::sim::{Conditions, Outcome, Sim, Team};

use crate::{each_job, failure, fine, floats};

#[test]
fn an_abort_fails_the_pending_and_later_calls_of_its_team_alone() {
    each_job(4, |mut sim| {
        let other = sim.define_team(Team::WORLD, &[3, 2, 1, 0]);
        let mut calls = Vec::new();
        for rank in [0, 1, 3, 0, 1, 3] {
            calls.push(sim.submit(rank, Team::WORLD, floats(Collective::Alltoall, 50)));
            (0..10).for_each(|_| sim.stir());
        }
        sim.abort(2, Team::WORLD, "no input");
        sim.settle();
        sim.abort(1, Team::WORLD, "a later cause");
        calls.extend(sim.run(Team::WORLD, floats(Collective::Bcast, 0)));
        for call in calls {
            let error = failure(&sim, call, ErrorKind::Aborted);
            assert_eq!(error, "rank 2 aborted team \"world\": no input");
        }
        for call in sim.run(other, floats(Collective::Allreduce, 50)) {
            assert_eq!(*sim.outcome(call), Outcome::Done);
        }
        sim.drain();
    });
}

#[test]
fn a_failed_call_has_taken_back_the_buffer_that_it_lent() {
    let mut sim = Sim::new(2, fine(), Conditions::ZERO_COPY, 0);
    let call = sim.submit(0, Team::WORLD, floats(Collective::Bcast, 100));
    sim.run_until_quiet();
    assert!(sim.engine(0).backend().borrowing().loans > 0);
    sim.abort(0, Team::WORLD, "enough");
    failure(&sim, call, ErrorKind::Aborted);
    assert_eq!(sim.engine(0).backend().borrowing().loans, 0);
    let late = sim.submit(1, Team::WORLD, floats(Collective::Bcast, 100));
    sim.drain();
    failure(&sim, late, ErrorKind::Aborted);
}

#[test]
fn a_death_fails_every_call_that_needs_the_rank_and_names_it() {
    for collective in [Collective::Barrier, Collective::Allreduce, Collective::Alltoall] {
        each_job(5, |mut sim| {
            let survivors = sim.define_team(Team::WORLD, &[0, 1, 2, 4]);
            let case = floats(collective, 60);
            let before = [0, 1].map(|rank| sim.submit(rank, Team::WORLD, case));
            sim.kill(3);
            (0..40).for_each(|_| sim.stir());
            let after = [2, 4].map(|rank| sim.submit(rank, Team::WORLD, case));
            for call in sim.run(survivors, case) {
                assert_eq!(*sim.outcome(call), Outcome::Done);
            }
            for call in before.into_iter().chain(after) {
                let error = failure(&sim, call, ErrorKind::RankGone);
                assert_eq!(error, "collective 1 of team \"world\" needs rank 3, which has died");
            }
            sim.drain();
        });
    }
}

#[test]
fn a_rank_that_finishes_and_exits_at_once_is_no_error() {
    for &collective in Collective::ALL {
        each_job(4, |mut sim| {
            let case = floats(collective, 70).root(1);
            let calls = [0, 1, 2, 3].map(|rank| sim.submit(rank, Team::WORLD, case));
            let mut running = vec![0, 1, 2, 3];
            for _ in 0..1_000_000 {
                sim.stir();
                let ended: Vec<_> =
                    running.extract_if(.., |rank| !sim.can_wait_on(calls[*rank])).collect();
                ended.into_iter().for_each(|rank| sim.kill(rank));
                if running.is_empty() {
                    break;
                }
            }
            for call in calls {
                assert_eq!(*sim.outcome(call), Outcome::Done, "{collective}");
            }
        });
    }
}

#[test]
fn ranks_that_finish_and_exit_before_another_has_begun_are_no_error() {
    let variants = Collective::ALL.iter().flat_map(|&it| [(it, true), (it, false)]);
    for (collective, has_made_the_team) in variants {
        for (late, count, seed) in
            [(0, 0, 0), (0, 3, 1), (1, 0, 2), (1, 3, 3), (2, 3, 4), (4, 3, 5)]
        {
            let mut sim = Sim::new(5, fine(), Conditions::CALM, seed);
            // The late rank makes it only at its call.
            let team = sim.define_team(Team::WORLD, &[0, 1, 2, 3, 4]);
            let case = floats(collective, count).root(1);
            let early: Vec<_> = (0..5).filter(|&rank| rank != late).collect();
            let team = if has_made_the_team { Team::WORLD } else { team };
            let calls = early.iter().map(|&rank| (rank, sim.submit(rank, team, case)));
            let calls: Vec<_> = calls.collect();
            sim.settle();
            for (rank, call) in calls {
                if *sim.outcome(call) == Outcome::Done {
                    sim.kill(rank);
                }
            }
            sim.settle();
            sim.submit(late, team, case);
            sim.settle();
            for call in sim.calls() {
                assert_eq!(*sim.outcome(call), Outcome::Done, "{case:?}, with rank {late} late");
            }
        }
    }
}

#[test]
fn a_root_learns_of_a_death_that_only_an_absent_rank_would_come_upon() {
    for victim in 1..8 {
        let mut sim = Sim::new(8, fine(), Conditions::CALM, 0);
        let case = floats(Collective::Bcast, 1);
        sim.run(Team::WORLD, case);
        sim.kill(victim);
        sim.settle();
        let call = sim.submit(0, Team::WORLD, case);
        let error = failure(&sim, call, ErrorKind::RankGone);
        assert_eq!(
            error,
            format!("collective 2 of team \"world\" needs rank {victim}, which has died")
        );
    }
}

/// Rank 0 alone makes a call in the team of all that `team` gives, and then another rank dies.
fn a_lone_caller_learns_of_a_death(team: impl Fn(&mut Sim) -> Team) {
    for collective in [Collective::Barrier, Collective::Allreduce, Collective::Allgather] {
        for victim in 1..8 {
            let mut sim = Sim::new(8, fine(), Conditions::CALM, 0);
            let team = team(&mut sim);
            let call = sim.submit(0, team, floats(collective, 1));
            sim.settle();
            sim.kill(victim);
            sim.settle();
            assert!(failure(&sim, call, ErrorKind::RankGone).contains(&format!("rank {victim},")));
        }
    }
}

#[test]
fn a_rank_that_waits_for_a_slow_one_learns_of_a_death_elsewhere() {
    a_lone_caller_learns_of_a_death(|_| Team::WORLD);
}

/// As when survivors disagree on who has died.
#[test]
fn a_rank_learns_of_a_death_though_no_other_member_makes_the_team() {
    a_lone_caller_learns_of_a_death(|sim| sim.define_team(Team::WORLD, &[0, 1, 2, 3, 4, 5, 6, 7]));
}

#[test]
fn a_call_in_a_team_that_another_member_has_dropped_fails() {
    for root in [0, 1] {
        each_job(2, |mut sim| {
            let team = sim.define_team(Team::WORLD, &[0, 1]);
            sim.drop_team(1, team);
            sim.submit(0, team, floats(Collective::Bcast, 4).root(root));
            sim.drain();
            let later = sim.submit(0, team, Case::new(Collective::Barrier));
            let error = failure(&sim, later, ErrorKind::RankGone);
            assert!(error.ends_with("needs rank 1, which has left the team"), "{error}");
        });
    }
}

#[test]
fn a_transfer_that_fails_with_no_other_cause_is_a_transport_error() {
    for seed in 0..20 {
        let mut sim = Sim::new(2, fine(), Conditions::ZERO_COPY, seed);
        let case = floats(Collective::Bcast, 1);
        let lender = sim.submit(0, Team::WORLD, case);
        sim.run_until_quiet();
        let (tag, _) = sim.census(0).fragments[0];
        sim.engine(0).backend().cancel(tag);
        let borrower = sim.submit(1, Team::WORLD, case);
        sim.drain();
        for call in [lender, borrower] {
            assert!(failure(&sim, call, ErrorKind::Transport).contains("a transfer of rank"));
        }
    }
}
