//! What a `FirmwareHeap` locks: the heap in constant time, or in a checked build, the one with the checks.

use core::mem::MaybeUninit;

use super::masked::Masked;
use crate::base::*;
use crate::guard::{CHECKED, Guard, Hooks, SEALED, WIPES};
use crate::heap::Heap;
use crate::memory::Region;
use crate::memory::tlsf::{LaidOut, Search, Tlsf};

pub(super) type Chosen = <Build<CHECKED> as Choice>::Core;

pub(super) struct Build<const IS_CHECKED: bool>;

pub(super) trait Choice {
    type Core: Core;
}

impl Choice for Build<false> {
    type Core = Tlsf;
}

impl Choice for Build<true> {
    type Core = Checked;
}

/// The functions with no `self` lock as little as they can.
pub(super) trait Core: Send + Sized {
    type Plan;

    /// It is all zeros, so that a static one costs no flash.
    const EMPTY: Self;

    fn plan(region: Region) -> Result<Self::Plan, RegionError>;
    fn add(&mut self, plan: Self::Plan, is_last: bool) -> Result<(), RegionError>;
    fn overlaps(&mut self, first: usize, last: usize) -> bool;

    fn alloc(heap: &Masked<Self>, layout: Layout) -> *mut u8;

    /// # Safety
    /// `block` must be live, of `layout`, and unused from now on.
    unsafe fn dealloc(heap: &Masked<Self>, block: *mut u8, layout: Layout);

    /// # Safety
    /// `block` must be live and of `layout`, and `size` valid at its alignment.
    unsafe fn realloc(heap: &Masked<Self>, block: *mut u8, layout: Layout, size: usize) -> *mut u8;

    fn size(&mut self) -> usize;
    fn used(&mut self) -> usize;

    fn free(&mut self) -> usize {
        self.size().saturating_sub(self.used())
    }

    fn stats(&mut self) -> Stats;
    fn check(&mut self) -> Result<(), Corruption>;

    /// The next of each, for a `cursor` that began at zero. It is `None` once there can be no more.
    fn chunk(&mut self, cursor: &mut Option<usize>, scale: Scale) -> Option<ChunkReport>;
    fn stretch(&mut self, cursor: &mut Option<usize>) -> Option<PageStretch>;
}

impl Core for Tlsf {
    type Plan = LaidOut;

    const EMPTY: Self = Self::EMPTY;

    #[inline]
    fn plan(region: Region) -> Result<LaidOut, RegionError> {
        LaidOut::new(region)
    }

    #[inline]
    fn add(&mut self, plan: LaidOut, is_last: bool) -> Result<(), RegionError> {
        Self::add(self, plan, is_last);
        Ok(())
    }

    fn overlaps(&mut self, first: usize, last: usize) -> bool {
        Self::overlaps(self, first, last)
    }

    #[inline]
    fn alloc(heap: &Masked<Self>, layout: Layout) -> *mut u8 {
        // SAFETY: they are a layout's.
        unsafe { request(heap, layout.size(), layout.align()) }
    }

    #[inline]
    unsafe fn dealloc(heap: &Masked<Self>, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { give_up(heap, block, charge(layout.size()), 0, 0) };
    }

    #[inline]
    unsafe fn realloc(heap: &Masked<Self>, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // A size that no layout has must fail, and not wrap round to a charge of zero.
        let size = size.min(isize::MAX as usize);
        let (old, new) = (charge(layout.size()), charge(size));
        // Each region has exposed its provenance: see `widened`.
        let block = ptr::with_exposed_provenance_mut::<u8>(block.addr());
        // SAFETY: the caller's promise. Each length is whole granules, and a new block is apart from
        // the old one.
        unsafe {
            match give_up(heap, block, old, size, new) {
                now if now == new => return block,
                MISUSED if SEALED => return ptr::null_mut(),
                _ => {}
            }
            let moved = request(heap, size, layout.align());
            if !moved.is_null() {
                copy_granules(block, moved, old.min(new));
                give_up(heap, block, old, 0, 0);
            }
            moved
        }
    }

    fn size(&mut self) -> usize {
        Self::size(self)
    }

    fn used(&mut self) -> usize {
        Self::used(self)
    }

    fn stats(&mut self) -> Stats {
        Self::stats(self)
    }

    fn check(&mut self) -> Result<(), Corruption> {
        Self::check(self)
    }

    fn chunk(&mut self, cursor: &mut Option<usize>, scale: Scale) -> Option<ChunkReport> {
        let report = self.report_from((*cursor)?, scale)?;
        *cursor = report.start.checked_add(report.total_bytes);
        Some(report)
    }

    fn stretch(&mut self, cursor: &mut Option<usize>) -> Option<PageStretch> {
        let (stretch, last) = self.stretch_from((*cursor)?)?;
        *cursor = last.checked_add(1);
        Some(stretch)
    }
}

/// # Safety
/// `size` must be at most `isize::MAX`, and `align` a power of two.
#[inline(never)]
unsafe fn request(heap: &Masked<Tlsf>, size: usize, align: usize) -> *mut u8 {
    let len = charge(size);
    // SAFETY: the caller's promise, and the search is made for the length.
    unsafe { allocate(heap, len, Search::new(len, align)) }
}

/// This and the next are apart from their callers, so that what those work out stays outside the lock.
///
/// # Safety
/// As for [`Tlsf::allocate`].
#[inline(never)]
unsafe fn allocate(heap: &Masked<Tlsf>, len: usize, search: Search) -> *mut u8 {
    // SAFETY: the caller's promise.
    let block = heap.with(|heap| unsafe { heap.allocate(len, search) });
    let block = block.unwrap_or(Ok(ptr::null_mut()));
    Guard::report(block.err());
    block.unwrap_or(ptr::null_mut())
}

