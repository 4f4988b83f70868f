//! Who holds the memory: a layer that counts live blocks by their owner and their call site.
//!
//! ```text
//!  scope word ──▶ key ─────────▶ cell, one for each key and CPU
//!  (per CPU)      origin, kind,   bytes, and blocks by size
//!                 task, device,     ▲
//!                 call stack        │
//!                       | block | trailer |
//! ```
//!
//! Entering a scope finds its [`Tag`] in a bounded table of keys. Each block that is allocated in
//! it is added to one cell, and ends in that cell's number, so that it can be taken off again when
//! it is freed. Queries read the table and never the heap.
//!
//! ```
//! use core::alloc::{GlobalAlloc, Layout};
//! use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};
//! use runheap::LockedHeap;
//! use runheap::tags::{ByOwner, Context, Query, Tag, Tagged, Tags};
//!
//! /// A machine with one CPU, whose interrupt handlers don't allocate.
//! struct OneCpu;
//! static SCOPE: AtomicUsize = AtomicUsize::new(0);
//!
//! // SAFETY: neither method unwinds.
//! unsafe impl Context for OneCpu {
//!     fn scope_word() -> usize {
//!         SCOPE.load(Relaxed)
//!     }
//!     fn set_scope_word(word: usize) {
//!         SCOPE.store(word, Relaxed);
//!     }
//! }
//!
//! type MyTags = Tags<OneCpu, ByOwner<32, 1>>;
//! static TAGS: MyTags = Tags::new();
//! # const _: &str = stringify! {
//! #[global_allocator]
//! # };
//! static HEAP: Tagged<LockedHeap, MyTags> = Tagged::new(LockedHeap::empty(), &TAGS);
//! HEAP.lock().init_from_slice(Box::leak(Box::new_uninit_slice(1 << 16)));
//!
//! let scope = TAGS.enter(Tag::new().origin("net").kind("packet"));
//! // SAFETY: the size is not zero.
//! let packet = unsafe { HEAP.alloc(Layout::new::<[u8; 1500]>()) };
//! drop(scope);
//!
//! let group = TAGS.histograms(Query::new())?.next().unwrap();
//! assert_eq!((&*group.holder, group.blocks, group.bytes), ("net", 1, 1500));
//! # Ok::<(), runheap::tags::QueryError>(())
//! ```
//!
//! The module is there on every target that has compare-and-swap.

mod calls;
mod cell;
mod context;
mod future;
mod labeller;
mod mode;
mod name;
mod pages;
mod query;
mod report;
mod scope;
mod snapshot;
mod table;
mod tag;
mod tagged;
mod trailer;

use core::marker::PhantomData;

pub use self::context::{Context, Cpu, KeyId};
pub use self::future::Scoped;
pub use self::mode::{ByOwner, BySite, Mode, Off};
pub use self::name::Name;
pub use self::query::{Group, Histograms, Query, QueryError, Unattributed};
pub use self::report::{Holder, OutOfMemory};
pub use self::scope::{Key, SavedScope, Scope};
pub use self::snapshot::{Change, Holding, Snapshot};
pub use self::tag::{Owner, Site, Tag};
pub use self::tagged::{Tagged, Under};
pub use crate::base::Cause;
use crate::base::*;

/// The table in which one or more [`Tagged`] heaps count their blocks.
///
/// `C` is the platform's [`Context`], and `M` is [`Off`], [`ByOwner`] or [`BySite`]. A new table is
/// all zeros, so in a `static` of its own it takes no room in the program's image.
///
/// No method takes a lock, waits or allocates, so all may be called from any handler.
pub struct Tags<C, M> {
    mode: M,
    context: PhantomData<fn() -> C>,
}

impl<C: Context, M: Mode> Tags<C, M> {
    /// A table with nothing in it.
    pub const fn new() -> Self {
        Self {
            mode: M::NEW,
            context: PhantomData,
        }
    }
}

impl<C: Context, M: Mode> Default for Tags<C, M> {
    fn default() -> Self {
        Self::new()
    }
}

impl<C, M> fmt::Debug for Tags<C, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tags").finish_non_exhaustive()
    }
}
