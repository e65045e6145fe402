//! Transfers of any length, for which both ends are ready.
//!
//! The receiver names a transfer, and tells the sender. Each chunk carries that number and its own
//! place, so chunks may come in any order, and each goes straight to where it belongs.

use std::collections::VecDeque;
use std::ops::Range;

use slab::Slab;

use super::staging::{AHEAD, Staged};
use super::tasks::{Send, Task, Then};
use super::{Channel, Completion};
use crate::Collective;
use crate::backend::{Backend, Borrow, Borrowed};
use crate::device::Device;
use crate::endpoint::Found;
use crate::header::{Class, Envelope};
use crate::layout::Scattered;
use crate::memory::{self, Buffer, Source};
use crate::worker::Worker;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    /// Until it is clear to send.
    Offered,
    /// Under the receiver's number.
    Sending(u32),
    Receiving,
}

struct Transfer {
    memory: Scattered,
    positions: Range<usize>,
    role: Role,
    /// The bytes of the chunks that have begun, and of those that have ended.
    begun: usize,
    ended: usize,
    completion: Completion,
    /// Once it has been offered to the backend, what that has made of its memory.
    borrowed: Option<Option<Borrowed>>,
}

impl Transfer {
    /// The positions in its memory of some of its bytes.
    fn place(&self, bytes: Range<usize>) -> Range<usize> {
        self.positions.start + bytes.start..self.positions.start + bytes.end
    }
}

#[derive(Default)]
pub(super) struct Bulk {
    transfers: Slab<Transfer>,
    /// Those with chunks still to send, oldest first.
    sending: VecDeque<usize>,
    /// The chunks that it has begun to send and that have not ended.
    under_way: usize,
    /// Those that have become ready since the channel last advanced. Some may have ended.
    fresh: Vec<usize>,
}

impl Bulk {
    pub(super) fn is_empty(&self) -> bool {
        self.transfers.is_empty()
    }

    pub(super) fn awaits_peer(&self) -> bool {
        self.transfers.iter().any(|(_, it)| matches!(it.role, Role::Offered | Role::Receiving))
    }

    pub(super) fn drain(&mut self) -> Vec<Completion> {
        std::mem::take(self).transfers.drain().map(|transfer| transfer.completion).collect()
    }
}

impl Channel {
    fn insert(
        &mut self,
        what: (Scattered, Range<usize>),
        role: Role,
        completion: Completion,
    ) -> usize {
        let (memory, positions) = what;
        self.bulk.transfers.insert(Transfer {
            memory,
            positions,
            role,
            begun: 0,
            ended: 0,
            completion,
            borrowed: None,
        })
    }

    /// Holds these positions of a memory ready to be sent, and gives the sender's number for that.
    ///
    /// # Safety
    /// They must stay readable until the completion is due, or the channel has been given up.
    pub(crate) unsafe fn offer(
        &mut self,
        what: (Scattered, Range<usize>),
        then: Completion,
    ) -> u64 {
        self.insert(what, Role::Offered, then) as u64
    }

    /// Makes ready to receive into these positions, and gives the receiver's number for that.
    ///
    /// # Safety
    /// They must stay writable until the completion is due, or the channel has been given up.
    pub(crate) unsafe fn expect(
        &mut self,
        what: (Scattered, Range<usize>),
        then: Completion,
    ) -> u64 {
        let number = self.insert(what, Role::Receiving, then);
        if !self.end_if_whole(number) {
            self.bulk.fresh.push(number);
        }
        number as u64
    }

    /// Begins to send what was offered, if anything was under this number.
    pub(crate) fn clear_to_send<B>(
        &mut self,
        worker: &mut Worker<B>,
        [offer, number]: [u64; 2],
    ) -> Option<()> {
        let offer = usize::try_from(offer).ok()?;
        let transfer = self.bulk.transfers.get_mut(offer).filter(|it| it.role == Role::Offered)?;
        transfer.role = Role::Sending(number.try_into().ok()?);
        if let Completion::End(part) = transfer.completion {
            worker.requests.set_moving(part);
        }
        if !self.end_if_whole(offer) {
            self.bulk.sending.push_back(offer);
            self.bulk.fresh.push(offer);
        }
        Some(())
    }

    fn end_if_whole(&mut self, key: usize) -> bool {
        let transfer = &self.bulk.transfers[key];
        let is_whole = transfer.ended == transfer.positions.len();
        if is_whole {
            self.done.push_back(self.bulk.transfers.remove(key).completion);
        }
        is_whole
    }

    /// A chunk has been sent, or has come: into its place, or `packed` into a buffer.
    pub(super) fn end_chunk(&mut self, key: usize, bytes: Range<usize>, packed: Option<&Buffer>) {
        let (transfer, len) = (&mut self.bulk.transfers[key], bytes.len());
        if transfer.role != Role::Receiving {
            self.bulk.under_way -= 1;
        } else if let Some(packed) = packed {
            // SAFETY: `expect` vouches for the pieces, and the chunk has been fetched.
            unsafe { transfer.memory.unpack(transfer.place(bytes), packed.as_ptr()) };
        }
        transfer.ended += len;
        self.moved += 1;
        self.end_if_whole(key);
    }

