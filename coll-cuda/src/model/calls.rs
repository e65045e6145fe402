//! The driver's functions, on the model.

use std::cell::{Cell, RefCell};
use std::sync::atomic::AtomicU64;

use super::memory::CAPACITY;
use super::streams::{FIRST, Mark, Work};
use super::{Fault, Model, State};
use crate::Driver;
use crate::abi::*;

const DEVICES: c_int = 2;
/// The primary context of device 0. That of each further device is one more.
const PRIMARY: Context = 0x100;

thread_local! {
    static CURRENT: RefCell<Vec<Context>> = const { RefCell::new(Vec::new()) };
    /// This thread has started a copy that fails, and has yet to record an event or wait. A real
    /// context would be lost for good, but tests share this one.
    static HAS_FAILED: Cell<bool> = const { Cell::new(false) };
}

type Outcome<T = ()> = Result<T, Status>;

fn status(outcome: Outcome) -> Status {
    outcome.err().unwrap_or(SUCCESS)
}

fn demand(holds: bool, otherwise: Status) -> Outcome {
    if holds { Ok(()) } else { Err(otherwise) }
}

fn current() -> Outcome<Context> {
    CURRENT.with_borrow(|stack| stack.last().copied()).ok_or(ERROR_INVALID_CONTEXT)
}

/// Writes what a call gives, if it has succeeded.
///
/// # Safety
/// The place must be writable.
unsafe fn give<T>(place: *mut T, outcome: Outcome<T>) -> Status {
    // SAFETY: as the caller promises.
    status(outcome.map(|value| unsafe { place.write(value) }))
}

impl Model {
    fn ready<T>(&self, call: impl FnOnce(&mut State) -> Outcome<T>) -> Outcome<T> {
        let mut state = self.state.lock();
        demand(state.is_initialised, ERROR_NOT_INITIALIZED)?;
        call(&mut state)
    }

    fn in_context<T>(&self, call: impl FnOnce(&mut State, Context) -> Outcome<T>) -> Outcome<T> {
        self.ready(|state| {
            let context = current()?;
            demand(!state.streams.lost.contains(&context), ERROR_ILLEGAL_ADDRESS)?;
            call(state, context)
        })
    }

    fn of_device<T>(&self, device: c_int, value: T) -> Outcome<T> {
        self.ready(|_| demand((0..DEVICES).contains(&device), ERROR_INVALID_DEVICE).map(|()| value))
    }

    fn stream(&self, stream: Stream) -> Outcome<usize> {
        self.in_context(|state, context| state.streams.find(stream, context))
    }

    fn event(&self, event: Event) -> Outcome<(usize, Mark)> {
        self.in_context(|state, context| {
            let nth = event.wrapping_sub(FIRST);
            let mark = state.streams.events.get(nth).filter(|mark| mark.context == context);
            Ok((nth, *mark.ok_or(ERROR_INVALID_HANDLE)?))
        })
    }

    fn drain(&self, stream: usize) {
        let until = self.state.lock().streams.all[stream].enqueued();
        self.wait_for(stream, until);
    }

    /// Waits until a stream has done so much work.
    fn wait_for(&self, stream: usize, until: usize) {
        self.state.lock().counters.waits += 1;
        self.wait(|state| state.streams.all[stream].run(until, u64::MAX));
    }

    fn copy(&self, Memcpy2D { from, into, width, height }: Memcpy2D, stream: Stream) -> Outcome {
        let stream = self.stream(stream)?;
        let is_pageable = self.ready(|State { memory, streams, counters, .. }| {
            let mut end = |it: End2D| {
                demand(it.pitch >= width && it.pitch <= i32::MAX as usize, ERROR_INVALID_VALUE)?;
                let reach = (height - 1) * it.pitch + width;
                memory.end(it.device, it.pitch, reach).ok_or(ERROR_INVALID_VALUE)
            };
            let ends = [end(from)?, end(into)?];
            // The manual allows this for pitches that the driver has not chosen.
            let is_within_devices = ends.iter().all(|end| end.contents.is_some());
            demand(height == 1 || !is_within_devices, ERROR_INVALID_VALUE)?;
            let fault = ends[0].fault.or(ends[1].fault);
            demand(fault != Some(Fault::Refused), ERROR_ILLEGAL_ADDRESS)?;
            HAS_FAILED.set(HAS_FAILED.get() || fault.is_some());
            let is_pageable = ends.iter().any(|end| end.is_pageable);
            counters.copies += 1;
            counters.copied += width * height;
            counters.pageable += if is_pageable { width * height } else { 0 };
            let reads_pageable = ends[0].is_pageable;
            streams.push(stream, Work::Copy { ends, width, height });
            Ok(reads_pageable)
        })?;
        // A pageable source is the caller's again when the call returns.
        if is_pageable {
            self.drain(stream);
        }
        Ok(())
    }

