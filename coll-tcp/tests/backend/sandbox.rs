//! A stand-in for a kernel, such as gVisor, that does not tell what a socket has yet to deliver.

use std::mem::offset_of;

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W, seccomp_data, sock_filter};

/// Makes both questions fail on this thread, and on the threads and processes that it starts.
pub(crate) fn hide_backlogs() {
    let step = |code: u32, k: u32, jt, jf| sock_filter { code: code as u16, jt, jf, k };
    let load = |offset: usize| step(BPF_LD | BPF_W | BPF_ABS, offset as u32, 0, 0);
    let skip = |value, if_equal, if_not| step(BPF_JMP | BPF_JEQ, value, if_equal, if_not);
    let low_half = if cfg!(target_endian = "big") { 4 } else { 0 };
    let mut filter = [
        load(offset_of!(seccomp_data, nr)),
        skip(libc::SYS_ioctl as u32, 0, 4),
        load(offset_of!(seccomp_data, args) + 8 + low_half),
        skip(libc::TIOCOUTQ as u32, 1, 0),
        skip(libc::SIOCOUTQNSD as u32, 0, 1),
        step(BPF_RET, libc::SECCOMP_RET_ERRNO | libc::ENOTTY as u32, 0, 0),
        step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0, 0),
    ];
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    let (yes, no): (libc::c_ulong, libc::c_ulong) = (1, 0);
    let mode = libc::c_ulong::from(libc::SECCOMP_MODE_FILTER);
    // SAFETY: the kernel copies the program. On a descriptor of -1, a request writes nothing.
    unsafe {
        assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, yes, no, no, no), 0);
        assert_eq!(libc::prctl(libc::PR_SET_SECCOMP, mode, &raw const program), 0);
        for request in [libc::TIOCOUTQ as _, libc::SIOCOUTQNSD as _] {
            libc::ioctl(-1, request, no);
            assert_eq!(std::io::Error::last_os_error().raw_os_error(), Some(libc::ENOTTY));
        }
    }
}
