//! Buffers from the library, which a network need not register for each call.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use bytemuck::{Pod, Zeroable};

use crate::network::Memory;
use crate::{Error, ErrorKind, Result, Team};

const PAGE: usize = 4096;

/// Elements from [`Team::allocate`]. It serves as any slice does, and as an owned
/// [`BufferMut`](crate::BufferMut). It may outlive its team.
pub struct Registered<T> {
    memory: Memory,
    len: usize,
    element: PhantomData<T>,
}

impl Team {
    /// Allocates `len` zeroed elements that start on a page. Over verbs they stay registered with
    /// the device, so a call on any team of this rank that uses them registers nothing. Elsewhere
    /// they are plain memory. This is not a collective call.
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
    /// [`ErrorKind::InvalidArgument`] if that much memory cannot be had or locked, or if `T` has
    /// no size or is aligned to more than a page.
    pub fn allocate<T: Pod>(&self, len: usize) -> Result<Registered<T>> {
        let refused = |why: &str| {
            let why = format!("cannot allocate {len} × {}: {why}", std::any::type_name::<T>());
            Error::new(ErrorKind::InvalidArgument, why)
        };
        if size_of::<T>() == 0 || align_of::<T>() > PAGE {
            return Err(refused("an element must have a size, and at most a page's alignment"));
        }
        let exhausted = || refused("there is not that much memory");
        let bytes = len.checked_mul(size_of::<T>()).ok_or_else(exhausted)?;
        let registered = self.context.with_engine(|engine| {
            engine.backend().router.as_mut().map_or(Ok(None), |it| it.network.allocate(bytes))
        })?;
        let memory = registered.or_else(|| Pages::allocate(bytes)).ok_or_else(exhausted)?;
        Ok(Registered { memory, len, element: PhantomData })
    }
}

impl<T: Pod> Deref for Registered<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        bytemuck::cast_slice(&self.memory[..self.len * size_of::<T>()])
    }
}

impl<T: Pod> DerefMut for Registered<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        bytemuck::cast_slice_mut(&mut self.memory[..self.len * size_of::<T>()])
    }
}

impl<T: Pod + fmt::Debug> fmt::Debug for Registered<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self[..].fmt(f)
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, align(4096))]
struct Page([u8; PAGE]);

struct Pages(Vec<Page>);

impl Pages {
    fn allocate(bytes: usize) -> Option<Memory> {
        let (mut pages, count) = (Vec::new(), bytes.div_ceil(PAGE));
        pages.try_reserve_exact(count).ok()?;
        pages.resize(count, Page::zeroed());
        Some(Box::new(Self(pages)))
    }
}

impl Deref for Pages {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        bytemuck::cast_slice(&self.0)
    }
}

impl DerefMut for Pages {
    fn deref_mut(&mut self) -> &mut [u8] {
        bytemuck::cast_slice_mut(&mut self.0)
    }
}
