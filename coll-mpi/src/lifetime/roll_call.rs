//! Makes sure that every rank has the library, before any collective of ours could wait for ever.
//!
//! A rank without it goes on to the program's own calls, which a collective of ours might match. So
//! the ranks meet by empty messages, up a binary tree and down again. If that takes long, each reports
//! to some *collectors*, and the lowest of those that has the library names the ranks that are missing.

use std::ffi::c_int;
use std::ptr::null_mut;
use std::thread;
use std::time::{Duration, Instant};

use coll::{Config, Result};

use crate::host::abi::Handle;
use crate::host::{Host, check};
use crate::interpose;
use crate::policy::setting;

/// Tags that every host has, and that a program is unlikely to use.
const TREE: c_int = 32749;
const PRESENT: c_int = 32719;

/// The host's own start ends in a barrier, so ranks with the library come within moments.
const REPORT_AFTER: Duration = Duration::from_secs(3);
const WARN_AFTER: Duration = Duration::from_secs(5);
const GIVE_UP_AFTER: Duration = Duration::from_secs(15);
/// The time that a collector has to say why the job ends, before any other rank ends it.
const GRACE: Duration = Duration::from_secs(2);
const MOST_COLLECTORS: usize = 256;

pub(super) struct RollCall {
    host: &'static Host,
    rank: usize,
    size: usize,
    began: Instant,
    has_reported: bool,
    has_warned: bool,
    limit: Option<Duration>,
}

impl RollCall {
    /// Returns once all ranks have come. Otherwise it ends the job.
    pub(super) fn hold(host: &'static Host) -> Result<Self> {
        // SAFETY: the communicator is predefined.
        let (rank, size) = unsafe { host.position(host.abi.comm_world) }?;
        let began = Instant::now();
        let mut call =
            Self { host, rank, size, began, has_reported: false, has_warned: false, limit: None };
        let mut children = (2 * rank + 1..size).take(2);
        children.clone().try_for_each(|child| call.wait_for(child))?;
        if let Some(parent) = rank.checked_sub(1).map(|it| it / 2) {
            call.send(parent, TREE)?;
            call.wait_for(parent)?;
        }
        children.try_for_each(|child| call.send(child, TREE))?;
        Ok(call)
    }

    pub(super) fn has_reported(&self) -> bool {
        self.has_reported
    }

    /// Takes in the reports of so many ranks, which the program must never see. No rank may return
    /// to the program before all have done this.
    pub(super) fn clear(&self, reports: u64) -> Result<()> {
        let reports = if self.collectors().any(|it| it == self.rank) { reports } else { 0 };
        (0..reports).try_for_each(|_| self.receive(self.host.abi.any_source, PRESENT))
    }

    fn collectors(&self) -> impl Iterator<Item = usize> + use<> {
        (0..self.size).step_by(self.size.div_ceil(MOST_COLLECTORS))
    }

    fn wait_for(&mut self, rank: usize) -> Result<()> {
        while !self.has_message(rank, TREE)? {
            let waited = self.began.elapsed();
            if waited < Duration::from_millis(20) {
                thread::yield_now();
            } else {
                thread::sleep(Duration::from_micros(200));
                self.review(waited)?;
            }
        }
        self.receive(rank as c_int, TREE)
    }

    fn review(&mut self, waited: Duration) -> Result<()> {
        if waited >= REPORT_AFTER && !std::mem::replace(&mut self.has_reported, true) {
            self.collectors().try_for_each(|collector| self.send(collector, PRESENT))?;
        }
        if waited >= WARN_AFTER
            && !std::mem::replace(&mut self.has_warned, true)
            && let Some(missing) = self.describe_missing()?
        {
            crate::say(format_args!("warning: MPI_Init waits, because {missing}"));
        }
        if waited < WARN_AFTER || waited < *self.limit.get_or_insert_with(limit) {
            return Ok(());
        }
        let missing = self.describe_missing()?.unwrap_or_else(|| {
            thread::sleep(GRACE);
            format!("some ranks {ADVICE}")
        });
        crate::say(format_args!(
            "MPI_Init ends the job, because {missing}. If they are only late, raise COLL_START_TIMEOUT."
        ));
        crate::stderr::drain();
        // SAFETY: the communicator is predefined.
        check("MPI_Abort", unsafe { (self.host.mpi.abort)(self.host.abi.comm_world, 1) })
    }

