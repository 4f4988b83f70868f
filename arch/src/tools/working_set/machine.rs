//! What the tool is told about the kernel.

/// What the probe needs to know of a kernel that has its own boot code.
#[derive(Clone, Copy, Debug)]
pub struct Machine {
    pub(super) window: u64,
    pub(super) ram_end: u64,
    pub(super) flush_tlbs: fn(),
}

impl Machine {
    /// Physical address 0 is mapped at `window`, and RAM ends at the physical address `ram_end`.
    /// `flush_tlbs` returns once every CPU has flushed its whole TLB, global pages too. Only page
    /// mode calls it, with interrupts masked.
    pub const fn new(window: u64, ram_end: u64, flush_tlbs: fn()) -> Self {
        Self {
            window,
            ram_end,
            flush_tlbs,
        }
    }
}
