//! Get and put by messages: the target's half, which trusts no number in a message.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Release;

use super::origin::Accessing;
use super::{Head, Rma};
use crate::backend::Backend;
use crate::channel::{Channel, Channels, Completion, Kind, PutSignal, Reader};
use crate::device::Device;
use crate::error::invalid;
use crate::id::{ChannelKey, RequestKey, TeamKey};
use crate::layout::{Checks, Scattered};
use crate::request::{Purpose, SubRequestKey};
use crate::worker::Worker;
use crate::{ErrorKind, Layout, Result};

/// Memory that other ranks may get from and put to.
pub(super) struct Exposure {
    pub(super) start: *mut u8,
    len: usize,
    /// What copies it, if the CPU cannot.
    device: Option<&'static dyn Device>,
    /// The start and the length of the memory that its signals lie in.
    signals: (*mut u8, usize),
    /// Transfers that are using it.
    users: usize,
    withdrawal: Option<SubRequestKey>,
}

/// What an access needs of an exposure.
pub(super) struct Needs {
    pub(super) id: u64,
    pub(super) extent: usize,
    pub(super) signal: Option<PutSignal>,
    /// What the address of its end must be a multiple of.
    pub(super) alignment: usize,
}

impl Exposure {
    fn has_word_for(&self, PutSignal { offset, .. }: PutSignal) -> bool {
        let (start, len) = self.signals;
        offset < len && len - offset >= 8 && (start.addr() + offset).is_multiple_of(8)
    }

    /// A team's failure ends its transfers, and so any withdrawal.
    pub(super) fn outlives_failure(&mut self) -> bool {
        self.users = 0;
        self.withdrawal.is_none()
    }

    /// # Safety
    /// The word must be aligned, and within the signals' memory.
    unsafe fn raise(&self, signal: Option<PutSignal>) {
        let Some(PutSignal { offset, value, adds }) = signal else { return };
        // SAFETY: as the caller promises.
        let word = unsafe { AtomicU64::from_ptr(self.signals.0.add(offset).cast()) };
        // Pairs with the load of whoever waits for it, and then reads what was put.
        if adds { _ = word.fetch_add(value, Release) } else { word.store(value, Release) }
    }
}

impl Rma {
    /// # Safety
    /// As for [`Engine::expose`](crate::Engine::expose).
    pub(crate) unsafe fn expose(
        &mut self,
        team: TeamKey,
        id: u64,
        [(start, len), signals]: [(*mut u8, usize); 2],
        device: Option<&'static dyn Device>,
    ) -> Result<()> {
        let exposures = self.exposures.entry(team).or_default();
        if exposures.contains_key(&id) {
            return Err(invalid(format!("this rank has exposed memory under id {id} already")));
        }
        exposures.insert(id, Exposure { start, len, device, signals, users: 0, withdrawal: None });
        Ok(())
    }

    /// `own` is the team's channel to this rank.
    pub(crate) fn withdraw<B: Backend>(
        &mut self,
        worker: &mut Worker<B>,
        own: &Channel,
        id: u64,
    ) -> Option<RequestKey> {
        let exposures = self.exposures.get_mut(&own.team)?;
        let exposure = exposures.get_mut(&id).filter(|exposure| exposure.withdrawal.is_none())?;
        if exposure.users == 0 {
            exposures.remove(&id);
            return None;
        }
        let part = own.open_part(worker, None, (Purpose::Withdrawal, true));
        Some(exposure.withdrawal.insert(part).request)
    }

    /// An exposure, or why an access to it is refused.
    pub(super) fn reach<B>(
        &mut self,
        worker: &Worker<B>,
        channel: &Channel,
        Needs { id, extent, signal, alignment }: Needs,
        kind: ErrorKind,
    ) -> Result<&mut Exposure> {
        let history = &worker.teams[channel.team].history;
        let words = history.wording();
        let (me, peer, team) = (words.rank(history.rank), words.rank(channel.peer), words.team());
        let exposure = self.exposures.get_mut(&channel.team).and_then(|all| all.get_mut(&id));
        let fault = match exposure.filter(|exposure| exposure.withdrawal.is_none()) {
            None => format!("is to window {id}, which {me} does not expose"),
            Some(&mut Exposure { len, .. }) if extent > len => {
                format!("runs to byte {extent}, past the {len} bytes that {me} exposes")
            }
            Some(exposure) if signal.is_some_and(|signal| !exposure.has_word_for(signal)) => {
                format!("has a signal that is no aligned word in the memory of {me}")
            }
            Some(&mut Exposure { start, .. })
                if !(start.addr() + extent).is_multiple_of(alignment) =>
            {
                format!("is to a word that is not aligned in the memory of {me}")
            }
            Some(Exposure { device: Some(_), .. }) if alignment > 1 => {
                format!("is atomic, but the memory of {me} lies on a device")
            }
            Some(exposure) => return Ok(exposure),
        };
        Err(words.error(kind, format!("an access of {peer} in {team} {fault}")))
    }

