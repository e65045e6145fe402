//! `get` and `put`: rank 0 uses the window of rank 1, and any others look on.

use std::time::{Duration, Instant};
use std::{hint, ptr};

use coll::{Team, Window};

use super::case::{Case, Pairwise};
use super::measure::{Measurement, agree};
use super::ping_pong::{byte, check_bytes, repeats};
use super::{Options, buffers, counters, timing};
use crate::failure::Result;

const ORIGIN: usize = 0;
const TARGET: usize = 1;

struct Ends {
    window: Window<u8>,
    /// Empty but on the origin.
    buffer: Vec<u8>,
    is_put: bool,
    rank: usize,
}

impl Ends {
    /// Lends this rank's end: the origin's buffer, or its part of the window.
    fn with_own<R>(&mut self, work: impl FnOnce(&mut [u8]) -> R) -> coll::Result<R> {
        self.window.closed(|part| work(if self.rank == ORIGIN { &mut self.buffer } else { part }))
    }

    /// Writes the bytes of a new round at their source, and makes every byte of the other end wrong.
    fn fill(&mut self, round: u64) -> coll::Result<()> {
        let mask = if self.is_put == (self.rank == ORIGIN) { 0 } else { !0 };
        self.with_own(|end| (0..).zip(end).for_each(|(at, it)| *it = byte(0, round, at) ^ mask))
    }

    fn check(&mut self, case: &Case, round: u64) -> Result<()> {
        let rank = self.rank;
        self.with_own(|end| check_bytes(case, rank, end, |at| byte(0, round, at)))?
    }

    #[inline]
    fn access(&mut self) -> coll::Result<()> {
        match (self.rank, self.is_put) {
            (ORIGIN, true) => self.window.put(&self.buffer, TARGET, 0),
            (ORIGIN, false) => self.window.get(&mut self.buffer, TARGET, 0),
            _ => Ok(()),
        }
    }

    /// The median time of `memcpy` between the same two ends, if the origin can reach both.
    fn time_memcpy(
        &mut self,
        team: &mut Team,
        case: &Case,
        calls: Option<usize>,
    ) -> Result<Option<u64>> {
        let theirs = if self.rank == ORIGIN { self.window.address_of(TARGET)? } else { None };
        let (mine, len) = (self.buffer.as_mut_ptr(), self.buffer.len());
        let ends = theirs.map(|theirs| if self.is_put { (mine, theirs) } else { (theirs, mine) });
        let mut is_reached = [u8::from(ends.is_some())];
        team.bcast(&mut is_reached, ORIGIN)?;
        if is_reached == [0] {
            return Ok(None);
        }
        let copy = || {
            if let Some((from, into)) = hint::black_box(ends) {
                // SAFETY: both ends are that long, and no other rank touches the window meanwhile.
                unsafe { ptr::copy_nonoverlapping(from, into, len) };
            }
            Ok(())
        };
        Ok(Some(timing::time(team, |_| mean(case, copy), calls)?.median))
    }
}

fn mean(case: &Case, mut work: impl FnMut() -> coll::Result<()>) -> coll::Result<Duration> {
    let (repeats, start) = (repeats(case), Instant::now());
    (0..repeats).try_for_each(|_| work())?;
    Ok(start.elapsed() / repeats as u32)
}

/// `number` tells this case's data from every other's.
pub(super) fn measure(
    team: &mut Team,
    case: &Case,
    number: u64,
    options: &Options,
) -> Result<Measurement> {
    let (rank, len) = (team.rank(), case.count.saturating_mul(case.element_size()));
    let buffer = agree(team, buffers::zeroed(case, if rank == ORIGIN { len } else { 0 }, rank))?;
    let window = team.window(if rank == TARGET { len } else { 0 })?;
    let mut ends = Ends { window, buffer, is_put: case.pairwise == Some(Pairwise::Put), rank };
    ends.fill(2 * number)?;
    let latency = timing::time(team, |_| mean(case, || ends.access()), options.calls)?;
    let checked = ends.check(case, 2 * number);
    agree(team, checked)?;
    let memcpy = ends.time_memcpy(team, case, options.calls)?;

    let mut counters = Vec::new();
    if options.counters {
        counters = counters::count(team, |_| ends.access(), latency.calls)?;
    }
    // The timed accesses were all alike, so one that did nothing would pass.
    ends.fill(2 * number + 1)?;
    ends.access()?;
    let checked = ends.check(case, 2 * number + 1);
    agree(team, checked)?;
    ends.window.free()?;
    Ok(Measurement { algorithm: None, latency, taken: None, memcpy, counters })
}
