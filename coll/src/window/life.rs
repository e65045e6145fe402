//! Making a window, and taking it down.

use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::sync::Arc;
use std::thread;

use bytemuck::{Pod, Zeroable};
use coll_core::backend::Handle;
use coll_cuda::{Export, Gpu, gpu_among};
use coll_sm::{Arena, Extent};

use super::memory::Part;
use super::routes::{Peer, Route, Routes};
use super::{EXPOSURE, Window};
use crate::network::Pin;
use crate::transport::pages::{self, Pages};
use crate::{Error, ErrorKind, Result, Team};

const CANNOT: &str = "cannot make a window";

/// What each rank tells the others of its part.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct PartInfo {
    len: u64,
    /// 0 if the rank could not make its part.
    element: u64,
    /// Zeros if its neighbours cannot map it.
    extent: Extent,
    skew: u64,
    has_handle: u64,
    handle: Handle,
    export: Export,
}

/// This rank's memory.
pub(super) struct Home {
    /// Comes first, so that it goes before the memory.
    exposed: Option<(Pin, Handle)>,
    /// All of the part, or only its words if the elements are the user's.
    pages: Pages,
    part: Part,
    /// What copies the elements, if they lie on a device.
    gpu: Option<&'static Gpu>,
}

impl Team {
    /// Makes a [`Window`], in which this rank has `len` zeroed elements. This is a collective call.
    /// Ranks may give different lengths, or 0.
    ///
    /// # Errors
    /// As for the [blocking collectives](#blocking-collectives). On every rank,
    /// [`ErrorKind::Limit`] if one cannot allocate or lock its memory, or
    /// [`ErrorKind::InvalidArgument`] if the ranks' elements differ in size. A rank whose elements
    /// have no size gets the latter, and its peers the former. The team can then still be used.
    pub fn window<T: Pod + Send + Sync>(&mut self, len: usize) -> Result<Window<T>> {
        // SAFETY: no memory is given.
        unsafe { self.make_window(None, len) }
    }

    /// Makes a [`Window`] over the `len` elements at `start`, which keep their values. This is a
    /// collective call, which matches [`window`](Self::window) on other ranks.
    ///
    /// Other ranks of the host cannot map such memory, so this rank's progress thread serves them. It
    /// may be [a GPU's](crate::cuda), which takes gets, puts and signals only.
    /// That memory must not be freed before every rank has freed or dropped the window.
    ///
    /// # Errors
    /// As for `window`. A rank whose `start` is null or not aligned, with a `len` above 0, gets
    /// [`ErrorKind::InvalidArgument`], and its peers [`ErrorKind::Limit`].
    ///
    /// # Safety
    /// The elements must be initialised, and stay readable and writable until the window has been
    /// freed or dropped. Until then, whoever uses them other than through the window must rule out
    /// races with every rank's accesses, and with the slice of [`closed`](Window::closed).
    pub unsafe fn window_raw<T: Pod + Send + Sync>(
        &mut self,
        start: *mut T,
        len: usize,
    ) -> Result<Window<T>> {
        // SAFETY: as the caller promises.
        unsafe { self.make_window(Some(start).filter(|_| len > 0), len) }
    }

    /// # Safety
    /// As for [`window_raw`](Self::window_raw), if there is a `start`.
    unsafe fn make_window<T>(&mut self, start: Option<*mut T>, len: usize) -> Result<Window<T>> {
        // With a private team, none of the window's calls can match one of the user's.
        let key = self.context.with_engine(|engine| engine.make_private_team(self.key))?;
        let (mut team, ranks) = (Self::new(self.context.clone(), key), self.size());
        // A rank for which this succeeds goes on to wait for the others in the private team.
        // That has the same ranks, so it can fail with the same cause.
        self.call_roll().inspect_err(|cause| drop(team.fail(|_| cause.clone())))?;
        let arena = team.context.with_engine(|engine| engine.backend().arena());
        let home = pages::bytes_of::<T>(len).and_then(|bytes| {
            if let Some(start) = start.filter(|start| start.is_null() || !start.is_aligned()) {
                let why = format!("`start` is {start:p}, where no such element can be");
                return Err(Error::new(ErrorKind::InvalidArgument, why));
            }
            let (arena, owned) = if start.is_some() { (None, 0) } else { (arena.as_ref(), bytes) };
            let pages = Pages::allocate(arena, Part::size(owned, ranks))?;
            // SAFETY: the pages hold that much, and live as long as the window.
            let mut part = unsafe { Part::new(pages.start(), owned) };
            part.start = start.map_or(part.start, <*mut T>::cast);
            let gpu = gpu_among(start.map(|start| start.cast_const().cast()))?;
            Home::expose(&team, (pages, part, gpu), bytes).map_err(pages::as_limit)
        });
        let mut infos = vec![PartInfo::zeroed(); ranks];
        let made = match home {
            Ok(home) => {
                let mut window = Window::<T>::new(team, home, len, arena);
                let info = window.info();
                window.team.allgather_into(&[info], &mut infos)?;
                Ok(window)
            }
            Err(why) => {
                team.allgather_into(&[PartInfo::zeroed()], &mut infos)?;
                Err(why)
            }
        };
        let name = std::any::type_name::<T>();
        let mut window =
            made.map_err(|why| Error::new(why.kind(), format!("{CANNOT}: {len} × {name}: {why}")))?;
        self.check_parts(&infos)?;
        window.meet(&infos);
        Ok(window)
    }

