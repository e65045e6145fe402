//! Times a call that is passed on, under the collective and the size that it would have if served.

use std::ffi::c_int;

use coll::raw::Collective::{self, *};

use super::{Datatypes, Reduction, Spread};
use crate::communicators::{self, Served};
use crate::data::{Data, List, Shape};
use crate::function::Function;
use crate::host::abi::{Handle, SUCCESS};
use crate::outcome::{Outcome, Reason};
use crate::{errors, profile, requests};

/// Has the methods of [`Serving`](super::Serving). They read only the arguments that matter on
/// this rank, and count no bytes for bad ones.
pub(crate) struct Sizing<'a>(&'a Served);

type Size = (Collective, usize);

/// Runs `pass_on`, and times it if the profile is on and `comm` has a team. A non-blocking call
/// ends when a wait or a test finds it complete.
///
/// # Safety
/// As for [`serve`](super::serve).
#[inline(always)]
pub(crate) unsafe fn timed(
    (function, reason): (Function, Reason),
    (comm, request): (Handle, Option<*mut Handle>),
    size: impl Fn(Sizing<'_>) -> Size,
    pass_on: impl Fn() -> c_int,
) -> c_int {
    if function.is_persistent() || !profile::is_on() || reason == Reason::InvalidArgument {
        return pass_on();
    }
    // SAFETY: as the caller promises.
    unsafe { time(comm, request, &size, &pass_on) }
}

#[inline(never)]
unsafe fn time(
    comm: Handle,
    request: Option<*mut Handle>,
    size: &dyn Fn(Sizing<'_>) -> Size,
    pass_on: &dyn Fn() -> c_int,
) -> c_int {
    let begun: Outcome<_> = errors::contain(|| {
        // SAFETY: as the caller promises.
        let on = unsafe { communicators::find(comm, false) }?;
        let (collective, bytes) = size(Sizing(on));
        Ok((on.team.time_foreign_call(collective, bytes), on.host))
    });
    let code = pass_on();
    match (begun, request) {
        (Ok((Some(timer), _)), _) if code != SUCCESS => timer.fail(),
        (Ok((Some(timer), host)), Some(request)) if !request.is_null() => {
            // SAFETY: the host has just written it.
            requests::timed::follow(unsafe { host.abi.read(request, 0) }, timer);
        }
        _ => {}
    }
    code
}

impl Sizing<'_> {
    fn bytes(&self, count: i64, datatype: Handle) -> usize {
        let Ok(count @ 1..) = usize::try_from(count) else { return 0 };
        let derived = || Shape::derived(datatype, self.0.runtime).ok().flatten();
        let shape = Shape::predefined(datatype, self.0.host).or_else(derived);
        shape.map_or(0, |shape| shape.size.saturating_mul(count))
    }

    fn block(&self, data: Data) -> usize {
        self.bytes(data.count, data.datatype)
    }

    /// The bytes of `own`, or what `otherwise` gives if that is in place.
    fn own(&self, own: Data, otherwise: impl FnOnce() -> usize) -> usize {
        if self.0.host.abi.is_in_place(own.address) { otherwise() } else { self.block(own) }
    }

    unsafe fn part(&self, of: Spread, rank: usize) -> usize {
        // SAFETY: the program's arrays have an entry for each rank.
        unsafe {
            let datatype = match of.datatypes {
                Datatypes::One(datatype) => datatype,
                Datatypes::Each(list) if list.is_null() => return 0,
                Datatypes::Each(list) => self.0.host.abi.read(list, rank),
            };
            self.bytes(of.counts.get(rank).unwrap_or(0), datatype)
        }
    }

    pub(crate) fn barrier(self) -> Size {
        (Barrier, 0)
    }

    pub(crate) fn bcast(self, data: Data, _: c_int) -> Size {
        (Bcast, self.block(data))
    }

    pub(crate) fn gather(self, input: Data, output: Data, _: c_int) -> Size {
        (Gather, self.own(input, || self.block(output)))
    }

    pub(crate) fn scatter(self, input: Data, output: Data, _: c_int) -> Size {
        (Scatter, self.own(output, || self.block(input)))
    }

    pub(crate) fn allgather(self, _: Data, output: Data) -> Size {
        (Allgather, self.block(output))
    }

    pub(crate) fn alltoall(self, _: Data, output: Data) -> Size {
        (Alltoall, self.block(output))
    }

    pub(crate) unsafe fn gatherv(self, input: Data, output: Spread, root: c_int) -> Size {
        // SAFETY: as the caller promises.
        (Gatherv, self.own(input, || unsafe { self.at_root(output, root) }))
    }

    pub(crate) unsafe fn scatterv(self, input: Spread, output: Data, root: c_int) -> Size {
        // SAFETY: as the caller promises.
        (Scatterv, self.own(output, || unsafe { self.at_root(input, root) }))
    }

    unsafe fn at_root(&self, of: Spread, root: c_int) -> usize {
        let rank = self.0.team.rank();
        // SAFETY: the root has the arrays.
        if rank == root as usize { unsafe { self.part(of, rank) } } else { 0 }
    }

    pub(crate) unsafe fn allgatherv(self, _: Data, output: Spread) -> Size {
        // SAFETY: as the caller promises.
        (Allgatherv, unsafe { self.part(output, self.0.team.rank()) })
    }

    pub(crate) unsafe fn alltoallv(self, input: Spread, output: Spread) -> Size {
        let sent = if self.0.host.abi.is_in_place(input.address) { output } else { input };
        // SAFETY: as the caller promises.
        let parts = (0..self.0.team.size()).map(|rank| unsafe { self.part(sent, rank) });
        (Alltoallv, parts.fold(0, usize::saturating_add))
    }

    pub(crate) fn reduce(
        self,
        collective: Collective,
        of: Reduction,
        count: impl Into<i64>,
        _: c_int,
    ) -> Size {
        (collective, self.bytes(count.into(), of.datatype))
    }

    pub(crate) unsafe fn reduce_scatterv(self, of: Reduction, counts: List) -> Size {
        // SAFETY: as the caller promises.
        let count = unsafe { counts.get(self.0.team.rank()) }.unwrap_or(0);
        (ReduceScatterv, self.bytes(count, of.datatype))
    }
}
