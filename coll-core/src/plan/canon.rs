//! The canonical tree of a reduction, as planners see it: a node is a range of ranks.
//!
//! A radix of 2^k takes k levels of the binary tree at once. Siblings differ by one rank at most,
//! so no team size needs a step to even things out.

use std::ops::Range;

use super::Position;
use crate::reduce::left_len;

/// A node that holds this rank.
pub(super) struct Node {
    pub(super) ranks: Range<usize>,
    pub(super) children: Vec<Range<usize>>,
    /// The child that holds this rank.
    pub(super) mine: Range<usize>,
}

impl Node {
    pub(super) fn siblings(&self) -> impl Iterator<Item = Range<usize>> {
        self.children.iter().filter(|&child| *child != self.mine).cloned()
    }
}

/// How many steps of this radix lead from the top to every rank.
pub(crate) fn levels(ranks: usize, radix: usize) -> u32 {
    ranks.next_power_of_two().ilog2().div_ceil(radix.ilog2())
}

/// The nodes from the top down to this rank. The list is equally long on every rank.
pub(super) fn path(me: Position) -> Vec<Node> {
    let mut next = 0..me.size;
    let descend = |_| {
        let (ranks, children) = (next.clone(), children(next.clone(), me.method.radix));
        next = children.iter().find(|child| child.contains(&me.rank)).cloned().unwrap_or_default();
        Node { ranks, children, mine: next.clone() }
    };
    (0..levels(me.size, me.method.radix)).map(descend).collect()
}

pub(super) fn children(node: Range<usize>, radix: usize) -> Vec<Range<usize>> {
    fn divide(node: Range<usize>, radix: usize, children: &mut Vec<Range<usize>>) {
        if radix == 1 || node.end - node.start == 1 {
            return children.push(node);
        }
        let middle = node.start + left_len(node.end - node.start);
        divide(node.start..middle, radix / 2, children);
        divide(middle..node.end, radix / 2, children);
    }
    let mut children = Vec::with_capacity(radix.min(node.len()));
    divide(node, radix, &mut children);
    children
}
