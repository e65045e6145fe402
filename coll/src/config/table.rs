//! Every setting: its name, and how it is read and shown.

use std::time::Duration;

use coll_boot::JobKey;
use coll_core::choose;
use coll_core::sizes::show_size;
use coll_sm::Geometry;

use super::text::{
    or_auto, parse_core, parse_labels, parse_limit, parse_number, parse_size_within, parse_switch,
    parse_time, show_auto, show_labels, show_limit,
};
use super::values::Spec;
use super::{mpi, profile, verbs};
use crate::{Error, ErrorKind, Result, VectorLevel};

const BACKENDS: &[(&str, &str)] =
    &[("auto", "auto"), ("sm", "sm"), ("tcp", "tcp"), ("verbs", "verbs")];

/// Stores what was read.
fn store<T>(place: &mut T, value: Result<T>) -> Result<()> {
    value.map(|value| *place = value)
}

/// In the order that `coll info` shows them.
pub(super) const SETTINGS: &[Spec] = &[
    Spec {
        name: "COLL_BACKEND",
        help: "What carries the messages: auto, or for all of them sm, tcp or verbs",
        is_shared: true,
        read: |values, text| store(&mut values.backend, choose("backend", text, BACKENDS)),
        show: |values| values.backend.into(),
    },
    Spec {
        name: "COLL_ALGORITHM",
        help: "Algorithms to use wherever they can be: auto, a name, or a list like allreduce=ring,bcast=chain",
        is_shared: true,
        read: |values, text| store(&mut values.algorithms, text.parse()),
        show: |values| values.algorithms.to_string(),
    },
    Spec {
        name: "COLL_TUNING",
        help: "A file of rules, as `coll tune` writes, which rank 0 reads for all ranks; or none",
        is_shared: false,
        read: |values, text| {
            store(&mut values.tuning, Ok((!text.eq_ignore_ascii_case("none")).then(|| text.into())))
        },
        show: |values| values.tuning.as_deref().unwrap_or("none").into(),
    },
    Spec {
        name: "COLL_REPRODUCIBLE",
        help: "1 makes reductions give the same bits on every backend, at any count",
        is_shared: true,
        read: |values, text| store(&mut values.reproducible, parse_switch(text)),
        show: |values| u8::from(values.reproducible).to_string(),
    },
    Spec {
        name: "COLL_FRAGMENT_SIZE",
        help: "The most payload in one message: auto, or from 16 B to 160 KiB",
        is_shared: true,
        read: |values, text| {
            let size = |text: &str| parse_size_within(text, 16..=Geometry::MAX_FRAGMENT);
            store(&mut values.fragment_size, or_auto(text, size))
        },
        show: |values| show_auto(values.fragment_size.map(show_size)),
    },
    Spec {
        name: "COLL_VECTOR",
        help: "The instructions of reductions: auto, avx512, avx2, neon or baseline",
        is_shared: false,
        read: |values, text| store(&mut values.vector, parse_vector(text)),
        show: |values| show_auto(values.vector.map(VectorLevel::name)),
    },
    Spec {
        name: "COLL_PORTABLE",
        help: "1 makes shared memory use only what every Unix has, as it does off Linux",
        is_shared: true,
        read: |values, text| store(&mut values.portable, parse_switch(text)),
        show: |values| u8::from(values.portable).to_string(),
    },
    Spec {
        name: "COLL_TOPOLOGY",
        help: "0 makes plans and shared memory ignore the sockets, NUMA nodes and caches that ranks are bound to",
        is_shared: true,
        read: |values, text| store(&mut values.topology, parse_switch(text)),
        show: |values| u8::from(values.topology).to_string(),
    },
    Spec {
        name: "COLL_CUDA",
        help: "0 takes every buffer for the host's, even in a process that has loaded CUDA",
        is_shared: false,
        read: |values, text| store(&mut values.cuda, parse_switch(text)),
        show: |values| u8::from(values.cuda).to_string(),
    },
    Spec {
        name: "COLL_SPIN",
        help: "How long a rank waits awake before it sleeps, such as 0, 50us, 1s or auto",
        is_shared: false,
        read: |values, text| store(&mut values.spin, or_auto(text, parse_time)),
        show: |values| show_auto(values.spin.map(humantime::format_duration)),
    },
    Spec {
        name: "COLL_PROGRESS_THREAD",
        help: "0 leaves requests to advance only within the program's own calls",
        is_shared: false,
        read: |values, text| store(&mut values.progress_thread, parse_switch(text)),
        show: |values| u8::from(values.progress_thread).to_string(),
    },
    Spec {
        name: "COLL_PROGRESS_CORE",
        help: "The core that the progress thread has to itself: a number, or auto for the rank's",
        is_shared: false,
        read: |values, text| store(&mut values.progress_core, or_auto(text, parse_core)),
        show: |values| show_auto(values.progress_core),
    },
    Spec {
        name: "COLL_WARN_AFTER",
        help: "How long a call or the start stands still before a rank says who is missing, or never",
        is_shared: false,
        read: |values, text| store(&mut values.warn_after, parse_limit(text)),
        show: |values| show_limit(values.warn_after),
    },
    Spec {
        name: "COLL_TIMEOUT",
        help: "How long a collective may stand still before it fails, such as 10min, or never",
        is_shared: false,
        read: |values, text| store(&mut values.timeout, parse_limit(text)),
        show: |values| show_limit(values.timeout),
    },
    Spec {
        name: "COLL_MAX_TEAMS",
        help: "The most teams that a rank holds at a time",
        is_shared: false,
        read: |values, text| store(&mut values.limits.teams, parse_number(text, 1, 1 << 30)),
        show: |values| values.limits.teams.to_string(),
    },
    Spec {
        name: "COLL_MAX_REQUESTS",
        help: "The most requests that a rank holds at a time",
        is_shared: false,
        read: |values, text| store(&mut values.limits.requests, parse_number(text, 1, 1 << 30)),
        show: |values| values.limits.requests.to_string(),
    },
    Spec {
        name: "COLL_INTERFACE",
        help: "The interfaces that other hosts may reach: auto, or a list like eth0,ib*,10.1.0.0/16,^docker0",
        is_shared: false,
        read: |values, text| store(&mut values.interfaces, text.parse()),
        show: |values| values.interfaces.to_string(),
    },
    Spec {
        name: "COLL_HOST_TIMEOUT",
        help: "How long another host's kernel may be silent before its ranks count as gone: 3s to 1day",
        is_shared: false,
        read: |values, text| {
            store(&mut values.host_timeout, parse_time_within(text, HOST_TIMEOUTS))
        },
        show: |values| humantime::format_duration(values.host_timeout).to_string(),
    },
    Spec {
        name: "COLL_START_TIMEOUT",
        help: "How long a starting rank waits for the others, such as 30s or 2h",
        is_shared: false,
        read: |values, text| {
            store(&mut values.boot.start_timeout, parse_time_within(text, START_TIMEOUTS))
        },
        show: |values| humantime::format_duration(values.boot.start_timeout).to_string(),
    },
    Spec {
        name: "COLL_JOB_KEY",
        help: "A long random text that all ranks have, which keeps strangers out of the job",
        // Shared settings are sent, so keys are compared in another way.
        is_shared: false,
        read: |values, text| store(&mut values.boot.job_key, JobKey::parse(text)),
        show: |values| values.boot.job_key.show(),
    },
    Spec {
        name: "COLL_PMIX_LIBRARY",
        help: "The libpmix to load under mpirun or srun --mpi=pmix: auto, or its path",
        is_shared: false,
        read: |values, text| {
            store(&mut values.boot.pmix_library, or_auto(text, |path| Ok(path.into())))
        },
        show: |values| show_auto(values.boot.pmix_library.as_ref()),
    },
    verbs::DEVICE,
    verbs::PORT,
    verbs::GID_INDEX,
    verbs::MTU,
    verbs::SERVICE_LEVEL,
    verbs::TRAFFIC_CLASS,
    verbs::PKEY,
    verbs::TIMEOUT,
    verbs::RETRIES,
    verbs::CONNECT_TRIES,
    verbs::RELAXED_ORDERING,
    verbs::QUEUE_PAIRS,
    verbs::QUEUE_DEPTH,
    verbs::RING_SIZE,
    verbs::RENDEZVOUS_SIZE,
    verbs::REGISTER_SIZE,
    profile::STATS,
    profile::TRACE,
    profile::TRACE_FRAGMENTS,
    profile::TRACE_SIZE,
    mpi::STRICT,
    mpi::PASS_ON,
    Spec {
        name: "COLL_SPLIT_HOSTS",
        help: "For tests: off, or a list like 0,0,1 that repeats over the ranks and deals them to hosts",
        is_shared: true,
        read: |values, text| store(&mut values.boot.split_hosts, parse_labels(text)),
        show: |values| show_labels(&values.boot.split_hosts),
    },
];

