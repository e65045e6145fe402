//! Alltoall by pairwise exchange: in step s, the ranks whose numbers add up to s swap blocks. No
//! rank hears from two at once, and it works in place, for any team size.

use super::{Builder, Position, Span};

pub(super) fn plan(me: Position, plan: &mut Builder) {
    for sum in 0..me.size {
        let partner = (sum + me.size - me.rank) % me.size;
        let (block, place) = (me.input(partner), Span::output(partner));
        if partner == me.rank {
            plan.step().copy(block, place);
        } else {
            plan.step().send(block, [partner]).receive(place, partner);
        }
    }
}
