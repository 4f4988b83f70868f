//! What each CPU model has. A driver describes its registers, and `plan` does the rest.

#![forbid(unsafe_code)]

mod amd;
mod identity;
mod intel;
mod p4;
mod p6;
mod select;

use core::fmt;
use core::ops::Deref;

use self::identity::{Identity, Vendor};
use super::machine::Registers;
use super::{Dead, Event, Fault, Request};

/// A family of PMUs that one driver serves.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub enum Model {
    /// Intel's family 6, where CPUID shows no architectural PMU.
    P6,
    /// A Pentium 4 with one thread to a core.
    P4,
    /// A Pentium 4 with Hyper-Threading, whose siblings split the counters.
    P4HyperThreaded,
    /// Intel's architectural PMU, of any version.
    IntelArchitectural,
    /// AMD's four counters, since the K7.
    AmdLegacy,
    /// AMD's six counters: PerfCtrExtCore.
    AmdExtCore,
    /// AMD's counters with global control: PerfMonV2.
    AmdPerfMonV2,
    /// No PMU that has a driver.
    None,
}

impl Model {
    /// A short name that never changes, such as `intel-arch`.
    pub const fn name(self) -> &'static str {
        match self {
            Self::P6 => "p6",
            Self::P4 => "p4",
            Self::P4HyperThreaded => "p4-ht",
            Self::IntelArchitectural => "intel-arch",
            Self::AmdLegacy => "amd-legacy",
            Self::AmdExtCore => "amd-ext-core",
            Self::AmdPerfMonV2 => "amd-perfmon-v2",
            Self::None => "none",
        }
    }
}

impl fmt::Display for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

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
    const ANY: Self = Self { least: 2, step: 1 };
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

fn has_wrapped(cpu: Registers<'_>, counter: Counter) -> Result<bool, Fault> {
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

/// A driver that needs no allocation.
#[derive(Clone, Copy)]
pub(super) struct AnyDriver(Kind);

#[derive(Clone, Copy)]
enum Kind {
    P6(p6::P6),
    P4(p4::P4),
    Intel(intel::Intel),
    Amd(amd::Amd),
}

impl Deref for AnyDriver {
    type Target = dyn Driver;

    fn deref(&self) -> &Self::Target {
        match &self.0 {
            Kind::P6(driver) => driver,
            Kind::P4(driver) => driver,
            Kind::Intel(driver) => driver,
            Kind::Amd(driver) => driver,
        }
    }
}

/// The current CPU's driver, and its type.
pub(super) fn detect(cpu: Registers<'_>) -> (Option<AnyDriver>, &'static str) {
    let id = Identity::of(cpu);
    let kind = match id.vendor {
        _ if !id.has_apic() => None,
        Vendor::Amd => amd::Amd::detect(&id).map(Kind::Amd),
        Vendor::Intel => (intel::Intel::detect(&id).map(Kind::Intel))
            .or_else(|| p4::P4::detect(&id).map(Kind::P4))
            .or_else(|| p6::P6::detect(&id).map(Kind::P6)),
        Vendor::Other => None,
    };
    let driver = kind.map(AnyDriver);
    let model = driver.map_or(Model::None, |driver| driver.model());
    (driver, id.cpu_type(model))
}
