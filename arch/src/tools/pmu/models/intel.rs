//! Intel's architectural PMU, which CPUID describes. Version 2 adds fixed counters and global
//! control, 3 adds AnyThread, and 5 lets the fixed counters have gaps.

use bitflags::bitflags;

use super::identity::{Identity, bit, bits};
use super::select::{Codes, Select};
use super::wiring::{Wiring, is_hybrid_atom};
use crate::tools::pmu::driver::{Counter, Driver, Field, Global, Periods, Setting, Unmask, ones};
use crate::tools::pmu::machine::Registers;
use crate::tools::pmu::{Event, Fault, Model, Request};

const PMC0: u32 = 0xc1;
/// The same counters, for writes of their full width.
const A_PMC0: u32 = 0x4c1;
const PERFEVTSEL0: u32 = 0x186;
const FIXED_CTR0: u32 = 0x309;
const FIXED_CTR_CTRL: u32 = 0x38d;
const PERF_CAPABILITIES: u32 = 0x345;
const FW_WRITE: u64 = 1 << 13;

const GLOBAL: Global = Global {
    status: 0x38e,
    enable: 0x38f,
    clear: 0x390,
};

/// Past these, the addresses belong to other registers.
const MOST_GENERAL: u32 = 8;
const MOST_FIXED: u32 = 4;

/// What each fixed counter counts. The fourth counts issue slots.
const FIXED_EVENTS: [Event; 3] = [Event::Instructions, Event::Cycles, Event::ReferenceCycles];

/// The events in the order of their bits in leaf 0xA.
const LISTED_EVENTS: [Event; 7] = [
    Event::Cycles,
    Event::Instructions,
    Event::ReferenceCycles,
    Event::CacheReferences,
    Event::CacheMisses,
    Event::Branches,
    Event::BranchMisses,
];

bitflags! {
    /// One counter's part of `FIXED_CTR_CTRL`.
    #[derive(Clone, Copy)]
    struct FixedControl: u64 {
        const OS = 1;
        const USR = 2;
        const ANY_THREAD = 4;
        const PMI = 8;
    }
}

/// The cores that need something of their own.
#[derive(Clone, Copy, PartialEq)]
enum Core {
    Nehalem,
    Haswell,
    Broadwell,
    NewAtom,
    OtherOld,
    OtherNew,
}

#[derive(Clone, Copy)]
pub(super) struct Intel {
    version: u32,
    general: usize,
    width: u32,
    /// A bit for each fixed counter.
    fixed: u32,
    fixed_width: u32,
    /// A bit for each of `LISTED_EVENTS` that the general counters lack.
    missing: u32,
    full_width_writes: bool,
    /// Transactional memory may take counter 3 for itself.
    avoids_counter_3: bool,
    has_erratum_aak100: bool,
    core: Core,
    wiring: Wiring,
}

impl Intel {
    pub(super) fn detect(id: &Identity<'_>) -> Option<Self> {
        let [eax, ebx, ecx, edx] = id.leaf(0xa);
        let (version, general, width) = (bits(eax, 0, 8), bits(eax, 8, 8), bits(eax, 16, 8));
        if version == 0 || general < 2 || !(32..=64).contains(&width) {
            return None;
        }

        let has_capabilities = bit(id.leaf(1)[2], 15);
        let first = |count: u32| (1 << count) - 1;
        let listed = bits(edx, 0, 5);
        let fixed = match version {
            1 => 0,
            // Some parts list none of the three that they have.
            2..=4 if !id.is_virtual() => first(listed.max(3)),
            2..=4 => first(listed),
            _ => first(listed) | ecx,
        };
        let model = if id.family == 6 { id.model } else { u32::MAX };
        Some(Self {
            version,
            general: general.min(MOST_GENERAL) as usize,
            width,
            fixed: fixed & first(MOST_FIXED),
            fixed_width: match bits(edx, 5, 8) {
                listed @ 32..=64 => listed,
                _ => width,
            },
            missing: ebx | !first(bits(eax, 24, 8).min(7)),
            full_width_writes: has_capabilities
                && (id.cpu.read(PERF_CAPABILITIES)).is_ok_and(|bits| bits & FW_WRITE != 0),
            avoids_counter_3: bit(id.leaf(7)[3], 13),
            has_erratum_aak100: matches!(model, 26 | 30 | 44) && general >= 4 && version >= 2,
            core: match model {
                _ if is_hybrid_atom(id) => Core::NewAtom,
                26 | 30 | 31 | 46 => Core::Nehalem,
                60 | 63 | 69 | 70 => Core::Haswell,
                61 | 71 | 79 | 86 => Core::Broadwell,
                134 | 150 | 156 | 190 => Core::NewAtom,
                ..60 | 62 | 74 | 76 | 77 | 90 => Core::OtherOld,
                _ => Core::OtherNew,
            },
            wiring: Wiring::of(id),
        })
    }

    fn select(&self) -> Select {
        let mut select = Select::COMMON;
        select.set(Select::ANY_THREAD, self.version >= 3);
        select
    }

