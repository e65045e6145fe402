//! Waiting for requests, testing them, and starting persistent ones.

use std::ffi::c_int;
use std::time::Instant;

use coll::{Error, Result};

use crate::arguments::{Array, Out, State, duration, null};
use crate::handles::{Claim, Handle};
use crate::pending::{CStatus, Pending, REQUESTS, conclude};
use crate::result::{Code, guard, invalid};
use crate::versioned::{Report, Versioned};

/// `coll_end_fn`.
type EndFunction = extern "C" fn(State, Code, *const CStatus);

#[inline(always)]
fn claim(request: Option<&mut Handle>) -> Result<(Claim<Pending>, &mut Handle)> {
    let handle = request.ok_or_else(|| null("request"))?;
    Ok((REQUESTS.claim(*handle)?, handle))
}

/// Claims all of an array but its null entries, and gives each with its place.
fn claim_all(handles: &[Handle]) -> Result<Vec<(usize, Claim<Pending>)>> {
    let entries = handles.iter().enumerate().filter(|&(_, &handle)| handle != Handle::NULL);
    let refused = |nth, why| invalid(format!("entry {nth} of `requests`: {why}"));
    entries
        .map(|(nth, &it)| Ok((nth, REQUESTS.claim(it).map_err(|why| refused(nth, why))?)))
        .collect()
}

#[unsafe(no_mangle)]
extern "C" fn coll_wait(request: Option<&mut Handle>, status: Versioned<CStatus>) -> Code {
    guard(
        #[inline(always)]
        || {
            let status = status.report("status")?;
            let (pending, handle) = claim(request)?;
            conclude(pending, handle, status)
        },
    )
}

fn conclude_if(
    request: Option<&mut Handle>,
    ended: Out<c_int>,
    status: Versioned<CStatus>,
    has_ended: impl FnOnce(&mut Pending) -> Result<bool>,
) -> Code {
    guard(|| {
        let (ended, status) = (ended.required("ended")?, status.report("status")?);
        let (mut pending, handle) = claim(request)?;
        *ended = has_ended(&mut pending)?.into();
        if *ended == 0 { Ok(()) } else { conclude(pending, handle, status) }
    })
}

#[unsafe(no_mangle)]
extern "C" fn coll_test(
    request: Option<&mut Handle>,
    ended: Out<c_int>,
    status: Versioned<CStatus>,
) -> Code {
    conclude_if(request, ended, status, |pending| Ok(pending.test()))
}

#[unsafe(no_mangle)]
extern "C" fn coll_test_for(
    request: Option<&mut Handle>,
    seconds: f64,
    ended: Out<c_int>,
    status: Versioned<CStatus>,
) -> Code {
    conclude_if(request, ended, status, |pending| {
        Ok(duration(seconds)?.is_none_or(|limit| pending.test_until(Instant::now() + limit)))
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn coll_wait_any(
    requests: Array<Handle>,
    count: usize,
    index: Out<usize>,
    status: Versioned<CStatus>,
) -> Code {
    guard(|| {
        let index = index.required("index")?;
        *index = count;
        // SAFETY: as the header has the caller promise.
        let handles = unsafe { requests.write(count, "requests") }?;
        let (status, mut claims) = (status.report("status")?, claim_all(handles)?);
        claims.retain_mut(|(_, pending)| pending.as_any().is_some());
        let mut running = Vec::from_iter(claims.iter_mut().filter_map(|(_, it)| it.as_any()));
        let Some(ended) = coll::wait_any_of(&mut running) else { return Ok(()) };
        let (nth, pending) = claims.swap_remove(ended);
        *index = nth;
        conclude(pending, &mut handles[nth], status)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn coll_wait_all(requests: Array<Handle>, count: usize) -> Code {
    guard(|| {
        // SAFETY: as the header has the caller promise.
        let handles = unsafe { requests.write(count, "requests") }?;
        let mut claims = claim_all(handles)?;
        coll::wait_all_of(&mut Vec::from_iter(claims.iter_mut().filter_map(|(_, it)| it.as_any())));
        let outcomes =
            claims.into_iter().map(|(nth, it)| conclude(it, &mut handles[nth], Report::NONE));
        // All are concluded, also those after the first that has failed.
        Vec::from_iter(outcomes).into_iter().collect()
    })
}

#[unsafe(no_mangle)]
extern "C" fn coll_on_end(
    request: Option<&mut Handle>,
    function: Option<EndFunction>,
    state: State,
) -> Code {
    guard(|| {
        let (pending, handle) = claim(request)?;
        if matches!(*pending, Pending::Persistent(_)) {
            return Err(invalid("`request` is persistent, so it cannot be left to a callback"));
        }
        *handle = Handle::NULL;
        pending.remove().on_end(move |outcome| {
            if let Some(function) = function {
                let status = CStatus::new(size_of::<CStatus>(), outcome.clone().ok().flatten());
                function(state, guard(|| outcome.map(drop)), &status);
            }
        });
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn coll_cancel(request: Option<&mut Handle>, cancelled: Out<c_int>) -> Code {
    guard(|| {
        let (cancelled, (pending, handle)) = (cancelled.required("cancelled")?, claim(request)?);
        let left = pending.replace(|pending| match pending {
            Pending::Receive(request, arrival) => {
                request.cancel().err().map(|request| Pending::Receive(request, arrival))
            }
            other => Some(other),
        });
        (*handle, *cancelled) = (left, (left == Handle::NULL).into());
        Ok(())
    })
}

#[cold]
fn not_persistent() -> Error {
    invalid("`request` is not persistent")
}

#[unsafe(no_mangle)]
extern "C" fn coll_start(request: Handle) -> Code {
    guard(|| match &mut *REQUESTS.claim(request)? {
        Pending::Persistent(prepared) => prepared.start(),
        _ => Err(not_persistent()),
    })
}

#[unsafe(no_mangle)]
extern "C" fn coll_request_free(request: Handle) -> Code {
    guard(|| {
        let mut pending = REQUESTS.claim(request)?;
        if !matches!(*pending, Pending::Persistent(_)) {
            return Err(not_persistent());
        }
        if pending.as_any().is_some() {
            return Err(invalid("`request` is running; wait for it first"));
        }
        drop(pending.remove());
        Ok(())
    })
}
