//! Allreduce by recursive halving and doubling, in the canonical order.
//!
//! One level of the canonical tree has a power of two of nodes, of one or two ranks each. Their
//! first ranks do the work. Going up, partners divide what they hold, and each reduces one half.
//! Going down, they exchange their halves of the result.

use super::{Builder, Position, Span, canon};

pub(super) fn plan(me: Position, plan: &mut Builder) {
    let levels = me.size.ilog2() as usize;
    let groups = canon::children(0..me.size, 1 << levels);
    let place = groups.partition_point(|group| group.end <= me.rank);
    let (group, mut held) = (groups[place].clone(), 0..groups.len());
    let whole = Span::output(0).run(held.len());
    if me.rank != group.start {
        plan.step().send(me.input(0).run(held.len()), [group.start]);
        plan.skip(2 * levels).step().receive(whole, group.start);
        return;
    }
    let mut sums = me.input(0);
    plan.step();
    if group.len() > 1 || me.size == 1 {
        plan.reduce(whole, group.clone().map(|rank| me.operand(rank, sums.run(held.len()))));
        sums = Span::output(0);
    }
    let mut way_down = Vec::new();
    for level in 0..levels {
        let (partner, half) = (groups[place ^ 1 << level].start, held.len() / 2);
        let (lower, upper) = (held.start, held.start + half);
        let (kept, given) = if me.rank < partner { (lower, upper) } else { (upper, lower) };
        let pair = [me.rank.min(partner), me.rank.max(partner)];
        let operands = pair.map(|rank| me.operand(rank, sums.at(kept).run(half)));
        plan.step().send(sums.at(given).run(half), [partner]);
        plan.reduce(Span::output(kept).run(half), operands);
        way_down.push((partner, Span::output(kept).run(half), Span::output(given).run(half)));
        (held, sums) = (kept..kept + half, Span::output(0));
    }
    for (partner, kept, given) in way_down.into_iter().rev() {
        plan.step().send(kept, [partner]).receive(given, partner);
    }
    plan.step().send(whole, group.skip(1));
}
