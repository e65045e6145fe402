//! The dissemination barrier: ⌈log n⌉ steps to the base of its radix, for any team size.

use super::{Builder, Position, Span};

pub(super) fn plan(me: Position, plan: &mut Builder) {
    let radix = me.method.radix;
    let mut reach = 1;
    while reach < me.size {
        let distances = (reach..me.size).step_by(reach).take(radix - 1);
        plan.step().send(Span::SIGNAL, distances.clone().map(|distance| me.ahead(distance)));
        for distance in distances {
            plan.receive(Span::SIGNAL, me.behind(distance));
        }
        reach *= radix;
    }
}
