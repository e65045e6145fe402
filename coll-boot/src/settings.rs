//! The settings that bear on start-up.

use std::time::Duration;

use crate::JobKey;

/// Each field is the `COLL_*` setting of its name.
#[derive(Clone)]
pub struct Settings {
    /// What the ranks know before they meet.
    pub job_key: JobKey,
    /// How long a round waits for the last rank.
    pub start_timeout: Duration,
    /// The PMIx library to load, in place of the usual one.
    pub pmix_library: Option<String>,
    /// Labels, dealt to the ranks in turn. Ranks with different ones count as on different hosts.
    pub split_hosts: Vec<u16>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            job_key: JobKey::default(),
            start_timeout: Duration::from_secs(600),
            pmix_library: None,
            split_hosts: Vec::new(),
        }
    }
}
