//! How much memory this process can have before the kernel has to end something.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use coll_core::{Error, ErrorKind, Result};

use crate::cgroup::{cgroup_folders, number_in};

/// Asking the kernel costs more than a small allocation does, so one answer serves for this much.
const MOST_UNASKED: u128 = 4 << 20;

/// The bytes that the host can give without swapping, within this process's control groups.
pub fn available_memory() -> Option<u128> {
    room().map(|room| room.bytes)
}

/// Checks that `len` more bytes can be touched. The kernel would not refuse them, but end a process.
///
/// # Errors
/// [`ErrorKind::Limit`], with what is available and the control group that sets the limit.
pub fn check_memory(len: usize) -> Result<()> {
    static ALLOWANCE: Allowance = Allowance(AtomicUsize::new(0));
    ALLOWANCE.take(len, room)
}

/// The bytes in one of this system's pages.
pub fn page_size() -> usize {
    // SAFETY: `sysconf` only reads. Rustix's own way to this figure crashes under valgrind.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Room {
    bytes: u128,
    /// The control group's file that has the limit, unless it is the host's.
    limit: Option<PathBuf>,
}

/// The bytes that may be taken without asking again. It orders no other memory.
struct Allowance(AtomicUsize);

impl Allowance {
    fn take(&self, len: usize, ask: impl FnOnce() -> Option<Room>) -> Result<()> {
        if self.0.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(len)).is_ok() {
            return Ok(());
        }
        let Room { bytes, limit } = ask().unwrap_or(Room { bytes: u128::MAX, limit: None });
        let left = bytes.checked_sub(len as u128);
        self.0.store(left.unwrap_or(0).min(MOST_UNASKED) as usize, Relaxed);
        left.map(drop).ok_or_else(|| {
            let place = limit.map_or("on this host".into(), |file| {
                format!("within the control group's limit, {}", file.display())
            });
            let why =
                format!("there is not that much memory: {} MiB are available {place}", bytes >> 20);
            Error::new(ErrorKind::Limit, why)
        })
    }
}

fn room() -> Option<Room> {
    let info = fs::read_to_string("/proc/meminfo").unwrap_or_default();
    let bytes_of = |name| field(&info, name).map(|kibibytes| kibibytes << 10);
    let host = bytes_of("MemAvailable:").or_else(physical_memory);
    let groups = room_in_groups(&cgroup_folders("memory"), bytes_of("SwapFree:").unwrap_or(0));
    host.map(|bytes| Room { bytes, limit: None }).into_iter().chain(groups).min()
}

fn physical_memory() -> Option<u128> {
    // SAFETY: `sysconf` only reads.
    let pages = u128::try_from(unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) }).ok()?;
    Some(pages * page_size() as u128)
}

/// The files of a limit and of what counts against it, and whether swapping gets around it.
const LIMITS: [(&str, &str, bool); 3] = [
    ("memory.max", "memory.current", true),
    ("memory.limit_in_bytes", "memory.usage_in_bytes", true),
    ("memory.memsw.limit_in_bytes", "memory.memsw.usage_in_bytes", false),
];

/// Version 1 writes a number close to 2⁶³ where there is no limit.
const UNLIMITED: u128 = 1 << 62;

/// The least room in these groups, of either version. A full group that may swap kills nobody.
fn room_in_groups(folders: &[PathBuf], free_swap: u128) -> Option<Room> {
    let swap_of = |folder: &PathBuf| {
        let limit = number_in(&folder.join("memory.swap.max"))?;
        Some(limit.saturating_sub(number_in(&folder.join("memory.swap.current"))?))
    };
    let swap = folders.iter().filter_map(swap_of).fold(free_swap, u128::min);
    let room = |folder: &Path, (limit, usage, can_swap): (&str, &str, bool)| {
        let file = folder.join(limit);
        let limit = number_in(&file).filter(|&limit| limit < UNLIMITED)?;
        let spare = reclaimable(folder) + if can_swap { swap } else { 0 };
        let held = number_in(&folder.join(usage)).unwrap_or(0).saturating_sub(spare);
        Some(Room { bytes: limit.saturating_sub(held), limit: Some(file) })
    };
    folders.iter().flat_map(|folder| LIMITS.map(|files| room(folder, files))).flatten().min()
}

