//! Symbols for what a block holds. Two that were worked out alike are equal, and would have the
//! same bits.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::{Order, Verdict, require};

/// Below the team's size, that rank's contribution. From there on, something made of those.
pub(super) type Term = u32;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Made {
    Pair(Term, Term),
    Quotient(Term, u32),
}

pub(super) struct Terms {
    ranks: usize,
    made: Vec<Made>,
    known: FxHashMap<Made, Term>,
}

impl Terms {
    pub(super) fn new(ranks: usize) -> Self {
        Self { ranks, made: Vec::new(), known: FxHashMap::default() }
    }

    fn make(&mut self, made: Made) -> Term {
        *self.known.entry(made).or_insert_with(|| {
            self.made.push(made);
            (self.ranks + self.made.len() - 1) as Term
        })
    }

    fn making(&self, term: Term) -> Option<Made> {
        (term as usize).checked_sub(self.ranks).map(|nth| self.made[nth])
    }

    /// What a task makes of these operands.
    pub(super) fn combine(&mut self, operands: &[Term]) -> Term {
        if let [only] = operands {
            return *only;
        }
        let (left, right) = operands.split_at(operands.len().div_ceil(2));
        let pair = Made::Pair(self.combine(left), self.combine(right));
        self.make(pair)
    }

    pub(super) fn divide(&mut self, sum: Term, by: u32) -> Term {
        self.make(Made::Quotient(sum, by))
    }

    /// Checks that `term` is the reduction of the ranks below `end`, or their average.
    pub(super) fn check(&self, term: Term, end: usize, order: Order, averages: bool) -> Verdict {
        let sum = match self.making(term) {
            Some(Made::Quotient(sum, by)) if averages && by as usize == end => sum,
            _ if averages && end > 1 => return Err(format!("it is not divided by {end}")),
            _ => term,
        };
        let mut leaves = self.leaves(sum)?;
        let is_by_rank = leaves.is_sorted();
        leaves.sort_unstable();
        require!(leaves.iter().copied().eq(0..end as Term), "it is made of the ranks {leaves:?}");
        require!(is_by_rank || order == Order::Any, "its operands are out of order");
        let is_canonical = || self.is_canonical(sum, 0..self.ranks, end);
        require!(order > Order::Canonical || is_canonical(), "its grouping is not canonical");
        Ok(())
    }

    fn leaves(&self, term: Term) -> Verdict<Vec<Term>> {
        let (mut leaves, mut rest) = (Vec::new(), vec![term]);
        while let Some(term) = rest.pop() {
            match self.making(term) {
                Some(Made::Pair(left, right)) => rest.extend([right, left]),
                Some(Made::Quotient(..)) => return Err("a part of it was divided".into()),
                None => leaves.push(term),
            }
        }
        Ok(leaves)
    }

    /// Whether `term` is this node of the team's canonical tree, without the ranks from `end` on.
    fn is_canonical(&self, term: Term, node: Range<usize>, end: usize) -> bool {
        let middle = node.end - node.len() / 2;
        match self.making(term) {
            _ if node.len() == 1 => term as usize == node.start,
            _ if end <= middle => self.is_canonical(term, node.start..middle, end),
            Some(Made::Pair(left, right)) => {
                self.is_canonical(left, node.start..middle, end)
                    && self.is_canonical(right, middle..node.end, end)
            }
            _ => false,
        }
    }
}
