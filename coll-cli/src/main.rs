//! The `coll` program.

mod failure;
mod info;
mod perf;
mod run;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use clap_complete::Shell;

use crate::failure::{Failure, Result};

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
    /// Print the script that completes coll's arguments in a shell
    #[command(after_help = "Examples:
  coll completions bash > ~/.local/share/bash-completion/completions/coll
  coll completions zsh  > \"${fpath[1]}/_coll\"
  coll completions fish > ~/.config/fish/completions/coll.fish")]
    Completions {
        /// The shell that will read the script
        #[arg(ignore_case = true)]
        shell: Shell,
    },
}

fn main() -> ExitCode {
    let outcome = match Cli::parse() {
        Cli::Run(options) => run::main(&options),
        Cli::Perf(options) => perf::main(&options),
        Cli::Info => info::main(),
        Cli::Completions { shell } => print_completions(shell),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => ExitCode::from(failure.report().status),
    }
}

/// By way of memory, since the generator panics if it cannot write.
fn print_completions(shell: Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), "coll", &mut script);
    io::stdout().write_all(&script).map_err(Failure::of_output)
}
