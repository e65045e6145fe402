//! All that other threads share with the service thread: unsent notices, and the wish to close.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{io, mem};

use mio::Waker;
use parking_lot::{Condvar, Mutex};

use super::connection::Connection;
use super::{MAX_NOTICE, frame};

/// With so many bytes unsent, a rank is sent no more of the notices that will be repeated. That must
/// be rare for a healthy rank: a probe for deadlocks crosses many ranks, and is lost if one drops it.
pub(super) const MOST_UNSENT: usize = 16 << 10;

/// Takes notices for other ranks, from any thread.
#[derive(Clone)]
pub struct Outbox(Arc<Shared>);

struct Shared {
    state: Mutex<State>,
    drained: Condvar,
    waker: Waker,
}

struct State {
    /// By rank. `None` once the rank is gone, or the service is.
    queues: Vec<Option<Queue>>,
    /// Ranks whose queues have stopped being empty since the service last looked.
    fresh: Vec<usize>,
    /// Ranks to which a connection for data has been asked for since then.
    wanted: Vec<usize>,
    wants_detector: bool,
    wants_reminder: bool,
    /// The latest answer to an `Event::Asked`.
    snapshot: Option<Vec<u8>>,
    closing: Option<Closing>,
}

#[derive(Clone, Default)]
struct Queue {
    unsent: VecDeque<u8>,
    /// All bytes ever queued, so that a flush need not wait for notices that came after it.
    total: u64,
    /// What `total` was when a flush last gave up, so that the next does not wait for that again.
    given_up: u64,
}

impl Queue {
    fn written(&self) -> u64 {
        self.total - self.unsent.len() as u64
    }

    /// Whether it is long, or holds what a flush has given up on. More would delay the next flush.
    fn is_behind(&self) -> bool {
        self.unsent.len() >= MOST_UNSENT || self.written() < self.given_up
    }
}

#[derive(Clone, Copy)]
pub(super) struct Closing {
    pub(super) goodbye: bool,
    pub(super) deadline: Instant,
}

impl Outbox {
    /// Queues a notice, and connects if need be. Never blocks.
    ///
    /// It is dropped if rank `to` is gone or does not exist, if it is longer than [`MAX_NOTICE`],
    /// or if the control sockets are closed.
    pub fn send(&self, to: usize, bytes: Vec<u8>) {
        if bytes.len() <= MAX_NOTICE {
            self.queue(to, |unsent| frame::put(unsent, &bytes));
        }
    }

    /// Sends each `(to, bytes, is_repeated)`. A notice that will be sent again is dropped while its
    /// rank is far behind with earlier ones, or lacks some that a flush has given up on. So they do
    /// not pile up for a stopped rank.
    pub fn send_all(&self, notices: impl IntoIterator<Item = (usize, Vec<u8>, bool)>) {
        // Decided before any is queued, or the same first one would shut the rest out each time.
        let kept: Vec<_> = (notices.into_iter())
            .filter(|&(to, _, is_repeated)| !(is_repeated && self.is_behind(to)))
            .collect();
        kept.into_iter().for_each(|(to, bytes, _)| self.send(to, bytes));
    }

    fn is_behind(&self, to: usize) -> bool {
        matches!(self.0.state.lock().queues.get(to), Some(Some(queue)) if queue.is_behind())
    }

    /// Asks for a connection for data. The answer is an `Event::Data`, unless the rank is gone.
    pub fn connect(&self, to: usize) {
        self.0.state.lock().wanted.push(to);
        let _ = self.0.waker.wake();
    }

    /// Asks to hear of every rank that goes, and not only of those that this one has talked to.
    /// All ranks must ask, since they pass the news on for each other.
    pub fn detect_failures(&self) {
        self.0.state.lock().wants_detector = true;
        let _ = self.0.waker.wake();
    }

    /// Asks for an `Event::Reminder`, once the sockets have been served again.
    pub fn remind(&self) {
        self.0.state.lock().wants_reminder = true;
        let _ = self.0.waker.wake();
    }

    /// Answers every `Event::Asked` so far.
    pub fn answer(&self, snapshot: Vec<u8>) {
        self.0.state.lock().snapshot = Some(snapshot);
        let _ = self.0.waker.wake();
    }

