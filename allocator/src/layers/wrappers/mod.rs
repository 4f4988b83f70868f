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
