//! How many ranks must share a core, going by affinity masks and CPU quotas.

use std::path::PathBuf;
use std::{fs, thread};

use bytemuck::{Pod, Zeroable};

const WORDS: usize = 16;

/// The cores that one rank may run on.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Cores {
    mask: [u64; WORDS],
    /// How many cores' worth of time its control group may use.
    quota: u64,
}

impl Cores {
    pub(super) fn of_this_thread() -> Self {
        let allowed = affinity().unwrap_or_else(|| {
            (0..thread::available_parallelism().map_or(1, usize::from)).collect()
        });
        Self::new(allowed, quota().unwrap_or(u64::MAX))
    }

    pub(super) fn new(allowed: impl IntoIterator<Item = usize>, quota: u64) -> Self {
        let mut mask = [0; WORDS];
        allowed.into_iter().for_each(|core| mask[core / 64 % WORDS] |= 1 << (core % 64));
        Self { mask, quota }
    }

    pub(super) fn without_quota(self) -> Self {
        Self { quota: u64::MAX, ..self }
    }

    fn count(&self) -> usize {
        self.mask.iter().map(|word| word.count_ones() as usize).sum()
    }

    /// How many of these ranks must take turns on the fullest core.
    pub(super) fn oversubscription(ranks: &[Self]) -> usize {
        let mut all = Self::new([], ranks.iter().map(|rank| rank.quota).min().unwrap_or(0));
        for rank in ranks {
            all.mask.iter_mut().zip(rank.mask).for_each(|(all, word)| *all |= word);
        }
        let on = |ranks: usize, cores: usize| ranks.div_ceil(cores.max(1));
        let alike = |one: &Self| ranks.iter().filter(|other| other.mask == one.mask).count();
        let overall = on(ranks.len(), (all.count() as u64).min(all.quota) as usize);
        ranks.iter().map(|one| on(alike(one), one.count())).fold(overall, usize::max)
    }
}

#[cfg(target_os = "linux")]
fn affinity() -> Option<Vec<usize>> {
    let set = rustix::thread::sched_getaffinity(None).ok()?;
    Some((0..rustix::thread::CpuSet::MAX_CPU).filter(|&core| set.is_set(core)).collect())
}

#[cfg(not(target_os = "linux"))]
fn affinity() -> Option<Vec<usize>> {
    None
}

/// The least quota of this process's control group and those above it, in either version.
fn quota() -> Option<u64> {
    let quota_of = |folder: PathBuf| {
        let read = |file| fs::read_to_string(folder.join(file)).ok();
        let old = || Some(read("cpu.cfs_quota_us")? + &read("cpu.cfs_period_us")?);
        parse_quota(&read("cpu.max").or_else(old)?)
    };
    coll_sm::cgroup_folders("cpu").into_iter().filter_map(quota_of).min()
}

/// From a time and the period that it is allowed in. No limit is written `max` or `-1`.
fn parse_quota(text: &str) -> Option<u64> {
    let mut numbers = text.split_whitespace().map(str::parse::<u64>);
    numbers.next()?.ok()?.checked_div(numbers.next()?.ok()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranks_are_oversubscribed_by_masks_or_by_a_quota() {
        let on = |cores: &[usize]| Cores::new(cores.iter().copied(), u64::MAX);
        assert_eq!(Cores::oversubscription(&[on(&[0]), on(&[70])]), 1);
        assert_eq!(
            [2, 3, 64].map(|ranks| Cores::oversubscription(&vec![on(&[0, 1]); ranks])),
            [1, 2, 32]
        );
        assert_eq!(Cores::oversubscription(&[on(&[0]), on(&[0]), on(&[1, 2, 3])]), 2);
        assert_eq!(
            [3, 0].map(|quota| Cores::oversubscription(&[Cores::new(0..64, quota); 4])),
            [2, 4]
        );
    }

    #[test]
    fn a_quota_counts_whole_cores() {
        let quotas = ["250000 100000\n", "max 100000\n", "-1\n100000\n"].map(parse_quota);
        assert_eq!(quotas, [Some(2), None, None]);
    }
}
