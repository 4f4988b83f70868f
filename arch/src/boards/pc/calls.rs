//! Short closures that run on other CPUs as interrupt handlers.

use core::iter;

use x86_64::instructions::interrupts::without_interrupts;

use super::apic::{self, Ipi, vector};
use super::interrupts::as_handler;
use super::percpu::{self, CpuId};
use super::{mailbox, tlb};

type Mutex<T> = spin::mutex::SpinMutex<T>;

/// Runs `work` on every online CPU, as an interrupt handler, and waits for them all.
///
/// It waits for as long as another CPU keeps interrupts masked. While it waits it serves calls from
/// other CPUs, even with interrupts masked, so CPUs may call each other at the same time. Don't call
/// it from page advice, or with a lock that such a call may want.
pub fn call_on_each(work: impl Fn() + Sync) {
    call(percpu::online(), &work);
}

/// Runs `work` on `cpu`, as [`call_on_each`] does. Returns `None` if that CPU is offline.
pub fn call_on<T: Send>(cpu: CpuId, work: impl FnOnce() -> T + Send) -> Option<T> {
    lend_once(work, |work| call(iter::once(cpu), work))
}

fn call(cpus: impl Iterator<Item = CpuId> + Clone, work: &(dyn Fn() + Sync)) {
    let here = percpu::current();
    let others = cpus.clone().filter(|&cpu| cpu != here).map(|cpu| {
        // SAFETY: the vector is not an exception's.
        let ring = move || unsafe { apic::send(cpu, Ipi::Fixed(vector::CALL)) };
        (&cpu.data().calls, ring)
    });
    let own_part = || {
        if cpus.clone().any(|cpu| cpu == here) {
            without_interrupts(|| as_handler(false, work));
        }
    };
    mailbox::deliver(work, others, own_part, relax);
}

/// One turn of a wait for another CPU, which may itself be waiting for this one.
pub(crate) fn relax() {
    let calls = &percpu::current().data().calls;
    if calls.has_letter() {
        without_interrupts(|| as_handler(false, || calls.serve()));
    }
    tlb::relax();
}

/// Gives `run` a shareable closure whose first call is `work`. Returns the result, if there was one.
pub(super) fn lend_once<T: Send>(
    work: impl FnOnce() -> T + Send,
    run: impl FnOnce(&(dyn Fn() + Sync)),
) -> Option<T> {
    let (work, result) = (Mutex::new(Some(work)), Mutex::new(None));
    run(&|| *result.lock() = work.lock().take().map(|work| work()));
    result.into_inner()
}
