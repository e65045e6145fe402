//! Which user has the other end of a connection within this host. With no key, only that can keep
//! the host's other users out of a job.

use socket2::Socket;

/// Whether the kernel says that the other end is another user's. It knows nothing of other hosts.
#[cfg(target_os = "linux")]
pub(super) fn is_another_users(socket: &Socket) -> bool {
    far_owner(socket).is_some_and(|owner| owner != rustix::process::geteuid().as_raw())
}

#[cfg(not(target_os = "linux"))]
pub(super) fn is_another_users(_: &Socket) -> bool {
    false
}

/// Looks the other end up as `sock_diag(7)` describes.
#[cfg(target_os = "linux")]
fn far_owner(socket: &Socket) -> Option<u32> {
    use std::io::Read;
    use std::net::IpAddr;

    use socket2::Type;

    const SOCK_DIAG_BY_FAMILY: u16 = 20;
    const REQUEST_BYTES: u32 = 72;
    const TCP_LISTEN: u8 = 10;
    // Offsets in the reply.
    const KIND: usize = 4;
    const STATE: usize = 17;
    const OWNER: usize = 80;

    let (near, far) =
        (socket.local_addr().ok()?.as_socket()?, socket.peer_addr().ok()?.as_socket()?);
    let padded = |ip: IpAddr| match ip.to_canonical() {
        IpAddr::V4(ip) => (libc::AF_INET, [&ip.octets()[..], &[0; 12]].concat()),
        IpAddr::V6(ip) => (libc::AF_INET6, ip.octets().to_vec()),
    };
    let ((family, source), (_, destination)) = (padded(far.ip()), padded(near.ip()));
    let (any_state, any_interface, no_cookie) = ([0xff; 4], [0; 4], [0xff; 8]);
    let request: [&[u8]; _] = [
        &REQUEST_BYTES.to_ne_bytes(),
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &(libc::NLM_F_REQUEST as u16).to_ne_bytes(),
        &[0; 8],
        &[family as u8, libc::IPPROTO_TCP as u8, 0, 0],
        &any_state,
        &far.port().to_be_bytes(),
        &near.port().to_be_bytes(),
        &source,
        &destination,
        &any_interface,
        &no_cookie,
    ];
    let protocol = Some(libc::NETLINK_SOCK_DIAG.into());
    let mut kernel =
        Socket::new(libc::AF_NETLINK.into(), Type::DGRAM.nonblocking(), protocol).ok()?;
    kernel.send(&request.concat()).ok()?;
    let mut reply = [0; OWNER + 4];
    kernel.read_exact(&mut reply).ok()?;
    // For a connection from another host, the kernel may offer a listener with the same port.
    let is_found =
        reply[KIND..].starts_with(&SOCK_DIAG_BY_FAMILY.to_ne_bytes()) && reply[STATE] != TCP_LISTEN;
    is_found.then(|| bytemuck::pod_read_unaligned(&reply[OWNER..]))
}
