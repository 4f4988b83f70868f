//! Page mode: the Accessed and Dirty bits of the active page tables.
//!
//! A CPU sets those bits only as it fills its TLB, so each pass over them is followed by a flush.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use x86_64::VirtAddr;
use x86_64::registers::control::Cr3;
use x86_64::structures::paging::PageTableFlags as Flags;

use super::arena::{FRAME_BYTES, Open, words_with};
use super::machine::Machine;
use super::shadow::{self, Shadow};
use super::tree::{FRAME, INDEX_BITS, LEAF_SHIFT, ROOT_SHIFT};

const PRESENT: u64 = Flags::PRESENT.bits();
const LARGE: u64 = Flags::HUGE_PAGE.bits();
const ACCESSED: u64 = Flags::ACCESSED.bits();
const DIRTY: u64 = Flags::DIRTY.bits();
/// A large page's highest bit of memory type. A small page has it where `LARGE` is.
const LARGE_PAT: u64 = 1 << 12;

/// The interrupt controllers and the firmware, which may lie below the end of RAM.
const DEVICES: core::ops::Range<u64> = 0xfe00_0000..1 << 32;
/// What splitting leaves of the arena, for the shadow.
const RESERVE_BYTES: u64 = 32 * FRAME_BYTES;

/// The pages of RAM between two addresses, but for the tool's own.
#[derive(Clone, Copy)]
pub(super) struct Pages {
    pub(super) arena: Open,
    pub(super) machine: Machine,
    /// The first and the last byte.
    pub(super) bounds: (usize, usize),
}

/// An entry that maps memory.
struct Leaf<'a> {
    entry: &'a AtomicU64,
    address: u64,
    shift: u32,
}

impl Pages {
    /// Splits large pages while the frames last, and forgets all accesses so far.
    pub(super) fn prepare(self) {
        self.walk(&mut |leaf| {
            let was_split = leaf.shift > LEAF_SHIFT && self.split(&leaf).is_some();
            if !was_split {
                self.take_bits(&leaf);
            }
            was_split
        });
        (self.machine.flush_tlbs)();
    }

    /// Moves the accesses since the last pass into `shadow`. Says whether any was to a large page,
    /// which counts whole.
    pub(super) fn collect(self, shadow: Shadow) -> bool {
        let mut met_large_page = false;
        self.walk(&mut |leaf| {
            let bits = self.take_bits(&leaf);
            if bits != 0 {
                met_large_page |= leaf.shift > LEAF_SHIFT;
                let (first, last) = self.clip(leaf.address, leaf.shift);
                for page in (first..=last).step_by(FRAME_BYTES as usize) {
                    shadow.mark(page, bits & DIRTY != 0);
                }
            }
            false
        });
        (self.machine.flush_tlbs)();
        met_large_page
    }

    /// Clears the two bits, and returns them. The tool's own pages keep theirs.
    #[inline]
    fn take_bits(self, leaf: &Leaf<'_>) -> u64 {
        let take = |entry: u64| {
            let is_used = entry & PRESENT != 0 && entry & (ACCESSED | DIRTY) != 0;
            (is_used && self.counts(entry, leaf.shift)).then_some(entry & !(ACCESSED | DIRTY))
        };
        let before = leaf.entry.fetch_update(SeqCst, Relaxed, take);
        before.map_or(0, |entry| entry & (ACCESSED | DIRTY))
    }

    fn counts(self, entry: u64, shift: u32) -> bool {
        let frame = entry & FRAME;
        self.is_ram(frame) && (shift > LEAF_SHIFT || !self.arena.frames().contains(&frame))
    }

    fn is_ram(self, frame: u64) -> bool {
        frame < self.machine.ram_end && !DEVICES.contains(&frame)
    }

    /// Maps the same memory in the same way, by 512 smaller pages.
    fn split(self, leaf: &Leaf<'_>) -> Option<()> {
        let mut large = leaf.entry.load(SeqCst);
        if !self.is_ram(large & FRAME) || self.arena.free_bytes() <= RESERVE_BYTES {
            return None;
        }
        let frame = self.arena.take_frame()?;
        // SAFETY: the frame is the arena's.
        let table = unsafe { self.arena.table(frame) };
        let shift = leaf.shift - INDEX_BITS;
        while large & (PRESENT | LARGE) == PRESENT | LARGE {
            let first = match (shift, large & LARGE_PAT) {
                (LEAF_SHIFT, 0) => large & !LARGE,
                (LEAF_SHIFT, _) => large & !LARGE_PAT,
                _ => large,
            };
            for (index, entry) in (0..).zip(table) {
                entry.store(first + (index << shift), Relaxed);
            }
            let rights = Flags::WRITABLE.bits() | large & Flags::USER_ACCESSIBLE.bits();
            // A CPU may have set a bit meanwhile.
            match (leaf.entry).compare_exchange(large, frame | PRESENT | rights, SeqCst, SeqCst) {
                Ok(_) => return Some(()),
                Err(now) => large = now,
            }
        }
        None
    }

    /// Visits each leaf. If `visit` returns true it has made a table of the leaf, which is entered.
    fn walk(self, visit: &mut impl FnMut(Leaf<'_>) -> bool) {
        let root = Cr3::read().0.start_address().as_u64();
        self.walk_table(root, ROOT_SHIFT, 0, visit);
    }

    fn walk_table(
        self,
        frame: u64,
        shift: u32,
        base: u64,
        visit: &mut impl FnMut(Leaf<'_>) -> bool,
    ) {
        // SAFETY: it is one of the active tables, which the probe's contract keeps during a pass.
        let table = unsafe { self.arena.table(frame) };
        // Most entries are those of small pages that nothing has touched.
        let telling = if shift == LEAF_SHIFT {
            ACCESSED | DIRTY
        } else {
            PRESENT
        };
        for (index, entry) in words_with(table, telling) {
            let bits = entry.load(Relaxed);
            let address = VirtAddr::new_truncate(base | index << shift).as_u64();
            let (first, last) = self.clip(address, shift);
            let is_recursive = shift == ROOT_SHIFT && bits & FRAME == frame;
            let is_shadow = address.wrapping_sub(shadow::START) < shadow::BYTES
                && self.arena.frames().contains(&(bits & FRAME))
                && shift == ROOT_SHIFT;
            if bits & PRESENT == 0 || first > last || is_recursive || is_shadow {
                continue;
            }
            let leaf = Leaf {
                entry,
                address,
                shift,
            };
            let below = if shift > LEAF_SHIFT && bits & LARGE == 0 {
                bits
            } else if visit(leaf) {
                entry.load(SeqCst)
            } else {
                continue;
            };
            self.walk_table(below & FRAME, shift - INDEX_BITS, address, visit);
        }
    }

    /// The first and the last byte that count, of what an entry maps.
    fn clip(self, address: u64, shift: u32) -> (u64, u64) {
        let (first, last) = self.bounds;
        (
            address.max(first as u64),
            (address | ((1 << shift) - 1)).min(last as u64),
        )
    }
}
