//! The machine's CPUs: which there are, starting and stopping them, and running code on them.
//!
//! Code gets to another CPU in one of two ways. A *call* is short, runs as an interrupt handler, and
//! can be made from anywhere. A *task* runs as ordinary code, with interrupts unmasked, on a CPU that
//! is idle; only the holder of [`CpuControl`] hands those out.

use core::sync::atomic::Ordering::Relaxed;
use core::{error, fmt, iter};

pub use super::calls::{call_on, call_on_each};
pub use super::hotplug::{Hotplug, on_hotplug};
pub use super::percpu::{CpuId, MAX_CPUS, current, online, possible, present};
use super::{Machine, This, calls, hotplug, mailbox};
use crate::isa::mask::{IF, mask, restore};

/// Why a CPU did not come online or go offline.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub enum CpuError {
    /// It is not plugged in, or [`Boot::start_cpus`](crate::Boot::start_cpus) has not been called.
    NotSetUp(CpuId),
    /// There was no memory for its stacks, or their addresses were taken.
    NoStack(CpuId),
    /// It did not respond to the start-up sequence.
    NoResponse(CpuId),
    /// The boot CPU cannot go offline.
    IsBootCpu,
}

impl fmt::Display for CpuError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotSetUp(cpu) => write!(f, "{cpu} is absent, or has not been set up"),
            Self::NoStack(cpu) => write!(f, "the stacks of {cpu} could not be mapped"),
            Self::NoResponse(cpu) => write!(f, "{cpu} did not start"),
            Self::IsBootCpu => f.write_str("the boot CPU cannot go offline"),
        }
    }
}

impl error::Error for CpuError {}

/// The right to start and stop CPUs, and to give them tasks. There is one, in [`Boot`](crate::Boot).
///
/// Its methods panic if they are called on any CPU but the boot CPU.
#[derive(Debug)]
pub struct CpuControl(pub(crate) ());

impl CpuControl {
    /// # Safety
    /// `make_stacks` must give a CPU the stacks that the board starts it on, and return the top.
    pub(crate) unsafe fn start_all(
        &mut self,
        mut make_stacks: impl FnMut(CpuId) -> Option<u64>,
    ) -> Result<(), CpuError> {
        for cpu in present().filter(|cpu| !cpu.is_online()) {
            if cpu.data().stack_top.load(Relaxed) == 0 {
                let top = make_stacks(cpu).ok_or(CpuError::NoStack(cpu))?;
                cpu.data().stack_top.store(top, Relaxed);
            }
            self.bring_online(cpu)?;
        }
        Ok(())
    }

    /// Starts a CPU again after [`take_offline`](Self::take_offline), and waits for its hotplug
    /// handlers. It does nothing to one that is online.
    ///
    /// # Errors
    /// If the CPU was never set up, or does not respond.
    pub fn bring_online(&mut self, cpu: CpuId) -> Result<(), CpuError> {
        assert_on_boot_cpu();
        if cpu.is_online() {
            return Ok(());
        }
        if cpu.data().stack_top.load(Relaxed) == 0 {
            return Err(CpuError::NotSetUp(cpu));
        }
        // SAFETY: the CPU is offline and has stacks, and `self` is the only right to start one.
        let started = unsafe { hotplug::start(cpu) };
        started.then_some(()).ok_or(CpuError::NoResponse(cpu))
    }

    /// Stops a CPU's timer, runs the hotplug handlers on it, and halts it. It keeps its stacks. It
    /// does nothing to one that is offline.
    ///
    /// # Errors
    /// If it is the boot CPU.
    pub fn take_offline(&mut self, cpu: CpuId) -> Result<(), CpuError> {
        assert_on_boot_cpu();
        if cpu == CpuId::BOOT {
            return Err(CpuError::IsBootCpu);
        }
        if cpu.is_online() {
            hotplug::stop(cpu);
        }
        Ok(())
    }

    /// Runs `task` on every online CPU at once, this one included, and waits for them all. Each has
    /// interrupts unmasked meanwhile, and this one gets them back as they were.
    pub fn run_on_each(&mut self, task: impl Fn() + Sync) {
        run(online(), &task);
    }

    /// Runs `task` on `cpu`, as [`run_on_each`](Self::run_on_each) does. Returns `None` if that CPU
    /// is offline.
    pub fn run_on<T: Send>(&mut self, cpu: CpuId, task: impl FnOnce() -> T + Send) -> Option<T> {
        calls::lend_once(task, |task| run(iter::once(cpu), task))
    }
}

fn assert_on_boot_cpu() {
    assert_eq!(current(), CpuId::BOOT, "only the boot CPU runs the others");
}

fn run(cpus: impl Iterator<Item = CpuId> + Clone, task: &(dyn Fn() + Sync)) {
    assert_on_boot_cpu();
    let flags = mask();
    restore(IF);
    let others = cpus.clone().filter(|&cpu| cpu != CpuId::BOOT);
    let others = others.map(|cpu| (&cpu.data().tasks, move || This::nudge(cpu)));
    let own_part = || {
        if cpus.clone().any(|cpu| cpu == CpuId::BOOT) {
            task();
            restore(IF);
        }
    };
    mailbox::deliver(task, others, own_part, calls::wait);
    mask();
    restore(flags);
}
