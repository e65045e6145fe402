//! What rank 0 prints: a table, CSV or JSON, and a progress bar if standard error is a terminal.

use std::io::{self, Write};

use coll::Team;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::{Value, json};

use super::case::Case;
use super::timing::Latency;
use super::{Options, sizes};
use crate::failure::{Failure, Result};

#[derive(Clone, Copy, clap::ValueEnum)]
pub(super) enum Format {
    Table,
    Csv,
    Json,
}

pub(super) struct Report {
    format: Format,
    backend: &'static str,
    ranks: usize,
    progress: ProgressBar,
    previous: Option<Case>,
    /// JSON is printed at the end, so that a failed run prints no half of a document.
    records: Vec<Value>,
}

impl Report {
    pub(super) fn new(team: &Team, options: &Options, cases: usize) -> Self {
        let style = ProgressStyle::with_template("{bar:30} {pos}/{len} {wide_msg}")
            .expect("the template is valid");
        Self {
            format: options.format,
            backend: team.backend(),
            ranks: team.size(),
            progress: (ProgressBar::new(cases as u64).with_style(style))
                .with_finish(ProgressFinish::AndClear),
            previous: None,
            records: Vec::new(),
        }
    }

    /// The bar is drawn only between cases, so that it takes no time from one.
    pub(super) fn begin(&self, case: &Case) {
        self.progress.set_message(case.to_string());
    }

    pub(super) fn add(&mut self, case: &Case, latency: &Latency) -> Result<()> {
        match self.format {
            Format::Table => self.print(&self.table_lines(case, latency))?,
            Format::Csv => self.print(&self.csv_lines(case, latency))?,
            Format::Json => self.records.push(self.record(case, latency)),
        }
        self.previous = Some(*case);
        self.progress.inc(1);
        Ok(())
    }

    pub(super) fn finish(self) -> Result<()> {
        self.progress.finish_and_clear();
        match self.format {
            Format::Table => self.print("\nEvery result was checked, and is right.\n"),
            Format::Csv => Ok(()),
            Format::Json => {
                let version = env!("CARGO_PKG_VERSION");
                self.print(&format!("{:#}\n", json!({"version": version, "results": self.records})))
            }
        }
    }

    fn print(&self, text: &str) -> Result<()> {
        self.progress
            .suspend(|| io::stdout().write_all(text.as_bytes()))
            .map_err(Failure::of_output)
    }

    /// Gigabytes a second, which is bytes a nanosecond.
    fn bus_bandwidth(&self, case: &Case, latency: &Latency) -> Option<f64> {
        case.bus_bytes(self.ranks).map(|bytes| bytes / latency.median.max(1) as f64)
    }

    /// The fields of CSV and JSON. Scripts depend on their names and order: add only at the end.
    fn record(&self, case: &Case, latency: &Latency) -> Value {
        json!({
            "collective": case.collective.to_string(),
            "backend": self.backend,
            "ranks": self.ranks,
            "type": case.flow().map(|_| case.datatype.to_string()),
            "op": case.reduces().then(|| case.operator.to_string()),
            "bytes": case.bytes() as u64,
            "calls": latency.calls,
            "median_us": microseconds(latency.median),
            "p99_us": microseconds(latency.p99),
            "bus_gb_per_s": self.bus_bandwidth(case, latency).map(|x| (x * 1e6).round() / 1e6),
        })
    }

    fn csv_lines(&self, case: &Case, latency: &Latency) -> String {
        let record = self.record(case, latency);
        let (mut names, mut cells) = (Vec::new(), Vec::new());
        for (name, value) in record.as_object().into_iter().flatten() {
            names.push(name.as_str());
            cells.push(match value {
                Value::Null => String::new(),
                Value::String(text) => text.clone(),
                number => number.to_string(),
            });
        }
        let header = if self.previous.is_none() { names.join(",") + "\n" } else { String::new() };
        header + &cells.join(",") + "\n"
    }

    fn table_lines(&self, case: &Case, latency: &Latency) -> String {
        let mut text = String::new();
        if self.previous.is_none() {
            let ranks = if self.ranks == 1 { "rank" } else { "ranks" };
            text += &format!("{} {ranks}, backend {}\n", self.ranks, self.backend);
        }
        // The collectives that move no data have a row each, under one heading.
        if self.previous.is_none_or(|previous| previous.flow() != case.flow()) {
            text += &heading(case);
        }
        let name = match case.flow() {
            Some(_) => sizes::exactly(case.bytes()),
            None => case.collective.to_string(),
        };
        let time = |nanoseconds| format!("{:.2}", microseconds(nanoseconds));
        let bandwidth = self.bus_bandwidth(case, latency).map_or("-".into(), |x| format!("{x:.3}"));
        let calls = latency.calls.to_string();
        text + &row([&name, &time(latency.median), &time(latency.p99), &bandwidth, &calls])
    }
}

fn heading(case: &Case) -> String {
    let Case { collective, datatype, operator, .. } = case;
    let (title, first) = match case.flow() {
        Some(_) if case.reduces() => (format!("{collective} ({datatype}, {operator})"), "size"),
        Some(_) => (format!("{collective} ({datatype})"), "size"),
        None => ("synchronisation".into(), ""),
    };
    format!("\n{title}\n") + &row([first, "median µs", "p99 µs", "bus GB/s", "calls"])
}

fn row([first, median, p99, bandwidth, calls]: [&str; 5]) -> String {
    format!("{first:>12} {median:>12} {p99:>12} {bandwidth:>10} {calls:>8}\n")
}

fn microseconds(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / 1e3
}
