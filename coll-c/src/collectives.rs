//! Each collective's three functions: blocking, non-blocking and persistent.

use std::ffi::c_int;

use coll::Result;
use coll::raw::Collective;

use crate::arguments::{Array, Out};
use crate::call::Arguments;
use crate::handles::{Claim, Handle};
use crate::operators::Reducer;
use crate::pending::{Kept, Pending, Prepared, REQUESTS, issue, store};
use crate::result::{Code, guard};
use crate::teams::{TEAMS, TeamEntry};

/// What the quick path has: a team among the first handles, and a built-in operator.
type Usual = (Claim<TeamEntry>, Reducer<'static>);

#[inline(always)]
fn usual(team: Handle, arguments: &Arguments, is_started: bool) -> Option<Usual> {
    // A request would have to keep the parts.
    let reducer = Reducer::plain(arguments.op)
        .filter(|_| !(is_started && arguments.collective.is_uneven()))?;
    Some((TEAMS.claim_usual(team)?, reducer))
}

/// # Safety
/// The buffers and lists must be as the header says. So it is for the other functions here.
#[inline(always)]
unsafe fn run((mut entry, reducer): Usual, arguments: Arguments) -> Result<()> {
    // SAFETY: as the caller promises, and the claim keeps the parts.
    unsafe {
        let call = arguments.call(&mut entry, reducer)?;
        entry.team.run_raw(&call)
    }
}

#[inline(never)]
unsafe fn run_any(team: Handle, arguments: Arguments) -> Result<()> {
    let (mut entry, mut operator) = (TEAMS.claim(team)?, None);
    // SAFETY: as the caller promises, and the operator is kept until the end.
    unsafe {
        let call = arguments.call(&mut entry, Reducer::any(arguments.op, &mut operator)?)?;
        entry.team.run_raw(&call)
    }
}

#[inline(always)]
unsafe fn start(
    (mut entry, reducer): Usual,
    arguments: Arguments,
    request: Out<Handle>,
) -> Result<()> {
    let request = request.required("request")?;
    // SAFETY: as the caller promises, and the call points to nothing but its buffers.
    unsafe {
        let (call, vacancy) = (arguments.call(&mut entry, reducer)?, REQUESTS.reserve()?);
        store(entry.team.start_raw(&call), |it| *request = vacancy.fill(Pending::Plain(it)))
    }
}

#[inline(never)]
unsafe fn start_any(team: Handle, arguments: Arguments, request: Out<Handle>) -> Result<()> {
    issue(request, || {
        let mut entry = TEAMS.claim(team)?;
        // SAFETY: as the caller promises, and the request keeps what the call points to.
        unsafe {
            let (call, kept) = Kept::describe(&mut entry, &arguments)?;
            Ok(Pending::Keeping(entry.team.start_raw(&call)?, kept))
        }
    })
}

#[inline(never)]
unsafe fn prepare(team: Handle, arguments: Arguments, request: Out<Handle>) -> Result<()> {
    issue(request, || {
        // SAFETY: as the caller promises.
        let prepared = unsafe { Prepared::new(team, &arguments) }?;
        Ok(Pending::Persistent(Box::new(prepared)))
    })
}

/// Each function has a guard of its own. A shared one would not be inlined, and would then have to
/// find out at run time which collective it has. It leaves any call but a usual one to a twin with the
/// same parameters, so that the quick path need keep none of them for that.
macro_rules! collectives {
    ($($collective:ident: $run:ident $start:ident $prepare:ident($($name:ident: $type:ty),*);)*) => {$(
        collectives!(@quick $collective, $run => run run_any false ($($name: $type),*));
        collectives!(@quick $collective, $start => start start_any true ($($name: $type),*) request);
        collectives!(@any #[unsafe(no_mangle)] $collective, $prepare => prepare($($name: $type),*) request);
    )*};
    (@any $(#[$how:meta])* $collective:ident, $function:ident => $form:ident($($name:ident: $type:ty),*) $($request:ident)?) => {
        $(#[$how])*
        unsafe extern "C" fn $function(
            team: Handle, $($name: $type,)* $($request: Out<Handle>)?
        ) -> Code {
            let arguments = Arguments { $($name,)* ..Arguments::new(Collective::$collective) };
            // SAFETY: as the header has the caller promise.
            guard(move || unsafe { $form(team, arguments, $($request)?) })
        }
    };
    (@quick $collective:ident, $export:ident => $form:ident $any:ident $is_started:literal ($($name:ident: $type:ty),*) $($request:ident)?) => {
        #[unsafe(no_mangle)]
        pub(crate) unsafe extern "C" fn $export(
            team: Handle, $($name: $type,)* $($request: Out<Handle>)?
        ) -> Code {
            collectives!(@any #[cold] #[inline(never)] $collective, twin => $any($($name: $type),*) $($request)?);
            let arguments = Arguments { $($name,)* ..Arguments::new(Collective::$collective) };
            // SAFETY: as the header has the caller promise.
            unsafe {
                match usual(team, &arguments, $is_started) {
                    Some(usual) => guard(#[inline(always)] move || $form(usual, arguments, $($request)?)),
                    None => twin(team, $($name,)* $($request)?),
                }
            }
        }
    };
}

type Input = *const u8;
type Output = *mut u8;
type List = Array<usize>;

collectives! {
    Barrier: coll_barrier coll_ibarrier coll_barrier_init();
    FanIn: coll_fan_in coll_ifan_in coll_fan_in_init(root: c_int);
    FanOut: coll_fan_out coll_ifan_out coll_fan_out_init(root: c_int);
    Bcast: coll_bcast coll_ibcast coll_bcast_init(
        output: Output, count: usize, datatype: c_int, root: c_int);
    Reduce: coll_reduce coll_ireduce coll_reduce_init(
        input: Input, output: Output, count: usize, datatype: c_int, op: Handle, root: c_int);
    Allreduce: coll_allreduce coll_iallreduce coll_allreduce_init(
        input: Input, output: Output, count: usize, datatype: c_int, op: Handle);
    Scan: coll_scan coll_iscan coll_scan_init(
        input: Input, output: Output, count: usize, datatype: c_int, op: Handle);
    Exscan: coll_exscan coll_iexscan coll_exscan_init(
        input: Input, output: Output, count: usize, datatype: c_int, op: Handle);
    Gather: coll_gather coll_igather coll_gather_init(
        input: Input, output: Output, count: usize, datatype: c_int, root: c_int);
    Scatter: coll_scatter coll_iscatter coll_scatter_init(
        input: Input, output: Output, count: usize, datatype: c_int, root: c_int);
    Allgather: coll_allgather coll_iallgather coll_allgather_init(
        input: Input, output: Output, count: usize, datatype: c_int);
    Alltoall: coll_alltoall coll_ialltoall coll_alltoall_init(
        input: Input, output: Output, count: usize, datatype: c_int);
    ReduceScatter: coll_reduce_scatter coll_ireduce_scatter coll_reduce_scatter_init(
        input: Input, output: Output, count: usize, datatype: c_int, op: Handle);
    Gatherv: coll_gatherv coll_igatherv coll_gatherv_init(
        input: Input, count: usize, output: Output, output_counts: List, output_offsets: List,
        datatype: c_int, root: c_int);
    Scatterv: coll_scatterv coll_iscatterv coll_scatterv_init(
        input: Input, input_counts: List, input_offsets: List, output: Output, count: usize,
        datatype: c_int, root: c_int);
    Allgatherv: coll_allgatherv coll_iallgatherv coll_allgatherv_init(
        input: Input, count: usize, output: Output, output_counts: List, output_offsets: List,
        datatype: c_int);
    Alltoallv: coll_alltoallv coll_ialltoallv coll_alltoallv_init(
        input: Input, input_counts: List, input_offsets: List, output: Output, output_counts: List,
        output_offsets: List, datatype: c_int);
    ReduceScatterv: coll_reduce_scatterv coll_ireduce_scatterv coll_reduce_scatterv_init(
        input: Input, input_counts: List, input_offsets: List, output: Output, datatype: c_int,
        op: Handle);
}
