//! What `COLL_STATS=1` prints.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use coll::{Error, ErrorKind, Result};

// Relaxed throughout: MPI orders every call after initialisation and before finalisation.
static ENABLED: AtomicBool = AtomicBool::new(false);
static SERVED: AtomicU64 = AtomicU64::new(0);
static PASSED: AtomicU64 = AtomicU64::new(0);

/// Reads the setting. Only rank 0 reports, but a bad value is an error on any rank.
pub(crate) fn configure(rank: usize) -> Result<()> {
    let value = std::env::var_os("COLL_STATS").unwrap_or_default();
    ENABLED.store(parse(&value.to_string_lossy())? && rank == 0, Relaxed);
    Ok(())
}

fn parse(value: &str) -> Result<bool> {
    match value.trim().to_ascii_lowercase().as_str() {
        "1" | "true" | "yes" | "on" => Ok(true),
        "" | "0" | "false" | "no" | "off" => Ok(false),
        _ => {
            let why = format!("COLL_STATS: unknown value {value:?}; the valid values are 0, 1");
            Err(Error::new(ErrorKind::InvalidSetting, why))
        }
    }
}

/// Adds the calls that a communicator has counted by itself, off the path of a call.
pub(crate) fn add_served(calls: u64) {
    SERVED.fetch_add(calls, Relaxed);
}

#[inline]
pub(crate) fn count_passed() {
    if ENABLED.load(Relaxed) {
        PASSED.fetch_add(1, Relaxed);
    }
}

pub(crate) fn report() {
    if ENABLED.swap(false, Relaxed) {
        let (served, passed) = (SERVED.load(Relaxed), PASSED.load(Relaxed));
        crate::say(format_args!("served {served} collective calls, passed on {passed}"));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_setting_is_a_switch_and_anything_else_is_named() {
        assert_eq!(["1", " Yes", "", "0"].map(parse), [true, true, false, false].map(Ok));
        assert!(parse("2").unwrap_err().to_string().starts_with("COLL_STATS: unknown value \"2\""));
    }
}
