//! The page tables. With the MMU off all memory counts as a device's, where atomics need not work.
//!
//! ```text
//! 0x00_0000_0000  unmapped, so that null pointers fault
//! 0x00_0800_0000  devices                              rw-
//! 0x00_4000_0000  the device tree                      rw-  ┐
//! 0x00_4020_0000  code and constants                   r-x  │ RAM, at its physical address
//!                 from the next 2 MiB: stack, statics  rw-  │
//!                 free, up to 256 GiB                  rw-  ┘
//! 0x7f_c000_0000  stacks                               rw-    for each other CPU, 2 MiB apart
//! ```

use core::arch::asm;
use core::mem::MaybeUninit;
use core::ptr;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bitflags::bitflags;

use crate::boards::link::symbol;
use crate::boards::smp::percpu::CpuId;

pub(super) const PAGE_BYTES: usize = 4096;
const BLOCK_BYTES: usize = 2 << 20;
const GIB: usize = 1 << 30;
const ENTRIES: usize = 512;

const DEVICES: usize = 0x0800_0000;
pub(super) const RAM: usize = GIB;
pub(super) const RAM_LIMIT: usize = 256 * GIB;
const STACKS: usize = (ENTRIES - 1) * GIB;

/// Attribute 0 is write-back memory, and attribute 1 is a device's.
pub(super) const MAIR: u64 = 0x00ff;
/// Addresses of 39 bits (T0SZ) for 40 (IPS), in 4 KiB pages. Walks are cached and shared (IRGN0,
/// ORGN0, SH0), and there is no upper half (EPD1, TG1).
pub(super) const TCR: u64 = 25 | 2 << 32 | 1 << 8 | 1 << 10 | 3 << 12 | 1 << 23 | 2 << 30;
/// Only the bits that are reserved as ones.
pub(super) const SCTLR_OFF: u64 = 0x30d0_0800;
/// Those, and the MMU (M) and both caches (C, I).
pub(super) const SCTLR: u64 = SCTLR_OFF | 1 | 1 << 2 | 1 << 12;

bitflags! {
    #[derive(Clone, Copy)]
    struct Entry: u64 {
        const VALID = 1;
        /// Not a block: the next table, or in the last one a page.
        const TABLE = 1 << 1;
        const DEVICE = 1 << 2;
        const READ_ONLY = 1 << 7;
        const INNER_SHAREABLE = 3 << 8;
        const AF = 1 << 10;
        const PXN = 1 << 53;
        const UXN = 1 << 54;

        const MEMORY = Self::VALID.bits() | Self::INNER_SHAREABLE.bits() | Self::AF.bits() | Self::UXN.bits();
        const CODE = Self::MEMORY.bits() | Self::READ_ONLY.bits();
        const DATA = Self::MEMORY.bits() | Self::PXN.bits();
    }
}

impl Entry {
    fn to(self, address: usize) -> u64 {
        self.bits() | address as u64
    }
}

#[repr(align(4096))]
pub(super) struct Table([AtomicU64; ENTRIES]);

impl Table {
    const fn new() -> Self {
        Self([const { AtomicU64::new(0) }; ENTRIES])
    }

    /// Sets the entry for `address`, in a table whose entries each cover `span` bytes.
    fn set(&self, address: usize, span: usize, entry: u64) {
        self.0[address / span % ENTRIES].store(entry, Relaxed);
    }
}

pub(super) static ROOT: Table = Table::new();
static OF_DEVICES: Table = Table::new();
static OF_IMAGE: Table = Table::new();
static OF_STACKS: Table = Table::new();

/// `start.s` calls this before the MMU is on, so it makes only plain stores.
pub(super) extern "C" fn build_tables() {
    for (address, table) in [(0, &OF_DEVICES), (RAM, &OF_IMAGE), (STACKS, &OF_STACKS)] {
        let entry = (Entry::VALID | Entry::TABLE).to(ptr::from_ref(table).addr());
        ROOT.set(address, GIB, entry);
    }
    for address in (DEVICES..RAM).step_by(BLOCK_BYTES) {
        OF_DEVICES.set(
            address,
            BLOCK_BYTES,
            (Entry::DATA | Entry::DEVICE).to(address),
        );
    }
    let code = symbol!(__text_start)..symbol!(__stack_bottom);
    for address in (RAM..RAM + GIB).step_by(BLOCK_BYTES) {
        let kind = if code.contains(&address) {
            Entry::CODE
        } else {
            Entry::DATA
        };
        OF_IMAGE.set(address, BLOCK_BYTES, kind.to(address));
    }
    for address in (RAM + GIB..RAM_LIMIT).step_by(GIB) {
        ROOT.set(address, GIB, Entry::DATA.to(address));
    }
}

/// Maps all but the first page of `memory` at the end of `cpu`'s 2 MiB, and returns that end. The
/// first page becomes the table for them.
pub(super) fn map_stacks(cpu: CpuId, memory: &'static mut [MaybeUninit<u8>]) -> usize {
    let (table, stacks) = memory.split_at_mut(PAGE_BYTES);
    let (first, unmapped) = (stacks.as_ptr().addr(), ENTRIES - stacks.len() / PAGE_BYTES);
    for (index, bytes) in table.chunks_exact_mut(size_of::<u64>()).enumerate() {
        let page = index.checked_sub(unmapped);
        let entry = page.map_or(0, |it| {
            (Entry::DATA | Entry::TABLE).to(first + it * PAGE_BYTES)
        });
        bytes.copy_from_slice(&entry.to_le_bytes().map(MaybeUninit::new));
    }
    let table = table.as_mut_ptr().expose_provenance();
    // SAFETY: it only lets every CPU's table walks see the stores before it.
    let publish = || unsafe { asm!("dsb ishst", "isb", options(nostack, preserves_flags)) };
    publish();
    let start = STACKS + cpu.index() * BLOCK_BYTES;
    OF_STACKS.set(start, BLOCK_BYTES, (Entry::VALID | Entry::TABLE).to(table));
    publish();
    start + BLOCK_BYTES
}
