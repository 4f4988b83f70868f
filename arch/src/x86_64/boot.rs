//! From the loader to the kernel's main function.

use core::arch::global_asm;

use x86_64::PhysAddr;
use x86_64::registers::control::{Cr0Flags, Cr4Flags, EferFlags};
use x86_64::structures::gdt::DescriptorFlags;
use x86_64::structures::paging::{OffsetPageTable, PageTableFlags};

use super::frames::Frames;
use super::layout::{self, Stack};
use super::pvh::StartInfo;
use super::{exceptions, gdt, paging, serial};

/// The machine, as the kernel's main function gets it: one CPU running, with interrupts off.
#[non_exhaustive]
pub struct Boot {
    /// All RAM that is not in use.
    pub frames: Frames,
    /// The active page tables.
    pub page_table: OffsetPageTable<'static>,
}

const TABLE: PageTableFlags = PageTableFlags::PRESENT.union(PageTableFlags::WRITABLE);

global_asm!(
    include_str!("start.s"),
    STACKS_BYTES = const Stack::TOTAL_BYTES,
    MAIN_STACK_TOP = const Stack::Main.top_offset(),
    CODE_DESCRIPTOR = const DescriptorFlags::KERNEL_CODE64.bits(),
    TABLE = const TABLE.bits(),
    HUGE_PAGE = const TABLE.union(PageTableFlags::HUGE_PAGE).bits(),
    WINDOW_SLOT = const (layout::WINDOW.as_u64() >> 39) % 512,
    CR0 = const Cr0Flags::PAGING.union(Cr0Flags::WRITE_PROTECT).bits(),
    CR4 = const Cr4Flags::PHYSICAL_ADDRESS_EXTENSION.union(Cr4Flags::MACHINE_CHECK_EXCEPTION).bits(),
    EFER = const EferFlags::LONG_MODE_ENABLE.union(EferFlags::NO_EXECUTE_ENABLE).bits(),
    start = sym start,
    options(att_syntax),
);

/// # Safety
/// Only `start.s` calls this, once, with the address that the loader gave it.
unsafe extern "C" fn start(start_info: u32) -> ! {
    unsafe extern "Rust" {
        // Only `entry!` defines this symbol, and it does so with this signature.
        safe fn __runheap_main(boot: Boot);
    }

    serial::init();
    // SAFETY: this runs once, on the boot CPU, so nothing else uses the emergency stacks.
    unsafe { gdt::install() };
    exceptions::install();

    // SAFETY: the loader gave this address, and nothing outside the image has been written yet.
    let info = unsafe { StartInfo::read(PhysAddr::new(start_info.into())) };
    serial::set_command_line(info.command_line());
    // SAFETY: the firmware calls this RAM free, and all that we use of it is the image. What the
    // loader left there has been copied.
    let mut frames = unsafe { Frames::new(info.ram().iter().cloned(), layout::image().end) };
    // SAFETY: this runs once, on the boot tables, and `frames` is made from the same RAM.
    let page_table = unsafe { paging::install(info.ram(), &mut frames) };

    __runheap_main(Boot { frames, page_table });
    runheap_guest::exit(true)
}