    /// Lets the backend register each new transfer's memory once, if that lies in one piece.
    #[inline]
    pub(super) fn lend<B: Backend>(&mut self, worker: &mut Worker<B>) {
        while let Some(key) = self.bulk.fresh.pop() {
            let backend = &mut worker.endpoints.backend;
            if let Some(transfer) = self.bulk.transfers.get_mut(key)
                && transfer.role != Role::Offered
                && transfer.positions.len() >= backend.zero_copy_from(self.link)
                && let Some(start) = transfer.memory.in_one_piece(transfer.positions.clone())
            {
                let (len, is_written) =
                    (transfer.positions.len(), transfer.role == Role::Receiving);
                let borrow = Borrow { start, len, is_written, moved: len, theirs: len };
                // SAFETY: the memory outlives the transfer, and one that receives is writable.
                transfer.borrowed.get_or_insert_with(|| unsafe { backend.borrow(&borrow) });
            }
        }
    }

    pub(super) fn send_chunks<B: Backend>(
        &mut self,
        worker: &mut Worker<B>,
        tasks: &mut Slab<Task>,
        has_queued: bool,
    ) {
        loop {
            let has_flushed = self.flush(worker, tasks, Class::Bulk, has_queued);
            let Some(&key) = self.bulk.sending.front() else { return };
            let has_begun = match self.bulk.transfers[key].memory.device() {
                Some(_) => self.load_chunks(worker),
                None => has_flushed && self.pack_chunk(worker, key).is_some(),
            };
            if !has_begun {
                return;
            }
        }
    }

    /// The positions of a transfer's next chunk, unless the link's share and `more` have begun.
    fn next_chunk<B>(&self, worker: &Worker<B>, key: usize, more: usize) -> Option<Range<usize>> {
        let (transfer, tuning) =
            (&self.bulk.transfers[key], worker.placement.between(worker.me, self.link));
        let (at, total) = (transfer.begun, transfer.positions.len());
        let chunk = tuning.chunk(total);
        (self.bulk.under_way < tuning.chunks_under_way(chunk) + more)
            .then(|| transfer.place(at..total.min(at + chunk)))
    }

    /// Counts the next `len` bytes of the oldest transfer that is sending as begun.
    fn begin_chunk(&mut self, key: usize, len: usize) -> (Envelope, Then) {
        let transfer = &mut self.bulk.transfers[key];
        let (Role::Sending(number), at) = (transfer.role, transfer.begun) else {
            unreachable!("only a transfer that is clear to send is listed")
        };
        transfer.begun += len;
        if transfer.begun == transfer.positions.len() {
            self.bulk.sending.pop_front();
        }
        self.bulk.under_way += 1;
        (self.chunks.next_envelope(at, number), Then::Chunk { transfer: key, at, len })
    }

    /// Queues the next chunk of a transfer from the host's memory, if that may begin.
    fn pack_chunk<B: Backend>(&mut self, worker: &mut Worker<B>, key: usize) -> Option<()> {
        let (positions, mut buffer) = (self.next_chunk(worker, key, 0)?, None);
        let (memory, len) = (&self.bulk.transfers[key].memory, positions.len());
        let data = memory.in_one_piece(positions.clone()).unwrap_or_else(|| {
            let packed = buffer.insert(worker.endpoints.buffers.take(len)).as_mut_ptr();
            // SAFETY: `offer` vouches for the pieces, and the buffer has room.
            unsafe { memory.pack(positions, packed) };
            packed
        });
        let (envelope, then) = self.begin_chunk(key, len);
        self.chunks.push(Send { envelope, payload: (data, len), buffer, then });
        Some(())
    }

    /// Queues the next chunks that a device can begin to load, and says whether there were any.
    #[inline(never)]
    fn load_chunks<B: Backend>(&mut self, worker: &mut Worker<B>) -> bool {
        let before = self.bulk.under_way;
        while !self.is_broken
            && let Some(&key) = self.bulk.sending.front()
            && let memory = &self.bulk.transfers[key].memory
            && let Some(device) = memory.device()
            && let Some(positions) = self.next_chunk(worker, key, AHEAD)
        {
            // Without a stage, it tries again when an older chunk ends.
            let (len, is_needed) = (positions.len(), self.bulk.under_way == 0);
            // SAFETY: `offer` vouches for the pieces.
            let stage = unsafe { memory.load(positions, device, is_needed) };
            let Some(Some(stage)) = self.copied(worker, stage) else { break };
            let (envelope, then) = self.begin_chunk(key, len);
            let send = self.staged_send(envelope, Staged { stage, then }, len);
            self.chunks.push(send);
            worker.activity += 1;
        }
        self.bulk.under_way > before
    }

