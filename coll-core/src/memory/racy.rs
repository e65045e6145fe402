//! Copying memory that another thread, process or device may be writing at the same time.
//!
//! Such a race is undefined for `memcpy`, and defined for relaxed atomic accesses of single bytes:
//! each byte that is read is one that somebody wrote. The assembly here does only what a loop of
//! those could do, and the compiler cannot see into it, so it counts as that loop. Every user of the
//! memory must copy this way for as long as a race is possible.

use super::{LINE, LONG, Stores, copy_lines};

/// Copies `len` bytes, each as if by a relaxed atomic load and store. They are ordered before this
/// thread's later release stores.
///
/// # Safety
/// Both ranges must be valid and apart, and `from` initialised. Whatever races with this must be
/// a copy of the same kind, or come from outside the process.
#[inline]
pub unsafe fn copy_racy(from: *const u8, into: *mut u8, len: usize, stores: Stores) {
    // SAFETY: the head, the lines and the tail together are the `len` bytes.
    unsafe {
        let mut done = 0;
        if len >= LONG {
            done = into.addr().wrapping_neg() % LINE;
            copy_words(from, into, done);
            done += copy_lines(from.add(done), into.add(done), (len - done) / LINE, stores);
            stores.order();
        }
        copy_words(from.add(done), into.add(done), len - done);
    }
}

#[cfg(all(any(target_arch = "x86_64", target_arch = "aarch64"), not(miri)))]
#[inline(always)]
unsafe fn copy_words(from: *const u8, into: *mut u8, len: usize) {
    let mut done = 0;
    macro_rules! each {
        ($bytes:literal, $x86:literal, $arm:literal $(,)?) => {
            while len - done >= $bytes {
                // SAFETY: that many bytes are left in both ranges.
                unsafe {
                    #[cfg(target_arch = "x86_64")]
                    std::arch::asm!($x86, in(reg) from.add(done), in(reg) into.add(done),
                        out("xmm0") _, out("xmm1") _, out("rax") _, options(nostack, preserves_flags));
                    #[cfg(target_arch = "aarch64")]
                    std::arch::asm!($arm, in(reg) from.add(done), in(reg) into.add(done),
                        out("v0") _, out("v1") _, options(nostack, preserves_flags));
                }
                done += $bytes;
            }
        };
    }
    each!(
        32,
        "movups xmm0, [{0}]; movups xmm1, [{0} + 16]; movups [{1}], xmm0; movups [{1} + 16], xmm1",
        "ldp q0, q1, [{0}]\nstp q0, q1, [{1}]",
    );
    each!(8, "mov rax, [{0}]; mov [{1}], rax", "ldr d0, [{0}]\nstr d0, [{1}]");
    each!(4, "mov eax, [{0}]; mov [{1}], eax", "ldr s0, [{0}]\nstr s0, [{1}]");
    each!(1, "movzx eax, byte ptr [{0}]; mov [{1}], al", "ldr b0, [{0}]\nstr b0, [{1}]");
}

#[cfg(not(all(any(target_arch = "x86_64", target_arch = "aarch64"), not(miri))))]
unsafe fn copy_words(from: *const u8, into: *mut u8, len: usize) {
    use std::sync::atomic::AtomicU8;
    use std::sync::atomic::Ordering::Relaxed;
    for at in 0..len {
        // SAFETY: both bytes are within the ranges. A relaxed load writes nothing.
        unsafe {
            let byte = (*from.add(at).cast::<AtomicU8>()).load(Relaxed);
            AtomicU8::from_ptr(into.add(at)).store(byte, Relaxed);
        }
    }
}
