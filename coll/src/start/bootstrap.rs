//! From rank, size and an allgather to a context, in two rounds.
//!
//! The first exchanges cards. During the second, which only carries verdicts, rank 0 hands out the
//! shared memory. A rank that fails still takes part, so that all fail together and none hangs.

use std::sync::Arc;

use bytemuck::{Pod, Zeroable};
use coll_core::{TeamKey, Tuning};
use coll_sm::{Geometry, Host, Segment, SharedMemory};

use super::card::{Card, Text, Verdict};
use super::cores::Cores;
use crate::context::{Context, Engine, Neighbours, Patience};
use crate::control::Listener;
use crate::transport::Transport;
use crate::{Config, Error, ErrorKind, Result, Team};

type Allgather<'a> = dyn FnMut(&[u8], &mut [u8]) -> Result<()> + 'a;

pub(super) fn join(
    config: &Config,
    rank: usize,
    size: usize,
    allgather: &mut Allgather<'_>,
) -> Result<Team> {
    let context = if size == 1 {
        open(config, Segment::alone(config.flavour())?, (0, 1), false, None)?
    } else {
        meet(config, rank, size, allgather)?
    };
    Ok(Team::new(Arc::new(context), TeamKey::WORLD))
}

fn meet(
    config: &Config,
    rank: usize,
    size: usize,
    allgather: &mut Allgather<'_>,
) -> Result<Context> {
    let (geometry, flavour) = (Geometry::new(size), config.flavour());
    let mut card = Card {
        version: Text::new(env!("CARGO_PKG_VERSION")),
        rank: rank as u64,
        settings: Text::new(&config.shared_settings().collect::<Vec<_>>().join("\n")),
        host: Text::new(&rustix::system::uname().nodename().to_string_lossy()),
        cores: Cores::of_this_thread(),
        ..Card::zeroed()
    };
    let prepared = prepare(config, geometry, &mut card);
    card.verdict = Verdict::of(&prepared);
    let cards = exchange(allgather, &card, size)?;
    Card::check_all(&cards)?;
    let (listener, host) = prepared?;

    let crowded = Cores::are_crowded(&cards.iter().map(|card| card.cores).collect::<Vec<_>>());
    let enter = |segment: Result<Segment>| {
        let address = |card: &Card| card.control.get().parse();
        let addresses = cards.iter().map(address).collect::<Result<_, _>>();
        let addresses = addresses.map_err(|cause| failed("read a rank's address", cause))?;
        let neighbours = Neighbours { listener, rank, addresses, secret: cards[0].secret };
        open(config, segment?, (rank, size), crowded, Some(neighbours))
    };
    let agree = |segment| {
        let context = enter(segment);
        Verdict::all_clear(&exchange(allgather, &Verdict::of(&context), size)?)?;
        context
    };
    match host {
        Some(host) => host.serve(|segment| agree(Ok(segment))),
        None => {
            let segment = Segment::attach(&cards[0].memory, geometry, flavour);
            agree(segment.map_err(|error| explain(error, &card, &cards[0])))
        }
    }
}

/// Opens what the others will connect to, and writes it on the card.
fn prepare(
    config: &Config,
    geometry: Geometry,
    card: &mut Card,
) -> Result<(Listener, Option<Host>)> {
    let listener = Listener::bind().map_err(|cause| failed("open a control socket", cause))?;
    card.control = Text::new(&listener.address().to_string());
    if card.rank != 0 {
        return Ok((listener, None));
    }
    getrandom::fill(&mut card.secret).map_err(|cause| failed("make the job's secret", cause))?;
    let host = Host::new(geometry, config.flavour())?;
    card.memory = host.address();
    Ok((listener, Some(host)))
}

fn open(
    config: &Config,
    segment: Segment,
    (rank, size): (usize, usize),
    crowded: bool,
    neighbours: Option<Neighbours>,
) -> Result<Context> {
    let tuning = Geometry::new(size).tuning(crowded);
    let fragment_bytes = config.values.fragment_size.unwrap_or(tuning.fragment_bytes);
    let (forced, reproducible) = (config.values.algorithms.forced(), config.values.reproducible);
    let tuning = Tuning { fragment_bytes, forced, reproducible, ..tuning };
    // SAFETY: the segment is new, and the cards have shown that each rank number is taken once.
    let backend = unsafe { SharedMemory::new(segment, rank) }?;
    let engine =
        Engine::new(Transport::new(backend, None), rank, size, tuning, config.vector_level());
    Context::new(
        engine,
        neighbours,
        Patience::new(config.values.spin, crowded, config.hook.clone()),
    )
}

fn exchange<T: Pod>(allgather: &mut Allgather<'_>, mine: &T, size: usize) -> Result<Vec<T>> {
    let mut all = vec![T::zeroed(); size];
    allgather(bytemuck::bytes_of(mine), bytemuck::cast_slice_mut(&mut all))?;
    Ok(all)
}

/// Names the likely cause of a failure to reach rank 0's memory.
fn explain(error: Error, mine: &Card, first: &Card) -> Error {
    let (here, there) = (mine.host.get(), first.host.get());
    if here == there {
        return error;
    }
    let why = format!("it is on {here} and rank 0 is on {there}, but a job must be on one host");
    Error::new(ErrorKind::Startup, why)
}

fn failed(what: &str, cause: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Startup, format!("cannot {what}: {cause}"))
}
