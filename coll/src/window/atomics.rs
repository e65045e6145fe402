//! Atomic operations on a window's words, and waiting for one to have a value.

use std::ptr::NonNull;
use std::time::Instant;

use coll_core::Update;

use super::{EXPOSURE, REVIEW, Window};
use crate::{Error, ErrorKind, Result};

/// Says that a [`Window`] of this element type has atomic words of type `W`.
///
/// A window of `u32`, `i32`, `u64`, `i64`, `usize` or `isize` has its elements as words. A window of
/// `u8` has words of all those types, at any offset at which they are aligned.
pub trait Atomic<W>: sealed::Bits<W> {}

mod sealed {
    pub trait Bits<W> {
        fn bits(word: W) -> u64;
        fn word(bits: u64) -> W;
    }
}

macro_rules! words {
    ($($word:ty),*) => {$(
        words!(@ $word, $word);
        words!(@ u8, $word);
    )*};
    (@ $element:ty, $word:ty) => {
        impl Atomic<$word> for $element {}

        impl sealed::Bits<$word> for $element {
            fn bits(word: $word) -> u64 {
                word as _
            }

            fn word(bits: u64) -> $word {
                bits as _
            }
        }
    };
}

words!(u32, i32, u64, i64, usize, isize);

/// # Atomics
///
/// Each of these works on the word at element `offset` of a rank's part, and is complete when it
/// returns. Those on one word have one order, wherever their ranks are. A put or a get of the same
/// word is not atomic with them.
///
/// ```
/// coll::threads(3, |mut team| {
///     let mut counter = team.window::<u64>(1)?;
///     let ticket = counter.fetch_add(1, 0, 0)?;
///     assert!(ticket < 3);
///     if team.rank() == 0 {
///         counter.wait_value(0, |count| count == 3)?;
///     }
///     counter.free()
/// })?;
/// # Ok::<(), coll::Error>(())
/// ```
impl<T> Window<T> {
    /// Adds `value` to a word, wrapping, and returns what that was before. With 0 it is a read.
    ///
    /// # Errors
    /// See [the type](Self#errors). A word that is not aligned is an invalid argument too.
    pub fn fetch_add<W>(&mut self, value: W, target: usize, offset: usize) -> Result<W>
    where
        T: Atomic<W>,
    {
        self.update(Update::Add(T::bits(value)), target, offset)
    }

    /// Stores `value` in a word, and returns what that was before.
    ///
    /// # Errors
    /// As for [`fetch_add`](Self::fetch_add).
    pub fn swap<W>(&mut self, value: W, target: usize, offset: usize) -> Result<W>
    where
        T: Atomic<W>,
    {
        self.update(Update::Swap(T::bits(value)), target, offset)
    }

    /// Stores `value` in a word if that is `expected`, and either way returns what it was before.
    ///
    /// # Errors
    /// As for [`fetch_add`](Self::fetch_add).
    pub fn compare_swap<W>(
        &mut self,
        expected: W,
        value: W,
        target: usize,
        offset: usize,
    ) -> Result<W>
    where
        T: Atomic<W>,
    {
        self.update(Update::CompareSwap(T::bits(expected), T::bits(value)), target, offset)
    }

    /// Waits until `is_ready` says yes to a word of this rank's own part, and returns that value.
    /// What its writer had completed before writing it is then in place. `is_ready` may miss a value
    /// that is soon overwritten, and must not call the library.
    ///
    /// # Errors
    /// As for [`fetch_add`](Self::fetch_add); past the timeout; or
    /// [`RankGone`](ErrorKind::RankGone) once any rank has died, left or dropped its window.
    pub fn wait_value<W: Copy>(
        &mut self,
        offset: usize,
        mut is_ready: impl FnMut(W) -> bool,
    ) -> Result<W>
    where
        T: Atomic<W>,
    {
        let mut look = self.looking(offset, &mut is_ready)?;
        let (context, mut seen) = (&self.team.context, None);
        let mut has_come = || {
            seen = look();
            seen.is_some()
        };
        if !context.with_engine(|_| has_come()) {
            let _waiting = (self.routes.own.announce_waiter(), context.poll_memory());
            // Most waits are short, and need nobody to watch over them.
            if !context.wait_until(Some(Instant::now() + REVIEW), |_| Ok(has_come()))? {
                context.await_value(self.team.key, has_come)?;
            }
        }
        Ok(seen.expect("the wait has ended well"))
    }