    fn on_word(
        &self,
        (stream, address): (Stream, DevicePtr),
        work: impl FnOnce(&'static AtomicU64) -> Work,
    ) -> Outcome {
        let stream = self.stream(stream)?;
        self.run_in_background();
        self.ready(|state| {
            let is_word = address.is_multiple_of(8) && state.memory.pinned_at(address).is_some();
            demand(is_word, ERROR_INVALID_VALUE)?;
            // SAFETY: it lies aligned in pinned memory, which is never freed.
            state
                .streams
                .push(stream, work(unsafe { AtomicU64::from_ptr(pointer(address).cast()) }));
            Ok(())
        })
    }
}

#[expect(unsafe_op_in_unsafe_fn, reason = "each function writes only where its caller says it may")]
impl Driver for Model {
    unsafe fn cuGetErrorName(&self, status: Status, name: *mut *const c_char) -> Status {
        let known = match status {
            ERROR_INVALID_VALUE => Ok(c"CUDA_ERROR_INVALID_VALUE"),
            ERROR_OUT_OF_MEMORY => Ok(c"CUDA_ERROR_OUT_OF_MEMORY"),
            ERROR_INVALID_CONTEXT => Ok(c"CUDA_ERROR_INVALID_CONTEXT"),
            ERROR_INVALID_HANDLE => Ok(c"CUDA_ERROR_INVALID_HANDLE"),
            ERROR_ILLEGAL_ADDRESS => Ok(c"CUDA_ERROR_ILLEGAL_ADDRESS"),
            _ => Err(ERROR_INVALID_VALUE),
        };
        give(name, known.map(|name| name.as_ptr()))
    }

    unsafe fn cuInit(&self, flags: c_uint) -> Status {
        self.state.lock().is_initialised |= flags == 0;
        status(demand(flags == 0, ERROR_INVALID_VALUE))
    }

    unsafe fn cuDeviceGetCount(&self, count: *mut c_int) -> Status {
        give(count, self.of_device(0, DEVICES))
    }

    unsafe fn cuDeviceGet(&self, device: *mut c_int, ordinal: c_int) -> Status {
        give(device, self.of_device(ordinal, ordinal))
    }

    unsafe fn cuDeviceGetName(&self, name: *mut c_char, len: c_int, device: c_int) -> Status {
        const NAME: [u8; 15] = *b"Model of a GPU\0";
        let fits = demand(len >= NAME.len() as c_int, ERROR_INVALID_VALUE);
        give(name.cast(), fits.and(self.of_device(device, NAME)))
    }

    unsafe fn cuDeviceTotalMem_v2(&self, bytes: *mut usize, device: c_int) -> Status {
        give(bytes, self.of_device(device, CAPACITY))
    }

    unsafe fn cuDevicePrimaryCtxRetain(&self, context: *mut Context, device: c_int) -> Status {
        give(context, self.of_device(device, PRIMARY.wrapping_add(device as usize)))
    }

    unsafe fn cuCtxPushCurrent_v2(&self, context: Context) -> Status {
        let exists = (PRIMARY..PRIMARY + DEVICES as usize).contains(&context);
        let known = self.ready(|_| demand(exists, ERROR_INVALID_CONTEXT));
        status(known.map(|()| CURRENT.with_borrow_mut(|stack| stack.push(context))))
    }

    unsafe fn cuCtxPopCurrent_v2(&self, context: *mut Context) -> Status {
        give(context, CURRENT.with_borrow_mut(Vec::pop).ok_or(ERROR_INVALID_CONTEXT))
    }

