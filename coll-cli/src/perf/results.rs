//! The JSON document of a run, which users keep: making it, and reading it back.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use coll::Config;
use coll_core::status::printable;
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::failure::{Failure, REFUSED, Result};
use crate::machine;

/// Raised only when an older reader would misread a document. One without a number is of format 1.
const FORMAT: u64 = 1;
const MOST_BYTES: u64 = 256 << 20;

/// A document with no result yet.
pub(super) fn begin(config: &Config) -> Value {
    let settings = config.settings().into_iter().map(|setting| (setting.name, setting.value));
    json!({
        "version": env!("CARGO_PKG_VERSION"),
        "format": FORMAT,
        "machine": machine::describe(config),
        "settings": Value::from_iter(settings),
        "complete": false,
        "results": [],
    })
}

/// What a comparison and a chart need of a document.
#[derive(Deserialize)]
#[serde(expecting = "the output of `coll perf --format json`")]
pub(super) struct Results {
    pub(super) version: String,
    #[serde(default)]
    pub(super) machine: Map<String, Value>,
    #[serde(default)]
    pub(super) settings: Map<String, Value>,
    pub(super) complete: Option<bool>,
    #[serde(rename = "results")]
    pub(super) rows: Vec<Row>,
}

#[derive(Deserialize)]
pub(super) struct Row {
    collective: String,
    ranks: u64,
    #[serde(rename = "type")]
    datatype: Option<String>,
    op: Option<String>,
    mode: String,
    /// Older documents have none.
    memory: Option<String>,
    thread: u64,
    pub(super) bytes: u64,
    pub(super) median_us: f64,
}

impl Row {
    /// What was called, but for its size.
    pub(super) fn title(&self) -> String {
        let mode = (self.mode != "blocking").then(|| self.mode.clone());
        let thread = (self.thread > 0).then(|| format!("thread {}", self.thread));
        let memory = self.memory.clone().filter(|memory| memory != "host");
        let details =
            [self.datatype.clone(), self.op.clone(), mode, memory, thread].into_iter().flatten();
        let details = match Vec::from_iter(details).join(", ").as_str() {
            "" => String::new(),
            details => format!(" ({details})"),
        };
        let plural = if self.ranks == 1 { "" } else { "s" };
        printable(&format!("{}{details}, {} rank{plural}", self.collective, self.ranks))
    }
}

impl Results {
    pub(super) fn of(document: &Value) -> Self {
        Self::deserialize(document).expect("this program made the document")
    }

    pub(super) fn read(path: &Path) -> Result<Self> {
        let refuse = |why: &dyn std::fmt::Display| {
            Failure::new(REFUSED, printable(&format!("cannot read results from {path:?}: {why}")))
        };
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(MOST_BYTES + 1).read_to_end(&mut bytes))
            .map_err(|error| refuse(&error))?;
        if bytes.len() as u64 > MOST_BYTES {
            return Err(refuse(&format!("it is longer than {} MiB", MOST_BYTES >> 20)));
        }
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        let document: Value = serde_json::from_str(&text).map_err(|error| {
            refuse(&format!("{error}; make the file with `coll perf --format json`"))
        })?;
        if let Some(format) = document.get("format").filter(|&format| format != FORMAT) {
            return Err(refuse(&format!("its format is {format}, and this coll reads {FORMAT}")));
        }
        // Only an error from the text has a line.
        let results: Self = serde_json::from_str(&text).map_err(|error| refuse(&error))?;
        match results.rows.iter().find(|row| row.median_us < 0.0) {
            Some(row) => Err(refuse(&format!("{} has a negative median_us", row.title()))),
            None => Ok(results),
        }
    }
}
