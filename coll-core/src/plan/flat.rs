//! Flat algorithms for collectives with a block for each rank: one step, in which each block goes
//! straight to where it belongs. They suit blocks of any lengths.

use super::{Builder, Position, Span};
use crate::Collective::*;

pub(super) fn plan(me: Position, plan: &mut Builder) {
    plan.step();
    match me.collective {
        Gather | Gatherv if me.rank == me.root => collect(me, plan.copy(me.own(), me.home())),
        Gather | Gatherv => _ = plan.send(me.input(0), [me.root]),
        Scatter | Scatterv if me.rank == me.root => {
            deal(me, plan);
            plan.copy(me.input(me.rank), me.share());
        }
        Scatter | Scatterv => _ = plan.receive(Span::output(0), me.root),
        Allgather | Allgatherv => {
            collect(me, plan.send(me.own(), me.others_ahead()).copy(me.own(), me.home()));
        }
        Alltoall | Alltoallv => {
            deal(me, plan);
            collect(me, plan.copy(me.input(me.rank), me.home()));
        }
        ReduceScatter | ReduceScatterv => reduce_scatter(me, me.share(), plan),
        other => unreachable!("{other} has no block for each rank"),
    }
}

/// Sends each rank its block of the input.
pub(super) fn deal(me: Position, plan: &mut Builder) {
    for rank in me.others_ahead() {
        plan.send(me.input(rank), [rank]);
    }
}

/// Receives each other rank's block of the output.
pub(super) fn collect(me: Position, plan: &mut Builder) {
    for rank in me.others_behind() {
        plan.receive(Span::output(rank), rank);
    }
}

/// Reduces this rank's block of every input.
pub(super) fn reduce_scatter(me: Position, into: Span, plan: &mut Builder) {
    deal(me, plan);
    plan.reduce(into, (0..me.size).map(|rank| me.operand(rank, me.input(me.rank))));
}
