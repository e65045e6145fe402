//! For a runtime that embeds coll: its own calls in the profile of `COLL_STATS` and the timeline of
//! `COLL_TRACE`, and an end for a job that is aborted.

use std::fmt;
use std::sync::Arc;

use crate::Team;
use crate::context::Context;
use crate::raw::Collective;

/// Has the profile and the timeline written now, as far as all ranks have come. This is for a
/// process that is about to abort its job, and so will neither drop its teams nor call `exit`.
///
/// It waits for no other rank's program. This process's later calls work, and are left out.
pub fn end_now() {
    crate::profiler::finish_all(crate::profiler::Ending::Failure);
}

/// Times a call until it is dropped. See [`Team::time_foreign_call`].
#[must_use]
pub struct Timer {
    context: Arc<Context>,
    call: usize,
    has_succeeded: bool,
}

impl Team {
    /// Begins to time a collective of this team's ranks that the runtime runs itself, with `bytes`
    /// in a block. It is marked `(host)`. All ranks must time the same calls in the same order.
    ///
    /// Gives `None` if neither the profile nor the timeline is on.
    ///
    /// ```
    /// let team = coll::Config::default().set("COLL_STATS", "1")?.init()?;
    /// let timer = team.time_foreign_call(coll::raw::Collective::Bcast, 4096);
    /// // The runtime's own broadcast goes here.
    /// drop(timer);
    /// # Ok::<(), coll::Error>(())
    /// ```
    pub fn time_foreign_call(&self, collective: Collective, bytes: usize) -> Option<Timer> {
        let call = (collective, bytes as u64);
        let call = self.context.with_engine(|engine| engine.begin_foreign(self.key, call))?;
        Some(Timer { context: self.context.clone(), call, has_succeeded: true })
    }
}

impl Timer {
    /// Ends a call that has failed. Only the timeline shows such calls.
    pub fn fail(mut self) {
        self.has_succeeded = false;
    }
}

impl Drop for Timer {
    fn drop(&mut self) {
        self.context.with_engine(|engine| engine.end_foreign(self.call, self.has_succeeded));
    }
}

impl fmt::Debug for Timer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Timer").finish_non_exhaustive()
    }
}
