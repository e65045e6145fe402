//! The environments that this process's ancestors started with, where the system shows them.

use std::os::unix::ffi::OsStrExt;
use std::{env, fs};

const MOST_ANCESTORS: usize = 64;

/// The parent's comes first. The list ends before the first that cannot be read, such as a daemon's,
/// and is empty off Linux.
pub(super) fn environments() -> Vec<Vec<u8>> {
    std::iter::successors(Some(std::os::unix::process::parent_id()), |&pid| parent_of(pid))
        .take(MOST_ANCESTORS)
        .map_while(|pid| fs::read(format!("/proc/{pid}/environ")).ok())
        .collect()
}

fn parent_of(pid: u32) -> Option<u32> {
    let status = fs::read(format!("/proc/{pid}/status")).ok()?;
    let status = String::from_utf8_lossy(&status);
    status.lines().find_map(|line| line.strip_prefix("PPid:"))?.trim().parse().ok()
}

/// How many `ancestors` in a row have the same values for `names` as this process.
pub(super) fn sharing(ancestors: &[Vec<u8>], names: &[&str]) -> usize {
    let agrees = |environment: &[u8], name: &str| {
        let mut entries = environment.split(|&byte| byte == 0);
        let theirs =
            entries.find_map(|entry| entry.strip_prefix(name.as_bytes())?.strip_prefix(b"="));
        theirs == env::var_os(name).as_ref().map(|ours| ours.as_bytes())
    };
    ancestors.iter().take_while(|theirs| names.iter().all(|name| agrees(theirs, name))).count()
}