    pub(super) fn serve_self<B: Backend>(
        &mut self,
        worker: &mut Worker<B>,
        channel: &Channel,
        access: &Accessing,
    ) -> Result<()> {
        let (id, extent, signal) = (access.exposure, access.remote.extent(), access.signal);
        let needs = Needs { id, extent, signal, alignment: 1 };
        let exposure = self.reach(worker, channel, needs, ErrorKind::InvalidArgument)?;
        let layout = access.remote.clone().on(exposure.device);
        let (exposed, local) = (&Scattered { start: exposure.start, layout }, &access.local);
        let (from, into) = if access.is_put { (local, exposed) } else { (exposed, local) };
        // SAFETY: the origin vouches for its pieces, and `reach` has checked the others.
        unsafe {
            worker.copied(channel.team, from.copy_to(into)).inspect(|()| exposure.raise(signal));
        }
        worker.activity += 1;
        Ok(())
    }

    /// Serves a peer's batch. Gives `None` if its message makes no sense.
    pub(crate) fn serve<B: Backend>(
        &mut self,
        worker: &mut Worker<B>,
        (channels, key): (&mut Channels, ChannelKey),
        kind: Kind,
        mut message: Reader,
    ) -> Option<()> {
        let Head { request, transfer, exposure: id, extent, signal, layout_words } =
            message.read()?;
        let words: Vec<u64> = (0..layout_words).map(|_| message.read()).collect::<Option<_>>()?;
        let layout = Layout::from_words(&words)?;
        let (len, [how, offset, value]) = (layout.total(), signal);
        let offset = usize::try_from(offset).ok()?;
        let signal = (how > 0).then_some(PutSignal { offset, value, adds: how == 2 });
        let extent = usize::try_from(extent).ok()?.max(layout.extent());
        if message.len != if kind == Kind::EagerPut { len } else { 0 } {
            return None;
        }
        let channel = &mut channels[key];
        let needs = Needs { id, extent, signal, alignment: 1 };
        let exposure = match self.reach(worker, channel, needs, ErrorKind::Mismatch) {
            Ok(exposure) => exposure,
            Err(error) => {
                worker.fail(channel.team, error);
                return Some(());
            }
        };
        exposure.users += 1;
        let memory = Scattered { start: exposure.start, layout: layout.on(exposure.device) };
        let put = (kind != Kind::Get).then_some((request, signal));
        let then = Completion::Served { exposure: id, put };
        // SAFETY: the pieces are within the exposure, which stays while it has users. An eager put
        // has their bytes.
        unsafe {
            match kind {
                Kind::Get => {
                    let offer = channel.offer((memory, 0..len), then);
                    channel.clear_to_send(worker, [offer, transfer])?;
                }
                Kind::Put => {
                    let number = channel.expect((memory, 0..len), then);
                    channels.tell(worker, key, (Kind::ClearToSend, 0), &[transfer, number]);
                }
                _ => match memory.device() {
                    Some(device) => {
                        channel.receive_staged(worker, (message.data, len), (&memory, device), then)
                    }
                    None => {
                        memory.unpack(0..len, message.data);
                        self.end_service(worker, (channels, key), id, put);
                    }
                },
            }
        }
        Some(())
    }

    /// A batch has finished with an exposure. If it is a `put` that is in place, that is told.
    pub(crate) fn end_service<B: Backend>(
        &mut self,
        worker: &mut Worker<B>,
        (channels, key): (&mut Channels, ChannelKey),
        id: u64,
        put: Option<(u64, Option<PutSignal>)>,
    ) {
        let exposures = self.exposures.entry(channels[key].team).or_default();
        let exposure = exposures.get_mut(&id).expect("an exposure outlives its users");
        // SAFETY: `reach` has checked the word.
        unsafe { exposure.raise(put.and_then(|(_, signal)| signal)) };
        exposure.users -= 1;
        if let Some(part) = exposure.withdrawal.filter(|_| exposure.users == 0) {
            exposures.remove(&id);
            worker.end_part(part);
        }
        worker.activity += 1;
        if let Some((request, _)) = put {
            channels.tell(worker, key, (Kind::Written, 0), &[request]);
        }
    }
}
