//! How a CPU other than the first gets its stacks, and from reset to its idle loop.

use core::arch::asm;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicPtr, AtomicU64};
use core::{ptr, slice};

use x86_64::instructions::hlt;
use x86_64::registers::control::Cr3;
use x86_64::structures::paging::{
    FrameAllocator, Mapper, OffsetPageTable, Page, PageTableFlags as Flags, Size4KiB,
};
use x86_64::{PhysAddr, VirtAddr};

use super::apic::{self, Ipi};
use super::clock::cycles;
use super::gdt::Segments;
use super::layout::{PAGE_BYTES, Stack, TRAMPOLINE, window};
use super::percpu::{self, CpuId, PerCpu};
use super::{calls, exceptions};
use crate::boards::smp::hotplug;

/// The waits are lower bounds, so they need no calibration: no counter runs faster than this.
const CYCLES_PER_MICROSECOND: u64 = 6000;
const AFTER_INIT_MICROSECONDS: u64 = 10_000;
const AFTER_START_UP_MICROSECONDS: u64 = 200;
/// Long, since a busy host may be slow to run a virtual CPU.
const PATIENCE_MICROSECONDS: u64 = 5_000_000;

/// The data of the CPU that may start. `start.s` takes it, and halts if it finds null.
pub(super) static STARTING: AtomicPtr<PerCpu> = AtomicPtr::new(ptr::null_mut());
/// The page tables that it starts with.
pub(super) static STARTING_CR3: AtomicU64 = AtomicU64::new(0);
/// Its interrupt table, as `sidt` stores it.
pub(super) static STARTING_IDT: [AtomicU64; 2] = [const { AtomicU64::new(0) }; 2];

/// Starts `cpu`. Returns false if it did not respond.
///
/// # Safety
/// `cpu` is offline, its stacks are mapped, and no other CPU is being started or stopped.
pub(super) unsafe fn start(cpu: CpuId) -> bool {
    unsafe extern "C" {
        static __runheap_trampoline: u8;
        static __runheap_trampoline_end: u8;
    }
    let code = &raw const __runheap_trampoline;
    let len = (&raw const __runheap_trampoline_end).addr() - code.addr();
    // SAFETY: the symbols bound the trampoline, which is shorter than a page. The page is below the
    // image, so no allocator has it.
    unsafe {
        slice::from_raw_parts_mut(window::<u8>(PhysAddr::new(TRAMPOLINE)), len)
            .copy_from_slice(slice::from_raw_parts(code, len));
    }
    STARTING_CR3.store(Cr3::read().0.start_address().as_u64(), Relaxed);
    // SAFETY: it writes ten bytes, and no CPU is starting that could read them.
    unsafe { asm!("sidt [{}]", in(reg) &STARTING_IDT, options(nostack, preserves_flags)) };
    STARTING.store(ptr::from_ref(cpu.data()).cast_mut(), SeqCst);

    let has_started = || STARTING.load(SeqCst).is_null();
    // SAFETY: the CPU is offline, and the trampoline is in place. A CPU that has already started
    // ignores the second start-up.
    unsafe {
        apic::send(cpu, Ipi::Init);
        wait(AFTER_INIT_MICROSECONDS, || false);
        for microseconds in [AFTER_START_UP_MICROSECONDS, PATIENCE_MICROSECONDS] {
            apic::send(cpu, Ipi::StartUp((TRAMPOLINE / PAGE_BYTES) as u8));
            wait(microseconds, has_started);
        }
        if !STARTING.swap(ptr::null_mut(), SeqCst).is_null() {
            // It must not wake later, and take another CPU's data.
            apic::send(cpu, Ipi::Init);
            return false;
        }
    }
    true
}

fn wait(microseconds: u64, done: impl Fn() -> bool) {
    let start = cycles();
    while !done() && cycles().wrapping_sub(start) < microseconds * CYCLES_PER_MICROSECOND {
        calls::relax();
    }
}

/// # Safety
/// Only `start.s` calls this, on the stack and with the `gs` base that it took from [`STARTING`].
pub(super) unsafe extern "C" fn run() -> ! {
    let cpu = percpu::current();
    let mut segments = Segments::new();
    // SAFETY: this is the CPU whose stacks they are, and this function never returns.
    unsafe { segments.install(cpu) };
    exceptions::install();
    apic::enable();

    hotplug::serve();
    loop {
        hlt();
    }
}

/// Returns the top of its main stack.
pub(super) fn map_stacks(
    cpu: CpuId,
    tables: &mut OffsetPageTable<'_>,
    frames: &mut impl FrameAllocator<Size4KiB>,
) -> Option<u64> {
    let pages = Stack::ALL
        .iter()
        .flat_map(|stack| stack.range(cpu.index()).step_by(PAGE_BYTES as usize));
    for page in pages.map(|address| Page::<Size4KiB>::containing_address(VirtAddr::new(address))) {
        // An attempt that ran out of frames has left its pages.
        if tables.translate_page(page).is_err() {
            let flags = Flags::PRESENT | Flags::WRITABLE | Flags::NO_EXECUTE;
            // SAFETY: the frame is unused, and the address map keeps the page for this stack.
            let mapped = unsafe { tables.map_to(page, frames.allocate_frame()?, flags, frames) };
            mapped.ok()?.ignore();
        }
    }
    Some(Stack::Main.range(cpu.index()).end)
}
