//! Which host each rank is on, and what follows from that for a team.

use rustc_hash::FxHashSet;

use crate::Tuning;
use crate::backend::Link;
use crate::team::Members;

/// Where the ranks of a job are.
pub(crate) struct Placement {
    /// By rank in the job. Empty if all are on host 0.
    hosts: Box<[u32]>,
    inside: Tuning,
    between: Tuning,
}

impl Placement {
    /// All ranks on one host.
    pub(crate) fn together(tuning: Tuning) -> Self {
        Self { hosts: Box::default(), inside: tuning, between: tuning }
    }

    pub(crate) fn new(hosts: &[u32], inside: Tuning, between: Tuning) -> Self {
        let Tuning { forced, reproducible, .. } = inside;
        Self { hosts: hosts.into(), inside, between: Tuning { forced, reproducible, ..between } }
    }

    pub(crate) fn host(&self, link: Link) -> u32 {
        self.hosts.get(link.index()).copied().unwrap_or(0)
    }

    /// The tuning of a team with these members.
    pub(crate) fn tuning(&self, members: &Members) -> Tuning {
        let hosts: FxHashSet<_> = members.links().map(|link| self.host(link)).collect();
        match hosts.len() {
            1 => self.inside,
            count if count == members.len() => self.between,
            _ => self.inside.joined(&self.between),
        }
    }
}
