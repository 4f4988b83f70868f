//! The side of the PMU that the NMI handler sees.

#![forbid(unsafe_code)]

use alloc::vec::Vec;
use core::mem;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicUsize};

use super::Machine;
use super::machine::Registers;
use super::plan::{MOST_COUNTERS, Plan};
use super::slot::Slot;
use super::throttle::Throttle;

/// Enough to double any period until it is the longest.
const MOST_PASSES: usize = 64;

/// A machine's performance counters. A kernel has one, in a static.
pub struct Pmu<M> {
    pub(crate) machine: M,
    pub(super) is_set_up: AtomicBool,
    /// A slot for each possible CPU, which is filled while that CPU samples.
    armed: Slot<Vec<Slot<Armed>>>,
}

/// What a CPU samples. Only that CPU's handler writes to it.
pub(super) struct Armed {
    pub(super) plan: Plan,
    pub(super) throttles: [Throttle; MOST_COUNTERS],
    /// This is the probe's overflow, which is nobody's sample.
    is_trial: bool,
    pub(super) has_fired: AtomicBool,
    /// NMIs that may yet come for overflows that have been handled already.
    owed: AtomicUsize,
    last_address: AtomicUsize,
}

impl Armed {
    pub(super) fn new(plan: Plan, is_trial: bool) -> Self {
        Self {
            plan,
            throttles: plan.throttles(),
            is_trial,
            has_fired: AtomicBool::new(false),
            owed: AtomicUsize::new(0),
            last_address: AtomicUsize::new(0),
        }
    }

    /// Samples and re-arms the events that have overflowed, and returns how many they were.
    fn serve(&self, cpu: Registers<'_>, mut sample: impl FnMut(usize)) -> usize {
        let entered = cpu.timestamp();
        let mut served = [false; MOST_COUNTERS];
        for _ in 0..MOST_PASSES {
            let mut has_found = false;
            let handled = self.plan.handle(cpu, |event| {
                has_found = true;
                if mem::replace(&mut served[event], true) {
                    // A whole period has passed within this handler, which is no sample of the work.
                    self.throttles[event].lengthen();
                } else if !self.is_trial {
                    sample(event);
                }
                self.throttles[event].period()
            });
            // An overflow that came while the APIC's entry was masked will never raise its NMI.
            // After a fault, the NMI is the PMU's only if an overflow had been found by then.
            if handled.is_err() || !has_found || !self.plan.is_pending(cpu) {
                break;
            }
        }

        let throttles = self.throttles.iter().zip(served).filter(|&(_, is)| is);
        if let Some((entered, left)) = entered.zip(cpu.timestamp()) {
            (throttles.clone()).for_each(|(throttle, _)| throttle.note(entered, left));
        }
        throttles.count()
    }

    fn on_nmi(&self, cpu: Registers<'_>, address: usize, sample: impl FnMut(usize)) -> bool {
        let overflows = self.serve(cpu, sample);
        let is_back_to_back = self.last_address.swap(address, Relaxed) == address;
        if overflows > 0 {
            self.has_fired.store(true, Relaxed);
            // Even one overflow may have its NMI still to come, if this one is another source's or
            // was owed for an earlier overflow.
            self.owed.store((overflows - 1).max(1), Relaxed);
            return true;
        }
        let owed = self.owed.load(Relaxed);
        let is_echo = owed > 0 && (is_back_to_back || self.plan.driver.has_late_nmis());
        self.owed.store(if is_echo { owed - 1 } else { 0 }, Relaxed);
        is_echo
    }
}

impl<M: Machine> Pmu<M> {
    /// Touches no register until [`set_up`](Self::set_up).
    pub const fn new(machine: M) -> Self {
        Self {
            machine,
            is_set_up: AtomicBool::new(false),
            armed: Slot::empty(),
        }
    }

    /// The machine that it was given.
    pub fn machine(&self) -> &M {
        &self.machine
    }

    /// Handles an NMI that interrupted the instruction at `address`, and says whether the counters
    /// caused it. For each overflow, `sample` gets the event's index in what was passed to
    /// [`Counters::sample`](super::Counters::sample).
    ///
    /// An overflow can be handled before its own NMI arrives. So the answer is also yes for the NMI
    /// after a sample, if it is at the same address or on an AMD CPU: ask other sources either way.
    ///
    /// It takes no lock, and allocates nothing.
    pub fn on_nmi(&self, address: usize, sample: impl FnMut(usize)) -> bool {
        let cpu = Registers(&self.machine);
        self.with_armed(self.machine.current_cpu(), |armed| {
            armed.on_nmi(cpu, address, sample)
        }) == Some(true)
    }

    pub(super) fn set_slots(&self, slots: Option<Vec<Slot<Armed>>>) {
        self.armed.replace(slots);
    }

    pub(super) fn with_armed<R>(&self, cpu: usize, reader: impl FnOnce(&Armed) -> R) -> Option<R> {
        self.armed.read(|slots| slots.get(cpu)?.read(reader))?
    }

    pub(super) fn set_armed(&self, cpu: usize, armed: Option<Armed>) {
        (self.armed).read(|slots| slots.get(cpu).map(|slot| slot.replace(armed)));
    }
}
