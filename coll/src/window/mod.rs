//! Windows: memory that a team's ranks get from and put to, with no call by its owner.
//!
//! Why safe code cannot race on one:
//!
//! - While it is open nobody has a reference to it. Ranks that map it copy with
//!   [`copy_racy`](coll_core::memory::copy_racy), for which a race is defined.
//! - The owner's engine copies for ranks that cannot map it. That is the only other user of the
//!   owner's addresses, and the context's lock keeps the two apart. Neighbours use mappings of their
//!   own even if they are threads, so to the engine they are what another process or a device is.
//! - A slice exists only between two reductions on the window's own team, each of which ends only
//!   if all ranks have made that same call. A rank makes the first with nothing in flight, and
//!   starts nothing more until the second has succeeded.

mod access;
mod atomics;
mod cuda;
mod life;
mod memory;
mod routes;

use std::marker::PhantomData;
use std::mem::ManuallyDrop;
use std::time::{Duration, Instant};
use std::{fmt, slice};

pub use access::Access;
use access::Shape;
pub use atomics::Atomic;
use bytemuck::Pod;
use coll_core::Layout;
use routes::{Route, Routes};

use crate::context::Engine;
use crate::operation::Extras;
use crate::{Buffer, Error, ErrorKind, Failure, Max, Request, Result, Team};

/// What the engine knows a window by. Each has a team to itself.
const EXPOSURE: u64 = 0;
/// How often a wait for a signal looks whether that can still come.
const REVIEW: Duration = Duration::from_millis(100);
/// How long a rank that finds a neighbour's part gone waits to hear why.
const GRACE: Duration = Duration::from_millis(250);

/// The most bytes that a rank copies without letting go of the lock.
const STEP: usize = 1 << 20;

/// Memory on each rank of a team, which every rank can copy from and to while its owner does
/// something else. [`Team::window`] makes one.
///
/// ```
/// coll::threads(3, |mut team| {
///     let mut window = team.window::<usize>(3)?;
///     for target in 0..3 {
///         window.put(&[10 * team.rank()], target, team.rank())?;
///     }
///     assert_eq!(window.closed(|mine| mine.to_vec())?, [0, 10, 20]);
///     window.free()
/// })?;
/// # Ok::<(), coll::Error>(())
/// ```
///
/// Accesses that are unfinished together have no order. Where they overlap, and one is a put, each
/// byte is from one or another of them.
///
/// Dropping it waits for this rank's accesses, and frees this rank's part. Later accesses to that
/// fail, and over verbs end the link. [`free`](Self::free) waits for the other ranks first.
///
/// # Errors
/// [`ErrorKind::InvalidArgument`] for a target outside the team, an access outside its buffer or
/// the target's window, totals that differ, or pieces that overlap where they are written. Nothing
/// is written then. Any failure of the window's own calls is as that of a team's, and leaves the
/// team that made it alone.
pub struct Window<T> {
    team: Team,
    routes: Routes,
    home: ManuallyDrop<life::Home>,
    /// Some rank needs this one's engine to reach its part.
    is_served: bool,
    /// It began to close and has not opened again, so another rank may have a slice.
    is_ajar: bool,
    element: PhantomData<T>,
}

// SAFETY: its pointers are into memory that it owns or maps, which is not tied to a thread.
unsafe impl<T: Send> Send for Window<T> {}

impl<T> Window<T> {
    /// How many elements a rank's part has, if there is such a rank.
    pub fn len_of(&self, rank: usize) -> Option<usize> {
        self.routes.peers.get(rank).map(|peer| peer.bytes / size_of::<T>())
    }

    /// Where a rank's elements are in this process, if this rank can reach them by itself, as on
    /// shared memory. Whoever uses the address must rule out races with every rank's accesses.
    ///
    /// # Errors
    /// If there is no such rank, or no room to map its part.
    pub fn address_of(&mut self, rank: usize) -> Result<Option<*mut T>> {
        self.approach(rank, "`address_of`")?;
        let part = self.team.context.with_engine(|engine| self.routes.part(engine, rank))?;
        Ok(part.map(|part| part.start.cast()))
    }

    /// As [`Team::set_timeout`], for the window's calls. At first it has that of its team.
    pub fn set_timeout(&mut self, timeout: Option<Duration>) {
        self.team.set_timeout(timeout);
    }

    /// Waits until every get and put that this rank has started is complete: its elements are in
    /// its buffer, or in the target's window.
    ///
    /// # Errors
    /// What has made one of them fail.
    pub fn flush(&mut self) -> Result<()> {
        self.team.context.wait_until(None, |engine| engine.is_flushed(self.team.key)).map(drop)
    }

    /// As [`flush`](Self::flush), but only for the gets and puts with rank `target`.
    ///
    /// # Errors
    /// As for `flush`, or if there is no such rank.
    pub fn flush_target(&mut self, target: usize) -> Result<()> {
        self.approach(target, "a flush")?;
        let Team { context, key, .. } = &self.team;
        context.wait_until(None, |engine| engine.is_flushed_to(*key, target)).map(drop)
    }

