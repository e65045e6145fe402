//! A strict model of devices on a fabric, in one process and driven by a seed.
//!
//! It panics when its user breaks a rule of verbs, even one that Soft-RoCE forgives. It moves
//! nothing until it is stepped, and then as late, and in as odd an order, as the rules allow.

mod calls;
mod execute;
mod state;

use std::net::{Ipv4Addr, Ipv6Addr};
use std::os::unix::net::UnixDatagram;
use std::sync::Arc;

pub use calls::Model;
use coll_core::Result;
use parking_lot::Mutex;
use state::State;

use crate::device::{Description, Gid, Limits, Path, Port, Protocol};
use crate::{Options, Survey, Verbs};

/// How one host's device behaves.
#[derive(Clone, Debug)]
pub struct Host {
    /// What a survey finds.
    pub description: Description,
    /// A queue pair that asks for more inline bytes is refused.
    pub inline: u32,
    /// A queue pair gets this many send entries at most, whatever it asks for.
    pub sends: u32,
    /// The locked-memory limit, which is counted in whole pages.
    pub lockable: Option<usize>,
    /// How much of that each queue pair and each completion queue takes.
    pub locked_by_a_queue: usize,
    /// Whether the device tells its user of that limit.
    pub tells_limit: bool,
    /// The chance that the registration of a borrowed buffer is refused.
    pub refusals: f64,
    /// The chance that a chain is posted only in part.
    pub partial_posts: f64,
    /// Whether `bad_wr` then says where it stopped.
    pub sets_bad_request: bool,
    /// After this many of its work requests, one ends with this status.
    pub failure: Option<(u64, u32)>,
}

impl Host {
    /// A sound InfiniBand device.
    pub fn infiniband(rank: usize) -> Self {
        let value = Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 1, rank as u16);
        let port = Port {
            number: 1,
            is_active: true,
            is_ethernet: false,
            requires_route: false,
            lid: rank as u16 + 1,
            mtu: 4096,
            max_message: 1 << 30,
            rate: 100_000,
            gids: vec![Gid { index: 0, value, protocol: Protocol::InfiniBand }],
        };
        let limits = Limits { queue_entries: 16384, completions: 32767, reads: 16 };
        let name = "model0".into();
        Self {
            description: Description { name, obstacle: None, limits, ports: vec![port] },
            inline: 256,
            sends: u32::MAX,
            lockable: None,
            locked_by_a_queue: 0,
            tells_limit: true,
            refusals: 0.0,
            partial_posts: 0.0,
            sets_bad_request: true,
            failure: None,
        }
    }

    /// A sound RoCE device. Its GID table has holes, and its MTU and indices vary with the rank.
    pub fn roce(rank: usize) -> Self {
        let mut host = Self::infiniband(rank);
        let port = host.port();
        let local = port.gids[0].value;
        let mapped = Ipv4Addr::from_bits(0x7f4d_0001 + rank as u32).to_ipv6_mapped();
        let gid = |index: usize, value, protocol| Gid { index: index as u8, value, protocol };
        port.gids = vec![
            gid(1, local, Protocol::RoceV1),
            gid(2, local, Protocol::RoceV2),
            gid(4 + rank % 3, mapped, Protocol::RoceV1),
            gid(8 + rank % 5, mapped, Protocol::RoceV2),
        ];
        (port.is_ethernet, port.lid, port.mtu) = (true, 0, 4096 >> (rank % 3));
        host
    }

    /// Its first port.
    pub fn port(&mut self) -> &mut Port {
        &mut self.description.ports[0]
    }
}

/// The objects that exist on a host.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Live {
    /// Queue pairs.
    pub queue_pairs: usize,
    /// Completion queues.
    pub completion_queues: usize,
    /// Memory regions.
    pub regions: usize,
    /// The bytes that remote keys let peers read.
    pub readable: usize,
    /// The bytes that are locked.
    pub locked: usize,
}

/// All hosts' devices, and what lies between them.
#[derive(Clone)]
pub struct Fabric(Arc<Mutex<State>>);

impl Fabric {
    /// A fabric with one host for each rank.
    pub fn new(hosts: Vec<Host>, seed: u64) -> Self {
        Self(Arc::new(Mutex::new(State::new(hosts, seed))))
    }

    /// A fabric for ranks on threads, which nobody steps. It moves a little at each poll, and all
    /// the way while a device is armed. Its devices have descriptors to sleep on.
    pub fn running(hosts: Vec<Host>, seed: u64) -> Self {
        let fabric = Self::new(hosts, seed);
        fabric.0.lock().runs_by_itself = true;
        fabric
    }

    /// A rank's device.
    pub fn device(&self, rank: usize) -> Model {
        let open = || {
            let (channel, bell) = UnixDatagram::pair()?;
            channel.set_nonblocking(true).and(bell.set_nonblocking(true))?;
            std::io::Result::Ok((channel, Arc::new(bell)))
        };
        let channel = self.0.lock().runs_by_itself.then(open).transpose();
        Model {
            fabric: self.clone(),
            host: rank,
            channel: channel.expect("two sockets can be had"),
        }
    }

    /// A rank's backend.
    ///
    /// # Errors
    /// As on a real device.
    pub fn open(&self, rank: usize, options: Options) -> Result<Verbs<Model>> {
        let description = self.alter(rank, |host| host.description.clone());
        let choice = Survey::of(vec![description], &options).choice?;
        let size = self.0.lock().hosts.len();
        Verbs::new(self.device(rank), choice, options, rank, size)
    }

    /// Changes how a host behaves from now on.
    pub fn alter<T>(&self, rank: usize, change: impl FnOnce(&mut Host) -> T) -> T {
        change(&mut self.0.lock().hosts[rank].settings)
    }

    /// Raises an asynchronous event for a whole device.
    pub fn raise(&self, rank: usize, code: u32) {
        let alarm = crate::device::Alarm { code, queue_pair: None };
        self.0.lock().hosts[rank].alarms.push_back(alarm);
    }

    /// Moves a part of one work request. Says whether there was any.
    pub fn step(&self) -> bool {
        self.0.lock().step()
    }

    /// A number that grows with every post, step and completion polled.
    pub fn activity(&self) -> u64 {
        self.0.lock().activity
    }

    /// What exists on a host.
    pub fn live(&self, rank: usize) -> Live {
        self.0.lock().live(rank)
    }

    /// The paths of a host's connected queue pairs.
    pub fn paths(&self, rank: usize) -> Vec<Path> {
        let state = self.0.lock();
        state.pairs.values().filter(|pair| pair.host == rank).filter_map(|pair| pair.path).collect()
    }

    /// How many requests have carried their bytes inline, and how many chains were cut short.
    pub fn inlined_and_cut(&self) -> (u64, u64) {
        let state = self.0.lock();
        (state.inlined, state.cut)
    }
}
