//! The life of a CPU other than the first: coming online, its idle loop, and going offline.

use core::ptr;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::SeqCst;

use super::handlers::{HandlerError, Handlers, Registration};
use super::percpu::{self, CpuId, PerCpu};
use super::{Machine, This, calls};
use crate::isa::mask::{IF, mask, restore};

/// The data of the CPU that is to go offline, until it has.
static STOPPING: AtomicPtr<PerCpu> = AtomicPtr::new(ptr::null_mut());

static HOTPLUG: Handlers<Hotplug, (), 8> = Handlers::new();

/// What is happening to the CPU that a hotplug handler runs on.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub enum Hotplug {
    /// It has just come online, for the first time or again.
    Online,
    /// It is about to go offline.
    Offline,
}

/// Calls `handler` on each CPU that comes online or goes offline from now on. It runs as ordinary
/// code, with interrupts unmasked, while the CPU counts as online.
///
/// # Errors
/// If there are eight such handlers.
pub fn on_hotplug(handler: fn(&Hotplug)) -> Result<Registration, HandlerError> {
    HOTPLUG.add(handler)
}

/// Starts `cpu`, and waits until it is ready for tasks. Returns false if it did not respond.
///
/// # Safety
/// `cpu` is offline, it has its stacks, and no other CPU is being started or stopped.
pub(super) unsafe fn start(cpu: CpuId) -> bool {
    // SAFETY: the caller's promise.
    let has_started = unsafe { This::start(cpu) };
    while has_started && !cpu.data().tasks.is_open() {
        calls::relax();
    }
    has_started
}

/// Makes `cpu` leave its idle loop, and waits until it uses nothing. It must be online, and not the
/// boot CPU.
pub(super) fn stop(cpu: CpuId) {
    STOPPING.store(ptr::from_ref(cpu.data()).cast_mut(), SeqCst);
    This::nudge(cpu);
    while !STOPPING.load(SeqCst).is_null() {
        calls::relax();
    }
}

/// Brings this CPU online, and runs its tasks. It returns once the CPU is offline, with interrupts
/// masked, and the board must then halt it.
pub(crate) fn serve() {
    let cpu = percpu::current();
    let data = cpu.data();
    data.calls.open();
    data.offers.open();
    cpu.set_online(true);
    // A TLB shootdown before that last step did not wait for this CPU, or has waited since before it
    // went offline, and the reset dropped its nudge.
    This::relax();
    restore(IF);
    HOTPLUG.call(&Hotplug::Online).for_each(drop);
    data.tasks.open();

    loop {
        // A nudge that comes after the checks is held until the sleep, and ends it.
        mask();
        if data.tasks.has_letter() {
            restore(IF);
            data.tasks.serve();
        } else if ptr::eq(STOPPING.load(SeqCst), data) && data.tasks.try_close() {
            break;
        } else {
            This::sleep();
        }
    }

    This::stop_timer();
    restore(IF);
    HOTPLUG.call(&Hotplug::Offline).for_each(drop);
    mask();
    for mailbox in [&data.calls, &data.offers] {
        while !mailbox.try_close() {
            calls::relax();
        }
    }
    cpu.set_online(false);
    STOPPING.store(ptr::null_mut(), SeqCst);
}
