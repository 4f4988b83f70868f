//! A machine in software. Its MSRs fault on a reserved bit or an address that does not exist; its
//! counters count and overflow; and its NMIs run the real handler. One thread plays every CPU.

mod core;
pub(crate) mod parts;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Mutex, MutexGuard, OnceLock};

use runheap_arch::pmu::{Event, Fault, Lvt, Machine, Msrs, Pmu};
use runheap_arch::profiler::{Interrupted, Platform, Profiler};

use self::core::Core;
use self::parts::Part;
use crate::heap;

pub(crate) const CODE: Range<usize> = 0x10_0000..0x20_0000;
const MASKED: u32 = 1 << 16;
const CYCLES_PER_SECOND: u64 = 3_000_000_000;
/// Far more than in any CPU, so that the probe is quick.
const CYCLES_PER_COUNTER_READ: u64 = 50_000;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Defect {
    /// As under QEMU's emulation.
    ReadsZero,
    Faults,
    NeverCounts,
    NeverInterrupts,
}

#[derive(Clone, Default)]
pub(crate) struct Thread {
    pub(crate) is_online: bool,
    pub(crate) lvt: u32,
    lvt_error: u32,
    /// An NMI comes after this many more accesses to MSRs.
    nmi_in: Option<u32>,
    in_nmi: bool,
    /// For each sampled event, how often the PMU's handler reported it.
    pub(crate) samples: [u64; 4],
    pub(crate) unclaimed_nmis: u64,
    pub(crate) cycles_in_nmis: u64,
}

pub(crate) struct State {
    part: Part,
    cores: Vec<Core>,
    pub(crate) threads: Vec<Thread>,
    current: usize,
    pub(crate) defect: Option<Defect>,
    pub(crate) nmi_delay: u32,
    /// The cycles that a handler takes for each access to a register, and to return. They count as
    /// any others do. With none, handlers are free and a test's counts are exact.
    pub(crate) handler_step_cycles: u64,
    /// The time-stamp counter, if the machine offers it.
    pub(crate) clock: Option<u64>,
    pub(crate) faults: u64,
    pub(crate) at: Interrupted,
    pub(crate) memory: BTreeMap<usize, usize>,
    pub(crate) timer_hertz: Option<u32>,
    /// While the timer runs, each look at the clock lasts one tick, until it has given this many.
    pub(crate) timer_ticks_left: u64,
    /// At the last unmasking in a handler, whether the global enable register was zero.
    pub(crate) unmasked_while_frozen: Option<bool>,
}

type Handler = Box<dyn Fn(Interrupted) -> bool + Send + Sync>;

pub(crate) struct Soft {
    state: Mutex<State>,
    handler: OnceLock<Handler>,
}

/// A machine with `online` CPUs out of eight, whose NMIs go to its PMU.
pub(crate) fn pmu(part: Part, online: usize) -> (&'static Pmu<Soft>, &'static Soft) {
    let pmu: &Pmu<Soft> = Box::leak(Box::new(Pmu::new(Soft::new(part, online))));
    let soft = pmu.machine();
    let sample = |event: usize| soft.state().thread().samples[event] += 1;
    (soft.handler).get_or_init(|| Box::new(move |at| pmu.on_nmi(at.ip, sample)));
    (pmu, soft)
}

/// The same, with a profiler.
pub(crate) fn profiler(part: Part, online: usize) -> (&'static Profiler<Soft>, &'static Soft) {
    let profiler: &Profiler<Soft> = Box::leak(Box::new(Profiler::new(Soft::new(part, online))));
    let soft = profiler.pmu().machine();
    (soft.handler).get_or_init(|| Box::new(|at| profiler.on_nmi(at)));
    (profiler, soft)
}

impl State {
    fn thread(&mut self) -> &mut Thread {
        &mut self.threads[self.current]
    }

    fn core(&mut self) -> &mut Core {
        &mut self.cores[self.current / self.part.threads()]
    }
}

