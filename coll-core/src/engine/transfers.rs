//! Starting sends, receives, gets and puts.

use std::ptr::NonNull;

use super::Engine;
use crate::backend::{Backend, Handle, Link};
use crate::endpoint::Spin;
use crate::id::{ChannelKey, Rank, RequestKey, TeamKey};
use crate::layout::Checks;
use crate::request::{Purpose, SubRequestKey};
use crate::{Access, Message, PutSignal, Result};

impl<B: Backend> Engine<B> {
    /// Starts a send. Gives `None` if it is already complete, and otherwise its request.
    ///
    /// # Errors
    /// A rank outside the team, for which nothing is sent; or what has poisoned the team.
    ///
    /// # Safety
    /// The pieces must stay readable, and unwritten, until the send is complete or has failed, or
    /// the engine is dropped.
    #[inline]
    pub unsafe fn send(&mut self, team: TeamKey, message: &Message) -> Result<Option<RequestKey>> {
        let to = self.channel_to(team, message)?;
        let Self { worker, transfers, .. } = self;
        // SAFETY: as the caller promises.
        let request =
            unsafe { transfers.matchers.of(to).send(worker, &mut transfers.channels, to, message) };
        self.conclude(team, [to], request, None)
    }

    /// Starts a receive. Gives `None` if it is already complete, and otherwise its request. While
    /// it waits for a message, the engine polls for as long as `spin` says so.
    ///
    /// With a `length`, the message may be any whole number of elements that fits, and its bytes
    /// are counted there. Without, it must fill the layout. Any other is a
    /// [`Mismatch`](crate::ErrorKind::Mismatch), which writes nothing.
    ///
    /// # Errors
    /// A rank outside the team, or pieces that overlap; or what has poisoned the team.
    ///
    /// # Safety
    /// The pieces and `length` must stay writable, and nothing else may touch them, until the
    /// receive is complete or has failed, or the engine is dropped.
    #[inline]
    pub unsafe fn receive(
        &mut self,
        team: TeamKey,
        message: &Message,
        length: Option<NonNull<usize>>,
        mut spin: impl FnMut() -> bool,
    ) -> Result<Option<RequestKey>> {
        let from = self.channel_from(team, message)?;
        let mut spin = Spin::new(&mut spin, self.worker.unfinished);
        // SAFETY: as the caller promises.
        let request = unsafe { self.begin_receive(from, (message, length), None, &mut spin) };
        self.conclude(team, [from], request, Some(&mut spin))
    }

    /// Starts a send and a receive as one request, in which neither waits for the other.
    ///
    /// # Errors
    /// As for [`send`](Self::send) and [`receive`](Self::receive).
    ///
    /// # Safety
    /// As for those.
    #[inline]
    pub unsafe fn send_receive(
        &mut self,
        team: TeamKey,
        [sent, received]: [&Message; 2],
        length: Option<NonNull<usize>>,
        mut spin: impl FnMut() -> bool,
    ) -> Result<Option<RequestKey>> {
        let (from, to) = (self.channel_from(team, received)?, self.channel_to(team, sent)?);
        let mut spin = Spin::new(&mut spin, self.worker.unfinished);
        let Self { worker, transfers, .. } = self;
        // SAFETY: as the caller promises.
        let request = unsafe {
            let request = transfers.matchers.of(to).send(worker, &mut transfers.channels, to, sent);
            match worker.has_failed(team) {
                true => request,
                false => self.begin_receive(from, (received, length), request, &mut spin),
            }
        };
        self.conclude(team, [to, from], request, Some(&mut spin))
    }

    #[inline(always)]
    fn channel_to(&mut self, team: TeamKey, message: &Message) -> Result<ChannelKey> {
        let key = self.transfers.channel(&mut self.worker, team, ("send: `to`", message.peer))?;
        let (channel, len) = (&self.transfers.channels[key], message.layout.total());
        // A rank that only ever sends has not looked for the credits that have come back.
        if !channel.has_room(&self.worker, len) && len <= channel.eager_bytes {
            self.turn(None);
            self.worker.teams[team].history.check()?;
        }
        Ok(key)
    }

