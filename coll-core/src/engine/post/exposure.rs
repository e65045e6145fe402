//! Get and put by messages: the target's half, which trusts no number in a letter.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Release;

use super::PutSignal;
use super::access::Head;
use super::letters::{Kind, Reader};
use crate::backend::Backend;
use crate::engine::Engine;
use crate::pieces::Scattered;
use crate::post::{Accessing, Exposure, Leg, Pair, PairKey, Purpose, Role, Then};
use crate::request::RequestKey;
use crate::team::TeamKey;
use crate::{Error, ErrorKind, Layout, Result};

/// # Safety
/// The word must be aligned, and within the exposed memory at `start`.
unsafe fn raise(start: *mut u8, signal: Option<PutSignal>) {
    let Some(PutSignal { offset, value, adds }) = signal else { return };
    // SAFETY: as the caller promises.
    let word = unsafe { AtomicU64::from_ptr(start.add(offset).cast()) };
    // Pairs with the load of whoever waits for it, and then reads what was put.
    if adds { _ = word.fetch_add(value, Release) } else { word.store(value, Release) }
}

impl<B: Backend> Engine<B> {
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
        self.check_poison(team)?;
        let exposures = &mut self.desk(team).exposures;
        if exposures.contains_key(&id) {
            let why = format!("this rank has exposed memory under id {id} already");
            return Err(Error::new(ErrorKind::InvalidArgument, why));
        }
        exposures.insert(id, Exposure { start, len, users: 0, withdrawal: None });
        Ok(())
    }

    /// Refuses further accesses to exposed memory. If some are being served, gives a request that
    /// ends once the engine has let go of the memory, which it also has if that request fails. The
    /// team must not have been dropped.
    pub fn withdraw(&mut self, team: TeamKey, id: u64) -> Option<RequestKey> {
        let exposures = &mut self.desk(team).exposures;
        let exposure = exposures.get(&id).filter(|exposure| exposure.withdrawal.is_none())?;
        if exposure.users == 0 {
            exposures.remove(&id);
            return None;
        }
        let pair = self.pair(team, self.teams[team.0].ledger.rank);
        let leg = self.open_leg(None, Leg { pair, purpose: Purpose::Withdrawal, is_moving: true });
        self.desk(team).exposures.get_mut(&id)?.withdrawal = Some(leg);
        Some(leg.order)
    }

    /// Where an exposure starts, or why an access that runs to `extent` is refused.
    fn reach(
        &mut self,
        pair: PairKey,
        (id, extent, signal): (u64, usize, Option<PutSignal>),
        kind: ErrorKind,
    ) -> Result<&mut Exposure> {
        let Pair { team, peer, .. } = self.post.pairs[pair.0];
        let (me, team_id) = (self.teams[team.0].ledger.rank, self.teams[team.0].ledger.id);
        let exposure = self.desk(team).exposures.get_mut(&id);
        let fault = match exposure.filter(|exposure| exposure.withdrawal.is_none()) {
            None => format!("is to window {id}, which rank {me} does not expose"),
            Some(&mut Exposure { len, .. }) if extent > len => {
                format!("runs to byte {extent}, past the {len} bytes that rank {me} exposes")
            }
            Some(&mut Exposure { start, .. })
                if signal.is_some_and(|signal| (start.addr() + signal.offset) % 8 != 0) =>
            {
                format!("has a signal that is not aligned in the memory of rank {me}")
            }
            Some(exposure) => return Ok(exposure),
        };
        Err(Error::new(kind, format!("an access of rank {peer} in team {team_id} {fault}")))
    }

    pub(super) fn serve_self(&mut self, pair: PairKey, access: &Accessing) -> Result<()> {
        let needs = (access.exposure, access.extent(), access.signal);
        let start = self.reach(pair, needs, ErrorKind::InvalidArgument)?.start;
        let (exposed, local) = (&Scattered::new(start, &access.remote), &access.local);
        let (from, into) = if access.is_put { (local, exposed) } else { (exposed, local) };
        // SAFETY: the origin vouches for its pieces, and `reach` has checked the others.
        unsafe {
            from.copy_to(into);
            raise(start, access.signal);
        }
        self.activity += 1;
        Ok(())
    }

    /// Serves a peer's batch. Gives `None` if its letter makes no sense.
    pub(super) fn serve(&mut self, pair: PairKey, kind: Kind, mut letter: Reader) -> Option<()> {
        let Head { order, offer, exposure: id, extent, signal, layout_words } = letter.read()?;
        let words: Vec<u64> = (0..layout_words).map(|_| letter.read()).collect::<Option<_>>()?;
        let layout = Layout::from_words(&words)?;
        let (len, [how, offset, value]) = (layout.total(), signal);
        let offset = usize::try_from(offset).ok()?;
        let signal = (how > 0).then_some(PutSignal { offset, value, adds: how == 2 });
        let signal_end = if how > 0 { offset.checked_add(size_of::<u64>())? } else { 0 };
        let extent = usize::try_from(extent).ok()?.max(layout.extent()).max(signal_end);
        if letter.len != if kind == Kind::WholePut { len } else { 0 } {
            return None;
        }
        let exposure = match self.reach(pair, (id, extent, signal), ErrorKind::Mismatch) {
            Ok(exposure) => exposure,
            Err(error) => {
                self.fail(self.post.pairs[pair.0].team, error);
                return Some(());
            }
        };
        exposure.users += 1;
        let memory = Scattered { start: exposure.start, layout };
        let put = (kind != Kind::Get).then_some((order, signal));
        let then = Then::Served { exposure: id, put };
        match kind {
            Kind::Get => self.transfer((pair, Role::BulkOut), memory, 0..len, then),
            Kind::Put => {
                self.transfer((pair, Role::BulkIn), memory, 0..len, then);
                self.mail_words(pair, (Kind::Go, 0), &[offer]);
            }
            _ => {
                // SAFETY: the pieces are within the exposure, and the letter has their bytes.
                unsafe { memory.unpack(0..len, letter.data) };
                self.end_service(pair, id, put);
            }
        }
        Some(())
    }

    /// A batch has finished with an exposure. If it is a `put` that is in place, that is told.
    pub(super) fn end_service(
        &mut self,
        pair: PairKey,
        id: u64,
        put: Option<(u64, Option<PutSignal>)>,
    ) {
        let exposures = &mut self.desk(self.post.pairs[pair.0].team).exposures;
        let exposure = exposures.get_mut(&id).expect("an exposure outlives its users");
        // SAFETY: `reach` has checked the word.
        unsafe { raise(exposure.start, put.and_then(|(_, signal)| signal)) };
        exposure.users -= 1;
        if let Some(leg) = exposure.withdrawal.filter(|_| exposure.users == 0) {
            exposures.remove(&id);
            self.end_leg(leg);
        }
        self.activity += 1;
        if let Some((order, _)) = put {
            self.mail_words(pair, (Kind::Written, 0), &[order]);
        }
    }
}
