//! Get and put by messages: the origin's half.

use std::collections::VecDeque;
use std::ptr::NonNull;

use rustc_hash::FxHashMap;

use super::{Access, Head, Rma};
use crate::backend::Backend;
use crate::channel::{Channels, Completion, Kind, PutSignal};
use crate::error::invalid;
use crate::id::{ChannelKey, RequestKey};
use crate::layout::{Checks, Scattered};
use crate::request::{Purpose, SubRequestKey};
use crate::worker::Worker;
use crate::{Layout, Result};

const HEAD_WORDS: usize = size_of::<Head>() / size_of::<u64>();

/// A get or a put. It goes in batches, each of as many of the target's pieces as fit a message.
pub(super) struct Accessing {
    pub(super) is_put: bool,
    pub(super) exposure: u64,
    pub(super) remote: Layout,
    pub(super) local: Scattered,
    pub(super) signal: Option<PutSignal>,
    /// The position of the next batch, or `None` after the last.
    next: Option<usize>,
    outstanding: usize,
}

impl Accessing {
    pub(super) fn new(access: &Access, is_put: bool, signal: Option<PutSignal>) -> Self {
        let (remote, local) = (access.remote.clone(), Scattered::new(access.buffer, access.local));
        Self {
            is_put,
            exposure: access.exposure,
            remote,
            local,
            signal,
            next: Some(0),
            outstanding: 0,
        }
    }
}

/// This rank's accesses on one channel.
#[derive(Default)]
pub(crate) struct Origin {
    accesses: FxHashMap<RequestKey, Accessing>,
    /// Those with batches still to issue, oldest first.
    backlog: VecDeque<RequestKey>,
    /// Batches that are issued and not complete.
    pub(crate) outstanding: usize,
    /// Atomic operations, each with the place for its answer.
    pub(super) atomics: FxHashMap<RequestKey, NonNull<u64>>,
    /// How many accesses a device has yet to report.
    pub(super) by_device: usize,
}

impl Access<'_> {
    pub(crate) fn check(&self, is_put: bool, signal: Option<PutSignal>) -> Result<()> {
        let (len, theirs) = (self.local.total(), self.remote.total());
        if len != theirs {
            return Err(invalid(format!(
                "the local layout has {len} bytes, but the remote {theirs}"
            )));
        }
        if let Some(at) = signal.map(|signal| signal.offset).filter(|at| at % 8 != 0) {
            return Err(invalid(format!("the signal is at byte {at}, which is no multiple of 8")));
        }
        self.local.check("the local buffer's bytes", usize::MAX, !is_put)?;
        self.remote.check("the window's bytes", usize::MAX, is_put)
    }

    pub(super) fn purpose(&self, is_put: bool) -> Purpose {
        let len = self.local.total();
        if is_put { Purpose::Put { len } } else { Purpose::Get { len } }
    }
}

impl Rma {
    /// Starts an access that has been checked, and gives its request if it takes one.
    ///
    /// # Safety
    /// As for [`Engine::get`](crate::Engine::get) or [`put`](crate::Engine::put).
    pub(crate) unsafe fn access<B: Backend>(
        &mut self,
        worker: &mut Worker<B>,
        (channels, key): (&mut Channels, ChannelKey),
        access: &Access,
        (is_put, signal): (bool, Option<PutSignal>),
    ) -> Result<Option<RequestKey>> {
        let (channel, accessing) = (&channels[key], Accessing::new(access, is_put, signal));
        if access.local.total() == 0 && signal.is_none() {
            return Ok(None);
        } else if channel.link == worker.me {
            return self.serve_self(worker, channel, &accessing).map(|()| None);
        }
        let request = channel.open_part(worker, None, (access.purpose(is_put), true)).request;
        self.begin(worker, (channels, key), request, accessing);
        Ok(Some(request))
    }

    pub(super) fn begin<B: Backend>(
        &mut self,
        worker: &mut Worker<B>,
        (channels, key): (&mut Channels, ChannelKey),
        request: RequestKey,
        access: Accessing,
    ) {
        let origin = self.origins.entry(key).or_default();
        origin.accesses.insert(request, access);
        origin.backlog.push_back(request);
        origin.issue(worker, channels, key);
    }

