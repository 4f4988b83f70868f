//! One CPU's registers: saved, probed, taken over, and restored.

#![forbid(unsafe_code)]

use alloc::vec::Vec;
use core::{fmt, iter};

use super::driver::ones;
use super::machine::Registers;
use super::models::AnyDriver;
use super::plan::{Plan, Wish};
use super::{Dead, Error, Event, Fault, Model, reserve};

/// How often the probe reads a counter of cycles before it calls it stuck.
const STUCK_READS: usize = 100;

struct Saved {
    msr: u32,
    value: u64,
}

/// An online CPU's PMU.
pub struct Cpu {
    id: usize,
    driver: Option<AnyDriver>,
    cpu_type: &'static str,
    counters: Vec<Saved>,
    controls: Vec<Saved>,
    global_enable: u64,
    interrupt_route: u32,
    /// The fields above hold what is to be restored.
    is_saved: bool,
    were_running: usize,
    health: Result<(), Dead>,
}

impl Cpu {
    /// Its number.
    pub fn id(&self) -> usize {
        self.id
    }

    /// The model that its CPUID names, even if the counters turn out to be dead.
    pub fn model(&self) -> Model {
        self.driver.map_or(Model::None, |driver| driver.model())
    }

    /// OProfile's name for it, such as `i386/core_2`, or `timer` where that has none.
    pub fn cpu_type(&self) -> &'static str {
        self.cpu_type
    }

    /// The addresses of the counters that it owns.
    pub fn counters(&self) -> impl ExactSizeIterator<Item = u32> + Clone {
        self.counters.iter().map(|saved| saved.msr)
    }

    /// The addresses of the controls that it saves, but for a global enable register.
    pub fn controls(&self) -> impl ExactSizeIterator<Item = u32> + Clone {
        self.controls.iter().map(|saved| saved.msr)
    }

    /// What the probe found.
    pub fn health(&self) -> Result<(), Dead> {
        self.health
    }

    /// How many counters the firmware had running. They are stopped until shutdown.
    pub fn counters_taken_over(&self) -> usize {
        self.were_running
    }

    pub(super) fn new(
        id: usize,
        (driver, cpu_type): (Option<AnyDriver>, &'static str),
    ) -> Result<Self, Error> {
        fn array(msrs: impl Iterator<Item = u32> + Clone) -> Result<Vec<Saved>, Error> {
            let mut array = reserve(msrs.clone().count())?;
            array.extend(msrs.map(|msr| Saved { msr, value: 0 }));
            Ok(array)
        }

        let (counters, controls) = match driver {
            Some(driver) => (
                array(driver.counters().map(|counter| counter.msr))?,
                array(driver.controls())?,
            ),
            None => Default::default(),
        };
        Ok(Self {
            id,
            driver,
            cpu_type,
            counters,
            controls,
            global_enable: 0,
            interrupt_route: 0,
            is_saved: false,
            were_running: 0,
            health: Err(Dead::Absent),
        })
    }

    pub(super) fn plan(&self, wishes: impl Iterator<Item = Wish> + Clone) -> Result<Plan, Error> {
        let driver = self.health.and(self.driver.ok_or(Dead::Absent));
        let driver = driver.map_err(|why| Error::Dead { cpu: self.id, why })?;
        Plan::new(driver, wishes)
    }

    pub(super) fn condemn(&mut self, why: Dead) {
        self.health = Err(why);
    }

    /// Saves the registers, and sees whether a counter keeps a value. Changes no control.
    pub(super) fn save(&mut self, cpu: Registers<'_>) {
        if let Some(driver) = self.driver {
            self.health = self.try_save(cpu, driver);
        }
    }

    fn try_save(&mut self, cpu: Registers<'_>, driver: AnyDriver) -> Result<(), Dead> {
        driver.check(cpu)?;
        for saved in self.counters.iter_mut().chain(&mut self.controls) {
            saved.value = cpu.read(saved.msr)?;
        }
        if let Some(global) = driver.global() {
            self.global_enable = cpu.read(global.enable)?;
        }
        self.interrupt_route = cpu.interrupt_route();

        let mut free = None;
        self.were_running = 0;
        for counter in driver.counters() {
            let (control, bits) = counter.running;
            match cpu.read(control)? & bits {
                0 => free = free.or(Some(counter)),
                _ => self.were_running += 1,
            }
        }
        let free = free.ok_or(Dead::Taken)?;

        self.is_saved = true;
        let written = (cpu.read(free.msr)? ^ 0xffff) & ones(free.write_width);
        cpu.write(free.msr, written)?;
        match cpu.read(free.msr)? & ones(free.write_width) == written {
            true => Ok(()),
            false => Err(Dead::Forgetful(free.msr)),
        }
    }

    /// Makes all counters idle, and routes their overflows to the NMI.
    pub(super) fn take_over(&mut self, cpu: Registers<'_>) {
        if let (Some(driver), Ok(())) = (self.driver, self.health) {
            self.health = reset(cpu, driver).map_err(Dead::from);
        }
    }

    /// Sees whether cycles are counted, on a CPU that has that event.
    pub(super) fn try_out(&mut self, cpu: Registers<'_>) {
        if let Ok(plan) = self.plan(iter::once((Event::Cycles.into(), None))) {
            self.health = moves(cpu, &plan);
        }
    }

    /// Puts back as much as will go. A counter that takes only 32 bits gets those.
    pub(super) fn restore(&mut self, cpu: Registers<'_>) {
        let (Some(driver), true) = (self.driver, self.is_saved) else {
            return;
        };
        self.is_saved = false;
        cpu.restore_route(self.interrupt_route);
        // Counters come first, or one that the firmware had running would overflow from -1.
        for (saved, counter) in self.counters.iter().zip(driver.counters()) {
            let _ = cpu.write(saved.msr, saved.value & ones(counter.write_width));
        }
        for saved in &self.controls {
            let _ = cpu.write(saved.msr, saved.value);
        }
        if let Some(global) = driver.global() {
            let _ = cpu.write(global.enable, self.global_enable);
        }
    }
}

fn reset(cpu: Registers<'_>, driver: AnyDriver) -> Result<(), Fault> {
    if let Some(global) = driver.global() {
        cpu.write(global.enable, 0)?;
    }
    for control in driver.controls() {
        let (mask, idle) = driver.idle(control);
        cpu.update(control, mask, idle)?;
    }
    for counter in driver.counters() {
        cpu.write(counter.msr, ones(counter.write_width))?;
    }
    cpu.route_to_nmi();
    Ok(())
}

fn moves(cpu: Registers<'_>, plan: &Plan) -> Result<(), Dead> {
    plan.program(cpu)?;
    plan.start(cpu)?;
    let mut cycles = [0];
    let moved = (0..STUCK_READS).any(|_| plan.read(cpu, &mut cycles).is_ok() && cycles != [0]);
    plan.clear(cpu)?;
    moved.then_some(()).ok_or(Dead::Stuck)
}

impl fmt::Debug for Cpu {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cpu")
            .field("id", &self.id)
            .field("model", &self.model())
            .field("health", &self.health)
            .finish_non_exhaustive()
    }
}
