//! A byte for each unit of the address space. [`levels`](super::levels) says what it holds.
#![forbid(unsafe_code)]

use core::sync::atomic::Ordering::Relaxed;

use super::arena::{Open, Table, words_with};
use super::config::Mode;
use super::levels::{self, FRESH, LEVELS, WRITTEN};
use super::tree::{ADDRESS, Tree};

/// The shadow's offset in its tree, and so its address while the hooks use it.
pub(super) const START: u64 = 0xffff_f000_0000_0000;
/// A byte for each line of all that four levels of page tables can map: 4 TiB.
pub(super) const BYTES: u64 = (ADDRESS + 1) >> Mode::CacheLines.shift();

#[derive(Clone, Copy)]
pub(super) struct Shadow {
    tree: Tree,
    mode: Mode,
}

/// What a whole measurement has touched, in units.
#[derive(Clone, Copy, Default)]
pub(super) struct Totals {
    pub(super) touched: usize,
    pub(super) written: usize,
    /// The pages of shadow that exist.
    pub(super) leaves: usize,
}

impl Shadow {
    pub(super) fn new(arena: Open, mode: Mode) -> Self {
        let root = &arena.header().shadow_root;
        Self {
            tree: Tree { arena, root },
            mode,
        }
    }

    /// Forgets every access. The pages stay, since a CPU may still be on its way through a hook.
    pub(super) fn clear(self) {
        let clear = |leaf: &Table| {
            words_with(leaf, u64::MAX).for_each(|(_, word)| word.store(0, Relaxed));
        };
        self.tree.leaves(|_, leaf| clear(leaf));
        clear(&self.tree.arena.header().sinks[0]);
    }

    /// Notes an access to the unit of `address`, as a hook would.
    pub(super) fn mark(self, address: u64, wrote: bool) {
        let offset = self.offset(address);
        let bits = if wrote { FRESH | WRITTEN } else { FRESH };
        let sink = &self.tree.arena.header().sinks[0][0];
        let word = self.tree.make(offset).unwrap_or(sink);
        word.fetch_or(u64::from(bits) << (offset % 8 * 8), Relaxed);
    }

    /// The byte of the unit of `address`.
    pub(super) fn byte(self, address: u64) -> u8 {
        let offset = self.offset(address);
        let word = self.tree.find(offset).map_or(0, |word| word.load(Relaxed));
        (word >> (offset % 8 * 8)) as u8
    }

    /// Whether any access has gone uncounted, for want of frames.
    pub(super) fn has_lost_accesses(self) -> bool {
        let sink = &self.tree.arena.header().sinks[0];
        sink.iter().any(|word| word.load(Relaxed) != 0)
    }

    /// Lifts each unit out of the lowest `closing` levels, and counts them by the level they were at.
    pub(super) fn sweep(self, closing: usize) -> [u64; LEVELS] {
        let mut found = [0; LEVELS];
        // Most snapshots close level 0 alone.
        let may_lift = u64::from_le_bytes([if closing == 1 { FRESH } else { u8::MAX }; 8]);
        self.tree.leaves(|_, leaf| {
            for (_, word) in words_with(leaf, may_lift) {
                // An access on another CPU falls before the exchange or after it, and is never lost.
                let before = word.fetch_update(Relaxed, Relaxed, |old| {
                    let lift = |byte| levels::lifted(byte, closing);
                    let new = u64::from_le_bytes(old.to_le_bytes().map(lift));
                    (new != old).then_some(new)
                });
                for level in bytes_of(before.unwrap_or(0)).filter_map(levels::level_of) {
                    if level < closing {
                        found[level] += 1;
                    }
                }
            }
        });
        found
    }

    pub(super) fn totals(self) -> Totals {
        let mut totals = Totals::default();
        self.tree.leaves(|_, leaf| {
            totals.leaves += 1;
            for byte in
                words_with(leaf, u64::MAX).flat_map(|(_, word)| bytes_of(word.load(Relaxed)))
            {
                totals.touched += usize::from(byte != 0);
                totals.written += usize::from(byte & WRITTEN != 0);
            }
        });
        totals
    }

    fn offset(self, address: u64) -> u64 {
        START + ((address & ADDRESS) >> self.mode.shift())
    }
}

/// By shifts, since each access to an array would call a hook.
fn bytes_of(word: u64) -> impl Iterator<Item = u8> {
    (0..8).map(move |place| (word >> (place * 8)) as u8)
}
