//! The machine's CPUs, as an `SmpHeap` sees them.

use core::fmt;
use core::mem::offset_of;

use runheap::{CpuSlot, Cpus};

use super::percpu::{self, MAX_CPUS, PerCpu, SLOT_BYTES};
use super::{Machine, This, calls};
use crate::isa::mask::{mask, restore};

#[repr(align(128))]
struct Padded(CpuSlot);

const _: () = assert!(size_of::<Padded>() == SLOT_BYTES);

/// The [`Cpus`] of a kernel that boots with this crate: `SmpHeap::new(KernelCpus::new())`.
///
/// It works from the first instruction, and each heap has a value of its own. Interrupt handlers may
/// use the heap. In a PC's NMI or page fault, there is no slot.
///
/// The heap takes other CPUs' caches by an interrupt. It skips a CPU that keeps them masked for
/// about 20 ms, and does not wait for that one again until it has unmasked them.
pub struct KernelCpus([Padded; MAX_CPUS]);

impl KernelCpus {
    /// A slot for each CPU that there may be. None has a cache until that CPU uses the heap.
    pub const fn new() -> Self {
        Self([const { Padded(CpuSlot::new()) }; MAX_CPUS])
    }
}

impl Default for KernelCpus {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for KernelCpus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KernelCpus").finish_non_exhaustive()
    }
}

// SAFETY: the slots belong to this value, and each CPU has its own. With interrupts masked, only an
// exception can come between, and its handlers find `NO_SLOT`. `relax` runs no closures.
unsafe impl Cpus for KernelCpus {
    #[inline(always)]
    fn with_slot<T>(&self, f: impl FnOnce(Option<&CpuSlot>) -> T) -> T {
        let flags = mask();
        let offset = percpu::read_local::<{ offset_of!(PerCpu, slot_offset) }>();
        let result = f((offset.cast_signed() >= 0).then(|| {
            // SAFETY: any offset but `NO_SLOT` is `SLOT_BYTES` times a number that by *Numbered* is
            // below `MAX_CPUS`.
            unsafe { &(*self.0.as_ptr().byte_add(offset)).0 }
        }));
        restore(flags);
        result
    }

    fn on_each_cpu(&self, f: &(dyn Fn() + Sync)) {
        calls::call_on_each(f);
    }

    fn for_each_slot(&self, f: &(dyn Fn(&CpuSlot) + Sync)) {
        calls::offer_to_others(&|| self.with_slot(|slot| slot.into_iter().for_each(f)));
    }

    fn relax(&self) {
        This::relax();
    }
}
