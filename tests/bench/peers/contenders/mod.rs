//! The allocators under test. Each is played through `GlobalAlloc`, as programs use it.

mod bare;
mod dlmalloc;
pub(crate) mod frames;
mod lists;
mod ours;
mod peers;
pub(crate) mod smp;
#[cfg(unix)]
pub(crate) mod threaded;

use linked_list_allocator as linked_list;

use self::{
    bare::{Bare, Locked},
    dlmalloc::Dlmalloc,
    lists::Lists,
    peers::{Buddy, LockedBuddy, LockedTalc, NoHeap, Rlsf, Rlsf2Mib, Rlsf4Kib, Rlsf128Kib, Talc},
};
use crate::replay::Player;

pub(crate) const RUNHEAP: &str = "runheap";
pub(crate) const TALC: &str = "talc";
pub(crate) const RLSF: &str = "rlsf";
pub(crate) const DLMALLOC: &str = "dlmalloc";

/// One allocator, in each of the forms that are measured.
pub(crate) struct Contender {
    pub(crate) name: &'static str,
    pub(crate) unlocked: Player,
    pub(crate) locked: Player,
    /// Settings for smaller heaps. A row about memory takes the best of these and `unlocked`.
    pub(crate) compact: &'static [Player],
    /// Some call walks a list of free blocks, so a row could take hours unless it is capped.
    pub(crate) walks_lists: bool,
    /// No heap that a program could live with, but a mark of how quick one could be.
    pub(crate) is_limit: bool,
}

impl Contender {
    pub(crate) const fn new(name: &'static str, unlocked: Player, locked: Player) -> Self {
        Self {
            name,
            unlocked,
            locked,
            compact: &[],
            walks_lists: false,
            is_limit: false,
        }
    }
}

/// The replay loop on its own, to show how much of a time is not the allocator's.
pub(crate) const LOOP: Contender =
    Contender::new("(loop)", Player::of::<NoHeap>(), Player::of::<NoHeap>());

pub(crate) const ALL: &[Contender] = &[
    Contender::new(
        RUNHEAP,
        Player::of::<Bare<runheap::Heap>>(),
        Player::of::<runheap::LockedHeap>(),
    ),
    Contender::new(TALC, Player::of::<Talc>(), Player::of::<LockedTalc>()),
    Contender {
        compact: &[
            Player::of::<Bare<Rlsf4Kib>>(),
            Player::of::<Bare<Rlsf128Kib>>(),
            Player::of::<Bare<Rlsf2Mib>>(),
        ],
        ..Contender::new(
            RLSF,
            Player::of::<Bare<Rlsf>>(),
            Player::of::<Locked<Rlsf>>(),
        )
    },
    Contender::new(
        DLMALLOC,
        Player::of::<Bare<Dlmalloc>>(),
        Player::of::<Locked<Dlmalloc>>(),
    ),
    Contender {
        walks_lists: true,
        ..Contender::new(
            "linked_list",
            Player::of::<Bare<linked_list::Heap>>(),
            Player::of::<linked_list::LockedHeap>(),
        )
    },
    Contender {
        walks_lists: true,
        ..Contender::new(
            "buddy",
            Player::of::<Bare<Buddy>>(),
            Player::of::<LockedBuddy>(),
        )
    },
    Contender {
        is_limit: true,
        ..Contender::new(
            "lists",
            Player::of::<Bare<Lists>>(),
            Player::of::<Locked<Lists>>(),
        )
    },
];
