//! The books of one send queue: its entries, the memory that they send from, and which to signal.

use std::collections::VecDeque;

use coll_core::backend::Tag;
use coll_core::{Link, Result};

use crate::device::{Device, Keyed, Operation, Request, Stopped};
use crate::ring::{Ring, Spot};
use crate::{Counters, errors};

/// The longest run of requests for one completion.
const SIGNAL_EVERY: u32 = 32;
/// How often a provider may say that it is out of room, with nothing posted in between.
const TRIES: u32 = 64;

/// A request's id is its link, and below that its serial number, or this for a receive.
pub(crate) const RECEIVE: u32 = u32::MAX;
const SERIALS: u32 = 1 << 31;

pub(super) fn id(link: Link, serial: u32) -> u64 {
    u64::from(link.0) << 32 | u64::from(serial)
}

/// What ends when a request retires.
#[derive(Clone, Copy)]
pub(super) enum Purpose {
    Nothing,
    Send(Tag),
    /// Part of the fetch of this zero-copy send.
    Read(usize),
    /// The same, into the staging ring, from where it is copied to `offset` in the payload.
    Bounce {
        send_id: usize,
        offset: usize,
        len: usize,
    },
    /// Part of a get or a put.
    Transfer(Share),
}

/// The share of a transfer that one request moves.
#[derive(Clone, Copy)]
pub(super) struct Share {
    pub(super) position: usize,
    pub(super) len: usize,
    /// For a read into the staging ring, the remote offset that it starts at.
    pub(super) staged_from: Option<usize>,
}

/// A request, before the queue has numbered it.
pub(super) struct Work {
    pub(super) operation: Operation,
    pub(super) local: Keyed,
    pub(super) remote: Keyed,
    pub(super) len: usize,
    /// Its room in the staging ring.
    pub(super) spot: Spot,
    pub(super) purpose: Purpose,
    /// Something waits for its completion.
    pub(super) is_urgent: bool,
}

pub(super) struct SendQueue {
    link: Link,
    capacity: usize,
    inline: usize,
    pub(super) staging: Ring,
    /// Requests for the next doorbell.
    chain: Vec<Request>,
    /// All that hold an entry, posted or not, oldest first.
    entries: VecDeque<(Purpose, Spot)>,
    /// The serial number of the oldest.
    oldest: u32,
    /// The requests, and their cells, since the last that was signalled.
    silent: (u32, u32),
}

impl SendQueue {
    pub(super) fn new(link: Link, capacity: u32, inline: u32, cells: u32) -> Self {
        Self {
            link,
            capacity: capacity as usize,
            inline: inline as usize,
            staging: Ring::new(cells),
            chain: Vec::with_capacity(capacity as usize),
            entries: VecDeque::with_capacity(capacity as usize),
            oldest: 0,
            silent: (0, 0),
        }
    }

    pub(super) fn has_room(&self) -> bool {
        self.entries.len() < self.capacity
    }

    pub(super) fn is_half_free(&self) -> bool {
        self.entries.len() <= self.capacity / 2 && self.staging.is_half_free()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub(super) fn ends_in_silence(&self) -> bool {
        self.silent.0 > 0
    }

    /// Less than half of the queue, and of the staging ring, is ever left without a completion to
    /// come. So whatever waits for either gets it with no further request.
    pub(super) fn push(&mut self, work: Work) {
        let Work { operation, local, remote, len, spot, purpose, is_urgent } = work;
        let silent = (self.silent.0 + 1, self.silent.1 + spot.cost);
        let signalled = is_urgent
            || silent.0 >= SIGNAL_EVERY.min(self.capacity.div_ceil(2) as u32)
            || silent.1 >= self.staging.half();
        self.silent = if signalled { (0, 0) } else { silent };
        let id = id(self.link, (self.oldest + self.entries.len() as u32) % SERIALS);
        let inline = matches!(operation, Operation::Write(_)) && (1..=self.inline).contains(&len);
        let len = len as u32;
        self.chain.push(Request { id, operation, local, remote, len, signalled, inline });
        self.entries.push_back((purpose, spot));
        self.staging.take(spot);
    }

    /// Asks for the completion of the request that was just pushed.
    pub(super) fn signal_latest(&mut self) {
        if let Some(latest) = self.chain.last_mut() {
            (latest.signalled, self.silent) = (true, (0, 0));
        }
    }

    /// Posts the chain, going on from where the provider stopped if that is known.
    pub(super) fn post<D: Device>(
        &mut self,
        device: &D,
        pair: &mut D::QueuePair,
        counters: &mut Counters,
    ) -> Result<()> {
        let (mut rest, mut tries) = (&self.chain[..], 0);
        while !rest.is_empty() {
            counters.doorbells += 1;
            // SAFETY: staging cells and fetches' buffers are kept until their entries retire, or
            // the queue pair has been dropped.
            let posted = match unsafe { device.post(pair, rest) } {
                Ok(()) => rest.len(),
                Err(Stopped { posted: Some(posted), cause })
                    if cause.raw_os_error() == Some(libc::ENOMEM) && tries < TRIES =>
                {
                    posted
                }
                // To post a write twice, or not at all, would put the rings out of step.
                Err(Stopped { cause, .. }) => {
                    let message = format!("cannot post a chain of work requests: {cause}");
                    return Err(errors::transport(message));
                }
            };
            counters.work_requests += posted as u64;
            (rest, tries) = (&rest[posted..], if posted == 0 { tries + 1 } else { 0 });
        }
        self.chain.clear();
        Ok(())
    }

    /// How many entries the completion of `serial` retires, if there is such a request.
    pub(super) fn retired_by(&self, serial: u32) -> Option<usize> {
        let nth = (serial.wrapping_sub(self.oldest) % SERIALS) as usize;
        (nth < self.entries.len() - self.chain.len()).then_some(nth + 1)
    }

    pub(super) fn pop(&mut self) -> Option<(Purpose, Spot)> {
        let (purpose, spot) = self.entries.pop_front()?;
        self.oldest = (self.oldest + 1) % SERIALS;
        self.staging.give_back(spot.cost);
        Some((purpose, spot))
    }
}
