//! What a team knows of a call that makes no progress, and how that is put into words.

use std::time::Duration;

use crate::Error;
use crate::ledger::Seq;
use crate::team::Rank;

/// How many ranks a message lists before it only counts the rest.
const LISTED: usize = 16;

/// A team's limits on waiting, its present wait, and whom it need not wait for.
#[derive(Default)]
pub(crate) struct Vigil {
    pub(crate) timeout: Option<Duration>,
    /// A deadline has passed for this unfinished call, and so for all before it.
    pub(crate) overdue: Option<Seq>,
    pub(crate) stall: Option<Stall>,
    /// The members that have gone, and how, in the order in which that was learnt.
    pub(crate) gone: Vec<(Rank, Error)>,
}

impl Vigil {
    /// How long call `seq` may stand still.
    pub(crate) fn limit(&self, seq: Seq) -> Option<Duration> {
        let is_overdue = self.overdue.is_some_and(|last| seq.since(last) <= 0);
        if is_overdue { Some(Duration::ZERO) } else { self.timeout }
    }
}

pub(crate) struct Stall {
    /// The team's oldest call, and how many of its fragments are complete.
    pub(crate) place: (Seq, usize),
    pub(crate) since: Duration,
    pub(crate) has_warned: bool,
    pub(crate) roll: Option<Roll>,
}

/// The answers to "have you made this call?".
pub(crate) struct Roll {
    pub(crate) seq: Seq,
    pub(crate) called_at: Duration,
    pub(crate) silent: Vec<Rank>,
    pub(crate) absent: Vec<Rank>,
    /// Every member was asked, and not only those that this rank exchanges messages with.
    pub(crate) is_whole: bool,
}

impl Roll {
    pub(crate) fn enter(&mut self, rank: Rank, has_arrived: bool) {
        if let Some(place) = self.silent.iter().position(|&asked| asked == rank) {
            self.silent.remove(place);
            self.absent.extend((!has_arrived).then_some(rank));
        }
    }

    pub(crate) fn describe(&self) -> String {
        let absent = listed(&self.absent, "has not arrived", "have not arrived");
        let silent = listed(&self.silent, "does not answer", "do not answer");
        let found = absent.into_iter().chain(silent).collect::<Vec<_>>().join(", and ");
        let found = if found.is_empty() { "every rank has arrived" } else { &found };
        let among = if self.is_whole { "" } else { "of this rank's partners, " };
        format!("{among}{found}")
    }
}

/// What is wrong with a call after this wait, at which it fails if `is_fatal`.
pub(crate) fn how_long(wait: Duration, is_fatal: bool) -> String {
    match wait {
        Duration::ZERO if is_fatal => "has missed its deadline".into(),
        wait => format!("has stood still for {wait:?}"),
    }
}

fn listed(ranks: &[Rank], one: &str, many: &str) -> Option<String> {
    let mut ranks: Vec<_> = ranks.iter().map(|rank| rank.index()).collect();
    ranks.sort_unstable();
    let mut names: Vec<_> = ranks.iter().take(LISTED).map(usize::to_string).collect();
    let last = match ranks.len() {
        0 => return None,
        1 => return Some(format!("rank {} {one}", ranks[0])),
        2..=LISTED => names.pop()?,
        all => format!("{} more", all - LISTED),
    };
    Some(format!("ranks {} and {last} {many}", names.join(", ")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_roll_names_the_absent_and_the_silent_and_cuts_long_lists_short() {
        let silent = (0..40).rev().map(Rank::new).collect();
        let mut roll = Roll {
            seq: bytemuck::Zeroable::zeroed(),
            called_at: Duration::ZERO,
            silent,
            absent: vec![],
            is_whole: true,
        };
        assert!(roll.describe().ends_with("14, 15 and 24 more do not answer"));
        (1..40).for_each(|rank| roll.enter(Rank::new(rank), ![3, 5, 9].contains(&rank)));
        assert_eq!(
            roll.describe(),
            "ranks 3, 5 and 9 have not arrived, and rank 0 does not answer"
        );
    }
}
