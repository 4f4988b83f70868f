//! Why the counters cannot do what was asked.

#![forbid(unsafe_code)]

use core::fmt;

use super::{Event, Fault, Model};

/// Why the counters, or the profiler, cannot do what was asked. A refusal changes nothing.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub enum Error {
    /// An allocation failed.
    OutOfMemory,
    /// They are set up already, or sampling when asked to count.
    Busy,
    /// This CPU is not online, or has not been added.
    NoSuchCpu(usize),
    /// A CPU has no counters that work.
    Dead {
        /// Which one.
        cpu: usize,
        /// What the probe found.
        why: Dead,
    },
    /// The model cannot count this event, or not on the counter asked for.
    NoSuchEvent {
        /// The event.
        event: Event,
        /// The model.
        model: Model,
    },
    /// The events before this one need every counter that can count it.
    TooManyEvents {
        /// The first that does not fit.
        event: Event,
        /// The model.
        model: Model,
    },
    /// The sampling period is out of range.
    Period {
        /// The event that it was for.
        event: Event,
        /// The period.
        period: u64,
        /// The shortest allowed.
        least: u64,
        /// The longest allowed.
        most: u64,
        /// What it must be a multiple of.
        step: u64,
    },
    /// A register that passed the probe has faulted.
    Fault(Fault),
    /// A setting of the profiler is out of range. This names it, and gives the rule.
    Setting(&'static str),
    /// The profiler needs a timer, and the machine has none that can raise NMIs at this many hertz.
    NoTimer(u32),
    /// The profiler has tried its timer, and the NMIs did not come, or did not keep coming.
    SilentTimer {
        /// How many came.
        ticks: u64,
    },
}

/// Why a CPU has no counters that work.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub enum Dead {
    /// CPUID names no model that has a driver, or no local APIC.
    Absent,
    /// A Pentium 4 says that its counters are not available.
    Disabled,
    /// Every counter was running already.
    Taken,
    /// A register faulted.
    Faulted(Fault),
    /// The counter at this address did not keep what was written to it.
    Forgetful(u32),
    /// A counter of cycles did not move.
    Stuck,
    /// A counter overflowed, and no NMI reached [`Pmu::on_nmi`](super::Pmu::on_nmi).
    Silent,
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

impl From<Fault> for Dead {
    fn from(fault: Fault) -> Self {
        Self::Faulted(fault)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::OutOfMemory => f.write_str("out of memory"),
            Self::Busy => f.write_str("the counters are in use"),
            Self::NoSuchCpu(cpu) => write!(f, "CPU {cpu} is not online, or has not been added"),
            Self::Dead { cpu, why } => write!(f, "CPU {cpu} has no working counters: {why}"),
            Self::NoSuchEvent { event, model } => {
                write!(f, "the model {model} has no counter for {event}")
            }
            Self::TooManyEvents { event, model } => {
                write!(
                    f,
                    "too many events: {model} has no counter left for {event}"
                )
            }
            Self::Period {
                event,
                period,
                least,
                most,
                step,
            } => {
                write!(f, "the period {period} for {event} is out of range: ")?;
                write!(f, "it must be from {least} to {most}")?;
                if step > 1 {
                    write!(f, ", and a multiple of {step}")?;
                }
                Ok(())
            }
            Self::Fault(fault) => fault.fmt(f),
            Self::Setting(rule) => f.write_str(rule),
            Self::NoTimer(hertz) => write!(f, "no timer can raise NMIs at {hertz} Hz"),
            Self::SilentTimer { ticks: 0 } => f.write_str("the timer raises no NMI"),
            Self::SilentTimer { .. } => f.write_str(
                "the timer's NMIs stop as soon as they start: under KVM, give QEMU \
                 `-global kvm-pit.lost_tick_policy=discard`",
            ),
        }
    }
}

impl fmt::Display for Dead {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Absent => f.write_str("CPUID shows no PMU"),
            Self::Disabled => f.write_str("the CPU says that they are not available"),
            Self::Taken => f.write_str("the firmware is using all of them"),
            Self::Faulted(fault) => fault.fmt(f),
            Self::Forgetful(msr) => write!(f, "MSR {msr:#x} does not keep what is written to it"),
            Self::Stuck => f.write_str("a counter of cycles does not move"),
            Self::Silent => f.write_str("an overflow raises no NMI"),
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "an access to MSR {:#x} faulted", self.msr)
    }
}

impl core::error::Error for Error {}
impl core::error::Error for Dead {}
impl core::error::Error for Fault {}
