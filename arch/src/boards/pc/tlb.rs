//! TLB shootdown.
//!
//! A sender counts up one global number, interrupts the other CPUs, and waits until each has
//! flushed since. There is no lock and no queue, so any number of CPUs may send at once.
//!
//! A CPU that has interrupts masked answers only when it calls [`relax`]. Every wait in this crate
//! does, and so does a wait for an `SmpHeap`. Call it in masked spin loops of your own.

use core::hint::spin_loop;
use core::ops::Range;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use x86_64::VirtAddr;
use x86_64::instructions::interrupts::without_interrupts;
use x86_64::instructions::tlb;
use x86_64::registers::control::{Cr4, Cr4Flags};

use super::layout::PAGE_BYTES;
use super::{apic, percpu};
use crate::boards::smp::handling::pinned;

/// Beyond this many pages, refilling the whole TLB is cheaper than invalidating each.
const MAX_SINGLE_PAGES: u64 = 32;

static SHOOTDOWNS: AtomicU64 = AtomicU64::new(0);

/// Returns once no online CPU has a stale translation for `range`. Change the page tables first.
///
/// Interrupts may be masked. With other CPUs online, each flushes its whole TLB.
pub fn shoot_down(range: Range<VirtAddr>) {
    pinned(|| shoot_down_from_here(range));
}

fn shoot_down_from_here(range: Range<VirtAddr>) {
    // A CPU that comes online after this has counted itself in and then answers.
    let number = SHOOTDOWNS.fetch_add(1, SeqCst) + 1;
    let here = percpu::current();
    let others = percpu::online().filter(|&cpu| cpu != here);
    if others.clone().next().is_none() {
        return flush_here(range);
    }
    others.clone().for_each(apic::nudge);
    answer();
    for cpu in others {
        while cpu.data().flushed.load(Acquire) < number && cpu.is_online() {
            relax();
        }
    }
}

/// One turn of a spin loop, which answers any shootdown that is waiting for this CPU.
#[inline]
pub fn relax() {
    answer();
    spin_loop();
}

// `crate::x86` lies below the boards, so it finds these two through the linker.
#[unsafe(no_mangle)]
fn __runheap_relax() {
    relax();
}

#[cfg(feature = "paging")]
#[unsafe(no_mangle)]
fn __runheap_shoot_down(pages: x86_64::structures::paging::page::PageRange) {
    shoot_down(pages.start.start_address()..pages.end.start_address());
}

pub(super) fn answer() {
    let latest = SHOOTDOWNS.load(SeqCst);
    let flushed = || &percpu::current().data().flushed;
    if flushed().load(Relaxed) < latest {
        // A task that moved between these two steps would answer for a CPU that had not flushed.
        without_interrupts(|| {
            flush_all();
            // A handler may have answered a later one meanwhile.
            flushed().fetch_max(latest, Release);
        });
    }
}

fn flush_here(range: Range<VirtAddr>) {
    let pages = range.start.align_down(PAGE_BYTES).as_u64()..range.end.as_u64();
    if pages.end.saturating_sub(pages.start) > MAX_SINGLE_PAGES * PAGE_BYTES {
        return flush_all();
    }
    for page in pages.step_by(PAGE_BYTES as usize) {
        tlb::flush(VirtAddr::new_truncate(page));
    }
}

fn flush_all() {
    let control = Cr4::read();
    if control.intersects(Cr4Flags::PAGE_GLOBAL | Cr4Flags::PCID) {
        // SAFETY: a change of this bit only flushes, global pages and other address spaces too.
        without_interrupts(|| unsafe {
            Cr4::write(control ^ Cr4Flags::PAGE_GLOBAL);
            Cr4::write(control);
        });
    } else {
        tlb::flush_all();
    }
}
