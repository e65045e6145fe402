//! Where Linux keeps the limits that apply to this process.

use std::fs;
use std::path::{Path, PathBuf};

const MOUNT: &str = "/sys/fs/cgroup";

/// The folders of this process's control group for `controller`, and of the groups above it, in
/// either version. Some may not exist, since a container sees only its own part of the tree.
pub fn cgroup_folders(controller: &str) -> Vec<PathBuf> {
    folders(&fs::read_to_string("/proc/self/cgroup").unwrap_or_default(), controller)
}

/// The number in one of the kernel's files. `None` if there is no such file, or it says `max`.
pub(crate) fn number_in(file: &Path) -> Option<u128> {
    fs::read_to_string(file).ok()?.trim().parse().ok()
}

fn folders(groups: &str, controller: &str) -> Vec<PathBuf> {
    let groups = groups.lines().filter_map(|line| line.split_once(':')?.1.split_once(":/"));
    groups
        // Version 2 has one tree, and names no controller.
        .filter(|(names, _)| names.is_empty() || names.split(',').any(|name| name == controller))
        .flat_map(|(names, group)| {
            Path::new(group).ancestors().map(move |group| Path::new(MOUNT).join(names).join(group))
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_and_those_above_it_are_found_in_either_version() {
        let groups = "5:cpuset:/other\n4:memory:/job\n3:cpu,cpuacct:/\n0::/slice/step\n";
        let under_mount = |names: [&str; 4]| names.map(|name| Path::new(MOUNT).join(name));
        assert_eq!(folders(groups, "cpu"), under_mount(["cpu,cpuacct", "slice/step", "slice", ""]));
        assert_eq!(
            folders(groups, "memory")[..4],
            under_mount(["memory/job", "memory", "slice/step", "slice"])
        );
    }
}