    unsafe fn cuPointerGetAttributes(
        &self,
        count: c_uint,
        which: *mut c_uint,
        data: *mut *mut c_void,
        address: DevicePtr,
    ) -> Status {
        status(self.ready(|State { memory, .. }| {
            let pinned = memory.pinned_at(address).map(|it| (MEMORYTYPE_HOST, it.1, it.1));
            let device = memory.at(address).map(|it| match it.is_pooled {
                true => (MEMORYTYPE_HOST, 0, it.context),
                false => (MEMORYTYPE_DEVICE, it.context, it.context),
            });
            let (kind, context, owner) = device.or(pinned).unwrap_or((0, 0, PRIMARY));
            for (which, place) in (0..count as usize).map(|it| (*which.add(it), *data.add(it))) {
                match which {
                    POINTER_ATTRIBUTE_MEMORY_TYPE => *place.cast() = kind,
                    POINTER_ATTRIBUTE_CONTEXT => *place.cast() = context,
                    POINTER_ATTRIBUTE_DEVICE_ORDINAL => *place.cast() = (owner - PRIMARY) as c_int,
                    _ => return Err(ERROR_INVALID_VALUE),
                }
            }
            Ok(())
        }))
    }

    unsafe fn cuMemAlloc_v2(&self, address: *mut DevicePtr, bytes: usize) -> Status {
        let allocate = |state: &mut State, context| {
            demand(bytes > 0, ERROR_INVALID_VALUE)?;
            demand(bytes <= CAPACITY, ERROR_OUT_OF_MEMORY)?;
            state.memory.allocate(bytes, context).map_err(|_| ERROR_OUT_OF_MEMORY)
        };
        give(address, self.in_context(allocate))
    }

    unsafe fn cuMemFree_v2(&self, address: DevicePtr) -> Status {
        status(self.in_context(|it, _| demand(it.memory.free(address, false), ERROR_INVALID_VALUE)))
    }

    unsafe fn cuMemGetAddressRange_v2(
        &self,
        base: *mut DevicePtr,
        bytes: *mut usize,
        address: DevicePtr,
    ) -> Status {
        status(self.in_context(|state, _| {
            let addresses = &state.memory.at(address).ok_or(ERROR_INVALID_VALUE)?.addresses.0;
            (*base, *bytes) = (addresses.start as DevicePtr, addresses.len());
            Ok(())
        }))
    }

    unsafe fn cuMemHostAlloc(&self, address: *mut *mut c_void, bytes: usize, _: c_uint) -> Status {
        let pin = |state: &mut State, context| {
            state.counters.pinned += bytes;
            state.memory.pin(bytes, context).map_err(|_| ERROR_OUT_OF_MEMORY)
        };
        give(address.cast(), self.in_context(pin))
    }

    unsafe fn cuMemcpyAsync(
        &self,
        into: DevicePtr,
        from: DevicePtr,
        bytes: usize,
        stream: Stream,
    ) -> Status {
        let [from, into] =
            [from, into].map(|device| End2D { device, pitch: bytes, ..End2D::default() });
        status(self.copy(Memcpy2D { from, into, width: bytes, height: 1 }, stream))
    }

    unsafe fn cuMemcpy2DAsync_v2(&self, copy: *const Memcpy2D, stream: Stream) -> Status {
        let is_modelled = |it: End2D| (it.memory_type, it.x, it.y) == (MEMORYTYPE_UNIFIED, 0, 0);
        assert!(is_modelled((*copy).from) && is_modelled((*copy).into), "{:?}", *copy);
        status(self.copy(*copy, stream))
    }

    unsafe fn cuStreamCreate(&self, stream: *mut Stream, flags: c_uint) -> Status {
        assert_eq!(flags, STREAM_NON_BLOCKING, "the stream would wait for the default stream");
        give(stream, self.in_context(|state, context| Ok(state.streams.create(context))))
    }

    unsafe fn cuStreamGetCtx(&self, stream: Stream, context: *mut Context) -> Status {
        let find = |state: &mut State| match stream.checked_sub(FIRST) {
            None => current(),
            Some(nth) => Ok(state.streams.all.get(nth).expect("a stream that exists").context),
        };
        give(context, self.ready(find))
    }

