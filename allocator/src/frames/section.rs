//! The frames of 32 MiB, aligned to that. A frame is named by its offset in the section.
//!
//! A *block* is 2 MiB of it: *whole* if all its frames are free, and *partial* if some are.
//!
//! # Invariants
//! - **Counted**: each block's count, its live words, and its bits in `whole` and `partial` are
//!   those of its words. No partial block is `reported`.
//! - **Bounded**: a partial block is in `room` for each order above 0 that it has room of.
#![forbid(unsafe_code)]

use core::{array, hint};

use super::request::Shape;
use crate::base::*;

pub(super) const BLOCK_FRAMES: usize = 512;
pub(super) const BLOCKS: usize = 16;
pub(super) const SECTION_FRAMES: usize = BLOCKS * BLOCK_FRAMES;
/// The orders that a partial block can have room of.
pub(super) const ORDERS: usize = BLOCK_FRAMES.ilog2() as usize;
/// A set of blocks has a bit for each.
pub(super) const ALL_BLOCKS: u16 = u16::MAX;
const BLOCK_WORDS: usize = BLOCK_FRAMES / 64;
const WORDS: usize = SECTION_FRAMES / 64;

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Section {
    /// A bit is set if its frame is free.
    words: [u64; WORDS],
    counts: [u16; BLOCKS],
    /// For each block, which of its words are not zero.
    live_words: [u8; BLOCKS],
    /// A set of blocks for each order from 1. A free puts its block in each that its count allows,
    /// and a search that fails takes it out.
    room: [u16; ORDERS - 1],
    partial: u16,
    pub(super) whole: u16,
    /// The blocks that the host has been told are free. One that it is being told of has no free
    /// frame meanwhile, but none of its frames can be freed.
    pub(super) reported: u16,
    pub(super) listing: Listing,
}

/// What the index knows of a section, and what a CPU that claims it has learnt there.
#[derive(Clone, Copy)]
pub(super) struct Listing {
    /// The index's sets that it is in.
    pub(super) sets: u16,
    /// The index's epoch when the next two were found.
    pub(super) epoch: u16,
    /// For this order and above, no higher zone has room.
    pub(super) stays_from: u8,
    /// For this order and above, no other section of its zone has a partial block with room.
    pub(super) breaks_from: u8,
    pub(super) is_claimed: bool,
    pub(super) is_in_top_zone: bool,
    /// Whether all of it was free then.
    pub(super) was_empty: bool,
}

/// The highest bit of each byte. Many x86 CPUs look that up faster than they find it.
const HIGHEST: &[u8; 256] = &{
    let (mut all, mut byte) = ([0; 256], 1_usize);
    while byte < 256 {
        all[byte] = byte.ilog2() as u8;
        byte += 1;
    }
    all
};

/// The lowest `len` bits, of which there is at least one.
#[inline]
fn ones(len: usize) -> u64 {
    u64::MAX >> (64 - len)
}

/// The set bits, from the highest down.
#[inline]
fn descending(mut bits: u16) -> impl Iterator<Item = usize> {
    iter::from_fn(move || {
        let bit = bits.checked_ilog2()?;
        bits ^= 1 << bit;
        Some(bit as usize)
    })
}

/// Each word that holds some of these `bits`, of which there is at least one, and their mask in it.
#[inline]
pub(super) fn masks(bits: Range<usize>) -> impl DoubleEndedIterator<Item = (usize, u64)> {
    let words = bits.start / 64..bits.end.div_ceil(64);
    words.map(move |word| {
        let low = bits.start.max(64 * word);
        let len = bits.end.min(64 * word + 64) - low;
        (word, ones(len) << (low % 64))
    })
}

impl Section {
    /// One with no free frame.
    pub(super) const FULL: Self = Self {
        words: [0; WORDS],
        counts: [0; BLOCKS],
        live_words: [0; BLOCKS],
        room: [0; ORDERS - 1],
        partial: 0,
        whole: 0,
        reported: 0,
        listing: Listing {
            sets: 0,
            epoch: 0,
            stays_from: u8::MAX,
            breaks_from: u8::MAX,
            is_claimed: false,
            is_in_top_zone: false,
            was_empty: false,
        },
    };

