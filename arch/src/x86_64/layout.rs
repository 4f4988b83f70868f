//! Where things are. The parent module draws it.

use core::ops::Range;

use x86_64::{PhysAddr, VirtAddr};

pub(super) const PAGE_BYTES: u64 = 4096;

/// Where physical address 0 is mapped.
pub(super) const WINDOW: VirtAddr = VirtAddr::new(0xffff_8000_0000_0000);
/// How much of the window is there from the first instruction of Rust.
pub(super) const EARLY_WINDOW_BYTES: u64 = 4 << 30;

/// A pointer to physical memory, through the window.
pub(super) fn window<T>(address: PhysAddr) -> *mut T {
    core::ptr::with_exposed_provenance_mut((WINDOW + address.as_u64()).as_u64() as usize)
}

macro_rules! symbol {
    ($name:ident) => {{
        unsafe extern "C" {
            static $name: [u8; 0];
        }
        (&raw const $name).addr() as u64
    }};
}

pub(super) fn image() -> Range<u64> {
    symbol!(__text_start)..symbol!(__image_end)
}

pub(super) fn code() -> Range<u64> {
    symbol!(__text_start)..symbol!(__rodata_start)
}

/// The code and the constants.
pub(super) fn read_only() -> Range<u64> {
    symbol!(__text_start)..symbol!(__data_start)
}

/// The boot CPU's stacks, in order of address. Each has a guard page below it.
#[derive(Clone, Copy)]
pub(super) enum Stack {
    Main,
    DoubleFault,
    Nmi,
    MachineCheck,
}

impl Stack {
    /// Those of the exceptions that may come when the current stack is unusable.
    pub(super) const EMERGENCY: [Self; 3] = [Self::DoubleFault, Self::Nmi, Self::MachineCheck];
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

    pub(super) fn top(self) -> VirtAddr {
        VirtAddr::new(symbol!(__runheap_stacks) + self.top_offset())
    }

    /// An emergency stack's place in the interrupt stack table.
    pub(super) fn table_index(self) -> u16 {
        self as u16 - 1
    }
}

pub(super) fn is_stack_guard(address: u64) -> bool {
    Stack::EMERGENCY.iter().chain([&Stack::Main]).any(|stack| {
        let bottom = stack.top().as_u64() - stack.bytes();
        (bottom - PAGE_BYTES..bottom).contains(&address)
    })
}