    unsafe fn cuStreamIsCapturing(&self, stream: Stream, status: *mut c_uint) -> Status {
        let ask = |nth: usize| self.state.lock().streams.all[nth].is_capturing.into();
        give(status, self.stream(stream).map(ask))
    }

    unsafe fn cuStreamQuery(&self, stream: Stream) -> Status {
        status(self.stream(stream).and_then(|nth| {
            let streams = &mut self.state.lock().streams;
            let queue = &mut streams.all[nth];
            demand(queue.run(queue.enqueued(), streams.now), ERROR_NOT_READY)
        }))
    }

    unsafe fn cuStreamSynchronize(&self, stream: Stream) -> Status {
        let drained = self.stream(stream).map(|stream| self.drain(stream));
        status(drained.and(demand(!HAS_FAILED.take(), ERROR_ILLEGAL_ADDRESS)))
    }

    unsafe fn cuStreamWriteValue64_v2(
        &self,
        stream: Stream,
        address: DevicePtr,
        value: u64,
        flags: c_uint,
    ) -> Status {
        assert_eq!(flags, 0, "a write without its fence is not modelled");
        status(self.on_word((stream, address), |word| Work::Write(word, value)))
    }

    unsafe fn cuStreamWaitValue64_v2(
        &self,
        stream: Stream,
        address: DevicePtr,
        value: u64,
        flags: c_uint,
    ) -> Status {
        assert_eq!(flags, STREAM_WAIT_VALUE_AND, "no other condition is modelled");
        status(self.on_word((stream, address), |word| Work::Await(word, value)))
    }

    unsafe fn cuEventCreate(&self, event: *mut Event, _: c_uint) -> Status {
        let create = |state: &mut State, context| {
            state.streams.events.push(Mark { context, ..Mark::default() });
            Ok(FIRST + state.streams.events.len() - 1)
        };
        give(event, self.in_context(create))
    }

    unsafe fn cuEventRecord(&self, event: Event, stream: Stream) -> Status {
        status(self.event(event).and_then(|(nth, Mark { context, .. })| {
            let (stream, has_failed) = (self.stream(stream)?, HAS_FAILED.take());
            let streams = &mut self.state.lock().streams;
            let place = Some((stream, streams.all[stream].enqueued()));
            streams.events[nth] = Mark { context, place, has_been_queried: false, has_failed };
            Ok(())
        }))
    }

    unsafe fn cuEventQuery(&self, event: Event) -> Status {
        status(self.event(event).and_then(|(nth, mark)| {
            demand(self.state.lock().streams.query(nth), ERROR_NOT_READY)?;
            demand(!mark.has_failed, ERROR_ILLEGAL_ADDRESS)
        }))
    }

    unsafe fn cuEventSynchronize(&self, event: Event) -> Status {
        status(self.event(event).and_then(|(_, mark)| {
            if let Some((stream, until)) = mark.place {
                self.wait_for(stream, until);
            }
            demand(!mark.has_failed, ERROR_ILLEGAL_ADDRESS)
        }))
    }

    unsafe fn cuIpcGetMemHandle(&self, handle: *mut IpcMemHandle, base: DevicePtr) -> Status {
        let export = |state: &mut State, _| {
            let it = state.memory.at(base).filter(|it| it.addresses.0.start as DevicePtr == base);
            let it = it.filter(|it| !it.is_pooled && !it.is_imported).ok_or(ERROR_INVALID_VALUE)?;
            it.export().map_err(|_| ERROR_OUT_OF_MEMORY)
        };
        give(handle, self.in_context(export))
    }

    unsafe fn cuIpcOpenMemHandle_v2(
        &self,
        base: *mut DevicePtr,
        handle: IpcMemHandle,
        flags: c_uint,
    ) -> Status {
        let import = |state: &mut State, context| {
            demand(flags == IPC_MEM_LAZY_ENABLE_PEER_ACCESS, ERROR_INVALID_VALUE)?;
            state.memory.import(handle, context).map_err(|_| ERROR_INVALID_HANDLE)
        };
        give(base, self.in_context(import))
    }

    unsafe fn cuIpcCloseMemHandle(&self, base: DevicePtr) -> Status {
        status(self.in_context(|it, _| demand(it.memory.free(base, true), ERROR_INVALID_VALUE)))
    }
}
