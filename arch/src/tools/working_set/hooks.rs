//! Cache-line mode: switching the hooks of `hooks.s` on and off.
//!
//! # Invariants
//! - **Handled**: `FIRST..=LAST` is empty until the page-fault gate leads to the shadow's handler,
//!   and the sinks are linked. The gate then stays so for good.

use core::arch::{asm, global_asm};
use core::mem::offset_of;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicU64, AtomicUsize};

use x86_64::instructions::tables::sidt;
use x86_64::registers::control::{Cr3, Efer, EferFlags};
use x86_64::structures::idt::ExceptionVector;
use x86_64::structures::paging::PageTableFlags;

use super::arena::{ARENA, Arena, FRAME_BYTES, Header, Open};
use super::config::{Error, Mode};
use super::levels::{FRESH, WRITTEN};
use super::shadow;
use super::tree::{ADDRESS, FRAME, LINK, ROOT_SHIFT};

/// The addresses that count.
static FIRST: AtomicUsize = AtomicUsize::new(usize::MAX);
static LAST: AtomicUsize = AtomicUsize::new(0);
/// Where the page-fault gate led before.
static KERNEL_HANDLER: AtomicU64 = AtomicU64::new(0);
/// The bit of that name, if the CPU has it switched on.
static NO_EXECUTE: AtomicU64 = AtomicU64::new(0);

global_asm!(
    include_str!("hooks.s"),
    READ = const FRESH,
    WRITE = const FRESH | WRITTEN,
    LINE_SHIFT = const Mode::CacheLines.shift(),
    SHADOW_START = const shadow::START as i64,
    SHADOW_BYTES = const shadow::BYTES,
    FRAME = const FRAME,
    LINK = const LINK,
    WINDOW = const offset_of!(Arena, window),
    START = const offset_of!(Arena, start),
    BYTES = const offset_of!(Arena, bytes),
    NEXT = const offset_of!(Arena, next),
    ROOT = const offset_of!(Header, shadow_root),
    SINKS = const offset_of!(Header, sinks),
    arena = sym ARENA,
    first = sym FIRST,
    last = sym LAST,
    kernel_handler = sym KERNEL_HANDLER,
    no_execute = sym NO_EXECUTE,
    options(att_syntax),
);

/// In the low word of a gate.
const GATE_PRESENT: u64 = 1 << 47;
const GATE_STACK: u64 = 7 << 32;
const GATE_ADDRESS: u64 = 0xffff_0000_0000_ffff;

/// Holding one proves that the hooks may be switched on.
pub(super) struct Handled(());

impl Handled {
    pub(super) fn new(arena: Open) -> Result<Self, Error> {
        let header = arena.header();
        // SAFETY: the active top table is not freed while this CPU runs on it.
        let active = unsafe { arena.table(Cr3::read().0.start_address().as_u64()) };
        let slots = active.iter().zip(&header.shadow_root);
        let is_taken = slots
            .skip(((shadow::START & ADDRESS) >> ROOT_SHIFT) as usize)
            .take((shadow::BYTES >> ROOT_SHIFT) as usize)
            .map(|(entry, ours)| [entry, ours].map(|entry| entry.load(Relaxed) & FRAME))
            .any(|[frame, ours]| frame != 0 && frame != ours);
        if is_taken {
            return Err(Error::ShadowAddressesTaken);
        }

        let frames = arena.sinks().step_by(FRAME_BYTES as usize);
        for (table, below) in header.sinks[1..].iter().zip(frames) {
            for entry in table {
                entry.store(below | LINK, Relaxed);
            }
        }
        if Efer::read().contains(EferFlags::NO_EXECUTE_ENABLE) {
            NO_EXECUTE.store(PageTableFlags::NO_EXECUTE.bits(), Relaxed);
        }
        take_gate().map(Self)
    }

    /// Counts the accesses from `first` to `last`, on every CPU.
    pub(super) fn watch(&self, (first, last): (usize, usize)) {
        LAST.store(last, SeqCst);
        FIRST.store(first, SeqCst);
    }
}

pub(super) fn stop() {
    FIRST.store(usize::MAX, SeqCst);
    LAST.store(0, SeqCst);
}

/// Puts the shadow's handler in front of the kernel's, unless it is there.
fn take_gate() -> Result<(), Error> {
    unsafe extern "C" {
        static __runheap_shadow_fault: [u8; 0];
    }
    let ours = (&raw const __runheap_shadow_fault).addr() as u64;
    let (table, offset) = (sidt(), 16 * ExceptionVector::Page as u16);
    if { table.limit } < offset + 15 {
        return Err(Error::UnfitFaultGate);
    }
    let place = ({ table.base } + offset.into()).as_mut_ptr::<[u64; 2]>();
    // SAFETY: the gate is within the active table, which need not be aligned.
    let [gate, high] = unsafe { place.read_unaligned() };
    let theirs = high << 32 | (gate >> 48) << 16 | gate & 0xffff;
    // Other CPUs may fault meanwhile, so the change has to fit in one store.
    if gate & GATE_PRESENT == 0 || gate & GATE_STACK != 0 || theirs >> 32 != ours >> 32 {
        return Err(Error::UnfitFaultGate);
    }
    if theirs != ours {
        KERNEL_HANDLER.store(theirs, SeqCst);
        let address = (ours >> 16) << 48 | ours & 0xffff;
        let gate = gate & !GATE_ADDRESS | address;
        // SAFETY: by the contract of the probe the table may be written, and the new handler passes
        // on all that is the old one's. The exchange is atomic at any alignment.
        unsafe { asm!("xchg [{}], {}", in(reg) place, inout(reg) gate => _, options(nostack)) };
    }
    Ok(())
}
