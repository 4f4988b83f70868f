//! One region as a heap of its own: its maps, and the few steps that every call is made of.
//!
//! ```text
//! │ edge bits │ header │ bins │ runs …                          │
//!             ^ every link is an offset from here, and zero is none
//!
//! a free run:   │ next │ back │ length │ … │ length │
//! of 1 granule: │ next │ back + SINGLE │
//! ```
//!
//! `back` is the offset of the word that links to the run: a bin, or the `next` of another run.
//!
//! # Invariants
//! - **Linked**: every free run is in the list of its bin, with its length at both ends. Runs of one
//!   granule, which have no room for that, have a bin to themselves.
//! - **Indexed**: a bin's bit is set exactly when its list is not empty.
//! - **Merged**: no two free runs touch.
//! - **Edges**: the bit between two granules is set exactly where a free run begins or ends.

use crate::base::*;
use crate::guard::{Finding, SEALED};

/// Bytes of bits for each [`BYTE_SPAN`]: the edges, and with checks the marks of the live blocks.
const BIT_BYTES: usize = 1 + SEALED as usize;

/// Marks the `back` of a run of one granule. No length is odd.
pub(super) const SINGLE: usize = 1;

/// Bytes of runs for each byte of edge bits.
const BYTE_SPAN: usize = 8 * GRANULE;

pub(super) const MAX_BINS: usize = max_bins(WORD);

/// The bins that the longest region needs, in whole words of bits.
const fn max_bins(word: usize) -> usize {
    if word > 4 { 160 } else { 128 }
}

/// The size of a [`Header`], with words of this size.
const fn header_bytes(word: usize) -> usize {
    max_bins(word) / 8 + 4 + 3 * word
}

const _: () = assert!(header_bytes(WORD) == BINS);

/// A region that is shorter has half as many bins.
const FINE_FROM: usize = 1024 * GRANULE;

/// The offset of the first bin.
pub(super) const BINS: usize = size_of::<Header>();

#[repr(C)]
pub(super) struct Header {
    /// A bit for each bin, from the top of each word down.
    pub(super) filled: [u32; MAX_BINS / 32],
    /// Whether each bin has two of the [`step`]s, and not one.
    is_coarse: bool,
    /// The offset of the first run.
    pub(super) runs: u16,
    pub(super) next: Option<Chunk>,
    /// The offset of the region's end.
    pub(super) end: usize,
    /// Bytes of the region below the header.
    pub(super) below: usize,
}

/// Numbers the lengths from zero up: one number for each of up to 8 granules, then four to a doubling.
#[inline]
pub(super) const fn step(len: usize) -> usize {
    let shift = (usize::BITS - 1 - (len | (4 * GRANULE)).leading_zeros() - 2) as usize;
    4 * (shift - GRANULE.ilog2() as usize) + (len >> shift)
}

/// The bit of `bin`, in its word.
#[inline(always)]
pub(super) const fn bit_of(bin: usize) -> u32 {
    (1_u32 << 31).rotate_right(bin as u32)
}

/// A region that has been laid out. To hold one proves nothing: each method needs the chunk to be
/// whole, and the caller to have it to itself.
#[derive(Clone, Copy)]
pub(super) struct Chunk(NonNull<Header>);

/// Where the parts of a region lie.
#[derive(Clone, Copy)]
struct Plan {
    /// Bytes below the header.
    below: usize,
    is_coarse: bool,
    /// The offsets of the first run, of the last one's end, and of the region's.
    runs: usize,
    top: usize,
    end: usize,
}

