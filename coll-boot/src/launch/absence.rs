//! Waiting for ranks for a limited time, and naming those that did not come.

use std::time::{Duration, Instant};

/// How much longer a rank waits for the verdict of whoever keeps the time for it.
pub(super) const GRACE: Duration = Duration::from_secs(10);

const MOST_RUNS_SHOWN: usize = 32;

/// When a rank gives up, and the value of its `COLL_START_TIMEOUT`. The earlier is the lesser.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Deadline {
    pub(super) at: Instant,
    pub(super) timeout: Duration,
}

impl Deadline {
    pub(super) fn after(timeout: Duration) -> Self {
        Self { at: Instant::now() + timeout, timeout }
    }

    pub(super) fn left(self) -> Duration {
        self.at.saturating_duration_since(Instant::now())
    }

    pub(super) fn has_passed(self) -> bool {
        self.left().is_zero()
    }

    /// The time that is left and the whole, in milliseconds, since hosts share no clock.
    pub(super) fn to_bytes(self) -> [u8; 8] {
        let millis = |time: Duration| u32::try_from(time.as_millis()).unwrap_or(u32::MAX);
        bytemuck::cast([self.left(), self.timeout].map(|time| millis(time).to_le_bytes()))
    }

    pub(super) fn from_bytes(bytes: [u8; 8]) -> Self {
        let [left, timeout] = bytemuck::cast::<_, [[u8; 4]; 2]>(bytes)
            .map(|millis| Duration::from_millis(u32::from_le_bytes(millis).into()));
        Self { at: Instant::now() + left, timeout }
    }

    /// Says that `who` has missed this deadline.
    pub(super) fn missed_by(self, who: &str) -> String {
        let timeout = humantime::format_duration(self.timeout);
        format!("{who} did not arrive within {timeout} (COLL_START_TIMEOUT)")
    }
}

/// When a rank that still waits says so, and how. See `COLL_WARN_AFTER`.
#[derive(Clone, Copy)]
pub(super) struct Warning {
    pub(super) due: Deadline,
    pub(super) say: fn(&str),
}

/// Says that rank `me` still waits for `who`, now that its warning is `due`.
pub(super) fn still_waiting(me: usize, who: &str, due: Deadline, deadline: Deadline) -> String {
    let [waited, limit] = [due, deadline].map(|it| humantime::format_duration(it.timeout));
    format!(
        "rank {me} has waited {waited} for {who} to join the job, and gives up after {limit} \
         (COLL_START_TIMEOUT)"
    )
}

/// Names ranks that come in rising order, as in "rank 3" or "ranks 1, 4-7".
pub(super) fn name_ranks(ranks: impl IntoIterator<Item = usize>) -> String {
    let runs = coll_core::rank_runs(ranks);
    let show = |&(first, last): &(usize, usize)| {
        if first == last { first.to_string() } else { format!("{first}-{last}") }
    };
    let (shown, rest) = runs.split_at(runs.len().min(MOST_RUNS_SHOWN));
    let list = shown.iter().map(show).collect::<Vec<_>>().join(", ");
    match (shown, rest.iter().map(|(first, last)| last - first + 1).sum::<usize>()) {
        ([], _) => "some ranks".into(),
        ([(first, last)], _) if first == last => format!("rank {list}"),
        (_, 0) => format!("ranks {list}"),
        (_, more) => format!("ranks {list} and {more} more"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_are_named_in_runs_and_a_long_list_is_cut_short() {
        assert_eq!(name_ranks([3]), "rank 3");
        assert_eq!(name_ranks([3, 4]), "ranks 3-4");
        assert_eq!(name_ranks([1, 4, 5, 6, 7, 9]), "ranks 1, 4-7, 9");
        assert!(name_ranks((0..100).step_by(2)).ends_with(", 60, 62 and 18 more"));
    }
}
