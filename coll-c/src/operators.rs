//! The enumerators of types and operators, and operators that C supplies.

use std::ffi::c_int;
use std::mem::{MaybeUninit, transmute};
use std::ptr;
use std::sync::Arc;

use coll::raw::{Call, Datatype, Operator, UserOperator};
use coll::{Error, Result};

use crate::arguments::{Out, State, null};
use crate::handles::{Handle, Kind, Object, Table};
use crate::result::{Code, guard, invalid};

/// Enumerators count from these, in the order of `ALL`. They lie apart, and away from 0, so that
/// swapped arguments and zeroed ones are errors.
pub(crate) const FIRST_TYPE: c_int = 0x100;
pub(crate) const FIRST_OPERATOR: usize = 0x200;

const _: () = {
    let mut nth = 0;
    while nth < Datatype::ALL.len() {
        assert!(Datatype::ALL[nth] as usize == nth);
        assert!(nth >= Operator::ALL.len() || Operator::ALL[nth] as usize == nth);
        nth += 1;
    }
};

/// `coll_op_fn`.
type Function = extern "C" fn(State, *mut u8, *const u8, *const u8, usize);

pub(crate) struct Callback {
    function: Function,
    state: State,
    element: usize,
    is_commutative: bool,
}

impl Object for Arc<Callback> {
    const KIND: Kind = Kind::Operator;
    const NAME: &str = "op";
}

static OPERATORS: Table<Arc<Callback>> = Table::new();

#[inline(always)]
pub(crate) fn datatype(code: c_int) -> Result<Datatype> {
    #[cold]
    #[inline(never)]
    fn unknown(code: c_int) -> Error {
        invalid(format!("`datatype` is {code}, which is none of coll_datatype_t's enumerators"))
    }
    let nth = code.wrapping_sub(FIRST_TYPE) as u32 as usize;
    // SAFETY: `ALL` is in the order of the discriminants. Knowing that spares a look into it.
    let known = Datatype::ALL.get(nth).map(|_| unsafe { transmute::<u8, Datatype>(nth as u8) });
    known.ok_or_else(|| unknown(code))
}

/// What a `coll_op_t` stands for.
#[derive(Clone, Copy)]
pub(crate) enum Reducer<'a> {
    BuiltIn(Operator),
    User(&'a Callback),
}

impl Reducer<'_> {
    /// A built-in operator whose elements are plain values, which is what the quick path takes.
    #[inline(always)]
    pub(crate) fn plain(op: Handle) -> Option<Self> {
        let nth = op.0.wrapping_sub(FIRST_OPERATOR);
        // SAFETY: as in `datatype`.
        (nth < Operator::MinLocation as usize)
            .then(|| Self::BuiltIn(unsafe { transmute::<u8, Operator>(nth as u8) }))
    }

    /// Any operator. One of the caller's is left in `kept`, which must outlive the collective.
    pub(crate) fn any(op: Handle, kept: &mut Option<Arc<Callback>>) -> Result<Reducer<'_>> {
        match (built_in(op), op.0) {
            (Some(operator), _) => Ok(Reducer::BuiltIn(operator)),
            (None, code @ ..0x1_0000) => {
                Err(invalid(format!("`op` is {code}, which is none of the built-in operators")))
            }
            (None, _) => Ok(Reducer::User(kept.insert(OPERATORS.copy(op)?))),
        }
    }

    /// Gives a call this operator, and says how many bytes an element then has.
    #[inline(always)]
    pub(crate) fn apply(self, call: Call, datatype: Datatype) -> Result<(Call, usize)> {
        match self {
            Self::BuiltIn(it) => Ok((call.operator(it), it.element_size(datatype))),
            Self::User(it) => Ok((call.user_operator(it.on(datatype)?), it.element)),
        }
    }
}

fn built_in(op: Handle) -> Option<Operator> {
    Operator::ALL.get(op.0.wrapping_sub(FIRST_OPERATOR)).copied()
}

/// As much as any of C's types asks for.
const MOST_ALIGNMENT: usize = 64;

#[repr(align(64))]
struct Aligned(MaybeUninit<[u8; UserOperator::MAX_ELEMENT]>);

impl Callback {
    fn on(&self, datatype: Datatype) -> Result<UserOperator> {
        let element = self.element;
        if datatype != Datatype::U8 && datatype.size() != element {
            return Err(invalid(format!(
                "`op` has elements of {element} bytes, so `datatype` must have that size or be \
                 COLL_BYTE, but it is {datatype}"
            )));
        }
        let operator = UserOperator::new(combine, ptr::from_ref(self).cast(), element);
        Ok(if self.is_commutative { operator.commutative() } else { operator })
    }

    /// # Safety
    /// As [`Combine`](coll::raw::Combine) says.
    #[inline(never)]
    unsafe fn on_copies(&self, into: *mut u8, left: *const u8, right: *const u8, bytes: usize) {
        let mut copies = [const { Aligned(MaybeUninit::uninit()) }; 2];
        let [first, second] = copies.each_mut().map(|copy| copy.0.as_mut_ptr().cast::<u8>());
        let step = size_of::<Aligned>() / self.element * self.element;
        for at in (0..bytes).step_by(step) {
            let len = step.min(bytes - at);
            // SAFETY: the buffers have `bytes`, and each copy has room for a step.
            unsafe {
                first.copy_from_nonoverlapping(left.add(at), len);
                second.copy_from_nonoverlapping(right.add(at), len);
                (self.function)(self.state, first, first, second, len / self.element);
                first.copy_to_nonoverlapping(into.add(at), len);
            }
        }
    }
}

/// The engine's operands have any alignment, but C may only follow a pointer that is aligned.
///
/// # Safety
/// `state` must point to a [`Callback`], and the rest be as [`Combine`](coll::raw::Combine) says.
unsafe fn combine(
    state: *const (),
    into: *mut u8,
    left: *const u8,
    right: *const u8,
    bytes: usize,
) {
    // SAFETY: as the caller promises.
    let callback = unsafe { &*state.cast::<Callback>() };
    let alignment = 1 << (callback.element | MOST_ALIGNMENT).trailing_zeros();
    if (into.addr() | left.addr() | right.addr()).is_multiple_of(alignment) {
        (callback.function)(callback.state, into, left, right, bytes / callback.element);
    } else {
        // SAFETY: as the caller promises.
        unsafe { callback.on_copies(into, left, right, bytes) };
    }
}

#[unsafe(no_mangle)]
extern "C" fn coll_op_create(
    function: Option<Function>,
    state: State,
    element: usize,
    commutative: c_int,
    op: Out<Handle>,
) -> Code {
    guard(|| {
        let (op, function) = (op.required("op")?, function.ok_or_else(|| null("function"))?);
        let most = UserOperator::MAX_ELEMENT;
        if !(1..=most).contains(&element) {
            let why = format!("`element_size` is {element}, and must be from 1 to {most}");
            return Err(invalid(why));
        }
        let callback = Callback { function, state, element, is_commutative: commutative != 0 };
        *op = OPERATORS.reserve()?.fill(Arc::new(callback));
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn coll_op_free(op: Handle) -> Code {
    guard(|| match built_in(op) {
        Some(operator) => Err(invalid(format!("`op` is {operator}, which is built in"))),
        None => OPERATORS.claim_in_turn(op).map(|callback| drop(callback.remove())),
    })
}