impl Plan {
    /// For the `len` bytes at `start`, unless they are too few, on a target whose word is this one's
    /// over `ratio`.
    #[inline(always)]
    fn new(start: *mut u8, len: usize, ratio: usize) -> Option<Self> {
        let (word, granule) = (WORD / ratio, GRANULE / ratio);
        let header = header_bytes(word);
        // A byte at address zero can't be used.
        let below = BIT_BYTES * (len / (BYTE_SPAN / ratio) + 1) + usize::from(start.is_null());
        let below = below + gap_to(start.addr().wrapping_add(below), granule);
        let end = len.checked_sub(below)?;
        let is_coarse = len < FINE_FROM / ratio;
        let bins = (step(len.checked_sub(header + word + 1)? * ratio) >> u8::from(is_coarse)) + 1;
        let runs = (header + bins * word).next_multiple_of(granule);
        // A block's end must have an address, so the very last byte of memory is left out too.
        let end = end.checked_sub(usize::from(start.wrapping_add(len).is_null()))?;
        let top = end & !(granule - 1);
        (top > runs).then_some(Self {
            below,
            is_coarse,
            runs,
            top,
            end,
        })
    }
}

impl Chunk {
    /// Lays out the `len` bytes at `start` as one free run, unless they are too few.
    ///
    /// # Safety
    /// The bytes must be valid to read and write, unused, at most `MAX_LEN`, and zero if `is_zero`.
    #[inline]
    pub(super) unsafe fn new(start: *mut u8, len: usize, is_zero: bool) -> Option<Self> {
        let plan = Plan::new(start, len, 1)?;
        // SAFETY: the caller's promise, and the plan is for these bytes.
        Some(unsafe { Self::lay_out(start, plan, is_zero) })
    }

    /// The chunk that a target with half this word makes of half these bytes, at half their address,
    /// with each offset doubled. That leaves room for these words: the header is less than twice as long.
    ///
    /// # Safety
    /// The bytes must be valid to read and write, unused, and at most `MAX_LEN`.
    #[cfg(feature = "replay")]
    pub(super) unsafe fn doubled(start: *mut u8, len: usize) -> Option<Self> {
        const { assert!(BINS <= 2 * header_bytes(WORD / 2)) };
        let is_even = start.addr().is_multiple_of(2);
        let half = Plan::new(start.map_addr(|it| it / 2), len / 2, 2).filter(|_| is_even)?;
        let plan = Plan {
            below: 2 * half.below,
            is_coarse: half.is_coarse,
            runs: 2 * half.runs,
            top: 2 * half.top,
            end: 2 * half.end,
        };
        // SAFETY: the caller's promise. The edge bits are as many as before, and so are the bins.
        Some(unsafe { Self::lay_out(start, plan, false) })
    }

    /// # Safety
    /// As for [`new`](Self::new). The plan must lie within the bytes, have room for each part, and
    /// align the header and the runs.
    #[inline(always)]
    unsafe fn lay_out(start: *mut u8, plan: Plan, is_zero: bool) -> Self {
        let Plan {
            below, runs, top, ..
        } = plan;
        // SAFETY: the caller's promise.
        unsafe {
            let header = start.wrapping_add(below).cast::<Header>();
            if !is_zero {
                // Volatile, so that it stays a loop: `memset` would take many times the flash.
                for offset in (usize::from(start.is_null())..below + runs).rev() {
                    start.wrapping_add(offset).write_volatile(0);
                }
            }
            (*header).is_coarse |= plan.is_coarse;
            (*header).runs = runs as u16;
            ((*header).end, (*header).below) = (plan.end, below);
            header.expose_provenance();
            let chunk = Self(NonNull::new_unchecked(header));
            let (byte, bit) = chunk.edge(top);
            *byte = bit;
            chunk.flip(runs);
            chunk.link(runs, top - runs);
            chunk
        }
    }

    #[inline(always)]
    pub(super) const fn header(self) -> *mut Header {
        self.0.as_ptr()
    }

    /// The address at an offset, with the region's provenance.
    #[inline(always)]
    pub(super) const fn at<T>(self, offset: usize) -> *mut T {
        self.0.as_ptr().wrapping_byte_add(offset).cast()
    }

    /// The byte that has the edge bit of an offset, and that bit. They run down from the header.
    #[inline(always)]
    pub(super) const fn edge(self, offset: usize) -> (*mut u8, u8) {
        let byte = self
            .at::<u8>(0)
            .wrapping_sub(BIT_BYTES * (offset / BYTE_SPAN + 1));
        (byte, 1 << (offset / GRANULE % 8))
    }

