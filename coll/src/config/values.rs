//! The values of the settings, their defaults, and what describes a setting.

use std::time::Duration;

use coll_control::Interfaces;
use coll_core::Limits;

use super::algorithms::Algorithms;
use crate::{Result, VectorLevel};

#[derive(Clone)]
pub(crate) struct Values {
    pub(crate) backend: &'static str,
    pub(crate) verbs: coll_verbs::Options,
    pub(crate) portable: bool,
    pub(crate) topology: bool,
    pub(crate) vector: Option<VectorLevel>,
    pub(crate) fragment_size: Option<usize>,
    pub(crate) spin: Option<Duration>,
    pub(crate) boot: coll_boot::Settings,
    pub(crate) algorithms: Algorithms,
    /// The file of rules. Only rank 0's counts.
    pub(crate) tuning: Option<String>,
    pub(crate) reproducible: bool,
    pub(crate) interfaces: Interfaces,
    pub(crate) host_timeout: Duration,
    pub(crate) progress_thread: bool,
    pub(crate) progress_core: Option<usize>,
    pub(crate) warn_after: Option<Duration>,
    /// How long a rank waits before it asks the ranks that it waits for what they are doing, and
    /// then between two such questions. No sleep is longer. It has no variable.
    pub(crate) review_after: Duration,
    pub(crate) timeout: Option<Duration>,
    pub(crate) limits: Limits,
    pub(crate) cuda: bool,
    pub(crate) stats: bool,
    pub(crate) trace: Option<String>,
    pub(crate) trace_fragments: bool,
    pub(crate) trace_size: Option<usize>,
    /// These two are the MPI library's.
    pub(super) is_strict: bool,
    /// Each is a name, perhaps with `:LEAST-MOST` in bytes.
    pub(super) passed_on: Vec<String>,
}

impl Default for Values {
    fn default() -> Self {
        Self {
            backend: "auto",
            verbs: coll_verbs::Options::default(),
            portable: false,
            topology: true,
            vector: None,
            fragment_size: None,
            spin: None,
            boot: coll_boot::Settings::default(),
            algorithms: Algorithms::default(),
            tuning: None,
            reproducible: false,
            interfaces: Interfaces::default(),
            host_timeout: coll_tcp::socket::HOST_TIMEOUT,
            progress_thread: true,
            progress_core: None,
            warn_after: Some(Duration::from_secs(60)),
            review_after: Duration::from_millis(200),
            timeout: None,
            limits: Limits::default(),
            cuda: true,
            stats: false,
            trace: None,
            trace_fragments: false,
            trace_size: None,
            is_strict: true,
            passed_on: Vec::new(),
        }
    }
}

pub(super) struct Spec {
    pub(super) name: &'static str,
    pub(super) help: &'static str,
    /// All ranks of a job must have the same value.
    pub(super) is_shared: bool,
    pub(super) read: fn(&mut Values, &str) -> Result<()>,
    pub(super) show: fn(&Values) -> String,
}
