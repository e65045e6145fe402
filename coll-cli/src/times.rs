//! The flags that take a time. They read it as the settings do, so it needs a unit.

use std::time::Duration;

use coll_boot::times::{parse_limit, parse_time};

/// How long to measure, or to wait.
pub(crate) fn parse_period(text: &str) -> Result<Duration, &'static str> {
    let sensible = Duration::from_millis(10)..=Duration::from_secs(24 * 60 * 60);
    let time = parse_time(text).ok().filter(|time| sensible.contains(time));
    time.ok_or("expected a time from 10ms to 24h, such as 30s or 5min")
}

/// Zero stands for no limit.
pub(crate) fn parse_time_limit(text: &str) -> coll::Result<Duration> {
    parse_limit(text).map(Option::unwrap_or_default)
}