    /// One in which every frame is free.
    pub(super) const EMPTY: Self = Self {
        words: [u64::MAX; WORDS],
        counts: [BLOCK_FRAMES as u16; BLOCKS],
        live_words: [u8::MAX; BLOCKS],
        whole: ALL_BLOCKS,
        ..Self::FULL
    };

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.whole == ALL_BLOCKS
    }

    pub(super) fn free_frames(&self) -> u64 {
        self.counts.iter().copied().map(u64::from).sum()
    }

    /// A bit for each order that a partial block may have room of.
    #[inline]
    pub(super) fn orders(&self) -> u16 {
        let sets = [ALL_BLOCKS].into_iter().chain(self.room).rev();
        sets.fold(0, |orders, set| {
            orders << 1 | u16::from(set & self.partial != 0)
        })
    }

    /// The same for one block in which frames have just been freed.
    #[inline]
    pub(super) fn orders_after_free(&self, block: usize) -> u16 {
        let count = self.counts[block % BLOCKS] % BLOCK_FRAMES as u16;
        [1, 2, 4, 8]
            .into_iter()
            .fold(count, |bits, shift| bits | bits >> shift)
    }

    /// Puts `block` in the sets of `room` for runs of up to `most` frames, and in no others.
    #[inline(always)]
    fn bound(&mut self, block: usize, most: u16) {
        self.room = array::from_fn(|set| {
            let all = self.room[set] | 1 << block;
            all ^ (1 << block) & u16::from((most as i16) < 2 << set).wrapping_neg()
        });
    }

    /// Takes room for `shape` in the highest of the partial `blocks` that has it.
    #[inline(always)]
    pub(super) fn take_from_partial(&mut self, shape: Shape, blocks: u16) -> Option<usize> {
        match shape.len | shape.align {
            1 => self.take_frame(blocks),
            _ => self.take_run(shape, blocks),
        }
    }

    /// Takes the highest free frame of the partial `blocks`.
    #[inline(always)]
    pub(super) fn take_frame(&mut self, blocks: u16) -> Option<usize> {
        let block = (self.partial & blocks).checked_ilog2()? as usize;
        let word =
            BLOCK_WORDS * block + usize::from(HIGHEST[usize::from(self.live_words[block])] % 8);
        let bit = self.words[word].checked_ilog2()?;
        self.take_bits(word, 1 << bit, 1);
        Some(64 * word + bit as usize)
    }

    #[inline(always)]
    fn take_run(&mut self, shape: Shape, blocks: u16) -> Option<usize> {
        let set = usize::from(shape.order()) - 1;
        for block in descending(self.partial & blocks & self.room.get(set)?) {
            if usize::from(self.counts[block]) >= shape.len
                && let Some(start) = self.find(block, shape)
            {
                match shape.len.max(shape.align) {
                    ..=64 => self.take_bits(
                        start / 64 % WORDS,
                        ones(shape.len) << (start % 64),
                        shape.len as u16,
                    ),
                    _ => self.take(start..start + shape.len),
                }
                return Some(start);
            }
            self.bound(block, 1 << set);
        }
        None
    }

    /// A high place for `shape` in `block`. It finds one if there is room of the shape's order.
    #[inline(always)]
    fn find(&self, block: usize, Shape { len, align }: Shape) -> Option<usize> {
        if len.max(align) > 64 {
            return self.find_words(block, len, align.max(64));
        }
        /// A bit at each multiple of 1, 2, 4 and so on.
        const ALIGNED: [u64; 8] = {
            let (mut all, mut order) = ([1; 8], 0);
            while order < 6 {
                all[order] = u64::MAX / ((1 << (1 << order)) - 1);
                order += 1;
            }
            all
        };
        // Each bit that stays is the start of `sure` free frames.
        let (mut starts, mut sure) = (self.words.as_chunks::<BLOCK_WORDS>().0[block], 1);
        while sure < len {
            let step = sure.min(len - sure);
            (starts, sure) = (starts.map(|word| word & word >> step), sure + step);
        }
        let aligned = ALIGNED[align.trailing_zeros() as usize % 8];
        let highest = |found, (at, &word): (usize, &u64)| {
            hint::select_unpredictable(word & aligned == 0, found, (at, word & aligned))
        };
        let (word, starts) = starts.iter().enumerate().fold((0, 0), highest);
        Some(BLOCK_FRAMES * block + 64 * word + starts.checked_ilog2()? as usize)
    }

    #[inline(never)]
    fn find_words(&self, block: usize, len: usize, step: usize) -> Option<usize> {
        let steps = (0..=(BLOCK_FRAMES - len) / step).rev();
        let mut starts = steps.map(|at| BLOCK_FRAMES * block + at * step);
        starts.find(|&start| self.first_used(start..start + len).is_none())
    }

    /// Takes room for `shape` at the top of the highest of the whole `blocks`.
    pub(super) fn take_from_whole(&mut self, shape: Shape, blocks: u16) -> Option<usize> {
        let block = (self.whole & blocks).checked_ilog2()? as usize;
        let start = (BLOCK_FRAMES * (block + 1) - shape.len) & !(shape.align - 1);
        self.take(start..start + shape.len);
        Some(start)
    }

    /// Marks `frames`, which are free, as in use.
    #[inline]
    pub(super) fn take(&mut self, frames: Range<usize>) {
        self.change(frames, false);
    }

    /// Marks `frames`, which are in use, as free.
    #[inline]
    pub(super) fn give(&mut self, frames: Range<usize>) {
        self.change(frames, true);
    }

    #[inline(always)]
    fn change(&mut self, mut frames: Range<usize>, is_freed: bool) {
        while !frames.is_empty() {
            let (word, low) = (frames.start / 64 % WORDS, frames.start % 64);
            if frames.start.is_multiple_of(BLOCK_FRAMES) && frames.len() >= BLOCK_FRAMES {
                self.set_block(word / BLOCK_WORDS, is_freed);
                frames.start += BLOCK_FRAMES;
                continue;
            }
            let len = frames.len().min(64 - low);
            match is_freed {
                true => self.give_bits(word, ones(len) << low, len as u16),
                false => {
                    self.break_block(word / BLOCK_WORDS);
                    self.take_bits(word, ones(len) << low, len as u16);
                }
            }
            frames.start += len;
        }
    }

    /// Turns a whole block into a full one, or the reverse.
    fn set_block(&mut self, block: usize, is_freed: bool) {
        let like = if is_freed { &Self::EMPTY } else { &Self::FULL };
        self.words[BLOCK_WORDS * block..][..BLOCK_WORDS].fill(like.words[0]);
        (self.counts[block], self.live_words[block]) = (like.counts[0], like.live_words[0]);
        self.whole ^= 1 << block;
        self.reported &= !(1 << block);
    }

    /// Makes a block partial, if it is whole, for frames to be taken from it.
    fn break_block(&mut self, block: usize) {
        if usize::from(self.counts[block]) == BLOCK_FRAMES {
            self.whole ^= 1 << block;
            self.partial |= 1 << block;
            self.reported &= !(1 << block);
            self.bound(block, BLOCK_FRAMES as u16);
        }
    }

    /// The word is of a partial block.
    #[inline(always)]
    fn take_bits(&mut self, word: usize, bits: u64, count: u16) {
        let block = word / BLOCK_WORDS;
        self.counts[block] -= count;
        self.words[word] ^= bits;
        // Whether a word runs out is hard to predict.
        self.live_words[block] ^= u8::from(self.words[word] == 0) << (word % BLOCK_WORDS);
        if self.counts[block] == 0 {
            self.partial ^= 1 << block;
        }
    }

    #[inline(always)]
    fn give_bits(&mut self, word: usize, bits: u64, count: u16) {
        let block = word / BLOCK_WORDS;
        self.live_words[block] |= 1 << (word % BLOCK_WORDS);
        self.partial |= 1 << block;
        self.words[word] |= bits;
        self.counts[block] += count;
        self.bound(block, self.counts[block]);
        if usize::from(self.counts[block]) == BLOCK_FRAMES {
            self.partial ^= 1 << block;
            self.whole |= 1 << block;
        }
    }

    /// Frees `len` frames at `start`, unless one of them is free. They end within the section.
    #[inline(always)]
    pub(super) fn try_give(&mut self, start: usize, len: usize) -> bool {
        if start % 64 + len > 64 {
            return self.try_give_words(start..start + len);
        }
        let (word, bits) = (start / 64 % WORDS, ones(len) << (start % 64));
        let is_used =
            self.words[word] & bits | u64::from(self.reported >> (word / BLOCK_WORDS) & 1) == 0;
        if is_used {
            self.give_bits(word, bits, len as u16);
        }
        is_used
    }

    #[inline(never)]
    fn try_give_words(&mut self, frames: Range<usize>) -> bool {
        let is_used = self.is_used(frames.clone());
        if is_used {
            self.give(frames);
        }
        is_used
    }

    /// Whether all of `frames` have an owner who could free them. There is at least one.
    pub(super) fn is_used(&self, frames: Range<usize>) -> bool {
        blocks_of(&frames) & self.reported == 0 && self.last_free(frames).is_none()
    }

    /// The lowest of `frames` that is in use. There is at least one frame.
    pub(super) fn first_used(&self, frames: Range<usize>) -> Option<usize> {
        if blocks_of(&frames) & !self.whole == 0 {
            return None;
        }
        masks(frames).find_map(|(word, bits)| {
            let used = bits & !self.words[word];
            (used != 0).then(|| 64 * word + used.trailing_zeros() as usize)
        })
    }

    /// The highest of `frames` that is free. There is at least one frame.
    pub(super) fn last_free(&self, frames: Range<usize>) -> Option<usize> {
        let highest = (blocks_of(&frames) & (self.whole | self.partial)).checked_ilog2()?;
        let end = frames.end.min(BLOCK_FRAMES * (highest as usize + 1));
        masks(frames.start..end).rev().find_map(|(word, bits)| {
            Some(64 * word + (bits & self.words[word]).checked_ilog2()? as usize)
        })
    }

    /// The name of an invariant that does not hold.
    pub(super) fn flaw(&self) -> Option<&'static str> {
        let words = self.words.as_chunks::<BLOCK_WORDS>().0;
        words.iter().enumerate().find_map(|(block, words)| {
            let count = words.iter().map(|it| it.count_ones() as usize).sum();
            let live = (words.iter().rev()).fold(0, |live, &word| live << 1 | u8::from(word != 0));
            let is_partial = (1..BLOCK_FRAMES).contains(&count);
            let has = |blocks: u16| blocks >> block & 1 == 1;
            let is_counted = (usize::from(self.counts[block]), self.live_words[block])
                == (count, live)
                && (has(self.partial), has(self.whole)) == (is_partial, count == BLOCK_FRAMES)
                && !has(self.reported & self.partial);
            if !is_counted {
                return Some("Counted");
            }
            let mut unlisted = (1..)
                .zip(self.room)
                .filter(|&(_, set)| is_partial && !has(set));
            let exact = |order: u32| Shape {
                len: 1 << order,
                align: 1 << order,
            };
            unlisted
                .find_map(|(order, _)| self.find(block, exact(order)))
                .map(|_| "Bounded")
        })
    }
}

/// The blocks that `frames` touch. There is at least one frame.
#[inline]
pub(super) fn blocks_of(frames: &Range<usize>) -> u16 {
    let (first, last) = (frames.start / BLOCK_FRAMES, (frames.end - 1) / BLOCK_FRAMES);
    ALL_BLOCKS << first & ALL_BLOCKS >> (BLOCKS - 1 - last)
}
