//! Refuses a run that cannot fit in memory, before the kernel has to kill something.

use std::fs;
use std::path::Path;

use super::case::Case;
use super::sizes::{exactly, roughly};
use crate::failure::{Failure, REFUSED, Result};

/// Takes all `ranks` to be on this host.
pub(super) fn check(cases: &[Case], ranks: usize, threads: usize) -> Result<()> {
    let Some(available) = available() else { return Ok(()) };
    let Some(largest) = cases.iter().max_by_key(|case| case.memory(ranks)) else { return Ok(()) };
    let needed = largest.memory(ranks) * threads as u128;
    if needed <= available {
        return Ok(());
    }
    let fitting = 1 << (available / (needed / largest.bytes())).max(1).ilog2();
    let each = if threads == 1 { String::new() } else { format!(" with {threads} threads each") };
    let message = format!(
        "{largest} needs {} of buffers in a team of {ranks}{each}, but {} of memory is available; \
         --sizes up to {} would fit",
        roughly(needed),
        roughly(available),
        exactly(fitting),
    );
    Err(Failure::new(REFUSED, message))
}

fn available() -> Option<u128> {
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