    fn check_parts(&self, infos: &[PartInfo]) -> Result<()> {
        let find = |is_bad: &dyn Fn(&PartInfo) -> bool| infos.iter().position(is_bad);
        self.context.with_engine(|engine| {
            let (words, first) = (engine.wording(self.key), infos[0].element);
            let (kind, why) = if let Some(rank) = find(&|info| info.element == 0) {
                (
                    ErrorKind::Limit,
                    format!("{} cannot allocate or lock its memory", words.rank(rank)),
                )
            } else if let Some(rank) = find(&|info| info.element != first) {
                let ([one, other], size) =
                    ([0, rank].map(|it| words.rank(it)), infos[rank].element);
                let why = format!("elements have {first} bytes on {one}, but {size} on {other}");
                (ErrorKind::InvalidArgument, why)
            } else if let Some(rank) = find(&|info| !info.fits(infos.len())) {
                let why = format!("{} has less memory than its length needs", words.rank(rank));
                (ErrorKind::InvalidArgument, why)
            } else {
                return Ok(());
            };
            Err(words.error(kind, format!("{CANNOT}: {why}")))
        })
    }

    /// Makes a window take its turn among this team's calls, so that a rank which makes another
    /// call is a mismatch and not a wait.
    fn call_roll(&mut self) -> Result<()> {
        const MARK: [u8; 7] = *b"window?";
        let mut marks = vec![[0; MARK.len()]; self.size()];
        self.allgather_into(&[MARK], &mut marks)?;
        marks.iter().position(|&mark| mark != MARK).map_or(Ok(()), |rank| {
            let error = self.word(|words| {
                let (me, other, team) = (words.rank(self.rank()), words.rank(rank), words.team());
                let why = format!("{me} makes a window, but {other} an allgather, in {team}");
                words.error(ErrorKind::Mismatch, why)
            });
            self.abort(&error.to_string());
            Err(error)
        })
    }
}

impl PartInfo {
    /// Whether a part of this length can exist, and lies within the extent if there is one.
    fn fits(&self, ranks: usize) -> bool {
        let bytes = self.len.checked_mul(self.element).and_then(|it| isize::try_from(it).ok());
        bytes.is_some_and(|bytes| {
            self.extent == Extent::default()
                || Part::size(bytes as usize, ranks) as u64 <= self.extent.len
        })
    }
}

impl Home {
    /// The result must go into a window of `team`.
    fn expose(
        team: &Team,
        (pages, part, gpu): (Pages, Part, Option<&'static Gpu>),
        bytes: usize,
    ) -> Result<Self> {
        let (start, is_far) = (part.start, bytes > 0 && gpu.is_none() && team.backend() != "sm");
        // SAFETY: dropping the window withdraws the pages, and drops the pin, before they go.
        let exposed = team.context.with_engine(|engine| unsafe {
            let exposed = is_far.then(|| engine.backend().expose(start, bytes)).transpose()?;
            let signals = (part.words, Part::signal_offset(team.size()));
            engine.expose_on(
                team.key,
                EXPOSURE,
                [(start, bytes), signals],
                gpu.map(|it| it as _),
            )?;
            Result::<_>::Ok(exposed.flatten())
        })?;
        Ok(Self { exposed, pages, part, gpu })
    }
}

impl<T> Window<T> {
    fn new(team: Team, home: Home, len: usize, arena: Option<Arc<Arena>>) -> Self {
        let (own, gpu) = (home.part, home.gpu);
        own.set_alive(true);
        Self {
            routes: Routes {
                key: team.key,
                rank: team.rank(),
                own,
                gpu,
                len,
                arena,
                peers: Vec::new(),
            },
            team,
            home: ManuallyDrop::new(home),
            is_served: false,
            is_ajar: false,
            element: PhantomData,
        }
    }

