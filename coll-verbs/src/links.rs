//! [`Verbs`] as its owner sees it, and the life of its links from handshake to tear-down.

use std::collections::VecDeque;
use std::mem;
use std::sync::{Arc, Weak};

use coll_core::{Backend, Error, ErrorKind, Link, Result};

use crate::device::{Access, Device};
use crate::letter::Letter;
use crate::memory::{Registered, Registry};
use crate::peer::{Common, News, Peer, Site, Stage};
use crate::sleeper::Shared;
use crate::{Buffer, Choice, Options, Pin, Sleeper, errors};

/// The most queue pairs on one completion queue. More queues are made as peers connect.
const PAIRS_ON_A_QUEUE: u32 = 16;
/// How many of the device's pauses to wait for it to finish, before a link is torn down.
pub(crate) const PATIENCE: u32 = 4000;

/// What the backend has done so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counters {
    /// Requests posted to send queues.
    pub work_requests: u64,
    /// Their completions that have been polled.
    pub signalled_completions: u64,
    /// Calls of `ibv_post_send`.
    pub doorbells: u64,
    /// Writes that only returned credits, the ring's or the engine's.
    pub credit_messages: u64,
    /// Payload bytes that the CPU moved into a ring or out of one.
    pub bytes_copied: u64,
    /// Queue pairs made.
    pub queue_pairs: u64,
    /// Registrations of memory that is not the backend's own.
    pub registrations: u64,
}

impl Counters {
    /// Each with the name of its field.
    pub fn by_name(&self) -> [(&'static str, u64); 7] {
        [
            ("work_requests", self.work_requests),
            ("signalled_completions", self.signalled_completions),
            ("doorbells", self.doorbells),
            ("credit_messages", self.credit_messages),
            ("bytes_copied", self.bytes_copied),
            ("queue_pairs", self.queue_pairs),
            ("registrations", self.registrations),
        ]
    }
}

pub(crate) enum Slot<D: Device> {
    Unused,
    Used(Box<Peer<D>>),
    /// A link never comes back.
    Ended,
}

/// One rank's backend on one port. Besides handing it to an engine, its owner must:
///
/// 1. After each call into the engine or [`hear`](Self::hear), carry
///    [`take_letters`](Self::take_letters) to the peers' `hear`, in order. That must work while the
///    peer makes no calls, since a first message to it waits for the answer.
/// 2. Tell the engine of peers that are gone. A rank that only receives gets no error from the
///    device.
/// 3. Before saying goodbye, [`solicit`](Self::solicit), and drive the engine until
///    [`is_drained`](Self::is_drained). Dropping the backend does so too, for a few seconds at
///    most, but cannot hear then that a peer has already left.
pub struct Verbs<D: Device> {
    /// Comes first, so that queue pairs go before their completion queues.
    pub(crate) slots: Vec<Slot<D>>,
    pub(crate) completions: Vec<D::Completions>,
    pub(crate) common: Common<D>,
    pub(crate) site: Site,
    rank: usize,
    /// How many more queue pairs the newest completion queue has room for.
    vacancies: u32,
    /// The links that are `Used`.
    pub(crate) used: Vec<Link>,
    /// The links for the next doorbell.
    pub(crate) touched: Vec<Link>,
    pub(crate) latest: Weak<Registered<D>>,
    pub(crate) empty_polls: u16,
    letters: Vec<(Link, Vec<u8>)>,
}

impl<D: Device> Verbs<D> {
    /// The backend of `rank` among `size`, on the device that `choice` names. It connects nothing.
    ///
    /// # Errors
    /// If an option is out of range, or not even one peer's queues and rings can be made.
    pub fn new(
        device: D,
        choice: Choice,
        options: Options,
        rank: usize,
        size: usize,
    ) -> Result<Self> {
        options.check()?;
        let startup = |cause: Error| Error::new(ErrorKind::Startup, cause.to_string());
        let limit = device.lock_limit().map(|limit| limit / options.backends_in_process.max(1));
        let site = Site::new(choice, options, size.saturating_sub(1), limit).map_err(startup)?;
        let backend = Self {
            slots: (0..size).map(|_| Slot::Unused).collect(),
            completions: Vec::new(),
            common: Common {
                shared: Arc::new(Shared::new(device)),
                registry: Registry::new(limit.map_or(usize::MAX, |limit| limit / 2)),
                counters: Counters::default(),
                news: VecDeque::new(),
            },
            site,
            rank,
            vacancies: 0,
            used: Vec::new(),
            touched: Vec::new(),
            latest: Weak::new(),
            empty_polls: 0,
            letters: Vec::new(),
        };
        backend.rehearse().map_err(startup)?;
        Ok(backend)
    }

