//! The constants of MPICH's binary interface, which Intel MPI, MVAPICH and Cray MPI share.

use std::ffi::{c_char, c_int};

use coll::raw::{Datatype, Operator};

/// A communicator, datatype, operator or error handler.
pub(crate) type Handle = u32;

pub(crate) const SUCCESS: c_int = 0;
/// An error under any host, though not the same class in each.
pub(crate) const ERR_COUNT: c_int = 2;
pub(crate) const ERR_OTHER: c_int = 15;
pub(crate) const MAX_ERROR_STRING: usize = 512;

pub(crate) const COMM_WORLD: Handle = 0x4400_0000;
pub(crate) const COMM_SELF: Handle = 0x4400_0001;
pub(crate) const ERRORS_ARE_FATAL: Handle = 0x5400_0000;
pub(crate) const ERRORS_RETURN: Handle = 0x5400_0001;
pub(crate) const ERRORS_ABORT: Handle = 0x5400_0003;
pub(crate) const BYTE: Handle = 0x4c00_010d;
pub(crate) const PACKED: Handle = 0x4c00_010f;
pub(crate) const INT: Handle = 0x4c00_0405;
pub(crate) const SUM: Handle = 0x5800_0003;

pub(crate) const COMBINER_NAMED: c_int = 1;
pub(crate) const COMBINER_DUP: c_int = 2;
pub(crate) const COMBINER_CONTIGUOUS: c_int = 3;

pub(crate) const IN_PLACE: *mut u8 = std::ptr::without_provenance_mut(usize::MAX);
pub(crate) const STATUS_IGNORE: *mut u8 = std::ptr::without_provenance_mut(1);

/// The size of a basic datatype, which has no gaps. Its handle is `0x4c00`, size, index.
#[inline]
pub(crate) const fn basic_size(datatype: Handle) -> Option<usize> {
    if datatype >> 16 == 0x4c00 { Some((datatype >> 8 & 0xff) as usize) } else { None }
}

/// The engine's element type for a datatype that it can reduce.
#[inline]
pub(crate) fn element(datatype: Handle) -> Option<Datatype> {
    let (index, size) = (datatype as usize & 0xff, basic_size(datatype)?);
    ELEMENTS[index].get(size.trailing_zeros() as usize).copied().flatten()
}

/// The engine's operator for `MPI_MAX`, `MPI_MIN`, `MPI_SUM` or `MPI_PROD`.
#[inline]
pub(crate) fn operator(op: Handle) -> Option<Operator> {
    const IN_ORDER: [Operator; 4] =
        [Operator::Max, Operator::Min, Operator::Sum, Operator::Product];
    IN_ORDER.get(op.wrapping_sub(0x5800_0001) as usize).copied()
}

/// A kind of number at 1, 2, 4 and 8 bytes. A type's size depends on how the host was built.
type Widths = [Option<Datatype>; 4];

/// By a handle's index.
static ELEMENTS: [Widths; 256] = {
    use Datatype::{F32, F64, I8, I16, I32, I64, U8, U16, U32, U64};
    let signed = [Some(I8), Some(I16), Some(I32), Some(I64)];
    let unsigned = [Some(U8), Some(U16), Some(U32), Some(U64)];
    let mut table = [[None; 4]; 256];
    let mut index = 0;
    while index < table.len() {
        table[index] = match index {
            // The standard forbids reducing MPI_CHAR, and every library allows it.
            0x01 if c_char::MIN == 0 => unsigned,
            0x01 => signed,
            // SHORT, INT, LONG, LONG_LONG, SIGNED_CHAR; INTn_T; AINT, OFFSET, COUNT.
            0x03 | 0x05 | 0x07 | 0x09 | 0x18 | 0x37..=0x3a | 0x43..=0x45 => signed,
            // INTEGER and INTEGERn.
            0x1b | 0x2d | 0x2f..=0x31 => signed,
            // UNSIGNED_CHAR, _SHORT, UNSIGNED, _LONG, _LONG_LONG; UINTn_T.
            0x02 | 0x04 | 0x06 | 0x08 | 0x19 | 0x3b..=0x3e => unsigned,
            // FLOAT, DOUBLE, REAL, DOUBLE_PRECISION, REAL4, REAL8.
            0x0a | 0x0b | 0x1c | 0x1f | 0x27 | 0x29 => [None, None, Some(F32), Some(F64)],
            _ => [None; 4],
        };
        index += 1;
    }
    table
};

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_has_the_width_that_its_handle_says() {
        let (long_of_4, long_of_8, uint16, double) =
            (0x4c00_0407, 0x4c00_0807, 0x4c00_023c, 0x4c00_080b);
        assert_eq!(element(long_of_4), Some(Datatype::I32));
        assert_eq!(element(long_of_8), Some(Datatype::I64));
        assert_eq!(element(uint16), Some(Datatype::U16));
        assert_eq!(element(double), Some(Datatype::F64));
    }

    #[test]
    fn what_is_no_plain_number_is_not_reduced() {
        let (long_double, complex, pair, null, derived) =
            (0x4c00_100c, 0x4c00_0840, 0x4c00_0816, 0x0c00_0000, 0x8c00_0405);
        for datatype in [BYTE, PACKED, long_double, complex, pair, null, derived] {
            assert_eq!(element(datatype), None, "{datatype:#x}");
        }
    }

    #[test]
    fn only_the_four_arithmetic_operators_are_known() {
        let (null, logical_and, users) = (0x1800_0000, 0x5800_0005, 0x9800_0003);
        assert_eq!(operator(SUM), Some(Operator::Sum));
        assert_eq!([null, 0x5800_0000, logical_and, users].map(operator), [None; 4]);
    }
}
