//! Bruck's algorithms for small blocks: ⌈log₂ n⌉ messages of up to n/2 blocks, for any team size.
//! The blocks lie in scratch memory, in the order of their distance from this rank.

use std::iter;

use super::{Builder, Position, Span};
use crate::Collective;

pub(super) fn plan(me: Position, plan: &mut Builder) {
    match me.collective {
        Collective::Allgather => allgather(me, plan),
        _ => alltoall(me, plan),
    }
}

pub(super) fn distances(ranks: usize) -> impl Iterator<Item = usize> {
    iter::successors(Some(1), |distance| Some(distance * 2)).take_while(move |&far| far < ranks)
}

pub(super) fn slot(nth: usize) -> Span {
    Span::output(0).in_scratch(nth)
}

fn allgather(me: Position, plan: &mut Builder) {
    plan.step().copy(me.own(), slot(0));
    for distance in distances(me.size) {
        let count = distance.min(me.size - distance);
        plan.step().send(slot(0).run(count), [me.behind(distance)]);
        plan.receive(slot(distance).run(count), me.ahead(distance));
    }
    plan.step();
    (0..me.size).for_each(|nth| _ = plan.copy(slot(nth), Span::output(me.ahead(nth))));
}

/// A block makes one hop for each bit of the distance that it has to go.
fn alltoall(me: Position, plan: &mut Builder) {
    let (outgoing, incoming) = (me.size, me.size + me.size / 2);
    plan.step();
    (0..me.size).for_each(|nth| _ = plan.copy(me.input(me.ahead(nth)), slot(nth)));
    for distance in distances(me.size) {
        let movers = || (0..me.size).filter(|nth| nth & distance != 0).enumerate();
        let count = movers().count();
        plan.step();
        movers().for_each(|(seat, nth)| _ = plan.copy(slot(nth), slot(outgoing + seat)));
        plan.step().send(slot(outgoing).run(count), [me.ahead(distance)]);
        plan.receive(slot(incoming).run(count), me.behind(distance)).step();
        movers().for_each(|(seat, nth)| _ = plan.copy(slot(incoming + seat), slot(nth)));
    }
    plan.step();
    (0..me.size).for_each(|nth| _ = plan.copy(slot(nth), Span::output(me.behind(nth))));
}