    /// Puts the chunks that have arrived in their places. It trusts no number in them.
    pub(super) fn receive_chunks<B: Backend>(
        &mut self,
        worker: &mut Worker<B>,
        tasks: &mut Slab<Task>,
        has_queued: bool,
    ) {
        let endpoint = self.chunks.endpoint;
        while !worker.endpoints[endpoint].unexpected.is_empty() {
            let found = worker.endpoints.unexpected(endpoint, 0);
            let (fingerprint, len) = (found.envelope.fingerprint(), found.len);
            let (key, at) = (fingerprint.extra as usize, fingerprint.size());
            let Some(transfer) = self.bulk.transfers.get_mut(key).filter(|it| {
                it.role == Role::Receiving
                    && len > 0
                    && at.max(it.begun) + len <= it.positions.len()
            }) else {
                if !worker.endpoints.links.state(self.link).is_closed() {
                    return self.refuse(worker);
                }
                // Its transfer was given up when the peer went.
                worker.endpoints.consume(endpoint, found.at, len);
                continue;
            };
            if let Some(device) = transfer.memory.device() {
                match self.stage_chunk(worker, tasks, (&found, device), has_queued) {
                    Some(()) => continue,
                    None => return,
                }
            }
            let tuning = worker.placement.between(worker.me, self.link);
            let stores = tuning.stores(Collective::Bcast, 2, transfer.positions.len(), 0);
            let positions = transfer.place(at..at + len);
            let (piece, then) = (
                transfer.memory.in_one_piece(positions.clone()),
                Then::Chunk { transfer: key, at, len },
            );
            transfer.begun += len;
            // SAFETY: `expect` vouches for the pieces, among which the chunk lies. A buffer has room,
            // and goes with the fetch.
            unsafe {
                if let Some(data) = found.data {
                    match piece {
                        Some(piece) => {
                            worker.endpoints.copier.copy((Source::Remote, stores), data, piece, len)
                        }
                        None => transfer.memory.unpack(positions, data),
                    }
                    self.finish(worker, None, then);
                } else {
                    let mut buffer = None;
                    let into = piece.map(|piece| (piece, stores)).unwrap_or_else(|| {
                        let packed = buffer.insert(worker.endpoints.buffers.take(len));
                        (packed.as_mut_ptr(), memory::Stores::Cached)
                    });
                    let message = (endpoint, found.envelope);
                    if !self.fetch(worker, tasks, message, Some(into), (buffer, then), has_queued) {
                        self.bulk.transfers[key].begun -= len;
                        return;
                    }
                }
            }
            worker.endpoints.consume(endpoint, found.at, found.len);
        }
    }

    /// Takes a chunk that has been checked into a stage, unless it must wait for that.
    #[inline(never)]
    fn stage_chunk<B: Backend>(
        &mut self,
        worker: &mut Worker<B>,
        tasks: &mut Slab<Task>,
        (found, device): (&Found, &'static dyn Device),
        has_queued: bool,
    ) -> Option<()> {
        let (fingerprint, len) = (found.envelope.fingerprint(), found.len);
        let (transfer, at) = (fingerprint.extra as usize, fingerprint.size());
        // Without a stage, it tries again when one of these ends.
        let older = self.stages.storing() + self.fetches;
        if older >= worker.placement.between(worker.me, self.link).chunks_under_way(len) + AHEAD {
            return None;
        }
        let mut stage = self.copied(worker, device.stage(len, older == 0))??;
        let (start, endpoint) = (stage.start(), self.chunks.endpoint);
        let key = self.stages.hold(Staged { stage, then: Then::Chunk { transfer, at, len } });
        // SAFETY: the stage has room, and is held until the fetch has ended or been cancelled.
        unsafe {
            if let Some(data) = found.data {
                start.copy_from_nonoverlapping(data, len);
                self.store_chunk(worker, key);
            } else {
                let (into, then) = (Some((start, memory::Stores::Cached)), Then::Fetched(key));
                let message = (endpoint, found.envelope);
                if !self.fetch(worker, tasks, message, into, (None, then), has_queued) {
                    self.stages.take(key);
                    return None;
                }
            }
        }
        self.bulk.transfers[transfer].begun += len;
        worker.endpoints.consume(endpoint, found.at, len);
        Some(())
    }

    /// Starts storing the chunk that has come into the stage which is held under `key`.
    #[inline(never)]
    pub(super) fn store_chunk<B: Backend>(&mut self, worker: &mut Worker<B>, key: usize) {
        let staged = self.stages.take(key);
        let Then::Chunk { transfer, at, len } = staged.then else {
            unreachable!("only chunks are fetched into stages")
        };
        let transfer = &self.bulk.transfers[transfer];
        let (memory, positions) = (transfer.memory.clone(), transfer.place(at..at + len));
        // SAFETY: `expect` vouches for the pieces, among which the chunk lies.
        unsafe { self.store(worker, staged, &memory, positions) };
    }
}
