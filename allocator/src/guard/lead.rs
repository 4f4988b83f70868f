//! Blocks that have a *lead*: `malloc` keeps their first `align` bytes, and gives C the rest. Reports on
//! them have C's pointer and C's size.
//!
//! Only `GlobalAlloc` lies between `malloc` and the heap, so the layout that is being asked for is left
//! here. A request for the very same layout, by a handler or another CPU at that moment, is taken for it;
//! and one that meets another from C may go unmarked. Either changes no more than a report's figures.

use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::header::{self, POISON, TRAILER_BYTES};
use super::misuse::{Misuse, MisuseKind};
use crate::base::*;

/// The [`key`] of the request, or zero.
static ASKED: AtomicUsize = AtomicUsize::new(0);

fn key(size: usize, align: usize) -> usize {
    size << 6 | align.ilog2() as usize
}

pub(super) fn ask(layout: Layout, request: impl FnOnce() -> *mut u8) -> *mut u8 {
    ASKED.store(key(layout.size(), layout.align()), Relaxed);
    let block = request();
    ASKED.store(0, Relaxed);
    block
}

/// Whether a new block of `layout` is the one that is being asked for, with or without a tag.
#[inline]
pub(super) fn is_asked(layout: Layout) -> bool {
    let (asked, size) = (ASKED.load(Relaxed), layout.size());
    asked != 0
        && [size, size.wrapping_sub(TRAILER_BYTES)]
            .into_iter()
            .any(|it| key(it, layout.align()) == asked)
}

/// The layout in the lead before `bytes`, or what is wrong with the pointer.
///
/// # Safety
/// If it is aligned, the two words before it must be fit to read.
pub(super) unsafe fn read(bytes: NonNull<u8>) -> Result<Layout, Misuse> {
    const POISONED: usize = usize::from_ne_bytes([POISON; WORD]);

    let addr = bytes.addr().get();
    let foreign = Misuse::at(MisuseKind::ForeignPointer, addr);
    if !addr.is_multiple_of(GRANULE) {
        return Err(foreign);
    }
    // SAFETY: the caller's promise. Beyond the first two, a word is read only below poison, which has
    // a header below it.
    let word_before =
        |offset: usize| unsafe { bytes.sub(offset).cast::<usize>().sub(1).read_volatile() };
    let (size, align) = (word_before(WORD), word_before(0));
    if [size, align] != [POISONED; 2] {
        let is_sound = |_: &Layout| GRANULE <= align && align < size && addr.is_multiple_of(align);
        return Layout::from_size_align(size, align)
            .ok()
            .filter(is_sound)
            .ok_or(foreign);
    }
    // While the block is in quarantine, its header is where the poison ends.
    let most = 1 << addr.trailing_zeros();
    let lead = (GRANULE..=most)
        .step_by(WORD)
        .find(|&offset| word_before(offset) != POISONED);
    // SAFETY: as above.
    let layout = lead.and_then(|lead| unsafe { header::peek_led(bytes.sub(lead), lead) });
    Err(Misuse {
        block: layout.map(|layout| (addr, layout)),
        ..Misuse::at(MisuseKind::DoubleFree, addr)
    })
}
