//! A safe face on the PMIx library, which is loaded at run time.

use std::ffi::{CStr, CString, c_void};
use std::mem::ManuallyDrop;
use std::sync::mpsc::{self, Receiver, Sender};
use std::{ptr, slice};

use libloading::os::unix::{Library, RTLD_GLOBAL, RTLD_NOW};

use super::abi::{self, Bytes, Data, Info, Process, SUCCESS, Status, Value};

/// An error is a sentence that names the call.
type Result<T> = std::result::Result<T, String>;

pub(super) struct Client {
    me: Process,
    init: abi::Init,
    finalize: abi::Finalize,
    put: abi::Put,
    commit: abi::Commit,
    start_fence: abi::StartFence,
    get: abi::Get,
    start_get: abi::StartGet,
    error_string: abi::ErrorString,
}

/// What a key holds, of the kinds that coll reads.
pub(super) enum Item {
    Number(u32),
    Bytes(Vec<u8>),
    Other,
}

impl Client {
    pub(super) fn load(path: &str) -> Result<Self> {
        let load = || {
            // SAFETY: the path names a PMIx library, whose functions have these types. It has a
            // thread of its own, so it is never unloaded. Its plug-ins need its symbols to be global.
            unsafe {
                let library = ManuallyDrop::new(Library::open(Some(path), RTLD_NOW | RTLD_GLOBAL)?);
                Ok(Self {
                    me: Process { namespace: [0; 256], rank: 0 },
                    init: *library.get(b"PMIx_Init\0")?,
                    finalize: *library.get(b"PMIx_Finalize\0")?,
                    put: *library.get(b"PMIx_Put\0")?,
                    commit: *library.get(b"PMIx_Commit\0")?,
                    start_fence: *library.get(b"PMIx_Fence_nb\0")?,
                    get: *library.get(b"PMIx_Get\0")?,
                    start_get: *library.get(b"PMIx_Get_nb\0")?,
                    error_string: *library.get(b"PMIx_Error_string\0")?,
                })
            }
        };
        load().map_err(|error: libloading::Error| error.to_string())
    }

    /// Connects to the launcher, and returns this process's rank. The library counts these calls,
    /// so an MPI library in the same process may use it too.
    pub(super) fn init(&mut self) -> Result<u32> {
        // SAFETY: it fills in `me`.
        let status = unsafe { (self.init)(&raw mut self.me, ptr::null(), 0) };
        self.check("PMIx_Init", status).map(|()| self.me.rank)
    }

    pub(super) fn finalize(&self) {
        // SAFETY: the list of options is empty.
        unsafe { (self.finalize)(ptr::null(), 0) };
    }

    pub(super) fn publish(&self, key: &CStr, bytes: &[u8]) -> Result<()> {
        let bytes = Bytes { start: bytes.as_ptr().cast_mut(), length: bytes.len() };
        let mut value = Value { kind: abi::BYTES, data: Data { bytes } };
        // SAFETY: it only reads the key and the value, and has copied them when it returns.
        let status = unsafe { (self.put)(abi::GLOBAL_SCOPE, key.as_ptr(), &raw mut value) };
        self.check("PMIx_Put", status)?;
        // SAFETY: it takes no arguments.
        self.check("PMIx_Commit", unsafe { (self.commit)() })
    }

    /// Starts a barrier of the whole job that also brings in what all have published.
    pub(super) fn start_fence(&self) -> Receiver<Status> {
        static COLLECT: Info = Info::switch_on(c"pmix.collect");
        self.start(abi::ALL_RANKS, c"", |all, _, call| {
            // SAFETY: `start` keeps the arguments until the callback, and the option is static.
            unsafe { (self.start_fence)(all, 1, &raw const COLLECT, 1, end_call, call) }
        })
    }

    /// Asks for a key of `rank`. Success comes once that rank has published it.
    pub(super) fn start_probe(&self, rank: u32, key: &CStr) -> Receiver<Status> {
        extern "C" fn got(status: Status, _: *mut Value, call: *mut c_void) {
            end_call(status, call);
        }
        self.start(rank, key, |process, key, call| {
            // SAFETY: `start` keeps the arguments until the callback.
            unsafe { (self.start_get)(process, key, ptr::null(), 0, got, call) }
        })
    }

    fn start(
        &self,
        rank: u32,
        key: &CStr,
        begin: impl FnOnce(*const Process, *const libc::c_char, *mut c_void) -> Status,
    ) -> Receiver<Status> {
        let (done, outcome) = mpsc::channel();
        let call = Call { process: Process { rank, ..self.me }, key: key.into(), done };
        let call = Box::into_raw(Box::new(call));
        // SAFETY: the box was just made.
        let (process, key) = unsafe { (&raw const (*call).process, (*call).key.as_ptr()) };
        match begin(process, key, call.cast()) {
            SUCCESS => {}
            abi::DONE_ALREADY => end_call(SUCCESS, call.cast()),
            refusal => end_call(refusal, call.cast()),
        }
        outcome
    }

    pub(super) fn get(&self, rank: u32, key: &CStr) -> Result<Item> {
        let (process, mut value) = (Process { rank, ..self.me }, ptr::null_mut());
        // SAFETY: it reads the process and the key, and writes one pointer.
        let status =
            unsafe { (self.get)(&raw const process, key.as_ptr(), ptr::null(), 0, &raw mut value) };
        self.check("PMIx_Get", status)?;
        // SAFETY: the value is ours, its kind says which member holds, and it and its bytes came
        // from `malloc`.
        unsafe {
            let item = match value.as_ref().map(|value| (value.kind, &value.data)) {
                Some((abi::UINT32, data)) => Item::Number(data.uint32),
                Some((abi::BYTES, data)) if !data.bytes.start.is_null() => {
                    let copy = slice::from_raw_parts(data.bytes.start, data.bytes.length).to_vec();
                    libc::free(data.bytes.start.cast());
                    Item::Bytes(copy)
                }
                _ => Item::Other,
            };
            libc::free(value.cast());
            Ok(item)
        }
    }

    pub(super) fn check(&self, call: &str, status: Status) -> Result<()> {
        if status == SUCCESS {
            return Ok(());
        }
        // SAFETY: it returns a static string for any number.
        let name = unsafe { CStr::from_ptr((self.error_string)(status)) };
        Err(format!("{call} failed with {} ({status})", name.to_string_lossy()))
    }
}

/// What a call needs until its callback, which may come after its caller has given up.
struct Call {
    process: Process,
    key: CString,
    done: Sender<Status>,
}

extern "C" fn end_call(status: Status, call: *mut c_void) {
    // SAFETY: `Client::start` leaked this box, and each call ends once.
    let call = unsafe { Box::from_raw(call.cast::<Call>()) };
    let _ = call.done.send(status);
}
