//! Posting a channel's sends and fetches, and what follows when they end.

use std::collections::VecDeque;

use slab::Slab;

use super::{Channel, Channels, Completion};
use crate::backend::{Backend, Posted, Usage, Work};
use crate::endpoint::{Blocked, Sender, Tagged, charge};
use crate::fingerprint::Fingerprint;
use crate::header::{Class, Envelope, Label};
use crate::id::{ChannelKey, EndpointKey, Rank, Seq, TeamId};
use crate::memory::{Buffer, Stores};
use crate::notice::Content;
use crate::worker::Worker;

/// What a task is for.
#[derive(Clone, Copy)]
pub(super) enum Then {
    Complete(Completion),
    /// The bytes of a transfer from `at` on.
    Chunk {
        transfer: usize,
        at: usize,
        len: usize,
    },
    /// The next active message's payload.
    Read,
    /// The send of the stage that is held under this key. It waits until that is loaded.
    Loaded(usize),
    /// The fetch of a chunk into such a stage, which is then stored.
    Fetched(usize),
}

pub(super) struct Send {
    pub(super) envelope: Envelope,
    pub(super) payload: (*const u8, usize),
    /// What holds the payload, unless that is the user's own.
    pub(super) buffer: Option<Buffer>,
    pub(super) then: Then,
}

/// What a channel sends on one of its endpoints, in order.
pub(super) struct Stream {
    pub(super) endpoint: EndpointKey,
    pub(super) name: TeamId,
    label: Label,
    pub(super) count: u64,
    /// What could not be posted yet.
    pub(super) queue: VecDeque<Send>,
    /// The receive credits that this will take.
    pub(super) queued: usize,
}

impl Stream {
    pub(super) fn new(endpoint: EndpointKey, name: TeamId, me: Rank, step: u16) -> Self {
        let label = Label::new(me, step);
        Self { endpoint, name, label, count: 0, queue: VecDeque::new(), queued: 0 }
    }

    #[inline]
    pub(super) fn next_envelope(&mut self, number: usize, extra: u32) -> Envelope {
        let envelope = self.envelope(number, extra);
        self.count += 1;
        envelope
    }

    #[inline(always)]
    pub(super) fn envelope(&self, number: usize, extra: u32) -> Envelope {
        Envelope::new(self.name, Fingerprint::transfer(number, extra), Seq::nth(self.count))
            .labelled(self.label)
    }

    pub(super) fn push(&mut self, send: Send) {
        self.queued += charge(send.payload.1);
        self.queue.push_back(send);
    }

    pub(super) fn clear<B>(&mut self, worker: &mut Worker<B>) {
        let buffers = self.queue.drain(..).filter_map(|send| send.buffer);
        buffers.for_each(|buffer| worker.endpoints.buffers.put(buffer));
        self.queued = 0;
    }
}

/// A send or a fetch that the backend has yet to report.
pub(crate) struct Task {
    pub(crate) work: Work,
    /// `None` once nothing waits for it.
    waiter: Option<(ChannelKey, Option<Buffer>, Then)>,
}

impl Channel {
    #[inline]
    fn sender(&self, tasks: &Slab<Task>, has_queued: bool) -> Sender {
        Sender { tag: Tagged::Task(tasks.vacant_key()).tag(), ordinal: self.moved, has_queued }
    }

    /// Tries a send. If it is `Lent`, [`await_task`](Self::await_task) must follow at once.
    ///
    /// # Safety
    /// As for [`Backend::post`].
    #[inline(always)]
    pub(super) unsafe fn post<B: Backend>(
        &mut self,
        worker: &mut Worker<B>,
        tasks: &mut Slab<Task>,
        (endpoint, envelope): (EndpointKey, Envelope),
        payload: (*const u8, usize),
        has_queued: bool,
    ) -> Result<Posted, Blocked> {
        // SAFETY: as the caller promises.
        let posted = match unsafe {
            worker.endpoints.send_short(endpoint, Some(self.moved), envelope, payload)
        } {
            true => Posted::Complete,
            false => {
                let sender = self.sender(tasks, has_queued);
                // An eager message must not wait for its receiver.
                let usage = Usage { suits_a_loan: endpoint == self.chunks.endpoint, readers: 1 };
                // SAFETY: as above.
                unsafe {
                    worker.endpoints.send(endpoint, &sender, envelope, payload, (false, usage))
                }?
            }
        };
        if posted == Posted::Started {
            tasks.insert(Task { work: Work::Send, waiter: None });
        }
        self.moved += 1;
        worker.endpoints.counters.fragments += 1;
        Ok(posted)
    }

    /// Keeps what a zero-copy send or a fetch needs, which has just been started.
    pub(super) fn await_task(
        &mut self,
        tasks: &mut Slab<Task>,
        work: Work,
        (buffer, then): (Option<Buffer>, Then),
    ) {
        *(if work == Work::Loan { &mut self.loans } else { &mut self.fetches }) += 1;
        tasks.insert(Task { work, waiter: Some((self.key, buffer, then)) });
    }