    /// Makes and drops all that a first peer takes, since queues count as locked memory too.
    fn rehearse(&self) -> Result<()> {
        let (queue, _) = self.make_queue()?;
        Peer::new(&self.common.shared.device, &self.site, &queue, Link(self.rank as u32)).map(drop)
    }

    /// Where this rank is on the fabric.
    pub fn choice(&self) -> &Choice {
        &self.site.choice
    }

    /// The counters.
    pub fn counters(&self) -> Counters {
        Counters { registrations: self.common.registry.registrations, ..self.common.counters }
    }

    /// The handle that a waiting thread sleeps on.
    pub fn sleeper(&self) -> Sleeper<D> {
        Sleeper(Arc::clone(&self.common.shared))
    }

    /// A registered buffer of `len` bytes.
    ///
    /// # Errors
    /// If that much cannot be had, or locked.
    pub fn allocate(&mut self, len: usize) -> Result<Buffer<D>> {
        self.common.registry.allocate(&self.common.shared.device, len)
    }

    /// Keeps memory registered until the result is dropped, so that a call on it registers nothing.
    /// `None` if no call would, since it is too short.
    ///
    /// # Errors
    /// If that much cannot be locked.
    ///
    /// # Safety
    /// The memory must outlive the result, and be writable if `is_written`.
    pub unsafe fn pin(
        &mut self,
        start: *const u8,
        len: usize,
        is_written: bool,
    ) -> Result<Option<Pin<D>>> {
        let access = if is_written { Access::RemoteReadLocalWrite } else { Access::RemoteRead };
        let Common { registry, shared, .. } = &mut self.common;
        // SAFETY: as the caller promises.
        let pin = || unsafe { registry.pin(&shared.device, start, len, access) };
        (len > 0 && len >= self.site.options.rendezvous_bytes).then(pin).transpose()
    }

    /// Lets peers read and write memory, by its [handle](Pin::handle), until the result is dropped.
    ///
    /// # Errors
    /// If that much cannot be locked.
    ///
    /// # Safety
    /// The memory must not be empty, must outlive the result, and must bear those writes.
    pub unsafe fn expose(&mut self, start: *mut u8, len: usize) -> Result<Pin<D>> {
        let Common { registry, shared, .. } = &mut self.common;
        // SAFETY: as the caller promises.
        unsafe { registry.pin(&shared.device, start, len, Access::RemoteReadWrite) }
    }

    /// Whether there are letters to carry.
    #[inline]
    pub fn has_letters(&self) -> bool {
        !self.letters.is_empty()
    }

    /// The letters for other ranks' backends, each with the link to its receiver.
    pub fn take_letters(&mut self) -> Vec<(Link, Vec<u8>)> {
        mem::take(&mut self.letters)
    }

    /// Takes in a letter, and does all that it asks. A failure ends the link. The owner must then
    /// wake the rank, if that sleeps.
    pub fn hear(&mut self, link: Link, letter: &[u8]) {
        if link.index() >= self.slots.len() || link.index() == self.rank {
            return;
        }
        match Letter::from_bytes(letter) {
            Some(Letter::Card(card)) => {
                self.offer(link);
                if let Slot::Used(peer) = &mut self.slots[link.index()] {
                    match peer.connect(&self.common.shared.device, &self.site, &card) {
                        Ok(()) => self.letters.push((link, Letter::Ready.to_bytes())),
                        Err(cause) => self.fail(link, &cause),
                    }
                }
            }
            Some(Letter::Ready) => match &mut self.slots[link.index()] {
                Slot::Used(peer) if peer.stage != Stage::Offered => {
                    peer.stage = Stage::Open;
                    self.touch(link);
                }
                _ => self.fail(link, &errors::transport("the handshake is out of order")),
            },
            Some(Letter::Broken(why)) => {
                self.reap_all();
                self.end(link, Some(errors::transport(why)));
            }
            None => self.fail(link, &errors::transport("the handshake makes no sense")),
        }
    }

