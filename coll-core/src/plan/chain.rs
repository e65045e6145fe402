//! Chains: each rank hears from the one before it and tells the next. A fragment takes n−1 steps,
//! but all links carry fragments at once.

use super::{Builder, Operand, Position, Span};
use crate::Collective;

pub(super) fn plan(me: Position, plan: &mut Builder) {
    let place = (me.rank + me.size - me.root) % me.size;
    let (before, next) = (me.behind(1), (place + 1 < me.size).then(|| me.ahead(1)));
    let (input, output) = (me.input(0), Span::output(0));
    // A rank has two steps to itself. Its first is the last of the rank before it.
    plan.skip(2 * place).step();
    let passed = match (me.collective, place) {
        (Collective::Bcast | Collective::Exscan, 0) => {
            plan.step();
            input
        }
        (Collective::Bcast, _) => {
            plan.receive(output, before).step();
            output
        }
        (Collective::Scan, _) => {
            let prefix = (place > 0).then(|| Operand::peer(before));
            plan.reduce(output, prefix.into_iter().chain([Operand::Local(input)])).step();
            output
        }
        _ => {
            let (prefix, sum) = (output.in_scratch(0), output.in_scratch(1));
            plan.receive(prefix, before).step();
            if next.is_some() {
                plan.reduce(sum, [prefix, input].map(Operand::Local));
            }
            plan.step().copy(prefix, output).send(sum, next);
            return;
        }
    };
    plan.step().send(passed, next);
}
