//! Shares the launcher's processors out among the ranks.

use std::process::Command;

/// Each rank's processors, or `None` if there are too few or the system cannot bind.
pub(super) fn shares(ranks: usize) -> Option<Vec<Vec<usize>>> {
    share_out(&system::cores()?, ranks)
}

/// Makes `command` start on `processors` only.
pub(super) fn confine(command: &mut Command, processors: &[usize]) {
    system::confine(command, processors);
}

/// `cores` lists the hardware threads of each physical core.
fn share_out(cores: &[Vec<usize>], ranks: usize) -> Option<Vec<Vec<usize>>> {
    if ranks <= cores.len() {
        return Some(split(cores, ranks).map(<[_]>::concat).collect());
    }
    // Every core takes a rank before any takes a second.
    let widest = cores.iter().map(Vec::len).max()?;
    let seats = (0..widest).flat_map(|n| (0..cores.len()).filter(move |&c| n < cores[c].len()));
    let mut tenants = vec![0; cores.len()];
    seats.take(ranks).for_each(|core| tenants[core] += 1);
    let shares = cores.iter().zip(tenants).flat_map(|(threads, tenants)| split(threads, tenants));
    Some(shares.map(<[_]>::to_vec).collect::<Vec<_>>()).filter(|shares| shares.len() == ranks)
}

/// Cuts `items` into runs whose lengths differ by one at most.
fn split<T>(items: &[T], parts: usize) -> impl Iterator<Item = &[T]> {
    (0..parts).map(move |part| &items[part * items.len() / parts..(part + 1) * items.len() / parts])
}

#[cfg(target_os = "linux")]
mod system {
    use std::collections::BTreeMap;
    use std::os::unix::process::CommandExt;
    use std::process::Command;

    use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

    /// The processors that this process may use, by core, with each package's cores together.
    pub(super) fn cores() -> Option<Vec<Vec<usize>>> {
        let allowed = sched_getaffinity(None).ok()?;
        let mut cores = BTreeMap::<_, Vec<usize>>::new();
        for processor in (0..CpuSet::MAX_CPU).filter(|&processor| allowed.is_set(processor)) {
            let package = first_number(processor, "physical_package_id");
            let core = first_number(processor, "thread_siblings_list").unwrap_or(processor);
            cores.entry((package, core)).or_default().push(processor);
        }
        Some(cores.into_values().collect())
    }

    fn first_number(processor: usize, file: &str) -> Option<usize> {
        let path = format!("/sys/devices/system/cpu/cpu{processor}/topology/{file}");
        std::fs::read_to_string(path).ok()?.split([',', '-', '\n']).next()?.parse().ok()
    }

    pub(super) fn confine(command: &mut Command, processors: &[usize]) {
        let mut set = CpuSet::new();
        processors.iter().for_each(|&processor| set.set(processor));
        let hook = move || {
            // Binding is only for speed, so a sandbox that forbids it does not stop the job.
            let _ = sched_setaffinity(None, &set);
            Ok(())
        };
        // SAFETY: the hook makes one system call, and neither allocates nor locks.
        unsafe { command.pre_exec(hook) };
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    pub(super) fn cores() -> Option<Vec<Vec<usize>>> {
        None
    }

    pub(super) fn confine(_: &mut std::process::Command, _: &[usize]) {}
}

#[cfg(test)]
mod tests {
    use super::*;

    fn on_three_cores(ranks: usize) -> Option<Vec<Vec<usize>>> {
        share_out(&[vec![0, 3], vec![1, 4], vec![2]], ranks)
    }

    #[test]
    fn ranks_get_whole_cores_while_there_are_enough() {
        assert_eq!(on_three_cores(1).unwrap(), [[0, 3, 1, 4, 2]]);
        assert_eq!(on_three_cores(2).unwrap(), [&[0, 3][..], &[1, 4, 2]]);
        assert_eq!(on_three_cores(3).unwrap(), [&[0, 3][..], &[1, 4], &[2]]);
    }

    #[test]
    fn no_more_cores_are_shared_than_must_be() {
        assert_eq!(on_three_cores(4).unwrap(), [&[0][..], &[3], &[1, 4], &[2]]);
        assert_eq!(on_three_cores(5).unwrap(), [[0], [3], [1], [4], [2]]);
    }

    #[test]
    fn more_ranks_than_processors_are_left_unbound() {
        assert_eq!(on_three_cores(6), None);
    }
}
