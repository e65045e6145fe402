//! The `coll` program.

mod failure;
mod info;
mod perf;
mod run;

use std::process::ExitCode;

use clap::Parser;

/// Runs, measures and inspects collectives.
#[derive(Parser)]
#[command(name = "coll", version)]
enum Cli {
    /// Start a program as N ranks on this host
    Run(run::Options),
    /// Check and time the collectives
    Perf(perf::Options),
    /// Show the backends, vector level and settings of this host
    Info,
}

fn main() -> ExitCode {
    let outcome = match Cli::parse() {
        Cli::Run(options) => run::main(&options),
        Cli::Perf(options) => perf::main(&options),
        Cli::Info => info::main(),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => ExitCode::from(failure.report().status),
    }
}
