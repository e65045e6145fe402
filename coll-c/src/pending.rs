//! What a request's handle stands for, with all that must live until the request has ended.

use std::cell::UnsafeCell;
use std::ffi::c_int;
use std::mem::{self, ManuallyDrop};
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::time::Instant;

use coll::cuda::Span;
use coll::raw::Call;
use coll::{AnyRequest, Notifier, Parts, Persistent, Request, Result};

use crate::arguments::Out;
use crate::call::Arguments;
use crate::handles::{Claim, Handle, Kind, Object, Table};
use crate::operators::{Callback, Reducer};
use crate::result::invalid;
use crate::teams::{TEAMS, TeamEntry};
use crate::versioned::Report;

/// A tag of its own takes fewer instructions to read than one that is folded into a request.
#[repr(usize)]
pub(crate) enum Pending {
    /// A send, or a collective that points to nothing but its buffers.
    Plain(Request<()>),
    Keeping(Request<()>, Box<Kept>),
    Receive(Request<()>, Arrival),
    Access(Request<Span<u8>>),
    Persistent(Box<Prepared>),
}

impl Object for Pending {
    const KIND: Kind = Kind::Request;
    const NAME: &str = "request";
}

pub(crate) static REQUESTS: Table<Pending> = Table::new();

/// Hands out the request that `start` makes.
#[inline(always)]
pub(crate) fn issue(request: Out<Handle>, start: impl FnOnce() -> Result<Pending>) -> Result<()> {
    let (request, vacancy) = (request.required("request")?, REQUESTS.reserve()?);
    *request = vacancy.fill(start()?);
    Ok(())
}

/// As `started.map(put)`, which would copy the request twice, and in small pieces.
#[inline(always)]
pub(crate) fn store(started: Result<Request<()>>, put: impl FnOnce(Request<()>)) -> Result<()> {
    // SAFETY: the one thing in it is read once, and is not dropped there.
    unsafe {
        match &*ManuallyDrop::new(started) {
            Ok(request) => put(ptr::read(request)),
            Err(error) => return Err(ptr::read(error)),
        }
    }
    Ok(())
}

/// What a collective's call points to, beside its buffers.
pub(crate) struct Kept {
    _parts: [Parts; 2],
    _operator: Option<Arc<Callback>>,
}

impl Kept {
    /// # Safety
    /// As for [`Arguments::call`].
    pub(crate) unsafe fn describe(
        entry: &mut TeamEntry,
        arguments: &Arguments,
    ) -> Result<(Call, Box<Self>)> {
        let mut operator = None;
        // SAFETY: as the caller promises.
        let call = unsafe { arguments.call(entry, Reducer::any(arguments.op, &mut operator)?) }?;
        Ok((call, Box::new(Self { _parts: entry.parts.clone(), _operator: operator })))
    }
}

/// Where the engine describes a receive's message.
#[derive(Default)]
pub(crate) struct Arrival(Arc<UnsafeCell<coll::Status>>);

// SAFETY: it is never cloned. It is no box, only because moving one asserts sole access.
unsafe impl Send for Arrival {}

impl Arrival {
    pub(crate) fn place(&self) -> NonNull<coll::Status> {
        NonNull::from(&*self.0).cast()
    }

    /// # Safety
    /// Its receive must have ended.
    unsafe fn read(&self) -> coll::Status {
        // SAFETY: as the caller promises.
        unsafe { self.place().read() }
    }
}

/// `coll_status_t`.
#[repr(C)]
pub(crate) struct CStatus {
    size: usize,
    bytes: usize,
    tag: i64,
    from: c_int,
    reserved: c_int,
}

impl CStatus {
    #[inline(always)]
    pub(crate) fn new(size: usize, arrived: Option<coll::Status>) -> Self {
        let (from, tag, bytes) =
            arrived.map_or((-1, -1, 0), |it| (it.from as c_int, it.tag.into(), it.bytes));
        Self { size, bytes, tag, from, reserved: 0 }
    }
}

impl Report<CStatus> {
    #[inline(always)]
    pub(crate) fn describe(self, arrived: Option<coll::Status>) {
        self.fill(|size| CStatus::new(size, arrived));
    }
}

/// A persistent collective. Each run starts its call, which finds the schedule that was planned.
pub(crate) struct Prepared {
    team: Handle,
    call: Call,
    running: Option<Request<()>>,
    _planned: Persistent<()>,
    kept: Option<Box<Kept>>,
}

// SAFETY: the call points to what is kept, and to buffers that are tied to no thread.
unsafe impl Send for Prepared {}

impl Prepared {
    /// # Safety
    /// As for [`Arguments::call`], and the buffers must be ready whenever the result is started.
    pub(crate) unsafe fn new(team: Handle, arguments: &Arguments) -> Result<Self> {
        let mut entry = TEAMS.claim(team)?;
        // SAFETY: as the caller promises, and this keeps what the call points to.
        unsafe {
            let (call, kept) = Kept::describe(&mut entry, arguments)?;
            let _planned = entry.team.persist_raw(&call)?;
            Ok(Self { team, call, running: None, _planned, kept: Some(kept) })
        }
    }

