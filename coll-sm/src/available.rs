//! How much memory this process can have before the kernel has to end something.

use std::fs;
use std::path::Path;

/// The bytes that the host can give without swapping, within this process's control groups.
pub fn available_memory() -> Option<u128> {
    free_memory().or_else(physical_memory).into_iter().chain(cgroup_limit()).min()
}

/// What Linux can give without swapping.
fn free_memory() -> Option<u128> {
    let info = fs::read_to_string("/proc/meminfo").ok()?;
    let line = info.lines().find_map(|line| line.strip_prefix("MemAvailable:"))?;
    Some(line.split_whitespace().next()?.parse::<u128>().ok()? * 1024)
}

fn physical_memory() -> Option<u128> {
    // SAFETY: `sysconf` only reads.
    let value = |name| u128::try_from(unsafe { libc::sysconf(name) }).ok();
    Some(value(libc::_SC_PHYS_PAGES)? * value(libc::_SC_PAGESIZE)?)
}

/// The tightest limit on this process's control group and those above it, in either version.
fn cgroup_limit() -> Option<u128> {
    let groups = fs::read_to_string("/proc/self/cgroup").ok()?;
    let limit_of = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
        let (mount, file) = match controllers {
            "" => ("/sys/fs/cgroup", "memory.max"),
            "memory" => ("/sys/fs/cgroup/memory", "memory.limit_in_bytes"),
            _ => return None,
        };
        let read = |group| fs::read_to_string(Path::new(mount).join(group).join(file)).ok();
        Path::new(group).ancestors().filter_map(|group| read(group)?.trim().parse().ok()).min()
    };
    groups.lines().filter_map(limit_of).min()
}