    /// Posts a stream's queue, and says whether all of it has gone.
    pub(super) fn flush<B: Backend>(
        &mut self,
        worker: &mut Worker<B>,
        tasks: &mut Slab<Task>,
        class: Class,
        has_queued: bool,
    ) -> bool {
        fn of(channel: &mut Channel, class: Class) -> &mut Stream {
            if class == Class::Ordered { &mut channel.ordered } else { &mut channel.chunks }
        }
        let endpoint = of(self, class).endpoint;
        while let Some(&Send { envelope, payload, then, .. }) = of(self, class).queue.front() {
            if let Then::Loaded(key) = then
                && !self.is_loaded(worker, key)
            {
                return false;
            }
            // SAFETY: whoever queued the send vouches for the payload until it has ended.
            let posted =
                unsafe { self.post(worker, tasks, (endpoint, envelope), payload, has_queued) };
            let Ok(posted) = posted.map_err(|why| self.wait(worker, endpoint, why, has_queued))
            else {
                return false;
            };
            let stream = of(self, class);
            let Send { buffer, .. } = stream.queue.pop_front().expect("it was just seen");
            stream.queued -= charge(payload.1);
            worker.activity += 1;
            match posted {
                Posted::Lent => self.await_task(tasks, Work::Loan, (buffer, then)),
                _ => self.finish(worker, buffer, then),
            }
        }
        true
    }

    /// Starts fetching the payload of an unexpected message. Says whether the backend has taken that
    /// on, and gives the buffer back if not.
    ///
    /// # Safety
    /// As for [`Endpoints::fetch`](crate::endpoint::Endpoints::fetch).
    pub(super) unsafe fn fetch<B: Backend>(
        &mut self,
        worker: &mut Worker<B>,
        tasks: &mut Slab<Task>,
        (endpoint, envelope): (EndpointKey, Envelope),
        into: Option<(*mut u8, Stores)>,
        (buffer, then): (Option<Buffer>, Then),
        has_queued: bool,
    ) -> bool {
        let sender = self.sender(tasks, has_queued);
        // SAFETY: as the caller promises.
        match unsafe { worker.endpoints.fetch(endpoint, envelope, &sender, into) } {
            Ok((_, true)) => self.await_task(tasks, Work::Fetch, (buffer, then)),
            Ok((_, false)) => self.finish(worker, buffer, then),
            Err(why) => {
                buffer.into_iter().for_each(|buffer| worker.endpoints.buffers.put(buffer));
                self.wait(worker, endpoint, why, has_queued);
                return false;
            }
        }
        worker.activity += 1;
        true
    }

    /// Sees to it that the channel is advanced when what has blocked it is over. A peer that is gone
    /// closes its link.
    fn wait<B: Backend>(
        &mut self,
        worker: &mut Worker<B>,
        endpoint: EndpointKey,
        why: Blocked,
        has_queued: bool,
    ) {
        if why == Blocked::NoCredit {
            worker.lacks_credit(self.team, endpoint);
        } else if why == Blocked::Parked && !std::mem::replace(&mut self.is_parked, true) {
            worker.endpoints.links.park(Tagged::Channel(self.key).tag(), self.link);
            worker.endpoints.counters.parks += u64::from(!has_queued);
        }
    }

    /// After a task has done its work.
    pub(super) fn finish<B: Backend>(
        &mut self,
        worker: &mut Worker<B>,
        buffer: Option<Buffer>,
        then: Then,
    ) {
        match then {
            Then::Complete(Completion::Nothing) => {}
            Then::Complete(completion) => self.done.push_back(completion),
            Then::Chunk { transfer, at, len } => {
                self.end_chunk(transfer, at..at + len, buffer.as_ref());
            }
            Then::Read => self.is_fetching = false,
            Then::Loaded(key) => {
                let then = self.stages.take(key).then;
                self.finish(worker, None, then);
            }
            Then::Fetched(key) => self.store_chunk(worker, key),
        }
        buffer.into_iter().for_each(|buffer| worker.endpoints.buffers.put(buffer));
    }
}

impl Channels {
    /// After the backend has reported a task. Gives its channel, if that waited for it.
    pub(crate) fn on_finished<B: Backend>(
        &mut self,
        worker: &mut Worker<B>,
        task: usize,
        delivered: bool,
    ) -> Option<ChannelKey> {
        let Task { work, waiter } = self.tasks.remove(task);
        let (key, buffer, then) = waiter?;
        let channel = &mut self[key];
        *(if work == Work::Loan { &mut channel.loans } else { &mut channel.fetches }) -= 1;
        if delivered {
            channel.finish(worker, buffer, then);
        } else if !std::mem::replace(&mut channel.is_broken, true) {
            // Most likely the peer's team has failed, and failing now would hide that cause.
            worker.tell(channel.link, channel.team, Content::Lost(None));
        }
        Some(key)
    }

    /// Takes a channel's memory back from the backend.
    pub(crate) fn cancel<B: Backend>(&mut self, worker: &mut Worker<B>, key: ChannelKey) {
        let channel = &mut self.all[key.0];
        if std::mem::take(&mut channel.loans) + std::mem::take(&mut channel.fetches) == 0 {
            return;
        }
        for (nth, task) in &mut self.tasks {
            if let Some(kept) = task.waiter.take_if(|(channel, ..)| *channel == key) {
                worker.endpoints.backend.cancel(Tagged::Task(nth).tag());
                drop(kept);
            }
        }
    }
}
