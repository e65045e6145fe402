//! Limits on threads, mappings and memory, each of which an error must name.

use std::{fs, iter};

use coll::ErrorKind::{Limit, Startup};
use coll::{Config, Team};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::common::*;

/// Sets a limit to what `line` of this process's status shows, and `spare` bytes more.
fn leave_room(resource: Resource, line: &str, spare: u64) {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let used = status.split(line).nth(1).unwrap().split_whitespace().next().unwrap();
    let current = Some((used.parse::<u64>().unwrap() << 10) + spare);
    setrlimit(resource, Rlimit { current, ..getrlimit(resource) }).unwrap();
}

/// Starts two ranks on this thread alone, so that only the library makes threads.
fn start_pair() -> coll::Result<()> {
    use coll::JoinStep::Allgather;
    let config = Config::default();
    let mut steps = [config.start_join(0, 2)?, config.start_join(1, 2)?];
    while let [Allgather(first), Allgather(second)] = steps {
        let all = [first.bytes(), second.bytes()].concat();
        steps = [first.resume(&all)?, second.resume(&all)?];
    }
    Ok(())
}

#[test]
fn wherever_memory_for_a_thread_or_a_mapping_runs_out_in_a_start_the_limit_is_named() {
    // Stacks this large make it unlikely that the limit falls on a small allocation, which aborts.
    const STACK: u64 = 64 << 20;
    let mut command = child(|| {
        let (resource, line, advice) = match std::env::var("LIMIT").unwrap().as_str() {
            "-v" => (Resource::As, "VmSize:", "raise that with `ulimit -v`"),
            _ => (Resource::Data, "VmData:", "raise that with `ulimit -d`"),
        };
        leave_room(resource, line, 1 << 20);
        assert_fails(coll::threads(2, Team::close), Startup, &["thread of rank 0", advice]);
        let mut errors = Vec::new();
        for spare in iter::once(1 << 20).chain((0..8).map(|stacks| stacks * STACK + STACK / 2)) {
            leave_room(resource, line, spare);
            let Err(error) = start_pair() else { break };
            assert!(error.to_string().contains(advice), "{error}");
            errors.push(error.to_string());
        }
        let steps = ["hand shared memory over", "serve the control sockets", "cannot map"];
        // Shared memory does not count as private.
        for step in &steps[..if resource == Resource::As { 3 } else { 2 }] {
            assert!(errors.iter().any(|error| error.contains(step)), "{step}: {errors:?}");
        }
    });
    command.env("MALLOC_ARENA_MAX", "1").env("RUST_MIN_STACK", STACK.to_string());
    for limit in ["-v", "-d"] {
        assert_passes(command.env("LIMIT", limit));
    }
}

/// `.ci/hardships` plays a control group that has 16 MiB free, and 48 MiB of page cache.
#[test]
#[ignore = "needs a control group that is nearly full"]
fn a_nearly_full_control_group_gives_its_page_cache_and_then_an_error() {
    let words = ["64 MiB are available", "control group", "/sys/fs/cgroup/"];
    job(2, |mut team| {
        team.allocate::<u8>(60 << 20)?;
        assert_fails(team.allocate::<u8>(70 << 20).map(drop), Limit, &words);
        assert_fails(team.window::<u8>(70 << 20).map(drop), Limit, &words);
        assert_counts_its_ranks(&mut team);
        Ok(())
    });
}