    fn fixed_numbers(&self) -> impl Iterator<Item = u32> {
        (0..MOST_FIXED).filter(|&number| bit(self.fixed, number))
    }

    /// The number among the fixed counters of one that comes after the general ones.
    fn fixed_number(&self, index: usize) -> Option<u32> {
        self.fixed_numbers().nth(index - self.general)
    }

    /// The event's code on a general counter. Reference cycles have none: the event that leaf 0xA
    /// lists for them, 0x013c, follows the bus or the crystal on most cores, which is far slower.
    fn code(&self, event: Event) -> Option<u64> {
        let place = LISTED_EVENTS.iter().position(|&listed| listed == event);
        let is_missing = place.is_some_and(|place| bit(self.missing, place as u32));
        match event {
            // Erratum AAJ80. This counts executed branches, and so somewhat too many.
            Event::BranchMisses if is_missing && self.core == Core::Nehalem => Some(0x7f89),
            _ if is_missing => None,
            _ => Codes::ARCHITECTURAL.of(event),
        }
    }
}

impl Driver for Intel {
    fn model(&self) -> Model {
        Model::IntelArchitectural
    }

    fn counter(&self, index: usize) -> Option<Counter> {
        if index < self.general {
            let (first, write_width) = match self.full_width_writes {
                true => (A_PMC0, self.width),
                false => (PMC0, 32),
            };
            return Some(Counter {
                msr: first + index as u32,
                width: self.width,
                write_width,
                global_bit: 1 << index,
                running: (PERFEVTSEL0 + index as u32, Select::EN.bits()),
            });
        }
        let modes = FixedControl::OS | FixedControl::USR;
        self.fixed_number(index).map(|number| Counter {
            msr: FIXED_CTR0 + number,
            width: self.fixed_width,
            write_width: self.fixed_width,
            global_bit: 1 << (32 + number),
            running: (FIXED_CTR_CTRL, modes.bits() << (4 * number)),
        })
    }

    fn control(&self, index: usize) -> Option<u32> {
        if index < self.general {
            return Some(PERFEVTSEL0 + index as u32);
        }
        (index == self.general && self.fixed != 0).then_some(FIXED_CTR_CTRL)
    }

    fn idle(&self, control: u32) -> (u64, u64) {
        match control {
            FIXED_CTR_CTRL => (ones(4 * MOST_FIXED), 0),
            _ => (self.select().bits(), 0),
        }
    }

    fn encode(&self, index: usize, request: Request, interrupt: bool) -> Option<Setting> {
        let field = if index < self.general {
            if index == 3 && self.avoids_counter_3 {
                return None;
            }
            let (control, code) = (self.control(index)?, self.code(request.event)?);
            if !self.wiring.reaches(code, index) {
                return None;
            }
            self.select().field(control, code, request, interrupt)?
        } else {
            let number = self.fixed_number(index)?;
            if FIXED_EVENTS.get(number as usize) != Some(&request.event) {
                return None;
            }
            let mut control = request.modes.pick(FixedControl::USR, FixedControl::OS);
            control.set(FixedControl::PMI, interrupt);
            // The global bit alone starts and stops it.
            Field {
                msr: FIXED_CTR_CTRL,
                mask: FixedControl::all().bits() << (4 * number),
                bits: control.bits() << (4 * number),
                enable: 0,
            }
        };
        Some([Some(field), None])
    }

    fn global(&self) -> Option<Global> {
        (self.version >= 2).then_some(GLOBAL)
    }

    fn periods(&self, event: Event) -> Periods {
        let is_precise_instructions = matches!(event, Event::Raw(code) if code & 0xffff == 0x01c0);
        let (least, step) = match self.core {
            Core::Haswell if is_precise_instructions => (128, 1),
            Core::Broadwell if is_precise_instructions => (128, 64),
            Core::Nehalem | Core::Haswell => (32, 1),
            _ => return Periods::ANY,
        };
        Periods { least, step }
    }

    fn unmask(&self) -> Unmask {
        match self.core {
            Core::Nehalem | Core::OtherOld => Unmask::OnEntry,
            Core::NewAtom => Unmask::BeforeEnabling,
            Core::Haswell | Core::Broadwell | Core::OtherNew => Unmask::Last,
        }
    }

    /// Erratum AAK100: a counter may count nothing until these four events have run.
    fn prepare(&self, cpu: Registers<'_>) -> Result<(), Fault> {
        if !self.has_erratum_aak100 {
            return Ok(());
        }
        for (index, select) in (0..).zip([0x43_00b5, 0x43_00d2, 0x43_00b1, 0x43_00b1]) {
            cpu.write(PERFEVTSEL0 + index, select)?;
            cpu.write(PMC0 + index, 0)?;
        }
        cpu.write(GLOBAL.enable, 0xf)?;
        cpu.write(GLOBAL.enable, 0)?;
        (0..4).try_for_each(|index| cpu.write(PERFEVTSEL0 + index, 0))
    }
}
