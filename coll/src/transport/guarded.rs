//! The boundary to a network, which no panic crosses.
//!
//! An engine that a panic had unwound through could not be trusted to let go of its callers'
//! buffers. So a network that panics is quarantined here, in three steps:
//!
//! 1. It is asked for nothing more but to cancel. Every task is refused, and nothing arrives.
//! 2. Before the context lock is given up, the context [takes the failure](Guarded::take_failure)
//!    and aborts all teams with it.
//! 3. The tasks that were in flight are then reported as failed. The links stay open until their
//!    peers go, since the engine would not tell a peer behind a closed link of later aborts.
//!
//! The network is kept, since the engine may be reading payloads in its slots. If it cannot even
//! cancel, only dropping it frees the buffers, and that is done as soon as the slots are back.

use std::collections::hash_map::Entry;
use std::hash::Hash;
use std::sync::{Arc, OnceLock};

use coll_control::catch_panic;
use coll_core::backend::{
    Direct, Event, Link, Outgoing, Place, Posted, Progress, Tag, Ticket, Work,
};
use rustc_hash::FxHashMap;

use crate::network::Network;
use crate::{Error, ErrorKind, Result};

/// Holds the message of the first panic of a network or of its watch.
#[derive(Clone, Default)]
pub(super) struct FirstPanic(Arc<OnceLock<String>>);

impl FirstPanic {
    /// Runs the network's `code`, unless there has been a panic.
    #[inline]
    pub(super) fn guard<T>(&self, code: impl FnOnce() -> T) -> Option<T> {
        if self.0.get().is_some() { None } else { self.catch(code) }
    }

    #[inline]
    fn catch<T>(&self, code: impl FnOnce() -> T) -> Option<T> {
        catch_panic(code).map_err(|message| self.0.set(message)).ok()
    }
}

/// A network, with the books that it takes to answer in its place.
pub(super) struct Guarded {
    pub(super) name: &'static str,
    pub(super) panic: FirstPanic,
    pub(super) queue_depth: u32,
    network: Option<Box<dyn Network>>,
    /// The links that were closed after the panic, and have yet to be reported.
    closed: Vec<Link>,
    /// Those that have yet to be reported, each with its [`Work`] as a number.
    tasks: Multiset<(Link, Tag, u8)>,
    /// How many arrivals the engine holds in the network's memory.
    slots: usize,
    /// The tokens of the engine's other arrivals.
    remote: Multiset<(Link, u64)>,
    /// It has been called since its doorbell was last rung, and since it last had nothing for the
    /// control sockets. So calls that keep to one host leave it alone.
    owes_doorbell: bool,
    may_have_news: bool,
    /// It has been given a task since it last had none in flight.
    is_busy: bool,
    must_drop: bool,
    /// The tasks that are left to report, once the failure has been taken.
    failed: Option<Vec<(Link, Tag, Work)>>,
}

impl Guarded {
    pub(super) fn new(name: &'static str, network: Box<dyn Network>) -> Self {
        Self {
            name,
            panic: FirstPanic::default(),
            queue_depth: network.queue_depth(),
            network: Some(network),
            closed: Vec::new(),
            tasks: Multiset(FxHashMap::default()),
            slots: 0,
            remote: Multiset(FxHashMap::default()),
            owes_doorbell: true,
            may_have_news: true,
            is_busy: false,
            must_drop: false,
            failed: None,
        }
    }

    /// For the methods that start and end no task. Gives `None` if the network has panicked.
    #[inline(never)]
    pub(super) fn call<T>(&mut self, method: impl FnOnce(&mut dyn Network) -> T) -> Option<T> {
        (self.owes_doorbell, self.may_have_news) = (true, true);
        let network = self.network.as_deref_mut()?;
        self.panic.guard(|| method(network))
    }

    #[inline(always)]
    pub(super) fn doorbell(&mut self) {
        if self.owes_doorbell {
            self.call(|network| network.doorbell());
            self.owes_doorbell = false;
        }
    }

    /// Whether something that has been posted may not get on without more calls.
    #[inline]
    pub(super) fn needs_calls(&self) -> bool {
        self.owes_doorbell || self.is_busy
    }

    /// As [`call`](Self::call), for those that change nothing.
    pub(super) fn ask<T>(&self, method: impl FnOnce(&dyn Network) -> T) -> Option<T> {
        let network = self.network.as_deref()?;
        self.panic.guard(|| method(network))
    }

    /// As [`call`](Self::call), for those that can fail.
    pub(super) fn try_call<T>(
        &mut self,
        method: impl FnOnce(&mut dyn Network) -> Result<T>,
    ) -> Result<T> {
        self.call(method).unwrap_or_else(|| Err(self.cause()))
    }

    fn cause(&self) -> Error {
        let message = self.panic.0.get().map_or("", String::as_str);
        Error::new(ErrorKind::Aborted, format!("the network {} panicked: {message}", self.name))
    }

    /// Whether there is anything for the control sockets, or a failure to take.
    #[inline(always)]
    pub(super) fn has_out_of_band(&mut self) -> bool {
        self.may_have_news && self.look_for_news()
    }

    #[inline(never)]
    fn look_for_news(&mut self) -> bool {
        self.may_have_news =
            self.ask(|network| network.has_letters()).unwrap_or(self.failed.is_none());
        self.may_have_news
    }

    /// Gives the cause of a panic, once. The caller must abort all teams before the next poll.
    pub(super) fn take_failure(&mut self) -> Option<Error> {
        if self.panic.0.get().is_none() || self.failed.is_some() {
            return None;
        }
        let mut failed = Vec::new();
        for ((link, tag, kind), count) in std::mem::take(&mut self.tasks.0) {
            self.cancel(tag);
            let work =
                [Work::Send, Work::Loan, Work::Fetch].into_iter().find(|&it| it as u8 == kind);
            failed.extend(work.into_iter().flat_map(|work| vec![(link, tag, work); count]));
        }
        self.failed = Some(failed);
        Some(self.cause())
    }

