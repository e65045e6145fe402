//! Ring algorithms: in each of n−1 steps, a rank hands one block to the next. A block's reduction
//! starts at the rank after its owner, so the operator must be commutative.

use super::{Builder, Operand, Position, Span};
use crate::Collective;

pub(super) fn plan(me: Position, plan: &mut Builder) {
    match me.collective {
        Collective::Allreduce => {
            reduce_scatter(me, Span::output, me.home(), plan);
            allgather(me, plan);
        }
        Collective::ReduceScatter => {
            // Two slots in turn, so that one can be filled while the other is being sent.
            let partial =
                |block| Span::output(0).in_scratch((me.rank + me.size - block) % me.size % 2);
            reduce_scatter(me, partial, me.share(), plan);
        }
        _ => allgather(me, plan.step().copy(me.own(), me.home())),
    }
}

fn reduce_scatter(me: Position, partial: impl Fn(usize) -> Span, result: Span, plan: &mut Builder) {
    let mut passed = me.input(me.behind(1));
    for distance in 2..=me.size {
        let block = me.behind(distance);
        let sum = if block == me.rank { result } else { partial(block) };
        plan.step().send(passed, [me.ahead(1)]);
        plan.reduce(sum, [Operand::peer(me.behind(1)), Operand::Local(me.input(block))]);
        passed = sum;
    }
    plan.step().copy(passed, result);
}

fn allgather(me: Position, plan: &mut Builder) {
    for distance in 1..me.size {
        plan.step().send(Span::output(me.behind(distance - 1)), [me.ahead(1)]);
        plan.receive(Span::output(me.behind(distance)), me.behind(1));
    }
}