impl Soft {
    fn new(part: Part, online: usize) -> Self {
        let thread = |cpu| Thread {
            is_online: cpu < online,
            lvt: MASKED,
            lvt_error: 0xfe,
            ..Thread::default()
        };
        let state = State {
            part,
            cores: (0..8).map(|_| Core::new(part)).collect(),
            threads: (0..8).map(thread).collect(),
            current: 0,
            defect: None,
            nmi_delay: 0,
            handler_step_cycles: 0,
            clock: None,
            faults: 0,
            at: Interrupted::new(CODE.start, 0, 0),
            memory: BTreeMap::new(),
            timer_hertz: None,
            timer_ticks_left: u64::MAX,
            unmasked_while_frozen: None,
        };
        Self {
            state: Mutex::new(state),
            handler: OnceLock::new(),
        }
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(|it| it.into_inner())
    }

    pub(crate) fn on<T>(&self, cpu: usize, work: impl FnOnce() -> T) -> T {
        let caller = std::mem::replace(&mut self.state().current, cpu);
        let result = work();
        self.state().current = caller;
        result
    }

    pub(crate) fn peek(&self, cpu: usize, msr: u32) -> u64 {
        self.on(cpu, || self.state().core().read(msr).unwrap())
    }

    pub(crate) fn poke(&self, cpu: usize, msr: u32, value: u64) {
        self.on(cpu, || {
            self.state().core().values.insert(msr, value).unwrap()
        });
    }

    pub(crate) fn miss_ovf(&self) {
        self.state().core().misses_ovf = true;
    }

    /// Every register of every CPU.
    pub(crate) fn snapshot(&self) -> impl PartialEq + std::fmt::Debug + use<> {
        let state = self.state();
        let msrs: Vec<_> = state.cores.iter().map(|it| it.values.clone()).collect();
        let lvts: Vec<_> = state
            .threads
            .iter()
            .map(|it| (it.lvt, it.lvt_error))
            .collect();
        (msrs, lvts)
    }

    /// The drivers touched nothing that faults, and claimed every NMI that the counters raised.
    #[track_caller]
    pub(crate) fn assert_no_trouble(&self) {
        let state = self.state();
        let loose = |it: &Thread| it.unclaimed_nmis + u64::from(it.nmi_in.is_some());
        let loose: u64 = state.threads.iter().map(loose).sum();
        assert_eq!((state.faults, loose), (0, 0), "{:x?}", state.part);
    }

    /// The event happens `count` times in the current CPU's kernel.
    pub(crate) fn happen(&self, event: Event, count: u64) {
        self.happen_in(false, event, count);
    }

    pub(crate) fn happen_in(&self, user: bool, event: Event, mut count: u64) {
        while count > 0 && self.state().defect != Some(Defect::NeverCounts) {
            let mut state = self.state();
            let thread = state.current % state.part.threads();
            let (step, raised) = state.core().advance(thread, event, user, count);
            count -= step;
            if event == Event::Cycles {
                state.clock = state.clock.map(|now| now + step);
            }
            let can_interrupt = state.defect != Some(Defect::NeverInterrupts);
            if raised && can_interrupt && state.thread().lvt == 0x400 {
                let (delay, masks) = (state.nmi_delay, !state.part.is_amd());
                state.thread().nmi_in.get_or_insert(delay);
                state.thread().lvt |= if masks { MASKED } else { 0 };
            }
            drop(state);
            self.deliver_if_due(0);
        }
    }

    fn deliver_if_due(&self, elapsed: u32) {
        let is_due = |elapsed| {
            let mut state = self.state();
            let thread = state.thread();
            thread.nmi_in = thread.nmi_in.map(|left| left.saturating_sub(elapsed));
            !thread.in_nmi && thread.nmi_in.take_if(|left| *left == 0).is_some()
        };
        // One that a handler has raised comes before the next instruction.
        let mut in_a_row = 0;
        while is_due(if in_a_row == 0 { elapsed } else { 0 }) {
            let claimed = self.nmi();
            self.state().thread().unclaimed_nmis += u64::from(!claimed);
            in_a_row += 1;
            assert!(in_a_row < 1000, "the CPU does nothing but take NMIs");
        }
    }

    fn take_handler_step(&self) {
        let mut state = self.state();
        let cycles = state.handler_step_cycles * u64::from(state.thread().in_nmi);
        state.thread().cycles_in_nmis += cycles;
        drop(state);
        self.happen(Event::Cycles, cycles);
    }

