//! The counters of all CPUs, from set-up to shutdown.

#![forbid(unsafe_code)]

use alloc::vec::Vec;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::{fmt, iter};

use super::machine::{Registers, ask};
use super::nmi::Armed;
use super::plan::{Plan, Wish};
use super::{
    Cpu, Dead, Error, Event, Fault, Machine, Model, Pmu, Request, defaults, models, reserve,
};

/// Reads of a counter that outlast any NMI's delay: at least 50 µs.
const LATE_NMI_READS: usize = 10_000;
/// The probe's period, in cycles: long enough that a handler in a virtual machine gets to return.
const TRIAL_PERIOD: u64 = 1_000_000;
/// Reads of a counter that outlast that period several times over.
const TRIAL_READS: usize = 200_000;

/// The counters of every online CPU. Dropping it restores their registers and frees its memory.
pub struct Counters<'a, M: Machine> {
    pmu: &'a Pmu<M>,
    /// An entry for each possible CPU.
    cpus: Vec<Option<Cpu>>,
    sampled: Vec<Wish>,
    is_running: bool,
}

impl<M: Machine> Pmu<M> {
    /// Saves, probes and takes over the counters of each online CPU.
    ///
    /// Each CPU gets two arrays from the heap, of exactly its model's counters and controls, and
    /// saves those registers in them. Counters that the firmware had running are stopped until the
    /// [`Counters`] are dropped.
    ///
    /// Counters that are absent or [dead](Dead) are no error here: see [`Counters::health`].
    ///
    /// # Errors
    /// [`Error::Busy`] if they are set up already. [`Error::OutOfMemory`] if an allocation fails,
    /// and all is then undone.
    pub fn set_up(&self) -> Result<Counters<'_, M>, Error> {
        if self.is_set_up.swap(true, Acquire) {
            return Err(Error::Busy);
        }
        // From here on, dropping this undoes all that has been done.
        let mut counters = Counters {
            pmu: self,
            cpus: Vec::new(),
            sampled: Vec::new(),
            is_running: false,
        };
        let possible = self.machine.possible_cpus();
        counters.cpus = defaults(possible)?;
        self.set_slots(Some(defaults(possible)?));
        for id in (0..possible).filter(|&id| self.machine.is_online(id)) {
            counters.cpus[id] = Some(counters.describe(id)?);
        }
        counters.acquire(None);
        Ok(counters)
    }
}