/// The caches that the kernel drops before it kills. Shared memory counts as `file` and as
/// `cache`, but is on neither of these lists of pages.
fn reclaimable(folder: &Path) -> u128 {
    let stat = fs::read_to_string(folder.join("memory.stat")).unwrap_or_default();
    // In version 1, only the totals include the groups below.
    let bytes_of = |name| field(&stat, &format!("total_{name}")).or_else(|| field(&stat, name));
    ["active_file", "inactive_file", "slab_reclaimable"].into_iter().filter_map(bytes_of).sum()
}

/// The number after `name`, in a text that has one such pair to a line.
pub(crate) fn field(text: &str, name: &str) -> Option<u128> {
    text.lines().map(str::split_whitespace).find_map(|mut words| {
        words.next().filter(|&word| word == name).and_then(|_| words.next()?.parse().ok())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Makes a folder for each group, from lines like `file=text`. Gives the room and who limits it.
    fn room_of(groups: &[&[&str]], free_swap: u128) -> Option<(u128, String)> {
        let name = format!("coll-groups-{}-{:?}", std::process::id(), std::thread::current().id());
        let root = std::env::temp_dir().join(name);
        let folders = Vec::from_iter((0..groups.len()).map(|nth| root.join(nth.to_string())));
        for (folder, files) in folders.iter().zip(groups) {
            fs::create_dir_all(folder).unwrap();
            for (file, text) in files.iter().filter_map(|line| line.split_once('=')) {
                fs::write(folder.join(file), format!("{text}\n")).unwrap();
            }
        }
        let room = room_in_groups(&folders, free_swap);
        fs::remove_dir_all(&root).unwrap();
        let Room { bytes, limit } = room?;
        Some((bytes, limit?.strip_prefix(root).unwrap().display().to_string()))
    }

    #[test]
    fn caches_count_as_room_and_shared_memory_does_not_in_either_version() {
        let stat = "memory.stat=file 700\nshmem 400\nactive_file 200\ninactive_file 100\nslab_reclaimable 5";
        let new = ["memory.max=1000", "memory.current=990", stat];
        assert_eq!(room_of(&[&new], 0), Some((315, "0/memory.max".into())));
        let stat = "memory.stat=cache 700\ninactive_file 1\ntotal_inactive_file 100";
        let old = ["memory.limit_in_bytes=1000", "memory.usage_in_bytes=990", stat];
        assert_eq!(room_of(&[&old], 0), Some((110, "0/memory.limit_in_bytes".into())));
    }

    #[test]
    fn the_fullest_group_decides_though_its_limit_is_the_highest() {
        let own = ["memory.max=1000", "memory.current=10"];
        let none: [&[&str]; 2] =
            [&["memory.max=max"], &["memory.limit_in_bytes=9223372036854771712"]];
        for (usage, room) in [("memory.current=4900", 100), ("memory.current=5001", 0)] {
            let groups = [&own, none[0], &["memory.max=5000", usage]];
            assert_eq!(room_of(&groups, 0), Some((room, "2/memory.max".into())));
        }
        assert_eq!(room_of(&none, 0), None);
    }

    #[test]
    fn swap_counts_as_far_as_the_group_may_use_it() {
        let room = |groups: &[&[&str]], swap| room_of(groups, swap).unwrap().0;
        let full = ["memory.max=1000", "memory.current=1000"];
        assert_eq!([0, 300, 9000].map(|swap| room(&[&full], swap)), [0, 300, 1000]);
        assert_eq!(room(&[&full, &["memory.swap.max=50", "memory.swap.current=10"]], 300), 40);
        let old = [
            "memory.limit_in_bytes=1000",
            "memory.usage_in_bytes=1000",
            "memory.memsw.limit_in_bytes=1100",
            "memory.memsw.usage_in_bytes=1030",
        ];
        assert_eq!(room(&[&old], 300), 70);
    }

    #[test]
    fn many_small_allocations_stop_at_the_limit_and_seldom_ask() {
        let (allowance, mut free, mut questions) = (Allowance(0.into()), 10_u128 << 20, 0);
        let error = loop {
            let ask = || {
                questions += 1;
                Some(Room { bytes: free, limit: Some("job/memory.max".into()) })
            };
            match allowance.take(4096, ask) {
                Ok(()) => free -= 4096,
                Err(error) => break error,
            }
        };
        assert_eq!((free, questions, error.kind()), (0, 4, ErrorKind::Limit));
        assert!(error.to_string().ends_with("job/memory.max"), "{error}");
    }
}