    /// Has every send that is in flight reported, though most ask for no completion.
    pub fn solicit(&mut self) {
        for nth in 0..self.used.len() {
            if let Some((peer, _)) = self.touch(self.used[nth]) {
                peer.is_solicited = true;
            }
        }
        self.doorbell();
    }

    /// Whether all that was sent has reached its peer's memory, or never will.
    pub fn is_drained(&self) -> bool {
        self.peers().all(Peer::is_drained)
    }

    pub(crate) fn peers(&self) -> impl Iterator<Item = &Peer<D>> {
        self.used.iter().filter_map(|link| match &self.slots[link.index()] {
            Slot::Used(peer) => Some(&**peer),
            _ => None,
        })
    }

    /// A link's peer, which the next doorbell will look at.
    pub(crate) fn touch(&mut self, link: Link) -> Option<(&mut Peer<D>, &mut Common<D>)> {
        let Some(Slot::Used(peer)) = self.slots.get_mut(link.index()) else { return None };
        if !mem::replace(&mut peer.is_touched, true) {
            self.touched.push(link);
        }
        Some((peer, &mut self.common))
    }

    pub(crate) fn used(&self, link: Link) -> Option<&Peer<D>> {
        let Some(Slot::Used(peer)) = self.slots.get(link.index()) else { return None };
        Some(peer)
    }

    /// Begins the handshake, unless it has begun.
    pub(crate) fn offer(&mut self, link: Link) {
        if let Slot::Unused = self.slots[link.index()]
            && let Err(cause) = self.make_peer(link)
        {
            self.fail(link, &cause);
        }
    }

    /// The next completion queue, and how many queue pairs it has room for.
    fn make_queue(&self) -> Result<(D::Completions, u32)> {
        let each = self.site.completions();
        let unused = self.slots.len() as u32 - 1 - self.common.counters.queue_pairs as u32;
        let pairs = (self.site.choice.limits.completions / each).min(unused);
        let pairs = pairs.clamp(1, PAIRS_ON_A_QUEUE);
        let queue = (self.common.shared.device.create_completions(pairs * each))
            .map_err(|cause| errors::failed("create a completion queue", &cause))?;
        Ok((queue, pairs))
    }

    fn make_peer(&mut self, link: Link) -> Result<()> {
        if self.vacancies == 0 {
            let (queue, pairs) = self.make_queue()?;
            self.completions.push(queue);
            self.vacancies = pairs;
        }
        let queue = &self.completions[self.completions.len() - 1];
        self.vacancies -= 1;
        let (peer, card) = Peer::new(&self.common.shared.device, &self.site, queue, link)?;
        self.common.counters.queue_pairs += 1;
        self.slots[link.index()] = Slot::Used(Box::new(peer));
        self.used.push(link);
        self.letters.push((link, Letter::Card(card).to_bytes()));
        Ok(())
    }

    /// Ends a link for a cause found here, and tells the peer.
    #[cold]
    pub(crate) fn fail(&mut self, link: Link, cause: &Error) {
        let (rank, peer, device) = (self.rank, link.0, &self.site.choice.device);
        let why = format!("RDMA from rank {rank} ({device}) to rank {peer} failed: {cause}");
        if self.end(link, Some(Error::new(cause.kind(), why.clone()))) {
            self.letters.push((link, Letter::Broken(why).to_bytes()));
        }
    }

    /// Says whether the link had not ended before.
    pub(crate) fn end(&mut self, link: Link, cause: Option<Error>) -> bool {
        // An error goes before the tasks that it fails, so that their calls can name it.
        let tasks_from = self.common.news.len();
        match &mut self.slots[link.index()] {
            Slot::Used(peer) if peer.is_alive() => peer.end(&mut self.common),
            slot @ Slot::Unused => *slot = Slot::Ended,
            _ => return false,
        }
        let place = if cause.is_some() { tasks_from } else { self.common.news.len() };
        self.common.news.insert(place, News::Ended(link, cause));
        true
    }
}

impl<D: Device> Drop for Verbs<D> {
    /// What has been posted is lost with its queue pair, so the device gets time to send it.
    fn drop(&mut self) {
        if std::thread::panicking() {
            return;
        }
        self.solicit();
        for _ in 0..PATIENCE {
            self.reap_all();
            self.doorbell();
            if self.is_drained() {
                break;
            }
            self.common.shared.device.pause();
        }
    }
}
