//! Events on one CPU's counters: which gets which, and how they start, stop and are re-armed.

#![forbid(unsafe_code)]

use super::driver::{Counter, Setting, Unmask, ones};
use super::machine::Registers;
use super::models::AnyDriver;
use super::throttle::Throttle;
use super::{Error, Fault, Request};

/// No model has more.
pub(super) const MOST_COUNTERS: usize = 16;
/// A status that will not clear must not keep the CPU in its handler.
const MOST_STATUS_ROUNDS: usize = 100;

/// A request, and its period if it is sampled.
pub(super) type Wish = (Request, Option<u64>);

#[derive(Clone, Copy)]
struct Assignment {
    counter: Counter,
    setting: Setting,
    /// Zero if the event is only counted.
    period: u64,
}

/// Holding one proves that the CPU can count all of its events at once.
#[derive(Clone, Copy)]
pub(super) struct Plan {
    pub(super) driver: AnyDriver,
    /// In the order of the events.
    assignments: [Option<Assignment>; MOST_COUNTERS],
}

/// For each counter, the event that has it.
type Owners = [Option<usize>; MOST_COUNTERS];

/// Finds `event` a counter, moving others if it has to. `choices` has a bit for each counter that
/// each event can use.
fn place(event: usize, choices: &[u32], owners: &mut Owners, tried: &mut u32) -> bool {
    let usable = || (0..MOST_COUNTERS).filter(|index| choices[event] >> index & 1 == 1);
    let free = usable().find(|&index| owners[index].is_none());
    let found = free.or_else(|| {
        usable().find(|&index| {
            let is_new = *tried >> index & 1 == 0;
            *tried |= 1 << index;
            is_new && owners[index].is_some_and(|other| place(other, choices, owners, tried))
        })
    });
    found.map(|index| owners[index] = Some(event)).is_some()
}

/// A bit for each counter that can grant the wish. At least one is set.
fn choices(driver: AnyDriver, (request, period): Wish) -> Result<u32, Error> {
    let (event, model) = (request.event, driver.model());
    let able = driver.counters().enumerate().filter(|&(index, _)| {
        request.counter.is_none_or(|only| only == index)
            && driver.encode(index, request, false).is_some()
    });
    let most = able.clone().map(|(_, it)| it.longest_period()).max();
    let most = most.ok_or(Error::NoSuchEvent { event, model })?;

    let rule = driver.periods(event);
    match period {
        Some(period) if period < rule.least || period > most || period % rule.step != 0 => {
            Err(Error::Period {
                event,
                period,
                least: rule.least,
                most,
                step: rule.step,
            })
        }
        _ => Ok(able
            .filter(|&(_, counter)| period.unwrap_or(0) <= counter.longest_period())
            .fold(0, |set, (index, _)| set | 1 << index)),
    }
}

impl Plan {
    pub(super) fn new(
        driver: AnyDriver,
        wishes: impl Iterator<Item = Wish> + Clone,
    ) -> Result<Self, Error> {
        let mut all_choices = [0; MOST_COUNTERS + 1];
        let mut owners = [None; MOST_COUNTERS];
        for (event, wish) in wishes.clone().enumerate() {
            all_choices[event] = choices(driver, wish)?;
            if !place(event, &all_choices, &mut owners, &mut 0) {
                return Err(Error::TooManyEvents {
                    event: wish.0.event,
                    model: driver.model(),
                });
            }
        }

        let mut assignments = [None; MOST_COUNTERS];
        for (event, (request, period)) in wishes.enumerate() {
            let index = owners.iter().position(|&owner| owner == Some(event));
            assignments[event] = index.and_then(|index| {
                let counter = driver.counter(index)?;
                Some(Assignment {
                    counter,
                    setting: driver.encode(index, request, period.is_some())?,
                    period: period.unwrap_or(0),
                })
            });
        }
        Ok(Self {
            driver,
            assignments,
        })
    }

    fn assignments(&self) -> impl Iterator<Item = &Assignment> {
        self.assignments.iter().map_while(Option::as_ref)
    }

    /// A throttle for each event, in order.
    pub(super) fn throttles(&self) -> [Throttle; MOST_COUNTERS] {
        let new = |it: Assignment| Throttle::new(it.period, it.counter.longest_period());
        self.assignments.map(|it| it.map(new).unwrap_or_default())
    }

