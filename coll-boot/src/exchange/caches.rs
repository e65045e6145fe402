//! The sizes of the caches that a rank's core has, from which the sizes of fragments follow.

use coll_sm::Caches;

/// What the system says, or where it is silent, what is common.
pub(super) fn of_this_core() -> Caches {
    let (own, shared) = sizes();
    let own = own.unwrap_or(Caches::COMMON.own);
    Caches { own, shared: shared.unwrap_or(Caches::COMMON.shared).max(own) }
}

#[cfg(target_os = "linux")]
fn sizes() -> (Option<u64>, Option<u64>) {
    use rustix::thread::{CpuSet, sched_getaffinity};
    // Cores may be of several kinds, and the one that this runs on differs from run to run.
    let allowed = sched_getaffinity(None).ok();
    let core = allowed.and_then(|set| (0..CpuSet::MAX_CPU).find(|&core| set.is_set(core)));
    let core = core.unwrap_or(0);
    let read = |index: usize, file: &str| {
        let path = format!("/sys/devices/system/cpu/cpu{core}/cache/index{index}/{file}");
        std::fs::read_to_string(path).ok()
    };
    let levels: Vec<_> =
        (0..).map_while(|index| parse(&read(index, "level")?, &read(index, "size")?)).collect();
    let size = |&(_, size): &(u8, u64)| size;
    (levels.iter().find(|cache| cache.0 == 2).map(size), levels.iter().max().map(size))
}

/// A cache's level and bytes, from the kernel's `2` and `512K`.
#[cfg(target_os = "linux")]
fn parse(level: &str, size: &str) -> Option<(u8, u64)> {
    let kibibytes: u64 = size.trim().strip_suffix('K')?.parse().ok().filter(|&size| size > 0)?;
    Some((level.trim().parse().ok()?, kibibytes.checked_mul(1024)?))
}

#[cfg(target_vendor = "apple")]
fn sizes() -> (Option<u64>, Option<u64>) {
    let read = |name: &std::ffi::CStr| {
        let (mut value, mut len) = (0_u64, size_of::<u64>());
        let (into, none) = ((&raw mut value).cast(), std::ptr::null_mut());
        // SAFETY: the name is a C string, and `value` has room for `len` bytes.
        let status = unsafe { libc::sysctlbyname(name.as_ptr(), into, &raw mut len, none, 0) };
        (status == 0 && value > 0).then_some(value)
    };
    (read(c"hw.l2cachesize"), read(c"hw.l3cachesize"))
}

#[cfg(not(any(target_os = "linux", target_vendor = "apple")))]
fn sizes() -> (Option<u64>, Option<u64>) {
    (None, None)
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use super::*;

    #[test]
    fn the_kernels_sizes_are_read_and_anything_else_is_passed_over() {
        assert_eq!(parse("3\n", "32768K\n"), Some((3, 32 << 20)));
        for size in ["", "0K", "512", "K", "99999999999999999999K"] {
            assert_eq!(parse("2\n", size), None);
        }
    }
}
