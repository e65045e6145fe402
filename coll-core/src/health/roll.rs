//! Asking a team who has made a call, and putting the answers into words.

use std::time::Duration;

use crate::id::{Rank, Seq};

/// How many ranks a message lists before it only counts the rest.
const LISTED: usize = 16;

/// The answers to "have you made this call?".
pub(super) struct Roll {
    pub(super) seq: Seq,
    pub(super) called_at: Duration,
    pub(super) silent: Vec<Rank>,
    pub(super) absent: Vec<Rank>,
    /// Every member was asked, and not only those that this rank exchanges messages with.
    pub(super) is_whole: bool,
}

impl Roll {
    pub(super) fn enter(&mut self, rank: Rank, has_arrived: bool) {
        if let Some(place) = self.silent.iter().position(|&asked| asked == rank) {
            self.silent.remove(place);
            self.absent.extend((!has_arrived).then_some(rank));
        }
    }

    pub(super) fn describe(&self) -> String {
        let absent = listed(&self.absent, "has not arrived", "have not arrived");
        let silent = listed(&self.silent, "does not answer", "do not answer");
        let found = absent.into_iter().chain(silent).collect::<Vec<_>>().join(", and ");
        let found = if found.is_empty() { "every rank has arrived" } else { &found };
        let among = if self.is_whole { "" } else { "of this rank's partners, " };
        format!("{among}{found}")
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
