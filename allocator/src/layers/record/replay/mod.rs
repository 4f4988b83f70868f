//! Makes recorded calls again, on this crate's own heaps, for `runheap size`.
//!
//! It is here so that it runs the real code, is optimised with it, and can run on a board too.

mod heaps;
mod search;

use core::mem::MaybeUninit;

use self::heaps::Replayed;
pub use self::search::{Sizes, search};
use crate::base::*;
use crate::front::LockedHeap;
use crate::memory::tlsf::{LaidOut, Tlsf};
use crate::memory::{Region, with_size};

/// One call: its size, the slot of its block, its kind, and the logarithm of its alignment.
pub type Step = [u8; 16];

/// What a [`Step`] does.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs, reason = "they are `GlobalAlloc`'s methods")]
pub enum Call {
    Alloc,
    Zeroed,
    Resize,
    Free,
}

/// A call on the block in `slot`. `align` is a power of two.
pub fn step(call: Call, slot: u32, size: u64, align: u64) -> Step {
    let kind = call as u32 | align.trailing_zeros() << 8;
    (u128::from(size) | u128::from(slot) << 64 | u128::from(kind) << 96).to_le_bytes()
}

/// The heap to replay on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    /// `LockedHeap`, as this target has it.
    Locked,
    /// `FirmwareHeap`, likewise.
    Firmware,
    /// `FirmwareHeap` on a target with half this one's word. Every address and length is doubled, so
    /// the same code makes the same choices.
    HalfFirmware,
}

/// A live block, or none.
#[derive(Clone, Copy, Debug, Default)]
pub struct Slot(Option<(NonNull<u8>, Layout)>);

/// Is given a function that takes the next steps, and returns false once one has failed.
pub type Feed<'a> = &'a mut dyn FnMut(&mut dyn FnMut(&[Step]) -> bool);

/// Whether a heap in `memory` meets every request of the steps that `feed` gives. A step that makes no
/// sense for its slot fails. For `HalfFirmware`, `memory` is the real region doubled.
// Only a kernel that calls it then compiles its heaps. On the host it gets this crate's `opt-level`.
#[cfg_attr(target_os = "none", inline)]
pub fn fits(
    subject: Subject,
    memory: &mut [MaybeUninit<u8>],
    slots: &mut [Slot],
    feed: Feed<'_>,
) -> bool {
    let (start, len) = (memory.as_mut_ptr().cast(), memory.len());
    slots.fill(Slot(None));
    if subject == Subject::Locked {
        // SAFETY: the bytes are borrowed until the heap has gone, and its blocks are used only here.
        let heap = (len >= 2 * GRANULE).then(|| unsafe { LockedHeap::new(start, len) });
        return heap.is_some_and(|mut heap| run(&mut heap, 1, slots, feed));
    }
    // SAFETY: likewise.
    let region = unsafe { Region::new(start, len, false) };
    let (chunk, scale) = match subject {
        Subject::HalfFirmware => (LaidOut::doubled(region), 2),
        _ => (LaidOut::new(region).ok(), 1),
    };
    chunk.is_some_and(|chunk| {
        let mut heap = Tlsf::EMPTY;
        heap.add(chunk, false);
        run(&mut heap, scale, slots, feed)
    })
}

/// The slots must be empty.
fn run(heap: &mut impl Replayed, scale: usize, slots: &mut [Slot], feed: Feed<'_>) -> bool {
    let mut has_met_all = true;
    feed(&mut |steps| {
        has_met_all = has_met_all
            && steps
                .iter()
                .all(|it| take(heap, scale, slots, it).is_some());
        has_met_all
    });
    has_met_all
}

#[inline(always)]
fn take(heap: &mut impl Replayed, scale: usize, slots: &mut [Slot], step: &Step) -> Option<()> {
    let step = u128::from_le_bytes(*step);
    let calls = [Call::Alloc, Call::Zeroed, Call::Resize, Call::Free];
    let call = calls[(step >> 96) as usize % calls.len()];
    let Slot(slot) = slots.get_mut((step >> 64) as u32 as usize)?;
    let size = usize::try_from(step as u64)
        .ok()?
        .max(1)
        .checked_mul(scale)?;
    let (block, layout) = match (call, slot.take()) {
        (Call::Alloc | Call::Zeroed, None) => {
            let align = scale.checked_shl(u32::from((step >> 104) as u8))?;
            let layout = Layout::from_size_align(size, align).ok()?;
            // SAFETY: the size is not zero.
            let block = unsafe { heap.take(layout, matches!(call, Call::Zeroed)) };
            (block, layout)
        }
        (Call::Resize, Some((block, old))) => {
            let new = with_size(old, size)?;
            // SAFETY: a slot holds only a live block of this heap, with its layout.
            (unsafe { heap.change(block.as_ptr(), old, new) }, new)
        }
        (Call::Free, Some((block, layout))) => {
            // SAFETY: likewise.
            unsafe { heap.give(block.as_ptr(), layout) };
            return Some(());
        }
        _ => return None,
    };
    *slot = Some((NonNull::new(block)?, layout));
    Some(())
}
