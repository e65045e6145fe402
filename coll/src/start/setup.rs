//! What one rank opens for the others, and how it makes a context of what they have opened.

use std::sync::Arc;

use coll_boot::exchange::{Offer, Plan};
use coll_control::{Addresses, Listener};
use coll_core::Tuning;
use coll_sm::{Caches, Door, Geometry, Host, Segment, SharedMemory};
use coll_tcp::socket::explain;
use coll_verbs::{Neighbours, Proof};

use super::networks;
use crate::context::{Context, ControlSetup, Engine};
use crate::network::{Network, Provider, Reach, Site};
use crate::transport::{Router, Transport};
use crate::{Config, Error, ErrorKind, Result};

pub(super) struct Prepared {
    listener: Listener,
    /// On the first rank of a host that has others.
    memory: Option<(Segment, Door)>,
    network: Option<Box<dyn Network>>,
}

pub(super) struct Entered {
    /// `None` if the host's memory is out of this rank's reach.
    pub(super) context: Option<Context>,
    /// Stays open until the host's other ranks have been there.
    _acceptor: Option<Door>,
}

impl Prepared {
    /// Also gives the rank's offer.
    pub(super) fn new(config: &Config, plan: &Plan, rank: usize) -> Result<(Self, Vec<u8>)> {
        // The sockets of a job on one host take no outside connection.
        let listener = match plan.spans_hosts() {
            true => Listener::bind_outside(&config.values.interfaces, config.values.host_timeout),
            false => Listener::bind(),
        };
        let listener =
            listener.map_err(|cause| failed("open a control socket", explain(&cause)))?;
        let control = listener.addresses().to_bytes();

        let ranks = plan.host_of(rank);
        let make = || Host::new(Geometry::new(ranks.len()), config.flavour());
        let host = (ranks[0] == rank && ranks.len() > 1).then(make).transpose()?;
        let source = host.as_ref().map(Host::address);

        let (size, spans_hosts) = (plan.hosts.len(), plan.spans_hosts());
        let site = Site { rank, size, spans_hosts, secret: plan.secret };
        let open = |(provider, reach): (Arc<dyn Provider>, Reach)| {
            let neighbours = Neighbours {
                cores: ranks.iter().map(|&rank| plan.cores_of(rank)).collect(),
                nth: ranks.partition_point(|&other| other < rank),
                first: Some(ranks[0]),
                share_memory: reach == Reach::BetweenHosts,
                share_port: plan.shares_port,
            };
            provider.open_among(&site, neighbours)
        };
        let network = networks::chosen(config, plan).map(open).transpose();
        let address = match &network {
            Ok(network) => Ok(network.as_ref().map(|it| it.address()).unwrap_or_default()),
            Err(why) => Err(why.to_string()),
        };
        let offer = Offer {
            memory: source.as_ref().map_or(&[], |it| it),
            control: &control,
            network: address.as_deref().map_err(String::as_bytes),
        };
        let memory = host.map(Host::serve).transpose()?;
        Ok((
            Self { listener, memory, network: network.ok().flatten() },
            offer.write(plan.offer_size())?,
        ))
    }

