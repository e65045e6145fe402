//! The host's predefined datatypes and operators, in tables that a call reads without the host.

use std::ffi::{CString, c_char};

use coll::raw::Datatype::{self, *};
use coll::raw::Operator;

use super::Functions;
use super::abi::{Abi, Family, Handle, SUCCESS};
use super::symbols::Library;

/// What a predefined datatype holds. Its width depends on how the host was built.
#[derive(Clone, Copy)]
enum Class {
    Signed,
    Unsigned,
    Float,
    BrainFloat,
    Complex,
    Logical,
    Byte,
    /// A value and its location.
    Pair(Datatype),
    /// Something that the engine moves but cannot reduce.
    Opaque,
}

use Class::*;

/// MPICH's handle, and what follows `ompi_mpi_` in the name of Open MPI's object.
type Names = (u32, &'static str);

#[rustfmt::skip]
const DATATYPES: &[(Class, &[Names])] = &[
    // The standard forbids reducing MPI_CHAR, and every library allows it.
    (if c_char::MIN == 0 { Unsigned } else { Signed }, &[(0x4c00_0101, "char")]),
    (Signed, &[
        (0x4c00_0118, "signed_char"), (0x4c00_0203, "short"), (0x4c00_0405, "int"),
        (0x4c00_0807, "long"), (0x4c00_0809, "long_long_int"), (0x4c00_0137, "int8_t"),
        (0x4c00_0238, "int16_t"), (0x4c00_0439, "int32_t"), (0x4c00_083a, "int64_t"),
        (0x4c00_0843, "aint"), (0x4c00_0844, "offset"), (0x4c00_0845, "count"),
        (0x4c00_041b, "integer"), (0x4c00_012d, "integer1"), (0x4c00_022f, "integer2"),
        (0x4c00_0430, "integer4"), (0x4c00_0831, "integer8"), (0x4c00_1032, "integer16"),
    ]),
    (Unsigned, &[
        (0x4c00_0102, "unsigned_char"), (0x4c00_0204, "unsigned_short"), (0x4c00_0406, "unsigned"),
        (0x4c00_0808, "unsigned_long"), (0x4c00_0819, "unsigned_long_long"),
        (0x4c00_013b, "uint8_t"), (0x4c00_023c, "uint16_t"), (0x4c00_043d, "uint32_t"),
        (0x4c00_083e, "uint64_t"),
    ]),
    (Float, &[
        (0x4c00_040a, "float"), (0x4c00_080b, "double"), (0x4c00_0246, "short_float"),
        (0x4c00_041c, "real"), (0x4c00_081f, "dblprec"), (0x4c00_0226, "real2"),
        (0x4c00_0427, "real4"), (0x4c00_0829, "real8"),
    ]),
    // Intel MPI's, and MPICH's.
    (BrainFloat, &[(0x4c00_0247, ""), (0x4c00_024c, "")]),
    (Complex, &[
        (0x4c00_0840, "c_float_complex"), (0x4c00_1041, "c_double_complex"),
        (0x4c00_0834, "cxx_cplex"), (0x4c00_1035, "cxx_dblcplex"), (0x4c00_081e, "cplex"),
        (0x4c00_1022, "dblcplex"), (0x4c00_0828, "complex8"), (0x4c00_102a, "complex16"),
    ]),
    (Logical, &[
        (0x4c00_013f, "c_bool"), (0x4c00_0133, "cxx_bool"), (0x4c00_041d, "logical"),
        (0x4c00_0147, "logical1"), (0x4c00_0248, "logical2"), (0x4c00_0449, "logical4"),
        (0x4c00_084a, "logical8"),
    ]),
    (Byte, &[(0x4c00_010d, "byte")]),
    (Pair(I32), &[(0x4c00_0816, "2int"), (0x4c00_0820, "2integer")]),
    (Pair(F32), &[(0x8c00_0000, "float_int")]),
    (Pair(F64), &[(0x8c00_0001, "double_int")]),
    (Pair(I64), &[(0x8c00_0002, "long_int")]),
    (Pair(I16), &[(0x8c00_0003, "short_int")]),
    (Opaque, &[
        (0x4c00_010f, "packed"), (0x4c00_040e, "wchar"), (0x4c00_011a, "character"),
        (0x4c00_100c, "long_double"),
    ]),
];

/// MPICH numbers them in this order. Open MPI's objects start with `ompi_mpi_op_`.
const OPERATORS: [(&str, Option<Operator>); 15] = [
    ("null", None),
    ("max", Some(Operator::Max)),
    ("min", Some(Operator::Min)),
    ("sum", Some(Operator::Sum)),
    ("prod", Some(Operator::Product)),
    ("land", Some(Operator::And)),
    ("band", Some(Operator::BitAnd)),
    ("lor", Some(Operator::Or)),
    ("bor", Some(Operator::BitOr)),
    ("lxor", Some(Operator::Xor)),
    ("bxor", Some(Operator::BitXor)),
    ("minloc", Some(Operator::MinLocation)),
    ("maxloc", Some(Operator::MaxLocation)),
    ("replace", None),
    ("no_op", None),
];

/// A predefined datatype.
#[derive(Clone, Copy)]
pub(crate) struct Basic {
    /// Its bytes of data.
    pub(crate) size: u8,
    /// Whether it is a pair with a gap.
    pub(crate) is_padded: bool,
    pub(crate) element: Datatype,
    /// A bit for each operator that the engine can apply to it.
    operators: u16,
    /// The same, but none if it has a gap.
    unpadded_operators: u16,
}

impl Basic {
    fn new(class: Class, size: usize) -> Self {
        use Operator::{And, BitAnd, BitOr, BitXor, MaxLocation, MinLocation, Or, Xor};
        let candidates: &[Datatype] = match class {
            Signed => &[I8, I16, I32, I64, I128],
            Unsigned | Logical | Byte => &[U8, U16, U32, U64],
            Float => &[F16, F32, F64],
            BrainFloat => &[Bf16],
            Complex => &[ComplexF32, ComplexF64],
            Pair(_) | Opaque => &[],
        };
        let element = match class {
            Pair(value) => Some(value).filter(|value| value.size() + 4 == size),
            _ => candidates.iter().copied().find(|element| element.size() == size),
        };
        let suits = |operator: &Operator| match class {
            Pair(_) => matches!(operator, MinLocation | MaxLocation),
            Logical => matches!(operator, And | Or | Xor),
            Byte => matches!(operator, BitAnd | BitOr | BitXor),
            _ => !matches!(operator, MinLocation | MaxLocation),
        };
        let operators = OPERATORS.iter().filter_map(|&(_, operator)| operator).filter(suits);
        let operators = operators.filter(|op| element.is_some_and(|element| op.accepts(element)));
        let operators = operators.map(|operator| Op::from(operator).bit).sum();
        let is_padded = matches!(class, Pair(value) if value.size() != 4);
        Self {
            size: size as u8,
            is_padded,
            element: element.unwrap_or(U8),
            operators,
            unpadded_operators: if is_padded { 0 } else { operators },
        }
    }

    #[inline(always)]
    pub(crate) fn takes(&self, op: impl Into<Op>) -> bool {
        self.operators & op.into().bit != 0
    }

    /// The same, and that it has no gap, in one test.
    #[inline(always)]
    pub(crate) fn takes_unpadded(&self, op: Op) -> bool {
        self.unpadded_operators & op.bit != 0
    }
}

/// A predefined operator.
#[derive(Clone, Copy)]
pub(crate) struct Op {
    pub(crate) operator: Operator,
    /// Its bit in a datatype's set of operators.
    bit: u16,
}

impl Op {
    /// One that no reduction may use, and so no datatype takes.
    const UNUSABLE: Self = Self { operator: Operator::Sum, bit: 0 };

    pub(crate) fn is_usable(self) -> bool {
        self.bit != 0
    }
}

impl From<Operator> for Op {
    fn from(operator: Operator) -> Self {
        Self { operator, bit: 1 << operator as u16 }
    }
}

/// A map from a few clean handles, in which no two share a place, so that one probe answers.
pub(crate) struct Table<T, const PLACES: usize> {
    multiplier: u64,
    /// A free place repeats a handle that belongs elsewhere, and so matches none.
    handles: [Handle; PLACES],
    values: [T; PLACES],
}

impl<T: Copy, const PLACES: usize> Table<T, PLACES> {
    /// Tries multipliers until one fits: about a hundred, with 70 entries in 512 places.
    fn new(entries: impl Iterator<Item = (Handle, T)>) -> Self {
        const STEP: u64 = 0x9E37_79B9_7F4A_7C15;
        let entries = Vec::from_iter(entries);
        let (handles, values) = ([entries[0].0; PLACES], [entries[0].1; PLACES]);
        let mut table = Self { multiplier: STEP, handles, values };
        loop {
            for &(handle, value) in &entries {
                let place = table.place(handle);
                (table.handles[place], table.values[place]) = (handle, value);
            }
            if entries.iter().all(|&(handle, _)| table.find(handle).is_some()) {
                return table;
            }
            table.multiplier = table.multiplier.wrapping_mul(STEP);
        }
    }

    #[inline(always)]
    fn place(&self, handle: Handle) -> usize {
        ((handle.0 as u64).wrapping_mul(self.multiplier) >> (64 - PLACES.ilog2())) as usize
    }

    #[inline(always)]
    pub(crate) fn find(&self, handle: Handle) -> Option<&T> {
        let place = self.place(handle);
        (self.handles[place] == handle).then_some(&self.values[place])
    }
}

pub(crate) type Datatypes = Table<Basic, 512>;
pub(crate) type Operators = Table<Op, 128>;

fn object(library: &Library, name: &str) -> Option<Handle> {
    let name = CString::new(format!("ompi_mpi_{name}")).ok()?;
    Some(Handle(library.symbol(&name)?.addr().get()))
}

pub(super) fn datatypes(abi: &Abi, library: &Library, functions: &Functions) -> Datatypes {
    let describe = |class, &(number, name): &Names| {
        let (handle, size) = match (abi.family, class) {
            (Family::Mpich, Pair(value)) => (Handle(number as usize), value.size() + 4),
            // The handle holds the size. Asking would be an error if the host lacks the type.
            (Family::Mpich, _) => (Handle(number as usize), number as usize >> 8 & 0xff),
            (Family::OpenMpi, _) => {
                let (handle, mut size) = (object(library, name)?, 0);
                // SAFETY: the host is running, and the object is a datatype.
                let code = unsafe { (functions.type_size)(handle, &mut size) };
                (code == SUCCESS && size > 0).then_some((handle, size as usize))?
            }
        };
        Some((handle, Basic::new(class, size)))
    };
    let all = DATATYPES.iter().flat_map(|&(class, names)| names.iter().map(move |n| (class, n)));
    Table::new(all.filter_map(|(class, names)| describe(class, names)))
}

pub(super) fn operators(abi: &Abi, library: &Library) -> Operators {
    Table::new(OPERATORS.iter().enumerate().filter_map(|(number, &(name, operator))| {
        let handle = match (abi.family, number) {
            (Family::Mpich, 0) => Handle(0x1800_0000),
            (Family::Mpich, _) => Handle(0x5800_0000 + number),
            (Family::OpenMpi, _) => object(library, &format!("op_{name}"))?,
        };
        Some((handle, operator.map_or(Op::UNUSABLE, Op::from)))
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_has_the_width_that_the_host_gives_it() {
        assert_eq!([4, 8].map(|size| Basic::new(Signed, size).element), [I32, I64]);
        assert!(!Basic::new(Float, 16).takes(Operator::Sum));
        assert!(!Basic::new(Pair(I32), 16).takes(Operator::MinLocation));
    }

    #[test]
    fn handles_that_share_a_place_are_all_found() {
        let handle = |nth: usize| Handle(nth << 32 | 7);
        let table = Table::<usize, 8>::new((0..5).map(|nth| (handle(nth), nth)));
        assert_eq!([0, 4, 5].map(|nth| table.find(handle(nth)).copied()), [Some(0), Some(4), None]);
    }
}
