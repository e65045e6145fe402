//! The model's streams and events.

use std::collections::VecDeque;
use std::ptr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use super::Clock;
use super::memory::End;
use crate::abi::*;

/// The handle of the first stream and of the first event. Those below mean default streams.
pub(super) const FIRST: usize = 16;

pub(super) enum Work {
    Copy {
        ends: [End; 2],
        width: usize,
        height: usize,
    },
    Write(&'static AtomicU64, u64),
    /// For any of these bits.
    Await(&'static AtomicU64, u64),
}

impl Work {
    /// Says whether it is done.
    fn run(&self) -> bool {
        match *self {
            Self::Copy { ends: [ref from, ref into], width, height } => {
                let row = |end: &End, nth| {
                    ptr::with_exposed_provenance_mut::<u8>(end.address + nth * end.pitch)
                };
                for nth in (0..height).filter(|_| from.fault.or(into.fault).is_none()) {
                    // SAFETY: the model has checked its own memory, and the caller vouches for the rest.
                    unsafe { row(into, nth).copy_from(row(from, nth), width) };
                }
            }
            Self::Write(word, value) => word.store(value, Release),
            Self::Await(word, bits) => return word.load(Acquire) & bits != 0,
        }
        true
    }
}

#[derive(Default)]
pub(super) struct Queue {
    pub(super) context: Context,
    pub(super) is_capturing: bool,
    /// Each with the time at which it ends, if there is a clock.
    work: VecDeque<(Work, u64)>,
    /// How much work has been done.
    done: usize,
    /// So much is done with no call from the host, since a value is written or awaited there.
    unattended: usize,
    busy_until: u64,
}

impl Queue {
    /// How much work it has ever been given.
    pub(super) fn enqueued(&self) -> usize {
        self.done + self.work.len()
    }

    /// Does work until so much is done, or until `now`. Says whether it is the former.
    pub(super) fn run(&mut self, until: usize, now: u64) -> bool {
        while self.done < until && self.work.front().is_some_and(|it| it.1 <= now && it.0.run()) {
            self.work.pop_front();
            self.done += 1;
        }
        self.done >= until
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct Mark {
    pub(super) context: Context,
    /// Its stream, and how much work that had been given.
    pub(super) place: Option<(usize, usize)>,
    pub(super) has_been_queried: bool,
    pub(super) has_failed: bool,
}

#[derive(Default)]
pub(super) struct Streams {
    pub(super) all: Vec<Queue>,
    pub(super) events: Vec<Mark>,
    /// The default stream of each context that has used it.
    defaults: Vec<(Context, usize)>,
    /// The contexts in which a kernel has faulted.
    pub(super) lost: Vec<Context>,
    clock: Option<Clock>,
    pub(super) now: u64,
}

impl Streams {
    pub(super) fn new(clock: Option<Clock>) -> Self {
        Self { clock, ..Self::default() }
    }

    pub(super) fn create(&mut self, context: Context) -> Stream {
        self.all.push(Queue { context, ..Queue::default() });
        FIRST + self.all.len() - 1
    }

    /// The index of a stream, which must be of the current context.
    pub(super) fn find(&mut self, stream: Stream, current: Context) -> Result<usize, Status> {
        let Some(nth) = stream.checked_sub(FIRST) else {
            let known = self.defaults.iter().find(|it| it.0 == current).map(|it| it.1);
            return Ok(known.unwrap_or_else(|| {
                let nth = self.create(current) - FIRST;
                self.defaults.push((current, nth));
                nth
            }));
        };
        self.all
            .get(nth)
            .filter(|it| it.context == current)
            .map(|_| nth)
            .ok_or(ERROR_INVALID_HANDLE)
    }

    pub(super) fn push(&mut self, stream: usize, work: Work) {
        let queue = &mut self.all[stream];
        match (&work, self.clock) {
            (Work::Copy { width, height, .. }, Some(Clock { overhead, kibibyte })) => {
                let takes = overhead + (width * height) as u64 * kibibyte / 1024;
                queue.busy_until = queue.busy_until.max(self.now) + takes;
            }
            (Work::Copy { .. }, None) => {}
            _ => queue.unattended = queue.enqueued() + 1,
        }
        queue.work.push_back((work, queue.busy_until));
    }

    pub(super) fn query(&mut self, event: usize) -> bool {
        let mark = &mut self.events[event];
        let is_due = std::mem::replace(&mut mark.has_been_queried, true) || self.clock.is_some();
        mark.place.is_none_or(|(stream, until)| is_due && self.all[stream].run(until, self.now))
    }

    pub(super) fn run_unattended(&mut self) {
        let alive = self.all.iter_mut().filter(|queue| !self.lost.contains(&queue.context));
        alive.for_each(|queue| _ = queue.run(queue.unattended, u64::MAX));
    }
}