    /// Waits, for at most `limit`, until each notice sent so far is with the kernel on an
    /// authenticated connection, or its rank is gone. From the handler it could only time out.
    pub fn flush(&self, limit: Duration) {
        let mut state = self.0.state.lock();
        let mut marks: Vec<(usize, u64)> = (state.queues.iter().enumerate())
            .filter_map(|(rank, queue)| Some((rank, queue.as_ref()?)))
            .filter(|(_, queue)| queue.total > queue.given_up)
            .map(|(rank, queue)| (rank, queue.total))
            .collect();
        let behind = |state: &mut State| {
            marks.retain(|&(rank, mark)| {
                state.queues[rank].as_ref().is_some_and(|queue| queue.written() < mark)
            });
            !marks.is_empty()
        };
        self.0.drained.wait_while_for(&mut state, behind, limit);
        for (rank, mark) in marks {
            state.queues[rank]
                .iter_mut()
                .for_each(|queue| queue.given_up = mark.max(queue.given_up));
        }
    }

    fn queue(&self, to: usize, append: impl FnOnce(&mut VecDeque<u8>)) {
        let mut state = self.0.state.lock();
        let Some(Some(queue)) = state.queues.get_mut(to) else { return };
        let before = queue.unsent.len();
        append(&mut queue.unsent);
        queue.total += (queue.unsent.len() - before) as u64;
        // Behind earlier bytes, the notice leaves on whichever event they are waiting for.
        if before == 0 && !queue.unsent.is_empty() {
            state.fresh.push(to);
            drop(state);
            let _ = self.0.waker.wake();
        }
    }
}

/// The service's side.
impl Outbox {
    pub(super) fn new(size: usize, waker: Waker) -> Self {
        let queues = vec![Some(Queue::default()); size];
        let state = Mutex::new(State {
            queues,
            fresh: Vec::new(),
            wanted: Vec::new(),
            wants_detector: false,
            wants_reminder: false,
            snapshot: None,
            closing: None,
        });
        Self(Arc::new(Shared { state, drained: Condvar::new(), waker }))
    }

    pub(super) fn request_close(&self, closing: Closing) {
        self.0.state.lock().closing.get_or_insert(closing);
        let _ = self.0.waker.wake();
    }

    pub(super) fn closing(&self) -> Option<Closing> {
        self.0.state.lock().closing
    }

    /// The ranks with new notices, and those that are newly wanted for data.
    pub(super) fn take_news(&self) -> (Vec<usize>, Vec<usize>) {
        let mut state = self.0.state.lock();
        (mem::take(&mut state.fresh), mem::take(&mut state.wanted))
    }

    pub(super) fn take_detector_request(&self) -> bool {
        mem::take(&mut self.0.state.lock().wants_detector)
    }

    pub(super) fn take_reminder_request(&self) -> bool {
        mem::take(&mut self.0.state.lock().wants_reminder)
    }

    pub(super) fn take_snapshot(&self) -> Option<Vec<u8>> {
        self.0.state.lock().snapshot.take()
    }

    pub(super) fn send_rumours(&self, to: usize, rumours: &[(usize, frame::Departure)]) {
        self.queue(to, |unsent| {
            rumours.iter().for_each(|&(rank, how)| frame::put_rumour(unsent, rank, how))
        });
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.state.lock().queues.iter().flatten().all(|queue| queue.unsent.is_empty())
    }

    /// Writes as much of a rank's queue as the kernel takes.
    pub(super) fn write(&self, rank: usize, carrier: &mut Connection) -> io::Result<()> {
        let mut state = self.0.state.lock();
        let Some(queue) = &mut state.queues[rank] else { return Ok(()) };
        let result = carrier.write(&mut queue.unsent);
        self.0.drained.notify_all();
        result
    }

    /// Takes no more notices for a rank, and returns the bytes that were still unsent.
    pub(super) fn seal(&self, rank: usize) -> VecDeque<u8> {
        let queue = self.0.state.lock().queues[rank].take();
        self.0.drained.notify_all();
        queue.unwrap_or_default().unsent
    }

    pub(super) fn seal_all(&self) {
        self.0.state.lock().queues.fill(None);
        self.0.drained.notify_all();
    }
}
