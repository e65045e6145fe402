//! A bounded cache of plans, shared by the teams of a context.

use rustc_hash::FxHashMap;
use slab::Slab;

use super::{Plan, Position};
use crate::TeamId;
use crate::placement::Hosts;

/// Past this many plans, those that no request uses are dropped.
const CAPACITY: usize = 512;

#[derive(Clone, Copy, Debug)]
pub(crate) struct PlanKey {
    index: u32,
    epoch: u32,
}

struct Entry {
    plan: Plan,
    users: usize,
}

#[derive(Default)]
pub(crate) struct PlanCache {
    entries: Slab<Entry>,
    by_position: FxHashMap<(Position, Option<TeamId>), usize>,
    /// Counts the clear-outs.
    epoch: u32,
}

impl PlanCache {
    pub(crate) fn find(&mut self, position: Position, hosts: Option<&Hosts>) -> PlanKey {
        let key = (position, position.method.stages.and(hosts).map(|hosts| hosts.name));
        if let Some(&index) = self.by_position.get(&key) {
            return PlanKey { index: index as u32, epoch: self.epoch };
        }
        if self.entries.len() >= CAPACITY {
            self.entries.retain(|_, entry| entry.users > 0);
            self.by_position.retain(|_, index| self.entries.contains(*index));
            self.epoch = self.epoch.wrapping_add(1);
        }
        let index = self.entries.insert(Entry { plan: Plan::new(position, hosts), users: 0 });
        self.by_position.insert(key, index);
        PlanKey { index: index as u32, epoch: self.epoch }
    }

    /// Adds a plan that no planner makes, for good.
    pub(crate) fn keep(&mut self, plan: Plan) -> PlanKey {
        PlanKey { index: self.entries.insert(Entry { plan, users: 1 }) as u32, epoch: self.epoch }
    }

    /// Whether a key that was kept without holding it still names its plan.
    #[inline]
    pub(crate) fn is_current(&self, key: PlanKey) -> bool {
        key.epoch == self.epoch
    }

    #[inline]
    pub(crate) fn get(&self, key: PlanKey) -> &Plan {
        &self.entries[key.index as usize].plan
    }

    /// Keeps the plan until a matching `let_go`.
    pub(crate) fn hold(&mut self, key: PlanKey) {
        self.entries[key.index as usize].users += 1;
    }

    pub(crate) fn let_go(&mut self, key: PlanKey) {
        self.entries[key.index as usize].users -= 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Collective;
    use crate::plan::{Algorithm, Method};

    #[test]
    fn the_cache_stays_bounded_and_keeps_the_plans_in_use() {
        let (collective, method) = (Collective::Bcast, Method::new(Algorithm::Tree, 2));
        let at = |root| Position {
            collective,
            method,
            rank: 0,
            size: 4096,
            root,
            in_place: true,
            averages: false,
        };
        let mut cache = PlanCache::default();
        let (held, loose) = (cache.find(at(0), None), cache.find(at(1), None));
        cache.hold(held);
        for root in 2..4096 {
            cache.find(at(root), None);
            assert!(cache.entries.len() <= CAPACITY);
        }
        assert_eq!(cache.get(held).tasks, Plan::new(at(0), None).tasks);
        assert!(!cache.is_current(loose));
    }
}
