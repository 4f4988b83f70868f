//! Budgets of bytes, and the allocators that keep to them.
//!
//! # Invariants
//! - **Charged first**: bytes are charged before the heap is asked, and given back after it has them.

use super::count::Count;
use super::refusal::{Reason, Refusal, Refusals};
use crate::base::*;
#[cfg(target_has_atomic = "ptr")]
use crate::layers::tags::{Context, Mode, Owner, Tagged, Tags};
use crate::layers::wrappers::{Owns, stands_for};

/// The most bytes that one owner may hold. Several allocators may share it.
///
/// A block is charged its size or its alignment, whichever is more, rounded up to two words. So tiny
/// blocks can't drain a heap for nothing.
#[derive(Debug)]
pub struct Budget {
    name: &'static str,
    limit: Count,
    used: Count,
    refusals: Refusals,
}

impl Budget {
    /// A budget of `limit_bytes`. Its `name` is for the text of a refusal.
    pub const fn new(name: &'static str, limit_bytes: usize) -> Self {
        Self {
            name,
            limit: Count::new(limit_bytes),
            used: Count::new(0),
            refusals: Refusals::new(),
        }
    }

    /// What its live blocks are charged.
    pub fn used_bytes(&self) -> usize {
        self.used.get()
    }

    /// The most that they may be.
    pub fn limit_bytes(&self) -> usize {
        self.limit.get()
    }

    /// Changes the limit. If more than that is held, blocks can still be freed and shrunk.
    pub fn set_limit_bytes(&self, bytes: usize) {
        self.limit.set(bytes);
    }

    /// How many requests it has refused. Those that the heap refused are not among them.
    pub fn refusals(&self) -> usize {
        self.refusals.count.get()
    }

    /// The last of those.
    pub fn last_refusal(&self) -> Option<Refusal> {
        self.refusals.last(|used_bytes| Reason::OverBudget {
            name: self.name,
            used_bytes,
            limit_bytes: self.limit_bytes(),
        })
    }

    fn give(&self, bytes: usize) {
        _ = self.used.update(|used| Some(used.saturating_sub(bytes)));
    }
}

fn cost(size: usize, align: usize) -> usize {
    charge(size.max(align).min(isize::MAX as usize))
}

/// Makes a `request` for `size` bytes, if `payer` allows. It replaces the `old` block, if there is one.
#[inline]
fn spend(
    payer: Option<&Budget>,
    (size, align): (usize, usize),
    old: Option<(&Budget, Layout)>,
    request: impl FnOnce() -> *mut u8,
) -> *mut u8 {
    let mut due = cost(size, align);
    let mut refund = old.map_or(0, |(_, layout)| cost(layout.size(), align));
    if (payer.zip(old)).is_some_and(|(payer, (last, _))| ptr::eq(payer, last)) {
        (due, refund) = (due.saturating_sub(refund), refund.saturating_sub(due));
    }
    let payer = payer.filter(|_| due > 0);
    if let Some(payer) = payer {
        let limit = payer.limit_bytes();
        let within = |used: usize| used.checked_add(due).filter(|&sum| sum <= limit);
        if let Err(used) = payer.used.update(within) {
            payer.refusals.note(size, align, used);
            return ptr::null_mut();
        }
    }
    let block = request();
    match block.is_null() {
        true => payer.inspect(|payer| payer.give(due)),
        false => old.map(|it| it.0).inspect(|last| last.give(refund)),
    };
    block
}

