//! Misuse checks: the feature `checked`.
//!
//! ```text
//! allocate ──> live, between a header and a fence ──> free ──> poisoned, in quarantine ──> free run
//! ```
//!
//! Each block is cut straight from the runs, under its heap's lock. Caches and slabs are never made:
//! they could not tell a good pointer from a bad one, and would be more tables to damage.
//!
//! A heap only *notes* a misuse, and leaves what is damaged alone. Whoever holds the lock takes the
//! note, unlocks, and reports it: that is this file's part. The parts that need a layer's insides
//! are `heap::checked`, `smp::checked` and `runs::vet`.

mod guard;
pub(crate) mod label;
mod misuse;
mod quarantine;

use core::alloc::Layout;
use core::ptr::NonNull;

pub(crate) use self::guard::{Era, Guarded, HEADER_BYTES, LEAST_GUARDS, State, extent};
pub(crate) use self::misuse::report;
pub use self::misuse::{Misuse, MisuseHandler, MisuseKind, set_misuse_handler};
pub(crate) use self::quarantine::Quarantine;
use crate::advice::Advice;
use crate::error::AllocError;
use crate::heap::{Effort, Heap};
use crate::shared::{self, Shared};
use crate::source::Spare;

/// What a checked heap keeps beside its runs.
pub(crate) struct Watch {
    pub(crate) quarantine: Quarantine,
    pub(crate) era: Era,
    /// Bytes of runs that live blocks take beyond their charge.
    pub(crate) guard_bytes: usize,
    /// The first misuse that is yet to be reported.
    pub(crate) noted: Option<Misuse>,
}

impl Watch {
    pub(crate) const NEW: Self = Self {
        quarantine: Quarantine::EMPTY,
        era: Era::NONE,
        guard_bytes: 0,
        noted: None,
    };

    #[cold]
    pub(crate) fn note(&mut self, misuse: Misuse) {
        self.noted.get_or_insert(misuse);
    }
}

/// A way to one or more heaps. Each method reports what was noted, once it holds no lock.
pub(crate) trait Front: Sized {
    type Advice: Advice;

    /// Allocates, in every way that there is.
    fn obtain(&mut self, layout: Layout) -> Result<NonNull<u8>, AllocError>;

    /// Runs `f` on the heap that owns `block`, or reports that none does.
    fn with_owner<T>(
        &mut self,
        block: NonNull<u8>,
        f: impl FnMut(&mut Heap<Self::Advice>) -> Option<T>,
    ) -> Option<T>;
}

impl<A: Advice> Front for &mut Heap<A> {
    type Advice = A;

    fn obtain(&mut self, layout: Layout) -> Result<NonNull<u8>, AllocError> {
        let result = self.allocate_guarded(layout, Effort::Last);
        report(self.take_misuse());
        result
    }

    fn with_owner<T>(
        &mut self,
        _: NonNull<u8>,
        mut f: impl FnMut(&mut Heap<A>) -> Option<T>,
    ) -> Option<T> {
        let result = f(self);
        report(self.take_misuse());
        result
    }
}

/// A heap that has locks.
pub(crate) struct Locks<'a, H>(pub(crate) &'a H);

impl<H: Shared> Front for Locks<'_, H> {
    type Advice = H::Advice;

    fn obtain(&mut self, layout: Layout) -> Result<NonNull<u8>, AllocError> {
        let mut misuse = None;
        let mut attempt = |heap: &mut Heap<H::Advice>, effort| {
            let result = heap.allocate_guarded(layout, effort);
            misuse = misuse.or_else(|| heap.take_misuse());
            result
        };
        let first = self.0.with_home(|heap| attempt(heap, Effort::Usual));
        let result = first.or_else(|error| shared::relieve(self.0, layout, error, attempt));
        report(misuse);
        result
    }

    fn with_owner<T>(
        &mut self,
        block: NonNull<u8>,
        mut f: impl FnMut(&mut Heap<H::Advice>) -> Option<T>,
    ) -> Option<T> {
        let has_source = self.0.source().is_some();
        let found = self.0.find_in_heaps(|heap| {
            heap.owns(block).then(|| {
                let result = f(heap);
                let surplus = has_source && heap.has_surplus_chunk();
                (result, heap.take_misuse(), surplus)
            })
        });
        let (result, misuse, surplus) =
            found.unwrap_or((None, Some(Misuse::foreign(block)), false));
        if surplus {
            shared::release_empty_chunks(self.0, Spare::Keep);
        }
        report(misuse);
        result
    }
}

pub(crate) fn allocate(
    mut front: impl Front,
    layout: Layout,
    zeroed: bool,
) -> Result<NonNull<u8>, AllocError> {
    let block = front.obtain(layout)?;
    if zeroed {
        // SAFETY: the block is new, and was allocated for this size.
        unsafe { block.write_bytes(0, layout.size()) };
    }
    Ok(block)
}

/// Allocates from resident pages of any of the heaps.
pub(crate) fn allocate_resident(
    heaps: &impl Shared,
    layout: Layout,
) -> Result<NonNull<u8>, AllocError> {
    let mut misuse = None;
    let block = heaps.find_in_heaps(|heap| {
        let block = heap.take_resident_guarded(layout);
        misuse = misuse.or_else(|| heap.take_misuse());
        block
    });
    report(misuse);
    block
        .ok_or(AllocError::NoRoom)
        .inspect_err(|_| heaps.with_home(Heap::count_failure))
}

/// # Safety
/// If `block` is a live block of `layout`, it must be unused from now on.
pub(crate) unsafe fn deallocate(mut front: impl Front, block: NonNull<u8>, layout: Layout) {
    // SAFETY: the caller's promise.
    front.with_owner(block, |heap| unsafe {
        heap.deallocate_guarded(block, layout)
    });
}

/// A misused block is left alone, and the request fails.
///
/// # Safety
/// If `block` is a live block of layout `old`, it must be the caller's.
pub(crate) unsafe fn reallocate(
    mut front: impl Front,
    block: NonNull<u8>,
    old: Layout,
    new_size: usize,
) -> Result<NonNull<u8>, AllocError> {
    let new = Layout::from_size_align(new_size, old.align()).map_err(|_| AllocError::NoRoom)?;
    // SAFETY: the caller's promise.
    let resize = |heap: &mut Heap<_>| unsafe { heap.resize_guarded(block, old, new_size) };
    let resized = front.with_owner(block, resize);
    if resized.ok_or(AllocError::NoRoom)? {
        return Ok(block);
    }
    match front.obtain(new) {
        // SAFETY: the block has been vetted, and the new one is apart from it and longer.
        Ok(moved) => unsafe {
            moved.copy_from_nonoverlapping(block, old.size());
            deallocate(front, block, old);
            Ok(moved)
        },
        // The quarantine was emptied on the way, which may have freed the bytes above the block.
        Err(error) => match front.with_owner(block, resize) {
            Some(true) => Ok(block),
            _ => Err(error),
        },
    }
}

/// A length of region that can serve `layout` and its guards.
pub(crate) fn region_size_for(layout: Layout) -> Option<usize> {
    let extent = Layout::from_size_align(extent(layout.size())?, layout.align());
    crate::runs::region_len_for(extent.ok()?)
}

#[cfg(doctest)]
#[doc = include_str!("../../../docs/checks.md")]
struct Manual;
