//! One core's registers. It shares no code or constant with the drivers.

use std::collections::BTreeMap;

use runheap_arch::pmu::Event;

use super::parts::{Design, Part};

const EN: u64 = 1 << 22;
const OVF: u64 = 1 << 31;

#[derive(Clone, Copy)]
enum Wiring {
    /// `gate` is the register whose EN bit lets it count.
    Select {
        control: u32,
        gate: u32,
    },
    Fixed(u32),
    Cccr,
}

#[derive(Clone, Copy)]
struct Counter {
    msr: u32,
    width: u32,
    wiring: Wiring,
    global_bit: u64,
}

pub(super) struct Core {
    part: Part,
    pub(super) values: BTreeMap<u32, u64>,
    /// The bits that a write may set. A register with no entry is read-only.
    writable: BTreeMap<u32, u64>,
    counters: Vec<Counter>,
    /// Status, enable and clear.
    global: Option<[u32; 3]>,
    /// The Pentium 4 sometimes fails to set OVF.
    pub(super) misses_ovf: bool,
    /// Erratum AAK100: nothing is counted until four events have run.
    is_asleep: bool,
}

fn ones(bits: u32) -> u64 {
    (1 << bits) - 1
}

impl Core {
    pub(super) fn new(part: Part) -> Self {
        let mut core = Self {
            part,
            values: BTreeMap::new(),
            writable: BTreeMap::new(),
            counters: Vec::new(),
            global: None,
            misses_ovf: false,
            is_asleep: part.signature >> 4 == 0x106a,
        };
        match part.design {
            Design::None => {}
            Design::P6 => {
                core.add_select(0xc1, 0x186, 40, 0xffdf_ffff);
                core.add_select(0xc2, 0x187, 40, 0xff9f_ffff);
                core.counters[1].wiring = Wiring::Select {
                    control: 0x187,
                    gate: 0x186,
                };
            }
            Design::Core => {
                (0..2).for_each(|i| core.add_select(0xc1 + i, 0x186 + i, 40, 0xffdf_ffff))
            }
            Design::P4 { .. } => core.add_p4(),
            Design::Intel { leaf, full_width } => core.add_intel(leaf, full_width),
            Design::AmdLegacy => {
                let bits = if part.signature >> 20 == 0 {
                    0xffdf_ffff
                } else {
                    0x30f_ffdf_ffff
                };
                (0..4).for_each(|i| core.add_select(0xc001_0004 + i, 0xc001_0000 + i, 48, bits));
            }
            Design::AmdExtCore => core.add_ext_core(6),
            Design::AmdV2 { counters } => {
                core.add_ext_core(counters);
                core.add_global([0xc000_0300, 0xc000_0301, 0xc000_0302]);
                // Some microcode sets reserved bits.
                core.values.insert(0xc000_0300, 1 << 40);
            }
        }
        core
    }

    fn add(&mut self, msr: u32, writable: u64) {
        self.values.insert(msr, 0);
        self.writable.insert(msr, writable);
    }

    fn add_counter(&mut self, msr: u32, width: u32, wiring: Wiring, global_bit: u32) {
        self.add(msr, ones(width));
        self.counters.push(Counter {
            msr,
            width,
            wiring,
            global_bit: 1 << global_bit,
        });
    }

    fn add_select(&mut self, msr: u32, control: u32, width: u32, writable: u64) {
        self.add(control, writable);
        let (gate, bit) = (control, self.counters.len() as u32);
        self.add_counter(msr, width, Wiring::Select { control, gate }, bit);
    }

    fn add_ext_core(&mut self, counters: u32) {
        for control in (0..counters).map(|i| 0xc001_0200 + 2 * i) {
            self.add_select(control + 1, control, 48, 0x30f_ffdf_ffff);
        }
    }

    fn add_global(&mut self, global @ [status, enable, clear]: [u32; 3]) {
        let bits = self.counters.iter().map(|counter| counter.global_bit).sum();
        self.values.insert(status, 0);
        self.add(enable, bits);
        self.add(clear, bits);
        self.global = Some(global);
    }

