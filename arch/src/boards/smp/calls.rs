//! Short closures that run on other CPUs as interrupt handlers.

use core::cell::Cell;
use core::iter;

use super::handling::{as_handler, pinned};
use super::mailbox::{self, Mailbox};
use super::masking::without_interrupts;
use super::percpu::{self, CpuId, PerCpu};
use super::{Machine, This};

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
    let own_part = || {
        if cpus.clone().any(|cpu| cpu == percpu::current()) {
            without_interrupts(|| as_handler(false, work));
        }
    };
    pinned(|| mailbox::deliver(work, others(cpus.clone(), |it| &it.calls), own_part, wait));
}

/// Runs `work` on each other CPU that takes an interrupt within about 20 ms. It must take no lock,
/// as it may also run on a CPU that is waiting here with one held. No other closure does.
pub(crate) fn offer_to_others(work: &(dyn Fn() + Sync)) {
    let start = Cell::new(This::ticks());
    let wait = || {
        serve(&percpu::current().data().offers);
        This::relax();
        This::ticks().wrapping_sub(start.get()) < This::patience()
    };
    // The wait for one mailbox that was full must not use up the time that the others have.
    let restart = || start.set(This::ticks());
    pinned(|| {
        let mailboxes = others(percpu::online(), |it| &it.offers);
        mailbox::deliver(work, mailboxes, restart, wait);
    });
}

/// A `mailbox` of each of `cpus` but this one, and its bell.
fn others(
    cpus: impl Iterator<Item = CpuId> + Clone,
    mailbox: fn(&PerCpu) -> &Mailbox,
) -> impl Iterator<Item = (&'static Mailbox, impl FnOnce())> + Clone {
    let here = percpu::current();
    let others = cpus.filter(move |&cpu| cpu != here);
    others.map(move |cpu| (mailbox(cpu.data()), move || This::ring(cpu)))
}

fn own_mailboxes() -> impl Iterator<Item = &'static Mailbox> {
    let data = percpu::current().data();
    [&data.offers, &data.calls].into_iter()
}

/// The handler that runs the closures that other CPUs have for this one.
pub(crate) fn answer() {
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
    This::relax();
}

/// The same, for a delivery that is never given up.
pub(crate) fn wait() -> bool {
    relax();
    true
}

/// Gives `run` a shareable closure whose first call is `work`. Returns the result, if there was one.
pub(crate) fn lend_once<T: Send>(
    work: impl FnOnce() -> T + Send,
    run: impl FnOnce(&(dyn Fn() + Sync)),
) -> Option<T> {
    let (work, result) = (Mutex::new(Some(work)), Mutex::new(None));
    run(&|| *result.lock() = work.lock().take().map(|work| work()));
    result.into_inner()
}
