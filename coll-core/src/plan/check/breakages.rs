//! Plans that are broken on purpose, to show that the checker finds each kind of fault.

use super::Case;
use crate::Collective::*;
use crate::plan::Algorithm::*;
use crate::plan::Hosts;
use crate::plan::{Algorithm, Method, Operand, Order, Plan, Span, Stages, Task};

fn case(collective: crate::Collective, algorithm: Algorithm, size: usize) -> Case<'static> {
    Case::new(collective, Method::new(algorithm, 2), size)
}

/// The case is right as it is, and once `spoil` has had its plans the checker says `complaint`.
#[track_caller]
fn finds(complaint: &str, case: Case, spoil: impl FnOnce(&mut [Plan])) {
    let mut plans = case.plans();
    assert_eq!(case.check(&plans), Ok(()));
    spoil(&mut plans);
    let fault = case.check(&plans).expect_err("the checker missed it");
    assert!(fault.contains(complaint), "{fault}");
}

#[test]
fn a_send_or_a_receive_without_its_partner_is_found() {
    finds("rank 0 waits for ever", case(Bcast, Tree, 2), |plans| plans[1].tasks.clear());
    finds("rank 1 waits for ever", case(Bcast, Tree, 2), |plans| plans[0].tasks.clear());
    finds("nothing receives", case(FanOut, Tree, 2), |plans| {
        plans[0].tasks.truncate(1);
        plans[1].tasks.clear();
    });
}

#[test]
fn a_deadlock_that_room_in_the_backend_would_hide_is_found() {
    finds("waits for ever at Some(Settle)", case(Alltoall, Flat, 2), |plans| {
        plans.iter_mut().for_each(|plan| plan.tasks.insert(1, Task::Settle));
    });
}

#[test]
fn overwriting_what_is_lent_is_found() {
    let in_place = Case { in_place: u64::MAX, ..case(Allreduce, Doubling, 2) };
    finds("overwrites what the backend may have", in_place, |plans| {
        plans[0].tasks.retain(|task| *task != Task::Settle);
    });
}

#[test]
fn passing_on_what_has_not_arrived_is_found() {
    finds("may still be on its way", case(Bcast, Chain, 3), |plans| _ = plans[1].tasks.remove(1));
}

#[test]
fn a_contribution_that_counts_twice_is_found() {
    // The root's second reduction takes its own input again, and not what it has so far.
    finds("made of the ranks [0, 2, 3]", case(Reduce, Tree, 4), |plans| {
        plans[0].operands[2] = Operand::Local(Span::input(0));
    });
    finds("made of the ranks [0, 0, 1]", case(Reduce, Tree, 2), |plans| {
        plans[0].operands.push(Operand::Local(Span::input(0)));
        plans[0].tasks[1] = Task::Reduce { operands: 0..3, step: 1, into: Span::output(0) };
    });
}

#[test]
fn an_order_that_the_operator_does_not_allow_is_found() {
    finds("out of order", case(Reduce, Tree, 2), |plans| plans[0].operands.swap(0, 1));
    let free = Case { order: Order::Any, ..case(Allreduce, Doubling, 2) };
    finds("other bits", free, |plans| plans[1].operands.swap(0, 1));
    let verdict = |case: Case, order| Case { order, ..case }.check(&case.plans()).unwrap_err();
    assert!(verdict(case(Allreduce, Ring, 3), Order::ByRank).contains("out of order"));
    assert!(verdict(case(Scan, Chain, 4), Order::Canonical).contains("not canonical"));

    let by_host = |placement: [u32; 4], order| {
        let hosts = Hosts::new(placement.into_iter());
        let stages = Some(Stages { hosts: 2, stripes: 1, radix: 2 });
        let method = Method { stages, ..Method::new(Doubling, 2) };
        verdict(Case { hosts: Some(&hosts), ..Case::new(Allreduce, method, 4) }, order)
    };
    assert!(by_host([0, 1, 0, 1], Order::ByRank).contains("out of order"));
    assert!(by_host([0, 1, 1, 1], Order::Canonical).contains("not canonical"));
}

#[test]
fn a_block_in_the_wrong_place_is_found() {
    finds("block 1 of rank 0 is wrong", case(Gather, Flat, 3), |plans| {
        for task in &mut plans[0].tasks {
            if let Task::Receive { into, .. } = task {
                *into = into.at(3 - into.first as usize);
            }
        }
    });
}

#[test]
fn a_barrier_that_is_a_round_short_is_found() {
    finds("leaves early", case(Barrier, Dissemination, 5), |plans| {
        plans.iter_mut().for_each(|plan| plan.tasks.truncate(6));
    });
}
