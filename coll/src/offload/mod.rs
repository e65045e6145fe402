//! Ways to run a collective beyond one start and one wait.

mod group;
mod notifier;
mod persistent;
mod triggered;

pub use group::{wait_all, wait_any};
pub use notifier::Notifier;
pub use persistent::Persistent;
pub use triggered::Armed;

/// Gives a type access to the elements of its buffers, but not to the buffers themselves, which
/// must stay where they are. While it can be borrowed, its `places()` must be its alone.
macro_rules! lends_elements {
    ($type:ident) => {
        impl<B: $crate::BufferMut> $type<B> {
            /// The elements of an operation that works in place.
            pub fn buffer(&mut self) -> &mut [B::Element] {
                // SAFETY: they are `B`'s, which is writable, and no collective is using them.
                unsafe { $crate::offload::elements(self.places().output) }
            }
        }

        impl<I: $crate::Buffer, O: $crate::BufferMut> $type<(I, O)> {
            /// The elements that the operation reads.
            pub fn input(&mut self) -> &mut [I::Element]
            where
                I: $crate::BufferMut,
            {
                let input = self.places().input.expect("an operation on two buffers has an input");
                // SAFETY: they are `I`'s, which is writable, and no collective is using them.
                unsafe { $crate::offload::elements(input) }
            }

            /// The elements that the operation writes.
            pub fn output(&mut self) -> &mut [O::Element] {
                // SAFETY: they are `O`'s, which is writable, and no collective is using them.
                unsafe { $crate::offload::elements(self.places().output) }
            }
        }
    };
}
use lends_elements;

/// # Safety
/// They must be elements of this type, which nothing else uses for this long.
unsafe fn elements<'a, T>((start, len): (*mut u8, usize)) -> &'a mut [T] {
    // SAFETY: as the caller promises.
    unsafe { std::slice::from_raw_parts_mut(start.cast(), len) }
}
