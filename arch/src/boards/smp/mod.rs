//! What the boards with several CPUs share: their numbering, closures that one lends another, and
//! the heap's and the tags' view of them.
//!
//! A board implements [`Machine`], numbers its CPUs in [`percpu`], and has each one that it starts
//! call [`hotplug::serve`]. Its handlers run within [`handling::as_handler`], and are entered by code
//! between the symbols `__runheap_exception_stubs` and `__runheap_exception_stubs_end`.

pub(crate) mod backtrace;
pub(crate) mod calls;
pub mod cpu;
#[cfg(feature = "critical-section")]
mod critical;
pub(crate) mod handlers;
pub(crate) mod handling;
pub(crate) mod hotplug;
pub(crate) mod kernel_context;
pub(crate) mod kernel_cpus;
pub(crate) mod line;
mod mailbox;
pub(crate) mod masking;
#[cfg(feature = "panic-handler")]
mod panic;
pub(crate) mod percpu;
pub(crate) mod timer_error;

use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;

use self::percpu::CpuId;
#[cfg(target_arch = "x86_64")]
use super::pc::machine::Pc as This;
#[cfg(not(target_arch = "x86_64"))]
use super::virt::machine::Virt as This;

/// All that differs from one such board to the next.
pub(crate) trait Machine {
    /// Reads the word at `OFFSET` in this CPU's [`PerCpu`](percpu::PerCpu).
    ///
    /// # Safety
    /// There must be a word at that offset.
    unsafe fn read_local<const OFFSET: usize>() -> usize;

    /// Sets this CPU's task word. On a board that preempts tasks it does so in one step, or the task
    /// could find the word on one CPU and store to it from another.
    #[inline(always)]
    fn set_task_word(word: usize) {
        percpu::current().data().task_word.store(word, Relaxed);
    }

    /// Interrupts `cpu`, whose handler calls [`calls::answer`]. It sees all that was stored before.
    fn ring(cpu: CpuId);

    /// Ends `cpu`'s [`sleep`](Self::sleep).
    fn nudge(cpu: CpuId);

    /// With interrupts masked, waits for one, and takes it. They are unmasked afterwards.
    fn sleep();

    /// One turn of a spin loop. It runs no closure, and takes no lock.
    fn relax();

    /// A count that only goes up.
    fn ticks() -> u64;

    /// About 20 ms, in [`ticks`](Self::ticks): a virtual CPU may have to wait its turn on its host.
    fn patience() -> u64;

    /// Sets `cpu` on its way to [`hotplug::serve`]. Returns false if it did not respond, and then
    /// it never will.
    ///
    /// # Safety
    /// `cpu` is offline, it has its stacks, and no other CPU is being started or stopped.
    unsafe fn start(cpu: CpuId) -> bool;

    /// Stops this CPU's timer.
    fn stop_timer();

    /// Where the kernel's code is.
    fn code() -> Range<usize>;

    /// The stack that `cpu` started on, all of which can be read.
    fn stack(cpu: CpuId) -> Range<usize>;
}
