//! From the loader to the kernel's main function.

use core::arch::global_asm;
use core::mem::offset_of;

use x86_64::PhysAddr;
use x86_64::registers::control::{Cr0Flags, Cr4Flags, EferFlags};
use x86_64::structures::gdt::DescriptorFlags;
use x86_64::structures::paging::{OffsetPageTable, PageTableFlags};

use super::cpu::{CpuControl, CpuError};
use super::gdt::Segments;
use super::layout::{self, Stack};
use super::percpu::{self, CpuId, PerCpu};
use super::pvh::StartInfo;
use super::{apic, exceptions, madt, paging, serial, startup};
use crate::boards::frames::Frames;

unsafe extern "Rust" {
    // Only `entry!` defines this symbol, and it does so with this signature.
    safe fn __runheap_main(boot: Boot);
}

/// The machine, as the kernel's main function gets it: one CPU running, with interrupts masked.
#[non_exhaustive]
pub struct Boot {
    /// All RAM that is not in use.
    pub frames: Frames,
    /// The active page tables. Their safe methods can unmap memory that is in use, which is undefined
    /// behaviour all the same.
    pub page_table: OffsetPageTable<'static>,
    /// The other CPUs, once [`start_cpus`](Self::start_cpus) has started them.
    pub cpus: CpuControl,
}

impl Boot {
    /// Brings every CPU that is present online, and maps 320 KiB of stacks for each that has none.
    /// They idle until they are given something to do. The other CPUs may wait for this one from
    /// now on, so unmask its interrupts unless it only hands out tasks.
    ///
    /// The CPUs are those with an APIC or an x2APIC entry in ACPI's table of processors (the MADT).
    /// They are reached through the xAPIC, so their ids must be below 255. If the loader gives no
    /// pointer to ACPI's tables, as Firecracker's may not, the BIOS's areas are searched for one.
    ///
    /// # Errors
    /// At the first CPU that gets no stacks, or does not respond. Those before it stay online.
    pub fn start_cpus(&mut self) -> Result<(), CpuError> {
        let stacks = |cpu| startup::map_stacks(cpu, &mut self.page_table, &mut self.frames);
        // SAFETY: those are the stacks that `start.s` uses.
        unsafe { self.cpus.start_all(stacks) }
    }
}

const TABLE: PageTableFlags = PageTableFlags::PRESENT.union(PageTableFlags::WRITABLE);

global_asm!(
    include_str!("start.s"),
    STACKS_BYTES = const Stack::TOTAL_BYTES,
    MAIN_STACK_TOP = const Stack::Main.top_offset(),
    CODE_DESCRIPTOR = const DescriptorFlags::KERNEL_CODE64.bits(),
    CODE32_DESCRIPTOR = const DescriptorFlags::KERNEL_CODE32.bits(),
    DATA_DESCRIPTOR = const DescriptorFlags::KERNEL_DATA.bits(),
    STACK_TOP = const offset_of!(PerCpu, stack_top),
    TABLE = const TABLE.bits(),
    HUGE_PAGE = const TABLE.union(PageTableFlags::HUGE_PAGE).bits(),
    WINDOW_SLOT = const (layout::WINDOW.as_u64() >> 39) % 512,
    CR0 = const Cr0Flags::PAGING.union(Cr0Flags::WRITE_PROTECT).bits(),
    CR4 = const Cr4Flags::PHYSICAL_ADDRESS_EXTENSION.union(Cr4Flags::MACHINE_CHECK_EXCEPTION).bits(),
    EFER = const EferFlags::LONG_MODE_ENABLE.union(EferFlags::NO_EXECUTE_ENABLE).bits(),
    start = sym start,
    per_cpu = sym percpu::PER_CPU,
    starting = sym startup::STARTING,
    starting_cr3 = sym startup::STARTING_CR3,
    starting_idt = sym startup::STARTING_IDT,
    run_other = sym startup::run,
    options(att_syntax),
);

/// # Safety
/// Only `start.s` calls this, once, with the address that the loader gave it.
unsafe extern "C" fn start(start_info: u32) -> ! {
    serial::init();
    let mut segments = Segments::new();
    // SAFETY: this is the boot CPU, and this function never returns.
    unsafe { segments.install(CpuId::BOOT) };
    exceptions::install();

    // SAFETY: the loader gave this address, and nothing outside the image has been written yet.
    let info = unsafe { StartInfo::read(PhysAddr::new(start_info.into())) };
    serial::set_command_line(info.command_line());
    percpu::set_up_boot_cpu(apic::enable().into());
    // SAFETY: the loader gave this address, if any.
    unsafe { madt::add_cpus(info.rsdp) };
    let (used, window) = (0..layout::image().end, layout::WINDOW.as_u64() as usize);
    // SAFETY: the firmware calls this RAM free, and all that we use of it is the image. What the
    // loader left there has been copied. The window has the first 4 GiB, and will have the rest.
    let mut frames = unsafe { Frames::new(info.ram(), &[used], window) };
    // SAFETY: this runs once, on the boot tables, and `frames` is made from the same RAM.
    let page_table = unsafe { paging::install(info.ram(), &mut frames) };

    __runheap_main(Boot {
        frames,
        page_table,
        cpus: CpuControl(()),
    });
    runheap_guest::exit(true)
}
