//! Zeroed blocks, without writing to pages that are known to be zero.

use core::ops::Range;
use core::ptr::NonNull;

use super::Runs;
use crate::advice::{Advice, idle_pages};
use crate::chunk::{Page, leading};
use crate::error::AllocError;
use crate::units::PAGE;

/// A new block, of which the bytes `zero` are zero already. The rest can be wiped with no lock.
#[must_use]
pub(crate) struct Unwiped {
    block: NonNull<u8>,
    zero: Range<usize>,
}

impl Unwiped {
    /// A block of which nothing is known.
    #[inline]
    pub(crate) fn whole(block: NonNull<u8>) -> Self {
        Self { block, zero: 0..0 }
    }

    /// Makes the first `size` bytes zero.
    ///
    /// # Safety
    /// `size` must be what the block was allocated for.
    #[inline]
    pub(crate) unsafe fn wipe(self, size: usize) -> NonNull<u8> {
        let Range { start, end } = self.zero;
        // SAFETY: both stretches lie in the first `size` bytes of a block that nobody has yet.
        unsafe {
            if start > 0 {
                self.block.write_bytes(0, start.min(size));
            }
            if end < size {
                self.block.add(end).write_bytes(0, size - end);
            }
        }
        self.block
    }
}

impl<A: Advice> Runs<A> {
    /// As [`allocate`](Self::allocate), and says which part of the block needs no wiping.
    pub(crate) fn allocate_unwiped(
        &mut self,
        len: usize,
        align: usize,
    ) -> Result<Unwiped, AllocError> {
        let fit = self.bins.find(len, align).ok_or(AllocError::NoRoom)?;
        // SAFETY: a `Fit` names a run in the bins, so it lies in a chunk.
        let chunk = unsafe { self.chunks.of(fit.run.addr()) };
        let mut trusted = idle_pages(
            fit.run.addr()..fit.run.addr() + fit.run_len,
            self.page_group(),
        );
        if self.ledger().is_none() {
            // Nothing keeps the flags up to date, so they hold only for pages not used before.
            trusted.start = trusted.start.max(chunk.ready_pages().end);
        }
        let block = self.take(fit, len)?;
        let start = block.addr().get();
        let pages = trusted.start.max(start / PAGE)..trusted.end.min((start + len).div_ceil(PAGE));
        // SAFETY: `take` made the block's pages ready.
        let mut rest: &[Page] = unsafe { chunk.pages(pages.clone()) };
        let offset_of = |rest: &[Page]| {
            ((pages.end - rest.len()) * PAGE)
                .saturating_sub(start)
                .min(len)
        };
        let skip = |rest: &mut &[Page], flags| {
            *rest = rest
                .get(leading(rest, Page::ZERO, flags)..)
                .unwrap_or_default();
        };
        let mut zero: Option<Range<usize>> = None;
        loop {
            skip(&mut rest, Page::empty());
            if rest.is_empty() {
                return Ok(Unwiped {
                    block,
                    zero: zero.unwrap_or(0..0),
                });
            }
            let from = offset_of(rest);
            skip(&mut rest, Page::ZERO);
            let zero = zero.get_or_insert(from..from);
            // SAFETY: the bytes between two stretches of zero pages lie in the new block.
            unsafe { block.add(zero.end).write_bytes(0, from - zero.end) };
            zero.end = offset_of(rest);
        }
    }
}