    fn global_bits(&self) -> u64 {
        (self.assignments()).fold(0, |bits, each| bits | each.counter.global_bit)
    }

    fn write_controls(&self, cpu: Registers<'_>, running: bool) -> Result<(), Fault> {
        let mut fields = (self.assignments()).flat_map(|each| each.setting.iter().flatten());
        fields.try_for_each(|field| {
            let enable = if running { field.enable } else { 0 };
            cpu.update(field.msr, field.mask, field.bits | enable)
        })
    }

    /// Programs counters that are idle, and leaves them stopped.
    pub(super) fn program(&self, cpu: Registers<'_>) -> Result<(), Fault> {
        self.driver.prepare(cpu)?;
        self.write_controls(cpu, false)?;
        for each in self.assignments() {
            cpu.write(each.counter.msr, each.counter.start(each.period))?;
        }
        (self.driver.global()).map_or(Ok(()), |global| cpu.write(global.clear, self.global_bits()))
    }

    pub(super) fn start(&self, cpu: Registers<'_>) -> Result<(), Fault> {
        self.write_controls(cpu, true)?;
        (self.driver.global()).map_or(Ok(()), |global| {
            cpu.write(global.enable, self.global_bits())
        })
    }

    pub(super) fn stop(&self, cpu: Registers<'_>) -> Result<(), Fault> {
        (self.driver.global()).map_or(Ok(()), |global| cpu.write(global.enable, 0))?;
        self.write_controls(cpu, false)
    }

    /// Stops, and leaves the controls that were used with no event.
    pub(super) fn clear(&self, cpu: Registers<'_>) -> Result<(), Fault> {
        self.stop(cpu)?;
        let mut fields = (self.assignments()).flat_map(|each| each.setting.iter().flatten());
        fields.try_for_each(|field| {
            let (mask, idle) = self.driver.idle(field.msr);
            cpu.update(field.msr, mask, idle)
        })
    }

    /// Fills `values` with the counters' values, in the order of the events.
    pub(super) fn read(&self, cpu: Registers<'_>, values: &mut [u64]) -> Result<(), Fault> {
        for (each, value) in self.assignments().zip(values) {
            *value = cpu.read(each.counter.msr)? & ones(each.counter.width);
        }
        Ok(())
    }

    /// Whether an overflow is still waiting for its NMI.
    pub(super) fn is_pending(&self, cpu: Registers<'_>) -> bool {
        (self.assignments()).any(|each| self.driver.overflowed(cpu, each.counter) == Ok(true))
    }

    /// Re-arms each counter that has overflowed, with the period that `overflow` gives for its
    /// event's index.
    pub(super) fn handle(
        &self,
        cpu: Registers<'_>,
        mut overflow: impl FnMut(usize) -> u64,
    ) -> Result<(), Fault> {
        let unmask_if = |now| {
            if self.driver.unmask() == now {
                cpu.route_to_nmi();
            }
        };
        let mut take = |event, each: &Assignment| {
            let start = each.counter.start(overflow(event));
            self.driver.rearm(cpu, each.counter, start)
        };

        unmask_if(Unmask::OnEntry);
        if let Some(global) = self.driver.global() {
            // What is put back is what was read, as this may have interrupted a start or a stop.
            let enabled = cpu.read(global.enable)?;
            cpu.write(global.enable, 0)?;
            for _ in 0..MOST_STATUS_ROUNDS {
                // The other bits are not overflows, or are reserved.
                let status = cpu.read(global.status)? & self.global_bits();
                if status == 0 {
                    break;
                }
                cpu.write(global.clear, status)?;
                for (event, each) in self.assignments().enumerate() {
                    if status & each.counter.global_bit != 0 {
                        take(event, each)?;
                    }
                }
            }
            unmask_if(Unmask::BeforeEnabling);
            cpu.write(global.enable, enabled)?;
        } else {
            for (event, each) in self.assignments().enumerate() {
                if self.driver.overflowed(cpu, each.counter)? {
                    take(event, each)?;
                }
            }
            unmask_if(Unmask::BeforeEnabling);
        }
        unmask_if(Unmask::Last);
        Ok(())
    }
}
