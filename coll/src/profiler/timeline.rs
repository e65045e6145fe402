//! The timeline, as JSON in the Trace Event format.
//!
//! A rank is a process. Spans on one of its threads must nest, and those of non-blocking calls and
//! of fragments do not, so each team gets as many threads as it has had spans at a time.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fmt::{self, Display, Write as _};
use std::io::{self, Write};

use coll_core::recorder::{Span, SpanKind};
use rustc_hash::FxHashMap;

use super::job::{Job, name_of};
use super::report::Report;

/// Above every rank's process, since viewers take a thread with its process's number for the main one.
const FIRST_THREAD: usize = 100_000;

/// A string in JSON.
struct Text<'a>(&'a str);

impl Display for Text<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_char('"')?;
        self.0.chars().try_for_each(|it| match it {
            '"' | '\\' => write!(f, "\\{it}"),
            _ if it.is_control() || it == '<' => write!(f, "\\u{:04x}", u32::from(it)),
            _ => f.write_char(it),
        })?;
        f.write_char('"')
    }
}

/// Nanoseconds, which the format wants as microseconds.
struct Micros(u64);

impl Display for Micros {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{:03}", self.0 / 1000, self.0 % 1000)
    }
}

/// The threads for one kind of span of one team.
#[derive(Default)]
struct Track {
    /// Each with the end of its span.
    busy: BinaryHeap<Reverse<(u64, usize)>>,
    free: BinaryHeap<Reverse<usize>>,
}

impl Track {
    /// The first thread that is free at `start`, which must never fall.
    fn take_free(&mut self, start: u64) -> Option<usize> {
        while let Some(&Reverse((_, thread))) = self.busy.peek().filter(|it| it.0.0 < start) {
            self.busy.pop();
            self.free.push(Reverse(thread));
        }
        self.free.pop().map(|it| it.0)
    }
}

struct Timeline<'a, W> {
    out: W,
    job: &'a Job<'a>,
    /// The job's time at which the timeline starts.
    origin: u64,
    threads: usize,
}

/// What is missing from the timeline, as sentences.
pub(super) fn notes(job: &Job<'_>) -> Vec<String> {
    let sum = |nth: usize| job.reports.iter().map(|it| it.recording.dropped[nth]).sum::<u64>();
    let dropped = describe_dropped([sum(0), sum(1)]);
    let dropped =
        dropped.map(|what| format!("The ranks {what}; raise COLL_TRACE_SIZE to keep more."));
    job.notes().into_iter().chain(dropped).collect()
}

fn describe_dropped(dropped: [u64; 2]) -> Option<String> {
    let kinds = dropped.into_iter().zip(["calls", "fragments and stalls"]).filter(|it| it.0 > 0);
    let kinds = Vec::from_iter(kinds.map(|(count, kind)| format!("{count} {kind}")));
    (!kinds.is_empty()).then(|| format!("dropped the earliest {}", kinds.join(" and ")))
}

pub(super) fn write(job: &Job<'_>, id: &str, mut out: impl Write) -> io::Result<()> {
    let origin = job.reports.iter().map(|it| job.scale(it).ns(it.own_time[0].ticks)).min();
    let origin = origin.unwrap_or(0);
    let notes = Vec::from_iter(notes(job).iter().map(|note| Text(note).to_string())).join(",");
    let (version, ranks, error) = (env!("CARGO_PKG_VERSION"), job.size(), job.clock_error());
    write!(
        out,
        r#"{{"displayTimeUnit":"ns","otherData":{{"job":"{id}","version":"{version}","ranks":{ranks},"unix_time_us":{},"clock_error_us":{},"notes":[{notes}]}},"traceEvents":["#,
        origin / 1000,
        Micros(error),
    )?;
    let mut timeline = Timeline { out, job, origin, threads: FIRST_THREAD };
    let mut reports = job.reports.iter().peekable();
    for rank in 0..ranks {
        let report = reports.next_if(|report| report.rank == rank);
        let gap = if report.is_none() { ", no record" } else { "" };
        let name = format!("rank {rank} ({}{gap})", job.place(rank));
        let (comma, process, name) = (if rank == 0 { "" } else { "," }, rank + 1, Text(&name));
        write!(
            timeline.out,
            r#"{comma}
{{"ph":"M","pid":{process},"name":"process_name","args":{{"name":{name}}}}},
{{"ph":"M","pid":{process},"name":"process_sort_index","args":{{"sort_index":{rank}}}}}"#
        )?;
        report.into_iter().try_for_each(|report| timeline.write_rank(report))?;
    }
    timeline.out.write_all(b"\n]}\n")
}

