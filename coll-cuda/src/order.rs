//! Ordering a collective on a stream, by three words of pinned memory.
//!
//! The stream raises the first, which is the collective's trigger. It then waits for the second, which
//! the engine raises however the collective ends. Last it raises the third, to free all three.

use std::collections::VecDeque;
use std::ptr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use coll_core::{Error, ErrorKind, Result, Trigger};

use crate::Gpu;
use crate::abi::*;
use crate::driver::call;

/// How many collectives the streams of one context may have yet to pass.
const MOST_GATES: usize = 4096;

#[repr(C)]
struct Words {
    ready: AtomicU64,
    done: AtomicU64,
    passed: AtomicU64,
}

pub(crate) struct Gates {
    start: usize,
    /// Those that have been handed out, roughly oldest first.
    used: VecDeque<&'static Words>,
}

impl Gates {
    pub(crate) const BYTES: usize = MOST_GATES * size_of::<Words>();

    /// `start` is the address of that many bytes of pinned memory, which is never freed.
    pub(crate) fn new(start: usize) -> Self {
        Self { start, used: VecDeque::new() }
    }

    fn take(&mut self) -> Option<&'static Words> {
        // Pairs with the stream's write, or with the store in `cancel`.
        let passed = self.used.iter().position(|words| words.passed.load(Acquire) != 0);
        let words = passed.and_then(|nth| self.used.remove(nth)).or_else(|| {
            let (first, nth) = (ptr::with_exposed_provenance::<Words>(self.start), self.used.len());
            // SAFETY: it lies aligned in that memory, and any bits are a valid word.
            (nth < MOST_GATES).then(|| unsafe { &*first.add(nth) })
        })?;
        [&words.ready, &words.done, &words.passed].iter().for_each(|it| it.store(0, Relaxed));
        self.used.push_back(words);
        Some(words)
    }
}

/// The place of one collective on a stream.
#[must_use = "it is free again only after it has been enqueued or cancelled"]
pub struct Gate {
    gpu: &'static Gpu,
    stream: Stream,
    words: &'static Words,
}

impl Gate {
    /// Does nothing to the stream yet.
    ///
    /// # Errors
    /// If the stream is being captured into a graph, has too many collectives, or is none.
    ///
    /// # Safety
    /// The stream must be of the GPU's context, and exist for as long as the result does.
    pub unsafe fn new(gpu: &'static Gpu, stream: Stream) -> Result<Self> {
        let (_current, mut capture) = (gpu.enter()?, 0);
        // SAFETY: as the caller promises.
        unsafe { call!(gpu.driver, cuStreamIsCapturing(stream, &mut capture)) }?;
        if capture != 0 {
            let why = "the stream is being captured into a graph, which cannot hold a collective";
            return Err(Error::new(ErrorKind::InvalidArgument, why));
        }
        let words = gpu.gates.lock().take().ok_or_else(|| {
            let why = format!("{MOST_GATES} collectives wait on streams, which is the limit");
            Error::new(ErrorKind::Limit, why)
        })?;
        Ok(Self { gpu, stream, words })
    }

    /// What the collective is to be started with. Its counters live for good.
    pub fn trigger(&self) -> Trigger {
        Trigger::at(&self.words.ready, 1).then_raise(&self.words.done).raised_by(self.gpu)
    }

    /// For a collective that did not start.
    pub fn cancel(self) {
        self.words.passed.store(1, Release);
    }

    /// Puts the collective, which has been started, on the stream. This may wait for room in the
    /// stream's queue, so no engine may be locked.
    ///
    /// # Errors
    /// If the driver fails. The caller must then abort the collective.
    pub fn enqueue(self) -> Result<()> {
        let (Self { gpu, stream, words }, ended) = (self, 1 | Trigger::FAILED);
        let _current = gpu.enter()?;
        let [ready, done, passed] =
            [&words.ready, &words.done, &words.passed].map(|it| unified(it));
        // SAFETY: the stream exists. With unified addressing, a device reaches pinned memory by the
        // host's addresses. A write without flags comes after a fence for the stream's earlier work.
        unsafe {
            call!(gpu.driver, cuStreamWriteValue64_v2(stream, ready, 1, 0))?;
            call!(gpu.driver, cuStreamWaitValue64_v2(stream, done, ended, STREAM_WAIT_VALUE_AND))?;
            call!(gpu.driver, cuStreamWriteValue64_v2(stream, passed, 1, 0))
        }
    }
}
