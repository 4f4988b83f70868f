//! The event-select register, which every model but the Pentium 4 has.

use bitflags::bitflags;

use crate::tools::pmu::driver::Field;
use crate::tools::pmu::{Event, Request};

bitflags! {
    #[derive(Clone, Copy)]
    pub(super) struct Select: u64 {
        const EVENT = 0xff;
        const UMASK = 0xff << 8;
        const USR = 1 << 16;
        const OS = 1 << 17;
        const EDGE = 1 << 18;
        const PIN = 1 << 19;
        const INT = 1 << 20;
        const ANY_THREAD = 1 << 21;
        const EN = 1 << 22;
        const INV = 1 << 23;
        const CMASK = 0xff << 24;
        const EVENT_HIGH = 0xf << 32;
        const GUEST_ONLY = 1 << 40;
        const HOST_ONLY = 1 << 41;
    }
}

impl Select {
    /// The bits that all models have.
    pub(super) const COMMON: Self =
        Self::from_bits_retain(0xffff_ffff).difference(Self::ANY_THREAD);

    /// The bits that say what is counted.
    const CODE: Self = (Self::EVENT.union(Self::UMASK).union(Self::EVENT_HIGH))
        .union(Self::EDGE.union(Self::INV).union(Self::CMASK));

    /// The setting of the register at `msr`, of which `self` is the bits that exist.
    pub(super) fn field(
        self,
        msr: u32,
        code: u64,
        request: Request,
        interrupt: bool,
    ) -> Option<Field> {
        let mut select = Self::from_bits_retain(code);
        if !(self & Self::CODE).contains(select) {
            return None;
        }
        select |= request.modes.pick(Self::USR, Self::OS);
        select.set(Self::INT, interrupt);
        Some(Field {
            msr,
            mask: self.bits(),
            bits: select.bits(),
            enable: Self::EN.bits(),
        })
    }
}

/// A model's codes for the named events, each `umask << 8 | event`.
#[derive(Clone, Copy)]
pub(super) struct Codes {
    pub(super) cycles: u16,
    pub(super) cache_references: u16,
    pub(super) cache_misses: u16,
    pub(super) branches: u16,
    pub(super) branch_misses: u16,
}

impl Codes {
    pub(super) const ARCHITECTURAL: Self = Self {
        cycles: 0x003c,
        cache_references: 0x4f2e,
        cache_misses: 0x412e,
        branches: 0x00c4,
        branch_misses: 0x00c5,
    };

    pub(super) fn of(self, event: Event) -> Option<u64> {
        Some(u64::from(match event {
            Event::Cycles => self.cycles,
            Event::Instructions => 0x00c0,
            Event::CacheReferences => self.cache_references,
            Event::CacheMisses => self.cache_misses,
            Event::Branches => self.branches,
            Event::BranchMisses => self.branch_misses,
            Event::Raw(code) => return Some(code),
            Event::ReferenceCycles | Event::RawP4(_) => return None,
        }))
    }
}
