//! What a scene may need of a board.

use crate::base::board::Board;

/// Something that a board, with its module in `runheap-arch`, may lack.
#[derive(Clone, Copy)]
pub(super) enum Need {
    CompareAndSwap,
    SeveralCpus,
    /// The demo that is a kernel, and not the one that is firmware.
    Kernel,
    Paging,
    Counters,
}

impl Need {
    pub(super) fn is_met_by(self, board: &Board) -> bool {
        match self {
            Self::CompareAndSwap => board.has_compare_and_swap,
            Self::SeveralCpus | Self::Kernel => !board.is_microcontroller,
            Self::Paging | Self::Counters => board.is_pc(),
        }
    }

    pub(super) fn reason(self) -> &'static str {
        match self {
            Self::CompareAndSwap => "it takes a spin lock, and this CPU has no compare-and-swap",
            Self::SeveralCpus => "it needs several CPUs, and this board runs one",
            Self::Kernel => "it is written for the kernel, and this board runs firmware",
            Self::Paging => "it needs page tables that it can change, which only the PC has",
            Self::Counters => "it needs x86's performance counters and NMIs",
        }
    }
}
