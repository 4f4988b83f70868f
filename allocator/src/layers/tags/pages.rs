//! The cells of blocks that are whole pages, for which a trailer would cost a page more.
//!
//! ```text
//! root ─▶ leaf: 64 pages' cells, and four more leaves, chosen by two bits of the address at a time
//! ```
//!
//! The leaves come from the heap as they are needed, and all go back with the last block. Nothing
//! waits: a block that can't be entered gets a trailer instead.
//!
//! # Invariants
//! - **Held**: `holds` counts the entered blocks and the callers within the tree. While it is above
//!   zero, leaves are only ever added.
//! - **Closed**: while it is `CLOSED`, the tree has no block, and is being taken down.

use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicU32, AtomicUsize};

use super::trailer;
use crate::base::*;
use crate::guard::CHECKED;

const LEAF_PAGES: usize = 64;
const CLOSED: usize = usize::MAX;

/// From so many times its alignment, a block loses under 1% to its trailer.
const MOST_UNITS: usize = 128;

/// It is valid when it is all zeros.
struct Leaf {
    /// The first page's number, over `LEAF_PAGES`.
    number: usize,
    children: [AtomicPtr<Leaf>; 4],
    /// One more than the cell of the block that starts at each page, or zero.
    cells: [AtomicU32; LEAF_PAGES],
}

/// What the leaves are to the heap.
pub(super) const LEAF: Layout = Layout::new::<Leaf>();

pub(super) struct Pages {
    holds: AtomicUsize,
    root: AtomicPtr<Leaf>,
}

/// Whether a trailer would push a block of `layout` onto another page. A checked block has a header
/// anyway.
#[inline(always)]
pub(super) fn suits(layout: Layout) -> bool {
    let (size, align) = (layout.size(), layout.align());
    !CHECKED && align >= PAGE && gap_to(size, align) < trailer::LEN && size / align < MOST_UNITS
}

impl Pages {
    pub(super) const fn new() -> Self {
        Self {
            holds: AtomicUsize::new(0),
            root: AtomicPtr::new(ptr::null_mut()),
        }
    }

    /// Keeps the leaves where they are until [`Hold::leave`]. It fails only if there is no block.
    pub(super) fn hold(&self) -> Option<Hold<'_>> {
        let held = |holds: usize| (holds < CLOSED - 1).then(|| holds + 1);
        let holds = self.holds.fetch_update(Acquire, Relaxed, held);
        holds.ok().map(|_| Hold(self))
    }
}

/// One of the holds. To forget it is to leave it with a block.
#[must_use = "it ends in `leave`"]
pub(super) struct Hold<'a>(&'a Pages);

impl Hold<'_> {
    /// The place of the block at `addr`. If its leaf is missing, `grow` may give the memory for one;
    /// `shed` gets that back if another caller was quicker.
    ///
    /// # Safety
    /// `grow` must give memory of the layout [`LEAF`] that is the tree's alone.
    pub(super) unsafe fn place(
        &self,
        addr: usize,
        grow: impl Fn() -> Option<NonNull<u8>>,
        shed: impl Fn(NonNull<u8>),
    ) -> Option<&AtomicU32> {
        let number = addr / PAGE / LEAF_PAGES;
        let (mut link, mut path) = (&self.0.root, number);
        loop {
            let mut leaf = link.load(Acquire);
            if leaf.is_null() {
                let new = grow()?.cast::<Leaf>();
                // SAFETY: the caller's promise.
                unsafe {
                    new.write_bytes(0, 1);
                    (*new.as_ptr()).number = number;
                }
                let won = link.compare_exchange(leaf, new.as_ptr(), AcqRel, Acquire);
                leaf = won
                    .inspect_err(|_| shed(new.cast()))
                    .err()
                    .unwrap_or(new.as_ptr());
            }
            // SAFETY: it was whole when it was linked, and by *Held* it outlives this hold.
            let leaf = unsafe { &*leaf };
            if leaf.number == number {
                return Some(&leaf.cells[addr / PAGE % LEAF_PAGES]);
            }
            (link, path) = (&leaf.children[path % 4], path / 4);
        }
    }

    /// The place of the block at `addr`, if it has been entered.
    pub(super) fn entry(&self, addr: usize) -> Option<&AtomicU32> {
        // SAFETY: no memory is given.
        let place = unsafe { self.place(addr, || None, |_| ()) };
        place.filter(|place| place.load(Relaxed) != 0)
    }

    /// Ends this hold. If it was the last, the leaves wait for the next.
    pub(super) fn leave_standing(self) {
        self.0.holds.fetch_sub(1, Release);
    }

    /// Ends this hold, and that of so many `blocks` whose entries it has cleared. After the last,
    /// `shed` gets every leaf.
    pub(super) fn leave(self, blocks: usize, shed: impl Fn(NonNull<u8>)) {
        let Pages { holds, root } = self.0;
        if holds.fetch_sub(1 + blocks, Release) != 1 + blocks
            || root.load(Relaxed).is_null()
            || holds.compare_exchange(0, CLOSED, Acquire, Relaxed).is_err()
        {
            return;
        }
        let top = root.swap(ptr::null_mut(), Relaxed);
        holds.store(0, Release);
        // SAFETY: by *Closed* nobody else has a pointer to these leaves.
        unsafe { take_down(top, &shed) };
    }
}

/// It goes no deeper than half the bits of a leaf's number.
///
/// # Safety
/// `leaf` must be null, or the caller's alone with all that is below it.
unsafe fn take_down(leaf: *mut Leaf, shed: &dyn Fn(NonNull<u8>)) {
    let Some(leaf) = NonNull::new(leaf) else {
        return;
    };
    // SAFETY: the caller's promise.
    for child in unsafe { &leaf.as_ref().children } {
        // SAFETY: likewise.
        unsafe { take_down(child.load(Relaxed), shed) };
    }
    shed(leaf.cast());
}
