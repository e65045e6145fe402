//! Large vectors in two steps: each rank comes by one part of the result, then hands that to
//! whoever needs it. A rank sends at most 2(n−1)/n of the vector.

use super::flat::{collect, deal, reduce_scatter};
use super::{Builder, Position};
use crate::Collective;

pub(super) fn plan(me: Position, plan: &mut Builder) {
    let is_root = me.rank == me.root;
    match me.collective {
        Collective::Bcast if is_root => {
            deal(me, plan.step());
            plan.step().send(me.home(), me.others_ahead());
        }
        Collective::Bcast => {
            plan.step().receive(me.home(), me.root);
            plan.step().send(me.home(), me.others_ahead().filter(|&rank| rank != me.root));
            collect(me, plan);
        }
        Collective::Reduce if is_root => {
            reduce_scatter(me, me.home(), plan.step());
            collect(me, plan.step());
        }
        Collective::Reduce => {
            let part = me.home().in_scratch(0);
            reduce_scatter(me, part, plan.step());
            plan.step().send(part, [me.root]);
        }
        _ => {
            reduce_scatter(me, me.home(), plan.step());
            collect(me, plan.step().send(me.home(), me.others_ahead()));
        }
    }
}
