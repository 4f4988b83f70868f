//! The Pentium 4. An ESCR picks an event, and a counter's CCCR picks an ESCR.
//!
//! ```text
//!          column 0   column 1
//! BPU      0x300      0x302       Without Hyper-Threading a CPU has both columns. With it, the
//! MS       0x304      0x306       siblings share every register, and each keeps to one column.
//! FLAME    0x308      0x30a
//! IQ       0x310      0x311       An event has an ESCR for each column.
//! ```
//!
//! Siblings save the even and the odd controls, so one programs CCCRs that the other saves.

use bitflags::bitflags;

use super::identity::{Identity, bit, bits};
use crate::tools::pmu::driver::{Counter, Driver, Field, Setting, Unmask, has_wrapped};
use crate::tools::pmu::machine::Registers;
use crate::tools::pmu::{Dead, Event, Fault, Model, P4Event, P4Group, Request};

const MISC_ENABLE: u32 = 0x1a0;
const PERFMON_AVAILABLE: u64 = 1 << 7;

const GROUPS: [P4Group; 4] = [P4Group::Bpu, P4Group::Ms, P4Group::Flame, P4Group::Iq];
const COLUMNS: [[u32; 4]; 2] = [[0x300, 0x304, 0x308, 0x310], [0x302, 0x306, 0x30a, 0x311]];
const CCCRS: core::ops::RangeInclusive<u32> = 0x360..=0x371;
/// From a counter's address to its CCCR's.
const TO_CCCR: u32 = 0x60;

bitflags! {
    #[derive(Clone, Copy)]
    struct Escr: u64 {
        const T1_USR = 1 << 0;
        const T1_OS = 1 << 1;
        const T0_USR = 1 << 2;
        const T0_OS = 1 << 3;
        const TAG_ENABLE = 1 << 4;
        const TAG_VALUE = 0xf << 5;
        const EVENT_MASK = 0xffff << 9;
        const EVENT_SELECT = 0x3f << 25;
    }

    #[derive(Clone, Copy)]
    struct Cccr: u64 {
        const ENABLE = 1 << 12;
        const ESCR_SELECT = 7 << 13;
        const ACTIVE_THREAD = 3 << 16;
        const COMPARE = 1 << 18;
        const COMPLEMENT = 1 << 19;
        const THRESHOLD = 0xf << 20;
        const EDGE = 1 << 24;
        const FORCE_OVF = 1 << 25;
        const OVF_PMI_T0 = 1 << 26;
        const OVF_PMI_T1 = 1 << 27;
        const CASCADE = 1 << 30;
        const OVF = 1 << 31;
    }
}

#[derive(Clone, Copy)]
pub(super) struct P4 {
    /// With Hyper-Threading, which sibling this is.
    stagger: Option<usize>,
    has_iq_escrs: bool,
}

impl P4 {
    pub(super) fn detect(id: &Identity<'_>) -> Option<Self> {
        if id.family != 15 || !matches!(id.model, 0..=4 | 6) {
            return None;
        }
        let [_, ebx, _, edx] = id.leaf(1);
        let logical = if bit(edx, 28) { bits(ebx, 16, 8) } else { 1 };
        let cores = bits(id.leaf(4)[0], 26, 6) + 1;
        let stagger = match logical / cores {
            0 | 1 => None,
            // Siblings' APIC ids differ in their lowest bit.
            2 => Some(bits(ebx, 24, 1) as usize),
            _ => return None,
        };
        Some(Self {
            stagger,
            has_iq_escrs: id.model < 3,
        })
    }

    fn escrs(self) -> impl Iterator<Item = u32> {
        [0x3a0..=0x3be, 0x3c0..=0x3c5, 0x3c8..=0x3cd, 0x3e0..=0x3e1]
            .into_iter()
            .flatten()
            .filter(move |msr| self.has_iq_escrs || !matches!(msr, 0x3ba | 0x3bb))
    }

    /// A counter's column and group.
    fn place(self, index: usize) -> Option<(usize, usize)> {
        match self.stagger {
            Some(column) => (index < 4).then_some((column, index)),
            None => (index < 8).then_some((index / 4, index % 4)),
        }
    }
}

