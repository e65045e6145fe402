//! One connected peer: its queue pair, its rings and its tasks.

mod connect;
mod direct;
mod fetch;
mod queue;
mod receive;
mod send;

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use coll_core::backend::{Header, Tag, Work};
use coll_core::transfer::{Reassembly, ZeroCopySends};
use coll_core::{Error, Link, Result};
pub(crate) use connect::Site;
use direct::Transfer;
use fetch::Fetch;
pub(crate) use queue::RECEIVE;
use queue::{Purpose, SendQueue};
use send::Outflow;

use crate::device::{Device, Keyed, Operation};
use crate::memory::{Registered, Registry};
use crate::record::{Descriptor, Immediate, Kind, SEND_IDS};
use crate::ring::{Ring, Spot};
use crate::sleeper::Shared;
use crate::{Counters, errors};

/// What all peers work with.
pub(crate) struct Common<D: Device> {
    pub(crate) shared: Arc<Shared<D>>,
    pub(crate) registry: Registry<D>,
    pub(crate) counters: Counters,
    /// What `poll` has yet to hand out, in order.
    pub(crate) news: VecDeque<News>,
}

pub(crate) enum News {
    Finished {
        link: Link,
        tag: Tag,
        work: Work,
        delivered: bool,
    },
    /// A write of this many bytes has landed.
    Written(Link, Immediate, Spot, usize),
    /// All that the link's peer wrote has been handed out.
    Ended(Link, Option<Error>),
}

