//! What a scene may need of a board.

use crate::base::board::Board;

/// Something that a board, with its module in `runheap-arch`, may lack.
#[derive(Clone, Copy)]
pub(super) enum Need {
    CompareAndSwap,
    SeveralCpus,
    Paging,
    Counters,
    Pc,
}

impl Need {
    pub(super) fn is_met_by(self, board: &Board) -> bool {
        match self {
            Self::CompareAndSwap => board.has_compare_and_swap,
            Self::SeveralCpus | Self::Paging | Self::Counters | Self::Pc => board.is_pc(),
        }
    }

    pub(super) fn reason(self) -> &'static str {
        match self {
            Self::CompareAndSwap => "it takes a spin lock, and this CPU has no compare-and-swap",
            Self::SeveralCpus => "it needs several CPUs, and this board runs one",
            Self::Paging => "it needs page tables, and this board runs without them",
            Self::Counters => "it needs x86's performance counters and NMIs",
            Self::Pc => "it is written for the x86_64 kernel only",
        }
    }
}
