//! Which links carry packets, whatever their state is said to be.
//!
//! Linux sets `IFF_RUNNING` up to a second after a link has come up. `IFF_LOWER_UP` is the driver's
//! own word, and does not lag.

/// The names of the interfaces that are up and have a carrier.
#[cfg(target_os = "linux")]
pub(super) fn interfaces_with_carrier() -> std::io::Result<Vec<String>> {
    const WANTED: libc::c_uint = (libc::IFF_UP | libc::IFF_LOWER_UP) as _;
    let mut list = std::ptr::null_mut();
    // SAFETY: it writes one pointer.
    if unsafe { libc::getifaddrs(&raw mut list) } != 0 {
        return Err(std::io::Error::last_os_error());
    }
    let (mut names, mut next) = (Vec::new(), list);
    // SAFETY: each entry and its name are valid until the list is freed, which comes last.
    unsafe {
        while let Some(entry) = next.as_ref() {
            if entry.ifa_flags & WANTED == WANTED {
                names.push(std::ffi::CStr::from_ptr(entry.ifa_name).to_string_lossy().into());
            }
            next = entry.ifa_next;
        }
        libc::freeifaddrs(list);
    }
    Ok(names)
}

/// Other systems have no such flag.
#[cfg(not(target_os = "linux"))]
pub(super) fn interfaces_with_carrier() -> std::io::Result<Vec<String>> {
    Ok(Vec::new())
}
