//! The progress thread's life: made on first need, pinned if asked, and ended with its context.

use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{io, mem};

use coll_control::{catch_panic, spawn_with_signals_blocked};
use parking_lot::Mutex;

use super::lock::ContextLock;
use super::progress_loop;
use super::wait::WaitPolicy;
use crate::config::Values;

/// Looks without a new request before the thread stops looking: about a tenth of a second.
const LINGER: u32 = 250;
/// How long it waits awake, where it may share its core with a caller that computes.
const SPIN: Duration = Duration::from_micros(30);

pub(super) struct ProgressThread {
    wait_policy: WaitPolicy,
    core: Option<usize>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl ProgressThread {
    /// `None` if the settings turn it off.
    pub(super) fn new(values: &Values, is_oversubscribed: bool) -> Option<Self> {
        let core = values.progress_core;
        let brief = values.spin.map_or(SPIN, |spin| spin.min(SPIN));
        let spin = if core.is_some() { values.spin } else { Some(brief) };
        let wait_policy = WaitPolicy::new(spin, is_oversubscribed && core.is_none(), None);
        values.progress_thread.then(|| Self { wait_policy, core, thread: Mutex::default() })
    }

    #[cold]
    pub(super) fn spawn(&self, lock: &Arc<ContextLock>) -> io::Result<()> {
        let (lock, wait_policy, core) = (lock.clone(), self.wait_policy.clone(), self.core);
        let thread = spawn_with_signals_blocked("coll-progress", move || {
            if let Some(core) = core
                && let Err(cause) = pin(core)
            {
                crate::report::warn(&format!(
                    "COLL_PROGRESS_CORE: cannot use core {core}: {cause}"
                ));
            }
            if let Err(message) = catch_panic(|| progress_loop::run(&lock, &wait_policy, LINGER)) {
                // Unlocking runs the callbacks, which wake whoever awaits a request.
                lock.acquire().fail(format!("its progress thread panicked: {message}"));
            }
        })?;
        crate::report::contain(|| tracing::debug!(core, "started the progress thread"));
        *self.thread.lock() = Some(thread);
        Ok(())
    }

    /// Waits for the end of a thread that has been stopped, unless this is that thread, in a
    /// callback that has dropped the last team.
    pub(super) fn join(&mut self) {
        let is_other = |thread: &JoinHandle<()>| thread.thread().id() != thread::current().id();
        let _ = self.thread.get_mut().take().filter(is_other).map(JoinHandle::join);
    }

    /// For a forked child, which has no such thread.
    pub(super) fn disown(&mut self) {
        mem::forget(self.thread.get_mut().take());
    }
}

#[cfg(target_os = "linux")]
fn pin(core: usize) -> io::Result<()> {
    let mut cores = rustix::thread::CpuSet::new();
    cores.set(core);
    Ok(rustix::thread::sched_setaffinity(None, &cores)?)
}

#[cfg(not(target_os = "linux"))]
fn pin(_: usize) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
