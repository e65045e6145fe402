//! A strict model of the driver, with two devices.
//!
//! - The CPU faults on device memory, since its addresses are mapped without any access.
//! - A copy happens as late as it may: once something has waited for it, or has asked for it more than
//!   once. Only the order within a stream holds.
//! - Whatever works in a context demands that this is current on the calling thread.
//! - It fails on request, and panics where a real driver's behaviour is undefined.
//! - With a [`Clock`], a copy ends at a time instead.

mod calls;
mod memory;
mod streams;

use std::panic::RefUnwindSafe;
use std::sync::Once;
use std::thread;
use std::time::Duration;

use memory::Allocations;
use parking_lot::Mutex;
use streams::Streams;

use crate::abi::*;

/// What goes wrong with the copies of an allocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The call that would start one fails.
    Refused,
    /// It starts, and copies nothing. Whatever waits for it fails.
    Late,
}

/// What a copy takes. Each stream has a copy engine to itself.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    /// Nanoseconds for each copy.
    pub overhead: u64,
    /// Nanoseconds for each KiB.
    pub kibibyte: u64,
}

/// What has been asked of a model.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counters {
    /// The bytes of pinned memory.
    pub pinned: usize,
    /// Calls that have started a copy.
    pub copies: usize,
    /// The bytes that those have copied.
    pub copied: usize,
    /// Those of the bytes that came from or went to pageable memory.
    pub pageable: usize,
    /// Calls that have held their thread up until a stream had got somewhere.
    pub waits: usize,
}

#[derive(Default)]
struct State {
    is_initialised: bool,
    memory: Allocations,
    streams: Streams,
    counters: Counters,
}

/// The model. It lives for good, as a driver does.
pub struct Model {
    state: Mutex<State>,
    /// Starts the thread that runs streams by themselves.
    runner: Once,
    this: std::sync::OnceLock<&'static Model>,
}

impl RefUnwindSafe for Model {}

/// How often a stream that waits for a value looks at it.
const POLL: Duration = Duration::from_micros(200);

impl Model {
    /// A driver that is not initialised.
    pub fn new(clock: Option<Clock>) -> &'static Self {
        let state = Mutex::new(State { streams: Streams::new(clock), ..State::default() });
        let model =
            &*Box::leak(Box::new(Self { state, runner: Once::new(), this: <_>::default() }));
        model.this.get_or_init(|| model)
    }

    /// Lets the clock reach a time, in nanoseconds.
    pub fn set_time(&self, now: u64) {
        self.state.lock().streams.now = now;
    }

    /// The time that the clock has reached.
    pub fn time(&self) -> u64 {
        self.state.lock().streams.now
    }

    /// Its counters.
    pub fn counters(&self) -> Counters {
        self.state.lock().counters
    }

    /// Has the copies of the allocation at `address` go wrong, after `spared` more of them.
    pub fn inject(&self, address: *const u8, fault: Fault, spared: usize) {
        self.state.lock().memory.at(unified(address)).expect("device memory").fault =
            Some((fault, spared));
    }

    /// Has the allocation at `address` behave like one from a pool: it has no context and no IPC
    /// handle, and calls itself the host's.
    pub fn disguise(&self, address: *const u8) {
        self.state.lock().memory.at(unified(address)).expect("device memory").is_pooled = true;
    }

    /// Makes two allocations that touch of the one around `address`, at which a page must begin.
    pub fn split(&self, address: *const u8) {
        self.state.lock().memory.split(unified(address));
    }

    /// Has a kernel fault in a context. Its streams run nothing more, and every call there fails.
    pub fn lose(&self, context: Context) {
        self.state.lock().streams.lost.push(context);
    }

    /// Has a stream be captured into a graph from now on.
    pub fn capture(&self, stream: Stream) {
        self.state.lock().streams.all[stream - streams::FIRST].is_capturing = true;
    }

    /// Runs streams until `is_done` says so. It is asked first.
    fn wait(&self, mut is_done: impl FnMut(&mut State) -> bool) {
        while !is_done(&mut self.state.lock()) {
            thread::sleep(POLL);
        }
    }

    /// A stream that writes or awaits a value goes on with no call from the host.
    fn run_in_background(&self) {
        let model = *self.this.get().expect("it was made by `new`");
        self.runner.call_once(|| {
            thread::spawn(move || {
                model.wait(|state| {
                    state.streams.run_unattended();
                    false
                });
            });
        });
    }
}
