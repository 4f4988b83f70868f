//! Refuses requests that a heap could have met: over a budget, from a reserve, or as a test.
//!
//! | Type | Refuses a request |
//! |---|---|
//! | [`Limited`] | that would take this handle past its [`Budget`] |
//! | `LimitedByTag` | that would take its tag's owner past that owner's budget |
//! | [`Reserved`] | that only the reserve could meet, unless it is marked |
//! | [`Failing`] | that is the Nth |
//!
//! ```
//! use core::alloc::{GlobalAlloc, Layout};
//! use runheap::LockedHeap;
//! use runheap::limits::{Budget, Limited};
//!
//! static HEAP: LockedHeap = LockedHeap::empty();
//! HEAP.lock().init_from_slice(Box::leak(Box::new_uninit_slice(1 << 16)));
//!
//! let budget = Budget::new("shell", 1000);
//! let shell = Limited::new(&HEAP, &budget);
//! let layout = Layout::new::<[u8; 640]>();
//! // SAFETY: the size is not zero.
//! let [first, second] = [(); 2].map(|()| unsafe { shell.alloc(layout) });
//! assert!(!first.is_null() && second.is_null());
//! assert_eq!(
//!     budget.last_refusal().unwrap().to_string(),
//!     "640 bytes were refused: shell had 640 of its 1000"
//! );
//! ```
//!
//! Each is a `GlobalAlloc`, borrows its heap, and takes no lock. With no
//! compare-and-swap, the module needs the feature `critical-section`.

mod budget;
mod count;
mod failing;
mod refusal;
mod reserved;

#[cfg(target_has_atomic = "ptr")]
pub use self::budget::LimitedByTag;
pub use self::budget::{Budget, Limited};
pub use self::failing::Failing;
pub use self::refusal::{Reason, Refusal};
pub use self::reserved::{Marked, Reserved};
