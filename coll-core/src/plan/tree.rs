//! Tree algorithms, over the canonical tree of a reduction.
//!
//! A node is a range of ranks, and its leader is the root if that is in it, else its first rank.
//! A radix of 2^k takes k levels of the binary tree in one step, and one as large as the team
//! makes the tree flat.

use std::ops::Range;

use super::{Builder, Position, Span};
use crate::Collective;
use crate::reduce::left_len;

/// A node that holds this rank.
struct Node {
    leader: usize,
    /// The leaders of its children, in order.
    children: Vec<usize>,
}

pub(super) fn plan(me: Position, radix: usize, plan: &mut Builder) {
    let path = path(me, radix);
    let output = Span::Output(0);
    match me.collective {
        Collective::FanIn => fan_in(me, &path, plan),
        Collective::FanOut => fan_out(me, &path, Span::Signal, plan),
        Collective::Barrier => {
            fan_in(me, &path, plan);
            fan_out(me, &path, Span::Signal, plan);
        }
        Collective::Bcast => fan_out(me, &path, output, plan),
        Collective::Reduce if me.rank == me.root => reduce(me, &path, output, plan),
        Collective::Reduce => reduce(me, &path, Span::Scratch(0), plan),
        Collective::Allreduce => {
            reduce(me, &path, output, plan);
            fan_out(me, &path, output, plan);
        }
        other => unreachable!("there is no tree for {other}"),
    }
}

fn fan_in(me: Position, path: &[Node], plan: &mut Builder) {
    for node in path.iter().rev() {
        plan.step();
        if node.leader == me.rank {
            for child in node.followers() {
                plan.receive(Span::Signal, child);
            }
        } else if node.children.contains(&me.rank) {
            plan.send(Span::Signal, [node.leader]);
        }
    }
}

fn fan_out(me: Position, path: &[Node], block: Span, plan: &mut Builder) {
    for node in path {
        plan.step();
        if node.leader == me.rank {
            plan.send(block, node.followers());
        } else if node.children.contains(&me.rank) {
            plan.receive(block, node.leader);
        }
    }
}

/// Leaders keep their partial results in `sum`, where the root's ends up complete.
fn reduce(me: Position, path: &[Node], sum: Span, plan: &mut Builder) {
    let mut mine = me.input(0);
    for node in path.iter().rev() {
        plan.step();
        if node.leader != me.rank {
            plan.send(mine, node.children.contains(&me.rank).then_some(node.leader));
        } else if node.children.len() > 1 || me.size == 1 {
            plan.reduce(sum, node.children.iter().copied(), (me.rank, mine));
            mine = sum;
        }
    }
}

impl Node {
    fn followers(&self) -> impl Iterator<Item = usize> {
        self.children.iter().copied().filter(|&child| child != self.leader)
    }
}

/// The nodes from the top down to this rank. The list is equally long on every rank.
fn path(me: Position, radix: usize) -> Vec<Node> {
    let leader = |node: &Range<usize>| if node.contains(&me.root) { me.root } else { node.start };
    let levels = me.size.next_power_of_two().ilog2().div_ceil(radix.ilog2()).max(1);
    let mut node = 0..me.size;
    let descend = |_| {
        let children = children(node.clone(), radix);
        let above = Node { leader: leader(&node), children: children.iter().map(leader).collect() };
        node = children.into_iter().find(|child| child.contains(&me.rank)).unwrap_or_default();
        above
    };
    (0..levels).map(descend).collect()
}

fn children(node: Range<usize>, radix: usize) -> Vec<Range<usize>> {
    if radix == 1 || node.len() == 1 {
        return vec![node];
    }
    let middle = node.start + left_len(node.len());
    [children(node.start..middle, radix / 2), children(middle..node.end, radix / 2)].concat()
}
