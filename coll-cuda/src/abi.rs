//! The types, constants and functions of the driver's C interface that coll uses, on 64-bit systems.
//!
//! Each is named as in `cuda.h`, less its prefix. `tests/check-header` checks them against that file.

#![expect(missing_docs, reason = "NVIDIA's manual describes each")]

pub use std::ffi::{c_char, c_int, c_uint, c_void};

pub type Status = c_int;
pub type DevicePtr = u64;

/// The driver's handles are pointers that only it follows.
pub type Context = usize;
pub type Stream = usize;
pub type Event = usize;

pub const SUCCESS: Status = 0;
pub const ERROR_INVALID_VALUE: Status = 1;
pub const ERROR_OUT_OF_MEMORY: Status = 2;
pub const ERROR_NOT_INITIALIZED: Status = 3;
pub const ERROR_INVALID_DEVICE: Status = 101;
pub const ERROR_INVALID_CONTEXT: Status = 201;
pub const ERROR_INVALID_HANDLE: Status = 400;
pub const ERROR_NOT_READY: Status = 600;
pub const ERROR_ILLEGAL_ADDRESS: Status = 700;

pub const POINTER_ATTRIBUTE_CONTEXT: c_uint = 1;
pub const POINTER_ATTRIBUTE_MEMORY_TYPE: c_uint = 2;
pub const POINTER_ATTRIBUTE_DEVICE_ORDINAL: c_uint = 9;
pub const MEMORYTYPE_HOST: c_uint = 1;
pub const MEMORYTYPE_DEVICE: c_uint = 2;
pub const MEMORYTYPE_UNIFIED: c_uint = 4;
pub const MEMHOSTALLOC_PORTABLE: c_uint = 1;
pub const MEMHOSTALLOC_DEVICEMAP: c_uint = 2;
pub const STREAM_NON_BLOCKING: c_uint = 1;
pub const STREAM_WAIT_VALUE_AND: c_uint = 2;
pub const EVENT_DISABLE_TIMING: c_uint = 2;
pub const IPC_MEM_LAZY_ENABLE_PEER_ACCESS: c_uint = 1;

#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct IpcMemHandle(pub [u8; 64]);

/// The members of `CUDA_MEMCPY2D` for its source, or for its destination.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct End2D {
    pub x: usize,
    pub y: usize,
    pub memory_type: c_uint,
    pub host: usize,
    pub device: DevicePtr,
    pub array: usize,
    pub pitch: usize,
}

#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct Memcpy2D {
    pub from: End2D,
    pub into: End2D,
    pub width: usize,
    pub height: usize,
}

/// Gives a macro the list of the driver's functions, by the names that the library exports. Those
/// without a suffix for per-thread streams take stream 0 for the legacy default stream.
#[macro_export]
macro_rules! with_functions {
    ($then:ident) => {
        $then! {
            cuGetErrorName(status: Status, name: *mut *const c_char);
            cuInit(flags: c_uint);
            cuDeviceGetCount(count: *mut c_int);
            cuDeviceGet(device: *mut c_int, ordinal: c_int);
            cuDeviceGetName(name: *mut c_char, len: c_int, device: c_int);
            cuDeviceTotalMem_v2(bytes: *mut usize, device: c_int);
            cuDevicePrimaryCtxRetain(context: *mut Context, device: c_int);
            cuCtxPushCurrent_v2(context: Context);
            cuCtxPopCurrent_v2(context: *mut Context);
            cuPointerGetAttributes(count: c_uint, which: *mut c_uint, data: *mut *mut c_void, address: DevicePtr);
            cuMemAlloc_v2(address: *mut DevicePtr, bytes: usize);
            cuMemFree_v2(address: DevicePtr);
            cuMemGetAddressRange_v2(base: *mut DevicePtr, bytes: *mut usize, address: DevicePtr);
            cuMemHostAlloc(address: *mut *mut c_void, bytes: usize, flags: c_uint);
            cuMemcpyAsync(into: DevicePtr, from: DevicePtr, bytes: usize, stream: Stream);
            cuMemcpy2DAsync_v2(copy: *const Memcpy2D, stream: Stream);
            cuStreamCreate(stream: *mut Stream, flags: c_uint);
            cuStreamGetCtx(stream: Stream, context: *mut Context);
            cuStreamIsCapturing(stream: Stream, status: *mut c_uint);
            cuStreamQuery(stream: Stream);
            cuStreamSynchronize(stream: Stream);
            cuStreamWriteValue64_v2(stream: Stream, address: DevicePtr, value: u64, flags: c_uint);
            cuStreamWaitValue64_v2(stream: Stream, address: DevicePtr, value: u64, flags: c_uint);
            cuEventCreate(event: *mut Event, flags: c_uint);
            cuEventRecord(event: Event, stream: Stream);
            cuEventQuery(event: Event);
            cuEventSynchronize(event: Event);
            cuIpcGetMemHandle(handle: *mut IpcMemHandle, base: DevicePtr);
            cuIpcOpenMemHandle_v2(base: *mut DevicePtr, handle: IpcMemHandle, flags: c_uint);
            cuIpcCloseMemHandle(base: DevicePtr);
        }
    };
}

/// With unified addressing, the driver takes the host's addresses and a device's alike.
pub fn unified<T>(address: *const T) -> DevicePtr {
    address.expose_provenance() as DevicePtr
}

pub fn pointer(address: DevicePtr) -> *mut u8 {
    std::ptr::with_exposed_provenance_mut(address as usize)
}
