//! Queues, windows and memory stay within their limits, and work still completes.

use coll_core::{Collective, Counters, Tuning};
use coll_tests::reference::Case;
use coll_tests::sim::{Conditions, Outcome, Sim, Team};

use crate::{fine, floats, meagre};

/// The most that a rank has stashed, if it joins only once the root has made all of `calls`.
fn stash_behind_a_root(calls: usize, count: usize) -> usize {
    let mut sim = Sim::new(2, fine(), Conditions::CALM, 0);
    let cases = || (0..calls).map(|nth| floats(Collective::Bcast, count).seed(nth as u64));
    let last = cases().map(|case| sim.submit(0, Team::WORLD, case)).collect::<Vec<_>>()[calls - 1];
    sim.settle();
    assert_eq!(*sim.outcome(last), Outcome::Pending, "the root is held back");
    assert!(sim.census(0).fragments.len() <= fine().depth);
    let stash = sim.census(1).stash;
    cases().for_each(|case| _ = sim.submit(1, Team::WORLD, case));
    sim.finish();
    stash
}

#[test]
fn a_root_that_runs_far_ahead_is_held_back_with_flat_memory() {
    let stash = stash_behind_a_root(20, 1);
    assert!((fine().window_bytes..2 * fine().window_bytes).contains(&stash), "{stash}");
    assert_eq!(stash_behind_a_root(2000, 1), stash);
}

#[test]
fn a_longer_message_takes_no_more_memory() {
    assert_eq!(stash_behind_a_root(1, 100_000), stash_behind_a_root(1, 1000));
}

#[test]
fn scratch_memory_does_not_grow_with_the_teams_calls() {
    let mut sim = Sim::new(4, Tuning { depth: 64, ..fine() }, Conditions::CALM, 0);
    let (case, calls) = (floats(Collective::Reduce, 10_000), 3);
    (0..calls).for_each(|_| _ = sim.submit(2, Team::WORLD, case));
    assert!((1..=fine().scratch_bytes).contains(&sim.census(2).scratch));
    for rank in [0, 1, 3] {
        (0..calls).for_each(|_| _ = sim.submit(rank, Team::WORLD, case));
    }
    sim.finish();
}

#[test]
fn a_quarter_of_a_million_outstanding_requests_complete_with_linear_work() {
    let work = |requests: u64| {
        let mut sim = Sim::new(2, Tuning::default(), Conditions::CALM, 0);
        sim.inspects = false;
        for rank in 0..2 {
            for nth in 0..requests {
                sim.submit(rank, Team::WORLD, floats(Collective::Allreduce, 1).seed(nth));
            }
            assert_eq!(sim.census(rank).requests as u64, requests);
        }
        sim.finish();
        sim.engine(0).backend().calls() / requests
    };
    assert!(work(1 << 18) <= 2 * work(1 << 10));
}

fn counters_after_all_collectives(tuning: Tuning, conditions: Conditions) -> Counters {
    let mut sim = Sim::new(4, tuning, conditions, 0);
    for &collective in Collective::ALL {
        sim.run(Team::WORLD, floats(collective, 100).root(3));
    }
    sim.finish();
    sim.engine(0).counters()
}

#[test]
fn fragments_park_for_one_queue_credit_or_one_slot_and_not_otherwise() {
    let roomy = Conditions { started: 100, ..Conditions::CALM };
    let parks = |conditions| counters_after_all_collectives(fine(), conditions).parks;
    assert_eq!(parks(roomy), 0);
    assert!(parks(Conditions { queue_depth: 1, ..roomy }) > 10);
    assert!(parks(Conditions { slots: 1, ..roomy }) > 10);
}

#[test]
fn credits_get_messages_of_their_own_only_when_the_window_is_small() {
    let small = counters_after_all_collectives(meagre(), Conditions::STARVED);
    assert!(small.window_stalls > 0 && small.credit_messages > 0, "{small:?}");
    let large = counters_after_all_collectives(Tuning::default(), Conditions::STARVED);
    assert_eq!((large.window_stalls, large.credit_messages), (0, 0));
}

#[test]
fn a_parked_request_that_has_posted_nothing_is_not_complete() {
    let mut sim = Sim::new(2, fine(), Conditions { slots: 1, ..Conditions::CALM }, 0);
    let signal = Case::new(Collective::FanOut);
    let [first, second] = [(); 2].map(|()| sim.submit(0, Team::WORLD, signal));
    sim.set_asleep(1, true);
    sim.settle();
    assert_eq!([sim.outcome(first), sim.outcome(second)], [&Outcome::Done, &Outcome::Pending]);
    assert_eq!(sim.engine(0).counters().parks, 1);
    (0..2).for_each(|_| _ = sim.submit(1, Team::WORLD, signal));
    sim.finish();
}

#[test]
fn a_copied_send_is_complete_before_its_report_and_a_lent_one_is_not() {
    let copies = Conditions { started: 100, ..Conditions::CALM };
    for (conditions, outcome) in
        [(copies, Outcome::Done), (Conditions::ZERO_COPY, Outcome::Pending)]
    {
        let mut sim = Sim::new(2, fine(), Conditions { refused: 0, ..conditions }, 0);
        let call = sim.submit(0, Team::WORLD, floats(Collective::Bcast, 1));
        assert_eq!(*sim.outcome(call), outcome);
        sim.drop_handle(call);
        assert_eq!(sim.census(0).requests, 1, "the backend has yet to report");
        sim.submit(1, Team::WORLD, floats(Collective::Bcast, 1));
        sim.finish();
    }
}
