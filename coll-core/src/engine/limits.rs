//! How many teams and requests a rank may hold, and refusing more before memory runs out.

use std::hint::black_box;

use slab::Slab;

use super::Engine;
use crate::backend::Backend;
use crate::{Error, ErrorKind, Result};

/// About what a team holds outside its slab entry.
const TEAM_BYTES: usize = 8 << 10;
/// About what a request, and whoever holds it, keep outside its slab entry.
const REQUEST_BYTES: usize = 256;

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

impl<B: Backend> Engine<B> {
    /// Replaces the default limits.
    pub fn set_limits(&mut self, limits: Limits) {
        self.limits = limits;
    }

    /// To be called before a call that is left running. One that is waited for needs no check,
    /// since a thread has only one of those.
    ///
    /// # Errors
    /// If the limit is reached, or there is no memory for more requests.
    #[inline]
    pub fn reserve_request(&mut self) -> Result<()> {
        let most = self.limits.requests;
        if self.requests.len() < most.min(self.requests.capacity()) {
            return Ok(());
        }
        grow(&mut self.requests, (most, "COLL_MAX_REQUESTS"), REQUEST_BYTES)
            .map_err(|why| self.refusal(self.requests.len(), "requests", &why))
    }

    pub(super) fn reserve_team(&mut self) -> Result<()> {
        // Lanes share the slab but do not count, which matters only near the limit.
        let (len, most) = (self.teams.len(), self.limits.teams);
        let lanes = if len < most { 0 } else { len - self.team_keys().len() };
        grow(&mut self.teams, (most.saturating_add(lanes), "COLL_MAX_TEAMS"), TEAM_BYTES)
            .map_err(|why| self.refusal(self.team_keys().len(), "teams", &why))
    }

    #[cold]
    fn refusal(&self, count: usize, things: &str, why: &str) -> Error {
        let message = format!("rank {} of the job holds {count} {things}, {why}", self.rank);
        Error::new(ErrorKind::Limit, message)
    }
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
        slab.reserve_exact(len);
    }
    Ok(())
}
