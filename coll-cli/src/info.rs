//! `coll info`: what works on this host, and how it is set up.

use std::fmt::Display;
use std::io::{self, Write};

use coll::raw::Collective;
use coll::{Algorithm, Config};

use crate::failure::{Failure, Result};

pub(crate) const HELP: &str = "\
Examples:
  coll info                        what works here, and every setting
  COLL_INTERFACE=eth0 coll info    try a setting

Exit status:
  0  success, even if a backend is unavailable
  1  the output could not be written
  2  a setting was refused";

pub(crate) fn main() -> Result<()> {
    describe(&Config::from_env()?, &mut io::stdout().lock()).map_err(Failure::of_output)
}

fn describe(config: &Config, out: &mut impl Write) -> io::Result<()> {
    writeln!(out, "coll {}", env!("CARGO_PKG_VERSION"))?;

    writeln!(out, "\nBackends")?;
    let backends = config.backends();
    let width = backends.iter().map(|backend| backend.name.len()).max().unwrap_or(0);
    for backend in backends {
        let state = if backend.available { "works" } else { "unavailable" };
        let detail = backend.detail.replace('\n', "\n      ");
        writeln!(out, "  {:width$}  {state}: {detail}", backend.name)?;
    }

    writeln!(out, "\nVector level\n  {}", config.vector_level())?;

    writeln!(out, "\nAlgorithms")?;
    let width = Algorithm::ALL.iter().map(|algorithm| algorithm.name().len()).max().unwrap_or(0);
    for algorithm in Algorithm::ALL {
        let served = Collective::ALL.iter().filter(|&&collective| algorithm.serves(collective));
        writeln!(out, "  {algorithm:width$}  {}", list(served))?;
    }

    writeln!(out, "\nSettings")?;
    let settings = config.settings();
    for setting in &settings {
        let origin = if setting.is_default { " (default)" } else { "" };
        writeln!(out, "  {}={}{origin}\n      {}", setting.name, setting.value, setting.help)?;
    }

    let unknown = coll_boot::unknown_variables(&Vec::from_iter(settings.iter().map(|it| it.name)));
    if !unknown.is_empty() {
        writeln!(out, "\nWarnings\n  {}", unknown.join("\n  "))?;
    }
    Ok(())
}

/// With commas between.
pub(crate) fn list(items: impl Iterator<Item: Display>) -> String {
    items.map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}
