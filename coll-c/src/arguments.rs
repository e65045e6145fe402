//! C's pointers and numbers, checked and turned into Rust's.
//!
//! Only a C caller makes the types here, so their methods are safe: the header has it promise that
//! a pointer is either null or valid.

use std::borrow::Cow;
use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::MaybeUninit;
use std::time::Duration;
use std::{ptr, slice};

use coll::{Error, Result};

use crate::result::invalid;

#[cold]
#[inline(never)]
pub(crate) fn null(name: &str) -> Error {
    invalid(format!("`{name}` is null"))
}

/// Where a result goes.
#[repr(transparent)]
pub(crate) struct Out<'a, T>(Option<&'a mut MaybeUninit<T>>);

impl<'a, T> Out<'a, T> {
    pub(crate) fn is_null(&self) -> bool {
        self.0.is_none()
    }

    /// Gives the place, and leaves a zero in it for the case that the call fails.
    #[inline(always)]
    pub(crate) fn required(self, name: &str) -> Result<&'a mut T>
    where
        T: Default,
    {
        self.0.map(|place| place.write(T::default())).ok_or_else(|| null(name))
    }

    /// Stores a result that the caller need not want.
    #[inline(always)]
    pub(crate) fn offer(self, value: T) {
        if let Some(place) = self.0 {
            place.write(value);
        }
    }
}

/// The start of an array, which may be null if it is empty.
#[repr(transparent)]
pub(crate) struct Array<T>(*mut T);

impl<T> Clone for Array<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Array<T> {}

impl<T> Array<T> {
    pub(crate) const NULL: Self = Self(ptr::null_mut());

    #[inline(always)]
    pub(crate) fn is_null(self) -> bool {
        self.0.is_null()
    }

    #[inline(always)]
    pub(crate) fn address(self) -> *mut T {
        self.0
    }

    /// Checks it, and gives an address that is not null.
    #[inline(always)]
    pub(crate) fn start(self, len: usize, name: &str) -> Result<*mut T> {
        if !self.is_null() && len <= isize::MAX as usize / size_of::<T>() {
            return Ok(self.0);
        }
        self.check_empty(len, name).map(|()| ptr::dangling_mut())
    }

    #[cold]
    #[inline(never)]
    fn check_empty(self, len: usize, name: &str) -> Result<()> {
        match len {
            0 => Ok(()),
            _ if self.is_null() => Err(null(name)),
            _ => Err(invalid(format!("`{name}` cannot have a length of {len}"))),
        }
    }

    /// # Safety
    /// It must have `len` elements, which nothing writes while the result lives.
    #[inline(always)]
    pub(crate) unsafe fn read<'a>(self, len: usize, name: &str) -> Result<&'a [T]> {
        // SAFETY: as the caller promises.
        self.start(len, name).map(|start| unsafe { slice::from_raw_parts(start, len) })
    }

    /// # Safety
    /// It must have `len` elements, which nothing else touches while the result lives.
    #[inline(always)]
    pub(crate) unsafe fn write<'a>(self, len: usize, name: &str) -> Result<&'a mut [T]> {
        // SAFETY: as the caller promises.
        self.start(len, name).map(|start| unsafe { slice::from_raw_parts_mut(start, len) })
    }
}

/// A string that ends in a zero.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Text(*const c_char);

impl Text {
    pub(crate) fn get(&self, name: &str) -> Result<Cow<'_, str>> {
        // SAFETY: it is a C string unless it is null.
        let text = (!self.0.is_null()).then(|| unsafe { CStr::from_ptr(self.0) });
        text.map(CStr::to_string_lossy).ok_or_else(|| null(name))
    }
}

/// What a callback is given back. The header says on which threads that may be.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct State(*mut c_void);

// SAFETY: only the callback follows the pointer, and its author vouches for that.
unsafe impl Send for State {}
// SAFETY: as above.
unsafe impl Sync for State {}

/// A rank or a size, which must not be negative.
#[inline(always)]
pub(crate) fn natural(number: c_int, name: &str) -> Result<usize> {
    #[cold]
    #[inline(never)]
    fn negative(number: c_int, name: &str) -> Error {
        invalid(format!("`{name}` is {number}, and must not be negative"))
    }
    usize::try_from(number).map_err(|_| negative(number, name))
}

/// A time in seconds. One that would outlast any job is `None`.
pub(crate) fn duration(seconds: f64) -> Result<Option<Duration>> {
    const CENTURY: f64 = 100.0 * 365.0 * 86_400.0;
    match seconds {
        0.0..CENTURY => Ok(Some(Duration::from_secs_f64(seconds.abs()))),
        CENTURY.. => Ok(None),
        _ => Err(invalid(format!("`seconds` is {seconds}, and must be 0 or more"))),
    }
}
