//! `coll perf --compare`: how two kept runs differ.

use std::collections::HashMap;
use std::io::{self, Write};
use std::path::Path;

use coll_core::status::printable;
use serde_json::{Map, Value};

use super::results::{Results, Row};
use super::{chart, sizes};
use crate::failure::{FAILED, Failure, REFUSED, Result};
use crate::output_file::OutputFile;

/// The resolution of a result, below which no time is taken to be.
const NANOSECOND: f64 = 1e-3;

pub(super) fn parse_percent(text: &str) -> Result<f64, String> {
    let number = text.trim().trim_end_matches('%').trim_end().parse().ok();
    let number = number.filter(|number: &f64| number.is_finite() && *number >= 0.0);
    number.ok_or_else(|| "expected a percentage that is not negative, such as 10 or 2.5%".into())
}

/// `threshold` is the percentage by which a median may grow.
pub(super) fn main(paths: [&Path; 2], threshold: f64, chart: Option<OutputFile>) -> Result<()> {
    let (before, after) = (Results::read(paths[0])?, Results::read(paths[1])?);
    let pairs = pair(&before.rows, &after.rows);
    if pairs.is_empty() {
        let message = format!(
            "{:?} and {:?} share no result with the same collective, ranks, type, operator, size and mode",
            paths[0], paths[1]
        );
        return Err(Failure::new(REFUSED, message));
    }
    let is_loss = |pair: &&Pair<'_>| pair.ratio() > 1.0 + threshold / 100.0 + 1e-9;
    let losses = pairs.iter().filter(is_loss).count();

    let mut text = differences(&before, &after);
    for group in pairs.chunk_by(|a, b| a.0.title() == b.0.title()) {
        text += &format!("\n{}\n", group[0].0.title());
        text += &format!("{:>12}{:>13}{:>13}{:>10}\n", "size", "before µs", "after µs", "change");
        for pair in group {
            let (size, change) = (sizes::exactly(pair.0.bytes.into()), percent(pair.ratio()));
            let (from, to) = (pair.0.median_us, pair.1.median_us);
            let mark = if is_loss(&pair) { "  slower" } else { "" };
            text += &format!("{size:>12} {from:>12.2} {to:>12.2} {change:>9}{mark}\n");
        }
    }
    text += "\n";
    for (path, results) in paths.iter().zip([&before, &after]) {
        if results.complete == Some(false) {
            text += &format!("{path:?} is from a run that was interrupted.\n");
        }
        if let unpaired @ 1.. = results.rows.len() - pairs.len() {
            text += &format!("Results that are only in {path:?}: {unpaired}.\n");
        }
    }
    let mean = (pairs.iter().map(|pair| pair.ratio().ln()).sum::<f64>() / pairs.len() as f64).exp();
    text += &format!("The geometric mean of the times changed by {}.\n", percent(mean));
    text += &format!("Slower by more than {threshold}%: {losses} of {}.\n", pairs.len());

    if let Some(file) = chart {
        let names = paths.map(|path| path.to_string_lossy());
        file.write(&chart::draw(&[(&names[0], &before), (&names[1], &after)]))?;
    }
    io::stdout().write_all(text.as_bytes()).map_err(Failure::of_output)?;
    if losses > 0 { Err(Failure::silent(FAILED)) } else { Ok(()) }
}

/// One case, before and after.
struct Pair<'a>(&'a Row, &'a Row);

impl Pair<'_> {
    fn ratio(&self) -> f64 {
        self.1.median_us.max(NANOSECOND) / self.0.median_us.max(NANOSECOND)
    }
}

/// A case that was run several times is paired in order.
fn pair<'a>(before: &'a [Row], after: &'a [Row]) -> Vec<Pair<'a>> {
    let key = |row: &Row| (row.title(), row.bytes);
    let mut unpaired = HashMap::<_, Vec<_>>::new();
    after.iter().rev().for_each(|row| unpaired.entry(key(row)).or_default().push(row));
    let partner = |row| Some(Pair(row, unpaired.get_mut(&key(row))?.pop()?));
    before.iter().filter_map(partner).collect()
}

fn percent(ratio: f64) -> String {
    format!("{:+.1}%", 100.0 * (ratio - 1.0))
}

/// A line for each fact that both runs recorded, and that differs.
fn differences(before: &Results, after: &Results) -> String {
    let facts = |results: &Results| {
        let mut facts = Map::from_iter([("version".into(), Value::from(&*results.version))]);
        facts.extend(results.machine.clone().into_iter().chain(results.settings.clone()));
        facts
    };
    let (before, after) = (facts(before), facts(after));
    let line = |(name, was): (&String, &Value)| {
        let now = after.get(name).filter(|&now| now != was)?;
        Some(printable(&format!("{name} was {was}, and is {now}.")) + "\n")
    };
    before.iter().filter_map(line).collect()
}
