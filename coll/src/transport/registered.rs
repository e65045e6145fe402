//! Buffers from the library: the host's other ranks can read them, and a network need not
//! register them for each call.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::slice;
use std::sync::Arc;

use bytemuck::Pod;
use coll_sm::Arena;

use super::pages::{self, Pages};
use crate::Result;
use crate::network::Pin;

/// Elements from [`Team::allocate`](crate::Team::allocate). It serves as any slice does, and as an
/// owned [`BufferMut`](crate::BufferMut). It may outlive its team.
pub struct Registered<T> {
    /// Comes first, so that it goes before the memory.
    _pin: Option<Pin>,
    pages: Pages,
    len: usize,
    element: PhantomData<T>,
}

impl<T> Registered<T> {
    /// `pin` is given the memory's start and length, and what it returns is dropped before that.
    pub(crate) fn allocate(
        arena: Option<&Arc<Arena>>,
        len: usize,
        pin: impl FnOnce(*const u8, usize) -> Result<Option<Pin>>,
    ) -> Result<Self> {
        let bytes = pages::bytes_of::<T>(len)?;
        let pages = Pages::allocate(arena, bytes)?;
        let _pin = pin(pages.start(), bytes).map_err(pages::as_limit)?;
        Ok(Self { _pin, pages, len, element: PhantomData })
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
