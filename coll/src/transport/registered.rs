//! Buffers from the library: the host's other ranks can read them, and a network need not
//! register them for each call.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::slice;

use bytemuck::Pod;

use super::pages::{self, Pages};
use crate::network::Pin;
use crate::{Error, Result, Team};

/// Elements from [`Team::allocate`]. It serves as any slice does, and as an owned
/// [`BufferMut`](crate::BufferMut). It may outlive its team.
pub struct Registered<T> {
    /// Comes first, so that it goes before the memory.
    _pin: Option<Pin>,
    pages: Pages,
    len: usize,
    element: PhantomData<T>,
}

impl Team {
    /// Allocates `len` zeroed elements that start on a page. This is not a collective call.
    ///
    /// On Linux the host's other ranks can read them, so a large message from them takes one copy,
    /// not two, unless it is part of a reduction. A forked child then shares them too. Over verbs
    /// they stay registered with the device, so a call on any team of this rank that uses them
    /// registers nothing. Elsewhere they are plain memory.
    ///
    /// ```
    /// let mut team = coll::init()?;
    /// let mut gradient = team.allocate::<f32>(1 << 16)?;
    /// gradient.fill(0.5);
    /// team.allreduce(&mut gradient, coll::Sum)?;
    /// # Ok::<(), coll::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`Limit`](crate::ErrorKind::Limit) if that much memory cannot be had or locked, or
    /// [`InvalidArgument`](crate::ErrorKind::InvalidArgument) if `T` has no size or is aligned to
    /// more than a page. The team can then still be used.
    pub fn allocate<T: Pod>(&self, len: usize) -> Result<Registered<T>> {
        let refused = |why: Error| {
            let name = std::any::type_name::<T>();
            Error::new(why.kind(), format!("cannot allocate {len} × {name}: {why}"))
        };
        let bytes = pages::bytes_of::<T>(len).map_err(refused)?;
        let arena = self.context.with_engine(|engine| engine.backend().arena());
        let pages = Pages::allocate(arena.as_ref(), bytes).map_err(refused)?;
        // SAFETY: the pin is dropped before the pages.
        let pin =
            self.context.with_engine(|it| unsafe { it.backend().pin(pages.start(), bytes, true) });
        let _pin = pin.map_err(|why| refused(pages::as_limit(why)))?;
        Ok(Registered { _pin, pages, len, element: PhantomData })
    }
}

impl<T: Pod> Deref for Registered<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the pages hold that many elements, of which any bits will do. Peers only read them.
        unsafe { slice::from_raw_parts(self.pages.start().cast(), self.len) }
    }
}

impl<T: Pod> DerefMut for Registered<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as above, and what a peer reads outside a call it throws away.
        unsafe { slice::from_raw_parts_mut(self.pages.start().cast(), self.len) }
    }
}

impl<T: Pod + fmt::Debug> fmt::Debug for Registered<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self[..].fmt(f)
    }
}

impl<T: Pod> AsRef<[T]> for Registered<T> {
    fn as_ref(&self) -> &[T] {
        self
    }
}

impl<T: Pod> AsMut<[T]> for Registered<T> {
    fn as_mut(&mut self) -> &mut [T] {
        self
    }
}
