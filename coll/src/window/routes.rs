//! The way from this rank to each rank's part, and who does the work on it.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use coll_core::backend::Handle;
use coll_core::{Layout, Link, PutSignal, RequestKey, TeamKey};
use coll_cuda::{Gpu, Import};
use coll_sm::{Arena, Extent, Mapping};

use super::access::{Kind, Shape};
use super::memory::Part;
use super::{EXPOSURE, cuda};
use crate::context::Engine;
use crate::{ErrorKind, Result};

pub(super) enum Route {
    Own,
    /// This rank copies. It has shared memory's link, and a mapping from the first use on.
    Mapped(Link, Extent, Option<Mapping>),
    /// This rank's GPU does, to and from device memory of this host. Signals go as messages.
    Imported(Import),
    /// The two network devices do.
    Device(Handle),
    /// The target's engine does, in its progress thread or in any call.
    Messages,
}

pub(super) struct Peer {
    pub(super) link: Link,
    /// The size of its elements together.
    pub(super) bytes: usize,
    /// How far their start is past a multiple of 8.
    pub(super) skew: usize,
    pub(super) route: Route,
    pub(super) is_on_device: bool,
    pub(super) signals_taken: u64,
    pub(super) is_greeted: bool,
    /// Once its part has been found gone: until when calls wait to hear why.
    pub(super) grace_ends: Option<Instant>,
}

pub(super) struct Routes {
    pub(super) key: TeamKey,
    pub(super) rank: usize,
    pub(super) own: Part,
    /// What copies `own`, if that lies on a device.
    pub(super) gpu: Option<&'static Gpu>,
    /// The elements of `own`.
    pub(super) len: usize,
    pub(super) arena: Option<Arc<Arena>>,
    pub(super) peers: Vec<Peer>,
}

impl Routes {
    /// A rank's part, if this rank can reach it by itself.
    pub(super) fn part(&mut self, engine: &Engine, rank: usize) -> Result<Option<Part>> {
        let peer = &mut self.peers[rank];
        let start = match (&mut peer.route, &self.arena) {
            (Route::Own, _) => return Ok(Some(self.own)),
            (Route::Mapped(_, _, Some(mapping)), _) => mapping.start(),
            (Route::Mapped(_, extent, none), Some(arena)) => {
                if !arena.has(*extent) {
                    let words = engine.wording(self.key);
                    let (rank, window) = (words.rank(rank), words.team());
                    let why = format!("{rank} has a part of {window} that is not in shared memory");
                    return Err(words.error(ErrorKind::Transport, why));
                }
                none.insert(arena.map(*extent)?).start()
            }
            _ => return Ok(None),
        };
        // SAFETY: the mapping is of the whole part, and lives as long as the window.
        Ok(Some(unsafe { Part::new(start, peer.bytes) }))
    }

    /// Checks that a neighbour has not dropped its part.
    pub(super) fn check_alive(
        &self,
        engine: &Engine,
        rank: usize,
        part: Part,
        what: &str,
    ) -> Result<()> {
        if part.is_alive() {
            return Ok(());
        }
        if let Route::Mapped(_, _, Some(mapping)) = &self.peers[rank].route {
            mapping.discard();
        }
        let words = engine.wording(self.key);
        let (window, peer) = (words.team(), words.rank(rank));
        let why = format!("in {window}, {what} needs {peer}, which has dropped its window");
        Err(words.blame(rank, ErrorKind::RankGone, why))
    }

    /// Wakes a neighbour whose part this rank has just written.
    pub(super) fn wake(&self, engine: &mut Engine, rank: usize) {
        if let Route::Mapped(near, ..) = self.peers[rank].route {
            engine.backend().wake_peer(near);
        }
    }

    /// Copies some bytes of an access, if this rank can reach the part by itself, and then gives that.
    /// It takes the engine, which keeps the engine's own copies, for other ranks, away from this
    /// rank's part meanwhile.
    ///
    /// # Safety
    /// As for [`access`](Self::access).
    #[inline]
    pub(super) unsafe fn copy(
        &mut self,
        engine: &mut Engine,
        shape: &Shape,
        layouts: &[Layout; 2],
        bytes: Range<usize>,
    ) -> Result<Option<Part>> {
        engine.require(self.key, shape.target, shape.name())?;
        let Some(part) = self.part(engine, shape.target)? else { return Ok(None) };
        self.check_alive(engine, shape.target, part, shape.name())?;
        // SAFETY: as the caller promises, and no rank has a slice of an open window.
        unsafe {
            match self.gpu.filter(|_| shape.target == self.rank).or(shape.gpu) {
                Some(gpu) => cuda::copy(gpu, (shape, part.start), layouts, bytes)
                    .map_err(|cause| engine.fail_to_copy(self.key, &cause))?,
                None => part.copy(shape.start, layouts, bytes, shape.is_put()),
            }
        }
        self.check_alive(engine, shape.target, part, shape.name())?;
        Ok(Some(part))
    }

    /// Makes an access, or starts it. So many of its bytes have been [`copied`](Self::copy) already.
    ///
    /// # Safety
    /// The layouts must be the shape's, and its buffer must stay valid until the access has ended.
    /// The window must be open.
    pub(super) unsafe fn access(
        &mut self,
        engine: &mut Engine,
        shape: &Shape,
        layouts: &[Layout; 2],
        copied: usize,
    ) -> Result<Option<RequestKey>> {
        let (target, is_put, signals) =
            (shape.target, shape.is_put(), shape.kind == Kind::PutSignal);
        let rest = copied..layouts[0].total();
        // SAFETY: as the caller promises.
        if let Some(part) = unsafe { self.copy(engine, shape, layouts, rest) }? {
            if signals {
                part.signal(self.rank);
            }
            if signals || is_put && part.has_waiter() {
                self.wake(engine, target);
            }
            return Ok(None);
        }
        let (peer, [local, remote]) = (&self.peers[target], layouts);
        let offset = Part::signal_offset(self.rank);
        let signal = signals.then_some(PutSignal { offset, value: 1, adds: true });
        let access =
            coll_core::Access { target, exposure: EXPOSURE, remote, buffer: shape.start, local };
        // SAFETY: as the caller promises.
        unsafe {
            match peer.route {
                Route::Imported(ref theirs) => {
                    cuda::copy(theirs.gpu, (shape, theirs.start()), layouts, 0..local.total())
                        .map_err(|cause| engine.fail_to_copy(self.key, &cause))?;
                    let none = &Layout::contiguous(0..0);
                    let empty = coll_core::Access { remote: none, local: none, ..access };
                    if signals { engine.put(self.key, &empty, signal) } else { Ok(None) }
                }
                Route::Device(handle) if local.total() > 0 && shape.gpu.is_none() => {
                    engine.access_directly(self.key, &access, (handle, is_put), signal)
                }
                _ if is_put => engine.put(self.key, &access, signal),
                _ => engine.get(self.key, &access),
            }
        }
    }
}