    #[inline(always)]
    pub(crate) fn start(&mut self) -> Result<()> {
        if self.running.is_some() {
            return Err(invalid("`request` is running already"));
        }
        let Some(mut entry) = TEAMS.claim_usual(self.team) else { return self.start_any() };
        // SAFETY: as `new` was promised. There is no request to drop.
        unsafe {
            store(entry.team.start_raw(&self.call), |it| ptr::write(&mut self.running, Some(it)))
        }
    }

    #[cold]
    #[inline(never)]
    fn start_any(&mut self) -> Result<()> {
        // SAFETY: as `new` was promised.
        self.running = Some(unsafe { TEAMS.claim(self.team)?.team.start_raw(&self.call) }?);
        Ok(())
    }

    #[inline(always)]
    fn wait(&mut self) -> Result<()> {
        let Some(request) = self.running.take() else { return Ok(()) };
        // If the wait panics, the request runs on, so what it points to must stay for ever.
        let (kept, outcome) = (ManuallyDrop::new(self.kept.take()), request.wait());
        mem::forget(mem::replace(&mut self.kept, ManuallyDrop::into_inner(kept)));
        Ok(outcome?)
    }
}

/// Applies `$action` to the request within, whatever its type. An idle one gives `$idle`.
macro_rules! running {
    ($pending:expr, $request:ident => $action:expr, $idle:expr) => {
        match $pending {
            Pending::Plain($request)
            | Pending::Keeping($request, _)
            | Pending::Receive($request, _) => $action,
            Pending::Access($request) => $action,
            Pending::Persistent(prepared) => match &mut prepared.running {
                Some($request) => $action,
                None => $idle,
            },
        }
    };
}

impl Pending {
    pub(crate) fn test(&mut self) -> bool {
        running!(self, request => request.test(), true)
    }

    pub(crate) fn test_until(&mut self, deadline: Instant) -> bool {
        running!(self, request => request.test_until(deadline), true)
    }

    pub(crate) fn watch(&mut self, notifier: &Notifier) -> bool {
        running!(self, request => notifier.watch(request), true)
    }

    /// Gives `None` for a persistent collective that is idle.
    pub(crate) fn as_any(&mut self) -> Option<&mut dyn AnyRequest> {
        running!(self, request => Some(request), None)
    }

    /// Has `callback` called with the outcome. A persistent collective must not be given.
    pub(crate) fn on_end(
        self,
        callback: impl FnOnce(Result<Option<coll::Status>>) + Send + 'static,
    ) {
        fn plain<B>(outcome: Result<B, coll::Failure<B>>) -> Result<Option<coll::Status>> {
            Ok(outcome.map(|_| None)?)
        }
        match self {
            Self::Plain(request) => request.on_end(|outcome| callback(plain(outcome))),
            Self::Keeping(request, kept) => request.on_end(|outcome| {
                drop(kept);
                callback(plain(outcome));
            }),
            Self::Receive(request, arrival) => request.on_end(move |outcome| {
                // SAFETY: it has ended.
                callback(plain(outcome).map(|_| Some(unsafe { arrival.read() })));
            }),
            Self::Access(request) => request.on_end(|outcome| callback(plain(outcome))),
            Self::Persistent(_) => unreachable!("a persistent collective has no one end"),
        }
    }
}

/// Waits for a request's end. Unless it is persistent, it is freed and `handle` made null.
#[inline(always)]
pub(crate) fn conclude(
    mut pending: Claim<Pending>,
    handle: &mut Handle,
    status: Report<CStatus>,
) -> Result<()> {
    match &mut *pending {
        Pending::Persistent(prepared) => prepared.wait()?,
        Pending::Plain(request) => {
            *handle = Handle::NULL;
            // SAFETY: the slot is then given up without dropping it. So only this much is copied.
            let request = unsafe { ptr::read(request) };
            pending.forget();
            request.wait()?;
        }
        _ => {
            *handle = Handle::NULL;
            return wait(pending).map(|arrived| status.describe(arrived));
        }
    }
    status.describe(None);
    Ok(())
}

/// If a wait panics, the request runs on, so what it points to must stay for ever.
fn keeping<T>(kept: T, request: Request<()>) -> Result<T> {
    let (kept, outcome) = (ManuallyDrop::new(kept), request.wait());
    let kept = ManuallyDrop::into_inner(kept);
    Ok(outcome.map(|()| kept)?)
}

fn await_arrival((request, arrival): (Request<()>, Arrival)) -> Result<coll::Status> {
    // SAFETY: it has ended.
    keeping(arrival, request).map(|arrival| unsafe { arrival.read() })
}

#[inline(never)]
fn wait(pending: Claim<Pending>) -> Result<Option<coll::Status>> {
    match pending.remove() {
        Pending::Keeping(request, kept) => keeping(kept, request).map(|_| None),
        Pending::Receive(request, arrival) => await_arrival((request, arrival)).map(Some),
        Pending::Access(request) => Ok(request.wait().map(|_| None)?),
        Pending::Plain(_) | Pending::Persistent(_) => unreachable!("`conclude` waits for these"),
    }
}
