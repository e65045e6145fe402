//! Atomic operations on a window's words of 32 and 64 bits, and waiting for their values.

use std::cmp::Ordering::{self, Equal, Greater, Less};
use std::ffi::c_int;

use coll::Result;

use crate::arguments::{Out, natural};
use crate::handles::Handle;
use crate::result::{Code, invalid};
use crate::windows::with_window;

/// `coll_comparison_t` counts from this.
const FIRST_COMPARISON: c_int = 0x300;

/// For each comparison, the ways in which a word may compare with the value.
const COMPARISONS: [&[Ordering]; 6] =
    [&[Equal], &[Less, Greater], &[Less], &[Less, Equal], &[Greater], &[Greater, Equal]];

fn condition<W: Ord>(comparison: c_int, value: W) -> Result<impl Fn(W) -> bool> {
    let accepted =
        COMPARISONS.get(comparison.wrapping_sub(FIRST_COMPARISON) as usize).ok_or_else(|| {
            invalid(format!(
                "`comparison` is {comparison}, which is none of coll_comparison_t's enumerators"
            ))
        })?;
    Ok(move |word: W| accepted.contains(&word.cmp(&value)))
}

macro_rules! atomics {
    ($($word:ty: $add:ident $swap:ident $compare_swap:ident $wait:ident $test:ident;)*) => {$(
        atomics!(@change $word, $add => fetch_add(value));
        atomics!(@change $word, $swap => swap(value));
        atomics!(@change $word, $compare_swap => compare_swap(expected, value));

        #[unsafe(no_mangle)]
        extern "C" fn $wait(
            window: Handle, offset: usize, comparison: c_int, value: $word, seen: Out<$word>,
        ) -> Code {
            with_window(window, |window| {
                seen.offer(window.wait_value(offset, condition(comparison, value)?)?);
                Ok(())
            })
        }

        #[unsafe(no_mangle)]
        extern "C" fn $test(
            window: Handle, offset: usize, comparison: c_int, value: $word, holds: Out<c_int>,
        ) -> Code {
            with_window(window, |window| {
                let (holds, condition) = (holds.required("holds")?, condition(comparison, value)?);
                *holds = window.test_value(offset, condition)?.is_some().into();
                Ok(())
            })
        }
    )*};
    (@change $word:ty, $name:ident => $method:ident($($operand:ident),*)) => {
        #[unsafe(no_mangle)]
        extern "C" fn $name(
            window: Handle, $($operand: $word,)* target: c_int, offset: usize, previous: Out<$word>,
        ) -> Code {
            with_window(window, |window| {
                previous.offer(window.$method($($operand,)* natural(target, "target")?, offset)?);
                Ok(())
            })
        }
    };
}

atomics! {
    u32: coll_fetch_add32 coll_swap32 coll_compare_swap32 coll_wait_value32 coll_test_value32;
    u64: coll_fetch_add64 coll_swap64 coll_compare_swap64 coll_wait_value64 coll_test_value64;
}
