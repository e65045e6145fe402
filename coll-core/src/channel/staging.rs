//! Messages and transfers whose memory a [`Device`] must copy, each chunk through a stage of its own.
//!
//! A send is queued as soon as its load has begun, and the queue waits for that, so nothing overtakes
//! it. What arrives is put into a stage, and counts as received once that has been stored. No device
//! wakes the engine, so a channel that waits for one takes turns with the teams that do.

use std::collections::VecDeque;
use std::ops::Range;

use slab::Slab;

use super::tasks::{Send, Then};
use super::{Channel, Completion, Kind};
use crate::Result;
use crate::backend::Backend;
use crate::device::{Device, Direction, Stage};
use crate::header::Envelope;
use crate::layout::Scattered;
use crate::worker::{Polled, Worker};

/// In each direction, a channel has stages for so many more chunks than its link has under way.
pub(super) const AHEAD: usize = 2;

/// A stage, and what follows when it is no longer needed.
pub(super) struct Staged {
    pub(super) stage: Box<dyn Stage>,
    pub(super) then: Then,
}

/// A message from this rank to itself, of which at least one end lies on the device.
struct Local {
    device: &'static dyn Device,
    from: Scattered,
    into: Scattered,
    /// What follows once all has been read, and once all has been written.
    completions: [Completion; 2],
    /// The bytes whose loads have begun, and those whose stores have.
    begun: usize,
    loaded: usize,
}

#[derive(Default)]
pub(super) struct Stages {
    /// Those of sends and fetches that have not ended.
    held: Slab<Staged>,
    /// Those that are being stored, oldest first.
    stores: VecDeque<Staged>,
    /// Oldest first. Only the first has `loads`, which are its next chunks with their lengths.
    local: VecDeque<Local>,
    loads: VecDeque<(Box<dyn Stage>, usize)>,
    /// The latest look has found a copy that was not done.
    pub(super) awaits_device: bool,
    /// The channel is among those that the event loop polls.
    is_listed: bool,
}

impl Stages {
    /// Keeps a stage for a send or a fetch, and gives its key.
    pub(super) fn hold(&mut self, staged: Staged) -> usize {
        self.held.insert(staged)
    }

    pub(super) fn take(&mut self, key: usize) -> Staged {
        self.held.remove(key)
    }

    pub(super) fn storing(&self) -> usize {
        self.stores.len()
    }
}

impl Channel {
    /// Gives what a device has made, or else fails the team. The channel then posts nothing more.
    pub(super) fn copied<B: Backend, T>(
        &mut self,
        worker: &mut Worker<B>,
        outcome: Result<T>,
    ) -> Option<T> {
        self.is_broken |= outcome.is_err();
        worker.copied(self.team, outcome)
    }

    fn look_again<B>(&mut self, worker: &mut Worker<B>) {
        self.stages.awaits_device = true;
        if !std::mem::replace(&mut self.stages.is_listed, true) {
            worker.polled.push_back(Polled::Channel(self.key));
        }
    }

    /// After the event loop has taken it off its list. Says whether it was on that.
    pub(crate) fn take_turn(&mut self) -> bool {
        std::mem::take(&mut self.stages.is_listed)
    }

    /// Whether a stage's answer is that its copies are done. It is asked again if they are under way.
    fn is_done<B: Backend>(&mut self, worker: &mut Worker<B>, answer: Result<bool>) -> bool {
        let is_done = self.copied(worker, answer);
        if is_done == Some(false) {
            self.look_again(worker);
        }
        is_done == Some(true)
    }

    /// Whether the send that holds this stage may be posted.
    #[inline(never)]
    pub(super) fn is_loaded<B: Backend>(&mut self, worker: &mut Worker<B>, key: usize) -> bool {
        let answer = self.stages.held[key].stage.is_done();
        self.is_done(worker, answer) && !self.is_broken
    }

    /// The send of a stage that is being loaded with `len` bytes.
    pub(super) fn staged_send(
        &mut self,
        envelope: Envelope,
        mut staged: Staged,
        len: usize,
    ) -> Send {
        let payload = (staged.stage.start().cast_const(), len);
        Send { envelope, payload, buffer: None, then: Then::Loaded(self.stages.hold(staged)) }
    }

