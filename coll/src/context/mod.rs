//! One rank's engine behind its one lock, with the control sockets that speak for it.

mod station;
mod wait;

use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{process, thread};

use coll_core::{Call, Progress, RequestKey, TeamKey};

use crate::control::{Addresses, Control, Listener, Secret};
use crate::transport::Transport;
use crate::{Error, ErrorKind, Result};
use station::{Guard, Station};
pub(crate) use wait::{Hook, Patience};

pub(crate) type Engine = coll_core::Engine<Transport>;

/// How long a failed call waits for the news to leave, since the process may exit right after.
const FLUSH_LIMIT: Duration = Duration::from_millis(250);

/// How a rank's control sockets reach the others.
pub(crate) struct Neighbours {
    pub(crate) listener: Listener,
    pub(crate) rank: usize,
    pub(crate) addresses: Vec<Addresses>,
    pub(crate) secret: Secret,
}

/// One rank's links, teams and requests.
pub(crate) struct Context {
    station: Arc<Station>,
    /// A team of one has nobody to talk to.
    control: Option<Control>,
    patience: Patience,
    process_id: u32,
}

impl Context {
    pub(crate) fn new(
        engine: Engine,
        neighbours: Option<Neighbours>,
        patience: Patience,
    ) -> Result<Self> {
        let station = Arc::new(Station::new(engine));
        let serve = |Neighbours { listener, rank, addresses, secret }| {
            let station = station.clone();
            Control::start(listener, rank, addresses, secret, move |event, outbox| {
                station.take_in(event, outbox);
            })
        };
        let control = neighbours.map(serve).transpose().map_err(|cause| {
            Error::new(ErrorKind::Startup, format!("cannot serve the control sockets: {cause}"))
        })?;
        Ok(Self { station, control, patience, process_id: process::id() })
    }

    #[inline]
    fn lock(&self) -> Guard<'_> {
        self.station.lock(self.control.as_ref().map(Control::outbox))
    }

    pub(crate) fn with_engine<T>(&self, action: impl FnOnce(&mut Engine) -> T) -> T {
        action(&mut self.lock().engine)
    }

    /// Whether this process is a fork of the rank, which must leave the rank's links alone.
    pub(crate) fn is_inherited(&self) -> bool {
        process::id() != self.process_id
    }

    /// Runs a call to its end.
    ///
    /// # Safety
    /// As for [`Engine::submit`].
    pub(crate) unsafe fn run(&self, team: TeamKey, call: &Call) -> Result<()> {
        let mut guard = self.lock();
        // SAFETY: as the caller promises, and this returns only once the call has ended.
        match unsafe { guard.engine.submit(team, call, self.patience.spinner()) } {
            Ok(None) => Ok(()),
            started => self.see_through(guard, team, started),
        }
    }

    pub(crate) fn close(&self, team: TeamKey) -> Result<()> {
        let mut guard = self.lock();
        let started = guard.engine.submit_close(team);
        self.see_through(guard, team, started)
    }

    #[inline(never)]
    fn see_through(
        &self,
        guard: Guard<'_>,
        team: TeamKey,
        started: Result<Option<RequestKey>>,
    ) -> Result<()> {
        /// The caller's buffers may go once the call unwinds, which a progress hook can make it.
        struct Unwinding<'a>(&'a Context, TeamKey, RequestKey);
        impl Drop for Unwinding<'_> {
            fn drop(&mut self) {
                self.0.abort(|engine| {
                    engine.abort(self.1, "its progress hook panicked");
                    engine.release(self.2, None);
                });
            }
        }
        let Ok(Some(request)) = started else { return self.report(guard, started.map(drop)) };
        let unwinding = Unwinding(self, team, request);
        let outcome = self.finish_locked(guard, request);
        std::mem::forget(unwinding);
        outcome
    }

    /// Starts a call.
    ///
    /// # Safety
    /// As for [`Engine::submit`].
    pub(crate) unsafe fn start(&self, team: TeamKey, call: &Call) -> Result<Option<RequestKey>> {
        let mut guard = self.lock();
        // SAFETY: as the caller promises.
        let started = unsafe { guard.engine.submit(team, call, || false) };
        self.report(guard, started)
    }

    pub(crate) fn test(&self, request: RequestKey) -> Result<Progress> {
        let mut guard = self.lock();
        let status = guard.engine.test(request);
        if status == Ok(Progress::Started) {
            // A program that only ever tests must find mismatches and dead ranks too.
            guard.ask_around(Instant::now());
        }
        self.report(guard, status)
    }

    /// Waits for a request's end, and keeps it.
    pub(crate) fn wait(&self, request: RequestKey) -> Result<()> {
        let (guard, outcome) = self.patience.wait(self.lock(), |engine| ended(engine, request));
        self.report(guard, outcome)
    }

    /// Waits for a request's end, and releases it.
    pub(crate) fn finish(&self, request: RequestKey) -> Result<()> {
        self.finish_locked(self.lock(), request)
    }

    fn finish_locked(&self, guard: Guard<'_>, request: RequestKey) -> Result<()> {
        let (mut guard, outcome) = self.patience.wait(guard, |engine| ended(engine, request));
        guard.engine.release(request, None);
        self.report(guard, outcome)
    }

    /// Waits for the end of every request, and for what they sent to be safely on its way.
    pub(crate) fn finish_all(&self) {
        self.patience.wait(self.lock(), |engine| {
            engine.progress();
            (engine.is_idle() && engine.backend().drain()).then_some(())
        });
    }

    /// Lets `action` poison teams, and sees the news off.
    pub(crate) fn abort(&self, action: impl FnOnce(&mut Engine)) {
        self.with_engine(action);
        self.flush();
    }

    #[inline]
    fn report<T>(&self, guard: Guard<'_>, outcome: Result<T>) -> Result<T> {
        drop(guard);
        if outcome.is_err() {
            self.flush();
        }
        outcome
    }

    #[cold]
    fn flush(&self) {
        if let Some(control) = &self.control {
            control.outbox().flush(FLUSH_LIMIT);
        }
    }
}

#[inline]
fn ended(engine: &mut Engine, request: RequestKey) -> Option<Result<()>> {
    match engine.test(request) {
        Ok(Progress::Started) => None,
        outcome => Some(outcome.map(drop)),
    }
}

impl Drop for Context {
    /// The other ranks may need what requests without a handle have yet to send.
    fn drop(&mut self) {
        if self.is_inherited() {
            return;
        }
        if thread::panicking() {
            self.abort(|engine| engine.abort_all("it panicked"));
        }
        self.finish_all();
    }
}
