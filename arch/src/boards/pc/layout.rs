//! Where things are. The parent module draws it.

use core::ops::Range;

use x86_64::{PhysAddr, VirtAddr};

use crate::boards::link::symbol;

pub(super) const PAGE_BYTES: u64 = 4096;

/// Where physical address 0 is mapped.
pub(super) const WINDOW: VirtAddr = VirtAddr::new(0xffff_8000_0000_0000);
/// How much of the window is there from the first instruction of Rust.
pub(super) const EARLY_WINDOW_BYTES: u64 = 4 << 30;

/// The physical page in which the other CPUs start, in real mode.
pub(super) const TRAMPOLINE: u64 = 0x8000;
/// Where their stacks are mapped.
const STACKS: Range<u64> = 0xffff_ff00_0000_0000..0xffff_ff00_0400_0000;
const STACKS_STRIDE: u64 = 1 << 20;

/// A pointer to physical memory, through the window.
pub(super) fn window<T>(address: PhysAddr) -> *mut T {
    core::ptr::with_exposed_provenance_mut((WINDOW + address.as_u64()).as_u64() as usize)
}

pub(super) fn image() -> Range<u64> {
    symbol!(__text_start) as u64..symbol!(__image_end) as u64
}

pub(crate) fn code() -> Range<u64> {
    symbol!(__text_start) as u64..symbol!(__rodata_start) as u64
}

/// The code that enters and leaves handlers.
pub(super) fn exception_stubs() -> Range<u64> {
    symbol!(__runheap_exception_stubs) as u64..symbol!(__runheap_exception_stubs_end) as u64
}

/// The code and the constants.
pub(super) fn read_only() -> Range<u64> {
    symbol!(__text_start) as u64..symbol!(__data_start) as u64
}

/// A CPU's stacks, in order of address. Each has a guard page below it.
///
/// An NMI has none. It may take a page fault, whose return lets the next NMI in, and that one would
/// start at the top of the same stack again.
#[derive(Clone, Copy)]
pub(super) enum Stack {
    Main,
    DoubleFault,
    MachineCheck,
}

impl Stack {
    pub(super) const ALL: [Self; 3] = [Self::Main, Self::DoubleFault, Self::MachineCheck];
    /// Those of the exceptions that may come when the current stack is unusable.
    pub(super) const EMERGENCY: [Self; 2] = [Self::DoubleFault, Self::MachineCheck];
    pub(super) const TOTAL_BYTES: u64 = Self::MachineCheck.top_offset();

    const fn bytes(self) -> u64 {
        match self {
            Self::Main => 256 << 10,
            _ => 32 << 10,
        }
    }

    pub(super) const fn top_offset(self) -> u64 {
        PAGE_BYTES + Self::Main.bytes() + self as u64 * (PAGE_BYTES + self.bytes())
    }

    /// Where this stack is, for the CPU with the number `cpu`.
    pub(super) fn range(self, cpu: usize) -> Range<u64> {
        let base = match cpu {
            0 => symbol!(__runheap_stacks) as u64,
            _ => STACKS.start + cpu as u64 * STACKS_STRIDE,
        };
        let top = base + self.top_offset();
        top - self.bytes()..top
    }

    /// An emergency stack's place in the interrupt stack table.
    pub(super) fn table_index(self) -> u16 {
        self as u16 - 1
    }
}

const _: () = assert!(Stack::TOTAL_BYTES <= STACKS_STRIDE);

pub(super) fn is_stack_guard(address: u64) -> bool {
    let cpu = if STACKS.contains(&address) {
        (address - STACKS.start) / STACKS_STRIDE
    } else {
        0
    };
    Stack::ALL.iter().any(|stack| {
        let bottom = stack.range(cpu as usize).start;
        (bottom - PAGE_BYTES..bottom).contains(&address)
    })
}
