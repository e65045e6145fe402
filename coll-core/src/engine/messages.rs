//! Starting sends, receives and probes, and cancelling the last two.

use std::ptr::NonNull;

use super::Engine;
use crate::backend::{Backend, Link};
use crate::endpoint::Spin;
use crate::health::senders;
use crate::id::{ChannelKey, RequestKey, TeamKey};
use crate::layout::{Checks, Scattered};
use crate::p2p::{Receive, Report, Source, Wanted};
use crate::{Error, Layout, Message, Pattern, Result, Room, Status};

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
            unsafe { transfers.matchers.send(worker, &mut transfers.channels, to, message) };
        self.conclude(team, [to], request, None)
    }

    /// The same for a message in one piece, which takes few instructions if it is short.
    ///
    /// # Errors
    /// As for [`send`](Self::send).
    ///
    /// # Safety
    /// As for that.
    #[inline(always)]
    pub unsafe fn send_bytes(
        &mut self,
        team: TeamKey,
        (to, tag): (usize, u32),
        (data, len): (*const u8, usize),
    ) -> Result<Option<RequestKey>> {
        if let Some(key) = self.transfers.used_channel(&self.worker, team, to)
            // SAFETY: as the caller promises.
            && unsafe { self.transfers.channels[key].send_short(&mut self.worker, tag, (data, len)) }
        {
            self.worker.endpoints.backend.doorbell();
            return Ok(None);
        }
        // SAFETY: as the caller promises.
        unsafe { self.send_otherwise(team, (to, tag), (data, len)) }
    }

    #[inline(never)]
    unsafe fn send_otherwise(
        &mut self,
        team: TeamKey,
        (peer, tag): (usize, u32),
        (data, len): (*const u8, usize),
    ) -> Result<Option<RequestKey>> {
        let layout = &Layout::contiguous(0..len).in_bytes(1)?;
        // SAFETY: as the caller of `send_bytes` promises.
        unsafe { self.send(team, &Message { peer, tag, buffer: data.cast_mut(), layout }) }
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
            let request = transfers.matchers.send(worker, &mut transfers.channels, to, sent);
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
        let (matchers, tag) = (&mut self.transfers.matchers, Some(message.tag));
        let (bytes, element) = (message.layout.total(), message.layout.element());
        let report = length.map_or(Report::Nothing, Report::Length);
        // SAFETY: as the caller promises.
        unsafe {
            if let (None, Some(start)) = (request, message.contiguous())
                && let wanted = (tag, Room { start, bytes, element }, length.is_none())
                && let Some(status) =
                    matchers.receive_next(worker, &mut channels[key], wanted, spin)
            {
                report.write(status);
                return None;
            }
            let receive = Receive { memory: message.memory(), report };
            matchers.post(worker, channels, (Wanted::named(key, tag), receive), request).0
        }
    }

    /// Starts a receive of the oldest message that suits a pattern, and tells of that in `status`.
    /// For the rest it is like [`receive`](Self::receive) with a length.
    ///
    /// # Errors
    /// As for that. One from any rank that would have to wait fails, and poisons nothing, once for
    /// each member that [has died](Self::peer_died), and whenever all others have gone.
    ///
    /// # Safety
    /// As for `receive`, with `status` for the length.
    #[inline(always)]
    pub unsafe fn receive_matching(
        &mut self,
        team: TeamKey,
        (pattern, room): (Pattern, Room),
        status: NonNull<Status>,
        mut spin: impl FnMut() -> bool,
    ) -> Result<Option<RequestKey>> {
        let mut spin = Spin::new(&mut spin, self.worker.unfinished);
        // SAFETY: as the caller promises.
        unsafe {
            let Some((found, channel, needs_turn)) = self.take_next(team, pattern, room, &mut spin)
            else {
                return self.post_receive(team, (pattern, room), status, &mut spin);
            };
            status.write(found);
            if needs_turn || !self.transfers.channels[channel].is_quiet(&self.worker) {
                self.attend_to(channel);
            }
        }
        self.end_call();
        Ok(None)
    }

    /// As [`receive_matching`](Self::receive_matching), into the pieces of a buffer.
    ///
    /// # Errors
    /// As for that, or if pieces overlap.
    ///
    /// # Safety
    /// As for that.
    pub unsafe fn receive_pieces(
        &mut self,
        team: TeamKey,
        pattern: Pattern,
        (start, layout): (*mut u8, Layout),
        status: NonNull<Status>,
    ) -> Result<Option<RequestKey>> {
        layout.check("the receive buffer's bytes", usize::MAX, true)?;
        let (wanted, mut never) = ((pattern, Scattered { start, layout }), || false);
        // SAFETY: as the caller promises.
        unsafe { self.post_pieces(team, wanted, status, &mut Spin::new(&mut never, 0)) }
    }

    #[inline(always)]
    unsafe fn take_next(
        &mut self,
        team: TeamKey,
        Pattern { from, tag }: Pattern,
        room: Room,
        spin: &mut Spin,
    ) -> Option<(Status, ChannelKey, bool)> {
        let key = match from {
            Some(from) => Some(self.transfers.used_channel(&self.worker, team, from)?),
            // A team that has failed has no recent senders.
            None => None,
        };
        let (worker, channels) = (&mut self.worker, &mut self.transfers.channels);
        let (matchers, wanted) = (&mut self.transfers.matchers, (tag, room, false));
        // SAFETY: as the caller of `receive_matching` promises.
        unsafe {
            match key {
                Some(key) => Some((
                    matchers.receive_next(worker, &mut channels[key], wanted, spin)?,
                    key,
                    false,
                )),
                None => matchers.receive_recent(worker, (channels, team), (tag, room), spin),
            }
        }
    }

    #[cold]
    fn attend_to(&mut self, channel: ChannelKey) {
        self.transfers.serve(&mut self.worker, channel, false);
        self.flush();
        self.turn(None);
    }

    #[inline(never)]
    unsafe fn post_receive(
        &mut self,
        team: TeamKey,
        (pattern, room): (Pattern, Room),
        status: NonNull<Status>,
        spin: &mut Spin,
    ) -> Result<Option<RequestKey>> {
        let memory = Scattered { start: room.start, layout: room.layout()? };
        // SAFETY: as the caller of `receive_matching` promises.
        unsafe { self.post_pieces(team, (pattern, memory), status, spin) }
    }

    #[inline(always)]
    unsafe fn post_pieces(
        &mut self,
        team: TeamKey,
        (pattern, memory): (Pattern, Scattered),
        status: NonNull<Status>,
        spin: &mut Spin,
    ) -> Result<Option<RequestKey>> {
        let receive = Receive { memory, report: Report::Status(status) };
        let wanted = self.look_up(team, ("receive: `from`", pattern))?;
        let is_first = pattern.from.is_none() && self.transfers.watch(&mut self.worker, team);
        let (matchers, channels) = (&mut self.transfers.matchers, &mut self.transfers.channels);
        // SAFETY: as the caller of `receive_matching` promises.
        let (request, channel) =
            unsafe { matchers.post(&mut self.worker, channels, (wanted, receive), None) };
        if pattern.from.is_none() {
            self.mind_departures(team, is_first);
        }
        self.conclude(team, [channel], request, Some(spin))
    }

    /// Starts a wait for a message that suits a pattern and has no receive, and tells of the oldest
    /// in `status`. Gives `None` if that is already complete, and otherwise its request.
    ///
    /// # Errors
    /// As for [`receive_matching`](Self::receive_matching), but it never poisons the team.
    ///
    /// # Safety
    /// `status` must stay writable, and nothing else may touch it, until the probe has ended.
    pub unsafe fn probe(
        &mut self,
        team: TeamKey,
        pattern: Pattern,
        status: NonNull<Status>,
    ) -> Result<Option<RequestKey>> {
        let wanted = self.look_up(team, ("probe: `from`", pattern))?;
        let is_first = self.transfers.watch(&mut self.worker, team);
        let (matchers, channels) = (&mut self.transfers.matchers, &self.transfers.channels);
        // SAFETY: as the caller promises.
        let request = unsafe { matchers.probe(&mut self.worker, channels, wanted, status) };
        let peer = channels[wanted.channel].peer;
        matchers.review_probes(&mut self.worker, (team, peer), wanted.channel);
        self.mind_departures(team, is_first);
        self.conclude(team, [], request, None)
    }

    /// Has a wait for a word of this rank's window watched over like any request, until it is
    /// [cancelled](Self::cancel_receive). It fails, and poisons nothing, once any member has gone.
    ///
    /// # Errors
    /// That, or what has poisoned the team.
    pub fn await_value(&mut self, team: TeamKey) -> Result<Option<RequestKey>> {
        let own = self.look_up(team, ("", Pattern { from: None, tag: None }))?.channel;
        self.transfers.watch(&mut self.worker, team);
        let (matchers, channels) = (&mut self.transfers.matchers, &self.transfers.channels);
        let request = matchers.await_value(&mut self.worker, &channels[own]);
        self.mind_departures(team, false);
        self.conclude(team, [], Some(request), None)
    }

    fn look_up(&mut self, team: TeamKey, (name, pattern): (&str, Pattern)) -> Result<Wanted> {
        let peer = pattern.from.unwrap_or_else(|| self.worker.teams[team].history.rank.index());
        let channel = self.transfers.channel(&mut self.worker, team, (name, peer))?;
        let source =
            if pattern.from.is_some() { Source::Channel(channel) } else { Source::Any(team) };
        Ok(Wanted { source, tag: pattern.tag, channel })
    }

    /// Only a control connection tells a death from an exit, so the first such call opens those.
    fn mind_departures(&mut self, team: TeamKey, is_first: bool) {
        self.transfers.matchers.review(&mut self.worker, team);
        if is_first {
            senders::ask(&mut self.worker, &self.transfers, &[team], true);
        }
    }

    pub(super) fn ask_senders(&mut self) {
        let teams = self.transfers.matchers.watched_teams();
        senders::ask(&mut self.worker, &self.transfers, &teams, false);
        self.review_departures();
    }

    fn review_departures(&mut self) {
        for team in self.transfers.matchers.watched_teams() {
            self.transfers.matchers.review(&mut self.worker, team);
        }
        self.flush();
    }

    /// Ends a request that is only a receive or a probe with no message yet, and says whether it was
    /// one. It is then complete, and has written nothing. Unless `named_too`, a receive that names
    /// its sender is spared.
    pub fn cancel_receive(&mut self, request: RequestKey, named_too: bool) -> bool {
        let is_cancelled = self.transfers.matchers.cancel(&mut self.worker, request, named_too);
        self.flush();
        is_cancelled
    }

    /// Says that a peer has gone without a goodbye, as `cause` says. It comes beside
    /// [`peer_gone`](Self::peer_gone), which cannot tell that from an exit.
    pub fn peer_died(&mut self, link: Link, cause: &Error) {
        self.transfers.matchers.note_death(&self.worker, link, cause);
        self.review_departures();
    }

    /// Says whether a send or a receive that needs a rank which is gone from the job fails alone, and
    /// does not poison the team. Receives from any rank are then told of every departure. It is not
    /// for a team with exposed memory.
    pub fn set_fault_tolerant(&mut self, team: TeamKey, is_tolerant: bool) {
        self.transfers.matchers.set_tolerant(team, is_tolerant);
        self.review_departures();
    }
}
