//! Sizes, times and switches, as people type them.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use crate::{Error, ErrorKind, Result};

const PREFIXES: [&str; 5] = ["", "K", "M", "G", "T"];

fn invalid(why: String) -> Error {
    Error::new(ErrorKind::InvalidArgument, why)
}

/// Reads a number of bytes as the settings do, in any case and with any spaces. `k`, `KB` and
/// `KiB` all mean 1,024, and likewise for `M`, `G` and `T`.
///
/// ```
/// assert_eq!(coll::parse_size("4k")?, 4096);
/// assert_eq!(coll::parse_size("1.5 MiB")?, 3 << 19);
/// # Ok::<(), coll::Error>(())
/// ```
///
/// # Errors
/// If it is not a size, is no whole number of bytes, or is too large for a `usize`.
pub fn parse_size(text: &str) -> Result<usize> {
    let typed = text.trim().to_ascii_uppercase().replace('_', "");
    let digits = typed.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(typed.len());
    let (number, unit) = (&typed[..digits], typed[digits..].trim_start());
    let is_unit = |prefix: &&str| match unit.strip_prefix(prefix) {
        Some("" | "B") => true,
        Some("I" | "IB") => !prefix.is_empty(),
        Some("BYTE" | "BYTES") => prefix.is_empty(),
        _ => false,
    };
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let is_number = !fraction.contains('.') && whole.len() + fraction.len() > 0;
    let Some(power) = PREFIXES.iter().position(is_unit).filter(|_| is_number) else {
        return Err(invalid(format!("{text:?} is not a size, such as 512, 4k or 16 MiB")));
    };
    let too_large = || invalid(format!("{text:?} is too large a size"));
    let fraction = fraction.trim_end_matches('0');
    let scaled = format!("0{whole}{fraction}").parse::<u128>().ok();
    let scaled = scaled.and_then(|n| n.checked_mul(1 << (10 * power))).ok_or_else(too_large)?;
    match 10_u128.checked_pow(fraction.len() as u32) {
        Some(scale) if scaled % scale == 0 => (scaled / scale).try_into().map_err(|_| too_large()),
        _ => Err(invalid(format!("{text:?} is not a whole number of bytes"))),
    }
}

pub(super) fn parse_size_within(text: &str, range: RangeInclusive<usize>) -> Result<usize> {
    let size = parse_size(text)?;
    if !range.contains(&size) {
        let [size, least, most] = [size, *range.start(), *range.end()].map(show_size);
        return Err(invalid(format!("{size} is not from {least} to {most}")));
    }
    Ok(size)
}

pub(super) fn show_size(bytes: usize) -> String {
    match (bytes.max(1).trailing_zeros() as usize / 10).min(PREFIXES.len() - 1) {
        0 => format!("{bytes} B"),
        power => format!("{} {}iB", bytes >> (10 * power), PREFIXES[power]),
    }
}

pub(super) fn parse_time(text: &str) -> Result<Duration> {
    let typed = text.to_lowercase().replace(['µ', 'μ'], "u").replace(' ', "");
    humantime::parse_duration(if typed == "0" { "0s" } else { &typed })
        .map_err(|_| invalid(format!("{text:?} is not a time, such as 0, 50us, 2ms or 1.5s")))
}

/// A time, or a word for no limit, which 0 is too.
pub(super) fn parse_limit(text: &str) -> Result<Option<Duration>> {
    if ["never", "none", "off", "no"].iter().any(|word| text.eq_ignore_ascii_case(word)) {
        return Ok(None);
    }
    let time = parse_time(text).map_err(|error| invalid(format!("{error}, nor \"never\"")))?;
    Ok(Some(time).filter(|time| !time.is_zero()))
}

pub(super) fn show_limit(limit: Option<Duration>) -> String {
    limit.map_or_else(|| "never".into(), |time| humantime::format_duration(time).to_string())
}

pub(super) fn parse_core(text: &str) -> Result<usize> {
    let core = text.parse().ok().filter(|&core| core < 1024);
    core.ok_or_else(|| invalid(format!("{text:?} is neither auto nor a core from 0 to 1023")))
}

pub(super) fn parse_switch(text: &str) -> Result<bool> {
    let off = ["0", "no", "off", "false"].map(|word| (word, false));
    let on = ["1", "yes", "on", "true"].map(|word| (word, true));
    // `choose` passes over hyphens, and -1 is no way to say yes.
    coll_core::choose("value", &text.replace('-', "−"), &[off, on].concat())
}

pub(super) fn parse_number<T: FromStr + Display + PartialOrd>(
    text: &str,
    least: T,
    most: T,
) -> Result<T> {
    text.parse()
        .ok()
        .filter(|number| (&least..=&most).contains(&number))
        .ok_or_else(|| invalid(format!("{text:?} is not a number from {least} to {most}")))
}

/// Reads a list like `0,0,1`. `off` is the empty one.
pub(super) fn parse_labels(text: &str) -> Result<Vec<u16>> {
    let labels = text.split([',', ' ']).filter(|label| !label.is_empty());
    let labels = labels.filter(|_| !text.eq_ignore_ascii_case("off"));
    labels.map(|label| parse_number(label, 0, u16::MAX)).collect()
}

pub(super) fn show_labels(labels: &[u16]) -> String {
    let labels: Vec<_> = labels.iter().map(u16::to_string).collect();
    if labels.is_empty() { "off".into() } else { labels.join(",") }
}

/// Reads `auto` as `None`, and anything else with `parse`.
pub(super) fn or_auto<T>(text: &str, parse: impl Fn(&str) -> Result<T>) -> Result<Option<T>> {
    if text.eq_ignore_ascii_case("auto") { Ok(None) } else { parse(text).map(Some) }
}

pub(super) fn show_auto(value: Option<impl ToString>) -> String {
    value.map_or_else(|| "auto".into(), |value| value.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_people_type_them() {
        for text in ["4096", "4k", "4K", " 4 KiB ", "4kb", "4Ki", "4_096 bytes", "4.0k", "4096B"] {
            assert_eq!(parse_size(text), Ok(4096), "{text}");
        }
        assert_eq!(parse_size(".5g"), Ok(1 << 29));
        assert_eq!(parse_size("0"), Ok(0));
    }

    #[test]
    fn what_is_not_a_size_is_refused_with_the_reason() {
        let refusals = [
            (&["", "k", "-4", "4 4", "1.2.3", "4x", "4ib", "."][..], "is not a size"),
            (&["1.5", "0.1k"], "is not a whole number"),
            (&["99999999999T", "999999999999999999999999999999999999999999"], "too large"),
        ];
        for (texts, reason) in refusals {
            for text in texts {
                assert!(parse_size(text).unwrap_err().to_string().contains(reason), "{text}");
            }
        }
    }
}
