//! `coll status`: what the user's running jobs are doing.

mod json;
mod survey;

use std::io::{self, IsTerminal, Write};
use std::thread;
use std::time::{Duration, Instant};

use coll_control::status::{LocalJob, local_jobs};
use coll_core::status::{Length, printable};

use self::survey::{Seen, Surveys};
use crate::failure::{FAILED, Failure, Result};
use crate::info::Format;
use crate::times::parse_period;

const HELP: &str = "\
Examples:
  coll status                   every job of yours that has a rank on this host
  coll status --pid 4051        only the job of that rank, or that launcher
  coll status --watch           look again every 2 seconds
  coll status --format json     everything, for a script

Exit status:
  0  success, whatever state the jobs are in, and even if there is none
  1  the job that was named is not here or is another user's, or the output could not be written
  2  an argument was refused";

/// How much of a job's command line fits on a screen.
const LONGEST_COMMAND: usize = 60;

#[derive(clap::Args)]
#[command(after_help = HELP)]
pub(crate) struct Options {
    /// Only the jobs of this process, and of its descendants
    #[arg(short, long, value_name = "PID", value_parser = clap::value_parser!(u32).range(1..))]
    pid: Option<u32>,
    /// Only the job with this id
    #[arg(short, long, value_name = "ID", value_parser = parse_id)]
    job: Option<u32>,
    /// Leave out no team, rank or process id
    #[arg(short, long)]
    all: bool,
    /// Look again at this interval, 2s by default, until interrupted or until the named job ends
    #[arg(short, long, value_name = "TIME", value_parser = parse_period)]
    #[arg(num_args = 0..=1, default_missing_value = "2s")]
    watch: Option<Duration>,
    /// How long the ranks have to answer
    #[arg(long, value_name = "TIME", value_parser = parse_period, default_value = "1.5s")]
    timeout: Duration,
    /// How to print it
    #[arg(long, value_enum, ignore_case = true, default_value_t = Format::Text)]
    format: Format,
}

fn parse_id(text: &str) -> Result<u32, &'static str> {
    u32::from_str_radix(text.trim(), 16).map_err(|_| "a job's id is 8 hexadecimal digits")
}

pub(crate) fn main(options: &Options) -> Result<()> {
    let (mut surveys, mut is_first) = (Surveys::new(), true);
    loop {
        let began = Instant::now();
        let (own, others): (Vec<_>, Vec<_>) = options.jobs()?.into_iter().partition(|it| it.is_own);
        let seen = surveys.take(own, began + options.timeout)?;
        match options.selection().filter(|_| seen.is_empty()) {
            Some(_) if !is_first => return Ok(()),
            Some(job) if !others.is_empty() => {
                return Err(Failure::new(FAILED, format!("{job} is another user's")));
            }
            Some(job) => {
                return Err(Failure::new(FAILED, format!("{job} has no rank on this host")));
            }
            None => options.print(&seen, is_first).map_err(Failure::of_output)?,
        }
        let Some(interval) = options.watch else { return Ok(()) };
        thread::sleep(interval.saturating_sub(began.elapsed()));
        is_first = false;
    }
}

impl Options {
    /// The choice goes by the sockets' names, so no other job is asked anything.
    fn jobs(&self) -> Result<Vec<LocalJob>> {
        let mut jobs = local_jobs().map_err(|cause| {
            Failure::new(
                FAILED,
                format!("cannot find jobs without Linux's /proc/net/unix: {cause}"),
            )
        })?;
        jobs.retain(|job| {
            self.job.is_none_or(|id| id == job.id)
                && self.pid.is_none_or(|pid| job.ranks.iter().any(|rank| rank.descends_from(pid)))
        });
        Ok(jobs)
    }

    fn selection(&self) -> Option<String> {
        match (self.job, self.pid) {
            (None, None) => None,
            (Some(id), None) => Some(format!("job {id:08x}")),
            (None, Some(pid)) => Some(format!("the job of process {pid}")),
            (Some(id), Some(pid)) => Some(format!("job {id:08x} of process {pid}")),
        }
    }

    fn print(&self, jobs: &[Seen], is_first: bool) -> io::Result<()> {
        let mut out = io::stdout().lock();
        let text = match (self.format, self.watch) {
            (Format::Json, _) => json::document(jobs),
            (Format::Text, Some(_)) if out.is_terminal() => {
                format!("\x1b[H\x1b[J{}", self.text(jobs))
            }
            (Format::Text, _) if is_first => self.text(jobs),
            (Format::Text, _) => format!("\n{}", self.text(jobs)),
        };
        out.write_all((text + "\n").as_bytes())?;
        out.flush()
    }

    fn text(&self, jobs: &[Seen]) -> String {
        if jobs.is_empty() {
            return "No job of yours has a rank on this host.".into();
        }
        let describe = |seen: &Seen| {
            let mut title = format!("job {:08x}, {} ranks", seen.id, seen.job.0.len());
            if let Some(command) = &seen.command {
                let cut = command.char_indices().nth(LONGEST_COMMAND).filter(|_| !self.all);
                let shown = cut.map_or(command.clone(), |(at, _)| format!("{}…", &command[..at]));
                title += &format!(": {}", printable(&shown));
            }
            let lines = seen.job.describe(if self.all { Length::Full } else { Length::Screen });
            let lines = lines.iter().map(String::as_str).chain(seen.problem);
            lines.fold(title, |text, line| text + "\n  " + line)
        };
        Vec::from_iter(jobs.iter().map(describe)).join("\n\n")
    }
}
