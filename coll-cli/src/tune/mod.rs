//! `coll tune`: times the ways to run each collective, and writes rules for those that win.
//!
//! All ranks see the same times, so all take the same decisions. Rank 0 reports and writes the file.

mod file;
mod report;
mod search;
mod verdict;

use std::path::PathBuf;
use std::time::Duration;

use clap::ValueHint::{FilePath, Other};
use coll::raw::Collective;
use coll::{Config, Team};

use crate::failure::{Failure, REFUSED, Result};
use crate::named::Named;
use crate::output_file::OutputFile;
use crate::perf::{self, Sizes, agree};
use crate::run;
use crate::times::parse_period;

const HELP: &str = "\
Examples:
  coll tune -n 8 --output tuning.toml                 every collective, in about a minute
  coll tune allreduce -n 8 --time 5min -o sums.toml   one collective, more thoroughly
  srun -N 4 -n 64 coll tune --output tuning.toml      under another launcher, on any hosts
  COLL_TUNING=tuning.toml coll run -n 8 ./program     use the rules

Exit status:
  0  the file was written
  1  a result was wrong, or a call failed
  2  an argument or a setting was refused";

#[derive(clap::Args)]
#[command(after_help = HELP)]
pub(crate) struct Options {
    /// The collectives to tune [default: all]
    #[arg(value_name = "COLLECTIVE", value_delimiter = ',')]
    #[arg(value_parser = Named::of(Collective::ALL, Collective::name))]
    collectives: Vec<Collective>,
    /// Start this many ranks [default: join the job that this process is in]
    #[arg(short = 'n', long, value_name = "N", value_parser = run::parse_ranks, value_hint = Other)]
    ranks: Option<usize>,
    /// Where rank 0 writes the rules, for COLL_TUNING
    #[arg(short, long, value_name = "FILE", value_hint = FilePath)]
    output: PathBuf,
    /// Overwrite that file if it exists
    #[arg(long)]
    force: bool,
    /// About how long to measure; the largest sizes are left out if they don't fit
    #[arg(long, default_value = "1min", value_parser = parse_period, value_hint = Other)]
    time: Duration,
    /// Bytes in one rank's block: a size (4K), a range that doubles (8..1M), or a comma list
    #[arg(long, default_value = "8..16M", value_hint = Other)]
    sizes: Sizes,
    /// With -n, leave the ranks free to run on any core
    #[arg(long, requires = "ranks")]
    no_bind: bool,
    /// Marks the copies that -n starts, whose other arguments are the launcher's.
    #[arg(long, hide = true)]
    launched: bool,
}

impl Options {
    fn file(&self) -> OutputFile {
        OutputFile { path: self.output.clone(), force: self.force }
    }
}

pub(crate) fn main(options: &Options) -> Result<()> {
    let mut config = Config::from_env()?;
    // The gain is over the defaults, and the file that this names may be yet to be written.
    config.set("COLL_TUNING", "")?;
    match options.ranks {
        Some(ranks) if !options.launched => {
            check(&config, ranks, options)?;
            perf::launch_copies(ranks, !options.no_bind)
        }
        _ => {
            let mut team = config.init()?;
            // Closing waits for all, so no launcher ends the job before a failure has been explained.
            let outcome = take_part(&mut team, &config, options).map_err(Failure::report);
            let closed = team.close();
            outcome.and(closed.map_err(Into::into))
        }
    }
}

/// Refuses whatever would make the measurements useless, before they begin.
fn check(config: &Config, ranks: usize, options: &Options) -> Result<()> {
    if ranks < 2 {
        return Err(Failure::new(REFUSED, "tuning needs two ranks or more; start them with -n"));
    }
    let overrules = |name| ["COLL_ALGORITHM", "COLL_FRAGMENT_SIZE"].contains(&name);
    if let Some(setting) = config.settings().iter().find(|it| overrules(it.name) && !it.is_default)
    {
        let message = format!("{} would overrule what is to be timed; unset it", setting.name);
        return Err(Failure::new(REFUSED, message));
    }
    options.file().check()
}

fn take_part(team: &mut Team, config: &Config, options: &Options) -> Result<()> {
    let leads = team.rank() == 0;
    let fits = if leads { check(config, team.size(), options) } else { Ok(()) };
    agree(team, fits)?;
    let findings = search::run(team, options)?;
    let publish = || {
        let text = file::text(&findings);
        file::write(&options.file(), &text)?;
        report::print(&findings, &options.output)
    };
    agree(team, if leads { publish() } else { Ok(()) })
}
