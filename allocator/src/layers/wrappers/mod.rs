//! Small allocators that each put one rule in front of others. They need no compare-and-swap.
//!
//! Each borrows its heaps, which stay in reach by their own names, for `init` and `stats`.

mod aligned;
mod chain;
mod hooked;

pub use self::aligned::Aligned;
pub use self::chain::{Chain, Owns};
pub(super) use self::hooked::Failure;
pub use self::hooked::Hooked;

/// Gives a wrapper the reports of the heap in its field, whose blocks are its own.
macro_rules! stands_for {
    ([$($generics:tt)*] $type:ty, $field:ident) => {
        impl<H: TryStats, $($generics)*> TryStats for $type {
            fn try_stats(&self) -> Option<Stats> {
                self.$field.try_stats()
            }

            fn explain(&self, request: Layout) -> Shortage {
                self.$field.explain(request)
            }
        }

        // SAFETY: its blocks are the heap's.
        unsafe impl<H: Owns, $($generics)*> Owns for $type {
            fn try_owns(&self, block: NonNull<u8>) -> Option<bool> {
                self.$field.try_owns(block)
            }
        }
    };
}

pub(super) use stands_for;
