//! Which host each rank is on, and what follows from that for a team.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::Tuning;
use crate::backend::Link;
use crate::plan::Order;
use crate::reduce::left_len;
use crate::team::{Members, Rank, TeamId};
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

    pub(crate) fn site(&self, team: TeamId, members: &Members) -> Site {
        if self.hosts.is_empty() {
            return Site::INSIDE;
        }
        let hosts = Hosts::new(team, members.links().map(|link| self.host(link)));
        match hosts.len() {
            1 => Site::INSIDE,
            count if count == members.len() => Site { reach: Reach::Between, hosts: None },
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

/// The kinds of link between the members of a team.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Reach {
    /// All are on one host.
    Inside,
    /// Each is on a host of its own.
    Between,
    Mixed(Spread),
}

/// What the choice of an algorithm needs to know of a mixed team.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Spread {
    pub(crate) hosts: usize,
    /// The members on the emptiest host, and on the fullest.
    pub(crate) fewest: usize,
    pub(crate) most: usize,
    /// The freedom that it takes to reduce on each host first.
    pub(crate) order: Order,
}

/// A team's ranks, host by host. Hosts are numbered in the order of their lowest ranks.
#[derive(Debug)]
pub(crate) struct Hosts {
    /// The team that this was worked out for, which names it in the cache of plans.
    pub(crate) name: TeamId,
    /// The rank in each seat. A host's seats are neighbours, and hold its ranks in order.
    seated: Box<[Rank]>,
    /// Each host's first seat, and then the number of seats.
    starts: Box<[u32]>,
}

impl Hosts {
    /// `hosts` gives each rank's host, under any number.
    pub(crate) fn new(name: TeamId, hosts: impl Iterator<Item = u32>) -> Self {
        let mut lowest = FxHashMap::default();
        let by_lowest = |(rank, host)| (*lowest.entry(host).or_insert(rank), rank);
        let mut seats: Vec<(usize, usize)> = hosts.enumerate().map(by_lowest).collect();
        seats.sort_unstable();
        let starts =
            (0..=seats.len()).filter(|&seat| seats.get(seat).is_none_or(|(low, rank)| low == rank));
        Self {
            name,
            starts: starts.map(|seat| seat as u32).collect(),
            seated: seats.iter().map(|&(_, rank)| Rank::new(rank)).collect(),
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.starts.len() - 1
    }

    pub(crate) fn seats(&self, host: usize) -> Range<usize> {
        self.starts[host] as usize..self.starts[host + 1] as usize
    }

    pub(crate) fn rank_in(&self, seat: usize) -> usize {
        self.seated[seat].index()
    }

    /// A rank's host and seat.
    pub(crate) fn find(&self, rank: usize) -> (usize, usize) {
        let seat = self.seated.iter().position(|other| other.index() == rank).expect("a member");
        (self.starts.partition_point(|&start| start as usize <= seat) - 1, seat)
    }

    pub(crate) fn spread(&self) -> Spread {
        let sizes = || (0..self.len()).map(|host| self.seats(host).len());
        let order = if (0..self.seated.len()).any(|seat| self.rank_in(seat) != seat) {
            Order::Any
        } else if self.are_subtrees(0..self.len()) {
            Order::Canonical
        } else {
            Order::ByRank
        };
        let (fewest, most) = (sizes().min().unwrap_or(0), sizes().max().unwrap_or(0));
        Spread { hosts: self.len(), fewest, most, order }
    }

    /// Whether the canonical tree over these hosts is the top of that over their ranks.
    fn are_subtrees(&self, hosts: Range<usize>) -> bool {
        let middle = hosts.start + left_len(hosts.len());
        let ranks_up_to = |end: usize| (self.starts[end] - self.starts[hosts.start]) as usize;
        hosts.len() == 1
            || ranks_up_to(middle) == left_len(ranks_up_to(hosts.end))
                && self.are_subtrees(hosts.start..middle)
                && self.are_subtrees(middle..hosts.end)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn regrouping_by_host_takes_no_more_freedom_than_it_needs() {
        let order = |hosts: &[u32]| Hosts::new(TeamId::WORLD, hosts.iter().copied()).spread().order;
        assert_eq!(order(&[9, 9, 9, 9, 4, 4, 4, 4]), Order::Canonical);
        assert_eq!(order(&[0, 0, 1, 1, 2, 2, 2]), Order::Canonical);
        assert_eq!(order(&[0, 0, 1, 1, 2, 2]), Order::ByRank);
        assert_eq!(order(&[0, 1, 1]), Order::ByRank);
        assert_eq!(order(&[0, 1, 0, 1]), Order::Any);
    }
}
