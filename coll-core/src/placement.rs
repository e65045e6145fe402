//! Which host each rank is on, and what follows from that for a team.

use std::sync::Arc;

use crate::Tuning;
use crate::backend::Link;
use crate::plan::{Hosts, Reach};
use crate::tuning::Tunings;

/// Where the ranks of a job are.
pub(crate) struct Placement {
    /// By rank in the job. Empty if all are on host 0.
    hosts: Box<[u32]>,
    pub(crate) tunings: Tunings,
}

impl Placement {
    /// All ranks on one host.
    pub(crate) fn together(tuning: Tuning) -> Self {
        Self::new(&[], tuning, tuning)
    }

    pub(crate) fn new(hosts: &[u32], inside: Tuning, between: Tuning) -> Self {
        Self { hosts: hosts.into(), tunings: Tunings::new(inside, between) }
    }

    pub(crate) fn host(&self, link: Link) -> u32 {
        self.hosts.get(link.index()).copied().unwrap_or(0)
    }

    /// The tuning of the traffic between two ranks.
    pub(crate) fn between(&self, one: Link, other: Link) -> &Tuning {
        self.tunings.of(if self.host(one) == self.host(other) {
            Reach::Inside
        } else {
            Reach::Between
        })
    }

    pub(crate) fn site(&self, members: impl ExactSizeIterator<Item = Link>) -> Site {
        if self.hosts.is_empty() {
            return Site::INSIDE;
        }
        let ranks = members.len();
        let hosts = Hosts::new(members.map(|link| self.host(link)));
        match hosts.len() {
            1 => Site::INSIDE,
            count if count == ranks => Site { reach: Reach::Between, hosts: None },
            _ => Site { reach: Reach::Mixed(hosts.spread()), hosts: Some(Arc::new(hosts)) },
        }
    }
}

/// Where the members of a team are.
#[derive(Clone)]
pub(crate) struct Site {
    pub(crate) reach: Reach,
    /// Only in a mixed team.
    pub(crate) hosts: Option<Arc<Hosts>>,
}

impl Site {
    const INSIDE: Self = Self { reach: Reach::Inside, hosts: None };
}
