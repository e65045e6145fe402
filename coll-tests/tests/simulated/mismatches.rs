//! Ranks that make different calls get an error that names both, and never a hang.

use coll_core::{Collective, Datatype, ErrorKind, Link, Operator};
use coll_tests::reference::Case;
use coll_tests::sim::{CallId, Outcome, Sim, Team};

use crate::{each_job, failure, floats};

fn submit_each(sim: &mut Sim, cases: &[Case]) -> Vec<CallId> {
    let submit = |(rank, &case)| {
        sim.stir();
        sim.submit(rank, Team::WORLD, case)
    };
    cases.iter().enumerate().map(submit).collect()
}

/// Closes the world, which must fail everywhere, and gives each rank's error.
fn fail_to_close(sim: &mut Sim) -> Vec<String> {
    let closes: Vec<_> = (0..sim.ranks()).map(|rank| sim.submit_close(rank, Team::WORLD)).collect();
    sim.drain();
    closes.into_iter().map(|close| failure(sim, close, ErrorKind::Mismatch)).collect()
}

/// One rank makes the `odd` call. All must learn of it with no further call, in these words.
fn is_found(usual: Case, odd: Case, words: [&str; 2]) {
    for ranks in [2, 3, 6] {
        for odd_rank in [0, ranks - 1] {
            each_job(ranks, |mut sim| {
                sim.run(Team::WORLD, Case::new(Collective::Barrier));
                let mut cases = vec![usual; ranks];
                cases[odd_rank] = odd;
                submit_each(&mut sim, &cases);
                sim.drain();
                for rank in 0..ranks {
                    let later = sim.submit(rank, Team::WORLD, usual);
                    let error = failure(&sim, later, ErrorKind::Mismatch);
                    let [usual, odd] = words;
                    assert!(error.starts_with("collective 2 of team \"world\" differs"), "{error}");
                    assert!(error.contains(&format!("rank {odd_rank} called {odd}")), "{error}");
                    assert!(error.contains(&format!("called {usual}")), "{error}");
                }
            });
        }
    }
}

#[test]
fn another_collective_is_a_mismatch() {
    let (usual, odd) = (floats(Collective::Allreduce, 4), floats(Collective::Allgather, 4));
    is_found(usual, odd, ["allreduce(4 × f32, sum)", "allgather(16 bytes)"]);
    is_found(odd, Case::new(Collective::Barrier), ["allgather(16 bytes)", "barrier"]);
}

#[test]
fn another_count_is_a_mismatch() {
    let [small, large] = [4, 400].map(|count| floats(Collective::Allreduce, count));
    is_found(small, large, ["allreduce(4 × f32, sum)", "allreduce(400 × f32, sum)"]);
    let [short, long] = [40, 41].map(|count| floats(Collective::Bcast, count));
    is_found(long, short, ["bcast(164 bytes, root 0)", "bcast(160 bytes, root 0)"]);
}

#[test]
fn a_count_of_zero_on_one_rank_is_a_mismatch() {
    let [none, some] = [0, 4].map(|count| floats(Collective::Allreduce, count));
    is_found(some, none, ["allreduce(4 × f32, sum)", "allreduce(0 × f32, sum)"]);
    let [none, some] = [0, 4].map(|count| floats(Collective::Bcast, count));
    is_found(some, none, ["bcast(16 bytes, root 0)", "bcast(0 bytes, root 0)"]);
}

#[test]
fn another_root_is_a_mismatch() {
    let usual = floats(Collective::Reduce, 4);
    let words = ["reduce(4 × f32, sum, root 0)", "reduce(4 × f32, sum, root 1)"];
    is_found(usual, usual.root(1), words);
}

#[test]
fn another_type_of_the_same_size_is_a_mismatch() {
    let usual = floats(Collective::ReduceScatter, 4);
    let words = ["reduce-scatter(4 × f32, sum)", "reduce-scatter(4 × i32, sum)"];
    is_found(usual, usual.elements(4, Datatype::I32), words);
}

#[test]
fn another_operator_is_a_mismatch() {
    let usual = floats(Collective::Allreduce, 4);
    let words = ["allreduce(4 × f32, sum)", "allreduce(4 × f32, max)"];
    is_found(usual, usual.operator(Operator::Max), words);
}

#[test]
fn ranks_that_all_wait_find_out_by_asking_each_other() {
    each_job(3, |mut sim| {
        let cases = [1, 2, 0].map(|root| floats(Collective::Bcast, 4).root(root));
        let calls = submit_each(&mut sim, &cases);
        sim.run_until_quiet();
        assert!(calls.iter().all(|&call| sim.can_wait_on(call)), "no message can show it");
        sim.drain();
        calls.into_iter().for_each(|call| drop(failure(&sim, call, ErrorKind::Mismatch)));
    });
}

