//! The `coll` program.

mod failure;
mod run;

use std::process::ExitCode;

use clap::Parser;

/// Runs, measures and inspects collectives.
#[derive(Parser)]
#[command(name = "coll", version)]
enum Cli {
    /// Start a program as N ranks on this host
    Run(run::Options),
}

fn main() -> ExitCode {
    let outcome = match Cli::parse() {
        Cli::Run(options) => run::main(&options),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => ExitCode::from(failure.report().status),
    }
}