    #[inline(always)]
    fn channel_from(&mut self, team: TeamKey, message: &Message) -> Result<ChannelKey> {
        message.layout.check("the receive buffer's bytes", usize::MAX, true)?;
        self.transfers.channel(&mut self.worker, team, ("receive: `from`", message.peer))
    }

    #[inline(always)]
    unsafe fn begin_receive(
        &mut self,
        key: ChannelKey,
        (message, length): (&Message, Option<NonNull<usize>>),
        request: Option<RequestKey>,
        spin: &mut Spin,
    ) -> Option<RequestKey> {
        let (worker, channels) = (&mut self.worker, &mut self.transfers.channels);
        let matcher = self.transfers.matchers.of(key);
        // SAFETY: as the caller promises.
        unsafe {
            if request.is_none()
                && matcher
                    .receive_next(worker, &mut channels[key], (message, length), spin)
                    .is_some()
            {
                return None;
            }
            matcher.post(worker, (channels, key), (*message, length), request)
        }
    }

    /// Ends a call that has used these channels, and may have made a request.
    #[inline(always)]
    fn conclude<const N: usize>(
        &mut self,
        team: TeamKey,
        channels: [ChannelKey; N],
        request: Option<RequestKey>,
        spin: Option<&mut Spin>,
    ) -> Result<Option<RequestKey>> {
        for key in channels {
            if request.is_some() || !self.transfers.channels[key].is_quiet(&self.worker) {
                self.transfers.serve(&mut self.worker, key, false);
            }
        }
        let Some(request) = request else {
            self.flush();
            self.worker.teams[team].history.check()?;
            if spin.is_some_and(|spin| spin.others > 0) {
                self.let_others_advance();
            }
            return Ok(None);
        };
        self.see_off(request, spin)
    }

    /// Starts copying from memory that a rank has exposed. Gives `None` if that is already
    /// complete, and otherwise its request. Accesses that are unfinished together have no order.
    ///
    /// An access that the target finds to be outside its memory writes nothing, and poisons the
    /// team with a [`Mismatch`](crate::ErrorKind::Mismatch).
    ///
    /// # Errors
    /// A rank outside the team, totals that differ, or pieces that overlap where they are written;
    /// or what has poisoned the team.
    ///
    /// # Safety
    /// The local pieces must stay writable, and nothing else may touch them, until the get is
    /// complete or has failed, or the engine is dropped.
    pub unsafe fn get(&mut self, team: TeamKey, access: &Access) -> Result<Option<RequestKey>> {
        // SAFETY: as the caller promises.
        unsafe { self.access(team, access, false, None) }
    }

    /// Starts copying to memory that a rank has exposed, as [`get`](Self::get) does from it. A put
    /// is complete once its bytes, and then its signal, are in place at the target.
    ///
    /// # Errors
    /// As for `get`; or a signal whose offset is no multiple of 8.
    ///
    /// # Safety
    /// The local pieces must stay readable, and unwritten, until the put is complete or has failed,
    /// or the engine is dropped.
    pub unsafe fn put(
        &mut self,
        team: TeamKey,
        access: &Access,
        signal: Option<PutSignal>,
    ) -> Result<Option<RequestKey>> {
        // SAFETY: as the caller promises.
        unsafe { self.access(team, access, true, signal) }
    }

    unsafe fn access(
        &mut self,
        team: TeamKey,
        access: &Access,
        is_put: bool,
        signal: Option<PutSignal>,
    ) -> Result<Option<RequestKey>> {
        access.check(is_put, signal)?;
        let Self { worker, transfers, .. } = self;
        let key = transfers.channel(worker, team, ("`target`", access.target))?;
        let channel = (&mut transfers.channels, key);
        // SAFETY: as the caller promises.
        let request = unsafe { transfers.rma.access(worker, channel, access, (is_put, signal)) }?;
        self.conclude(team, [key], request, None)
    }