/// Keepalive counts in whole seconds, and up to some hours.
const HOST_TIMEOUTS: [&str; 2] = ["3s", "1day"];
/// `poll` takes no more than 2³¹ ms on some systems.
const START_TIMEOUTS: [&str; 2] = ["1ms", "20days"];

fn parse_time_within(text: &str, [least, most]: [&str; 2]) -> Result<Duration> {
    let time = parse_time(text)?;
    if !(parse_time(least)?..=parse_time(most)?).contains(&time) {
        let why = format!("{text:?} is not from {least} to {most}");
        return Err(Error::new(ErrorKind::InvalidSetting, why));
    }
    Ok(time)
}

fn parse_vector(text: &str) -> Result<Option<VectorLevel>> {
    let levels = VectorLevel::ALL.iter().map(|&level| (level.name(), Some(level)));
    let choices: Vec<_> = [("auto", None)].into_iter().chain(levels).collect();
    match choose("vector level", text, &choices)? {
        Some(level) if !level.is_supported() => {
            let had =
                choices.iter().filter(|choice| choice.1.is_none_or(VectorLevel::is_supported));
            let had = had.map(|choice| choice.0).collect::<Vec<_>>().join(", ");
            let why = format!("this processor lacks {level}; the valid values here are {had}");
            Err(Error::new(ErrorKind::InvalidSetting, why))
        }
        level => Ok(level),
    }
}
