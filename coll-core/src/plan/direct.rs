//! Direct algorithms: one step, in which every rank sends straight to every other.

use super::{Builder, Position, Span};
use crate::Collective;

pub(super) fn plan(me: Position, plan: &mut Builder) {
    plan.step();
    match me.collective {
        Collective::Allreduce => {
            plan.send(me.input(0), me.others_ahead());
            plan.reduce(Span::Output(0), 0..me.size, (me.rank, me.input(0)));
        }
        Collective::Allgather => {
            let mine = if me.in_place { Span::Output(me.rank) } else { Span::Input(0) };
            plan.send(mine, me.others_ahead()).copy(mine, Span::Output(me.rank));
            collect(me, plan);
        }
        Collective::Alltoall => {
            deal(me, plan);
            plan.copy(me.input(me.rank), Span::Output(me.rank));
            collect(me, plan);
        }
        Collective::ReduceScatter => reduce_scatter(me, Span::Output(0), plan),
        other => unreachable!("there is no direct {other}"),
    }
}

/// Sends each rank its block of the input.
fn deal(me: Position, plan: &mut Builder) {
    for rank in me.others_ahead() {
        plan.send(me.input(rank), [rank]);
    }
}

/// Receives each other rank's block of the output.
pub(super) fn collect(me: Position, plan: &mut Builder) {
    for rank in me.others_behind() {
        plan.receive(Span::Output(rank), rank);
    }
}

/// Reduces this rank's block of every input.
pub(super) fn reduce_scatter(me: Position, into: Span, plan: &mut Builder) {
    deal(me, plan);
    plan.reduce(into, 0..me.size, (me.rank, me.input(me.rank)));
}