#[test]
fn ranks_that_all_send_find_out_from_the_messages_that_nobody_takes() {
    for count in [1, 4000] {
        each_job(3, |mut sim| {
            let cases = [0, 1, 2].map(|root| floats(Collective::Bcast, count).root(root));
            submit_each(&mut sim, &cases);
            sim.run_until_quiet();
            for rank in 0..3 {
                let later = sim.submit(rank, Team::WORLD, Case::new(Collective::Barrier));
                assert!(failure(&sim, later, ErrorKind::Mismatch).starts_with("collective 1 "));
            }
            sim.drain();
        });
    }
}

#[test]
fn a_mismatch_that_sends_nothing_is_found_at_close() {
    each_job(3, |mut sim| {
        let (usual, odd) = (floats(Collective::Allreduce, 0), floats(Collective::Bcast, 0));
        let calls = submit_each(&mut sim, &[usual, odd, usual]);
        let barriers = sim.run(Team::WORLD, Case::new(Collective::Barrier));
        assert!(calls.iter().chain(&barriers).all(|&call| *sim.outcome(call) == Outcome::Done));
        for error in fail_to_close(&mut sim) {
            assert!(error.contains("is closed after different calls"), "{error}");
        }
    });
}

#[test]
fn a_call_that_one_rank_leaves_out_is_found_at_close() {
    each_job(3, |mut sim| {
        for rank in [0, 1] {
            sim.submit(rank, Team::WORLD, floats(Collective::Bcast, 4));
        }
        for error in fail_to_close(&mut sim) {
            assert!(error.contains("rank 2 called close"), "{error}");
        }
    });
}

#[test]
fn a_mismatch_older_than_the_history_is_still_an_error() {
    each_job(2, |mut sim| {
        (0..300).for_each(|_| _ = sim.submit(0, Team::WORLD, floats(Collective::Bcast, 0)));
        sim.submit(1, Team::WORLD, floats(Collective::Bcast, 4).root(1));
        sim.drain();
        for error in fail_to_close(&mut sim) {
            assert!(error.contains("more than 256 calls ago"), "{error}");
        }
    });
}

#[test]
fn waiting_for_a_call_older_than_the_history_is_an_error_too() {
    each_job(2, |mut sim| {
        (0..300).for_each(|_| _ = sim.submit(0, Team::WORLD, floats(Collective::Bcast, 0)));
        let call = sim.submit(1, Team::WORLD, floats(Collective::Bcast, 4));
        sim.submit_close(0, Team::WORLD);
        sim.drain();
        failure(&sim, call, ErrorKind::Mismatch);
    });
}

#[test]
fn what_a_collective_ignores_may_differ() {
    each_job(2, |mut sim| {
        let barrier = Case::new(Collective::Barrier);
        submit_each(&mut sim, &[barrier, barrier.root(1).elements(3, Datatype::I8)]);
        let gather = floats(Collective::Allgather, 9);
        submit_each(&mut sim, &[gather, gather.root(1).operator(Operator::Max).in_place(!0)]);
        (0..2).for_each(|rank| _ = sim.submit_close(rank, Team::WORLD));
        sim.finish();
    });
}

#[test]
fn a_question_that_overtakes_a_slow_message_is_no_mismatch() {
    each_job(2, |mut sim| {
        let cases = || (0..300).map(|nth| floats(Collective::Bcast, usize::from(nth == 0)));
        cases().for_each(|case| _ = sim.submit(1, Team::WORLD, case));
        sim.engine(1).report_stalls();
        let (_, question) = sim.engine(1).take_notices().pop().expect("rank 1 waits");
        cases().for_each(|case| _ = sim.submit(0, Team::WORLD, case));
        sim.run_until_quiet();
        sim.with_engine(0, |engine| engine.hear(Link(1), question));
        sim.run(Team::WORLD, Case::new(Collective::Barrier));
        sim.finish();
    });
}

#[test]
fn a_rank_that_has_dropped_the_team_still_tells_of_a_mismatch_older_than_the_history() {
    for (root, drops_first) in [(0, true), (1, true), (1, false)] {
        each_job(2, |mut sim| {
            let team = sim.define_team(Team::WORLD, &[0, 1]);
            let wrong = |sim: &mut Sim| {
                sim.submit(1, team, floats(Collective::Bcast, 400).root(root));
                sim.run_until_quiet();
            };
            if !drops_first {
                wrong(&mut sim);
            }
            (0..300).for_each(|_| _ = sim.submit(0, team, floats(Collective::Bcast, 0)));
            sim.drop_team(0, team);
            if drops_first {
                wrong(&mut sim);
            }
            sim.drain();
            let later = sim.submit(1, team, Case::new(Collective::Barrier));
            assert!(failure(&sim, later, ErrorKind::Mismatch).contains("more than 256 calls ago"));
        });
    }
}
