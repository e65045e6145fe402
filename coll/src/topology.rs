//! What a team can tell of its hosts and of the backends between its ranks.

use crate::{Result, Team};

impl Team {
    /// The name of the backend that carries the team's messages: that of the network if any goes
    /// over one, such as `verbs` or `tcp`, and otherwise `sm`.
    pub fn backend(&self) -> &'static str {
        self.context.with_engine(|engine| {
            let first = engine.hosts(self.key).next();
            let is_together = engine.hosts(self.key).all(|host| Some(host) == first);
            engine.backend().network_name().filter(|_| !is_together).unwrap_or("sm")
        })
    }

    /// What this rank's network has done so far for all its teams, by name. It is empty in a job
    /// that uses only shared memory.
    pub fn network_counters(&self) -> Vec<(&'static str, u64)> {
        self.context.with_engine(|engine| engine.backend().network_counters())
    }

    /// Whether the team has ranks on more than one host. A host is a group of ranks that can share
    /// memory, whatever their host names say.
    pub fn spans_hosts(&self) -> bool {
        self.ranks_on_this_host().len() < self.size()
    }

    /// Makes a team of the ranks that are on this rank's host, in their order here. Every rank
    /// makes this call. It sends nothing and waits for nobody.
    ///
    /// # Errors
    /// If this rank can hold no more teams.
    pub fn split_by_host(&mut self) -> Result<Self> {
        self.subteam(&self.ranks_on_this_host())
    }

    fn ranks_on_this_host(&self) -> Vec<usize> {
        self.context.with_engine(|engine| {
            // The engine knows each host by one of its ranks.
            let hosts: Vec<u32> = engine.hosts(self.key).collect();
            let transport = engine.backend();
            (0..hosts.len()).filter(|&rank| transport.is_on_this_host(hosts[rank])).collect()
        })
    }
}
