//! What differs between the two binary interfaces: MPICH's, which Intel MPI shares, and Open MPI's.

use std::ffi::{CStr, c_int};
use std::ptr::without_provenance_mut;

use super::symbols::Library;

pub(crate) const SUCCESS: c_int = 0;
pub(crate) const ERR_COUNT: c_int = 2;
/// An error under any host, though not the same class in each.
pub(crate) const ERR_ANY: c_int = 15;
pub(crate) const UNDEFINED: c_int = -32766;
pub(crate) const ANY_TAG: c_int = -1;

/// A communicator, datatype, operator, request, group or error handler of any host.
///
/// Open MPI's are pointers. MPICH's fill only the lower half of a register, so one that comes from
/// the program must be [cleaned](Abi::clean) before it is compared. A function that returns one of
/// those writes the lower half of a default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub(crate) struct Handle(pub(crate) usize);

impl Handle {
    /// One of 2^`bits` places, from the lower half alone.
    #[inline(always)]
    pub(crate) fn place(self, bits: u32) -> usize {
        ((self.0 as u32).wrapping_mul(0x9E37_79B9) >> (32 - bits)) as usize
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Family {
    Mpich,
    OpenMpi,
}

/// Where a status keeps what, counted in `int`s. The tag and the error follow the source.
struct StatusLayout {
    len: usize,
    source: usize,
}

pub(crate) struct Abi {
    pub(crate) family: Family,
    /// The bits of a register that hold a handle.
    pub(crate) mask: usize,
    in_place: usize,
    status_ignore: usize,
    status: StatusLayout,
    any_source: c_int,
    pub(crate) err_other: c_int,
    pub(crate) err_in_status: c_int,
    pub(crate) max_error_string: usize,
    /// `MPI_COMBINER_NAMED`, from which the other combiners count.
    pub(crate) first_combiner: c_int,
    pub(crate) comm_world: Handle,
    pub(crate) comm_self: Handle,
    pub(crate) comm_null: Handle,
    pub(crate) request_null: Handle,
    pub(crate) info_null: Handle,
    pub(crate) packed: Handle,
    pub(crate) errors_return: Handle,
    /// The handlers that end the job.
    pub(crate) fatal_handlers: [Handle; 2],
}

impl Abi {
    pub(super) const MPICH: Self = Self {
        family: Family::Mpich,
        mask: u32::MAX as usize,
        in_place: usize::MAX,
        status_ignore: 1,
        status: StatusLayout { len: 5, source: 2 },
        any_source: -2,
        err_other: 15,
        err_in_status: 17,
        max_error_string: 512,
        first_combiner: 1,
        comm_world: Handle(0x4400_0000),
        comm_self: Handle(0x4400_0001),
        comm_null: Handle(0x0400_0000),
        request_null: Handle(0x2c00_0000),
        info_null: Handle(0x1c00_0000),
        packed: Handle(0x4c00_010f),
        errors_return: Handle(0x5400_0001),
        fatal_handlers: [Handle(0x5400_0000), Handle(0x5400_0003)],
    };

    pub(super) fn open_mpi(library: &Library) -> Option<Self> {
        let object = |name: &CStr| Some(Handle(library.symbol(name)?.addr().get()));
        let fatal = object(c"ompi_mpi_errors_are_fatal")?;
        Some(Self {
            family: Family::OpenMpi,
            mask: usize::MAX,
            in_place: 1,
            status_ignore: 0,
            status: StatusLayout { len: 6, source: 0 },
            any_source: -1,
            err_other: 16,
            err_in_status: 18,
            max_error_string: 256,
            first_combiner: 0,
            comm_world: object(c"ompi_mpi_comm_world")?,
            comm_self: object(c"ompi_mpi_comm_self")?,
            comm_null: object(c"ompi_mpi_comm_null")?,
            request_null: object(c"ompi_request_null")?,
            info_null: object(c"ompi_mpi_info_null")?,
            packed: object(c"ompi_mpi_packed")?,
            errors_return: object(c"ompi_mpi_errors_return")?,
            fatal_handlers: [fatal, object(c"ompi_mpi_errors_abort").unwrap_or(fatal)],
        })
    }

    #[inline(always)]
    pub(crate) fn clean(&self, handle: Handle) -> Handle {
        Handle(handle.0 & self.mask)
    }

    #[inline(always)]
    pub(crate) fn is_in_place(&self, address: *mut u8) -> bool {
        address.addr() == self.in_place
    }

    /// Whether data can start at `address`: it is not null, nor either interface's `MPI_IN_PLACE`.
    #[inline(always)]
    pub(crate) fn is_buffer(address: *mut u8) -> bool {
        address.addr().wrapping_add(1) > 2
    }

    /// # Safety
    /// `array` must be an array of the host's handles that reaches to `index`.
    #[inline]
    pub(crate) unsafe fn read(&self, array: *const Handle, index: usize) -> Handle {
        // SAFETY: as the caller promises.
        unsafe {
            match self.family {
                Family::Mpich => Handle(*array.cast::<u32>().add(index) as usize),
                Family::OpenMpi => *array.add(index),
            }
        }
    }

    /// # Safety
    /// As for [`read`](Self::read).
    #[inline]
    pub(crate) unsafe fn write(&self, array: *mut Handle, index: usize, handle: Handle) {
        // SAFETY: as the caller promises.
        unsafe {
            match self.family {
                Family::Mpich => *array.cast::<u32>().add(index) = handle.0 as u32,
                Family::OpenMpi => *array.add(index) = handle,
            }
        }
    }

    /// `MPI_STATUS_IGNORE`, which is `MPI_STATUSES_IGNORE` too.
    pub(crate) fn status_ignore(&self) -> *mut c_int {
        without_provenance_mut(self.status_ignore)
    }

    /// Makes a status say that no message came, and leaves its error alone.
    ///
    /// # Safety
    /// It must be writable.
    pub(crate) unsafe fn empty_status(&self, status: *mut c_int) {
        let StatusLayout { len, source } = self.status;
        for field in (0..len).filter(|&field| field != source + 2) {
            let value = match field.checked_sub(source) {
                Some(0) => self.any_source,
                Some(1) => ANY_TAG,
                _ => 0,
            };
            // SAFETY: as the caller promises.
            unsafe { status.add(field).write(value) };
        }
    }

    /// # Safety
    /// `statuses` must be ignored, or reach to `index`.
    pub(crate) unsafe fn set_error(&self, statuses: *mut c_int, index: usize, code: c_int) {
        if statuses != self.status_ignore() {
            // SAFETY: as the caller promises.
            unsafe { statuses.add(index * self.status.len + self.status.source + 2).write(code) };
        }
    }
}
