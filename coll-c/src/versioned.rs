//! Structures that begin with their own size, so that later versions can add members at the end.

use std::ptr::NonNull;
use std::slice;

use coll::{Error, Result};

use crate::result::invalid;

/// No version will be longer. A size past this one was never set.
const MOST: usize = 4096;

/// A C caller's pointer to its version of a `T`, which is `repr(C)` and begins with a `usize`.
///
/// Each structure still has its first version. Once one grows, its shorter sizes must be taken too.
#[repr(transparent)]
pub(crate) struct Versioned<T>(Option<NonNull<T>>);

/// A structure to be filled in, whose size has been checked, or none.
pub(crate) struct Report<T>(Option<NonNull<T>>);

impl<T> Versioned<T> {
    /// The caller's structure, and the bytes of the members that this version does not know.
    #[inline(always)]
    fn checked(self, name: &str) -> Result<Option<(NonNull<T>, usize)>> {
        let Some(start) = self.0 else { return Ok(None) };
        // SAFETY: every version begins with its size.
        let size = unsafe { start.cast::<usize>().read() };
        if !(size_of::<T>()..=MOST).contains(&size) {
            return Err(bad_size(name, size));
        }
        Ok(Some((start, size - size_of::<T>())))
    }

    /// Refuses members of a later version that are not zero, since they ask for something.
    pub(crate) fn read(self, name: &str) -> Result<Option<T>> {
        let Some((start, unknown)) = self.checked(name)? else { return Ok(None) };
        // SAFETY: it is as long as it says, and C has set its members.
        let (known, rest) =
            unsafe { (start.read(), slice::from_raw_parts(start.add(1).cast().as_ptr(), unknown)) };
        if rest.iter().any(|&byte: &u8| byte != 0) {
            let version = env!("CARGO_PKG_VERSION");
            return Err(invalid(format!(
                "`{name}` sets a member that coll {version} does not have"
            )));
        }
        Ok(Some(known))
    }

    /// Zeroes the members of a later version.
    #[inline(always)]
    pub(crate) fn report(self, name: &str) -> Result<Report<T>> {
        let checked = self.checked(name)?;
        if let Some((start, unknown @ 1..)) = checked {
            // SAFETY: it is as long as it says.
            unsafe { start.add(1).cast::<u8>().write_bytes(0, unknown) };
        }
        Ok(Report(checked.map(|(start, _)| start)))
    }
}

impl<T> Report<T> {
    pub(crate) const NONE: Self = Self(None);

    pub(crate) fn is_wanted(&self) -> bool {
        self.0.is_some()
    }

    /// Fills in all members but the size, which `make` is given.
    #[inline(always)]
    pub(crate) fn fill(self, make: impl FnOnce(usize) -> T) {
        if let Some(start) = self.0 {
            // SAFETY: it begins with its size, and has room for a `T`.
            unsafe { start.write(make(start.cast::<usize>().read())) };
        }
    }
}

#[cold]
#[inline(never)]
fn bad_size(name: &str, size: usize) -> Error {
    let initialiser = format!("COLL_{}_INIT", name.to_uppercase());
    invalid(format!("`{name}->size` is {size}; initialise the structure with {initialiser}"))
}
