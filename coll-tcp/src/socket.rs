//! Socket options, and what the kernel knows about a connection. All that differs between systems.
//!
//! `TCP_USER_TIMEOUT` is never set: it also ends a connection whose window stays at zero, as that
//! of a rank in a debugger does. Keepalive watches an idle connection, and [`is_silent`] a busy one.

use std::io;
use std::net::SocketAddr;
use std::os::fd::{AsFd, AsRawFd};
use std::time::Duration;

use rustix::process::{Resource, getrlimit};
use socket2::{SockRef, TcpKeepalive};

/// How long a host may be silent, unless the user says otherwise.
pub const HOST_TIMEOUT: Duration = Duration::from_secs(30);

/// Sends without delay, and has an idle connection end within `timeout` of its peer's host falling
/// silent. Options can fail only on a connection that is already broken, which reading it will tell.
pub fn tune(socket: &impl AsFd, timeout: Duration) {
    // The peer's kernel answers these probes even for a stopped process. They also expose a dial
    // that looks complete from here, but that a full backlog made the other end forget.
    let seconds = timeout.as_secs();
    let (idle, interval) = ((seconds / 3).max(1), (seconds / 10).max(1));
    let probes = (seconds.saturating_sub(idle) / interval).saturating_sub(1).max(1);
    let keepalive = TcpKeepalive::new()
        .with_time(Duration::from_secs(idle))
        .with_interval(Duration::from_secs(interval))
        .with_retries(probes as u32);
    let socket = SockRef::from(socket);
    let _ = socket.set_tcp_keepalive(&keepalive);
    let _ = socket.set_tcp_nodelay(true);
    #[cfg(target_vendor = "apple")]
    {
        // Elsewhere every write passes `MSG_NOSIGNAL`.
        let _ = socket.set_nosigpipe(true);
        limit_retransmissions(&*socket, timeout);
    }
}

/// Ends a connection whose retransmissions have gone unanswered for `timeout`. Unlike Linux's
/// option, this one does not count the probes of a closed window.
#[cfg(target_vendor = "apple")]
fn limit_retransmissions(socket: &impl AsRawFd, timeout: Duration) {
    /// From `<netinet/tcp.h>`.
    const TCP_RXT_CONNDROPTIME: libc::c_int = 0x80;
    let seconds = timeout.as_secs() as libc::c_int;
    let (value, size) = ((&raw const seconds).cast(), size_of_val(&seconds) as libc::socklen_t);
    // SAFETY: the descriptor is open, and `size` is the size of `seconds`.
    unsafe {
        libc::setsockopt(socket.as_raw_fd(), libc::IPPROTO_TCP, TCP_RXT_CONNDROPTIME, value, size)
    };
}

/// Readies a socket that has yet to listen on `address`, or to connect to it. Loopback has no
/// congestion, so a default algorithm that paces, as BBR does, only delays large messages there.
pub fn prepare(socket: &impl AsFd, address: SocketAddr) {
    #[cfg(target_os = "linux")]
    if address.ip().is_loopback() {
        // Every kernel has this one, and allows it to every user.
        let _ = SockRef::from(socket).set_tcp_congestion(b"reno");
    }
    #[cfg(not(target_os = "linux"))]
    let _ = (socket, address);
}

/// What the kernel still holds of the bytes that were written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backlog {
    /// Those that it has yet to transmit.
    Unsent,
    /// Those, and the ones that the peer's kernel has not acknowledged.
    Unacknowledged,
}

/// Whether the kernel still holds bytes that a reset would destroy, or `None` if it does not tell,
/// as gVisor does not.
pub fn try_holds(socket: &impl AsFd, backlog: Backlog) -> Option<bool> {
    let fd = socket.as_fd().as_raw_fd();
    let mut count: libc::c_int = 0;
    #[cfg(not(target_vendor = "apple"))]
    // SAFETY: the descriptor is open, and both requests write one `int`.
    let status = unsafe {
        match backlog {
            Backlog::Unsent => libc::ioctl(fd, libc::SIOCOUTQNSD as _, &raw mut count),
            Backlog::Unacknowledged => libc::ioctl(fd, libc::TIOCOUTQ as _, &raw mut count),
        }
    };
    #[cfg(target_vendor = "apple")]
    // SAFETY: the descriptor is open, and `size` is the size of `count`.
    let status = unsafe {
        let (Backlog::Unsent | Backlog::Unacknowledged) = backlog;
        let mut size = size_of_val(&count) as libc::socklen_t;
        libc::getsockopt(fd, libc::SOL_SOCKET, libc::SO_NWRITE, (&raw mut count).cast(), &mut size)
    };
    // The count outlives a reset, but the peer's address does not.
    if (status == 0 && count == 0) || SockRef::from(socket).peer_addr().is_err() {
        return Some(false);
    }
    (status == 0).then_some(true)
}

/// Whether the peer's host has left retransmissions or probes unanswered, and has sent nothing for
/// `span`. A host that answers with a closed window is not silent.
#[cfg(target_os = "linux")]
pub fn is_silent(socket: &impl AsFd, span: Duration) -> bool {
    let fd = socket.as_fd().as_raw_fd();
    // SAFETY: zeros are a valid `tcp_info`, the descriptor is open, and `size` is the size of
    // `info`. If the call fails, the zeros say that nothing is unanswered.
    let info = unsafe {
        let mut info: libc::tcp_info = std::mem::zeroed();
        let mut size = size_of_val(&info) as libc::socklen_t;
        libc::getsockopt(fd, libc::IPPROTO_TCP, libc::TCP_INFO, (&raw mut info).cast(), &mut size);
        info
    };
    // Probes of a closed window come minutes apart, and the answer to the latest may be under way.
    let is_unanswered = info.tcpi_retransmits > 1 || info.tcpi_probes > 2;
    let quiet = info.tcpi_last_ack_recv.min(info.tcpi_last_data_recv);
    is_unanswered && Duration::from_millis(quiet.into()) >= span
}

/// Off Linux, the kernel ends such a connection: on macOS after the time that [`tune`] gave it.
#[cfg(not(target_os = "linux"))]
pub fn is_silent(_: &impl AsFd, _: Duration) -> bool {
    false
}

/// If `error` says that descriptors have run out, which limit that is and how to raise it.
pub fn exhausted_limit(error: &io::Error) -> Option<String> {
    match error.raw_os_error()? {
        libc::EMFILE => {
            let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
            Some(format!("the limit of {limit} open files is reached; raise it with `ulimit -n`"))
        }
        libc::ENFILE => Some("the system's limit on open files is reached".into()),
        _ => None,
    }
}

/// An error's text, with the limit named if it is one on descriptors.
pub fn explain(error: &io::Error) -> String {
    exhausted_limit(error).unwrap_or_else(|| error.to_string())
}
