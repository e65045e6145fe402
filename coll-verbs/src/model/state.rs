//! The model's objects.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::os::unix::net::UnixDatagram;
use std::sync::Arc;

use rand::SeedableRng;
use rand::rngs::SmallRng;

use super::{Host, Live};
use crate::device::{Access, Alarm, Capacities, Completion, Keyed, Path, Request};

pub(super) struct HostState {
    pub(super) settings: Host,
    pub(super) alarms: VecDeque<Alarm>,
    pub(super) executed: u64,
    /// Where to announce the next completion.
    pub(super) armed: Option<Arc<UnixDatagram>>,
}

pub(super) struct Region {
    pub(super) host: usize,
    pub(super) range: Range<u64>,
    pub(super) access: Access,
}

pub(super) fn pages(range: &Range<u64>) -> usize {
    (range.end.next_multiple_of(4096) - range.start / 4096 * 4096) as usize
}

pub(super) struct Queue {
    pub(super) host: usize,
    pub(super) capacity: usize,
    /// Each with its queue pair, and the send entries that polling it frees.
    pub(super) entries: VecDeque<(Completion, u32, usize)>,
}

pub(super) struct Posted {
    pub(super) request: Request,
    /// A write's bytes, as they were when it was posted.
    pub(super) bytes: Vec<u8>,
    /// The bytes yet to move. The end moves first.
    pub(super) left: usize,
    pub(super) is_done: bool,
}

pub(super) struct Pair {
    pub(super) host: usize,
    pub(super) queue: u32,
    pub(super) port: u8,
    pub(super) capacities: Capacities,
    pub(super) path: Option<Path>,
    pub(super) has_failed: bool,
    pub(super) sends: VecDeque<Posted>,
    pub(super) receives: VecDeque<u64>,
    /// Send entries that no polled completion has freed.
    pub(super) held: usize,
    /// Those that have ended since the last completion.
    pub(super) silent: usize,
}

pub(super) struct State {
    pub(super) hosts: Vec<HostState>,
    /// By local key. The remote key is its complement.
    pub(super) regions: BTreeMap<u32, Region>,
    pub(super) queues: BTreeMap<u32, Queue>,
    pub(super) pairs: BTreeMap<u32, Pair>,
    /// The queue pairs that have requests to execute.
    pub(super) busy: Vec<u32>,
    pub(super) runs_by_itself: bool,
    latest_name: u32,
    pub(super) rng: SmallRng,
    pub(super) activity: u64,
    pub(super) inlined: u64,
    pub(super) cut: u64,
}

impl State {
    pub(super) fn new(hosts: Vec<Host>, seed: u64) -> Self {
        let host =
            |settings| HostState { settings, alarms: VecDeque::new(), executed: 0, armed: None };
        Self {
            hosts: hosts.into_iter().map(host).collect(),
            regions: BTreeMap::new(),
            queues: BTreeMap::new(),
            pairs: BTreeMap::new(),
            busy: Vec::new(),
            runs_by_itself: false,
            latest_name: 0,
            rng: SmallRng::seed_from_u64(seed),
            activity: 0,
            inlined: 0,
            cut: 0,
        }
    }

    /// Never the same twice, so that a stale key is always caught.
    pub(super) fn name(&mut self) -> u32 {
        self.latest_name += 1;
        self.latest_name
    }

    pub(super) fn pair(&mut self, number: u32) -> &mut Pair {
        self.pairs.get_mut(&number).expect("the queue pair exists")
    }

    pub(super) fn live(&self, host: usize) -> Live {
        let regions = || self.regions.values().filter(|region| region.host == host);
        let readable = regions().filter(|region| {
            matches!(
                region.access,
                Access::RemoteRead | Access::RemoteReadLocalWrite | Access::RemoteReadWrite
            )
        });
        let queue_pairs = self.pairs.values().filter(|pair| pair.host == host).count();
        let completion_queues = self.queues.values().filter(|queue| queue.host == host).count();
        let queues =
            (queue_pairs + completion_queues) * self.hosts[host].settings.locked_by_a_queue;
        Live {
            queue_pairs,
            completion_queues,
            regions: regions().count(),
            readable: readable.map(|region| (region.range.end - region.range.start) as usize).sum(),
            locked: queues + regions().map(|region| pages(&region.range)).sum::<usize>(),
        }
    }

    /// What the local key `at.key` allows, if it covers the bytes on that host.
    pub(super) fn access(&self, host: usize, at: Keyed, len: u32) -> Option<Access> {
        let region = self.regions.get(&at.key).filter(|region| region.host == host)?;
        let end = at.address.checked_add(len.into())?;
        (region.range.start <= at.address && end <= region.range.end).then_some(region.access)
    }

    pub(super) fn complete(&mut self, number: u32, completion: Completion, frees: usize) {
        let queue = self.pair(number).queue;
        let queue = self.queues.get_mut(&queue).expect("a completion queue outlives its pairs");
        assert!(queue.entries.len() < queue.capacity, "a completion queue has overrun");
        queue.entries.push_back((completion, number, frees));
        if let Some(bell) = self.hosts[queue.host].armed.take() {
            // It fails only if events are waiting already, or the device is closed.
            let _ = bell.send(&[0]);
        }
    }

    /// A rank that sleeps does not poll, so all that it might wait for must happen now.
    pub(super) fn serve_sleepers(&mut self) {
        while self.hosts.iter().any(|host| host.armed.is_some()) && self.step() {}
    }
}
