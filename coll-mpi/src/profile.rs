//! Has the engine's profile and timeline end after this library's own report.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use coll::{Config, Result, Team};
use parking_lot::Mutex;

use crate::policy::setting;
use crate::stats;

/// Relaxed: MPI orders every call after initialisation.
static IS_ON: AtomicBool = AtomicBool::new(false);
/// The profile ends with a rank's last team, which this is.
static LAST_TEAM: Mutex<Option<Team>> = Mutex::new(None);

#[inline(always)]
pub(crate) fn is_on() -> bool {
    IS_ON.load(Relaxed)
}

pub(crate) fn start(world: &mut Team, config: &Config) -> Result<()> {
    if stats::is_enabled() || setting(config, "COLL_TRACE") != "off" {
        *LAST_TEAM.lock() = Some(world.labelled_subteam(&[world.rank()], 0)?);
        IS_ON.store(true, Relaxed);
        // The latest handler runs first, and the engine has just added its own.
        stats::report_at_exit();
    }
    Ok(())
}

/// Follows the host's finalisation.
pub(crate) fn end() {
    stats::report();
    let team = LAST_TEAM.lock().take();
    drop(team);
}

/// Comes before this rank ends the job, perhaps from a signal's handler.
pub(crate) fn end_now() {
    stats::report_now();
    coll::profile::end_now();
}
