//! `coll perf`: checks and times the collectives.
//!
//! The options become a list of [`Case`]s. Every rank goes through the list, and rank 0 reports.

mod buffers;
mod case;
mod element;
mod measure;
mod memory;
mod ordering;
mod report;
mod sizes;
mod timing;

use std::env;
use std::ffi::OsString;

use coll::raw::{Collective, Datatype, Operator};
use coll::{Config, Team};

use self::case::Case;
use self::report::{Format, Report};
use self::sizes::Sizes;
use crate::failure::{FAILED, Failure, REFUSED, Result, status_of_signal};
use crate::run::{self, Launch, Output};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The collectives to run [default: all]
    #[arg(value_name = "COLLECTIVE", value_delimiter = ',')]
    collectives: Vec<Collective>,
    /// Start this many ranks [default: join the job that this process is in]
    #[arg(short = 'n', long, value_name = "N", value_parser = run::parse_ranks)]
    ranks: Option<usize>,
    /// The backend, as in COLL_BACKEND; `coll info` lists them
    #[arg(long)]
    backend: Option<String>,
    /// Bytes in one rank's block: a size, a range that doubles, or a comma list of those
    #[arg(long, alias = "size", default_value = "8..16M")]
    sizes: Sizes,
    /// The element type
    #[arg(long = "type", value_name = "TYPE", default_value = "f32")]
    datatype: Datatype,
    /// The operator of the reductions
    #[arg(long = "op", value_name = "OP", default_value = "sum")]
    operator: Operator,
    /// How to print the results
    #[arg(long, value_enum, ignore_case = true, default_value_t = Format::Table)]
    format: Format,
    /// With -n, leave the ranks free to run on any core
    #[arg(long, requires = "ranks")]
    no_bind: bool,
    /// Marks the copies that -n starts, whose other arguments are the launcher's.
    #[arg(long, hide = true)]
    launched: bool,
}

pub(crate) fn main(options: &Options) -> Result<()> {
    let mut config = Config::from_env()?;
    if let Some(backend) = &options.backend {
        choose_backend(&mut config, backend)?;
    }
    let cases = cases(options)?;
    match options.ranks {
        Some(ranks) if !options.launched => {
            // An absurd number of ranks is refused first, since the estimate visits each.
            coll::launch::Job::new(ranks)?;
            memory::check(&cases, ranks)?;
            launch_copies(ranks, options)
        }
        _ => take_part(config.init()?, &cases, options),
    }
}

fn choose_backend(config: &mut Config, name: &str) -> Result<()> {
    config.set("COLL_BACKEND", name)?;
    match config.backends().iter().find(|backend| backend.name.eq_ignore_ascii_case(name)) {
        Some(backend) if !backend.available => {
            let message = format!("the {name} backend does not work here: {}", backend.detail);
            Err(Failure::new(REFUSED, message))
        }
        _ => Ok(()),
    }
}

fn cases(options: &Options) -> Result<Vec<Case>> {
    let &Options { datatype, operator, .. } = options;
    let counts = options.sizes.counts(datatype.size());
    let named = options.collectives.as_slice();
    let mut cases = Vec::new();
    for &collective in if named.is_empty() { Collective::ALL } else { named } {
        cases.extend(Case::series(collective, datatype, operator, &counts)?);
    }
    Ok(cases)
}

fn launch_copies(ranks: usize, options: &Options) -> Result<()> {
    let program = env::current_exe()
        .map_err(|error| Failure::new(FAILED, format!("cannot find this program: {error}")))?;
    let mut arguments: Vec<OsString> = env::args_os().skip(1).collect();
    arguments.insert(1, "--launched".into());
    run::launch(&Launch {
        ranks,
        program: program.as_os_str(),
        arguments: &arguments,
        bind: !options.no_bind,
        output: Output::Direct,
        explained: &[FAILED, REFUSED, status_of_signal(libc::SIGPIPE)],
    })
}

fn take_part(mut team: Team, cases: &[Case], options: &Options) -> Result<()> {
    // Closing waits for all, so no launcher ends the job before a failure has been explained.
    let outcome = run_cases(&mut team, cases, options).map_err(Failure::report);
    let closed = team.close();
    outcome?;
    Ok(closed?)
}

fn run_cases(team: &mut Team, cases: &[Case], options: &Options) -> Result<()> {
    let leads = team.rank() == 0;
    // One rank decides, since the free memory changes from one look to the next.
    let fits = if leads { memory::check(cases, team.size()) } else { Ok(()) };
    measure::agree(team, fits)?;

    let mut report = leads.then(|| Report::new(team, options, cases.len()));
    for (number, case) in (0..).zip(cases) {
        report.iter().for_each(|report| report.begin(case));
        let latency = measure::measure(team, case, number)?;
        let added = report.as_mut().map_or(Ok(()), |report| report.add(case, &latency));
        measure::agree(team, added)?;
    }
    report.map_or(Ok(()), Report::finish)
}