    /// As [`get`](Self::get) or [`put`](Self::put), but the backend's [`access`](Backend::access)
    /// moves the bytes, with the `handle` that the target's backend gave out.
    ///
    /// # Errors
    /// A rank outside the team, or one that is gone; or what has poisoned the team.
    ///
    /// # Safety
    /// As for those. The layouts must be what [`Direct`](crate::backend::Direct) asks for.
    pub unsafe fn access_directly(
        &mut self,
        team: TeamKey,
        access: &Access,
        (handle, is_put): (Handle, bool),
        signal: Option<PutSignal>,
    ) -> Result<Option<RequestKey>> {
        let key = self.transfers.channel(&mut self.worker, team, ("`target`", access.target))?;
        self.require(team, access.target, if is_put { "a put" } else { "a get" })?;
        let (channel, how) = (&self.transfers.channels[key], (handle, is_put, signal));
        // SAFETY: as the caller promises.
        let request =
            unsafe { self.transfers.rma.access_by_device(&mut self.worker, channel, access, how) };
        self.see_off(request, None)
    }

    /// Lets a team's ranks get from and put to `len` bytes at `start`, under `id`. They must not
    /// try before this has returned. The engine serves them whenever it makes progress, and touches
    /// the memory only through raw pointers.
    ///
    /// # Errors
    /// If the team has exposed something under `id` already, or has failed.
    ///
    /// # Safety
    /// The memory must stay readable and writable until its [withdrawal](Self::withdraw) has ended,
    /// or the engine is dropped.
    pub unsafe fn expose(
        &mut self,
        team: TeamKey,
        id: u64,
        start: *mut u8,
        len: usize,
    ) -> Result<()> {
        self.worker.teams[team].history.check()?;
        // SAFETY: as the caller promises.
        unsafe { self.transfers.rma.expose(team, id, (start, len)) }
    }

    /// Refuses further accesses to exposed memory. If some are being served, gives a request that
    /// ends once the engine has let go of the memory, which it also has if that request fails. The
    /// team must not have been dropped.
    pub fn withdraw(&mut self, team: TeamKey, id: u64) -> Option<RequestKey> {
        let me = self.worker.teams[team].history.rank;
        let own = self.transfers.channels.open(&mut self.worker, team, me);
        self.transfers.rma.withdraw(&mut self.worker, &self.transfers.channels[own], id)
    }

    /// The link to a rank of a team, for something that needs the rank, and that errors call `what`.
    ///
    /// # Errors
    /// What has poisoned the team, as the rank does if it is known to be gone.
    #[inline]
    pub fn require(&mut self, team: TeamKey, rank: usize, what: &str) -> Result<Link> {
        let link = self.link(team, rank);
        if let Some(cause) = self.worker.endpoints.links.state(link).gone() {
            let words = self.worker.teams[team].history.wording();
            let error = words.lost(&format!("{what} in {}", words.team()), Rank::new(rank), cause);
            self.worker.fail(team, error);
            self.flush();
        }
        self.worker.teams[team].history.check().map(|()| link)
    }

    /// Whether every send, receive, get and put of a team has ended.
    ///
    /// # Errors
    /// What has poisoned the team.
    pub fn is_flushed(&self, team: TeamKey) -> Result<bool> {
        let team = &self.worker.teams[team];
        team.history.check().map(|()| team.transfers == 0)
    }

    /// Has a wait for a rank's signal watched over like any request, until
    /// [`end_signal_wait`](Self::end_signal_wait). If the signal `comes_as_message`, reviews also ask
    /// whether the rank has left.
    ///
    /// # Errors
    /// A rank outside the team, or what has poisoned the team.
    pub fn begin_signal_wait(
        &mut self,
        team: TeamKey,
        from: usize,
        comes_as_message: bool,
    ) -> Result<RequestKey> {
        let key = self.transfers.channel(&mut self.worker, team, ("`from`", from))?;
        let what = (Purpose::Signal { comes_as_message }, false);
        Ok(self.transfers.channels[key].open_part(&mut self.worker, None, what).request)
    }

    /// Ends such a wait, and releases its request.
    pub fn end_signal_wait(&mut self, request: RequestKey) {
        self.worker.end_part(SubRequestKey::first(request));
        self.release(request);
    }
}
