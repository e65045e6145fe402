//! Windows: making them, gets and puts, and their completion.

use std::ffi::c_int;

use coll::cuda::Span;
use coll::{Access, Request, Result, Team, Window};

use crate::arguments::{Array, Out, natural};
use crate::handles::{Handle, Kind, Object, Table};
use crate::pending::{Pending, issue};
use crate::result::{Code, guard};
use crate::teams::TEAMS;

impl Object for Window<u8> {
    const KIND: Kind = Kind::Window;
    const NAME: &str = "window";
}

static WINDOWS: Table<Window<u8>> = Table::new();

/// The body of a function that uses a window.
#[inline(always)]
pub(crate) fn with_window(
    window: Handle,
    body: impl FnOnce(&mut Window<u8>) -> Result<()>,
) -> Code {
    guard(
        #[inline(always)]
        || body(&mut *WINDOWS.claim(window)?),
    )
}

fn make(
    team: Handle,
    window: Out<Handle>,
    open: impl FnOnce(&mut Team) -> Result<Window<u8>>,
) -> Code {
    guard(|| {
        let (window, vacancy) = (window.required("window")?, WINDOWS.reserve()?);
        *window = vacancy.fill(open(&mut TEAMS.claim(team)?.team)?);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn coll_window_allocate(
    team: Handle,
    bytes: usize,
    memory: Out<*mut u8>,
    window: Out<Handle>,
) -> Code {
    make(team, window, |team| {
        let mut window = team.window(bytes)?;
        memory.offer(window.address_of(team.rank())?.unwrap_or_default());
        Ok(window)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn coll_window_create(
    team: Handle,
    memory: Array<u8>,
    bytes: usize,
    window: Out<Handle>,
) -> Code {
    // SAFETY: the header has the caller promise that the memory outlives the window.
    make(team, window, |team| unsafe { team.window_raw(memory.start(bytes, "memory")?, bytes) })
}

#[unsafe(no_mangle)]
extern "C" fn coll_window_query(
    window: Handle,
    rank: c_int,
    memory: Out<*mut u8>,
    bytes: Out<usize>,
) -> Code {
    with_window(window, |window| {
        let rank = natural(rank, "rank")?;
        memory.offer(window.address_of(rank)?.unwrap_or_default());
        bytes.offer(window.len_of(rank).unwrap_or(0));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn coll_window_free(window: Handle) -> Code {
    guard(|| WINDOWS.claim(window)?.remove().free())
}

#[unsafe(no_mangle)]
extern "C" fn coll_window_drop(window: Handle) -> Code {
    guard(|| WINDOWS.claim(window).map(|window| drop(window.remove())))
}

/// An access's three steps: its buffer, its description, and for one that is started, its request.
macro_rules! accesses {
    ($($run:ident $start:ident: $describe:ident;)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $run(
            window: Handle, buffer: Array<u8>, bytes: usize, target: c_int, offset: usize,
        ) -> Code {
            with_window(window, |window| {
                // SAFETY: as the header has the caller promise.
                let buffer = unsafe { Span::new(buffer.start(bytes, "buffer")?, bytes) };
                window.run(Access::$describe(buffer, natural(target, "target")?).at(offset))
            })
        }

        #[unsafe(no_mangle)]
        unsafe extern "C" fn $start(
            window: Handle, buffer: Array<u8>, bytes: usize, target: c_int, offset: usize,
            request: Out<Handle>,
        ) -> Code {
            start(request, || {
                // SAFETY: the header has the caller promise the buffer until the access has ended.
                let buffer = unsafe { Span::new(buffer.start(bytes, "buffer")?, bytes) };
                let access = Access::$describe(buffer, natural(target, "target")?).at(offset);
                Ok(WINDOWS.claim(window)?.start(access)?)
            })
        }
    )*};
}

accesses! {
    coll_get coll_iget: get;
    coll_put coll_iput: put;
    coll_put_signal coll_iput_signal: put_signal;
}

/// Without a place for its request, an access runs on, and a flush waits for it.
fn start(request: Out<Handle>, begin: impl FnOnce() -> Result<Request<Span<u8>>>) -> Code {
    if request.is_null() {
        guard(|| begin().map(drop))
    } else {
        guard(|| issue(request, || begin().map(Pending::Access)))
    }
}

#[unsafe(no_mangle)]
extern "C" fn coll_wait_signal(window: Handle, from: c_int) -> Code {
    with_window(window, |window| window.wait_signal(natural(from, "from")?))
}

#[unsafe(no_mangle)]
extern "C" fn coll_flush(window: Handle) -> Code {
    with_window(window, Window::flush)
}

#[unsafe(no_mangle)]
extern "C" fn coll_flush_target(window: Handle, target: c_int) -> Code {
    with_window(window, |window| window.flush_target(natural(target, "target")?))
}

#[unsafe(no_mangle)]
extern "C" fn coll_fence(window: Handle) -> Code {
    with_window(window, Window::fence)
}