    /// Whether all that this rank has started on a channel has ended.
    pub(crate) fn is_flushed(&self, channel: ChannelKey) -> bool {
        let origin = self.origins.get(&channel);
        origin.is_none_or(|it| it.accesses.len() + it.atomics.len() + it.by_device == 0)
    }

    /// Whether a put or an atomic operation waits for the target's answer.
    pub(crate) fn awaits_peer(&self, channel: ChannelKey) -> bool {
        let origin = self.origins.get(&channel);
        origin.is_some_and(|it| !it.atomics.is_empty() || it.accesses.values().any(|it| it.is_put))
    }

    /// A batch of a get or a put is in place. Gives `None` if there is no such batch.
    pub(crate) fn end_batch<B: Backend>(
        &mut self,
        worker: &mut Worker<B>,
        (channels, key): (&mut Channels, ChannelKey),
        request: RequestKey,
        is_put: bool,
    ) -> Option<()> {
        let origin = self.origins.get_mut(&key)?;
        let access = origin.accesses.get_mut(&request).filter(|it| it.is_put == is_put)?;
        access.outstanding = access.outstanding.checked_sub(1)?;
        origin.outstanding -= 1;
        if access.outstanding == 0 && access.next.is_none() {
            origin.accesses.remove(&request);
            worker.end_part(SubRequestKey::first(request));
        }
        origin.issue(worker, channels, key);
        Some(())
    }
}

impl Origin {
    /// Issues batches, oldest access first, up to the limit.
    fn issue<B: Backend>(
        &mut self,
        worker: &mut Worker<B>,
        channels: &mut Channels,
        key: ChannelKey,
    ) {
        // Half of a message for the pieces, and half for a put's bytes.
        let half = channels[key].eager_bytes / 2;
        while self.outstanding < worker.tuning().depth
            && let Some(&request) = self.backlog.front()
        {
            let access = self.accesses.get_mut(&request).expect("the backlog is unfinished");
            let start = access.next.expect("the backlog has batches");
            let mut words = vec![0; HEAD_WORDS];
            let end =
                access.remote.describe(start, (half / size_of::<[u64; 2]>()).max(1), &mut words);
            let is_last = end == access.remote.total();
            let signal = access.signal.filter(|_| is_last);
            if signal.is_some() && access.outstanding > 0 {
                break;
            }
            access.next = (!is_last).then_some(end);
            access.outstanding += 1;
            self.outstanding += 1;
            if is_last {
                self.backlog.pop_front();
            }
            let (channel, batch) = (&mut channels[key], (access.local.clone(), start..end));
            // SAFETY: the origin vouches for its pieces until the access has ended. A put does that
            // only when the target has had all its bytes.
            let (kind, transfer, carried) = unsafe {
                match access.is_put {
                    false => (Kind::Get, channel.expect(batch, Completion::Batch(request)), 0),
                    _ if end - start > if access.local.device().is_some() { 0 } else { half } => {
                        (Kind::Put, channel.offer(batch, Completion::Nothing), 0)
                    }
                    _ => (Kind::EagerPut, 0, end - start),
                }
            };
            let head = Head {
                request: request.0 as u64,
                transfer,
                exposure: access.exposure,
                extent: access.remote.extent() as u64,
                signal: signal.map_or([0; 3], |signal| {
                    [1 + u64::from(signal.adds), signal.offset as u64, signal.value]
                }),
                layout_words: (words.len() - HEAD_WORDS) as u64,
            };
            words[..HEAD_WORDS].copy_from_slice(bytemuck::cast_slice(&[head]));
            // SAFETY: as above, and the message has room for what it carries. That is none of a
            // device's memory.
            let fill = |into| unsafe { access.local.pack(start..start + carried, into) };
            channels.send_words(worker, key, (kind, 0), &words, (carried, &fill));
        }
    }
}
