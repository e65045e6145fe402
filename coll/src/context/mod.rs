//! One rank's engine behind its one lock, with the control sockets that speak for it.

mod callbacks;
mod control;
mod lock;
#[cfg(test)]
mod models;
mod profiling;
mod progress_loop;
mod progress_thread;
mod reporter;
mod requests;
mod scopes;
#[cfg(test)]
mod tests;
mod wait;
mod windows;
mod work;
mod yields;

/// What the loom models replace.
mod sync {
    pub(super) use std::sync::atomic::{AtomicU32, Ordering};
    pub(super) use std::thread::{Thread, current, park, park_timeout, yield_now};

    pub(super) use parking_lot::{Condvar, Mutex, MutexGuard};

    pub(super) use crate::transport::Sleeper;
}

use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;
use std::{process, thread};

pub(crate) use callbacks::Callbacks;
use coll_control::{Addresses, Control, Listener, Outbox, Secret};
use coll_core::TeamKey;
use coll_cuda::abi::Stream;
use coll_cuda::watch;
use coll_tcp::socket::explain;
use lock::{ContextLock, Guard};
use progress_thread::ProgressThread;
use reporter::Reporter;
use wait::WaitPolicy;
use work::Work;

use crate::profiler::{self, Profiler};
use crate::transport::Transport;
use crate::{Config, Error, ErrorKind, Result};

pub(crate) type Engine = coll_core::Engine<Transport>;

/// How long a failed call waits for the news to leave, since the process may exit right after.
const FLUSH_LIMIT: Duration = Duration::from_millis(250);

/// How a rank's control sockets reach the others.
pub(crate) struct ControlSetup {
    pub(crate) listener: Listener,
    pub(crate) rank: usize,
    pub(crate) addresses: Vec<Addresses>,
    pub(crate) secret: Secret,
}

/// One rank's links, teams and requests.
pub(crate) struct Context {
    lock: Arc<ContextLock>,
    /// A team of one has nobody to talk to.
    control: Option<Control>,
    wait_policy: WaitPolicy,
    progress_thread: Option<ProgressThread>,
    /// A progress thread runs, or is to be made when one is needed.
    has_thread: AtomicBool,
    /// The teams whose collectives go on a CUDA stream.
    streams: parking_lot::Mutex<Vec<(TeamKey, Stream)>>,
    profiler: Option<Arc<Profiler>>,
    process_id: u32,
}

impl Context {
    pub(crate) fn new(
        mut engine: Engine,
        setup: Option<ControlSetup>,
        config: &Config,
        ranks_per_core: usize,
    ) -> Result<Self> {
        let (values, sleeper) = (&config.values, engine.backend().sleeper());
        engine.set_timeout(TeamKey::WORLD, values.timeout);
        engine.set_limits(values.limits);
        let yields = values
            .spin
            .is_none()
            .then(|| yields::Yields::new(ranks_per_core, engine.backend().memory.sleeper()));
        let lock = Arc::new(ContextLock::new(Work::new(engine, values), sleeper));
        let profiler = Profiler::new(values);
        // Locked until the outbox is in place, so that no early event's answer is lost.
        let mut guard = lock.acquire();
        let serve = |ControlSetup { listener, rank, addresses, secret }| {
            let handler = profiler::filter(profiler.clone(), control::handler(lock.clone()));
            Control::start(listener, rank, addresses, secret, handler)
        };
        let control = setup.map(serve).transpose().map_err(|cause| {
            let why = format!("cannot serve the control sockets: {}", explain(&cause));
            Error::new(ErrorKind::Startup, why)
        })?;
        guard.outbox = control.as_ref().map(|control| control.outbox().clone());
        guard.reporter = Reporter::new(control.as_ref().map(|it| it.contact().clone()));
        guard.outbox.iter().for_each(Outbox::detect_failures);
        drop(guard);
        let progress_thread = ProgressThread::new(values, ranks_per_core > 1);
        let wait_policy = WaitPolicy::new(values.spin, ranks_per_core > 1, config.hook.clone());
        watch::begin(values.cuda);
        Ok(Self {
            lock,
            control,
            wait_policy: wait_policy.adapting(yields),
            has_thread: progress_thread.is_some().into(),
            progress_thread,
            streams: <_>::default(),
            profiler,
            process_id: process::id(),
        })
    }

