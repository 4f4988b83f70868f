//! The heaps' own ways to allocate, with tags.
//!
//! Those that a `Tagged` reaches through `Deref` know nothing of tags, and a block must not cross
//! from one kind of call to the other. So each has a tagged twin here, and is itself deprecated.

use lock_api::RawMutex;

use super::tagged::dealloc;
use super::{Context, Mode, Tagged, Tags};
use crate::base::*;
use crate::front::LockedHeap;
#[cfg(feature = "critical-section")]
use crate::front::firmware::FirmwareHeap;
use crate::front::smp::SmpHeap;
use crate::memory::Advice;
use crate::platform::{Cpus, Source};

macro_rules! tagged {
    ($tagged:ident = $plain:ident, may_wait: $may_wait:literal, $release:path) => {
        #[doc = concat!("The heap's `", stringify!($plain), "`, for a block with the scope's tag.")]
        /// It is freed as a `Box` is, by this value's `dealloc`.
        ///
        /// # Errors
        /// When the heap's call fails.
        pub fn $tagged(&self, layout: Layout) -> Result<NonNull<u8>, AllocError> {
            // SAFETY: the heap's calls give a live block of the layout, and free one.
            unsafe { self.counted(layout, $may_wait, |all| self.heap().$plain(all), $release) }
        }
    };
}

macro_rules! untagged {
    ($plain:ident, $note:literal) => {
        #[doc = concat!("The heap's `", stringify!($plain), "`. The block has no tag.")]
        ///
        /// # Errors
        /// When the heap's call fails.
        #[deprecated = $note]
        pub fn $plain(&self, layout: Layout) -> Result<NonNull<u8>, AllocError> {
            self.heap().$plain(layout)
        }
    };
}

impl<R: RawMutex, A: Advice, S: Source, C: Context, M: Mode>
    Tagged<'_, LockedHeap<R, A, S>, Tags<C, M>>
{
    tagged!(allocate_tagged = allocate, may_wait: true, dealloc);
    tagged!(allocate_resident_tagged = allocate_resident, may_wait: false, dealloc);
    untagged!(
        allocate,
        "use `allocate_tagged`: only `heap()` can free this block"
    );
    untagged!(
        allocate_resident,
        "use `allocate_resident_tagged`: only `heap()` can free this block"
    );
}

impl<P: Cpus, A: Advice + Send, S: Source + Sync, C: Context, M: Mode>
    Tagged<'_, SmpHeap<P, A, S>, Tags<C, M>>
{
    tagged!(allocate_tagged = allocate, may_wait: true, dealloc);
    tagged!(allocate_resident_tagged = allocate_resident, may_wait: false, dealloc);
    tagged!(allocate_nowait_tagged = allocate_nowait, may_wait: false, SmpHeap::deallocate_nowait);
    untagged!(
        allocate,
        "use `allocate_tagged`: only `heap()` can free this block"
    );
    untagged!(
        allocate_resident,
        "use `allocate_resident_tagged`: only `heap()` can free this block"
    );
    untagged!(
        allocate_nowait,
        "use `allocate_nowait_tagged`: only `heap()` can free this block"
    );

    /// [`SmpHeap::deallocate_nowait`], for a block that has a tag, as a `Box`'s has.
    ///
    /// # Safety
    /// `block` must be a live block of this allocator, of `layout`, that is unused from now on.
    pub unsafe fn deallocate_nowait_tagged(&self, block: NonNull<u8>, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { self.uncount(block, layout, SmpHeap::deallocate_nowait) }
    }

    /// [`SmpHeap::deallocate_nowait`], for a block that has no tag.
    ///
    /// # Safety
    /// `block` must be a live block of `layout` that came from the heap underneath, and so not a
    /// `Box`'s. It must be unused from now on.
    #[deprecated = "only for a block with no tag: use `deallocate_nowait_tagged`, or `heap()`"]
    pub unsafe fn deallocate_nowait(&self, block: NonNull<u8>, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { self.heap().deallocate_nowait(block, layout) }
    }
}

#[cfg(feature = "critical-section")]
impl<C: Context, M: Mode> Tagged<'_, FirmwareHeap, Tags<C, M>> {
    tagged!(allocate_tagged = allocate, may_wait: true, dealloc);
    untagged!(
        allocate,
        "use `allocate_tagged`: only `heap()` can free this block"
    );
}
