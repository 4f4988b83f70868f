//! Whose each byte is. Live blocks cannot be walked, so they are noted as they come and go.
//!
//! Each 16 bytes of address space have a cell of 16 bits: their block's key plus one, and in the
//! lowest four bits how many of them the block has, less one. No two blocks of a runheap heap share
//! a cell.
#![deny(unsafe_code)]

use core::marker::PhantomData;
use core::ptr::NonNull;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU64};

use runheap::tags::{self, Context, Cpu, KeyId, Name, Tags};
use x86_64::VirtAddr;

use super::arena::{KEY_FIELDS, Open};
use super::shadow::Shadow;
use super::tree::{ADDRESS, Tree};

const CELL_BYTES: u64 = 16;
const LENGTH_BITS: u32 = 4;
/// The key field of a block whose own key does not fit.
const UNKNOWN: usize = KEY_FIELDS - 1;
const _: () = assert!(KEY_FIELDS == 1 << (u16::BITS - LENGTH_BITS));

static HAS_LOST_BLOCKS: AtomicBool = AtomicBool::new(false);

/// A tags [`Context`] that is `C`, and also tells the probe whose each block is:
/// `Tags<Watched<KernelContext>, _>`. Blocks from before the probe was made stay unknown to it.
#[derive(Debug)]
pub struct Watched<C>(PhantomData<C>);

// SAFETY: the methods of `C` don't unwind, and nothing in `paint` can panic.
#[allow(unsafe_code)]
unsafe impl<C: Context> Context for Watched<C> {
    #[inline]
    fn scope_word() -> usize {
        C::scope_word()
    }

    #[inline]
    fn set_scope_word(word: usize) {
        C::set_scope_word(word);
    }

    #[inline(always)]
    fn with_cpu<T>(f: impl FnOnce(Cpu) -> T) -> T {
        C::with_cpu(f)
    }

    #[inline(always)]
    fn callers(frames: &mut [usize]) {
        C::callers(frames);
    }

    #[inline]
    fn allocated(block: NonNull<u8>, size: usize, key: KeyId) {
        C::allocated(block, size, key);
        if let Some(arena) = Open::get() {
            paint(arena, block, size, Some(key));
        }
    }

    #[inline]
    fn freeing(block: NonNull<u8>, size: usize, key: KeyId) {
        if let Some(arena) = Open::get() {
            paint(arena, block, size, None);
        }
        C::freeing(block, size, key);
    }
}

/// One origin's live blocks.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct Holding {
    /// The subsystem or driver. It is `None` for blocks that had no room in a table.
    pub origin: Option<Name>,
    /// The bytes that were asked for.
    pub held_bytes: usize,
    /// Those of them that are in a unit which the measurement touched. The rest are cold.
    pub touched_bytes: usize,
}

fn tree(arena: Open) -> Tree {
    let root = &arena.header().owners_root;
    Tree { arena, root }
}

fn paint(arena: Open, block: NonNull<u8>, size: usize, key: Option<KeyId>) {
    const WORD_SPAN: u64 = 4 * CELL_BYTES;

    let start = block.addr().get() as u64 & ADDRESS;
    let end = start + size as u64;
    let field = key.map(|key| (u64::from(key.0) + 1).min(UNKNOWN as u64) << LENGTH_BITS);
    for base in (start - start % WORD_SPAN..end).step_by(WORD_SPAN as usize) {
        let (mut mask, mut cells) = (0, 0);
        for place in 0..4 {
            let at = base + place * CELL_BYTES;
            let bytes = end.min(at + CELL_BYTES).saturating_sub(start.max(at));
            if bytes > 0 {
                mask |= 0xffff << (place * 16);
                cells |= field.map_or(0, |field| field | (bytes - 1)) << (place * 16);
            }
        }
        let offset = base / CELL_BYTES * 2;
        let word = match key {
            Some(_) => tree(arena).make(offset),
            None => tree(arena).find(offset),
        };
        match word {
            Some(word) => replace(word, mask, cells),
            None if key.is_some() => return HAS_LOST_BLOCKS.store(true, Relaxed),
            None => {}
        }
    }
}

/// The word's other cells may be those of a block on another CPU.
fn replace(word: &AtomicU64, mask: u64, cells: u64) {
    let _ = word.fetch_update(Relaxed, Relaxed, |old| Some(old & !mask | cells));
}

/// Whether any block has gone unnoted, for want of frames.
pub(super) fn has_lost_blocks() -> bool {
    HAS_LOST_BLOCKS.load(Relaxed)
}

/// The live blocks from the first to the last byte of `bounds`, by origin.
pub(super) fn holdings<'a, C: Context, M: tags::Mode>(
    arena: Open,
    shadow: Shadow,
    (first, last): (usize, usize),
    tags: &'a Tags<C, M>,
) -> impl Iterator<Item = Holding> + 'a {
    let tallies = &arena.header().tallies;
    for sum in tallies.as_flattened() {
        sum.store(0, Relaxed);
    }
    tree(arena).leaves(|offset, leaf| {
        let start = VirtAddr::new_truncate(offset / 2 * CELL_BYTES).as_u64();
        for (index, word) in (0..).zip(leaf) {
            // A word's four cells make one line.
            let (address, word) = (start + index * 4 * CELL_BYTES, word.load(Relaxed));
            if word == 0 || !(first..=last).contains(&(address as usize)) {
                continue;
            }
            let was_touched = shadow.byte(address) != 0;
            let cells = [0, 16, 32, 48].map(|shift| usize::from((word >> shift) as u16));
            for cell in cells.into_iter().filter(|&cell| cell != 0) {
                let [held, touched] = &tallies[cell >> LENGTH_BITS];
                let bytes = cell % (1 << LENGTH_BITS) + 1;
                held.fetch_add(bytes, Relaxed);
                touched.fetch_add(if was_touched { bytes } else { 0 }, Relaxed);
            }
        }
    });

    let origin_of = move |field: usize| {
        let key = (field != UNKNOWN).then(|| KeyId(field as u16 - 1))?;
        Some(tags.owner(key)?.origin)
    };
    let in_use = move |from| (from..=UNKNOWN).filter(|&field| tallies[field][0].load(Relaxed) > 0);
    // The first key of an origin takes the sums of the others.
    in_use(1).map(move |field| {
        let mut holding = Holding {
            origin: origin_of(field),
            held_bytes: 0,
            touched_bytes: 0,
        };
        for other in in_use(field) {
            if origin_of(other) == holding.origin {
                let [held, touched] = &tallies[other];
                holding.held_bytes += held.swap(0, Relaxed);
                holding.touched_bytes += touched.swap(0, Relaxed);
            }
        }
        holding
    })
}
