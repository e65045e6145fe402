//! The `coll` program.

mod completions;
mod failure;
mod info;
mod machine;
mod mpi;
mod named;
mod np;
mod output_file;
mod perf;
mod run;
mod status;
mod times;
mod topology;
mod tune;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use clap_complete::Shell;

const HELP: &str = "\
Examples:
  coll perf -n 2             check and time every collective on this host
  coll run -n 4 ./program    start a program as four ranks
  coll status                see which rank holds a running job up
  coll help perf             a command's flags, examples and exit statuses

Settings are COLL_* environment variables, which `coll info` lists.";

// Without its display name, `coll run --version` would call the program coll-run.
/// Runs, measures and inspects collectives.
#[derive(Parser)]
#[command(name = "coll", version, propagate_version = true, after_help = HELP)]
enum Cli {
    /// Start a program as N ranks on this host, alone or as part of a job
    #[command(display_name = "coll")]
    Run(run::Options),
    /// Run an MPI program with its collectives on coll
    #[command(display_name = "coll")]
    Mpi(mpi::Options),
    /// Check and time the collectives
    #[command(display_name = "coll")]
    Perf(perf::Options),
    /// Find the quickest algorithms on this machine, and write them as rules for COLL_TUNING
    #[command(display_name = "coll")]
    Tune(tune::Options),
    /// Show what your running jobs are doing, and whom they wait for
    #[command(display_name = "coll")]
    Status(status::Options),
    /// Show the backends, vector level, algorithms and settings of this host
    #[command(display_name = "coll")]
    Info(info::Options),
    /// Print the script that completes coll's arguments in a shell
    #[command(display_name = "coll", after_help = completions::HELP)]
    Completions {
        /// The shell that will read the script
        #[arg(ignore_case = true)]
        shell: Shell,
    },
}

fn main() -> ExitCode {
    let outcome = match Cli::parse_from(np::translate(std::env::args_os())) {
        Cli::Run(options) => run::main(&options),
        Cli::Mpi(options) => mpi::main(&options),
        Cli::Perf(options) => perf::main(&options),
        Cli::Tune(options) => tune::main(&options),
        Cli::Status(options) => status::main(&options),
        Cli::Info(options) => info::main(&options),
        Cli::Completions { shell } => completions::main(shell, Cli::command()),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => ExitCode::from(failure.report().status),
    }
}
