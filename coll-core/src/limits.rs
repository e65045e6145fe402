//! How many teams and requests a rank may hold, and refusing more before memory runs out.

use std::hint::black_box;

use slab::Slab;

use crate::{Error, ErrorKind, Link, Result, Roster};

/// This rank, and where it runs.
type Me<'a> = (&'a Link, &'a Roster);

/// About what a team holds outside its slab entry.
const TEAM_BYTES: usize = 8 << 10;

/// About what a request, and whoever holds it, keep outside its slab entry.
const REQUEST_BYTES: usize = 1 << 10;

/// The most that one rank holds at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// Teams, counting those that are dropped but still have work.
    pub teams: usize,
    /// Requests, from their start until they have ended and their handles are gone.
    pub requests: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { teams: 1 << 20, requests: 1 << 24 }
    }
}

impl Limits {
    /// Makes room for one more request.
    #[inline]
    pub(crate) fn reserve_request<T>(&self, requests: &mut Slab<T>, me: Me<'_>) -> Result<()> {
        if requests.len() < self.requests.min(requests.capacity()) {
            return Ok(());
        }
        grow(requests, (self.requests, "COLL_MAX_REQUESTS"), REQUEST_BYTES)
            .map_err(|why| refusal(me, requests.len(), "requests", &why))
    }

    pub(crate) fn reserve_team<T>(&self, teams: &mut Slab<T>, me: Me<'_>) -> Result<()> {
        grow(teams, (self.teams, "COLL_MAX_TEAMS"), TEAM_BYTES)
            .map_err(|why| refusal(me, teams.len(), "teams", &why))
    }
}

#[cold]
fn refusal((&Link(rank), roster): Me<'_>, count: usize, things: &str, why: &str) -> Error {
    let why = format!("rank {rank} of the job holds {count} {things}, {why}");
    Error::new(ErrorKind::Limit, roster.locate(why, &[rank as usize]))
}

/// Makes room for one more entry, or says why not.
#[inline(never)]
fn grow<T>(slab: &mut Slab<T>, (most, setting): (usize, &str), extra: usize) -> Result<(), String> {
    let len = slab.len();
    if len >= most {
        return Err(format!("which is the limit; drop some, or raise {setting}"));
    }
    if len == slab.capacity() {
        // A slab that cannot grow ends the process, so the memory is tried for first. Growing may
        // copy, which holds the old entries twice.
        let (mut trial, each) = (Vec::<u8>::new(), 2 * size_of::<T>() + extra);
        trial.try_reserve_exact(len.saturating_mul(each)).map_err(
            |_| "and has no memory for more; check `ulimit -v` and the memory that is free",
        )?;
        drop(black_box(trial));
        slab.reserve_exact(len.max(1));
    }
    Ok(())
}
