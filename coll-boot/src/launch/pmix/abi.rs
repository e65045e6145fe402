//! The part of PMIx's binary interface that coll calls, which versions 2 to 6 share.

use std::ffi::{CStr, c_char, c_int, c_void};

pub(super) type Status = c_int;
pub(super) const SUCCESS: Status = 0;
/// A call that takes a callback has finished at once, and will not call it.
pub(super) const DONE_ALREADY: Status = -157;

pub(super) const ALL_RANKS: u32 = u32::MAX - 1;
pub(super) const GLOBAL_SCOPE: u8 = 3;

pub(super) const BOOL: u16 = 1;
pub(super) const UINT32: u16 = 14;
pub(super) const BYTES: u16 = 27;

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Process {
    pub(super) namespace: [u8; 256],
    pub(super) rank: u32,
}

#[repr(C)]
pub(super) struct Value {
    pub(super) kind: u16,
    pub(super) data: Data,
}

#[repr(C)]
pub(super) union Data {
    pub(super) flag: bool,
    pub(super) uint32: u32,
    pub(super) bytes: Bytes,
    /// Stand for the members that decide the union's size and alignment.
    _largest: [usize; 3],
    _time: libc::timeval,
    _double: f64,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Bytes {
    pub(super) start: *mut u8,
    pub(super) length: usize,
}

#[repr(C)]
pub(super) struct Info {
    key: [u8; 512],
    flags: u32,
    value: Value,
}

// SAFETY: an `Info` only ever holds a flag, and no pointer.
unsafe impl Sync for Info {}

impl Info {
    pub(super) const fn switch_on(name: &CStr) -> Self {
        let (mut key, name) = ([0; 512], name.to_bytes());
        key.split_at_mut(name.len()).0.copy_from_slice(name);
        Self { key, flags: 0, value: Value { kind: BOOL, data: Data { flag: true } } }
    }
}

pub(super) type Fenced = extern "C" fn(Status, *mut c_void);
pub(super) type Got = extern "C" fn(Status, *mut Value, *mut c_void);

pub(super) type Init = unsafe extern "C" fn(*mut Process, *const Info, usize) -> Status;
pub(super) type Finalize = unsafe extern "C" fn(*const Info, usize) -> Status;
pub(super) type Put = unsafe extern "C" fn(u8, *const c_char, *mut Value) -> Status;
pub(super) type Commit = unsafe extern "C" fn() -> Status;
pub(super) type StartFence =
    unsafe extern "C" fn(*const Process, usize, *const Info, usize, Fenced, *mut c_void) -> Status;
pub(super) type Get = unsafe extern "C" fn(
    *const Process,
    *const c_char,
    *const Info,
    usize,
    *mut *mut Value,
) -> Status;
pub(super) type StartGet = unsafe extern "C" fn(
    *const Process,
    *const c_char,
    *const Info,
    usize,
    Got,
    *mut c_void,
) -> Status;
pub(super) type ErrorString = unsafe extern "C" fn(Status) -> *const c_char;