    /// Waits until every rank has flushed and come here. This is a collective call.
    ///
    /// # Errors
    /// As for [`Team::barrier`], or what has made an access fail.
    pub fn fence(&mut self) -> Result<()> {
        self.flush()?;
        self.team.barrier()
    }

    /// Waits for the next [signal](Access::put_signal) from rank `from`. What that put wrote is then
    /// in this rank's part. Signals are counted, so none is lost by coming early.
    ///
    /// # Errors
    /// If that rank is gone or has dropped its window, or past the team's timeout.
    /// [`InvalidArgument`](ErrorKind::InvalidArgument) if it is outside the team, or is this rank
    /// and has put no signal.
    pub fn wait_signal(&mut self, from: usize) -> Result<()> {
        const WHAT: &str = "a wait for a signal";
        self.approach(from, WHAT)?;
        let (own, key, taken) =
            (self.routes.own, self.team.key, self.routes.peers[from].signals_taken);
        let has_come = || own.signals(from) > taken;
        if from == self.team.rank() && !has_come() {
            return Err(self.team.word(|words| {
                let why =
                    format!("{} waits for a signal of its own, and has put none", words.rank(from));
                words.error(ErrorKind::InvalidArgument, why)
            }));
        }
        let context = &self.team.context;
        let wait_a_while = || {
            context.wait_until(Some(Instant::now() + REVIEW), |engine| {
                Ok(has_come() || engine.require(key, from, WHAT).map(|_| false)?)
            })
        };
        let mut outcome = if has_come() { Ok(true) } else { wait_a_while() };
        if outcome == Ok(false) {
            let part = context.with_engine(|engine| self.routes.part(engine, from))?;
            let _watched = context.watch_signal(key, from, part.is_none())?;
            while outcome == Ok(false) {
                context.review();
                let check = |part| {
                    context.in_steps(|it| self.routes.check_alive(it, from, part, WHAT).map(Some))
                };
                let is_alive = part.map_or(Ok(()), check);
                outcome = is_alive.and_then(|()| wait_a_while());
            }
        }
        // A rank may signal, and be gone before this one looks.
        if !has_come() {
            outcome.map_err(|error| self.first_cause(error, from, WHAT))?;
        }
        self.routes.peers[from].signals_taken += 1;
        Ok(())
    }

    /// The error for `what`, which has failed with a rank. A neighbour may have dropped its part
    /// because of another's failure, and the part is gone before the news of that is here.
    #[cold]
    fn first_cause(&mut self, error: Error, rank: usize, what: &str) -> Error {
        let peer =
            self.routes.peers.get_mut(rank).filter(|it| matches!(it.route, Route::Mapped(..)));
        let Some(peer) = peer.filter(|_| error.kind() == ErrorKind::RankGone) else { return error };
        let deadline = *peer.grace_ends.get_or_insert_with(|| Instant::now() + GRACE);
        let Team { context, key, .. } = &self.team;
        let look = |engine: &mut Engine| engine.require(*key, rank, what).map(|_| false);
        context.wait_until(Some(deadline), look).err().unwrap_or(error)
    }

    /// Checks that `what` may involve a rank, and gives the length of its part.
    #[inline]
    fn approach(&mut self, rank: usize, what: &str) -> Result<usize> {
        let last = self.team.size() - 1;
        let Some(peer) = self.routes.peers.get_mut(rank) else {
            let why = format!("{what} names rank {rank}, but the team's ranks are 0 to {last}");
            return Err(Error::new(ErrorKind::InvalidArgument, why));
        };
        if !std::mem::replace(&mut peer.is_greeted, true) {
            self.team.context.greet(peer.link);
        }
        Ok(peer.bytes / size_of::<T>())
    }

    /// If this rank copies by itself, it does so in steps, between which it can hear of a failure.
    /// This takes all but the last, and says how many bytes that was.
    ///
    /// # Safety
    /// As for [`Routes::access`].
    #[inline]
    unsafe fn copy_all_but_the_end(
        &mut self,
        shape: &Shape,
        layouts: &[Layout; 2],
    ) -> Result<usize> {
        let (total, mut copied) = (layouts[0].total(), 0);
        if total <= STEP {
            return Ok(0);
        }
        self.team.context.in_steps(|engine| {
            // SAFETY: as the caller promises.
            let part = unsafe { self.routes.copy(engine, shape, layouts, copied..copied + STEP) }?;
            copied += part.map_or(0, |_| STEP);
            Ok((part.is_none() || total - copied <= STEP).then_some(copied))
        })
    }

    #[inline]
    fn check_open(&self, what: &str) -> Result<()> {
        if self.is_ajar {
            let why = format!("{what} is refused: the window was closed, and has not opened");
            return Err(Error::new(ErrorKind::Aborted, why));
        }
        Ok(())
    }

