//! The ends of one stack, and what seals it.
//!
//! A cache lies among the users' blocks, where an overrun can reach it. So with checks the ends have a
//! seal, and each slot has a *shadow*, its mirror image about the tail. A stack that fails either is
//! given up, and its blocks leak.
//!
//! ```text
//! | null | slot 1 | slot 2 | tail | shadow 2 | shadow 1 | the null's, which fits no block |
//! ```

use super::Slot;
use crate::base::*;
use crate::guard::{Guard, Hooks, SEAL_STEP, SEALED, seal};

#[repr(C)]
pub(super) struct Ends {
    pub(super) top: *mut Slot,
    pub(super) end: *mut Slot,
    /// The seal of those two, and the [`sealed_depth`], which the fast path does without.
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
fn digest(top: *mut Slot, end: *mut Slot) -> usize {
    top.addr().wrapping_add(end.addr() << 1)
}

/// A `depth`, below a seal that fits only the ends at `addr`, and only while they have this `end`.
#[inline(always)]
fn sealed_depth(addr: usize, end: *mut Slot, depth: u16) -> usize {
    let depth = usize::from(depth);
    seal(addr, end.addr().wrapping_add(depth)) << u16::BITS | depth
}

/// Where the shadow of `slot` is. Fixed slots have no tail, so theirs lie a word lower.
#[inline(always)]
fn mirror(slot: *mut Slot, end: *mut Slot) -> *mut usize {
    let shadow = end.wrapping_byte_add(end.addr().wrapping_sub(slot.addr()));
    shadow.wrapping_sub(COMPACT.into()).cast()
}

impl Ends {
    /// Writes the ends of `depth` empty slots, which begin at `first`.
    ///
    /// # Safety
    /// `this` must be valid to write, and so must the shadows of any slots.
    #[inline]
    pub(super) unsafe fn write(this: *mut Self, first: *mut Slot, depth: usize) {
        let (top, end) = (first, first.wrapping_add(depth));
        let seals = [
            seal(this.addr(), digest(top, end)),
            sealed_depth(this.addr(), end, depth as u16),
        ];
        let sealed = [seals; SEALED as usize];
        // SAFETY: the caller's promise.
        unsafe {
            this.write(Self { top, end, sealed });
            (SEALED && depth > 0).then(|| mirror(first.sub(1), end).write(0));
        }
    }

    /// Its depth, if that is sealed.
    #[inline(always)]
    pub(super) fn depth(&self) -> Option<usize> {
        self.sealed.first().map(|&[_, depth]| (depth as u16).into())
    }

    #[inline(always)]
    fn is_sealed(&self) -> bool {
        let expected = || seal(ptr::from_ref(self).addr(), digest(self.top, self.end));
        self.sealed.iter().all(|it| it[0] == expected())
    }

    #[inline(always)]
    pub(super) fn is_whole(&self) -> bool {
        let is_true =
            |word| word == sealed_depth(ptr::from_ref(self).addr(), self.end, word as u16);
        self.is_sealed() && self.sealed.iter().all(|it| is_true(it[1]))
    }

    /// Whether `top` and `end` may be used. If not, it has just been given up.
    #[inline(always)]
    pub(super) fn vet_seal(&mut self) -> bool {
        self.is_sealed() || self.give_up(ptr::from_ref(self).addr())
    }

    /// Whether all of it may be used. If not, it has just been given up.
    #[inline(always)]
    pub(super) fn vet(&mut self) -> bool {
        self.is_whole() || self.give_up(ptr::from_ref(self).addr())
    }

    /// Gives it up if the zero that is below its top is not its null, but a slot that was overwritten.
    #[inline(always)]
    pub(super) fn vet_null(&mut self) {
        let has_slots_in_use = |depth| self.top.wrapping_add(depth) != self.end;
        if self.depth().is_some_and(has_slots_in_use) {
            self.give_up(self.top.wrapping_sub(1).addr());
        }
    }

    /// Returns false.
    #[cold]
    fn give_up(&mut self, damage: usize) -> bool {
        Guard::alarm(damage);
        // SAFETY: the ends are borrowed.
        unsafe { Self::write(self, NO_SLOTS, 0) };
        false
    }

    #[inline(always)]
    pub(super) fn move_top(&mut self, slots: isize) {
        self.top = self.top.wrapping_offset(slots);
        let gain = (slots.cast_unsigned()).wrapping_mul(SEAL_STEP.wrapping_mul(WORD));
        for [sealed, _] in &mut self.sealed {
            *sealed = sealed.wrapping_add(gain);
        }
    }

    /// The shadow of the slot that is `below` the top, and what it should hold.
    ///
    /// # Safety
    /// The ends must be sealed, and that slot in use, or a null that is not zero.
    #[inline(always)]
    unsafe fn shadow(&self, below: usize) -> (*mut usize, usize) {
        let slot = self.top.wrapping_sub(below);
        // SAFETY: the caller's promise.
        let start = unsafe { slot.cast::<*mut u8>().read() }.addr();
        (mirror(slot, self.end), seal(slot.addr(), start))
    }

    /// Puts `start` on top.
    ///
    /// # Safety
    /// The ends must be sealed, and `top` not be `end`.
    #[inline(always)]
    pub(super) unsafe fn push(&mut self, start: NonNull<u8>) {
        let (slot, end) = (self.top, self.end);
        self.move_top(1);
        // SAFETY: the caller's promise makes it a slot of the stack, whose block has its shadows.
        unsafe {
            slot.write(Some(start));
            SEALED.then(|| mirror(slot, end).write(seal(slot.addr(), start.addr().get())));
        }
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
                let (shadow, sealed) = self.shadow(below + 1);
                shadow.write(sealed);
            }
        }
    }

    /// Whether the top `count` slots agree with their shadows. If not, the stack has been given up.
    ///
    /// # Safety
    /// The ends must be sealed, and so many slots in use. A null that is not zero counts as one.
    #[inline(always)]
    pub(super) unsafe fn vet_top(&mut self, count: usize) -> bool {
        // SAFETY: the caller's promise, and each slot in use has had its shadow written, as has the null.
        let is_damaged = |&below: &usize| unsafe {
            let (shadow, sealed) = self.shadow(below + 1);
            shadow.read() != sealed
        };
        let damaged = (0..count * SEALED as usize).find(is_damaged);
        damaged.is_none_or(|below| self.give_up(self.top.wrapping_sub(below + 1).addr()))
    }
}