/// Implements `GlobalAlloc` for a type that says who pays for a new block, and who paid for a live one.
macro_rules! budgeted {
    ([$($generics:tt)*] $type:ty) => {
        // SAFETY: every call that is not refused goes to the heap unchanged, and nothing here unwinds.
        unsafe impl<$($generics)*> GlobalAlloc for $type {
            #[inline]
            unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
                // SAFETY: the caller's promise.
                let request = || unsafe { self.heap.alloc(layout) };
                spend(self.payer(), (layout.size(), layout.align()), None, request)
            }

            #[inline]
            unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
                // SAFETY: the caller's promise.
                let request = || unsafe { self.heap.alloc_zeroed(layout) };
                spend(self.payer(), (layout.size(), layout.align()), None, request)
            }

            #[inline]
            unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
                // SAFETY: the caller's promise.
                let payer = unsafe { self.payer_of(block, layout) };
                // SAFETY: likewise.
                unsafe { self.heap.dealloc(block, layout) };
                payer.inspect(|payer| payer.give(cost(layout.size(), layout.align())));
            }

            #[inline]
            unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
                // SAFETY: the caller's promise.
                let old = unsafe { self.payer_of(block, layout) }.map(|payer| (payer, layout));
                // SAFETY: likewise.
                let request = || unsafe { self.heap.realloc(block, layout, size) };
                spend(self.payer(), (size, layout.align()), old, request)
            }
        }
    };
}

/// A handle on a heap, whose blocks are all charged to one [`Budget`]. They must be freed through a
/// handle on that budget, or they stay charged.
#[derive(Debug)]
pub struct Limited<'a, H> {
    heap: &'a H,
    budget: &'a Budget,
}

impl<'a, H> Limited<'a, H> {
    /// A handle on `heap`.
    pub const fn new(heap: &'a H, budget: &'a Budget) -> Self {
        Self { heap, budget }
    }

    fn payer(&self) -> Option<&Budget> {
        Some(self.budget)
    }

    /// # Safety
    /// None is needed. It is `unsafe` as its namesake is.
    unsafe fn payer_of(&self, _: *mut u8, _: Layout) -> Option<&Budget> {
        self.payer()
    }
}

impl<H> Clone for Limited<'_, H> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<H> Copy for Limited<'_, H> {}

budgeted!([H: GlobalAlloc] Limited<'_, H>);
stands_for!([] Limited<'_, H>, heap);

/// A [`Tagged`] heap in which each block is charged to the budget of its owner, whoever frees it: a
/// `#[global_allocator]`.
///
/// Blocks that are taken from the `Tagged` directly are not charged, and should go back that way. A
/// `realloc` gives a block to the scope's owner, who must have room for it.
#[cfg(target_has_atomic = "ptr")]
#[derive(Debug)]
pub struct LimitedByTag<'a, H, T> {
    heap: &'a Tagged<'a, H, T>,
    budget_of: Chooser<'a>,
}

#[cfg(target_has_atomic = "ptr")]
type Chooser<'a> = fn(Option<&Owner>) -> Option<&'a Budget>;

#[cfg(target_has_atomic = "ptr")]
impl<'a, H, C: Context, M: Mode> LimitedByTag<'a, H, Tags<C, M>> {
    /// `budget_of` says which budget an owner has, if any. It is given `None` if tags are off, or their
    /// table had no room for the scope: a budget for that keeps an owner from getting round its own.
    ///
    /// It runs in each call, so it must not allocate, and a panic in it aborts the program. For as long
    /// as an owner has blocks, it should give the same answer, or the counts go wrong.
    pub const fn new(heap: &'a Tagged<'a, H, Tags<C, M>>, budget_of: Chooser<'a>) -> Self {
        Self { heap, budget_of }
    }

    /// The chooser is safe code, and may panic. A global allocator must not unwind, so this ABI aborts.
    extern "C" fn choose(&self, owner: Option<&Owner>) -> Option<&'a Budget> {
        (self.budget_of)(owner)
    }

    fn payer(&self) -> Option<&Budget> {
        self.choose(self.heap.tags().current().as_ref())
    }

    /// # Safety
    /// `block` must be a live block of the heap, of `layout`.
    unsafe fn payer_of(&self, block: *mut u8, layout: Layout) -> Option<&Budget> {
        // SAFETY: the caller's promise.
        let owner = unsafe { self.heap.owner_of(NonNull::new(block)?, layout) };
        self.choose(owner.as_ref())
    }
}

#[cfg(target_has_atomic = "ptr")]
budgeted!([H: GlobalAlloc, C: Context, M: Mode] LimitedByTag<'_, H, Tags<C, M>>);
