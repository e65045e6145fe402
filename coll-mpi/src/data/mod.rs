//! From a buffer, count and datatype to the plain bytes that the engine moves.

mod decode;
mod derived;
mod device;
mod packing;
mod staging;
mod typemap;

use std::ffi::c_int;

pub(crate) use derived::{start, stop};
pub(crate) use staging::{Leftovers, Replay, Results, Staging, Truths};
use typemap::Typemap;

use crate::host::Host;
use crate::host::abi::Handle;
use crate::outcome::{INVALID, Outcome};

/// One block of a buffer, as the program describes it.
#[derive(Clone, Copy)]
pub(crate) struct Data {
    pub(crate) address: *mut u8,
    pub(crate) count: i64,
    pub(crate) datatype: Handle,
}

/// Which of a call's buffers is meant.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Side {
    Input,
    Output,
}

/// The program's array of a count or a displacement for each rank.
#[derive(Clone, Copy)]
pub(crate) enum List {
    Narrow(*const c_int),
    Wide(*const i64),
}

impl List {
    /// # Safety
    /// The array must be null, or reach to `rank`.
    #[inline(always)]
    pub(crate) unsafe fn get(self, rank: usize) -> Outcome<i64> {
        // SAFETY: as the caller promises.
        unsafe {
            match self {
                Self::Narrow(array) if !array.is_null() => Ok((*array.add(rank)).into()),
                Self::Wide(array) if !array.is_null() => Ok(*array.add(rank)),
                _ => Err(INVALID),
            }
        }
    }
}

impl From<*const c_int> for List {
    fn from(array: *const c_int) -> Self {
        Self::Narrow(array)
    }
}

impl From<*const i64> for List {
    fn from(array: *const i64) -> Self {
        Self::Wide(array)
    }
}

/// How the elements of a valid datatype lie in memory.
#[derive(Clone, Copy)]
pub(crate) struct Shape {
    pub(crate) datatype: Handle,
    /// One element's bytes when packed.
    pub(crate) size: usize,
    /// How far away the next element starts.
    pub(crate) extent: isize,
    /// Where an element's lowest byte is, from its address.
    pub(crate) first_byte: isize,
    /// From there to just past its highest byte.
    pub(crate) span: usize,
    /// Whether elements lie in memory just as they would be packed.
    pub(crate) is_dense: bool,
    /// From an `Arc`, which lives as long as the datatype. A dense one needs none.
    map: *const Typemap,
}

impl Shape {
    #[inline(always)]
    fn dense(datatype: Handle, size: usize) -> Self {
        let (extent, map) = (size as isize, std::ptr::null());
        Self { datatype, size, extent, first_byte: 0, span: size, is_dense: true, map }
    }

    /// That of a predefined datatype without gaps.
    #[inline(always)]
    pub(crate) fn predefined(datatype: Handle, host: &Host) -> Option<Self> {
        let basic = host.datatypes.find(host.abi.clean(datatype))?;
        (!basic.is_padded).then(|| Self::dense(datatype, basic.size.into()))
    }
}

/// Elements whose description is valid.
#[derive(Clone, Copy)]
pub(crate) struct Block {
    pub(crate) address: *mut u8,
    pub(crate) count: usize,
    pub(crate) shape: Shape,
}

impl Block {
    /// Without elements, any address and datatype will do, as they do for some hosts.
    #[inline(always)]
    pub(crate) fn new(
        host: &Host,
        address: *mut u8,
        count: i64,
        shape: Option<Shape>,
    ) -> Outcome<Self> {
        let shape = match shape {
            Some(shape) if count != 0 && shape.size != 0 => shape,
            None if count != 0 => return Err(INVALID),
            _ => return Ok(Self::packed(host, std::ptr::dangling_mut(), 0)),
        };
        // Null is also `MPI_BOTTOM`, from which a datatype may count absolute addresses.
        let is_missing =
            host.abi.is_in_place(address) || address.is_null() && shape.first_byte == 0;
        match count.checked_mul(shape.size as i64) {
            Some(1..) if !is_missing => Ok(Self { address, count: count as usize, shape }),
            _ => Err(INVALID),
        }
    }

    #[inline(always)]
    pub(crate) fn packed(host: &Host, address: *mut u8, bytes: usize) -> Self {
        Self { address, count: bytes, shape: Shape::dense(host.abi.packed, 1) }
    }

    /// Its size when packed.
    #[inline(always)]
    pub(crate) fn bytes(&self) -> usize {
        self.count.saturating_mul(self.shape.size)
    }

    /// The `count` elements from element `first` on.
    #[inline(always)]
    pub(crate) fn slice(self, first: usize, count: usize) -> Self {
        let offset = self.shape.extent.wrapping_mul(first as isize);
        Self { address: self.address.wrapping_offset(offset), count, ..self }
    }

    /// The like block `index` places further on.
    #[inline(always)]
    pub(crate) fn nth(self, index: usize) -> Self {
        self.slice(self.count.wrapping_mul(index), self.count)
    }

    /// `blocks` like blocks as one, from this one on.
    #[inline(always)]
    pub(crate) fn times(self, blocks: usize) -> Self {
        Self { count: self.count.saturating_mul(blocks), ..self }
    }
}