    fn add_intel(&mut self, [eax, _, ecx, edx]: [u32; 4], full_width: bool) {
        let [version, general, width, _] = eax.to_le_bytes().map(u32::from);
        let select = if version >= 3 {
            0xffff_ffff
        } else {
            0xffdf_ffff
        };
        for i in 0..general {
            self.add_select(0xc1 + i, 0x186 + i, width, select);
            if full_width {
                self.writable.insert(0x4c1 + i, ones(width));
                self.values.insert(0x345, 1 << 13);
            }
        }
        if version == 1 {
            return;
        }
        let unlisted = if version < 5 && !self.part.under_hypervisor {
            3
        } else {
            0
        };
        let nibble = if version >= 3 { 0xf } else { 0xb };
        let mut control = 0;
        for i in (0..4).filter(|&i| i < (edx & 0x1f).max(unlisted) || ecx >> i & 1 == 1) {
            self.add_counter(0x309 + i, width, Wiring::Fixed(i), 32 + i);
            control |= nibble << (4 * i);
        }
        self.add(0x38d, control);
        self.add_global([0x38e, 0x38f, 0x390]);
        // As after a reset; and a status bit that is no overflow.
        self.values
            .extend([(0x38f, ones(general)), (0x38e, 1 << 63)]);
    }

    fn add_p4(&mut self) {
        for msr in 0x300..0x312 {
            self.add_counter(msr, 40, Wiring::Cccr, 0);
            self.add(msr + 0x60, 0xcfff_f000);
        }
        let is_early = self.part.signature >> 4 & 0xf < 3;
        for msr in 0x3a0..=0x3e1 {
            if matches!(msr, 0x3a0..=0x3b9 | 0x3bc..=0x3be | 0x3c0..=0x3c5 | 0x3c8..=0x3cd | 0x3e0..)
                || is_early && matches!(msr, 0x3ba | 0x3bb)
            {
                self.add(msr, 0x7fff_ffff);
            }
        }
        self.values.insert(0x1a0, 1 << 7);
    }

    /// The register that holds the value of `msr`.
    fn home(&self, msr: u32) -> u32 {
        match msr {
            0x4c1..=0x4c8 if self.writable.contains_key(&msr) => msr - 0x400,
            _ => msr,
        }
    }

    pub(super) fn is_counter(&self, msr: u32) -> bool {
        self.counters.iter().any(|it| it.msr == self.home(msr))
    }

    pub(super) fn is_frozen(&self) -> Option<bool> {
        self.global.map(|[_, enable, _]| self.values[&enable] == 0)
    }

    pub(super) fn has_ovf_for(&self, thread: usize) -> bool {
        let bits = OVF | 1 << (26 + thread);
        (self.values.range(0x360..=0x371)).any(|(_, cccr)| cccr & bits == bits)
    }

    pub(super) fn read(&self, msr: u32) -> Option<u64> {
        self.values.get(&self.home(msr)).copied()
    }

    pub(super) fn write(&mut self, msr: u32, mut value: u64) -> Option<()> {
        let writable = *self.writable.get(&msr)?;
        if (0xc1..=0xc8).contains(&msr) {
            value = value as i32 as u64 & writable;
        }
        if value & !writable != 0 {
            return None;
        }
        match self.global {
            Some([status, _, clear]) if msr == clear => {
                *self.values.get_mut(&status)? &= !value;
                return Some(());
            }
            Some([_, enable, _]) if msr == enable && value == 0xf && self.is_asleep => {
                let selects = [0x186, 0x187, 0x188, 0x189].map(|msr| self.values[&msr]);
                self.is_asleep = selects != [0x43_00b5, 0x43_00d2, 0x43_00b1, 0x43_00b1];
            }
            _ => {}
        }
        // Erratum N15: clearing OVF in a running CCCR spoils its counter.
        if (0x360..=0x371).contains(&msr)
            && self.values[&msr] & !value & OVF != 0
            && value & 1 << 12 != 0
        {
            self.values.insert(msr - 0x60, 0);
        }
        self.values.insert(self.home(msr), value);
        Some(())
    }

    fn decode(&self, select: u64) -> Event {
        let (amd, zen) = (self.part.is_amd(), self.part.is_zen());
        let p6 = self.part.design == Design::P6;
        let arch = !amd && !p6;
        match select & 0xf_ff84_ffff {
            0x00c0 => Event::Instructions,
            0x0079 if p6 => Event::Cycles,
            0x0f2e if p6 => Event::CacheReferences,
            0x012e if p6 => Event::CacheMisses,
            0x003c if arch => Event::Cycles,
            0x4f2e if arch => Event::CacheReferences,
            0x412e if arch => Event::CacheMisses,
            0x00c4 if !amd => Event::Branches,
            0x00c5 | 0x7f89 if !amd => Event::BranchMisses,
            0x0076 if amd => Event::Cycles,
            0x077d if amd && !zen => Event::CacheReferences,
            0x077e if amd && !zen => Event::CacheMisses,
            0xff60 if zen => Event::CacheReferences,
            0x0964 if zen => Event::CacheMisses,
            0x00c2 if amd => Event::Branches,
            0x00c3 if amd => Event::BranchMisses,
            code => Event::Raw(code),
        }
    }

