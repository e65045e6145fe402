//! The other ways to start a call and to learn of its end: detached, persistent, triggered, watched.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use coll_core::{Result, Trigger};

use super::{CallId, Network, Outcome, Sim, Team};
use crate::reference::Case;

/// How a call is started without waiting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// With as much work as can be done at once.
    Plain,
    /// As for a progress thread.
    Detached,
    /// From a persistent call, which is dropped while it runs.
    Persistent,
    /// With wrong data in its buffers, until [`Sim::raise`].
    Triggered,
}

/// A triggered call's counters.
#[derive(Default)]
pub(super) struct Counters {
    ready: AtomicU64,
    done: AtomicU64,
}

/// Where a watcher leaves the outcome.
pub(super) type Witness = Arc<OnceLock<Result<()>>>;

impl Counters {
    pub(super) fn is_raised(&self) -> bool {
        self.ready.load(Relaxed) > 0
    }

    pub(super) fn check_end(&self, told: &Result<()>) {
        assert!(self.is_raised() || told.is_err(), "a call ran before its trigger");
        let expected = if told.is_ok() { 1 } else { Trigger::FAILED };
        assert_eq!(self.done.load(Relaxed), expected, "the completion counter is wrong");
    }
}

impl<N: Network> Sim<N> {
    /// Starts a call on one rank, in the given form.
    pub fn submit_as(&mut self, rank: usize, team: Team, case: Case, form: Form) -> CallId {
        self.start(rank, team, case, |_, engine, key, buffers, kept| {
            let call = buffers.call();
            // SAFETY: the buffers fit the call. They and the counters stay until it has ended.
            unsafe {
                match form {
                    Form::Plain => engine.submit(key, &call, || false),
                    Form::Detached => engine.launch(key, &call, true),
                    Form::Persistent => engine.persist(key, &call).and_then(|persistent| {
                        engine.launch(key, engine.renew(key, &persistent)?, true)
                    }),
                    Form::Triggered => {
                        let counters = Box::<Counters>::default();
                        let trigger = Trigger::at(&counters.ready, 1).then_raise(&counters.done);
                        let request = engine.submit_triggered(key, &call, trigger)?;
                        buffers.invert();
                        *kept = Some(counters);
                        Ok(Some(request))
                    }
                }
            }
        })
    }

    /// Whether a call is pending, and waits for [`raise`](Self::raise).
    pub fn awaits_trigger(&self, call: CallId) -> bool {
        let submitted = &self.calls[call.0];
        let is_held = submitted.counters.as_ref().is_some_and(|counters| !counters.is_raised());
        is_held && submitted.outcome == Outcome::Pending
    }

    /// Fills a triggered call's buffers and raises its counter, with no call into its engine.
    pub fn raise(&mut self, call: CallId) {
        if self.awaits_trigger(call) {
            let submitted = &mut self.calls[call.0];
            submitted.buffers.iter_mut().for_each(|buffers| buffers.invert());
            submitted.counters.iter().for_each(|counters| counters.ready.store(1, Relaxed));
        }
    }

    /// Gives a call that has a handle a watcher, in place of any other. It must be told once, and
    /// the same as the handle.
    pub fn watch(&mut self, call: CallId) {
        if !self.can_wait_on(call) {
            return;
        }
        let submitted = &mut self.calls[call.0];
        let (rank, request) = (submitted.rank, submitted.handle.expect("it can be waited on"));
        let witness = submitted.witness.get_or_insert_default().clone();
        let watcher =
            Box::new(move |outcome| witness.set(outcome).expect("a watcher is told once"));
        self.with_engine(rank, |engine| engine.watch(request, watcher));
    }
}