    /// Begins to find out whether the ranks can use the network together, if each has opened it.
    pub(super) fn begin_proof(&mut self, offers: &[Offer<'_>]) -> Proof {
        let addresses: Option<Vec<_>> = offers.iter().map(|offer| offer.network.ok()).collect();
        let (Some(network), Some(addresses)) = (&mut self.network, addresses) else {
            return Proof::Done;
        };
        network.obstacle(&addresses).map_or_else(|| network.prove(&addresses), Proof::Failed)
    }

    pub(super) fn prove(&mut self, all: &[&[u8]]) -> Proof {
        self.network.as_mut().map_or(Proof::Done, |network| network.prove(all))
    }

    pub(super) fn enter(
        self,
        config: &Config,
        plan: &Plan,
        rank: usize,
        offers: &[Offer<'_>],
    ) -> Result<Entered> {
        let (host, flavour) = (plan.host_of(rank), config.flavour());
        let (segment, _acceptor) = self.memory.unzip();
        let segment = match (segment, offers[host[0]].memory.try_into()) {
            (Some(segment), _) => segment,
            (None, Err(_)) => Segment::alone(flavour)?,
            (None, Ok(source)) => match Segment::attach(source, Geometry::new(host.len()), flavour)
            {
                Err(why) if why.kind() == ErrorKind::Transport => {
                    tracing::info!("rank {rank} is not on the host of rank {}: {why}", host[0]);
                    return Ok(Entered { context: None, _acceptor });
                }
                attached => attached?,
            },
        };
        let (provider, reach) = networks::chosen(config, plan).unzip();
        let reach = reach.unwrap_or(Reach::BetweenHosts);
        // Where the network carries everything, the segment has only shown who is on this host.
        let (mut segment, place) = match reach {
            Reach::BetweenHosts => (segment, host.partition_point(|&other| other < rank)),
            Reach::Everywhere => (Segment::alone(flavour)?, 0),
        };
        let is_located = config.values.topology && reach == Reach::BetweenHosts;
        let localities = if is_located { plan.localities_around(rank) } else { Vec::new() };
        segment.keep_near(place, &Vec::from_iter(localities.iter().map(|it| it.1.node)));
        // SAFETY: the segment is new, and the first round found no rank number taken twice.
        let mut memory = unsafe { SharedMemory::new(segment, place) }?;
        if plan.ranks_per_core[rank] > 1 {
            memory.share_cores();
        }
        let mut router = None;
        if let (Some(mut network), Some(provider)) = (self.network, &provider) {
            let addresses = offers.iter().map(|offer| offer.network.unwrap_or_default());
            network.meet(&addresses.collect::<Vec<_>>())?;
            memory.sleep_on_socket()?;
            router = Some(Router::new(provider.name(), network, &host, reach));
        }

        // One oversubscribed host sets the pace of all, and all must tune alike.
        let (size, crowded) = (offers.len(), plan.ranks_per_core.iter().any(|&ranks| ranks > 1));
        let inside = Geometry::new(size.min(Geometry::MAX_RANKS)).tuning(plan.caches, crowded);
        let mut engine = engine(config, Transport::new(memory, router), (rank, size), inside);
        engine.set_roster(plan.roster.clone());
        if let Some(provider) = provider {
            let between =
                tuned(config, Tuning { crowded, ..Tuning::for_network(provider.profile()) });
            match reach {
                Reach::BetweenHosts => engine.place(&plan.hosts, between),
                Reach::Everywhere => engine.place(&Vec::from_iter(0..size as u32), between),
            }
        }
        engine.locate(&localities);

        let addresses = offers.iter().map(|offer| Addresses::from_bytes(offer.control));
        let addresses = addresses.collect::<Option<_>>();
        let addresses = addresses.ok_or_else(|| failed("read a rank's addresses", "garbled"))?;
        let listener = self.listener.published(plan.roster.clone());
        let control = ControlSetup { listener, rank, addresses, secret: plan.secret };
        let context = Context::new(engine, Some(control), config, plan.ranks_per_core[rank])?;
        Ok(Entered { context: Some(context), _acceptor })
    }
}

/// The context of a job of one rank.
pub(super) fn alone(config: &Config) -> Result<Context> {
    // SAFETY: the segment is new, and has no other rank.
    let memory = unsafe { SharedMemory::new(Segment::alone(config.flavour())?, 0) }?;
    let tuning = Geometry::new(1).tuning(Caches::COMMON, false);
    let mut engine = engine(config, Transport::new(memory, None), (0, 1), tuning);
    engine.set_roster(coll_boot::local_roster([std::process::id()]));
    Context::new(engine, None, config, 1)
}

fn engine(
    config: &Config,
    transport: Transport,
    (rank, size): (usize, usize),
    tuning: Tuning,
) -> Engine {
    let mut engine =
        Engine::new(transport, rank, size, tuned(config, tuning), config.vector_level());
    engine.set_clock(coll_sm::clock);
    engine
}

fn tuned(config: &Config, tuning: Tuning) -> Tuning {
    let fragment_bytes = config.values.fragment_size.unwrap_or(tuning.fragment_bytes);
    let (forced, reproducible) = (config.values.algorithms.forced(), config.values.reproducible);
    Tuning { fragment_bytes, forced, reproducible, ..tuning }
}

fn failed(what: &str, cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Startup, format!("cannot {what}: {cause}"))
}