    /// If the counter counts this, whether its overflow interrupts the thread.
    fn listens(&self, counter: Counter, thread: usize, event: Event, user: bool) -> Option<bool> {
        let gated = |[_, enable, _]: [u32; 3]| self.values[&enable] & counter.global_bit == 0;
        if self.is_asleep || self.global.is_some_and(gated) {
            return None;
        }
        match counter.wiring {
            Wiring::Select { control, gate } => {
                let select = self.values[&control];
                let index = counter.global_bit.trailing_zeros();
                let counts = self.values[&gate] & EN != 0
                    && select >> (17 - u32::from(user)) & 1 == 1
                    && self.decode(select) == event
                    && self.part.is_wired(select as u16, index);
                counts.then_some(select >> 20 & 1 == 1)
            }
            Wiring::Fixed(i) => {
                let nibble = self.values[&0x38d] >> (4 * i);
                let events = [Event::Instructions, Event::Cycles, Event::ReferenceCycles];
                let counts =
                    nibble >> u32::from(user) & 1 == 1 && events.get(i as usize) == Some(&event);
                counts.then_some(nibble & 8 != 0)
            }
            Wiring::Cccr => {
                let cccr = self.values[&(counter.msr + 0x60)];
                let column = u32::from(matches!(counter.msr, 0x302 | 0x311));
                let first_escr = match (counter.msr, cccr >> 13 & 7) {
                    (0x300 | 0x302, 6) => 0x3a2,
                    (0x300 | 0x302, 7) => 0x3a0,
                    (0x310 | 0x311, 4) => 0x3b8,
                    (0x310 | 0x311, 5) => 0x3cc,
                    _ => return None,
                };
                let escr = self.values[&(first_escr + column)];
                let selected = match (first_escr, escr >> 25, escr >> 9 & 0xffff) {
                    (0x3a2, 0x13, 0x0001) => Event::Cycles,
                    (0x3a0, 0x0c, 0x0700) => Event::CacheMisses,
                    (0x3b8, 0x02, 0x0005) => Event::Instructions,
                    (0x3b8, 0x03, 0x0001) => Event::BranchMisses,
                    (0x3cc, 0x06, 0x000f) => Event::Branches,
                    _ => return None,
                };
                let mode = 3 - 2 * thread - usize::from(user);
                let counts =
                    cccr & 0x3_1000 == 0x3_1000 && escr >> mode & 1 == 1 && selected == event;
                counts.then_some(cccr >> (26 + thread) & 1 == 1)
            }
        }
    }

    /// Lets up to `most` events happen, stopping at an overflow. Returns how many did, and whether
    /// they raised the interrupt.
    pub(super) fn advance(
        &mut self,
        thread: usize,
        event: Event,
        user: bool,
        most: u64,
    ) -> (u64, bool) {
        let room = |it: &Counter| (1 << it.width) - self.values[&it.msr];
        let listening =
            (self.counters.iter()).filter(|&&it| self.listens(it, thread, event, user).is_some());
        let step = listening.map(room).fold(most, u64::min);

        let mut raised = false;
        for index in 0..self.counters.len() {
            let counter = self.counters[index];
            let Some(interrupts) = self.listens(counter, thread, event, user) else {
                continue;
            };
            let value = (self.values[&counter.msr] + step) & ones(counter.width);
            self.values.insert(counter.msr, value);
            if value == 0 {
                raised |= interrupts;
                let flag = match (self.global, counter.wiring) {
                    (Some([status, ..]), _) => Some((status, counter.global_bit)),
                    (_, Wiring::Cccr) if !self.misses_ovf => Some((counter.msr + 0x60, OVF)),
                    _ => None,
                };
                if let Some((msr, bit)) = flag {
                    *self.values.get_mut(&msr).unwrap() |= bit;
                }
            }
        }
        (step, raised)
    }
}
