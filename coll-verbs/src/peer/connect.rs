//! Making a peer's queue pair and rings, and connecting them.

use std::collections::VecDeque;
use std::net::Ipv6Addr;

use coll_core::transfer::ZeroCopySends;
use coll_core::{Link, Result};

use super::queue::{self, RECEIVE, SendQueue};
use super::{Peer, Stage};
use crate::device::{Access, Capacities, Device, Keyed, Path, Protocol, Route};
use crate::handshake::RankInfo;
use crate::memory::Registered;
use crate::options::is_mtu;
use crate::record::{SEND_IDS, SPARE_RECEIVES};
use crate::ring::{CELL, MOST_CELLS, Ring};
use crate::{Choice, Options, errors};

/// The inline sizes to ask for, in turn. There is no call that tells which a device takes.
const INLINE: [u32; 5] = [220, 128, 64, 32, 0];
/// One less than what Soft-RoCE takes to mean for ever.
const RETRIES: u8 = 6;
/// More outstanding reads than this gain nothing.
const READS: u8 = 16;

/// This rank's end of every link.
pub(crate) struct Site {
    pub(crate) choice: Choice,
    pub(crate) options: Options,
    pub(crate) depth: u32,
    pub(crate) cells: u32,
}

impl Site {
    /// Fits the queues to the device, and the rings of all `peers` into half of what can be locked.
    pub(crate) fn new(
        choice: Choice,
        options: Options,
        peers: usize,
        lock_limit: Option<usize>,
    ) -> Result<Self> {
        let entries = choice.limits.queue_entries.min(choice.limits.completions / 2);
        if entries <= SPARE_RECEIVES || (choice.port.max_message as usize) < CELL {
            let message = format!("the queues or messages of {} are too short", choice.device);
            return Err(errors::transport(message));
        }
        let share = lock_limit.map_or(usize::MAX, |limit| limit / 4 / peers.max(1));
        let cells = (options.ring_bytes.min(share) / CELL).max(1) as u32;
        let (depth, cells) =
            (options.queue_depth.min(entries), cells.min(entries - SPARE_RECEIVES));
        Ok(Self { choice, options, depth, cells })
    }

    /// All that one queue pair can have in a completion queue, when it is flushed.
    pub(crate) fn completions(&self) -> u32 {
        self.depth + self.cells + SPARE_RECEIVES
    }

    fn reads(&self) -> u8 {
        self.choice.limits.reads.min(READS)
    }

    fn path(&self, info: &RankInfo) -> Result<Path> {
        let Choice { port, gid, mtu, .. } = &self.choice;
        let destination = Ipv6Addr::from(info.gid);
        let is_ipv4 = |gid: Ipv6Addr| gid.to_ipv4_mapped().is_some();
        if info.protocol != gid.protocol as u8
            || (gid.protocol == Protocol::RoceV2 && is_ipv4(destination) != is_ipv4(gid.value))
        {
            return Err(errors::transport(format!(
                "the GID {} ({}) cannot reach {destination}, which is of another kind; choose \
                 the same kind of device and GID on both hosts",
                gid.value, gid.protocol
            )));
        }
        let is_routed = port.is_ethernet
            || port.requires_route
            || info.requires_route != 0
            || info.gid[..8] != gid.value.octets()[..8];
        let Options { service_level, traffic_class, .. } = self.options;
        let route = Route { source: gid.index, destination, hops: 255, traffic_class };
        Ok(Path {
            port: port.number,
            number: info.number,
            lid: info.lid,
            route: is_routed.then_some(route),
            mtu: info.mtu.min(*mtu),
            service_level,
            reads: info.reads.min(self.reads()),
            retries: RETRIES,
        })
    }
}

