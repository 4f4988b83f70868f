//! What is assumed of the CPUs unless the kernel says otherwise.

use x86_64::instructions::tlb;
use x86_64::structures::paging::page::PageRange;

/// Past this many pages, emptying the TLB costs less than flushing each.
const MAX_SINGLE_FLUSHES: u64 = 32;

/// Drops `pages` from this CPU's TLB: all that a kernel with one CPU and one address space needs.
pub fn flush_this_cpu(pages: PageRange) {
    if !pages.is_empty() && pages.end - pages.start > MAX_SINGLE_FLUSHES {
        tlb::flush_all();
    } else {
        pages.for_each(|page| tlb::flush(page.start_address()));
    }
}

#[cfg(all(feature = "boot", target_os = "none"))]
pub(super) const SHOOTDOWN: (fn(PageRange), fn()) = (
    crate::x86::__runheap_shoot_down,
    crate::x86::__runheap_relax,
);

#[cfg(not(all(feature = "boot", target_os = "none")))]
pub(super) const SHOOTDOWN: (fn(PageRange), fn()) = (flush_this_cpu, core::hint::spin_loop);

/// Tells CPUs apart without any per-CPU data, which the first allocation may come before.
pub(super) fn initial_apic_id() -> usize {
    #[allow(unused_unsafe, reason = "older compilers call the intrinsic unsafe")]
    // SAFETY: every 64-bit CPU has this leaf.
    let leaf = unsafe { core::arch::x86_64::__cpuid(1) };
    (leaf.ebx >> 24) as usize
}
