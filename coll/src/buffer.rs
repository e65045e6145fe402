//! What can serve as a buffer while a collective is in flight.

use std::mem::{ManuallyDrop, MaybeUninit};
use std::sync::Arc;

use bytemuck::Pod;

use crate::Registered;

/// Elements that a collective reads: a slice, a reference to an array or a `Vec`, or an owned
/// `Vec`, `Box<[T]>`, `Arc<[T]>` or [`Registered`]. They stay where they are when the buffer is moved.
///
/// Any other array type becomes one through [`Owned`](crate::Owned) or [`ReadOnly`](crate::ReadOnly).
pub trait Buffer: Send + sealed::Elements<<Self as Buffer>::Element> {
    /// The type of one element.
    type Element: Pod;
}

/// A [`Buffer`] that a collective may write.
pub trait BufferMut: Buffer + sealed::Writable {}

pub(crate) mod sealed {
    pub trait Elements<T> {
        const MAY_BE_ON_DEVICE: bool = false;

        /// They may be written through this if the buffer is a `BufferMut`. It may run the user's
        /// code, and ends the use of what it gave before, so an operation calls it only once.
        fn elements(&mut self) -> *mut [T];
    }

    pub trait Writable {}
}

macro_rules! buffers {
    ($self:ident => $elements:expr; $([$($generics:tt)*] $type:ty),*) => {$(
        impl<T: Pod + Send + Sync, $($generics)*> Buffer for $type {
            type Element = T;
        }

        impl<T: Pod, $($generics)*> sealed::Elements<T> for $type {
            #[inline]
            fn elements(&mut $self) -> *mut [T] {
                $elements
            }
        }
    )*};
}

macro_rules! writable {
    ($([$($generics:tt)*] $type:ty),*) => {$(
        buffers!(self => &raw mut self[..]; [$($generics)*] $type);

        impl<T: Pod + Send + Sync, $($generics)*> BufferMut for $type {}

        impl<T: Pod, $($generics)*> sealed::Writable for $type {}
    )*};
}

buffers!(self => (&raw const self[..]).cast_mut(); [] &[T], [] &Vec<T>, [const N: usize] &[T; N], [] Arc<[T]>);
writable!([] &mut [T], [] &mut Vec<T>, [const N: usize] &mut [T; N], [] Vec<T>, [] Box<[T]>);
buffers!(self => (&raw const self[..]).cast_mut(); [] &Registered<T>);
writable!([] &mut Registered<T>, [] Registered<T>);

/// Owns buffers while the engine has pointers into them. Moving a bare `&mut` or `Box` would
/// assert that it is the only way to its memory; moving this asserts nothing.
pub(crate) struct Held<B>(MaybeUninit<B>);

impl<B> Held<B> {
    #[inline]
    pub(crate) fn new(buffers: B) -> Self {
        Self(MaybeUninit::new(buffers))
    }

    /// Not to be called while the engine has pointers into them.
    #[inline]
    pub(crate) fn get(&mut self) -> &mut B {
        // SAFETY: it is initialised from `new` until it is consumed.
        unsafe { self.0.assume_init_mut() }
    }

    #[inline]
    pub(crate) fn into_inner(self) -> B {
        // SAFETY: it is initialised, and is not dropped again.
        unsafe { ManuallyDrop::new(self).0.assume_init_read() }
    }
}

impl<B> Drop for Held<B> {
    fn drop(&mut self) {
        // SAFETY: it is initialised, and not used again.
        unsafe { self.0.assume_init_drop() }
    }
}
