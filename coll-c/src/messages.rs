//! Point-to-point messages.

use std::ffi::c_int;

use coll::{Error, Result, Team};

use crate::arguments::{Array, Out, natural};
use crate::handles::Handle;
use crate::pending::{Arrival, CStatus, Pending, issue};
use crate::result::{Code, guard, invalid};
use crate::teams::{TEAMS, with_team};
use crate::versioned::Versioned;

/// `COLL_ANY_RANK` and `COLL_ANY_TAG`.
const ANY: c_int = -1;

#[inline(always)]
fn exact_tag(tag: i64) -> Result<u32> {
    #[cold]
    #[inline(never)]
    fn outside(tag: i64) -> Error {
        invalid(format!("`tag` is {tag}, and must be from 0 to {}", u32::MAX))
    }
    u32::try_from(tag).map_err(|_| outside(tag))
}

/// The rank and the tag that a receive asks for.
#[inline(always)]
fn pattern(from: c_int, tag: i64) -> Result<(Option<usize>, Option<u32>)> {
    let from = if from == ANY { None } else { Some(natural(from, "from")?) };
    Ok((from, if tag == i64::from(ANY) { None } else { Some(exact_tag(tag)?) }))
}

/// Whether a message's arguments are all as most are, which takes fewer tests than checking each.
#[inline(always)]
fn is_usual(buffer: Array<u8>, bytes: usize, peer: c_int, tag: i64) -> bool {
    !buffer.is_null() && (bytes as i64 | i64::from(peer) | tag) >> u32::BITS == 0
}

#[inline(always)]
fn check_send(buffer: Array<u8>, bytes: usize, to: c_int, tag: i64) -> Result<(usize, u32)> {
    #[cold]
    #[inline(never)]
    fn check(buffer: Array<u8>, bytes: usize, to: c_int, tag: i64) -> Result<()> {
        buffer.start(bytes, "buffer").and(natural(to, "to")).and(exact_tag(tag)).map(drop)
    }
    if !is_usual(buffer, bytes, to, tag) {
        check(buffer, bytes, to, tag)?;
    }
    Ok((to as usize, tag as u32))
}

