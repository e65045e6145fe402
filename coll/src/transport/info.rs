//! What each backend would run on, for a person to read.

use coll_sm::{Flavour, Segment};

use crate::Config;

/// Whether a backend works on this host.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BackendInfo {
    /// As `COLL_BACKEND` takes it.
    pub name: &'static str,
    /// Whether it can be used.
    pub available: bool,
    /// What it runs on, or why it cannot be used.
    pub detail: String,
}

impl Config {
    /// Tries each backend on this host.
    pub fn backends(&self) -> Vec<BackendInfo> {
        let flavour = self.flavour();
        let tried = Segment::alone(flavour);
        vec![BackendInfo {
            name: "sm",
            available: tried.is_ok(),
            detail: match tried {
                Ok(_) => format!("shared memory, by {}", flavour.describe()),
                Err(error) => error.to_string(),
            },
        }]
    }

    pub(crate) fn flavour(&self) -> Flavour {
        if self.values.portable { Flavour::Portable } else { Flavour::Native }
    }
}
