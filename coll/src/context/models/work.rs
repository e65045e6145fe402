//! Stands in for the engine: each request ends, in order, when one more message has come.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use super::sync::{Flag, Sleeper};

pub(super) struct Work {
    backend: Sleeper,
    running: VecDeque<Flag>,
    callbacks: Vec<Flag>,
    pub(super) ended: usize,
    activity: u64,
}

pub(super) struct Callbacks(Vec<Flag>);

impl Callbacks {
    pub(super) fn run(self) {
        self.0.iter().for_each(Flag::raise);
    }
}

impl Work {
    pub(super) fn new(backend: &Sleeper) -> Self {
        let (running, callbacks) = Default::default();
        Self { backend: backend.clone(), running, callbacks, ended: 0, activity: 0 }
    }

    pub(super) fn start(&mut self) -> Flag {
        let flag = Flag::default();
        self.running.push_back(flag.clone());
        self.activity += 1;
        flag
    }

    pub(super) fn end_oldest(&mut self) {
        self.callbacks.extend(self.running.pop_front());
        self.ended += 1;
        self.activity += 1;
    }

    pub(super) fn progress(&mut self) {
        while !self.is_idle() && self.backend.take_message() {
            self.end_oldest();
        }
    }

    pub(super) fn last_look(&mut self) {
        self.progress();
    }

    pub(super) fn activity(&self) -> u64 {
        self.activity
    }

    pub(super) fn is_idle(&self) -> bool {
        self.running.is_empty()
    }

    pub(super) fn is_serving(&self) -> bool {
        false
    }

    pub(super) fn has_notices(&self) -> bool {
        false
    }

    pub(super) fn is_driven_by_calls(&mut self) -> bool {
        false
    }

    pub(super) fn has_callbacks(&self) -> bool {
        !self.callbacks.is_empty()
    }

    pub(super) fn take_callbacks(&mut self) -> Callbacks {
        Callbacks(std::mem::take(&mut self.callbacks))
    }

    pub(super) fn longest_sleep(&self, _: Duration) -> Duration {
        Duration::MAX
    }

    pub(super) fn review(&mut self, _: Option<Instant>, _: Instant) -> Vec<String> {
        Vec::new()
    }

    pub(super) fn has_out_of_band(&mut self) -> bool {
        false
    }

    pub(super) fn send_out_of_band(&mut self) {}

    pub(super) fn note_sleep(&mut self) {}
}