    pub(crate) fn with_engine<T>(&self, action: impl FnOnce(&mut Engine) -> T) -> T {
        action(&mut self.lock.acquire().engine)
    }

    pub(crate) fn has_thread(&self) -> bool {
        self.has_thread.load(Relaxed)
    }

    pub(crate) fn stream(&self, team: TeamKey) -> Option<Stream> {
        watch::may_be_loaded()
            .then(|| self.streams.lock().iter().find(|it| it.0 == team).map(|it| it.1))?
    }

    pub(crate) fn set_stream(&self, team: TeamKey, stream: Option<Stream>) {
        let mut streams = self.streams.lock();
        streams.retain(|it| it.0 != team);
        streams.extend(stream.map(|stream| (team, stream)));
    }

    pub(crate) fn set_warn_after(&self, after: Option<Duration>) {
        self.lock.acquire().warn_after = after;
    }

    /// This rank's place in a new team, and its size. A context that has failed aborts it at once.
    pub(crate) fn admit(&self, team: TeamKey) -> (usize, usize) {
        let mut guard = self.lock.acquire();
        guard.review_blame(true);
        if let Some(why) = guard.failure.clone() {
            guard.engine.abort(team, &why);
        }
        guard.engine.position(team)
    }

    /// Whether this process is a fork of the rank, which must leave the rank's links alone.
    pub(crate) fn is_inherited(&self) -> bool {
        process::id() != self.process_id
    }

    /// Lets `action` poison teams, and sees the news off.
    pub(crate) fn abort(&self, action: impl FnOnce(&mut Engine)) {
        self.with_engine(action);
        self.flush();
    }

    #[inline]
    fn report<T>(&self, guard: Guard<'_>, outcome: Result<T>) -> Result<T> {
        match &outcome {
            Ok(_) => drop(guard),
            Err(error) => self.report_error(guard, error),
        }
        outcome
    }

    #[cold]
    fn report_error(&self, mut guard: Guard<'_>, error: &Error) {
        guard.blame(error);
        drop(guard);
        self.flush();
    }

    /// Says that the job is the one that a launcher started, which wants to know whom errors blame.
    pub(crate) fn set_launched_as(&self, rank: usize) {
        self.lock.acquire().launched_as = Some(rank);
    }

    #[cold]
    fn flush(&self) {
        if let Some(control) = &self.control {
            control.outbox().flush(FLUSH_LIMIT);
        }
    }
}

/// Reaches a context's engine without keeping the context, and so without ever being the one to
/// drop it, which must wait for its requests.
#[derive(Clone, Debug)]
pub(crate) struct WeakContext {
    lock: Weak<ContextLock>,
    process_id: u32,
}

impl WeakContext {
    pub(crate) fn new(context: &Context) -> Self {
        Self { lock: Arc::downgrade(&context.lock), process_id: context.process_id }
    }

    #[inline]
    pub(crate) fn is(&self, context: &Context) -> bool {
        self.lock.as_ptr() == Arc::as_ptr(&context.lock)
    }

    /// Does nothing if the context has gone, or is another process's.
    pub(crate) fn with_engine(&self, action: impl FnOnce(&mut Engine)) {
        if let Some(lock) = self.lock.upgrade().filter(|_| process::id() == self.process_id) {
            action(&mut lock.acquire().engine);
        }
    }
}

impl Drop for Context {
    /// The other ranks may need what requests without a handle have yet to send.
    fn drop(&mut self) {
        if self.is_inherited() {
            self.progress_thread.iter_mut().for_each(ProgressThread::disown);
            // A thread that the child lacks may have held the lock, amid changing the engine.
            std::mem::forget((self.lock.clone(), self.profiler.take()));
            return;
        }
        self.lock.acquire().review_blame(false);
        if thread::panicking() {
            self.abort(|engine| engine.abort_all("it panicked"));
        }
        let finished = panic::catch_unwind(AssertUnwindSafe(|| self.finish_all()));
        self.lock.acquire().stop_progress_thread();
        self.progress_thread.iter_mut().for_each(ProgressThread::join);
        self.profiler.iter().for_each(|profiler| profiler.finish());
        // Only a progress hook can have panicked.
        finished.unwrap_or_else(|panic| panic::resume_unwind(panic));
    }
}