    /// # Safety
    /// The chunk must be whole.
    #[inline(always)]
    pub(super) unsafe fn bin(self, step: usize) -> usize {
        // SAFETY: the caller's promise.
        step >> u8::from(unsafe { (*self.header()).is_coarse })
    }

    /// Flips the edge bit at `offset`, and returns whether it was set.
    ///
    /// # Safety
    /// `offset` must be within the runs, or at their end.
    #[inline(always)]
    unsafe fn flip(self, offset: usize) -> bool {
        let (byte, bit) = self.edge(offset);
        // SAFETY: the caller's promise, and the edge bits cover the runs.
        unsafe {
            let old = *byte;
            *byte = old ^ bit;
            old & bit != 0
        }
    }

    /// # Safety
    /// A free run must begin at `run`.
    #[inline(always)]
    pub(super) unsafe fn len_of(self, run: usize) -> usize {
        let words = self.at::<usize>(run);
        // SAFETY: the caller's promise, and by *Linked* the run has a third word unless it is marked.
        unsafe {
            match *words.wrapping_add(1) & SINGLE {
                0 => *words.wrapping_add(2),
                _ => GRANULE,
            }
        }
    }

    /// Lists the `len` bytes at `run` as a free run. It leaves the edge bits to the caller.
    ///
    /// # Safety
    /// They must be one or more whole granules of the runs, unused, and in no list.
    #[inline(never)]
    unsafe fn link(self, run: usize, len: usize) {
        let words = self.at::<usize>(run);
        // SAFETY: the caller's promise. Each length that fits has a bin, whose first run is free.
        unsafe {
            let bin = self.bin(step(len));
            let mut mark = SINGLE;
            if len != GRANULE {
                *words.wrapping_add(2) = len;
                *words.wrapping_byte_add(len - WORD) = len;
                mark = 0;
            }
            let back = BINS + bin * WORD;
            let next = self.at::<usize>(back).replace(run);
            (*words, *words.wrapping_add(1)) = (next, back + mark);
            match next {
                0 => *self.filled(bin) |= bit_of(bin),
                _ => *self.at::<usize>(next).wrapping_add(1) = run + mark,
            }
        }
    }

    /// Takes a free run off its list. It leaves the edge bits to the caller.
    ///
    /// # Safety
    /// A free run must begin at `run`.
    #[inline(never)]
    unsafe fn unlink(self, run: usize) {
        let words = self.at::<usize>(run);
        // SAFETY: the caller's promise, and by *Linked* its links lead to a bin or to free runs.
        unsafe {
            let (next, back) = (*words, *words.wrapping_add(1));
            if SEALED && back & SINGLE == 0 {
                // A foot that was left in a block could vouch for a damaged length.
                *words.wrapping_byte_add(*words.wrapping_add(2) - WORD) = 0;
            }
            *self.at(back & !SINGLE) = next;
            if next != 0 {
                // The runs of one list are all marked, or none is.
                *self.at::<usize>(next).wrapping_add(1) = back;
            } else if back < usize::from((*self.header()).runs) {
                let bin = (back - BINS) / WORD;
                *self.filled(bin) ^= bit_of(bin);
            }
        }
    }

    /// The word that has the bit of `bin`, which is below [`MAX_BINS`].
    #[inline(always)]
    fn filled(self, bin: usize) -> *mut u32 {
        self.at::<u32>(mem::offset_of!(Header, filled))
            .wrapping_add(bin / 32)
    }

    /// The first run of the first bin, from `bin` up, that has any.
    ///
    /// # Safety
    /// The chunk must be whole, and `bin` at most one past a step.
    #[inline(always)]
    unsafe fn first_from(self, mut bin: usize) -> Option<usize> {
        // With words of 32 bits, every length has a bin.
        if const { step(usize::MAX) + 1 >= MAX_BINS } && bin >= MAX_BINS {
            return None;
        }
        loop {
            // SAFETY: the caller's promise.
            let bits = unsafe { *self.filled(bin) } << (bin % 32);
            if bits != 0 {
                bin += bits.leading_zeros() as usize;
                // SAFETY: by *Indexed*, only a bin that exists has its bit set.
                return Some(unsafe { *self.at(BINS + bin * WORD) });
            }
            bin = (bin | 31) + 1;
            if bin == MAX_BINS {
                return None;
            }
        }
    }

