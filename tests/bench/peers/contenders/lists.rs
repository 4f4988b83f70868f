//! The limit: a free list for each size and alignment, with a bump pointer behind them.
//!
//! It never splits, merges or gives back a block, so its time is about the least that reusing
//! blocks can cost. Sizes and alignments are rounded up to a word, which a free block's link needs.

use std::alloc::Layout;

use super::bare::{Block, Exclusive};

const WORD: usize = size_of::<usize>();

/// A block of fewer words than this, aligned to a word at most, finds its list by index.
const DIRECT_LISTS: usize = 4096;

/// The places for all other lists, which are found by a hash.
const HASHED_PLACES: usize = 4096;

/// The first block of a list, or in a free block the next one.
type Link = Option<Block>;

#[derive(Clone, Copy, Default)]
struct Place {
    /// The list's size and alignment, or zero if the place is vacant.
    key: u64,
    head: Link,
}

/// # Invariants
/// - **Linked**: each block on a list is free, has the list's size and alignment, and starts with a
///   [`Link`].
/// - **Vacancy**: at least half of `hashed` is vacant, so every search ends.
pub(super) struct Lists {
    /// The start of the bytes that were never handed out, and their number.
    next: *mut u8,
    left: usize,
    direct: [Link; DIRECT_LISTS],
    hashed: [Place; HASHED_PLACES],
    hashed_lists: usize,
}

#[inline(always)]
fn words(layout: Layout) -> usize {
    layout.size().div_ceil(WORD)
}

impl Lists {
    /// The head of the layout's list. `None` if it has none yet, and there is no place for one.
    #[inline(always)]
    fn head(&mut self, layout: Layout) -> Option<&mut Link> {
        const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;

        let words = words(layout);
        if words < DIRECT_LISTS && layout.align() <= WORD {
            return Some(&mut self.direct[words]);
        }
        // A script's sizes and alignments fit 32 bits.
        let key = ((layout.align().max(WORD) as u64) << 32) | words as u64;
        let mut index = (key.wrapping_mul(GOLDEN_RATIO) >> (64 - HASHED_PLACES.ilog2())) as usize;
        if self.hashed[index].key != key {
            index = self.find_or_add(key, index)?;
        }
        Some(&mut self.hashed[index].head)
    }

    #[cold]
    fn find_or_add(&mut self, key: u64, mut index: usize) -> Option<usize> {
        while self.hashed[index].key != key {
            if self.hashed[index].key != 0 {
                index = (index + 1) % HASHED_PLACES;
            } else if self.hashed_lists < HASHED_PLACES / 2 {
                self.hashed[index].key = key;
                self.hashed_lists += 1;
            } else {
                return None;
            }
        }
        Some(index)
    }

    #[inline(always)]
    fn bump(&mut self, layout: Layout) -> Option<Block> {
        let gap = self.next.addr().wrapping_neg() & (layout.align().max(WORD) - 1);
        let len = words(layout) * WORD;
        self.left = self.left.checked_sub(gap + len)?;
        let block = self.next.wrapping_add(gap);
        self.next = block.wrapping_add(len);
        Block::new(block)
    }
}

// SAFETY: a block is either new from the region, or by *Linked* a free one that fits the layout.
unsafe impl Exclusive for Lists {
    unsafe fn over(start: *mut u8, len: usize) -> Self {
        Self {
            next: start,
            left: len,
            direct: [None; DIRECT_LISTS],
            hashed: [Place::default(); HASHED_PLACES],
            hashed_lists: 0,
        }
    }

    #[inline(always)]
    fn take(&mut self, layout: Layout) -> Option<Block> {
        let head = self.head(layout)?;
        let Some(block) = *head else {
            return self.bump(layout);
        };
        // SAFETY: by *Linked* the block starts with a link.
        *head = unsafe { block.cast::<Link>().read() };
        Some(block)
    }

    #[inline(always)]
    unsafe fn give_back(&mut self, block: Block, layout: Layout) {
        // `take` made the list, so it is there.
        if let Some(head) = self.head(layout) {
            // SAFETY: the caller gives the block up, and `bump` made it of whole, aligned words.
            unsafe { block.cast::<Link>().write(head.replace(block)) };
        }
    }

    #[inline(always)]
    unsafe fn resize(&mut self, block: Block, old: Layout, new: Layout) -> Option<Block> {
        if words(old) == words(new) {
            return Some(block);
        }
        // SAFETY: the caller passes a live block of this heap's, with its layout.
        unsafe { self.relocate(block, old, new) }
    }
}
