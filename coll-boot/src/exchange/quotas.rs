//! The CPU quotas of a rank's control groups. Each is shared by the ranks below the group that sets it.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use bytemuck::{Pod, Zeroable};

/// A rank under more quotas tells only of the tightest.
const MOST: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Quota {
    /// Tells a machine's groups apart.
    pub(super) group: u32,
    /// How many whole cores' worth of time the group may use, and at least 1.
    pub(super) cores: u32,
}

/// Filled up with zeros.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(transparent)]
pub(super) struct Quotas([Quota; MOST]);

impl Quotas {
    pub(super) fn of_this_process() -> Self {
        Self::new(coll_sm::cgroup_folders("cpu").into_iter().filter_map(quota_of).collect())
    }

    pub(super) fn new(mut all: Vec<Quota>) -> Self {
        all.sort_by_key(|quota| quota.cores);
        Self(std::array::from_fn(|nth| all.get(nth).copied().unwrap_or_else(Quota::zeroed)))
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = Quota> {
        self.0.into_iter().filter(|quota| quota.cores > 0)
    }
}

/// In either version.
fn quota_of(folder: PathBuf) -> Option<Quota> {
    let read = |file| fs::read_to_string(folder.join(file)).ok();
    let old = || Some(read("cpu.cfs_quota_us")? + &read("cpu.cfs_period_us")?);
    let cores = parse_quota(&read("cpu.max").or_else(old)?)?;
    // Every container calls its own group `/`, but a group has one inode wherever it is mounted.
    let status = fs::metadata(&folder).ok()?;
    Some(Quota { group: status.ino() as u32 ^ (status.dev() as u32).reverse_bits(), cores })
}

/// From a time and the period that it is allowed in. No limit is written `max` or `-1`.
fn parse_quota(text: &str) -> Option<u32> {
    let mut numbers = text.split_whitespace().map(str::parse::<u64>);
    let cores = numbers.next()?.ok()?.checked_div(numbers.next()?.ok()?)?;
    cores.max(1).try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quota_counts_whole_cores() {
        let quotas = ["250000 100000\n", "5000 100000\n", "max 100000\n", "-1\n100000\n"];
        assert_eq!(quotas.map(parse_quota), [Some(2), Some(1), None, None]);
    }

    #[test]
    fn a_group_is_the_same_by_any_path_and_differs_from_one_with_an_equal_quota() {
        let root = std::env::temp_dir().join(format!("coll-quotas-{}", std::process::id()));
        let files = [
            ("new", "cpu.max", "400000 100000\n"),
            ("old", "cpu.cfs_quota_us", "400000\n"),
            ("old", "cpu.cfs_period_us", "100000\n"),
        ];
        for (group, file, text) in files {
            fs::create_dir_all(root.join(group)).unwrap();
            fs::write(root.join(group).join(file), text).unwrap();
        }
        std::os::unix::fs::symlink("new", root.join("alias")).unwrap();
        let quotas = ["new", "alias", "old"].map(|group| quota_of(root.join(group)));
        fs::remove_dir_all(root).unwrap();
        let [new, alias, old] = quotas.map(Option::unwrap);
        assert!(new == alias && new != old && [new.cores, old.cores] == [4, 4], "{quotas:?}");
    }
}
