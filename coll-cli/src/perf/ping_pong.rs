//! `sendrecv`: ranks 0 and 1 send one message back and forth, and any others look on.

use std::time::{Duration, Instant};

use coll::Team;

use super::case::Case;
use super::measure::{Measurement, agree};
use super::{Options, buffers, counters, timing};
use crate::failure::{FAILED, Failure, Result};

/// A sample times as many round trips as move about this much each way, up to `MOST_TRIPS`, so
/// that reading the clock does not count.
const SAMPLE_BYTES: usize = 256 << 10;
const MOST_TRIPS: usize = 32;

/// Each rank sends from one buffer and receives into another, as IMB's PingPong does.
struct Player {
    sent: Vec<u8>,
    received: Vec<u8>,
}

pub(super) fn byte(rank: usize, round: u64, index: usize) -> u8 {
    ((index as u64 + 1).wrapping_mul(2 * (2 * round + rank as u64) + 1) % 251) as u8
}

pub(super) fn check_bytes(
    case: &Case,
    rank: usize,
    bytes: &[u8],
    expected: impl Fn(usize) -> u8,
) -> Result<()> {
    let Some(index) = (0..bytes.len()).find(|&at| bytes[at] != expected(at)) else { return Ok(()) };
    let (found, expected) = (bytes[index], expected(index));
    let fault = format!("rank {rank} has {found} at byte {index}, and should have {expected}");
    Err(Failure::new(FAILED, format!("wrong result: {case}: {fault}")))
}

/// How many trips or accesses a sample has.
pub(super) fn repeats(case: &Case) -> usize {
    (SAMPLE_BYTES as u128 / case.bytes().max(1)).clamp(1, MOST_TRIPS as u128) as usize
}

impl Player {
    fn new(case: &Case, rank: usize) -> Result<Self> {
        let len = if rank < 2 { case.count.saturating_mul(case.element_size()) } else { 0 };
        let zeroed = || buffers::zeroed(case, len, rank);
        Ok(Self { sent: zeroed()?, received: zeroed()? })
    }

    /// Writes the message of a new round, and makes every byte that is to be received wrong.
    fn fill(&mut self, rank: usize, round: u64) {
        for (index, (sent, received)) in self.sent.iter_mut().zip(&mut self.received).enumerate() {
            (*sent, *received) = (byte(rank, round, index), !byte(rank ^ 1, round, index));
        }
    }

    fn check(&self, case: &Case, rank: usize, round: u64) -> Result<()> {
        check_bytes(case, rank, &self.received, |index| byte(rank ^ 1, round, index))
    }

    #[inline]
    fn round_trip(&mut self, team: &mut Team) -> coll::Result<()> {
        match team.rank() {
            0 => team
                .send(&self.sent, 1, 0)
                .and_then(|()| team.receive(&mut self.received, 1, 0).map(drop)),
            1 => team.receive(&mut self.received, 0, 0).and_then(|_| team.send(&self.sent, 0, 0)),
            _ => Ok(()),
        }
    }

    /// The mean half of a round trip, as rank 0 sees it. The first trip only gets both ranks ready.
    fn sample(&mut self, team: &mut Team, trips: usize) -> coll::Result<Duration> {
        if trips > 1 {
            self.round_trip(team)?;
        }
        let start = Instant::now();
        (0..trips).try_for_each(|_| self.round_trip(team))?;
        Ok(if team.rank() == 0 { start.elapsed() / (2 * trips as u32) } else { Duration::ZERO })
    }
}

/// `number` tells this case's data from every other's.
pub(super) fn measure(
    team: &mut Team,
    case: &Case,
    number: u64,
    options: &Options,
) -> Result<Measurement> {
    let rank = team.rank();
    let mut player = agree(team, Player::new(case, rank))?;
    let trips = repeats(case);
    player.fill(rank, 2 * number);
    let latency = timing::time(team, |team| player.sample(team, trips), options.calls)?;
    agree(team, player.check(case, rank, 2 * number))?;

    let mut counters = Vec::new();
    if options.counters {
        counters = counters::count(team, |team| player.round_trip(team), latency.calls)?;
    }
    // The timed messages were all alike, so one that was an earlier one would pass.
    player.fill(rank, 2 * number + 1);
    player.round_trip(team)?;
    agree(team, player.check(case, rank, 2 * number + 1))?;
    Ok(Measurement { algorithm: None, latency, taken: None, memcpy: None, counters })
}
