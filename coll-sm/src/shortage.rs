//! Which limit has kept this process from making a thread or a mapping.
//!
//! The kernel gives one error number for many limits, so this compares each with what is in use.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::path::Path;

use rustix::process::{Resource, getrlimit};

use crate::available::field;
use crate::cgroup::{cgroup_folders, number_in};

/// What Rust gives a thread, unless `RUST_MIN_STACK` says otherwise.
const STACK: usize = 2 << 20;
/// For guard pages and the allocator's rounding, and for what has been freed since the failure.
const SLACK: u128 = 1 << 20;

/// Each limit on memory, its line in `/proc/self/status`, what it limits, and its option.
const LIMITS: [(Resource, &str, &str, &str); 2] = [
    (Resource::As, "VmSize:", "the address space", "-v"),
    (Resource::Data, "VmData:", "private memory", "-d"),
];

/// The likely reason why `len` bytes could not be mapped or allocated.
pub fn memory_shortage(len: usize) -> String {
    reached_memory_limit(len)
        .unwrap_or_else(|| "check `ulimit -v` and the memory that is free".into())
}

/// Adds the likely reason to the error of starting a thread, if it says that something has run out.
pub fn explain_thread(cause: io::Error) -> io::Error {
    if !matches!(cause.raw_os_error(), Some(libc::EAGAIN | libc::ENOMEM)) {
        return cause;
    }
    let stack = std::env::var("RUST_MIN_STACK").ok().and_then(|bytes| bytes.parse().ok());
    let why = reached_memory_limit(stack.unwrap_or(STACK)).unwrap_or_else(task_shortage);
    io::Error::new(cause.kind(), format!("no thread can be made: {why}"))
}

/// The likely reason why there cannot be another process or thread, where memory is not short.
pub fn task_shortage() -> String {
    let in_group = cgroup_folders("pids").into_iter().find_map(|folder| {
        let file = folder.join("pids.max");
        let limit = number_in(&file)?;
        (number_in(&folder.join("pids.current"))? >= limit).then(|| {
            let file = file.display();
            format!(
                "the control group's limit of {limit} processes and threads is reached ({file})"
            )
        })
    });
    // Nothing tells how many a user has, so that limit is what remains.
    in_group.unwrap_or_else(|| match getrlimit(Resource::Nproc).current {
        Some(limit) => format!(
            "the user's limit of {limit} processes and threads may be reached; \
             check `ulimit -u`, `ulimit -v` and the memory that is free"
        ),
        None => "the system's limit on threads may be reached; \
                 check `kernel.threads-max`, `ulimit -v` and the memory that is free"
            .into(),
    })
}

fn reached_memory_limit(len: usize) -> Option<String> {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let reached = |(resource, line, what, option): (Resource, &str, &str, &str)| {
        let limit = getrlimit(resource).current?;
        let fits = |used: u128| (used << 10) + len as u128 + SLACK <= limit.into();
        // In the unit that `ulimit` takes.
        let limit = limit >> 10;
        (!field(&status, line).is_some_and(fits))
            .then(|| format!("{what} is limited to {limit} KiB; raise that with `ulimit {option}`"))
    };
    LIMITS.into_iter().find_map(reached).or_else(reached_mapping_limit)
}

fn reached_mapping_limit() -> Option<String> {
    let limit = number_in(Path::new("/proc/sys/vm/max_map_count"))?;
    // Read whole, so long a file might need a mapping itself.
    let lines = BufReader::new(File::open("/proc/self/maps").ok()?).split(b'\n');
    // A thread takes several.
    (lines.map_while(Result::ok).count() as u128 + 8 >= limit).then(|| {
        format!("the limit of {limit} mappings is reached; raise the sysctl `vm.max_map_count`")
    })
}
