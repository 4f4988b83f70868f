//! Short closures that run on other CPUs as interrupt handlers.

use core::cell::Cell;
use core::iter;

use x86_64::instructions::interrupts::without_interrupts;

use super::apic::{self, Ipi, vector};
use super::clock::cycles;
use super::interrupts::as_handler;
use super::mailbox::{self, Mailbox};
use super::percpu::{self, CpuId, PerCpu};
use super::tlb;

type Mutex<T> = spin::mutex::SpinMutex<T>;

/// Cycles of the time-stamp counter, about 20 ms: a virtual CPU may have to wait its turn on its host.
const PATIENCE: u64 = 1 << 26;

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
    let own_part = || {
        if cpus.clone().any(|cpu| cpu == here) {
            without_interrupts(|| as_handler(false, work));
        }
    };
    mailbox::deliver(work, others(cpus.clone(), |it| &it.calls), own_part, wait);
}

/// Runs `work` on each other CPU that takes an interrupt within [`PATIENCE`]. It must take no lock,
/// as it may also run on a CPU that is waiting here with one held. No other closure does.
pub(super) fn offer_to_others(work: &(dyn Fn() + Sync)) {
    let start = Cell::new(cycles());
    let wait = || {
        serve(&percpu::current().data().offers);
        tlb::relax();
        cycles().wrapping_sub(start.get()) < PATIENCE
    };
    // The wait for one mailbox that was full must not use up the time that the others have.
    let restart = || start.set(cycles());
    mailbox::deliver(
        work,
        others(percpu::online(), |it| &it.offers),
        restart,
        wait,
    );
}

/// A `mailbox` of each of `cpus` but this one, and its bell.
fn others(
    cpus: impl Iterator<Item = CpuId> + Clone,
    mailbox: fn(&PerCpu) -> &Mailbox,
) -> impl Iterator<Item = (&'static Mailbox, impl FnOnce())> + Clone {
    let here = percpu::current();
    cpus.filter(move |&cpu| cpu != here).map(move |cpu| {
        // SAFETY: the vector is not an exception's.
        let ring = move || unsafe { apic::send(cpu, Ipi::Fixed(vector::CALL)) };
        (mailbox(cpu.data()), ring)
    })
}

fn own_mailboxes() -> impl Iterator<Item = &'static Mailbox> {
    let data = percpu::current().data();
    [&data.offers, &data.calls].into_iter()
}

/// The handler that runs the closures that other CPUs have for this one.
pub(super) fn answer() {
    own_mailboxes().for_each(Mailbox::serve);
}

fn serve(mailbox: &Mailbox) {
    if mailbox.has_letter() {
        without_interrupts(|| as_handler(false, || mailbox.serve()));
    }
}

/// One turn of a wait for another CPU, which may itself be waiting for this one.
pub(crate) fn relax() {
    own_mailboxes().for_each(serve);
    tlb::relax();
}

/// The same, for a delivery that is never given up.
pub(super) fn wait() -> bool {
    relax();
    true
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