    fn info(&self) -> PartInfo {
        let handle = self.home.exposed.as_ref().map(|exposed| exposed.1);
        PartInfo {
            len: self.routes.len as u64,
            element: size_of::<T>() as u64,
            extent: self.home.pages.extent().unwrap_or_default(),
            skew: self.routes.own.start.addr() as u64 % 8,
            has_handle: handle.is_some().into(),
            handle: handle.unwrap_or_default(),
            export: self
                .home
                .gpu
                .map_or(Export::zeroed(), |it| Export::new(it, self.routes.own.start)),
        }
    }

    /// Chooses the way to each rank.
    fn meet(&mut self, infos: &[PartInfo]) {
        let Routes { key, rank: me, ref arena, gpu, .. } = self.routes;
        let is_shared = |rank: usize| arena.is_some() && infos[rank].extent != Extent::default();
        let mut importable = Vec::new();
        self.routes.peers = self.team.context.with_engine(|engine| {
            let peer = |(rank, info): (usize, &PartInfo)| {
                let link = engine.link(key, rank);
                let near = engine.backend().near(link);
                let route = match near {
                    _ if rank == me => Route::Own,
                    Some(near) if is_shared(rank) => Route::Mapped(near, info.extent, None),
                    Some(_) if info.export.is_device() => {
                        importable.push(rank);
                        Route::Messages
                    }
                    None if info.has_handle != 0 => Route::Device(info.handle),
                    _ => Route::Messages,
                };
                self.is_served |= rank != me && (near.is_none() || !is_shared(me));
                let bytes = info.len as usize * size_of::<T>();
                let skew = info.skew as usize % 8;
                let is_on_device = info.export.is_device();
                Peer {
                    link,
                    bytes,
                    skew,
                    route,
                    is_on_device,
                    signals_taken: 0,
                    is_greeted: rank == me,
                    grace_ends: None,
                }
            };
            infos.iter().enumerate().map(peer).collect()
        });
        // The driver may wait here for a stream that waits for a collective, so the engine must be free.
        for rank in importable {
            if let Some(import) = gpu.and_then(|gpu| infos[rank].export.open(gpu)) {
                self.routes.peers[rank].route = Route::Imported(import);
            }
        }
        if self.is_served {
            self.team.context.start_serving();
        }
    }

    /// Waits for every rank's gets and puts, and then frees the memory. This is a collective call.
    ///
    /// # Errors
    /// As for [`fence`](Self::fence). This rank's part is freed all the same.
    pub fn free(mut self) -> Result<()> {
        self.flush()?;
        // Device memory may be freed only after all who have imported it have let go.
        self.routes.peers.clear();
        self.team.context.run(self.team.key, |engine, _| engine.submit_close(self.team.key))
    }
}

/// If this unwinds, which a progress hook can make it, the memory stays for ever.
impl<T> Drop for Window<T> {
    fn drop(&mut self) {
        let (context, key) = (&self.team.context, self.team.key);
        if context.is_inherited() {
            return;
        }
        if thread::panicking() {
            self.team.abort("it panicked");
        }
        // A request that fails has let go of its memory too.
        let _ = context.wait_until(None, |engine| engine.is_flushed(key));
        let _ = context.run(key, |engine, _| Ok(engine.withdraw(key, EXPOSURE)));
        if self.is_served {
            context.stop_serving();
        }
        self.routes.own.set_alive(false);
        // SAFETY: the engine has let go of it, and it is not used again.
        unsafe { ManuallyDrop::drop(&mut self.home) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_parts_info_must_have_room_for_its_elements_and_signals() {
        let mut extent = Extent::default();
        extent.len = 4096;
        let fits = |len| PartInfo { len, element: 8, extent, ..PartInfo::zeroed() }.fits(2);
        assert_eq!([496, 512, 1 << 60, 1 << 61].map(fits), [true, false, false, false]);
    }
}