fn describe(event: Event) -> Option<P4Event> {
    let (group, escr, select, event, mask) = match event {
        Event::Cycles => (P4Group::Bpu, 0x3a2, 6, 0x13, 0x0001),
        Event::CacheMisses => (P4Group::Bpu, 0x3a0, 7, 0x0c, 0x0700),
        Event::Instructions => (P4Group::Iq, 0x3b8, 4, 0x02, 0x0005),
        Event::BranchMisses => (P4Group::Iq, 0x3b8, 4, 0x03, 0x0001),
        Event::Branches => (P4Group::Iq, 0x3cc, 5, 0x06, 0x000f),
        Event::RawP4(raw) => {
            return (raw.escr % 2 == 0 && raw.select < 8 && raw.event < 64).then_some(raw);
        }
        Event::ReferenceCycles | Event::CacheReferences | Event::Raw(_) => return None,
    };
    Some(P4Event {
        group,
        escr,
        select,
        event,
        mask,
    })
}

impl Driver for P4 {
    fn model(&self) -> Model {
        self.stagger.map_or(Model::P4, |_| Model::P4HyperThreaded)
    }

    fn counter(&self, index: usize) -> Option<Counter> {
        let (column, group) = self.place(index)?;
        let msr = COLUMNS[column][group];
        Some(Counter {
            msr,
            width: 40,
            write_width: 40,
            global_bit: 0,
            running: (msr + TO_CCCR, Cccr::ENABLE.bits()),
        })
    }

    fn control(&self, index: usize) -> Option<u32> {
        let is_ours = |msr: &u32| self.stagger.is_none_or(|half| *msr as usize % 2 == half);
        CCCRS.chain(self.escrs()).filter(is_ours).nth(index)
    }

    fn idle(&self, control: u32) -> (u64, u64) {
        match CCCRS.contains(&control) {
            true => (Cccr::all().bits(), Cccr::ACTIVE_THREAD.bits()),
            false => (Escr::all().bits(), 0),
        }
    }

    fn encode(&self, index: usize, request: Request, interrupt: bool) -> Option<Setting> {
        let (event, (column, group)) = (describe(request.event)?, self.place(index)?);
        let escr_msr = u32::from(event.escr) + column as u32;
        if event.group != GROUPS[group] || !self.escrs().any(|msr| msr == escr_msr) {
            return None;
        }
        let (modes, pmi) = match self.stagger {
            Some(1) => (
                request.modes.pick(Escr::T1_USR, Escr::T1_OS),
                Cccr::OVF_PMI_T1,
            ),
            _ => (
                request.modes.pick(Escr::T0_USR, Escr::T0_OS),
                Cccr::OVF_PMI_T0,
            ),
        };
        let mut cccr = Cccr::ACTIVE_THREAD;
        cccr.set(pmi, interrupt);
        let escr = Field {
            msr: escr_msr,
            mask: Escr::all().bits(),
            bits: u64::from(event.event) << 25 | u64::from(event.mask) << 9 | modes.bits(),
            enable: 0,
        };
        // The mask covers OVF, which would keep NMIs coming after a stop.
        let cccr = Field {
            msr: COLUMNS[column][group] + TO_CCCR,
            mask: Cccr::all().bits(),
            bits: u64::from(event.select) << 13 | cccr.bits(),
            enable: Cccr::ENABLE.bits(),
        };
        Some([Some(escr), Some(cccr)])
    }

    fn unmask(&self) -> Unmask {
        Unmask::Last
    }

    fn check(&self, cpu: Registers<'_>) -> Result<(), Dead> {
        match cpu.read(MISC_ENABLE)? & PERFMON_AVAILABLE {
            0 => Err(Dead::Disabled),
            _ => Ok(()),
        }
    }

    /// The CPU sometimes fails to set OVF.
    fn overflowed(&self, cpu: Registers<'_>, counter: Counter) -> Result<bool, Fault> {
        let cccr = Cccr::from_bits_retain(cpu.read(counter.msr + TO_CCCR)?);
        Ok(cccr.contains(Cccr::OVF) || has_wrapped(cpu, counter)?)
    }

    /// Erratum N15: the write to the CCCR may spoil the counter, so it is written twice.
    fn rearm(&self, cpu: Registers<'_>, counter: Counter, start: u64) -> Result<(), Fault> {
        cpu.write(counter.msr, start)?;
        cpu.update(counter.msr + TO_CCCR, Cccr::OVF.bits(), 0)?;
        cpu.write(counter.msr, start)
    }
}