    /// As [`wait_value`](Self::wait_value), but it only advances this rank's requests, and does not
    /// wait.
    ///
    /// # Errors
    /// As for `wait_value`.
    pub fn test_value<W: Copy>(
        &mut self,
        offset: usize,
        mut is_ready: impl FnMut(W) -> bool,
    ) -> Result<Option<W>>
    where
        T: Atomic<W>,
    {
        let mut look = self.looking(offset, &mut is_ready)?;
        let context = &self.team.context;
        if let Some(word) = context.with_engine(|_| look()) {
            return Ok(Some(word));
        }
        let outcome = context.attempt(|engine| engine.await_value(self.team.key));
        // A rank may write the word, and be gone before this one looks.
        context.with_engine(|_| look()).map_or(outcome.map(|_| None), |word| Ok(Some(word)))
    }

    /// Gives a look at a word of this rank's part. It is to be taken under the lock, which keeps the
    /// engine's copies away.
    fn looking<'a, W: Copy, F: FnMut(W) -> bool>(
        &mut self,
        offset: usize,
        is_ready: &'a mut F,
    ) -> Result<impl FnMut() -> Option<W> + use<'a, T, W, F>>
    where
        T: Atomic<W>,
    {
        let (at, own) =
            (self.locate::<W>("a wait for a value", self.team.rank(), offset)?, self.routes.own);
        // SAFETY: the word has been checked, and the window outlives the call that this is for.
        let load = move || T::word(unsafe { own.load(at, size_of::<W>() == 8) });
        Ok(move || Some(load()).filter(|&word| is_ready(word)))
    }

    /// The offset in bytes of a word that lies aligned within a rank's part.
    fn locate<W>(&mut self, what: &str, rank: usize, offset: usize) -> Result<usize> {
        self.check_open(what)?;
        let (len, size) = (self.approach(rank, what)?, size_of::<W>());
        self.check_on_host(what, rank)?;
        let fault = if offset > len || (len - offset) * size_of::<T>() < size {
            format!("runs past the {len} elements of its window")
        } else if !(self.routes.peers[rank].skew + offset * size_of::<T>()).is_multiple_of(size) {
            "is not aligned".into()
        } else {
            return Ok(offset * size_of::<T>());
        };
        let why =
            format!("{what} on rank {rank}: the word of {size} bytes at offset {offset} {fault}");
        Err(Error::new(ErrorKind::InvalidArgument, why))
    }

    fn update<W>(&mut self, update: Update, target: usize, offset: usize) -> Result<W>
    where
        T: Atomic<W>,
    {
        const WHAT: &str = "an atomic operation";
        let offset = self.locate::<W>(WHAT, target, offset)?;
        let atomic = coll_core::Atomic { offset, is_wide: size_of::<W>() == 8, update };
        let (routes, key, mut before) = (&mut self.routes, self.team.key, 0);
        let place = NonNull::from(&mut before);
        let outcome = self.team.context.run(key, |engine, _| {
            engine.require(key, target, WHAT)?;
            let Some(part) = routes.part(engine, target)? else {
                // SAFETY: `before` is left alone until the call has ended.
                return unsafe { engine.atomic(key, (target, EXPOSURE), atomic, place) };
            };
            routes.check_alive(engine, target, part, WHAT)?;
            // SAFETY: the word has been checked, and no rank has a slice of an open window.
            unsafe { place.write(atomic.apply(part.start)) };
            routes.check_alive(engine, target, part, WHAT)?;
            if part.has_waiter() {
                routes.wake(engine, target);
            }
            Ok(None)
        });
        outcome.map_err(|error| self.first_cause(error, target, WHAT))?;
        Ok(T::word(before))
    }
}
