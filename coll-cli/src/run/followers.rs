//! The leading launcher's view of the ranks on other nodes.

use std::collections::BTreeSet;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use rustix::process::Signal;

use super::nodes::{Heard, Loss, Message, Peer};
use super::verdict::Verdict;
use crate::failure::{FAILED, Failure};

/// A reason to end the job that is no rank's failure.
pub(super) enum Demand {
    /// With SIGTERM first, and this verdict.
    End(Failure),
    /// At once, since the user has interrupted the launcher of this node twice.
    Kill(String),
}

/// There are none in a job on one host.
pub(super) struct Followers<'a> {
    peers: &'a [Peer],
    running: BTreeSet<usize>,
}

impl<'a> Followers<'a> {
    pub(super) fn new(peers: &'a [Peer]) -> Self {
        Self { peers, running: peers.iter().flat_map(|peer| peer.ranks.clone()).collect() }
    }

    pub(super) fn running(&self) -> usize {
        self.running.len()
    }

    pub(super) fn signal(&self, signal: Signal) {
        self.peers.iter().for_each(|peer| peer.send(&Message::Signal(signal.as_raw())));
    }

    /// Waits no longer for launchers that have not obeyed.
    pub(super) fn give_up(&mut self, verdict: &mut Verdict) {
        self.peers.iter().for_each(|peer| self.lose(peer, Loss::Unresponsive, verdict));
    }

    fn lose(&mut self, peer: &Peer, loss: Loss, verdict: &mut Verdict) {
        let lost = peer.ranks.clone().filter(|rank| self.running.remove(rank)).count();
        if lost > 0 {
            let name = peer.name();
            let why =
                format!("lost the launcher of {name}, with {lost} of its ranks running: {loss}");
            verdict.put_down_to_loss(&peer.ranks, Failure::new(FAILED, why));
        }
    }

    /// Takes in what a node has said, or that it has gone. Says if it wants the job ended.
    pub(super) fn hear(
        &mut self,
        node: usize,
        heard: Heard,
        verdict: &mut Verdict,
    ) -> Option<Demand> {
        let peer @ Peer { host, ranks, .. } = &self.peers[node - 1];
        match heard {
            Ok(Message::Started { processes }) => verdict.locate(ranks.clone(), host, &processes),
            Ok(Message::Exited { ends, blame }) => {
                verdict.set_blame_of_node(node, blame);
                for (rank, status) in ends {
                    if ranks.contains(&rank) && self.running.remove(&rank) {
                        verdict.record(rank, ExitStatus::from_raw(status));
                    }
                }
            }
            Ok(Message::End { status, message }) => {
                return Some(Demand::End(Failure::new(status, message)));
            }
            Ok(Message::Interrupted) => return Some(Demand::Kill(peer.name())),
            Ok(_) => {}
            Err(loss) => self.lose(peer, loss, verdict),
        }
        None
    }
}
