//! Large reductions: each rank reduces one part of the vector, then hands that to whoever needs
//! it. Two steps, in which a rank sends at most 2(n−1)/n of the vector.

use super::direct::{collect, reduce_scatter};
use super::{Builder, Position, Span};
use crate::Collective;

pub(super) fn plan(me: Position, plan: &mut Builder) {
    let for_all = me.collective == Collective::Allreduce;
    if for_all || me.rank == me.root {
        reduce_scatter(me, Span::Output(me.rank), plan.step());
        plan.step().send(Span::Output(me.rank), me.others_ahead().filter(|_| for_all));
        collect(me, plan);
    } else {
        reduce_scatter(me, Span::Scratch(me.rank), plan.step());
        plan.step().send(Span::Scratch(me.rank), [me.root]);
    }
}
