//! How a driver describes one model's registers.

#![forbid(unsafe_code)]

use super::machine::Registers;
use super::{Dead, Event, Fault, Model, Request};

/// The `bits` lowest bits.
pub(super) const fn ones(bits: u32) -> u64 {
    u64::MAX >> (64 - bits)
}

#[derive(Clone, Copy)]
pub(super) struct Counter {
    pub(super) msr: u32,
    /// The bits that count.
    pub(super) width: u32,
    /// The bits that a write sets. The highest of them fills the rest.
    pub(super) write_width: u32,
    /// Its bit in the global registers, if the model has them.
    pub(super) global_bit: u64,
    /// The register, and the bits in it of which any one shows that it is running.
    pub(super) running: (u32, u64),
}

impl Counter {
    /// The top bit that a write sets is the sign.
    pub(super) fn longest_period(self) -> u64 {
        ones(self.write_width - 1)
    }

    /// The value from which it overflows after `period` events.
    pub(super) fn start(self, period: u64) -> u64 {
        period.wrapping_neg() & ones(self.write_width)
    }
}

/// A part of a control register.
#[derive(Clone, Copy)]
pub(super) struct Field {
    pub(super) msr: u32,
    pub(super) mask: u64,
    pub(super) bits: u64,
    /// The further bits that make it run.
    pub(super) enable: u64,
}

/// The fields that put an event on a counter, in the order in which they are written.
pub(super) type Setting = [Option<Field>; 2];

/// The registers that hold a bit for each counter.
#[derive(Clone, Copy)]
pub(super) struct Global {
    pub(super) status: u32,
    pub(super) enable: u32,
    pub(super) clear: u32,
}

/// When a handler unmasks the APIC's entry. At another time, a CPU may lose or invent an NMI.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Unmask {
    OnEntry,
    BeforeEnabling,
    Last,
}

/// A bound on periods, beyond that of the counter's width.
pub(super) struct Periods {
    pub(super) least: u64,
    pub(super) step: u64,
}

impl Periods {
    pub(super) const ANY: Self = Self { least: 2, step: 1 };
}

/// One CPU's PMU.
pub(super) trait Driver {
    fn model(&self) -> Model;

    /// The counters that this CPU owns, from 0 until the first `None`.
    fn counter(&self, index: usize) -> Option<Counter>;

    /// The controls that this CPU saves, likewise.
    fn control(&self, index: usize) -> Option<u32>;

    /// The bits of a control that are not reserved, and their value while it is idle.
    fn idle(&self, control: u32) -> (u64, u64);

    /// `None` if this counter cannot count the event.
    fn encode(&self, index: usize, request: Request, interrupt: bool) -> Option<Setting>;

    fn global(&self) -> Option<Global> {
        None
    }

    fn periods(&self, _: Event) -> Periods {
        Periods::ANY
    }

    fn unmask(&self) -> Unmask {
        Unmask::OnEntry
    }

    /// Whether an NMI can arrive some instructions after its overflow has been handled.
    fn has_late_nmis(&self) -> bool {
        false
    }

    /// The model's own part of the probe.
    fn check(&self, _: Registers<'_>) -> Result<(), Dead> {
        Ok(())
    }

    /// Runs before events are programmed, with all counters idle.
    fn prepare(&self, _: Registers<'_>) -> Result<(), Fault> {
        Ok(())
    }

    /// Whether a counter that was armed has passed zero.
    fn overflowed(&self, cpu: Registers<'_>, counter: Counter) -> Result<bool, Fault> {
        has_wrapped(cpu, counter)
    }

    /// Gives a counter that has overflowed its starting value again.
    fn rearm(&self, cpu: Registers<'_>, counter: Counter, start: u64) -> Result<(), Fault> {
        cpu.write(counter.msr, start)
    }
}

pub(super) fn has_wrapped(cpu: Registers<'_>, counter: Counter) -> Result<bool, Fault> {
    Ok(cpu.read(counter.msr)? >> (counter.width - 1) & 1 == 0)
}

impl dyn Driver {
    pub(super) fn counters(&self) -> impl Iterator<Item = Counter> + Clone {
        (0..).map_while(|index| self.counter(index))
    }

    pub(super) fn controls(&self) -> impl Iterator<Item = u32> + Clone {
        (0..).map_while(|index| self.control(index))
    }
}