    #[cold]
    fn poll_after_panic(&mut self) -> Option<Event> {
        match self.failed.as_mut()?.pop() {
            Some((link, tag, work)) => Some(Event::Finished { link, tag, work, delivered: false }),
            None => Some(Event::Closed(self.closed.pop()?, None)),
        }
    }

    /// Enters a task in the books, by what `start` answers. `work` is its kind if it is `Started`.
    #[inline]
    fn start(
        &mut self,
        (link, tag, work): (Link, Tag, Work),
        start: impl FnOnce(&mut dyn Network) -> Posted,
    ) -> Posted {
        let mut has_begun = false;
        self.is_busy = true;
        let posted = self.call(|network| {
            has_begun = true;
            start(network)
        });
        match posted {
            Some(Posted::Started) => self.tasks.insert((link, tag, work as u8)),
            Some(Posted::Lent) => self.tasks.insert((link, tag, Work::Loan as u8)),
            // It may have kept the buffer before it panicked.
            None if has_begun => self.cancel(tag),
            _ => {}
        }
        posted.unwrap_or(Posted::Refused)
    }

    /// # Safety
    /// As for [`Backend::post`](coll_core::Backend::post).
    pub(super) unsafe fn post(&mut self, message: &Outgoing) -> Posted {
        // SAFETY: the caller's promise is passed on.
        let post = |network: &mut dyn Network| unsafe { network.post(message) };
        match message.ticket {
            Some(ticket) => self.start((message.link, ticket.tag, Work::Send), post),
            None => self.call(post).unwrap_or(Posted::Complete),
        }
    }

    /// # Safety
    /// As for [`Backend::fetch`](coll_core::Backend::fetch).
    pub(super) unsafe fn fetch(
        &mut self,
        link: Link,
        token: u64,
        into: *mut u8,
        ticket: Ticket,
    ) -> Posted {
        // SAFETY: the caller's promise is passed on.
        let fetch = |network: &mut dyn Network| unsafe { network.fetch(link, token, into, ticket) };
        let posted = self.start((link, ticket.tag, Work::Fetch), fetch);
        if posted != Posted::Refused {
            self.remote.remove((link, token));
        }
        posted
    }

    /// # Safety
    /// As for [`Backend::access`](coll_core::Backend::access).
    pub(super) unsafe fn access(&mut self, access: Direct, tag: Tag) {
        let (link, work) = (access.link, Work::Loan);
        let posted = self.start((link, tag, work), |network| {
            // SAFETY: the caller's promise is passed on.
            unsafe { network.access(access, tag) };
            Posted::Lent
        });
        // An access cannot be refused, so it is reported as failed.
        match (posted, &mut self.failed) {
            (Posted::Lent, _) => {}
            (_, None) => self.tasks.insert((link, tag, work as u8)),
            (_, Some(failed)) => failed.push((link, tag, work)),
        }
    }

    #[inline(never)]
    pub(super) fn release(&mut self, link: Link, token: u64) {
        if !self.remote.remove((link, token)) {
            self.slots = self.slots.saturating_sub(1);
        }
        if self.call(|network| network.release(link, token)).is_none() {
            self.drop_if_due();
        }
    }

    #[inline(never)]
    pub(super) fn progress(&mut self) -> Progress {
        match self.call(|network| network.progress()) {
            Some(progress) => {
                self.is_busy = progress == Progress::Started;
                progress
            }
            None if self.failed.as_ref().is_some_and(Vec::is_empty) => Progress::Complete,
            None => Progress::Started,
        }
    }

    pub(super) fn poll(&mut self) -> Option<Event> {
        let Some(event) = self.call(|network| network.poll()) else {
            return self.poll_after_panic();
        };
        match *event.as_ref()? {
            Event::Arrived(message) => match message.place {
                Place::Passing(_) | Place::Held(_) => self.slots += 1,
                Place::Remote | Place::Coming => self.remote.insert((message.link, message.token)),
            },
            Event::Finished { link, tag, work, .. } => {
                _ = self.tasks.remove((link, tag, work as u8))
            }
            Event::Closed(..) => {}
        }
        event
    }

    pub(super) fn cancel(&mut self, tag: Tag) {
        if let Some(network) = self.network.as_mut().filter(|_| !self.must_drop) {
            self.must_drop = self.panic.catch(|| network.cancel(tag)).is_none();
            self.drop_if_due();
        }
    }

    pub(super) fn close(&mut self, link: Link) {
        if self.call(|network| network.close(link)).is_none() {
            self.closed.push(link);
        }
    }

    fn drop_if_due(&mut self) {
        if self.must_drop && self.slots == 0 {
            self.panic.catch(|| drop(self.network.take()));
        }
    }
}

impl Drop for Guarded {
    fn drop(&mut self) {
        self.panic.catch(|| drop(self.network.take()));
    }
}

struct Multiset<T>(FxHashMap<T, usize>);

impl<T: Eq + Hash> Multiset<T> {
    fn insert(&mut self, item: T) {
        *self.0.entry(item).or_default() += 1;
    }

    /// Takes one copy out, and says whether there was one.
    fn remove(&mut self, item: T) -> bool {
        let Entry::Occupied(mut copies) = self.0.entry(item) else { return false };
        *copies.get_mut() -= 1;
        if *copies.get() == 0 {
            copies.remove();
        }
        true
    }
}
