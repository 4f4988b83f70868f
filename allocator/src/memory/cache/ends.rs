//! The ends of one stack, and what seals it.
//!
//! A cache lies among the users' blocks, where an overrun can reach it. So with checks the ends have a
//! seal, and each slot has a *shadow*, as far past the tail as the slot is past the null. A stack that
//! fails either is given up, and its blocks leak.
//!
//! ```text
//! | null | slots … | tail | shadows … |
//! ```

use super::Slot;
use crate::base::*;
use crate::guard::{Guard, Hooks, SEAL_STEP, SEALED, seal};

#[repr(C)]
pub(super) struct Ends {
    pub(super) top: *mut Slot,
    pub(super) end: *mut Slot,
    /// The bytes of its slots, and the seal.
    sealed: [[usize; 2]; SEALED as usize],
}

/// How many times as long the ends and the slots are, for their seals.
pub(super) const SCALE: usize = 1 + SEALED as usize;

const _: () = assert!(size_of::<Ends>() == SCALE * GRANULE);

/// The end of a loose stack that is both empty and full, so that its null and its tail are never written.
pub(super) const NO_SLOTS: *mut Slot = {
    static NULL_AND_TAIL: [usize; 2] = [0; 2];
    NULL_AND_TAIL.as_ptr().wrapping_add(1).cast_mut().cast()
};

/// It gains what `top` does.
#[inline(always)]
fn digest(top: *mut Slot, end: *mut Slot, span: usize) -> usize {
    top.addr()
        .wrapping_add(end.addr().wrapping_add(span << 8) << 1)
}

impl Ends {
    /// Writes the ends of `depth` slots, which begin at `first`, and of which `len` are in use.
    ///
    /// # Safety
    /// `this` must be valid to write.
    #[inline]
    pub(super) unsafe fn write(this: *mut Self, first: *mut Slot, len: usize, depth: usize) {
        let (top, end, span) = (
            first.wrapping_add(len),
            first.wrapping_add(depth),
            depth * WORD,
        );
        let words = digest(top, end, span);
        let sealed = [[span, seal(this.addr(), words)]; SEALED as usize];
        // SAFETY: the caller's promise.
        unsafe { this.write(Self { top, end, sealed }) };
    }

    /// Its depth, if that is sealed.
    #[inline(always)]
    pub(super) fn depth(&self) -> Option<usize> {
        self.sealed.first().map(|[span, _]| span / WORD)
    }

    #[inline(always)]
    pub(super) fn is_whole(&self) -> bool {
        self.sealed.iter().all(|&[span, sealed]| {
            let words = digest(self.top, self.end, span);
            sealed == seal(ptr::from_ref(self).addr(), words)
        })
    }

    /// Whether it may be used. If not, it has just been given up.
    #[inline(always)]
    pub(super) fn vet(&mut self) -> bool {
        self.is_whole() || self.give_up(ptr::from_ref(self).addr())
    }

    /// Returns false.
    #[cold]
    fn give_up(&mut self, damage: usize) -> bool {
        Guard::alarm(damage);
        // SAFETY: the ends are borrowed.
        unsafe { Self::write(self, NO_SLOTS, 0, 0) };
        false
    }

    /// Whether the seal says that it is empty. Otherwise its null says so.
    #[inline(always)]
    pub(super) fn is_known_empty(&self) -> bool {
        (self.sealed.iter()).any(|&[span, _]| self.top.addr().wrapping_add(span) == self.end.addr())
    }

    #[inline(always)]
    pub(super) fn move_top(&mut self, slots: isize) {
        self.top = self.top.wrapping_offset(slots);
        for [_, sealed] in &mut self.sealed {
            *sealed = sealed.wrapping_add(
                slots
                    .cast_unsigned()
                    .wrapping_mul(SEAL_STEP.wrapping_mul(WORD)),
            );
        }
    }

    /// The shadow of the slot that is `below` the top, and what it should hold.
    ///
    /// # Safety
    /// The ends must be whole, and that slot in use.
    #[inline(always)]
    unsafe fn shadow(&self, below: usize) -> Option<(*mut usize, usize)> {
        let (slot, [span, _]) = (self.top.wrapping_sub(below), self.sealed.first()?);
        // SAFETY: the caller's promise.
        let start = unsafe { slot.cast::<*mut u8>().read() }.addr();
        Some((
            slot.wrapping_byte_add(span + WORD).cast(),
            seal(slot.addr(), start),
        ))
    }

    /// Writes the shadows of the top `count` slots.
    ///
    /// # Safety
    /// The ends must be whole, and so many slots in use.
    #[inline(always)]
    pub(super) unsafe fn seal_top(&mut self, count: usize) {
        for below in 0..count * SEALED as usize {
            // SAFETY: the caller's promise, and the stack's block has its shadows.
            unsafe {
                self.shadow(below + 1)
                    .inspect(|&(shadow, sealed)| shadow.write(sealed))
            };
        }
    }

    /// Whether the top `count` slots agree with their shadows. If not, the stack has been given up.
    ///
    /// # Safety
    /// The ends must be whole, and so many slots in use.
    #[inline(always)]
    pub(super) unsafe fn vet_top(&mut self, count: usize) -> bool {
        // SAFETY: the caller's promise, and each slot in use has had its shadow written.
        let is_damaged = |&below: &usize| unsafe {
            self.shadow(below + 1)
                .is_some_and(|(shadow, sealed)| shadow.read() != sealed)
        };
        let damaged = (0..count * SEALED as usize).find(is_damaged);
        damaged.is_none_or(|below| self.give_up(self.top.wrapping_sub(below + 1).addr()))
    }
}
