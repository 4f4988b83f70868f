//! What QEMU's two `virt` machines share: a device tree, several CPUs, and a timer with a deadline.
//!
//! A board's module implements [`Board`]. Its entry code points the CPU at its `PerCpu`, takes the
//! stack that this names, and calls [`boot::start`], or on any CPU but the first [`machine::run`].
//!
//! ```text
//!                                 `PerCpu::stack_top`
//! fence │ stack ↓, 256 KiB        │ crash stack ↓, 32 KiB
//! ```
//!
//! # Invariants
//! - **Fenced stack**: what lies below a CPU's stack cannot be written, so an overflow faults.
//! - **Direct**: all RAM is at its physical address.

pub(crate) mod boot;
pub(crate) mod clock;
pub(crate) mod crash;
pub mod interrupts;
mod line;
pub(crate) mod machine;
pub mod timer;
mod tree;

use core::mem::MaybeUninit;

use fdt::Fdt;

#[cfg(target_arch = "aarch64")]
use super::aarch64::Arm as This;
#[cfg(target_arch = "riscv64")]
use super::riscv64::RiscV as This;
use super::smp::percpu::CpuId;

/// The linker scripts give the first CPU the sum of these two.
pub(crate) const STACK_BYTES: usize = 256 << 10;
/// A fault is reported on this, as the other may have overflowed.
pub(crate) const CRASH_STACK_BYTES: usize = 32 << 10;

/// All that differs from one such board to the next.
pub(crate) trait Board {
    /// The RAM that a CPU's fence takes, besides its stacks.
    const FENCE_BYTES: usize;
    /// RAM from this address up cannot be reached.
    const RAM_LIMIT: u64;

    /// Sets up the devices that all CPUs share.
    ///
    /// # Safety
    /// It is called once, before all that uses them, with the tree of this machine.
    unsafe fn set_up(tree: &Fdt<'_>);

    /// Lets calls and the timer interrupt this CPU, once it unmasks them.
    fn set_up_cpu();

    /// This CPU's `reg` in the device tree.
    fn hardware_id() -> u64;

    /// The address of this CPU's `PerCpu`.
    fn local_base() -> usize;

    /// Makes `cpu`'s fence and stacks of `memory`, which is of their size and starts a page. Returns
    /// its `stack_top`.
    fn make_stacks(cpu: CpuId, memory: &'static mut [MaybeUninit<u8>]) -> usize;

    /// Sends a halted CPU to its entry code. Returns false if it has to be asked again.
    ///
    /// # Safety
    /// The CPU is offline, and has its stacks.
    unsafe fn wake(cpu: CpuId) -> bool;

    /// Stops this CPU until [`wake`](Self::wake).
    fn halt() -> !;

    /// Interrupts `cpu`, which sees all that was stored before.
    fn interrupt(cpu: CpuId);

    /// With interrupts masked, waits for one, and takes it. They are unmasked afterwards.
    fn sleep();

    /// The count that all CPUs' timers share.
    fn ticks() -> u64;

    /// Its rate, or 0 if that is not known.
    fn ticks_per_second() -> u64;

    /// Has this CPU's timer interrupt it for as long as the count is `deadline` or more.
    fn set_deadline(deadline: Option<u64>);

    /// Sends a byte down the serial line.
    fn write(byte: u8);

    /// Makes QEMU exit with this status.
    fn exit(status: u32) -> !;
}
