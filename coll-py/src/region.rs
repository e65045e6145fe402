//! The memory of an argument, which stays in place for as long as a call may use it.

use std::ffi::{CStr, c_int};
use std::ptr::{self, NonNull};

use coll::cuda::{self, Stream};
use coll::raw::Datatype;
use pyo3::ffi;
use pyo3::prelude::*;

use crate::device::DeviceArray;
use crate::error::{exception, invalid};

/// Bytes by their address, for a tensor, which has no buffer protocol. Whoever makes one vouches
/// that they are writable for as long as `owner` lives.
#[pyclass(frozen, module = "coll._native")]
pub(crate) struct Memory {
    address: usize,
    bytes: usize,
    _owner: Py<PyAny>,
}

#[pymethods]
impl Memory {
    #[new]
    fn new(address: usize, bytes: usize, owner: Py<PyAny>) -> PyResult<Self> {
        if address == 0 && bytes > 0 {
            return Err(invalid(format!("a tensor of {bytes} bytes has no storage")));
        }
        Ok(Self { address, bytes, _owner: owner })
    }
}

/// Contiguous bytes, with what keeps them in place. Even if it is empty, its start is not null.
pub(crate) struct Region {
    pub(crate) start: *mut u8,
    pub(crate) bytes: usize,
    owner: Owner,
}

enum Owner {
    View(View),
    Device(Box<DeviceArray>),
    Memory { _kept: Py<Memory> },
    Copy { _kept: Vec<u8> },
}

// SAFETY: the bytes belong to no thread, and a view is released under the global lock.
unsafe impl Send for Region {}

impl Region {
    pub(crate) fn readable(object: &Bound<'_, PyAny>) -> PyResult<Self> {
        Self::new(object, 0)
    }

    pub(crate) fn writable(object: &Bound<'_, PyAny>) -> PyResult<Self> {
        Self::new(object, ffi::PyBUF_WRITABLE)
    }

    fn new(object: &Bound<'_, PyAny>, access: c_int) -> PyResult<Self> {
        let (start, bytes, owner) = match object.cast_exact::<Memory>() {
            Ok(memory) => {
                let &Memory { address, bytes, .. } = memory.get();
                let owner = Owner::Memory { _kept: memory.clone().unbind() };
                (ptr::with_exposed_provenance_mut(address), bytes, owner)
            }
            Err(_) => match View::new(object, access) {
                Ok(view) => (view.0.buf.cast(), view.0.len as usize, Owner::View(view)),
                Err(refusal) => {
                    let array = DeviceArray::new(object, access != 0)?.ok_or(refusal)?;
                    let start = ptr::with_exposed_provenance_mut(array.address);
                    (start, array.bytes, Owner::Device(Box::new(array)))
                }
            },
        };
        Ok(Self {
            start: NonNull::new(start).unwrap_or(NonNull::dangling()).as_ptr(),
            bytes,
            owner,
        })
    }

    /// Waits for a device to finish with it, unless the call is `ordered_by` the same stream.
    pub(crate) fn settle(&self, py: Python<'_>, ordered_by: Option<Stream>) -> PyResult<()> {
        let Owner::Device(array) = &self.owner else { return Ok(()) };
        array.settle(py, ordered_by)?;
        if self.bytes > 0 && !cuda::is_device_memory(self.start) {
            // Pinned memory has the interface too, and without a driver nobody can tell. This also
            // makes coll ask the driver where `COLL_CUDA` is 0.
            cuda::devices().map_err(exception)?;
        }
        Ok(())
    }

    /// The bytes in one element.
    pub(crate) fn item_size(&self) -> usize {
        match &self.owner {
            Owner::View(view) => view.0.itemsize.max(1) as usize,
            Owner::Device(array) => array.item_size,
            _ => 1,
        }
    }

    /// The type of its elements, if they can be reduced.
    pub(crate) fn datatype(&self) -> PyResult<Datatype> {
        use Datatype::*;
        let format = match &self.owner {
            Owner::View(view) => view.format(),
            Owner::Device(array) => &array.format,
            _ => b"B",
        };
        let native = if cfg!(target_endian = "little") { b'<' } else { b'>' };
        let code = match format {
            [order, code @ ..] if [b'@', b'=', native].contains(order) => code,
            code => code,
        };
        let candidates: &[_] = match code {
            b"b" | b"h" | b"i" | b"l" | b"q" | b"n" => &[I8, I16, I32, I64],
            b"B" | b"H" | b"I" | b"L" | b"Q" | b"N" => &[U8, U16, U32, U64],
            b"e" | b"f" | b"d" => &[F16, F32, F64],
            b"Zf" | b"Zd" | b"F" | b"D" => &[ComplexF32, ComplexF64],
            b"?" => &[Bool],
            _ => &[],
        };
        candidates.iter().copied().find(|it| it.size() == self.item_size()).ok_or_else(|| {
            let format = String::from_utf8_lossy(format);
            invalid(format!(
                "elements of the buffer format {format:?} cannot be reduced; those that can are \
                 integers, floats, complex numbers and booleans in this machine's byte order"
            ))
        })
    }

    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        let end = |region: &Self| region.start.addr() + region.bytes;
        self.start.addr().max(other.start.addr()) < end(self).min(end(other))
    }

    pub(crate) fn copied(&self) -> PyResult<Self> {
        let (mut copy, bytes) = (Vec::<u8>::new(), self.bytes);
        copy.try_reserve_exact(bytes)
            .map_err(|_| pyo3::exceptions::PyMemoryError::new_err("cannot copy the input"))?;
        let start = copy.as_mut_ptr();
        // SAFETY: both have that many bytes, and the second is new.
        unsafe {
            match self.owner {
                Owner::Device(_) => cuda::copy(self.start, start, bytes).map_err(exception)?,
                _ => ptr::copy_nonoverlapping(self.start, start, bytes),
            }
        }
        Ok(Self { start, bytes, owner: Owner::Copy { _kept: copy } })
    }
}

/// An export by the buffer protocol. It is boxed because it may point into itself. PyO3's own
/// refuses those of `ctypes` and of arrays with no dimensions.
struct View(Box<ffi::Py_buffer>);

impl View {
    fn new(object: &Bound<'_, PyAny>, access: c_int) -> PyResult<Self> {
        let mut raw = Box::new(ffi::Py_buffer::new());
        let flags = ffi::PyBUF_C_CONTIGUOUS | ffi::PyBUF_FORMAT | access;
        // SAFETY: the object lives, and this thread holds the global lock.
        if unsafe { ffi::PyObject_GetBuffer(object.as_ptr(), &raw mut *raw, flags) } != 0 {
            return Err(PyErr::fetch(object.py()));
        }
        let view = Self(raw);
        // The names of a struct's fields stand between colons.
        if view.format().split(|&it| it == b':').step_by(2).any(|codes| codes.contains(&b'O')) {
            return Err(invalid(
                "the buffer holds Python objects, which travel only by the `_value` methods",
            ));
        }
        Ok(view)
    }

    fn format(&self) -> &[u8] {
        match self.0.format.is_null() {
            true => b"B",
            // SAFETY: it is a C string for as long as the export lasts.
            false => unsafe { CStr::from_ptr(self.0.format) }.to_bytes(),
        }
    }
}

impl Drop for View {
    fn drop(&mut self) {
        // SAFETY: it was exported, and is released once, under the global lock.
        Python::try_attach(|_| unsafe { ffi::PyBuffer_Release(&raw mut *self.0) });
    }
}
