//! Copies and cache hints for memory that another core has just used, or is about to.
//!
//! The C library's `memcpy` is tuned for a core's own memory, so long copies here have their own
//! loops, among which a [`Choice`] picks. They are written in assembly because a payload may be
//! uninitialised, which a vector value in Rust may not be.

mod buffers;
mod choice;
mod pool;
mod racy;

use std::ptr;

pub(crate) use buffers::{Buffer, Buffers};
pub use choice::{Choice, Clock, Copier, Source, pace};
pub use pool::Scratch;
pub use racy::copy_racy;

/// Below this, every kind of store is left to `memcpy`.
pub(crate) const LONG: usize = 1024;
pub(crate) const LINE: usize = 64;

/// How a copy writes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stores {
    /// Into this core's cache, by vector instructions.
    Cached,
    /// The same with hints ahead, for a core that by itself has few misses under way.
    Prefetched,
    /// Into this core's cache, by the processor's string instruction. Some then take whole lines
    /// from other cores without fetching their old contents.
    Strings,
    /// Past the caches, where the processor can. That neither fetches the old lines nor evicts
    /// others, and whoever reads the bytes gets them from main memory.
    Streaming,
}

impl Stores {
    /// Off x86-64 they are all `memcpy`.
    pub const ALL: [Self; 4] = [Self::Cached, Self::Prefetched, Self::Strings, Self::Streaming];

    /// Orders such stores before this thread's later release stores.
    #[inline(always)]
    pub(crate) fn order(self) {
        #[cfg(all(target_arch = "x86_64", not(miri)))]
        if self == Self::Streaming {
            // SAFETY: every x86-64 processor has the instruction.
            unsafe { std::arch::x86_64::_mm_sfence() };
        }
    }
}

/// Copies `len` bytes. They are ordered before this thread's later release stores.
///
/// # Safety
/// As for [`ptr::copy_nonoverlapping`].
#[inline(always)]
pub unsafe fn copy(from: *const u8, into: *mut u8, len: usize, stores: Stores) {
    // SAFETY: as the caller promises.
    unsafe {
        if !copy_tiny(from, into, len) {
            copy_more(from, into, len, stores);
        }
    }
}

/// Copies up to 32 bytes without a call, and says whether they were so few.
///
/// # Safety
/// As for [`ptr::copy_nonoverlapping`].
#[inline(always)]
pub unsafe fn copy_tiny(from: *const u8, into: *mut u8, len: usize) -> bool {
    // SAFETY: the two ends overlap or meet, and lie within the `len` bytes.
    let ends = |width| unsafe {
        ptr::copy_nonoverlapping(from, into, width);
        ptr::copy_nonoverlapping(from.add(len - width), into.add(len - width), width);
    };
    if (8..=16).contains(&len) {
        ends(8);
    } else if len > 32 {
        return false;
    } else if len > 16 {
        ends(16);
    } else if len >= 4 {
        ends(4);
    } else if len >= 2 {
        ends(2);
    } else if len == 1 {
        ends(1);
    }
    true
}

#[inline(never)]
unsafe fn copy_more(from: *const u8, into: *mut u8, len: usize, stores: Stores) {
    // SAFETY: as the caller promises.
    unsafe {
        if len < LONG {
            return ptr::copy_nonoverlapping(from, into, len);
        }
        copy_unordered(from, into, len, stores);
    }
    stores.order();
}

/// As [`copy`], but streaming stores are left for [`Stores::order`].
#[inline(always)]
pub(crate) unsafe fn copy_unordered(from: *const u8, into: *mut u8, len: usize, stores: Stores) {
    let mut done = (into.addr().wrapping_neg() % LINE).min(len);
    // SAFETY: the head, the lines and the tail together are the `len` bytes.
    unsafe {
        if done > 0 {
            ptr::copy_nonoverlapping(from, into, done);
        }
        if len - done >= LINE {
            done += copy_lines(from.add(done), into.add(done), (len - done) / LINE, stores);
        }
        if done < len {
            ptr::copy_nonoverlapping(from.add(done), into.add(done), len - done);
        }
    }
}

