//! A sparse array of 2⁴⁸ bytes, all zero at first. Its nodes are x86_64 page tables, so a part of it
//! can be put into the address space as it is.
//!
//! # Invariants
//! - **Growing**: an entry is 0, or leads to a frame of the arena. Once set, it keeps that frame.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{AcqRel, Acquire};

use x86_64::structures::paging::PageTableFlags as Flags;

use super::arena::{Open, Table, words_with};

/// The bits of an entry that hold its frame.
pub(super) const FRAME: u64 = 0x000f_ffff_ffff_f000;
/// The bits of an address that count. The others are copies of the highest.
pub(super) const ADDRESS: u64 = (1 << 48) - 1;
/// The flags of an entry. Accessed and Dirty are set ahead, which spares the CPU the writes.
pub(super) const LINK: u64 = Flags::PRESENT
    .union(Flags::WRITABLE)
    .union(Flags::ACCESSED)
    .union(Flags::DIRTY)
    .bits();
/// How far an offset is shifted to index the root.
pub(super) const ROOT_SHIFT: u32 = 39;
pub(super) const LEAF_SHIFT: u32 = 12;
pub(super) const INDEX_BITS: u32 = 9;

#[derive(Clone, Copy)]
pub(super) struct Tree {
    pub(super) arena: Open,
    pub(super) root: &'static Table,
}

impl Tree {
    /// The word that holds the byte at `offset`, unless nothing near it was ever written.
    pub(super) fn find(self, offset: u64) -> Option<&'static AtomicU64> {
        self.descend(offset, |_| None)
    }

    /// The word that holds the byte at `offset`, unless the frames have run out.
    pub(super) fn make(self, offset: u64) -> Option<&'static AtomicU64> {
        self.descend(offset, |entry| {
            let link = self.arena.take_frame()? | LINK;
            // The loser of a race wastes its frame.
            let raced = entry.compare_exchange(0, link, AcqRel, Acquire);
            self.child(raced.err().unwrap_or(link))
        })
    }

    fn descend(
        self,
        offset: u64,
        missing: impl Fn(&AtomicU64) -> Option<&'static Table>,
    ) -> Option<&'static AtomicU64> {
        let mut table = self.root;
        for shift in [39, 30, 21, 12] {
            let entry = &table[(offset >> shift) as usize % table.len()];
            table = match entry.load(Acquire) {
                0 => missing(entry)?,
                link => self.child(link)?,
            };
        }
        Some(&table[(offset / 8) as usize % table.len()])
    }

    /// Visits each leaf that exists, with its offset.
    pub(super) fn leaves(self, mut visit: impl FnMut(u64, &'static Table)) {
        self.below(self.root, ROOT_SHIFT, 0, &mut visit);
    }

    fn below(
        self,
        table: &Table,
        shift: u32,
        base: u64,
        visit: &mut impl FnMut(u64, &'static Table),
    ) {
        for (index, entry) in words_with(table, u64::MAX) {
            let offset = base | index << shift;
            match self.child(entry.load(Acquire)) {
                None => {}
                Some(leaf) if shift == LEAF_SHIFT => visit(offset, leaf),
                Some(table) => self.below(table, shift - INDEX_BITS, offset, visit),
            }
        }
    }

    fn child(self, link: u64) -> Option<&'static Table> {
        let is_real = link != 0 && !self.arena.sinks().contains(&(link & FRAME));
        // SAFETY: by *Growing* the frame is the arena's.
        is_real.then(|| unsafe { self.arena.table(link & FRAME) })
    }
}
