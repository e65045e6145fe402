//! How much memory this process can have before the kernel has to end something.

use std::fs;
use std::path::PathBuf;

use crate::cgroup_folders;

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
    let pages = u128::try_from(unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) }).ok()?;
    Some(pages * page_size() as u128)
}

/// The bytes in one of this system's pages.
pub fn page_size() -> usize {
    // SAFETY: `sysconf` only reads. Rustix's own way to this figure crashes under valgrind.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// The tightest limit on this process's control group and those above it, in either version.
fn cgroup_limit() -> Option<u128> {
    let limit_of = |folder: PathBuf| {
        let read = |file| fs::read_to_string(folder.join(file)).ok();
        read("memory.max").or_else(|| read("memory.limit_in_bytes"))?.trim().parse().ok()
    };
    cgroup_folders("memory").into_iter().filter_map(limit_of).min()
}