    /// Queues an eager message from a device's memory.
    ///
    /// # Safety
    /// The memory must stay readable until the completion is due, or the channel has been given up.
    pub(crate) unsafe fn send_staged<B: Backend>(
        &mut self,
        worker: &mut Worker<B>,
        tag: u32,
        (memory, device): (&Scattered, &'static dyn Device),
        completion: Completion,
    ) {
        // SAFETY: as the caller promises.
        let stage = unsafe { memory.load(0..memory.len(), device, true) };
        let Some(Some(stage)) = self.copied(worker, stage) else { return };
        let envelope = self.ordered.next_envelope(Kind::Eager as usize, tag);
        let staged = Staged { stage, then: Then::Complete(completion) };
        let send = self.staged_send(envelope, staged, memory.len());
        self.ordered.push(send);
        worker.endpoints.counters.calls += 1;
    }

    /// Starts storing the payload of an active message, which is free again at once.
    ///
    /// # Safety
    /// The payload must be readable and fit the memory. That must stay writable until the completion
    /// is due, or the channel has been given up.
    pub(crate) unsafe fn receive_staged<B: Backend>(
        &mut self,
        worker: &mut Worker<B>,
        (data, len): (*const u8, usize),
        (memory, device): (&Scattered, &'static dyn Device),
        completion: Completion,
    ) {
        let Some(Some(mut stage)) = self.copied(worker, device.stage(len, true)) else { return };
        // SAFETY: as the caller promises, and the stage has room.
        unsafe {
            stage.start().copy_from_nonoverlapping(data, len);
            self.store(worker, Staged { stage, then: Then::Complete(completion) }, memory, 0..len);
        }
    }

    /// Starts copying a stage to these positions.
    ///
    /// # Safety
    /// It must hold a byte for each. They must stay writable until what follows the stage is due, or
    /// the channel has been given up.
    pub(super) unsafe fn store<B: Backend>(
        &mut self,
        worker: &mut Worker<B>,
        mut staged: Staged,
        memory: &Scattered,
        positions: Range<usize>,
    ) {
        // SAFETY: as the caller promises.
        let outcome = unsafe { memory.exchange(positions, &mut *staged.stage, Direction::Store) };
        if self.copied(worker, outcome).is_some() {
            self.stages.stores.push_back(staged);
            self.look_again(worker);
            worker.activity += 1;
        }
    }

    /// Starts copying all of `from` to the start of `into`, on the channel to this rank itself. Such
    /// copies read, and write, in the order in which they were started.
    ///
    /// # Safety
    /// `from` must stay readable until the first completion is due, and `into` writable until the
    /// second is, or the channel has been given up.
    pub(crate) unsafe fn copy_locally<B>(
        &mut self,
        worker: &mut Worker<B>,
        device: &'static dyn Device,
        [from, into]: [Scattered; 2],
        completions: [Completion; 2],
    ) {
        self.stages.local.push_back(Local { device, from, into, completions, begun: 0, loaded: 0 });
        self.look_again(worker);
    }

    /// Ends the stores that are done, and goes on with local copies. Sends look at their own loads.
    #[inline(never)]
    pub(super) fn poll_stages<B: Backend>(&mut self, worker: &mut Worker<B>) {
        self.stages.awaits_device = false;
        loop {
            while let Some(answer) = self.stages.stores.front_mut().map(|it| it.stage.is_done())
                && self.is_done(worker, answer)
                && let Some(Staged { then, .. }) = self.stages.stores.pop_front()
            {
                worker.activity += 1;
                self.finish(worker, None, then);
            }
            if self.is_broken || self.advance_local(worker).is_none() {
                return;
            }
        }
    }

    /// Loads ahead for the oldest local copy, and starts storing its next chunk. Gives `None` if that
    /// is not loaded.
    fn advance_local<B: Backend>(&mut self, worker: &mut Worker<B>) -> Option<()> {
        let tuning = *worker.tuning();
        let total = self.stages.local.front()?.from.len();
        let chunk = tuning.chunk(total);
        loop {
            let Stages { local, loads, stores, .. } = &mut self.stages;
            let (local, held) = (&mut local[0], loads.len() + stores.len());
            let len = chunk.min(total - local.begun);
            // An empty message has one empty chunk.
            if len == 0 && !loads.is_empty() || held >= tuning.chunks_under_way(chunk) + AHEAD {
                break;
            }
            let positions = local.begun..local.begun + len;
            // SAFETY: `copy_locally` vouches for the pieces.
            let stage = unsafe { local.from.load(positions, local.device, held == 0) };
            let Some(stage) = self.copied(worker, stage)? else { break };
            self.stages.local[0].begun += len;
            self.stages.loads.push_back((stage, len));
        }
        let answer = self.stages.loads.front_mut()?.0.is_done();
        self.is_done(worker, answer).then_some(())?;
        let ((stage, len), local) = (self.stages.loads.pop_front()?, &mut self.stages.local[0]);
        let (into, positions) = (local.into.clone(), local.loaded..local.loaded + len);
        let (mut then, [read, written]) = (Completion::Nothing, local.completions);
        local.loaded += len;
        if local.loaded == total {
            self.stages.local.pop_front();
            self.done.push_back(read);
            then = written;
        }
        self.moved += 1;
        // SAFETY: `copy_locally` vouches for the pieces, and the chunk is loaded.
        unsafe {
            self.store(worker, Staged { stage, then: Then::Complete(then) }, &into, positions)
        };
        Some(())
    }
}
