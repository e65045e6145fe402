//! Noticing that a process may have loaded the driver, at the cost of reading one word.
//!
//! A program can load the driver at any time, as CUDA's runtime does at its first call. The dynamic
//! linker appends each library that it loads to a list, so the driver is not there for as long as the
//! entry that was the last has no successor.
//!
//! Once it has one, the watch does not move on to the new last entry, since that would keep a program's
//! plug-ins from being unloaded. It ends if the machine has no driver, and otherwise each call compares
//! the linker's count of loads.

use std::ptr;
use std::sync::Once;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicU64, AtomicUsize};

use crate::library::{self, Presence};

static NO: AtomicUsize = AtomicUsize::new(0);
static YES: AtomicUsize = AtomicUsize::new(1);
/// For a process whose list cannot be watched. Unlike `YES`, it can be given up.
static PERHAPS: AtomicUsize = AtomicUsize::new(1);
/// One of those three, or that entry's pointer to its successor.
static WORD: AtomicPtr<AtomicUsize> = AtomicPtr::new(ptr::from_ref(&YES).cast_mut());
static BEGUN: Once = Once::new();

/// If not, no address is a device's. Before [`begin`], it may be.
#[inline(always)]
pub fn may_be_loaded() -> bool {
    // SAFETY: each word lives for good. Acquire pairs with `set`. A thread that has a device's address
    // comes after the loading of the driver, so the word itself needs no ordering.
    unsafe { &*WORD.load(Acquire) }.load(Relaxed) != 0
}

fn set(word: &'static AtomicUsize) {
    WORD.store(ptr::from_ref(word).cast_mut(), Release);
}

/// Begins to watch for the driver, or decides not to. Only a process's first call counts.
pub fn begin(is_wanted: bool) {
    BEGUN.call_once(|| {
        if !is_wanted || cfg!(any(miri, not(target_os = "linux"))) {
            return set(&NO);
        }
        // In this order, a driver that another thread loads meanwhile is seen one way or the other.
        let word = successor_of_last().unwrap_or(&PERHAPS);
        set(if library::presence() == Presence::Loaded { &YES } else { word });
    });
}

/// Whether the process has loaded the driver, unless that is of no interest.
pub(crate) fn is_loaded() -> bool {
    /// The count of loads at which the driver was last seen not to be among them.
    static SEEN: AtomicU64 = AtomicU64::new(u64::MAX);

    begin(true);
    let loads = if may_be_loaded() { count_loads() } else { return false };
    // Relaxed, since an older value only causes another look.
    if SEEN.load(Relaxed) == loads {
        return false;
    }
    match library::presence() {
        Presence::Loaded => return true,
        Presence::Installed => SEEN.store(loads, Relaxed),
        Presence::Absent => give_up(),
    }
    false
}

/// Ends the watch, unless another thread has settled it meanwhile.
fn give_up() {
    let [yes, no] = [&YES, &NO].map(|word| ptr::from_ref(word).cast_mut());
    _ = WORD.fetch_update(Release, Relaxed, |word| (word != yes).then_some(no));
}

/// Ends the watch, since the process has the driver or cannot get it.
pub(crate) fn settle(has_driver: bool) {
    BEGUN.call_once(|| ());
    set(if has_driver { &YES } else { &NO });
}

/// Keeps the library that was loaded last from being unloaded, and gives its `l_next`.
#[cfg(target_os = "linux")]
fn successor_of_last() -> Option<&'static AtomicUsize> {
    use std::ffi::{CStr, CString, c_int, c_void};

    /// The public part of `struct link_map`.
    #[repr(C)]
    struct LinkMap {
        address_name_and_dynamic_section: [usize; 3],
        next: AtomicUsize,
    }

    unsafe extern "C" fn note(info: *mut libc::dl_phdr_info, _: usize, last: *mut c_void) -> c_int {
        // SAFETY: the linker lends the name, and `last` is the one below.
        unsafe { *last.cast::<CString>() = CStr::from_ptr((*info).dlpi_name).into() };
        0
    }

    let (mut last, mut entry) = (CString::default(), ptr::null::<LinkMap>());
    // SAFETY: the places are writable, and the handle that keeps the entry is never closed.
    unsafe {
        libc::dl_iterate_phdr(Some(note), (&raw mut last).cast());
        let handle = libc::dlopen(last.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        if !handle.is_null() {
            libc::dlinfo(handle, libc::RTLD_DI_LINKMAP, (&raw mut entry).cast());
        }
        entry.as_ref().map(|entry| &entry.next)
    }
}

/// How many libraries the process has ever loaded.
#[cfg(target_os = "linux")]
fn count_loads() -> u64 {
    use std::ffi::{c_int, c_void};

    unsafe extern "C" fn note(info: *mut libc::dl_phdr_info, _: usize, to: *mut c_void) -> c_int {
        // SAFETY: the linker lends the entry, and `to` is the count below.
        unsafe { *to.cast::<u64>() = (*info).dlpi_adds };
        1
    }

    let mut count = 0_u64;
    // SAFETY: the place is writable.
    unsafe { libc::dl_iterate_phdr(Some(note), (&raw mut count).cast()) };
    count
}

#[cfg(not(target_os = "linux"))]
fn count_loads() -> u64 {
    0
}

#[cfg(not(target_os = "linux"))]
fn successor_of_last() -> Option<&'static AtomicUsize> {
    None
}
