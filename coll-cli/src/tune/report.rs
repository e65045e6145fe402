//! What rank 0 shows: a progress bar if standard error is a terminal, and then the gains.

use std::fmt::{self, Write as _};
use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;

use coll_core::Setup;
use coll_core::sizes::show_size;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::search::{Cell, Findings, Win};
use crate::failure::{Failure, Result};
use crate::info::list;

pub(super) fn progress_bar(is_shown: bool, time: Duration) -> ProgressBar {
    let style = ProgressStyle::with_template("{bar:30} {percent:>3}% {wide_msg}");
    let bar =
        if is_shown { ProgressBar::new(time.as_millis() as u64) } else { ProgressBar::hidden() };
    bar.with_style(style.expect("the template is valid")).with_finish(ProgressFinish::AndClear)
}

/// The bar is drawn only between cells, so that it takes no time from a measurement.
pub(super) fn show_progress(bar: &ProgressBar, spent: Duration, cell: Cell) {
    bar.set_position(spent.as_millis() as u64);
    bar.set_message(cell.to_string());
}

impl fmt::Display for Cell {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.bytes {
            0 => write!(f, "{}", self.collective),
            bytes => write!(f, "{} of {}", self.collective, show_size(bytes)),
        }
    }
}

fn describe(Setup { algorithm, radix, fragment_bytes }: Setup) -> String {
    let radix = radix.map(|radix| format!("radix {radix}"));
    let parts = [algorithm.map(|it| it.to_string()), radix, fragment_bytes.map(show_size)];
    Vec::from_iter(parts.into_iter().flatten()).join(", ")
}

pub(super) fn print(findings: &Findings, path: &Path) -> Result<()> {
    io::stdout().write_all(text(findings, path).as_bytes()).map_err(Failure::of_output)
}

fn text(
    Findings { ranks, backend, wins, measured, unmeasured, .. }: &Findings,
    path: &Path,
) -> String {
    let mut text = String::new();
    let mut row = |[call, usual, tuned, before, after, gain]: [&str; 6]| {
        _ = writeln!(text, "{call:<28} {usual:<19} {tuned:<27} {before:>10} {after:>10} {gain:>9}");
    };
    if !wins.is_empty() {
        row(["call", "default", "tuned", "default µs", "tuned µs", "speed-up"]);
    }
    for Win { cell, usual, rule, times } in wins {
        let [usual, tuned] = [Setup { fragment_bytes: None, ..*usual }, rule.setup].map(describe);
        let [before, after] = times.map(|time| format!("{:.2}", time / 1000.0));
        let gain = format!("{:.2}×", times[0] / times[1]);
        row([&cell.to_string(), &usual, &tuned, &before, &after, &gain]);
    }
    let (count, path) = (wins.len(), path.display());
    let logarithm: f64 = wins.iter().map(|win| (win.times[0] / win.times[1]).ln()).sum();
    let mean = |cases: usize| (logarithm / cases as f64).exp();
    text += &match count {
        0 => format!(
            "With {ranks} ranks on {backend}, nothing beat the defaults by more than the noise. \
             The number of cases timed was {measured}.\n"
        ),
        _ => format!(
            "\nWith {ranks} ranks on {backend}, {count} of {measured} cases are faster than with the \
             defaults.\nThe geometric mean of the speed-up is {:.2}× in those, and {:.2}× in all.\n",
            mean(count),
            mean(*measured)
        ),
    };
    if !unmeasured.is_empty() {
        let cells = list(unmeasured.iter());
        _ = writeln!(
            text,
            "For want of time (see --time) or memory, these and larger calls keep the defaults: {cells}."
        );
    }
    text + &format!("Wrote {path}. To use it, set COLL_TUNING={path}\n")
}
