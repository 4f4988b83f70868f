//! The life of a CPU other than the first: from reset to its idle loop, and back.

use core::arch::asm;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicPtr, AtomicU64};
use core::{ptr, slice};

use x86_64::PhysAddr;
use x86_64::instructions::{hlt, interrupts};
use x86_64::registers::control::Cr3;

use super::apic::{self, Ipi};
use super::clock::cycles;
use super::gdt::Segments;
use super::handlers::{HandlerError, Handlers, Registration};
use super::layout::{PAGE_BYTES, TRAMPOLINE, window};
use super::percpu::{self, CpuId, PerCpu};
use super::{calls, exceptions, timer, tlb};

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
/// The data of the CPU that is to go offline, until it has.
static STOPPING: AtomicPtr<PerCpu> = AtomicPtr::new(ptr::null_mut());

static HOTPLUG: Handlers<Hotplug, (), 8> = Handlers::new();

/// What is happening to the CPU that a hotplug handler runs on.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub enum Hotplug {
    /// It has just come online, for the first time or again.
    Online,
    /// It is about to go offline.
    Offline,
}

/// Calls `handler` on each CPU that comes online or goes offline from now on. It runs as ordinary
/// code, with interrupts unmasked, while the CPU counts as online.
///
/// # Errors
/// If there are eight such handlers.
pub fn on_hotplug(handler: fn(&Hotplug)) -> Result<Registration, HandlerError> {
    HOTPLUG.add(handler)
}

/// Starts `cpu`, and waits until it is ready for tasks. Returns false if it did not respond.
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
    while !cpu.data().tasks.is_open() {
        calls::relax();
    }
    true
}

/// Makes `cpu` leave its idle loop, and waits until it uses nothing. It must be online, and not the
/// boot CPU.
pub(super) fn stop(cpu: CpuId) {
    STOPPING.store(ptr::from_ref(cpu.data()).cast_mut(), SeqCst);
    apic::nudge(cpu);
    while !STOPPING.load(SeqCst).is_null() {
        calls::relax();
    }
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
    let data = cpu.data();
    let mut segments = Segments::new();
    // SAFETY: this is the CPU whose stacks they are, and this function never returns.
    unsafe { segments.install(cpu) };
    exceptions::install();
    apic::enable();

    data.calls.open();
    data.offers.open();
    cpu.set_online(true);
    // A shootdown before that last step did not wait for this CPU, or has waited since before it
    // went offline, and the reset dropped its nudge.
    tlb::answer();
    interrupts::enable();
    HOTPLUG.call(&Hotplug::Online).for_each(drop);
    data.tasks.open();

    loop {
        // A nudge that comes after the checks is held until `hlt`, and ends it.
        interrupts::disable();
        if data.tasks.has_letter() {
            interrupts::enable();
            data.tasks.serve();
        } else if ptr::eq(STOPPING.load(SeqCst), data) && data.tasks.try_close() {
            break;
        } else {
            interrupts::enable_and_hlt();
        }
    }

    timer::stop();
    interrupts::enable();
    HOTPLUG.call(&Hotplug::Offline).for_each(drop);
    interrupts::disable();
    for mailbox in [&data.calls, &data.offers] {
        while !mailbox.try_close() {
            calls::relax();
        }
    }
    cpu.set_online(false);
    STOPPING.store(ptr::null_mut(), SeqCst);
    loop {
        hlt();
    }
}