    /// Cuts a block. It looks at two runs at the most: the first that may fit, and the first that must.
    ///
    /// # Safety
    /// The chunk must be whole, and `search` made for `len`, which is one or more whole granules.
    #[inline(always)]
    pub(super) unsafe fn cut(
        self,
        len: usize,
        search: Search,
    ) -> Option<Result<NonNull<u8>, Finding>> {
        // SAFETY: the caller's promise. The run is free, and the block and both remnants tile it.
        unsafe {
            let bins = self.bin(search.steps);
            let mut bin = bins & 0xff;
            loop {
                let run = self.first_from(bin)?;
                if SEALED && !self.is_sound(run) {
                    return self.damage(run).err().map(Err);
                }
                let gap = self.at::<u8>(run).addr().wrapping_neg() & search.mask;
                let Some(rest) = self.len_of(run).checked_sub(gap + len) else {
                    bin = (bins >> 16) + 1;
                    continue;
                };
                let (start, end) = (run + gap, run + gap + len);
                self.unlink(run);
                self.flip(start);
                self.flip(end);
                if rest != 0 {
                    self.link(end, rest);
                }
                if gap != 0 {
                    self.link(run, gap);
                }
                if SEALED {
                    let (byte, bit) = self.mark(start);
                    *byte |= bit;
                }
                return Some(Ok(NonNull::new_unchecked(self.at(start))));
            }
        }
    }

    /// Moves the end of a block from `old` to `new`, unless that is beyond the free run above it, and
    /// returns where it then is. To move it to the block's start is to free the block.
    ///
    /// # Safety
    /// A live block must end at `old`. `new` must be a granule's boundary, not below the block. The
    /// bytes that it loses must be unused from now on.
    #[inline(always)]
    pub(super) unsafe fn move_end(self, old: usize, new: usize) -> usize {
        // SAFETY: the caller's promise. By *Edges*, a bit that is set has a free run on its far side.
        unsafe {
            let mut top = old;
            if self.flip(old) {
                top += self.len_of(old);
                self.unlink(old);
            }
            let end = if new > top { old } else { new };
            let (mut run, has_edge) = (end, self.flip(end));
            if end != top {
                if has_edge {
                    let last = *self.at::<usize>(end - WORD);
                    run -= if last & SINGLE == 0 { last } else { GRANULE };
                    self.unlink(run);
                }
                self.link(run, top - run);
            }
            end
        }
    }
}

/// Where to look for a block. It is worked out before the heap is locked, and fits two registers.
#[derive(Clone, Copy)]
pub(crate) struct Search {
    /// The alignment, less one.
    mask: usize,
    /// 16 bits each for the steps of the length, and of that with the most that aligning it can skip.
    steps: usize,
}

impl Search {
    /// `len` and `align` are each at most half of the address space.
    #[inline(always)]
    pub(crate) fn new(len: usize, align: usize) -> Self {
        let mask = align - 1;
        let steps = step(len) + (step(len + mask) << 16);
        Self { mask, steps }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::memory::chunk::MAX_LEN;

    #[test]
    fn steps_rise_by_one_and_span_at_most_a_quarter_of_their_length() {
        let mut first = 0;
        for granules in 1..100_000 {
            let (before, now) = (step((granules - 1) * GRANULE), step(granules * GRANULE));
            assert_eq!(now, step(granules * GRANULE + GRANULE - 1));
            if now != before {
                assert!(now == before + 1 && granules - first <= (first / 4).max(1));
                first = granules;
            }
        }
        assert!(step(MAX_LEN) < MAX_BINS);
    }
}