impl<D: Device> Peer<D> {
    /// A peer with its receives posted, and the rank info to send to it.
    pub(crate) fn new(
        device: &D,
        site: &Site,
        completions: &D::Completions,
        link: Link,
    ) -> Result<(Self, RankInfo)> {
        let Choice { port, gid, mtu, .. } = &site.choice;
        // The queue pair may need locked memory too, and unlike the rings it cannot shrink.
        let create = |inline| {
            let receives = site.cells + SPARE_RECEIVES;
            let wanted = Capacities { sends: site.depth, receives, inline };
            device.create_queue_pair(completions, port.number, wanted)
        };
        let (mut pair, number, granted) = (INLINE[1..].iter())
            .fold(create(INLINE[0]), |made, &inline| made.or_else(|_| create(inline)))
            .map_err(|cause| errors::failed("create a queue pair", &cause))?;
        if granted.sends == 0 || granted.receives <= SPARE_RECEIVES {
            return Err(errors::transport("the device made a queue pair that is too short"));
        }
        let words = 2 * SEND_IDS * size_of::<u32>();
        let leases = Registered::allocate(device, words, Access::RemoteReadLocalWrite)?;
        let mut cells = site.cells.min(granted.receives - SPARE_RECEIVES);
        let (ring, staging) = loop {
            let allocate = |access| Registered::allocate(device, cells as usize * CELL, access);
            let ring = allocate(Access::RemoteWrite);
            match ring.and_then(|ring| Ok((ring, allocate(Access::Staging)?))) {
                Err(_) if cells > 1 => cells /= 2,
                both => break both?,
            }
        };
        (device.post_receives(&mut pair, queue::id(link, RECEIVE), cells + SPARE_RECEIVES))
            .map_err(|cause| errors::failed("post a receive", &cause))?;
        let (to_write, to_read) = (ring.remote(ring.start), leases.remote(leases.start));
        let info = RankInfo {
            gid: gid.value.octets(),
            ring_address: to_write.address,
            leases_address: to_read.address,
            ring_key: to_write.key,
            leases_key: to_read.key,
            cells,
            number,
            mtu: *mtu,
            max_message: port.max_message,
            lid: port.lid,
            protocol: gid.protocol as u8,
            requires_route: port.requires_route.into(),
            reads: site.reads(),
        };
        let peer = Self {
            pair: Some(pair),
            link,
            number,
            stage: Stage::Offered,
            is_touched: false,
            // The completion queue has no room for more entries than were asked for.
            queue: SendQueue::new(link, granted.sends.min(site.depth), granted.inline, cells),
            staging,
            leases,
            max_message: 0,
            outward: Ring::new(1),
            their_ring: Keyed::default(),
            outflows: VecDeque::new(),
            sends: ZeroCopySends::default(),
            latest_lease: 0,
            signals: VecDeque::new(),
            is_solicited: false,
            ring,
            inward: Ring::new(cells),
            owed: 0,
            consumed: 0,
            inflow: None,
            descriptors: [None; SEND_IDS],
            their_leases: Keyed::default(),
            fetches: Vec::new(),
            transfers: VecDeque::new(),
            ended_shares: 0,
            read_credits: 0,
        };
        Ok((peer, info))
    }

    pub(crate) fn connect(&mut self, device: &D, site: &Site, info: &RankInfo) -> Result<()> {
        let is_sound = (1..=MOST_CELLS).contains(&{ info.cells })
            && is_mtu(info.mtu)
            && info.max_message as usize >= CELL
            && info.reads > 0;
        let (Some(pair), Stage::Offered, true) = (&mut self.pair, self.stage, is_sound) else {
            return Err(errors::transport("the handshake makes no sense"));
        };
        let path = site.path(info)?;
        device.connect(pair, &path).map_err(|cause| {
            let (from, to) = (site.choice.gid.value, Ipv6Addr::from(info.gid));
            errors::failed(&format!("connect a queue pair from {from} to {to}"), &cause)
        })?;
        self.stage = Stage::Connected;
        self.max_message = info.max_message.min(site.choice.port.max_message) as usize;
        self.outward = Ring::new(info.cells);
        self.their_ring = Keyed { address: info.ring_address, key: info.ring_key };
        self.their_leases = Keyed { address: info.leases_address, key: info.leases_key };
        self.read_credits = path.reads;
        Ok(())
    }
}