impl<D: Device> Common<D> {
    pub(crate) fn finish(&mut self, link: Link, tag: Tag, work: Work, delivered: bool) {
        self.news.push_back(News::Finished { link, tag, work, delivered });
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stage {
    /// This rank has sent its rank info.
    Offered,
    /// It has connected to the peer's queue pair, which may not be connected yet.
    Connected,
    Open,
}

pub(crate) struct Peer<D: Device> {
    /// `None` once the link has ended. Comes first, so that it goes before the memory.
    pair: Option<D::QueuePair>,
    link: Link,
    pub(crate) number: u32,
    pub(crate) stage: Stage,
    /// It is in the list for the next doorbell.
    pub(crate) is_touched: bool,
    queue: SendQueue,
    staging: Registered<D>,
    /// A word for each zero-copy send to the peer, and then a copy of the peer's word for each
    /// zero-copy send from it.
    leases: Registered<D>,
    max_message: usize,

    outward: Ring,
    their_ring: Keyed,
    outflows: VecDeque<Outflow>,
    /// Each keeps the registration whose key its descriptor holds.
    sends: ZeroCopySends<SEND_IDS, Arc<Registered<D>>>,
    latest_lease: u32,
    /// Writes without bytes that wait for an entry, each with the fetch that it ends.
    signals: VecDeque<(Kind, usize, Option<Tag>)>,
    /// Everything in the send queue is to be reported, with no more traffic.
    pub(crate) is_solicited: bool,

    ring: Registered<D>,
    inward: Ring,
    /// Cells that have been read, and not yet given back.
    owed: u32,
    /// Receives that have been consumed, and not yet replaced.
    consumed: u32,
    inflow: Option<(Header, Reassembly)>,
    /// The peer's zero-copy sends that the engine has yet to fetch or release, and whether each
    /// still stands.
    descriptors: [Option<(Descriptor, bool)>; SEND_IDS],
    their_leases: Keyed,
    fetches: Vec<Fetch<D>>,
    transfers: VecDeque<Transfer<D>>,
    pub(crate) ended_shares: u64,
    /// How many more reads may be outstanding.
    read_credits: u8,
}

// SAFETY: the pointers are into tasks' buffers, which are not tied to a thread.
unsafe impl<D: Device> Send for Peer<D> {}

impl<D: Device> Peer<D> {
    pub(crate) fn is_alive(&self) -> bool {
        self.pair.is_some()
    }

    pub(crate) fn is_open(&self) -> bool {
        self.stage == Stage::Open && self.is_alive()
    }

    /// Whether the peer's device has acknowledged all that this rank has for it.
    pub(crate) fn is_drained(&self) -> bool {
        self.queue.is_empty() && self.signals.is_empty() && self.outflows.is_empty()
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.is_drained()
            && self.fetches.is_empty()
            && self.transfers.is_empty()
            && self.sends.is_idle()
    }

    /// Adds what has been waiting for room to the chain, and posts it.
    pub(crate) fn doorbell(&mut self, common: &mut Common<D>) -> Result<()> {
        if !self.is_open() {
            return Ok(());
        }
        self.issue_reads();
        while self.queue.has_room()
            && let Some((kind, send_id, fetch)) = self.signals.pop_front()
        {
            self.signal(Some(kind), send_id);
            // Only now is the sender sure to hear, if this rank makes no more calls.
            if let Some(tag) = fetch {
                common.finish(self.link, tag, Work::Fetch, kind == Kind::Taken);
            }
        }
        self.send_chunks(common);
        self.issue_transfers(common);
        if self.owed >= self.inward.half() && self.queue.has_room() {
            self.signal(Some(Kind::Credits), 0);
            common.counters.credit_messages += 1;
        }
        if self.is_solicited && self.queue.ends_in_silence() && self.queue.has_room() {
            self.signal(None, 0);
        }
        self.is_solicited &= !self.is_drained();
        let (device, Some(pair)) = (&common.shared.device, &mut self.pair) else { return Ok(()) };
        // The chain may carry credits, and each needs its receive first.
        if self.consumed > 0 {
            let id = queue::id(self.link, RECEIVE);
            (device.post_receives(pair, id, mem::take(&mut self.consumed)))
                .map_err(|cause| errors::failed("post a receive", &cause))?;
        }
        self.queue.post(device, pair, &mut common.counters)
    }

    /// Writes no bytes. Without a kind the peer does not notice, and it only draws a completion.
    fn signal(&mut self, kind: Option<Kind>, send_id: usize) {
        let operation = Operation::Write(kind.map(|kind| self.immediate(kind, send_id)));
        self.queue.push(queue::Work {
            operation,
            local: Keyed::default(),
            remote: self.their_ring,
            len: 0,
            spot: Spot::default(),
            purpose: Purpose::Nothing,
            is_urgent: kind.is_none(),
        });
    }

    /// Pays what is owed, on whatever write is going.
    fn immediate(&mut self, kind: Kind, send_id: usize) -> u32 {
        let credits = mem::take(&mut self.owed);
        self.inward.give_back(credits);
        Immediate { kind, send_id, credits }.pack()
    }

    /// Takes in the completion of a request, which stands for all before it too.
    pub(crate) fn retire(&mut self, common: &mut Common<D>, serial: u32) -> Result<()> {
        let unknown = || errors::transport("the device completed a request that was not posted");
        common.counters.signalled_completions += 1;
        for _ in 0..self.queue.retired_by(serial).ok_or_else(unknown)? {
            match self.queue.pop().ok_or_else(unknown)? {
                (Purpose::Nothing, _) => {}
                (Purpose::Send(tag), _) => common.finish(self.link, tag, Work::Send, true),
                (Purpose::Transfer(share), spot) => self.end_share(common, share, spot),
                (Purpose::Read(send_id), _) => self.end_read(send_id),
                (Purpose::Bounce { send_id, offset, len }, spot) => {
                    self.end_bounce(send_id, spot, offset, len);
                    common.counters.bytes_copied += len as u64;
                }
            }
        }
        Ok(())
    }

    /// Destroys the queue pair, which stops the device, and then fails every task.
    pub(crate) fn end(&mut self, common: &mut Common<D>) {
        self.pair = None;
        let mut fail = |tag, work| common.finish(self.link, tag, work, false);
        while let Some((purpose, _)) = self.queue.pop() {
            if let Purpose::Send(tag) = purpose {
                fail(tag, Work::Send);
            }
        }
        while let Some((_, tag)) = self.sends.revoke(None) {
            fail(tag, Work::Loan);
        }
        self.outflows.drain(..).for_each(|outflow| fail(outflow.tag, Work::Loan));
        self.transfers.drain(..).for_each(|transfer| fail(transfer.tag, Work::Loan));
        self.fetches.drain(..).for_each(|fetch| fail(fetch.tag, Work::Fetch));
        for (kind, _, fetch) in self.signals.drain(..) {
            if let Some(tag) = fetch {
                common.finish(self.link, tag, Work::Fetch, kind == Kind::Taken);
            }
        }
    }

    fn lease(&self, index: usize) -> *mut u32 {
        self.leases.start.cast::<u32>().wrapping_add(index)
    }
}
