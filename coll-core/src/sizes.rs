//! Numbers of bytes, as people type and read them.

use crate::Result;
use crate::error::invalid;

const PREFIXES: [&str; 5] = ["", "K", "M", "G", "T"];

/// Reads a number of bytes in any case and with any spaces. `k`, `KB` and
/// `KiB` all mean 1,024, and likewise for `M`, `G` and `T`.
///
/// ```
/// # use coll_core::sizes::parse_size;
/// assert_eq!(parse_size("4k")?, 4096);
/// assert_eq!(parse_size("1.5 MiB")?, 3 << 19);
/// # Ok::<(), coll_core::Error>(())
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

/// In the largest unit that loses nothing, such as `4 KiB` or `4097 B`.
pub fn show_size(bytes: usize) -> String {
    match (bytes.max(1).trailing_zeros() as usize / 10).min(PREFIXES.len() - 1) {
        0 => format!("{bytes} B"),
        power => format!("{} {}iB", bytes >> (10 * power), PREFIXES[power]),
    }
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