#[cold]
#[inline(never)]
unsafe extern "C" fn send_any(
    team: Handle,
    buffer: Array<u8>,
    bytes: usize,
    to: c_int,
    tag: i64,
) -> Code {
    // SAFETY: as the header has the caller promise.
    with_team(team, |team| unsafe {
        let (to, tag) = check_send(buffer, bytes, to, tag)?;
        team.send_raw(buffer.address(), bytes, to, tag)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn coll_send(
    team: Handle,
    buffer: Array<u8>,
    bytes: usize,
    to: c_int,
    tag: i64,
) -> Code {
    let Some(entry) = TEAMS.claim_usual(team) else {
        // SAFETY: as the header has the caller promise.
        return unsafe { send_any(team, buffer, bytes, to, tag) };
    };
    guard(
        #[inline(always)]
        move || {
            let (mut entry, (to, tag)) = (entry, check_send(buffer, bytes, to, tag)?);
            // SAFETY: as the header has the caller promise.
            unsafe { entry.team.send_raw(buffer.address(), bytes, to, tag) }
        },
    )
}

#[unsafe(no_mangle)]
unsafe extern "C" fn coll_isend(
    team: Handle,
    buffer: Array<u8>,
    bytes: usize,
    to: c_int,
    tag: i64,
    request: Out<Handle>,
) -> Code {
    let start = || {
        let (team, (to, tag)) = (&mut TEAMS.claim(team)?.team, check_send(buffer, bytes, to, tag)?);
        // SAFETY: as the header has the caller promise.
        unsafe { team.start_send_raw(buffer.address(), bytes, to, tag) }.map(Pending::Plain)
    };
    guard(|| issue(request, start))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn coll_receive(
    team: Handle,
    buffer: Array<u8>,
    room: usize,
    from: c_int,
    tag: i64,
    status: Versioned<CStatus>,
) -> Code {
    let Some(entry) = TEAMS.claim_usual(team) else {
        // SAFETY: as the header has the caller promise.
        return unsafe { receive_any(team, buffer, room, from, tag, status) };
    };
    guard(
        #[inline(always)]
        move || {
            let mut entry = entry;
            let (team, status) = (&mut entry.team, status.report("status")?);
            let (address, named) = (buffer.address(), (Some(from as usize), Some(tag as u32)));
            // SAFETY: as the header has the caller promise.
            unsafe {
                // Each arm is compiled apart, so that a call pays only for what it asks.
                match (is_usual(buffer, room, from, tag), status.is_wanted()) {
                    (true, false) => _ = team.receive_raw(address, room, named.0, named.1)?,
                    (true, true) => {
                        status.describe(Some(team.receive_raw(address, room, named.0, named.1)?))
                    }
                    (false, _) => {
                        status.describe(Some(receive_unusual(team, buffer, room, from, tag)?))
                    }
                }
            }
            Ok(())
        },
    )
}

#[cold]
#[inline(never)]
unsafe extern "C" fn receive_any(
    team: Handle,
    buffer: Array<u8>,
    room: usize,
    from: c_int,
    tag: i64,
    status: Versioned<CStatus>,
) -> Code {
    with_team(team, |team| {
        let status = status.report("status")?;
        // SAFETY: as the header has the caller promise.
        let arrived = unsafe { receive_unusual(team, buffer, room, from, tag) };
        arrived.map(|arrived| status.describe(Some(arrived)))
    })
}

/// Apart, so that a receive with no wildcard has no code for one.
#[inline(never)]
unsafe fn receive_unusual(
    team: &mut Team,
    buffer: Array<u8>,
    room: usize,
    from: c_int,
    tag: i64,
) -> coll::Result<coll::Status> {
    let (from, tag) = buffer.start(room, "buffer").and_then(|_| pattern(from, tag))?;
    // SAFETY: as the header has the caller promise.
    unsafe { team.receive_raw(buffer.address(), room, from, tag) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn coll_ireceive(
    team: Handle,
    buffer: Array<u8>,
    room: usize,
    from: c_int,
    tag: i64,
    request: Out<Handle>,
) -> Code {
    let start = || {
        let team = &mut TEAMS.claim(team)?.team;
        let (data, (from, tag)) = (buffer.start(room, "buffer")?, pattern(from, tag)?);
        let arrival = Arrival::default();
        // SAFETY: as the header has the caller promise, and the arrival stays with the request.
        let request = unsafe { team.start_receive_raw(data, room, from, tag, arrival.place()) }?;
        Ok(Pending::Receive(request, arrival))
    };
    guard(|| issue(request, start))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn coll_send_receive(
    team: Handle,
    input: Array<u8>,
    bytes: usize,
    to: c_int,
    output: Array<u8>,
    room: usize,
    from: c_int,
    tag: i64,
    status: Versioned<CStatus>,
) -> Code {
    with_team(team, |team| {
        let (sent, to) = ((input.start(bytes, "input")?.cast_const(), bytes), natural(to, "to")?);
        let (received, from) = ((output.start(room, "output")?, room), natural(from, "from")?);
        let (tag, status) = (exact_tag(tag)?, status.report("status")?);
        // SAFETY: as the header has the caller promise.
        let arrived = unsafe { team.send_receive_raw(sent, to, received, from, tag) };
        status.describe(Some(arrived?));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn coll_probe(team: Handle, from: c_int, tag: i64, status: Versioned<CStatus>) -> Code {
    with_team(team, |team| {
        let ((from, tag), status) = (pattern(from, tag)?, status.report("status")?);
        status.describe(Some(team.probe(from, tag)?));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn coll_try_probe(
    team: Handle,
    from: c_int,
    tag: i64,
    found: Out<c_int>,
    status: Versioned<CStatus>,
) -> Code {
    with_team(team, |team| {
        let (found, status) = (found.required("found")?, status.report("status")?);
        let (from, tag) = pattern(from, tag)?;
        let arrived = team.try_probe(from, tag)?;
        *found = arrived.is_some().into();
        status.describe(arrived);
        Ok(())
    })
}
