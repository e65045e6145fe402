//! Cross-memory attach: the kernel copies from another process, with `process_vm_readv`.
//!
//! A process id may mean another process in this one's namespace, or after a death. So each rank
//! keeps a random word in private memory, and every read fetches that word too, in the same call.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};

/// What a rank publishes, before its first message, so that others can read its memory.
#[repr(C)]
pub(crate) struct Identity {
    process: AtomicU64,
    word_address: AtomicU64,
    word: AtomicU64,
    /// Where it has mapped its pool.
    pool: AtomicU64,
}

impl Identity {
    /// Others can read this process for as long as the answer lives.
    pub(crate) fn publish(&self, pool: *const u8) -> Option<Box<u64>> {
        let word = Box::new(getrandom::u64().ok()?);
        self.process.store(std::process::id().into(), Relaxed);
        self.word_address.store((&raw const *word).expose_provenance() as u64, Relaxed);
        self.word.store(*word, Relaxed);
        self.pool.store(pool.expose_provenance() as u64, Relaxed);
        Some(word)
    }

    pub(crate) fn pool(&self) -> u64 {
        self.pool.load(Relaxed)
    }

    /// Whether no process has that rank's id.
    pub(crate) fn is_dead(&self) -> bool {
        let process = Pid::from_raw((self.process.load(Relaxed) as i32).max(0));
        process.is_some_and(|process| test_kill_process(process) == Err(Errno::SRCH))
    }

    /// Copies from an address of that rank, and says whether it could. Under a seccomp filter it does
    /// not try, since that may kill a process for trying.
    ///
    /// # Safety
    /// `into` must have room for `len` bytes.
    #[cfg(all(target_os = "linux", not(miri)))]
    pub(crate) unsafe fn read(&self, from: u64, into: *mut u8, len: usize) -> bool {
        use rustix::thread::{SecureComputingMode::Disabled, secure_computing_mode};
        if secure_computing_mode() != Ok(Disabled) {
            return false;
        }
        let span = |start: *mut u8, iov_len| libc::iovec { iov_base: start.cast(), iov_len };
        let far = |address: u64| std::ptr::without_provenance_mut(address as usize);
        let (mut word, size) = (0_u64, size_of::<u64>());
        let local = [span((&raw mut word).cast(), size), span(into, len)];
        let remote = [span(far(self.word_address.load(Relaxed)), size), span(far(from), len)];
        let process = self.process.load(Relaxed) as libc::pid_t;
        // SAFETY: both local spans are writable, and the kernel checks the remote ones.
        let read =
            unsafe { libc::process_vm_readv(process, local.as_ptr(), 2, remote.as_ptr(), 2, 0) };
        read == (size + len) as isize && word == self.word.load(Relaxed)
    }

    #[cfg(not(all(target_os = "linux", not(miri))))]
    pub(crate) unsafe fn read(&self, _: u64, _: *mut u8, _: usize) -> bool {
        false
    }
}
