//! What `COLL_STATS=1` prints.

use std::ffi::c_int;
use std::fmt::Write;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use coll::{Config, Result};
use parking_lot::Mutex;

use crate::host::abi::SUCCESS;
use crate::outcome::Reason;

// Relaxed throughout: MPI orders every call after initialisation and before finalisation.
static ENABLED: AtomicBool = AtomicBool::new(false);
/// The tallies that have counted a call.
static USED: Mutex<Vec<&'static Tally>> = Mutex::new(Vec::new());

/// Reads the setting. Only rank 0 reports, but a bad value is an error on any rank.
pub(crate) fn configure(rank: usize) -> Result<()> {
    let value = std::env::var_os("COLL_STATS").unwrap_or_default();
    ENABLED.store(parse(&value.to_string_lossy())? && rank == 0, Relaxed);
    Ok(())
}

/// By itself, so that the statistics still come when another setting is bad.
fn parse(value: &str) -> Result<bool> {
    let settings = Config::default().set("COLL_STATS", value)?.settings();
    Ok(settings.iter().any(|setting| setting.name == "COLL_STATS" && setting.value == "1"))
}

/// The calls of one collective, with those of its large-count form.
pub(crate) struct Tally {
    name: &'static str,
    is_used: AtomicBool,
    served: AtomicU64,
    passed: [AtomicU64; Reason::NAMES.len()],
}

impl Tally {
    pub(crate) const fn new(name: &'static str) -> Self {
        let (served, passed) = (AtomicU64::new(0), [const { AtomicU64::new(0) }; _]);
        Self { name, is_used: AtomicBool::new(false), served, passed }
    }

    #[inline(always)]
    pub(crate) fn count_served(&'static self) {
        if ENABLED.load(Relaxed) {
            self.count(&self.served);
        }
    }

    /// The same, for a call that then returns what this does.
    #[inline(always)]
    pub(crate) fn count_success(&'static self) -> c_int {
        self.count_served();
        SUCCESS
    }

    #[inline]
    pub(crate) fn count_passed(&'static self, reason: Reason) {
        if ENABLED.load(Relaxed) {
            self.count(&self.passed[reason as usize]);
        }
    }

    #[cold]
    fn count(&'static self, counter: &AtomicU64) {
        counter.fetch_add(1, Relaxed);
        if !self.is_used.load(Relaxed) && !self.is_used.swap(true, Relaxed) {
            USED.lock().push(self);
        }
    }
}

pub(crate) fn report() {
    if ENABLED.swap(false, Relaxed) {
        crate::say(describe(&mut USED.lock()));
    }
}

fn describe(tallies: &mut [&Tally]) -> String {
    tallies.sort_by_key(|tally| tally.name);
    let width = tallies.iter().map(|tally| tally.name.len()).fold(10, usize::max);
    let mut table =
        format!("\n  {:width$} {:>10} {:>10}  why", "collective", "served", "passed on");
    let (mut all_served, mut all_passed) = (0, 0);
    for tally in tallies {
        let (served, counts) =
            (tally.served.load(Relaxed), tally.passed.each_ref().map(|n| n.load(Relaxed)));
        let passed: u64 = counts.iter().sum();
        let reasons = Reason::NAMES.iter().zip(counts).filter(|&(_, count)| count > 0);
        let reasons: Vec<_> = reasons.map(|(name, count)| format!("{name}: {count}")).collect();
        let row = format!("{:width$} {served:10} {passed:10}  {}", tally.name, reasons.join(", "));
        let _ = write!(table, "\n  {}", row.trim_end());
        (all_served, all_passed) = (all_served + served, all_passed + passed);
    }
    format!("served {all_served} collective calls, passed on {all_passed}{table}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_setting_is_a_switch_and_anything_else_is_named() {
        assert_eq!(["1", " Yes", "", "0"].map(parse), [true, true, false, false].map(Ok));
        assert!(parse("2").unwrap_err().to_string().starts_with("COLL_STATS: unknown value \"2\""));
    }

    #[test]
    fn the_table_has_a_row_for_each_collective_with_its_reasons() {
        let (reduce, barrier) = (Tally::new("MPI_Reduce"), Tally::new("MPI_Barrier"));
        barrier.served.store(12, Relaxed);
        reduce.passed[Reason::Intercommunicator as usize].store(1, Relaxed);
        reduce.passed[Reason::InvalidArgument as usize].store(2, Relaxed);
        let expected = [
            "served 12 collective calls, passed on 3",
            "  collective      served  passed on  why",
            "  MPI_Barrier         12          0",
            "  MPI_Reduce           0          3  intercommunicator: 1, invalid argument: 2",
        ];
        assert_eq!(describe(&mut [&reduce, &barrier]), expected.join("\n"));
    }
}
