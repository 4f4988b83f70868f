//! The tool's own memory: contiguous frames, seen through the kernel's window on physical memory.
//!
//! ```text
//! | Header | frames, handed out in order and never taken back →                          |
//! ```
//!
//! # Invariants
//! - **Owned**: the arena is the tool's for good, and is only ever accessed as atomics.
//! - **Zeroed**: a frame is all zeros when it is handed out.
//! - **Windowed**: the arena and every page table are mapped at the window, writable.

use core::arch::asm;
use core::mem::offset_of;
use core::ops::Range;
use core::ptr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use super::levels::Rings;

pub(super) const FRAME_BYTES: u64 = 4096;
pub(super) const HEADER_BYTES: usize = size_of::<Header>();
/// How many values the key field of a cell in `owners` can have.
pub(super) const KEY_FIELDS: usize = 4096;

/// A page table, or any other frame as words.
pub(super) type Table = [AtomicU64; 512];

/// The words of `table` that have any bit of `mask`, each with its index.
///
/// Scans spend most of their time here, so the load is assembly, which gets no hook.
#[inline]
pub(super) fn words_with(table: &Table, mask: u64) -> impl Iterator<Item = (u64, &AtomicU64)> {
    (0..).zip(table).filter(move |&(_, word)| {
        let bits: u64;
        // SAFETY: an aligned `mov` is an atomic load.
        unsafe {
            asm!("mov {}, [{}]", lateout(reg) bits, in(reg) word, options(nostack, preserves_flags, readonly));
        }
        bits & mask != 0
    })
}

/// All zeros is the right start.
#[repr(C, align(4096))]
pub(super) struct Header {
    pub(super) shadow_root: Table,
    pub(super) owners_root: Table,
    /// What the fault handler maps when it has no frames: a leaf, and then a table for each level,
    /// whose entries all lead to the frame before it.
    pub(super) sinks: [Table; 4],
    pub(super) rings: Rings,
    /// The bytes held and the bytes touched, by the key field.
    pub(super) tallies: [[AtomicUsize; 2]; KEY_FIELDS],
}

/// Where the arena is. The addresses are physical, and `hooks.s` reads them too.
#[repr(C)]
pub(super) struct Arena {
    pub(super) window: AtomicU64,
    pub(super) start: AtomicU64,
    pub(super) bytes: AtomicU64,
    /// The next frame, as an offset. It overshoots once there is none.
    pub(super) next: AtomicU64,
    is_open: AtomicBool,
}

pub(super) static ARENA: Arena = Arena {
    window: AtomicU64::new(0),
    start: AtomicU64::new(0),
    bytes: AtomicU64::new(0),
    next: AtomicU64::new(HEADER_BYTES as u64),
    is_open: AtomicBool::new(false),
};

/// Holding one proves that the arena is there.
#[derive(Clone, Copy, Debug)]
pub(super) struct Open(());

impl Open {
    /// # Safety
    /// Called once. `frames` are whole, hold a header, and keep *Owned* and *Windowed*.
    pub(super) unsafe fn new(window: u64, frames: Range<u64>) -> Self {
        let bytes = frames.end - frames.start;
        let start = ptr::with_exposed_provenance_mut::<u8>((window + frames.start) as usize);
        // SAFETY: the caller's promise. This starts *Zeroed*.
        unsafe { start.write_bytes(0, bytes as usize) };
        ARENA.window.store(window, Relaxed);
        ARENA.start.store(frames.start, Relaxed);
        ARENA.bytes.store(bytes, Relaxed);
        ARENA.is_open.store(true, Release);
        Self(())
    }

    #[inline]
    pub(super) fn get() -> Option<Self> {
        ARENA.is_open.load(Acquire).then_some(Self(()))
    }

    pub(super) fn frames(self) -> Range<u64> {
        let start = ARENA.start.load(Relaxed);
        start..start + ARENA.bytes.load(Relaxed)
    }

    pub(super) fn header(self) -> &'static Header {
        // SAFETY: by *Owned* and *Windowed* it is there for good. It is atomics, so any bits are valid.
        unsafe { &*self.pointer(ARENA.start.load(Relaxed)) }
    }

    /// The frames of the header's `sinks`.
    pub(super) fn sinks(self) -> Range<u64> {
        let start = ARENA.start.load(Relaxed) + offset_of!(Header, sinks) as u64;
        start..start + 4 * FRAME_BYTES
    }

    pub(super) fn take_frame(self) -> Option<u64> {
        let offset = ARENA.next.fetch_add(FRAME_BYTES, Relaxed);
        (offset < ARENA.bytes.load(Relaxed)).then(|| ARENA.start.load(Relaxed) + offset)
    }

    pub(super) fn used_bytes(self) -> u64 {
        ARENA.next.load(Relaxed).min(ARENA.bytes.load(Relaxed))
    }

    pub(super) fn free_bytes(self) -> u64 {
        ARENA.bytes.load(Relaxed) - self.used_bytes()
    }

    /// # Safety
    /// `frame` is one of the arena's, or a page table that outlasts the reference.
    pub(super) unsafe fn table<'a>(self, frame: u64) -> &'a Table {
        // SAFETY: the caller's promise, and *Windowed*.
        unsafe { &*self.pointer(frame) }
    }

    fn pointer<T>(self, physical: u64) -> *const T {
        ptr::with_exposed_provenance((ARENA.window.load(Relaxed) + physical) as usize)
    }
}