impl<W: Write> Timeline<'_, W> {
    fn write_rank(&mut self, report: &Report) -> io::Result<()> {
        let (scale, origin, process) = (self.job.scale(report), self.origin, report.rank + 1);
        let time = |ticks| scale.ns(ticks).saturating_sub(origin);
        let mut spans = Vec::from_iter(&report.recording.spans);
        spans.sort_unstable_by_key(|span| span.start);
        let mut tracks = FxHashMap::<_, Track>::default();
        for span in spans {
            let Some((name, category, arguments)) = describe(span) else { continue };
            let team = report.recording.teams[usize::from(span.row.team)].name.as_str();
            let (start, end) = (time(span.start), time(span.end));
            let track = tracks.entry((team, category)).or_default();
            let thread = match track.take_free(start) {
                Some(thread) => thread,
                None if category == "call" => self.add_thread(process, team)?,
                None => self.add_thread(process, &format!("{team}: {category}s"))?,
            };
            track.busy.push(Reverse((end, thread)));
            let (start, time, number) =
                (Micros(start), Micros(end.saturating_sub(start)), span.number);
            write!(
                self.out,
                r#",
{{"ph":"X","pid":{process},"tid":{thread},"ts":{start},"dur":{time},"name":"{name}","cat":"{category}","args":{{"call":{number},{arguments}}}}}"#
            )?;
        }
        let [first, last] = report.own_time.map(|reading| time(reading.ticks));
        if let Some(what) = describe_dropped(report.recording.dropped) {
            let [calls, details] = report.recording.dropped;
            self.mark(process, first, &what, &format!(r#""calls":{calls},"details":{details}"#))?;
        }
        if !report.failure.is_empty() {
            self.mark(process, last, "failure", &format!(r#""error":{}"#, Text(&report.failure)))?;
        }
        Ok(())
    }

    fn add_thread(&mut self, process: usize, name: &str) -> io::Result<usize> {
        self.threads += 1;
        let (thread, name) = (self.threads, Text(name));
        write!(
            self.out,
            r#",
{{"ph":"M","pid":{process},"tid":{thread},"name":"thread_name","args":{{"name":{name}}}}}"#
        )?;
        Ok(thread)
    }

    /// Writes an instant event of a whole process.
    fn mark(&mut self, process: usize, ns: u64, name: &str, arguments: &str) -> io::Result<()> {
        let (time, name) = (Micros(ns), Text(name));
        write!(
            self.out,
            r#",
{{"ph":"i","s":"p","pid":{process},"tid":{process},"ts":{time},"name":{name},"cat":"note","args":{{{arguments}}}}}"#
        )
    }
}

/// A span's name, its category, and its arguments but for the call's number. None has a user's text.
fn describe(span: &Span) -> Option<(String, &'static str, String)> {
    let Span { amount, peer, row, .. } = *span;
    let call = |end| (name_of(row) + end, "call", format!(r#""bytes":{amount}"#));
    let stall = |name: &str| (name.into(), "stall", format!(r#""fragment":{amount},"to":{peer}"#));
    Some(match span.kind()? {
        SpanKind::Call => call(""),
        SpanKind::Failed => call(" (failed)"),
        SpanKind::Unfinished => call(" (unfinished)"),
        SpanKind::Fragment => ("fragment".into(), "fragment", format!(r#""fragment":{amount}"#)),
        SpanKind::NoCredit => stall("no receive credit"),
        SpanKind::Parked => stall("no queue credit or slot"),
    })
}