/// What [`resize`] gives once it has reported a misuse. A build that wipes gives it to a call that has
/// interrupted another too, as that must leave its block as it is.
const MISUSED: usize = usize::MAX;

/// [`resize`], once any bytes past the first `kept` have been wiped, if the build does that.
///
/// # Safety
/// As for [`Tlsf::resize`], and those bytes must be unused from now on.
#[inline(always)]
unsafe fn give_up(
    heap: &Masked<Tlsf>,
    block: *mut u8,
    old: usize,
    kept: usize,
    new: usize,
) -> usize {
    // SAFETY: the caller's promise. To keep its length changes no block, and says whether there is one.
    unsafe {
        if WIPES && kept < old {
            if resize(heap, block.addr(), old, old) == MISUSED {
                return MISUSED;
            }
            ptr::with_exposed_provenance_mut::<u8>(block.addr() + kept).write_bytes(0, old - kept);
        }
        resize(heap, block.addr(), old, new)
    }
}

/// # Safety
/// As for [`Tlsf::resize`].
#[inline(never)]
unsafe fn resize(heap: &Masked<Tlsf>, addr: usize, old: usize, new: usize) -> usize {
    // SAFETY: the caller's promise.
    let charge = heap.with(|heap| unsafe { heap.resize(addr, old, new) });
    let charge = charge.unwrap_or(Ok(if WIPES { MISUSED } else { old }));
    Guard::report(charge.err());
    charge.unwrap_or(MISUSED)
}

/// On a microcontroller, `memcpy` would set the stack that a `realloc` needs.
///
/// # Safety
/// As for `ptr::copy_nonoverlapping`, and the pointers and `len` must be multiples of a granule.
#[inline(always)]
unsafe fn copy_granules(from: *const u8, to: *mut u8, mut len: usize) {
    type Granule = MaybeUninit<[usize; 2]>;

    // SAFETY: the caller's promise.
    unsafe {
        if !COMPACT {
            return ptr::copy_nonoverlapping(from, to, len);
        }
        let (mut from, mut to) = (from.cast::<Granule>(), to.cast::<Granule>());
        while len != 0 {
            *to = *from;
            (from, to, len) = (from.add(1), to.add(1), len - GRANULE);
        }
    }
}

/// A [`Heap`] that is made when it is first used.
pub(super) struct Checked {
    is_born: bool,
    heap: MaybeUninit<Heap>,
}

impl Checked {
    fn heap(&mut self) -> &mut Heap {
        if !mem::replace(&mut self.is_born, true) {
            self.heap.write(const { Heap::empty() });
        }
        // SAFETY: it was written when it was born.
        unsafe { self.heap.assume_init_mut() }
    }
}

// The methods are inline where `Heap::new` is, and for the same reason.
impl Core for Checked {
    type Plan = Region;

    const EMPTY: Self = Self {
        is_born: false,
        heap: MaybeUninit::uninit(),
    };

    #[cfg_attr(target_pointer_width = "64", inline)]
    fn plan(region: Region) -> Result<Region, RegionError> {
        Ok(region)
    }

    #[cfg_attr(target_pointer_width = "64", inline)]
    fn add(&mut self, region: Region, _: bool) -> Result<(), RegionError> {
        self.heap().arena.engine.add(region)
    }

    #[cfg_attr(target_pointer_width = "64", inline)]
    fn overlaps(&mut self, first: usize, last: usize) -> bool {
        self.heap().arena.engine.overlaps(first, last)
    }

    #[cfg_attr(target_pointer_width = "64", inline)]
    fn alloc(heap: &Masked<Self>, layout: Layout) -> *mut u8 {
        let block = heap.with(|it| it.heap().allocate(layout).ok());
        block.flatten().map_or(ptr::null_mut(), NonNull::as_ptr)
    }

    #[cfg_attr(target_pointer_width = "64", inline)]
    unsafe fn dealloc(heap: &Masked<Self>, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        heap.with(|it| unsafe { it.heap().deallocate(NonNull::new_unchecked(block), layout) });
    }

    #[cfg_attr(target_pointer_width = "64", inline)]
    unsafe fn realloc(heap: &Masked<Self>, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's promise.
        let resize = |it: &mut Self| unsafe {
            (it.heap())
                .reallocate(NonNull::new_unchecked(block), layout, size)
                .ok()
        };
        (heap.with(resize).flatten()).map_or(ptr::null_mut(), NonNull::as_ptr)
    }

    #[cfg_attr(target_pointer_width = "64", inline)]
    fn size(&mut self) -> usize {
        self.heap().size()
    }

    #[cfg_attr(target_pointer_width = "64", inline)]
    fn used(&mut self) -> usize {
        self.heap().used()
    }

    #[cfg_attr(target_pointer_width = "64", inline)]
    fn free(&mut self) -> usize {
        self.heap().free()
    }

    #[cfg_attr(target_pointer_width = "64", inline)]
    fn stats(&mut self) -> Stats {
        self.heap().stats()
    }

    #[cfg_attr(target_pointer_width = "64", inline)]
    fn check(&mut self) -> Result<(), Corruption> {
        self.heap().check()
    }

    #[cfg_attr(target_pointer_width = "64", inline)]
    fn chunk(&mut self, cursor: &mut Option<usize>, scale: Scale) -> Option<ChunkReport> {
        self.heap()
            .chunks(scale)
            .nth(cursor.replace((*cursor)? + 1)?)
    }

    #[cfg_attr(target_pointer_width = "64", inline)]
    fn stretch(&mut self, cursor: &mut Option<usize>) -> Option<PageStretch> {
        self.heap().page_map().nth(cursor.replace((*cursor)? + 1)?)
    }
}