impl<M: Machine> Counters<'_, M> {
    /// The CPUs that have been set up, in order.
    pub fn cpus(&self) -> impl Iterator<Item = &Cpu> + Clone {
        self.cpus.iter().flatten()
    }

    /// Whether every CPU's counters work.
    pub fn health(&self) -> Result<(), Error> {
        self.cpus().try_for_each(|cpu| {
            cpu.health()
                .map_err(|why| Error::Dead { cpu: cpu.id(), why })
        })
    }

    /// Counts events on the current CPU while it runs `work`, which must stay on that CPU.
    ///
    /// A count includes the instructions that start and stop the counters, and wraps at the
    /// counter's width, which is 40 bits or more. If the events are refused, `work` is not run.
    pub fn count<T, const N: usize>(
        &mut self,
        events: [Request; N],
        work: impl FnOnce() -> T,
    ) -> Result<(T, [u64; N]), Error> {
        if !self.sampled.is_empty() {
            return Err(Error::Busy);
        }
        let id = self.pmu.machine.current_cpu();
        let cpu = self.cpu(id).ok_or(Error::NoSuchCpu(id))?;
        let plan = cpu.plan(events.iter().map(|&request| (request, None)))?;

        let mut counts = [0; N];
        let started = self.on(id, |cpu| plan.program(cpu).and_then(|()| plan.start(cpu)));
        let result = started.map(|()| work());
        self.on(id, |cpu| {
            plan.stop(cpu)?;
            plan.read(cpu, &mut counts)?;
            plan.clear(cpu)
        })?;
        Ok((result?, counts))
    }

    /// Programs every CPU to raise an NMI each time an event has happened its number of times,
    /// from [`start`](Self::start) on. This replaces what was sampled; no events ends sampling.
    ///
    /// The kernel's NMI handler must call [`Pmu::on_nmi`]. Each CPU first tries one overflow, and
    /// is [`Dead::Silent`] if that call does not come; then nothing is sampled.
    ///
    /// A CPU doubles a period for as long as its samples take over a quarter of the time, or come
    /// less than 20,000 cycles apart, or the counter overflows again within the handler. The period
    /// never shrinks again. [`throttled_period`](Self::throttled_period) tells of it.
    pub fn sample(&mut self, events: &[(Request, u64)]) -> Result<(), Error> {
        let mut wishes = reserve(events.len())?;
        wishes.extend((events.iter()).map(|&(request, period)| (request, Some(period))));
        if !wishes.is_empty() {
            (self.cpus()).try_for_each(|cpu| cpu.plan(wishes.iter().copied()).map(drop))?;
        }

        self.is_running = false;
        self.disarm(None);
        self.sampled = wishes;
        let armed = self.arm(None);
        if armed.is_err() {
            self.disarm(None);
            self.sampled = Vec::new();
        }
        armed
    }

    /// The period that a CPU now uses for an event, if that is longer than was asked for. `event`
    /// is an index into what was passed to [`sample`](Self::sample).
    pub fn throttled_period(&self, cpu: usize, event: usize) -> Option<u64> {
        let asked = self.sampled.get(event)?.1?;
        let period = (self.pmu).with_armed(cpu, |armed| armed.throttles[event].period());
        period.filter(|&period| period > asked)
    }

    /// Starts sampling on every CPU, or resumes it.
    pub fn start(&mut self) -> Result<(), Error> {
        self.is_running = !self.sampled.is_empty();
        (self.ids(None)).try_for_each(|id| self.on_armed(id, Plan::start))
    }

    /// Stops sampling on every CPU, and waits for NMIs that are on their way.
    pub fn stop(&mut self) -> Result<(), Error> {
        self.is_running = false;
        let stopped = self.ids(None).map(|id| self.on_armed(id, stop_and_settle));
        stopped.fold(Ok(()), Result::and)
    }

    /// Sets up a CPU that has come online. It joins in any sampling, or else is not added.
    pub fn add_cpu(&mut self, id: usize) -> Result<(), Error> {
        if id >= self.cpus.len() || !self.pmu.machine.is_online(id) {
            return Err(Error::NoSuchCpu(id));
        }
        if self.cpu(id).is_some() {
            return Ok(());
        }
        let cpu = self.describe(id)?;
        let added = self.exchange(id, cpu.model(), Some(cpu));
        if added.is_err() {
            self.remove_cpu(id)?;
        }
        added
    }

    /// Restores the registers of a CPU that is about to go offline, and frees its memory.
    pub fn remove_cpu(&mut self, id: usize) -> Result<(), Error> {
        let model = self.cpu(id).ok_or(Error::NoSuchCpu(id))?.model();
        self.exchange(id, model, None)
    }

    fn exchange(&mut self, id: usize, model: Model, cpu: Option<Cpu>) -> Result<(), Error> {
        // Siblings save each other's controls, so neither can come or go on its own.
        let only = (model != Model::P4HyperThreaded).then_some(id);
        self.release(only);
        self.cpus[id] = cpu;
        self.acquire(only);
        self.arm(only)
    }

    fn cpu(&self, id: usize) -> Option<&Cpu> {
        self.cpus.get(id)?.as_ref()
    }

    /// The CPUs that are set up and still online: all of them, or `only` one.
    fn ids(&self, only: Option<usize>) -> impl Iterator<Item = usize> {
        let ids = self.cpus().map(Cpu::id);
        ids.filter(move |&id| only.is_none_or(|only| only == id) && self.pmu.machine.is_online(id))
    }

    fn describe(&self, id: usize) -> Result<Cpu, Error> {
        let detected = ask(&self.pmu.machine, id, models::detect);
        Cpu::new(id, detected.ok_or(Error::NoSuchCpu(id))?)
    }

    fn on<R: Send>(
        &self,
        id: usize,
        work: impl FnMut(Registers<'_>) -> Result<R, Fault> + Send,
    ) -> Result<R, Error> {
        Ok(ask(&self.pmu.machine, id, work).ok_or(Error::NoSuchCpu(id))??)
    }

    fn on_armed(
        &self,
        id: usize,
        step: fn(&Plan, Registers<'_>) -> Result<(), Fault>,
    ) -> Result<(), Error> {
        let run = |armed: &Armed| self.on(id, |cpu| step(&armed.plan, cpu));
        self.pmu.with_armed(id, run).unwrap_or(Ok(()))
    }

    /// Takes one step on each CPU. All have finished it before any takes the next.
    fn each(&mut self, only: Option<usize>, step: fn(&mut Cpu, Registers<'_>)) {
        let machine = &self.pmu.machine;
        for cpu in self.cpus.iter_mut().flatten() {
            let id = cpu.id();
            if only.is_none_or(|only| only == id) && machine.is_online(id) {
                ask(machine, id, |registers| step(cpu, registers));
            }
        }
    }

    fn acquire(&mut self, only: Option<usize>) {
        self.each(only, Cpu::save);
        self.each(only, Cpu::take_over);
        self.each(only, Cpu::try_out);
    }

    fn release(&mut self, only: Option<usize>) {
        self.disarm(only);
        self.each(only, Cpu::restore);
    }

    fn arm(&mut self, only: Option<usize>) -> Result<(), Error> {
        if self.sampled.is_empty() {
            return Ok(());
        }
        for id in 0..self.cpus.len() {
            if !self.ids(only).any(|wanted| wanted == id) {
                continue;
            }
            self.try_nmi(id)?;
            let cpu = self.cpu(id).ok_or(Error::NoSuchCpu(id))?;
            let plan = cpu.plan(self.sampled.iter().copied())?;
            self.on(id, |cpu| plan.program(cpu))?;
            self.pmu.set_armed(id, Some(Armed::new(plan, false)));
            if self.is_running {
                self.on_armed(id, Plan::start)?;
            }
        }
        Ok(())
    }

    fn disarm(&self, only: Option<usize>) {
        for id in only.map_or(0..self.cpus.len(), |id| id..id + 1) {
            if self.pmu.machine.is_online(id) {
                // A register that faults cannot be stopped in any other way.
                let _ = self.on_armed(id, |plan, cpu| {
                    stop_and_settle(plan, cpu)?;
                    plan.clear(cpu)
                });
            }
            self.pmu.set_armed(id, None);
        }
    }

    /// Condemns a CPU on which an overflow of cycles does not reach the handler.
    fn try_nmi(&mut self, id: usize) -> Result<(), Error> {
        let trial = iter::once((Event::Cycles.into(), Some(TRIAL_PERIOD)));
        let Some(Ok(plan)) = self.cpu(id).map(|cpu| cpu.plan(trial)) else {
            return Ok(());
        };
        let pmu = self.pmu;
        let has_fired = || pmu.with_armed(id, |armed| armed.has_fired.load(Relaxed)) == Some(true);

        self.on(id, |cpu| plan.program(cpu))?;
        pmu.set_armed(id, Some(Armed::new(plan, true)));
        let fired = self.on(id, |cpu| {
            plan.start(cpu)?;
            Ok((0..TRIAL_READS).any(|_| plan.read(cpu, &mut [0]).is_ok() && has_fired()))
        });
        self.disarm(Some(id));
        if let (false, Some(cpu)) = (fired?, &mut self.cpus[id]) {
            cpu.condemn(Dead::Silent);
        }
        Ok(())
    }
}

fn stop_and_settle(plan: &Plan, cpu: Registers<'_>) -> Result<(), Fault> {
    plan.stop(cpu)?;
    (0..LATE_NMI_READS).find(|_| !plan.is_pending(cpu));
    Ok(())
}

impl<M: Machine> Drop for Counters<'_, M> {
    fn drop(&mut self) {
        self.release(None);
        self.pmu.set_slots(None);
        self.pmu.is_set_up.store(false, Release);
    }
}

impl<M: Machine> fmt::Debug for Counters<'_, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.cpus()).finish()
    }
}