    /// Nothing, unless this rank is the lowest collector that has come, and misses some rank.
    fn describe_missing(&self) -> Result<Option<String>> {
        let has_come = (0..self.size).map(|rank| self.has_message(rank, PRESENT));
        let has_come = has_come.collect::<Result<Vec<_>>>()?;
        let missing = Vec::from_iter((0..self.size).filter(|&rank| !has_come[rank]));
        let is_first = self.collectors().find(|&rank| has_come[rank]) == Some(self.rank);
        Ok((is_first && !missing.is_empty()).then(|| describe(&missing)))
    }

    fn has_message(&self, from: usize, tag: c_int) -> Result<bool> {
        let (Host { abi, mpi, .. }, mut flag) = (self.host, 0);
        // SAFETY: the host is running.
        let code = unsafe {
            (mpi.iprobe)(from as c_int, tag, abi.comm_world, &mut flag, abi.status_ignore())
        };
        check("MPI_Iprobe", code).map(|()| flag != 0)
    }

    fn receive(&self, from: c_int, tag: c_int) -> Result<()> {
        let Host { abi, mpi, .. } = self.host;
        // SAFETY: the host is running, and the message is empty.
        let code = unsafe {
            (mpi.recv)(null_mut(), 0, abi.packed, from, tag, abi.comm_world, abi.status_ignore())
        };
        check("MPI_Recv", code)
    }

    /// It does not wait, since the other rank may never call the host.
    fn send(&self, to: usize, tag: c_int) -> Result<()> {
        let (Host { abi, mpi, .. }, mut request) = (self.host, Handle::default());
        // SAFETY: the host is running, and the message is empty.
        unsafe {
            let code = (mpi.isend)(
                null_mut(),
                0,
                abi.packed,
                to as c_int,
                tag,
                abi.comm_world,
                &mut request,
            );
            check("MPI_Isend", code)?;
            check("MPI_Request_free", (mpi.request_free)(&mut request))
        }
    }
}

/// `COLL_START_TIMEOUT`, if the user has set it, or if a tool may be at work on another rank between the
/// host's start and ours. Its default is meant for ranks that are not running yet.
fn limit() -> Duration {
    const NAME: &str = "COLL_START_TIMEOUT";
    let has_tool = ["MPI_Init", "MPI_Init_thread"].into_iter().any(interpose::has_later_tool);
    let applies = has_tool || std::env::var_os(NAME).is_some_and(|value| !value.is_empty());
    let value = applies.then(|| setting(&Config::from_env().unwrap_or_default(), NAME));
    value.and_then(|it| humantime::parse_duration(&it).ok()).unwrap_or(GIVE_UP_AFTER)
}

const ADVICE: &str = "must be running without libcoll_mpi.so; preload it on every rank, or on none";

fn describe(missing: &[usize]) -> String {
    const MOST_RUNS: usize = 16;
    let runs = missing.chunk_by(|rank, next| rank + 1 == *next).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    let mut runs = Vec::from_iter(runs);
    if runs.len() > MOST_RUNS {
        runs.splice(MOST_RUNS.., [format!("and others ({} in all)", missing.len())]);
    }
    format!("{} {} {ADVICE}", if missing.len() == 1 { "rank" } else { "ranks" }, runs.join(", "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn missing_ranks_are_named_in_runs_and_never_at_great_length() {
        assert!(describe(&[3]).starts_with("rank 3 must be running without"));
        assert!(describe(&[0, 2, 3, 4, 7]).starts_with("ranks 0, 2-4, 7 must"));
        assert!(
            describe(&Vec::from_iter((0..999).step_by(2))).contains("30, and others (500 in all)")
        );
    }
}