/// Copies one or more lines to an aligned address if it knows a better way than `memcpy`, and
/// returns how many bytes it has copied. Streaming stores are left for [`Stores::order`].
#[cfg(all(target_arch = "x86_64", not(miri)))]
#[inline(always)]
pub(crate) unsafe fn copy_lines(
    from: *const u8,
    into: *mut u8,
    lines: usize,
    stores: Stores,
) -> usize {
    macro_rules! run {
        ($store:literal $(, $hint:literal)*) => {
            std::arch::asm!(
                "2:",
                $($hint,)*
                "vmovdqu ymm0, [rsi + rcx]",
                "vmovdqu ymm1, [rsi + rcx + 32]",
                concat!($store, " [rdi + rcx], ymm0"),
                concat!($store, " [rdi + rcx + 32], ymm1"),
                "add rcx, 64",
                "jnz 2b",
                "vzeroupper",
                in("rsi") from.add(lines * LINE),
                in("rdi") into.add(lines * LINE),
                inout("rcx") (lines * LINE).wrapping_neg() => _,
                clobber_abi("sysv64"),
                options(nostack),
            )
        };
    }
    if !is_x86_feature_detected!("avx") {
        return 0;
    }
    // On AMD's Zen 3, the string instruction is thirteen times as slow if the place in a page that it
    // writes is just ahead of the one that it reads.
    let is_just_ahead = (1..LINE).contains(&(into.addr().wrapping_sub(from.addr()) % 4096));
    // SAFETY: the processor has AVX, and the loop covers just the lines that the caller vouches for.
    unsafe {
        match stores {
            Stores::Prefetched => {
                run!("vmovdqa", "prefetchw [rdi + rcx + 1024]", "prefetcht0 [rsi + rcx + 1024]")
            }
            Stores::Strings if !is_just_ahead => std::arch::asm!(
                "rep movsb",
                inout("rsi") from => _,
                inout("rdi") into => _,
                inout("rcx") lines * LINE => _,
                options(nostack, preserves_flags),
            ),
            Stores::Cached | Stores::Strings => run!("vmovdqa"),
            Stores::Streaming => run!("vmovntdq"),
        }
    }
    lines * LINE
}

#[cfg(not(all(target_arch = "x86_64", not(miri))))]
pub(crate) unsafe fn copy_lines(_: *const u8, _: *mut u8, _: usize, _: Stores) -> usize {
    0
}

macro_rules! hint {
    ($(#[$doc:meta])* $name:ident, $x86:literal, $arm:literal) => {
        $(#[$doc])*
        #[inline(always)]
        pub fn $name(address: *const u8) {
            // SAFETY: a prefetch changes nothing that a program can see, and never faults.
            #[cfg(all(target_arch = "x86_64", not(miri)))]
            unsafe { std::arch::asm!($x86, in(reg) address, options(nostack, readonly, preserves_flags)) };
            // SAFETY: as above.
            #[cfg(all(target_arch = "aarch64", not(miri)))]
            unsafe { std::arch::asm!($arm, in(reg) address, options(nostack, readonly, preserves_flags)) };
            let _ = address;
        }
    };
}

hint!(
    /// Starts bringing a line into this core's cache.
    will_read, "prefetcht0 [{}]", "prfm pldl1keep, [{}]"
);
hint!(
    /// Starts taking a line away from other cores.
    will_write, "prefetchw [{}]", "prfm pstl1keep, [{}]"
);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_writes_its_bytes_and_no_others_at_any_alignment() {
        let source: Vec<u8> = (0..3 * LONG).map(|at| (at % 251) as u8 + 1).collect();
        let copies: [unsafe fn(*const u8, *mut u8, usize, Stores); 2] = [copy, copy_racy];
        for (copy, stores) in
            copies.into_iter().flat_map(|copy| Stores::ALL.map(|stores| (copy, stores)))
        {
            for len in [
                0,
                1,
                2,
                3,
                4,
                7,
                8,
                13,
                16,
                17,
                32,
                33,
                44,
                LONG - 1,
                LONG,
                LONG + 1,
                LONG + 63,
                2 * LONG + 17,
            ] {
                for (from, into) in (0..=LINE).map(|into| (into * 7 % 67, into)) {
                    let mut target = vec![0; source.len()];
                    let mut expected = target.clone();
                    expected[into..into + len].copy_from_slice(&source[from..from + len]);
                    // SAFETY: both ranges lie within their vectors.
                    unsafe {
                        copy(source[from..].as_ptr(), target[into..].as_mut_ptr(), len, stores)
                    };
                    assert!(target == expected, "{len} bytes from {from} to {into}, {stores:?}");
                }
            }
        }
    }
}