    /// Checks that the CPU can touch the part of a rank that exists.
    #[inline]
    fn check_on_host(&self, what: &str, rank: usize) -> Result<()> {
        if self.routes.peers[rank].is_on_device {
            let why = format!("{what} is refused: the part of rank {rank} lies in device memory");
            return Err(Error::new(ErrorKind::InvalidArgument, why));
        }
        Ok(())
    }

    #[inline]
    fn check<B: Buffer>(&mut self, shape: &mut Shape) -> Result<[Layout; 2]> {
        self.check_open(shape.name())?;
        if B::MAY_BE_ON_DEVICE {
            shape.gpu = coll_cuda::gpu_among([shape.start.cast_const()])?;
        }
        shape.layouts(self.approach(shape.target, shape.name())?, size_of::<T>())
    }
}

impl<T: Pod + Send + Sync> Window<T> {
    /// Fills `buffer` from the window of rank `target`, from element `offset` on.
    ///
    /// # Errors
    /// See [the type](Self#errors).
    pub fn get(&mut self, buffer: &mut [T], target: usize, offset: usize) -> Result<()> {
        self.run(Access::get(buffer, target).at(offset))
    }

    /// Copies `buffer` into the window of rank `target`, from element `offset` on. It is there when
    /// this returns.
    ///
    /// # Errors
    /// See [the type](Self#errors).
    pub fn put(&mut self, buffer: &[T], target: usize, offset: usize) -> Result<()> {
        self.run(Access::put(buffer, target).at(offset))
    }

    /// Makes an access, and waits until it is complete.
    ///
    /// # Errors
    /// See [the type](Self#errors).
    pub fn run<B: Buffer<Element = T>>(&mut self, mut access: Access<B>) -> Result<()> {
        let layouts = self.check::<B>(&mut access.shape)?;
        let shape = &access.shape;
        // SAFETY: it has been checked, and holds its buffer.
        let copied = unsafe { self.copy_all_but_the_end(shape, &layouts) };
        let outcome = copied.and_then(|copied| {
            // SAFETY: it has been checked, and holds its buffer until the call has ended.
            self.team.context.run(self.team.key, |engine, _| unsafe {
                self.routes.access(engine, shape, &layouts, copied)
            })
        });
        outcome.map_err(|error| self.first_cause(error, shape.target, shape.name()))
    }

    /// Starts an access that owns its buffer. One that this rank copies by itself, as on shared
    /// memory, is complete when this returns.
    ///
    /// # Errors
    /// See [the type](Self#errors). The buffer comes back with the error.
    pub fn start<B: Buffer<Element = T> + 'static>(
        &mut self,
        access: Access<B>,
    ) -> Result<Request<B>, Failure<B>> {
        let Access { buffer, mut shape } = access;
        let started = self.check::<B>(&mut shape).and_then(|layouts| {
            // SAFETY: it has been checked, and the buffer is held.
            let copied = unsafe { self.copy_all_but_the_end(&shape, &layouts) }?;
            // SAFETY: it has been checked, and the request holds the buffer or hands it on.
            self.team.leave_running(|engine, _| unsafe {
                self.routes.access(engine, &shape, &layouts, copied)
            })
        });
        match started {
            Ok(ticket) => Ok(Request::new(ticket, buffer, Extras::default())),
            Err(error) => {
                let error = self.first_cause(error, shape.target, shape.name());
                Err(Failure { error, buffers: buffer.into_inner() })
            }
        }
    }

    /// Closes the window on every rank, lends this rank's part to `work`, and opens it again. This
    /// is a collective call, and a [`fence`](Self::fence) before and after.
    ///
    /// # Errors
    /// As for `fence`. After an error, or a panic in `work`, the window can only be dropped. It is
    /// refused, with no such effect, if any rank's part lies in device memory.
    pub fn closed<R>(&mut self, work: impl FnOnce(&mut [T]) -> R) -> Result<R> {
        struct Unwinding<'a>(&'a Team);
        impl Drop for Unwinding<'_> {
            fn drop(&mut self) {
                self.0.abort("it panicked while its window was closed");
            }
        }
        (0..self.team.size()).try_for_each(|rank| self.check_on_host("`closed`", rank))?;
        self.flush()?;
        self.is_ajar = true;
        // Their lengths differ, so that closing matches neither opening nor a fence.
        self.team.allreduce(&mut [0_u8; 1], Max)?;
        let unwinding = Unwinding(&self.team);
        // SAFETY: every rank has flushed, and starts nothing until this one has opened it again.
        let made = work(unsafe {
            slice::from_raw_parts_mut(self.routes.own.start.cast(), self.routes.len)
        });
        std::mem::forget(unwinding);
        self.team.allreduce(&mut [0_u8; 2], Max)?;
        self.is_ajar = false;
        Ok(made)
    }
}

impl<T> fmt::Debug for Window<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Window").field("team", &self.team).field("len", &self.routes.len).finish()
    }
}
