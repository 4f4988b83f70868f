//! What each scene needs of a board.

use super::Scene;
use crate::board::Board;

/// Something that a board, with its module in `runheap-arch`, may lack.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Need {
    CompareAndSwap,
    SeveralCpus,
    Paging,
    Counters,
    Pc,
}

impl Need {
    pub(crate) const ALL: &[Self] = &[
        Self::CompareAndSwap,
        Self::SeveralCpus,
        Self::Paging,
        Self::Counters,
        Self::Pc,
    ];

    fn reason(self) -> &'static str {
        match self {
            Self::CompareAndSwap => "it takes a spin lock, and this CPU has no compare-and-swap",
            Self::SeveralCpus => "it needs several CPUs, and this board runs one",
            Self::Paging => "it needs page tables, and this board runs without them",
            Self::Counters => "it needs x86's performance counters and NMIs",
            Self::Pc => "it is written for the x86_64 kernel only",
        }
    }
}

impl Scene {
    fn need(&self) -> Option<Need> {
        match self.name {
            "workloads" => None,
            "versus" => Some(Need::CompareAndSwap),
            "smp" => Some(Need::SeveralCpus),
            "advice" | "working-set" => Some(Need::Paging),
            "pmu" | "profile" => Some(Need::Counters),
            _ => Some(Need::Pc),
        }
    }

    /// Why the scene cannot run on `board`, if it cannot.
    pub(crate) fn misfit(&self, board: &Board) -> Option<&'static str> {
        let lacking = self.need().filter(|need| !board.has.contains(need));
        lacking.map(Need::reason)
    }
}