    /// Raises an NMI on the current CPU, and says whether the handler claimed it.
    pub(crate) fn nmi(&self) -> bool {
        self.state().thread().in_nmi = true;
        let (at, allocations) = (self.state().at, heap::allocations());
        let claimed = self.handler.get().unwrap()(at);
        assert_eq!(heap::allocations(), allocations, "the handler allocated");
        self.take_handler_step();
        self.state().thread().in_nmi = false;
        claimed
    }

    fn access(
        &self,
        msr: u32,
        access: impl FnOnce(&mut Core) -> Option<u64>,
    ) -> Result<u64, Fault> {
        self.take_handler_step();
        self.deliver_if_due(1);
        let mut state = self.state();
        let result = match state.defect {
            Some(Defect::ReadsZero) => Some(0),
            Some(Defect::Faults) => None,
            _ => access(state.core()),
        };
        state.faults += u64::from(result.is_none());
        result.ok_or(Fault { msr })
    }
}

impl Msrs for Soft {
    fn cpuid(&self, leaf: u32) -> [u32; 4] {
        let state = self.state();
        state.part.cpuid(state.current, leaf)
    }

    fn read(&self, msr: u32) -> Result<u64, Fault> {
        let is_counter = self.state().core().is_counter(msr);
        if is_counter && !self.state().thread().in_nmi {
            self.happen(Event::Cycles, CYCLES_PER_COUNTER_READ);
        }
        self.access(msr, |core| core.read(msr))
    }

    unsafe fn write(&self, msr: u32, value: u64) -> Result<(), Fault> {
        self.access(msr, |core| core.write(msr, value).map(|()| 0))
            .map(drop)
    }

    fn timestamp(&self) -> Option<u64> {
        let mut state = self.state();
        let now = state.clock?;
        if let (Some(hertz), false) = (state.timer_hertz, state.thread().in_nmi) {
            state.clock = Some(now + CYCLES_PER_SECOND / u64::from(hertz));
            if let Some(left) = state.timer_ticks_left.checked_sub(1) {
                state.timer_ticks_left = left;
                drop(state);
                for cpu in (0..self.possible_cpus()).filter(|&cpu| self.is_online(cpu)) {
                    assert!(self.on(cpu, || self.nmi()), "a tick was not claimed");
                }
            }
        }
        Some(now)
    }
}

impl Machine for Soft {
    fn msrs(&self) -> &dyn Msrs {
        self
    }

    fn possible_cpus(&self) -> usize {
        self.state().threads.len()
    }

    fn is_online(&self, cpu: usize) -> bool {
        self.state().threads[cpu].is_online
    }

    fn current_cpu(&self) -> usize {
        self.state().current
    }

    fn run_on(&self, cpu: usize, work: &mut (dyn FnMut() + Send)) {
        assert!(self.is_online(cpu), "CPU {cpu} is offline");
        self.on(cpu, work);
    }

    fn read_apic(&self, entry: Lvt) -> u32 {
        match entry {
            Lvt::Performance => self.state().thread().lvt,
            Lvt::Error => self.state().thread().lvt_error,
        }
    }

    unsafe fn write_apic(&self, entry: Lvt, value: u32) {
        self.take_handler_step();
        let mut state = self.state();
        if entry == Lvt::Error {
            state.thread().lvt_error = value;
            return;
        }
        let has_vector_0 = value & 0x7ff == 0;
        assert!(
            !has_vector_0 || state.thread().lvt_error & MASKED != 0,
            "an APIC error"
        );
        if state.thread().in_nmi {
            let thread = state.current % state.part.threads();
            // A handler that takes time may be overtaken by the next overflow.
            assert!(
                !state.core().has_ovf_for(thread) || state.handler_step_cycles > 0,
                "unmasked while OVF is set"
            );
            state.unmasked_while_frozen = state.core().is_frozen();
        }
        state.thread().lvt = value;
    }
}

impl Platform for Soft {
    fn is_code(&self, address: usize) -> bool {
        CODE.contains(&address)
    }

    fn read_word(&self, address: usize) -> Option<usize> {
        assert_eq!(address % size_of::<usize>(), 0);
        self.state().memory.get(&address).copied()
    }

    fn has_timer(&self, hertz: u32) -> bool {
        hertz > 0
    }

    fn start_timer(&self, hertz: u32) {
        self.state().timer_hertz = Some(hertz);
    }

    fn stop_timer(&self) {
        self.state().timer_hertz = None;
    }
}
